"""A sentence encoder that others exported, against ONNX Runtime. Usage: minilm_test.py KILN [ARGUMENT...]

It is skipped if the model cannot be downloaded. Without KILN_FULL, only its first layer runs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "[CLS] the oven is still warm . [SEP] [PAD]"
FIRST_LAYER = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"


def main() -> int:
    try:
        model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        vocabulary = Path(hf_hub_download(REPOSITORY, "vocab.txt")).read_text().splitlines()
    except Exception as error:
        print(f"skipped: {REPOSITORY} cannot be downloaded: {error}")
        return 77
    words = SENTENCE.split()
    ids = np.array([[vocabulary.index(word) for word in words]])
    inputs = {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": 0 * ids}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output, launches = "last_hidden_state", 4 + 6 * 7
        if not os.environ.get("KILN_FULL"):
            shortened = onnx.load(model)
            shortened.graph.output[0].name = output = FIRST_LAYER
            model, launches = folder / "model.onnx", 4 + 7
            onnx.save(shortened, model)
        command = [sys.argv[1], "graph", str(model), "--explain", "--out", f"{output}=out.npy", *sys.argv[2:]]
        for port, array in inputs.items():
            np.save(folder / f"{port}.npy", array)
            command += ["--in", f"{port}={port}.npy"]
        explanation = subprocess.run(
            command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
        ).stdout
        actual = np.load(folder / "out.npy")[0].astype(np.float64)
        expected = onnxruntime.InferenceSession(model).run([output], inputs)[0][0].astype(np.float64)

    # The sentence's embedding is the mean over its tokens. Each token must be as close.
    tokens = inputs["attention_mask"][0] == 1
    a, b = (np.vstack([x[tokens].mean(0), x]) for x in (actual, expected))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    count = int(explanation.split()[-1])
    print(f"cosine {cosines[0]:.10f}, least of a token {cosines[1:].min():.10f}")
    print(f"largest difference {abs(actual - expected).max():.2g}; {count} launches")
    return 0 if cosines.min() >= 0.9999 and count <= launches else 1


if __name__ == "__main__":
    sys.exit(main())

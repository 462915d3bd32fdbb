"""Published weights, exported by PyTorch and run by Kiln, against ONNX Runtime. It needs KILN_FULL=1.

To suit the simulator, the inputs are small and the transformers keep only their first two layers.
"""

import importlib.util
import os
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

if os.environ.get("KILN_FULL") != "1" or not importlib.util.find_spec("transformers"):
    print("skipped: it needs KILN_FULL=1, PyTorch and transformers")
    sys.exit(77)

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

import kiln

transformers.logging.set_verbosity_error()  # It would list the layers that are left out.


class Exported(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result: Any = self.function(*inputs)
        return getattr(result, "last_hidden_state", result)


def resnet18(weights: dict[str, torch.Tensor], image: torch.Tensor) -> torch.Tensor:
    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        taps = weights[f"{conv}.weight"]
        x = functional.conv2d(x, taps, stride=stride, padding=int(taps.shape[-1]) // 2)
        mean, variance, scale, bias = (
            weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(x, mean, variance, scale, bias)

    x = functional.max_pool2d(layer(image, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        x = (layer(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


class RealWeightsTest(unittest.TestCase):
    def verify(self, function: Callable[..., Any], launches: int, **inputs: torch.Tensor) -> None:
        path = str(Path(self.enterContext(tempfile.TemporaryDirectory())) / "model.onnx")
        ports: Any = {"input_names": list(inputs), "output_names": ["y"]}
        torch.onnx.export(Exported(function).eval(), tuple(inputs.values()), path, dynamo=False, **ports)
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        expected = onnxruntime.InferenceSession(path).run(None, arrays)[0]
        model = kiln.Model(path)
        error = np.abs(model(arrays)["y"] - expected).max() / expected.std()
        explanation = model.explain(arrays)
        count = int(explanation.split()[-1])
        print(f"{self.id()}: {count} launches; the largest error is {error:.2g} of the standard deviation")
        self.assertLess(error, 5e-4)
        self.assertLessEqual(count, launches, explanation)

    def test_resnet18_on_a_small_image(self) -> None:
        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        coarse = torch.randn(1, 3, 8, 8, generator=torch.Generator().manual_seed(1))
        image = functional.interpolate(coarse, size=(40, 48), mode="bilinear")
        self.verify(lambda x: resnet18(weights, x), 26, image=image)

    def test_bert_on_a_padded_sentence(self) -> None:
        name = "google-bert/bert-base-uncased"
        model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=2, use_kernels=False)
        tokens = transformers.AutoTokenizer.from_pretrained(name)(
            "The oven is still warm.", padding="max_length", max_length=10, return_tensors="pt"
        )
        self.verify(model, 4 + 2 * 7, ids=tokens["input_ids"], mask=tokens["attention_mask"])

    def test_the_encoder_of_whisper_on_a_rising_tone(self) -> None:
        name, positions = "openai/whisper-tiny", 25
        encoder = transformers.WhisperModel.from_pretrained(name, encoder_layers=2, use_kernels=False).encoder
        # It takes only 30 seconds of sound, unless its table of positions is cut too.
        encoder.config.max_source_positions = positions
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(
            encoder.embed_positions.weight[:positions]
        )
        seconds = np.arange(8000) / 16000
        features = transformers.AutoFeatureExtractor.from_pretrained(name)(
            np.sin(2 * np.pi * (200 + 1000 * seconds) * seconds), sampling_rate=16000, return_tensors="pt"
        )["input_features"]
        self.verify(encoder, 5 + 2 * 7, features=features[..., : 2 * positions].contiguous())


if __name__ == "__main__":
    unittest.main()

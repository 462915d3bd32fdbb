"""The engine of dsl_examples/llama against NumPy on a tiny seeded model. Usage: llama_test.py ENGINE

With KILN_FULL=1, also against transformers on SmolLM2-135M-Instruct.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np

ENGINE = sys.argv.pop(1)
HIDDEN, INTER, HEADS, KV, DEPTH, VOCABULARY, LAYERS = 64, 128, 4, 2, 16, 200, 2
ROPE = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}
CONFIG = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": INTER,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV,
    "num_hidden_layers": LAYERS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 24,
    "rope_theta": 100.0,
    "rope_scaling": {"rope_type": "llama3", **ROPE},
    "sliding_window": None,
}


def seeded_weights() -> dict[str, Any]:
    """Each group of a layer's weights holds its 16 levels exactly, so int4 loses nothing."""
    random = np.random.default_rng(1)
    weights = {name: random.normal(size=(VOCABULARY, HIDDEN)) for name in ("model.embed_tokens", "lm_head")}
    weights["model.norm"] = random.uniform(0.5, 1.5, HIDDEN)
    shapes = {
        "self_attn.q": HIDDEN,
        "self_attn.k": KV * DEPTH,
        "self_attn.v": KV * DEPTH,
        "self_attn.o": HIDDEN,
    }
    for layer in range(LAYERS):
        for name, rows in (shapes | {"mlp.gate": INTER, "mlp.up": INTER, "mlp.down": HIDDEN}).items():
            levels = random.integers(-7, 8, (rows, INTER if name == "mlp.down" else HIDDEN))
            levels[:, ::64] = -8
            weights[f"model.layers.{layer}.{name}_proj"] = levels * random.choice(
                [-1 / 32, 1 / 16], (rows, 1)
            )
        for name in ("input", "post_attention"):
            weights[f"model.layers.{layer}.{name}_layernorm"] = random.uniform(0.5, 1.5, HIDDEN)
    return {f"{name}.weight": value.astype(np.float16) for name, value in weights.items()}


WEIGHTS = seeded_weights()


def logits_after(tokens: list[int]) -> Any:
    def weight(name: str) -> Any:
        return WEIGHTS[f"{name}.weight"].astype(float)

    def norm(x: Any, name: str) -> Any:
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight(name)

    def rotated(x: Any) -> Any:
        plain = 100.0 ** (-np.arange(0, DEPTH, 2) / DEPTH)
        smooth = np.clip((32 * plain / (2 * np.pi) - 1) / 3, 0, 1)
        turn = np.exp(1j * np.arange(len(x))[:, None, None] * plain * (smooth + (1 - smooth) / 8))
        pairs = (x[..., : DEPTH // 2] + 1j * x[..., DEPTH // 2 :]) * turn
        return np.concatenate([pairs.real, pairs.imag], -1)

    x, count = weight("model.embed_tokens")[tokens], len(tokens)
    for layer in (f"model.layers.{i}." for i in range(LAYERS)):
        h = norm(x, layer + "input_layernorm")
        q, k, v = ((h @ weight(f"{layer}self_attn.{n}_proj").T).reshape(count, -1, DEPTH) for n in "qkv")
        scores = np.einsum("mhd,nhd->hmn", rotated(q), rotated(k).repeat(HEADS // KV, 1)) / np.sqrt(DEPTH)
        odds = np.tril(np.exp(scores))
        mixed = np.einsum("hmn,nhd->mhd", odds / odds.sum(-1, keepdims=True), v.repeat(HEADS // KV, 1))
        x = x + mixed.reshape(count, -1) @ weight(layer + "self_attn.o_proj").T
        h = norm(x, layer + "post_attention_layernorm")
        gate, up = (h @ weight(f"{layer}mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(layer + "mlp.down_proj").T
    return norm(x[-1], "model.norm") @ weight("lm_head").T


def safetensors(tensors: dict[str, Any]) -> bytes:
    header, data = {}, b""
    for name, value in tensors.items():
        header[name] = {
            "dtype": "F16",
            "shape": value.shape,
            "data_offsets": [len(data), len(data) + value.nbytes],
        }
        data += value.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def run(folder: Any, prompts: list[list[int]], *options: str) -> "subprocess.CompletedProcess[str]":
    line = ";".join(" ".join(map(str, prompt)) for prompt in prompts)
    return subprocess.run([ENGINE, folder, *options], input=line + "\r\n", text=True, capture_output=True)


class LlamaTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.save(CONFIG, safetensors(WEIGHTS))

    def save(self, config: dict[str, Any], tensors: bytes) -> None:
        (self.folder / "config.json").write_text(json.dumps(config))
        (self.folder / "model.safetensors").write_bytes(tensors)

    def answers(self, prompts: list[list[int]], *options: str) -> list[list[int]]:
        result = run(self.folder, prompts, *options)
        self.assertEqual(result.returncode, 0, result.stderr)
        steps = [map(int, line.split()) for line in result.stdout.strip().splitlines()]
        return [list(tokens) for tokens in zip(*steps, strict=True)]

    def test_greedy_tokens_are_the_likeliest_in_bf16_and_in_int4(self) -> None:
        few = [list(range(3, 17)), [199], [5, 0, 5]]
        # Three sequences multiply by sums, and five by mma.
        for prompts, options in itertools.product((few, [*few, [8], [9, 1]]), ((), ("int4=1",))):
            for prompt, answer in zip(prompts, self.answers(prompts, "steps=5", *options), strict=True):
                self.assertEqual(len(answer), 5)
                for step, token in enumerate(answer):
                    logits = logits_after(prompt + answer[:step])
                    self.assertGreater(
                        logits[token], logits.max() - 0.03 * logits.std(), (options, prompt, step)
                    )

    def test_a_sequence_ends_at_its_stop_or_at_the_context_and_a_temperature_varies_it(self) -> None:
        prompts = [[7], [8] * 14, [9] * 3]
        self.save(CONFIG | {"eos_token_id": [int(logits_after([7]).argmax())]}, safetensors(WEIGHTS))
        stopped, full, _ = self.answers(prompts, "context=16")
        self.assertEqual((stopped[1:], len(full)), ([-1, -1], 3))
        drawn = [self.answers(prompts, "steps=1", "temperature=50", f"seed={seed}") for seed in (1, 1, 2)]
        self.assertEqual(drawn[0], drawn[1])
        self.assertNotEqual(drawn[0], drawn[2])

    def test_what_cannot_run_is_refused_by_name(self) -> None:
        whole = safetensors(WEIGHTS)
        missing = "model.layers.1.mlp.up_proj.weight"
        cases: Any = [
            (
                {},
                safetensors({k: v for k, v in WEIGHTS.items() if k != missing}),
                [1],
                f"has no tensor {missing}",
            ),
            ({}, whole[:-1], [1], "model.safetensors: it is truncated"),
            ({}, whole[:100], [1], "model.safetensors: it is truncated"),
            ({"model_type": "gpt2"}, whole, [1], "config.json: the architecture gpt2 is not supported"),
            ({"rope_scaling": {"type": "yarn"}}, whole, [1], "the rope_type yarn is not supported"),
            ({"vocab_size": 100}, whole, [1], "embed_tokens.weight has the shape [200,64], but"),
            ({}, whole, [1] * 25, "a prompt has 25 tokens, but the context takes 1 to 24"),
            ({}, whole, [200], "the token 200 is not in the vocabulary"),
        ]
        for changes, tensors, prompt, cause in cases:
            with self.subTest(cause):
                self.save(CONFIG | changes, tensors)
                result = run(self.folder, [prompt])
                self.assertEqual((result.returncode, result.stdout), (2, ""))
                self.assertIn(cause, result.stderr)

    @unittest.skipUnless(os.environ.get("KILN_FULL") == "1", "needs KILN_FULL=1")
    def test_a_real_model_gives_the_tokens_of_transformers(self) -> None:
        import huggingface_hub
        import transformers

        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        self.folder = Path(
            huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
        )
        prompt = transformers.AutoTokenizer.from_pretrained(self.folder)(
            "The capital of France is", return_tensors="pt"
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder, dtype="float32", use_kernels=False
        )
        expected = model.generate(**prompt, max_new_tokens=4, do_sample=False)[0].tolist()
        self.assertEqual(self.answers([expected[:-4]], "steps=4", "context=16"), [expected[-4:]])


if __name__ == "__main__":
    unittest.main()

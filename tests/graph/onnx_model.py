"""An ONNX model under test, which runs through `kiln graph` and through ONNX Runtime."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


class Model:
    def __init__(self, seed: int = 1, opset: int = 21) -> None:
        self.random = np.random.default_rng(seed)
        self.opsets = {"": opset, "com.microsoft": 1, "own": 1}
        self.inputs: dict[str, Any] = {}
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.functions: list[Any] = []
        self.launches = 0

    def normal(self, *shape: int, dtype: Any = np.float32) -> Any:
        return self.random.normal(size=shape).astype(dtype)

    def number(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def numbers(self, low: int, high: int, count: int) -> list[int]:
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *choices: Any) -> Any:
        return choices[self.number(0, len(choices) - 1)]

    def input(self, array: Any) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.asarray(array)
        return name

    def name_of(self, value: Any) -> str:
        """What is no name becomes an initializer."""
        if isinstance(value, str):
            return value
        is_tensor = isinstance(value, onnx.TensorProto)
        self.weights.append(value if is_tensor else numpy_helper.from_array(np.asarray(value)))
        name = self.weights[-1].name = f"w{len(self.weights)}"
        return name

    def several(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [f"t{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, [self.name_of(x) for x in inputs], outputs, **attributes))
        return outputs

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, kind, *inputs, **attributes)[0]

    def proto(self, *outputs: str) -> Any:
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_model(
            helper.make_graph(self.nodes, "test", ports, results, self.weights),
            opset_imports=[helper.make_opsetid(*item) for item in self.opsets.items()],
            functions=self.functions,
            ir_version=10,
        )

    def kiln(self, outputs: tuple[str, ...], options: tuple[str, ...] = ()) -> tuple[str, list[Any]]:
        """What it printed, and the outputs unless it failed."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            onnx.save(self.proto(*outputs), folder / "m.onnx")
            command = [sys.argv[1], "graph", "m.onnx", "--records", "none", "--explain", *options]
            for name, array in self.inputs.items():
                np.save(folder / name, array)
                command += ["--in", f"{name}={name}.npy"]
            for name in outputs:
                command += ["--out", f"{name}={name}.npy"]
            ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if ran.returncode != 0:
                return ran.stderr, []
            self.launches = int(ran.stdout.split()[-1])
            return ran.stdout, [np.load(folder / f"{name}.npy") for name in outputs]

    def refusal(self, *outputs: str) -> str:
        message, results = self.kiln(outputs)
        assert not results and "internal" not in message, message
        return message

    def verify(self, *outputs: str, tolerance: float = 1e-5, options: tuple[str, ...] = ()) -> str:
        """Holds Kiln's kernels against ONNX Runtime and against Kiln's own host. Returns the explanation."""
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.proto(*outputs).SerializeToString(), settings)
        text, results = self.kiln(outputs, ("--check", *options))
        assert results, text
        for actual, expected in zip(results, session.run(None, self.inputs), strict=True):
            if expected.dtype.kind == "f":
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(actual, expected, 0, tolerance * float(scale), strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
        return text

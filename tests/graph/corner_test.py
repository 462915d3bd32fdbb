"""ONNX operators at the ends of their types, in old opsets, and with empty lists.

Usage: corner_test.py KILN [TEST...]
"""

import math
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

KILN = sys.argv[1]
LARGEST = float(np.finfo(np.float32).max)
NOTHING = np.zeros(0, np.int64)


class CornerTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def result(self, kind: str, opset: int, *operands: Any, given: int = 1, **attributes: Any) -> Any:
        """The first `given` operands are inputs, and the others initializers."""
        names = [f"x{i}" for i in range(len(operands))]
        node = helper.make_node(kind, names, ["y"])
        for name, value in attributes.items():
            kind_of = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind_of))
        tensors = [numpy_helper.from_array(x, name) for name, x in zip(names, operands, strict=True)]
        ports = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors[:given]]
        output = helper.make_tensor_value_info("y", tensors[0].data_type, None)
        graph = helper.make_graph([node], "test", ports, [output], tensors[given:])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
        onnx.save(model, self.folder / "m.onnx")
        self.inputs = dict(zip(names[:given], operands, strict=False))
        command = [KILN, "graph", "m.onnx", "--records", "none", "--out", "y=y.npy"]
        for name, array in self.inputs.items():
            np.save(self.folder / name, array)
            command += ["--in", f"{name}={name}.npy"]
        ran = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(ran.returncode, 0, ran.stderr)
        return np.load(self.folder / "y.npy")

    def assert_as_runtime(self, actual: Any) -> None:
        expected = onnxruntime.InferenceSession(self.folder / "m.onnx").run(None, self.inputs)[0]
        self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)

    def test_no_step_within_an_operator_overflows_fp16(self) -> None:
        x = np.full((3, 1), 60000, np.float16)
        np.testing.assert_array_equal(self.result("Mean", 13, x, x, given=2), x)
        np.testing.assert_array_equal(self.result("Sum", 13, x, x, -x, given=3), x)
        twice = np.full((1, 3), 2, np.float16)
        np.testing.assert_array_equal(self.result("Gemm", 13, x, twice, alpha=0.5), x * (twice / 2))
        np.testing.assert_array_equal(self.result("Gemm", 13, x[:1], -twice, x[0], beta=3.0), x.T)
        for kind, expected in (("ReduceMean", 60000), ("ReduceLogSum", math.log(180000))):
            self.assertEqual(self.result(kind, 13, x, keepdims=0), np.float16(expected))

    def test_integers_keep_more_than_the_24_bits_of_fp32(self) -> None:
        odd = 2**24 + 1
        random = np.random.default_rng(1)
        rows = random.integers(-(2**30), 2**30, (200, 3)) >> random.integers(0, 30, (200, 1))
        rows[:5] = [[odd, 0, 0], [0, 0, 0], [2**31 - 1, 65535, 0], [3 * odd, -4 * odd, 0], [1, 1, 1]]
        roots = [math.isqrt(sum(int(x) ** 2 for x in row)) for row in rows]
        for dtype in (np.int32, np.int64):
            actual = self.result("ReduceL2", 13, rows.astype(dtype), axes=[1], keepdims=0)
            self.assertEqual((actual.tolist(), actual.dtype), (roots, dtype))
        self.assertEqual(self.result("ReduceL2", 13, np.array([3 << 40, 4 << 40])), 5 << 40)
        pairs = np.array([[odd, 0], [-odd, -odd], [odd, 1 - odd]], np.int32)
        self.assertEqual(
            self.result("ReduceLogSumExp", 13, pairs, axes=[1]).T.tolist(), [[odd, 1 - odd, odd]]
        )
        self.assertEqual(self.result("ReduceLogSum", 13, pairs[2]), 0)
        self.assertEqual(self.result("ReduceMean", 13, pairs[1]), -odd)
        self.assertEqual(self.result("MatMul", 13, pairs[:1], np.array([[3], [1]], np.int32)), 3 * odd)
        self.assertEqual(self.result("Pow", 15, np.array([-1], np.float32), np.array([odd])), -1)

    def test_a_bound_that_clip_leaves_out_is_the_largest_float(self) -> None:
        x = np.array([np.inf, -np.inf, 1], np.float32)
        self.assertEqual(self.result("Clip", 9, x, min=0.0).tolist(), [LARGEST, 0, 1])
        self.assert_as_runtime(self.result("Clip", 9, x, max=0.0))
        self.assert_as_runtime(self.result("Clip", 13, x, np.array(0, np.float32)))
        self.assert_as_runtime(self.result("Clip", 13, x.astype(np.float16)))
        self.assert_as_runtime(self.result("Clip", 13, np.array([2**31 - 1, -(2**31)], np.int32)))

    def test_an_empty_list_counts_as_none(self) -> None:
        x = np.arange(4, dtype=np.float32).reshape(1, 4, 1)
        self.assertEqual(self.result("Squeeze", 11, x, axes=[]).shape, (4,))
        self.assert_as_runtime(self.result("Squeeze", 13, x, NOTHING))
        self.assert_as_runtime(self.result("ReduceSum", 13, x, NOTHING, keepdims=0))
        self.assert_as_runtime(self.result("ReduceSum", 13, x, NOTHING, keepdims=0, noop_with_empty_axes=1))
        self.assertEqual(self.result("Unsqueeze", 13, x, NOTHING).shape, x.shape)
        self.assertEqual(self.result("Split", 13, x, NOTHING).shape, x.shape)
        self.assertEqual(self.result("Slice", 13, x, NOTHING, NOTHING).shape, x.shape)
        bounds = np.array([0, 1]), np.array([1, 3])
        np.testing.assert_array_equal(self.result("Slice", 13, x, *bounds, NOTHING, NOTHING), x[:, 1:3])

    def test_old_opsets_have_their_own_attributes(self) -> None:
        random = np.random.default_rng(1)
        x = random.normal(size=(2, 3, 4)).astype(np.float32)
        for spatial, shape in ((1, (4, 3)), (0, (4, 3, 4))):
            statistics = random.uniform(0.5, 2, shape).astype(np.float32)
            self.assert_as_runtime(self.result("BatchNormalization", 7, x, *statistics, spatial=spatial))
        np.testing.assert_array_equal(self.result("Relu", 1, x, consumed_inputs=[0]), np.maximum(x, 0))
        np.testing.assert_array_equal(self.result("Reshape", 1, x, shape=[0, -1]), x.reshape(2, 12))


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])

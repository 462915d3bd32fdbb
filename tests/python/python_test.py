"""The Python package on NumPy arrays, which run in the simulator."""

import concurrent.futures
import importlib.util
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np

import kiln

ROOT = Path(__file__).resolve().parents[2]
SCALE = ROOT / "tests/compatibility/scale.cpp"


def integers(*shape: int, dtype: Any = np.float16) -> Any:
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


class OldProducer:
    """A tensor that knows DLPack only from before version 1."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, stream: int | None = None) -> Any:
        return self.array.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


class Tracked(OldProducer):
    """As a tensor of PyTorch before 2.11 that needs a gradient."""

    requires_grad = True

    def __dlpack__(self, stream: int | None = None) -> Any:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")

    def detach(self) -> Any:
        return self.array[...]


class KernelTest(unittest.TestCase):
    gemm = kiln.stock("gemm", dtype=np.float16, out_dtype="fp32")

    def test_a_stock_kernel_writes_into_the_callers_view(self) -> None:
        a, b = integers(40, 64), integers(24, 64).T
        whole = np.full((40, 48), np.nan, np.float32)
        self.gemm(a, b, c=whole[:, 8:32])
        np.testing.assert_array_equal(whole[:, 8:32], a.astype(float) @ b)
        self.assertEqual(np.isnan(whole).sum(), 40 * 24)
        self.assertIn("group=3", self.gemm.with_schedule("GROUP = 3").schedule(a, b, whole[:, 8:32]))
        self.assertIn(
            "tcgen05", self.gemm.with_schedule("mma=tcgen05").source("sm_110a", a, b, whole[:, :24])
        )

    def test_fp32_arrays_serve_as_tf32_and_switches_may_be_booleans(self) -> None:
        a, bias = integers(16, 16, dtype=np.float32), integers(16, dtype=np.float32)
        c = np.empty_like(a)
        self.assertTrue(kiln.stock("gemm", dtype="tf32", bias=True).check(a, a, bias, c))
        np.testing.assert_array_equal(c, a @ a + bias)

    def test_a_tensor_that_needs_a_gradient_is_detached(self) -> None:
        a, c = integers(16, 16), np.empty((16, 16), np.float32)
        self.gemm(Tracked(a), a, Tracked(c))
        np.testing.assert_array_equal(c, a.astype(float) @ a)

    def test_a_users_file_takes_scalars_by_position_name_or_default(self) -> None:
        scale = kiln.load(SCALE)
        self.assertEqual([p.kind for p in scale.parameters], ["In", "Out", "Scalar", "Scalar"])
        x, y = np.arange(8, dtype=np.float32), np.empty(8, np.float32)
        cases: Any = [((), {}, x), ((0.5, np.int64(3)), {}, x / 2 + 3), ((), {"offset": -1}, x - 1)]
        for positional, named, expected in cases:
            scale(x, y, *positional, **named)
            np.testing.assert_array_equal(y, expected)

    def test_a_kernel_with_phases_and_a_scratch_tensor_runs_in_one_launch_or_several(self) -> None:
        smooth, calls = kiln.load(ROOT / "tests/built/smooth.cpp"), np.zeros(1, np.float32)
        for launches in ("one", "several"):
            x = integers(700, dtype=np.float32)
            expected = np.convolve(np.convolve(x, [1, 1, 1], "same"), [1, 1, 1], "same")
            smooth.with_schedule(f"launches={launches}")(x, calls)
            np.testing.assert_array_equal(x, expected)
        self.assertEqual(calls[0], 2)

    def test_read_only_empty_and_old_style_tensors_are_taken(self) -> None:
        scale, y = kiln.load(SCALE), np.empty(8, np.float32)
        scale(np.broadcast_to(np.float32(2), (8,)), OldProducer(y), 3.0)
        np.testing.assert_array_equal(y, np.full(8, 6))
        scale(y[:0], y[:0])

    def test_a_file_is_compiled_again_when_it_changes(self) -> None:
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "my kernel.cpp"
        y = np.empty(8, np.float32)
        for operator, expected in (("* factor", 8), ("- factor", 2)):
            path.write_text(SCALE.read_text().replace("* factor", operator))
            kiln.load(path)(np.full(8, 4, np.float32), y, 2.0)
            self.assertEqual(y[7], expected)

    def test_threads_share_a_kernel(self) -> None:
        def run(rows: int) -> bool:
            a, b, c = integers(rows, 32), integers(32, 16), np.empty((rows, 16), np.float32)
            self.gemm(a, b, c)
            return bool((c == a.astype(float) @ b).all())

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            self.assertTrue(all(pool.map(run, range(8, 16))))

    def test_bad_arguments_are_refused_by_name_and_nothing_is_written(self) -> None:
        a, c, x = integers(16, 16), np.full((16, 16), 7, np.float32), np.ones(8, np.float32)
        frozen = c.view()
        frozen.flags.writeable = False
        scale = kiln.load(SCALE)
        cases: Any = [
            (lambda: self.gemm(a, a), "was not given c"),
            (lambda: self.gemm(a, a, c, c), "takes 3 arguments, not 4"),
            (lambda: self.gemm(a, a, c, b=a), "b is given twice"),
            (lambda: self.gemm(a, a, out=c), "has no parameter 'out'"),
            (lambda: self.gemm(a, a.tolist(), c), "b must be a tensor with DLPack, not list"),
            (lambda: self.gemm(a, a, frozen), "c is written, but is read-only"),
            (lambda: self.gemm(a.astype(np.float32), a, c), "whose type differs"),
            (lambda: self.gemm(a.astype(np.complex64), a, c), "a has a type that Kiln lacks"),
            (lambda: self.gemm(a.astype(">f2"), a, c), "a cannot be shared through DLPack"),
            (lambda: self.gemm(a.reshape([2] * 8), a, c), "a has more than 6 dimensions"),
            (lambda: self.gemm(a[::-1], a, c), "a has the negative stride"),
            (lambda: self.gemm(a, a[:8], c), "k is 8, but it is 16 in a"),
            (lambda: self.gemm.on("default"), "a stream is"),
            (lambda: scale(x, x, x), "factor must be a number, not ndarray"),
            (lambda: scale(x, x, 1.0, 2**70), "offset is too large"),
            (lambda: scale(x, x, 1.0, 2**40), "does not fit in 32 bits"),
            (lambda: scale(x, x, 1.0, 0.5), "offset must be an integer"),
            (lambda: kiln.stock("gemm", act="tanh"), "none, relu, silu, gelu"),
            (lambda: kiln.load("missing.cpp"), "cannot read missing.cpp"),
            (lambda: kiln.load(SCALE, "other"), "has no kernel 'other'"),
        ]
        for action, cause in cases:
            with self.subTest(cause), self.assertRaises(kiln.UserError) as raised:
                action()
            self.assertIn(cause, str(raised.exception))
        self.assertTrue((c == 7).all())


@unittest.skipUnless(importlib.util.find_spec("onnx"), "needs onnx to write a model")
class ModelTest(unittest.TestCase):
    def test_a_model_runs_at_any_batch_into_new_or_given_arrays(self) -> None:
        import onnx

        model = onnx.parser.parse_model("""
            <ir_version: 8, opset_import: ["" : 17]>
            layer (float[batch, 16] x, float[16, 8] w) => (float[batch, 8] y) {
                p = MatMul(x, w)  y = Relu(p) }""")
        w = integers(16, 8, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "layer.onnx"
        onnx.save(model, path)

        layer = kiln.Model(path)
        self.assertEqual([(port.name, port.shape) for port in layer.inputs], [("x", [-1, 16])])
        for batch in (1, 5):
            x = integers(batch, 16, dtype=np.float32)
            np.testing.assert_array_equal(layer({"x": x})["y"], np.maximum(x @ w, 0))
        y = np.empty((5, 8), np.float32)
        layer({"x": x}, {"y": y})
        np.testing.assert_array_equal(y, np.maximum(x @ w, 0))
        np.testing.assert_array_equal(layer({"w": -w, "x": x})["y"], np.maximum(x @ -w, 0))
        self.assertIn("launches: 1", layer.explain({"x": x}))
        with self.assertRaisesRegex(kiln.UserError, r"inputs are \['x'\], not \['z'\]"):
            layer({"z": x})


if __name__ == "__main__":
    unittest.main()

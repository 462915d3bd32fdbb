"""Engines of small models, against ONNX Runtime at many sizes of their ranges. Usage: formula_test.py KILN"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import kiln
from tests.graph.onnx_model import Model

LENGTHS = range(1, 41) if os.environ.get("KILN_FULL") else (1, 2, 3, 7, 8, 9, 16, 33, 40)


class RangedModel(Model):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.shapes: dict[str, tuple[int | str, ...]] = {}

    def symbolic(self, *shape: int | str, dtype: Any = np.float32) -> str:
        name = self.input(np.zeros([1] * len(shape), dtype))
        self.shapes[name] = shape
        return name

    def size(self, x: str, axis: int) -> str:
        return self.node("Gather", self.node("Shape", x), axis)

    def count_to(self, end: str) -> str:
        return self.node("Range", 0, end, 1)

    def build(self, outputs: list[str], *settings: str) -> str:
        """Returns the refusal, if there is one."""
        proto = self.proto(*outputs)
        for port in proto.graph.input:
            kind = port.type.tensor_type.elem_type
            port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, kind, self.shapes[port.name]))
        onnx.save(proto, self.folder / "m.onnx")
        command = [sys.argv[1], "build", "m.onnx", *settings, "--records", "none", "-o", "."]
        built = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if built.returncode != 0:
            return built.stderr
        (path,) = self.folder.glob("*.engine")
        self.engine = kiln.Model.load(path)
        self.session = onnxruntime.InferenceSession(proto.SerializeToString())
        return ""

    def draw(self, **sizes: int) -> dict[str, Any]:
        return {
            name: self.random.integers(-3, 4, [sizes[n] if isinstance(n, str) else n for n in shape]).astype(
                self.inputs[name].dtype
            )
            for name, shape in self.shapes.items()
        }

    def check(self, inputs: dict[str, Any], outputs: dict[str, Any] | None = None) -> None:
        expected = self.session.run(None, {name: x.copy() for name, x in inputs.items()})
        results = self.engine(inputs, outputs)
        shapes = str([x.shape for x in inputs.values()])
        for port, value in zip(self.engine.outputs, expected, strict=True):
            np.testing.assert_allclose(results[port.name], value, 1e-5, 1e-5, err_msg=shapes, strict=True)


class FormulaTest(unittest.TestCase):
    def setUp(self) -> None:
        self.m = RangedModel(Path(self.enterContext(tempfile.TemporaryDirectory())))

    def check_lengths(self, *outputs: str) -> None:
        self.assertEqual(self.m.build(list(outputs), "n=1..40"), "")
        for n in LENGTHS:
            self.m.check(self.m.draw(n=n))

    def test_a_slice_stops_at_the_end_of_a_short_axis(self) -> None:
        m, x = self.m, self.m.symbolic("n", 4)
        first, last = m.node("Slice", x, [0], [8]), m.node("Slice", x, [-3], [2**62])
        self.check_lengths(
            *(m.node("Neg", y) for y in (first, last, m.node("Slice", x, [0], [2**62], [0], [3])))
        )

    def test_a_mean_divides_by_the_length_of_each_run(self) -> None:
        m, x = self.m, self.m.symbolic(3, "n")
        self.check_lengths(m.node("ReduceMean", x, [1]), m.node("Softmax", x))

    def test_a_size_is_data(self) -> None:
        m, x = self.m, self.m.symbolic(3, "n")
        length = m.node("Cast", m.size(x, 1), to=onnx.TensorProto.FLOAT)
        self.check_lengths(m.node("Div", x, m.node("Sqrt", length)))

    def test_positions_and_a_causal_mask_follow_the_length(self) -> None:
        m, x = self.m, self.m.symbolic("n", "n")
        positions = m.node("Gather", m.normal(64), m.count_to(m.size(x, 0)))
        self.check_lengths(m.node("Add", m.node("Trilu", x, upper=0), positions))

    def test_a_convolution_and_a_pool_take_any_height_and_width(self) -> None:
        m, x = self.m, self.m.symbolic(1, 4, "h", "w")
        weights = m.random.integers(-2, 3, (8, 4, 3, 3)).astype(np.float32)
        y = m.node("Conv", x, weights, strides=[2, 2], pads=[1] * 4)
        y = m.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
        self.assertEqual(m.build([y], "h=4..24", "w=4..24"), "")
        for h, w in ((4, 4), (5, 24), (16, 7), (23, 18)):
            m.check(m.draw(h=h, w=w))

    def test_sibling_products_with_unlike_epilogues_take_any_batch(self) -> None:
        m, x = self.m, self.m.symbolic("n", 8)
        products = (m.node("MatMul", x, m.normal(8, 48)) for _ in range(2))
        self.check_lengths(m.node("Relu", next(products)), m.node("Neg", next(products)))

    def test_tokens_before_the_batch_may_be_more_or_fewer_than_it(self) -> None:
        m, x = self.m, self.m.symbolic("n", 9, 8)
        self.check_lengths(m.node("MatMul", m.node("Transpose", x, perm=[1, 0, 2]), m.normal(8, 8)))

    def test_a_where_selects_from_a_table_that_follows_the_length(self) -> None:
        m, x = self.m, self.m.symbolic("n", 4)
        table = m.node("Gather", m.normal(64, 4), m.count_to(m.size(x, 0)))
        self.check_lengths(m.node("Where", m.node("Less", x, np.float32(0)), table, x))

    def check_loop(self, counts_itself: bool) -> None:
        """Doubles each row in a trip of its own, as the exporters loop over an EmbeddingBag's bags."""
        m, x = self.m, self.m.symbolic("n", 4)
        rows, one = m.size(x, 0), m.name_of(1)
        node, port, kinds = onnx.helper.make_node, onnx.helper.make_tensor_value_info, onnx.TensorProto
        nodes = [
            node("Gather", [x, "trip"], ["row"]),
            node("Add", ["row", "row"], ["twice"]),
            node("Add", ["trip", one], ["next"]),
            node("Less", ["next", rows], ["again"]) if counts_itself else node("Identity", ["go"], ["again"]),
        ]
        inputs = [port("trip", kinds.INT64, []), port("go", kinds.BOOL, [])]
        outputs = [port("again", kinds.BOOL, []), port("twice", kinds.FLOAT, [4])]
        body = onnx.helper.make_graph(nodes, "body", inputs, outputs)
        y = m.node("Loop", "" if counts_itself else rows, True, body=body)
        self.assertEqual(m.build([y], "n=2..600"), "")
        for n in (2, 17, 255, 256, 257, 600):
            m.check(m.draw(n=n))

    def test_a_loop_is_given_a_size_as_its_count(self) -> None:
        self.check_loop(counts_itself=False)

    def test_a_loop_compares_its_counter_with_a_size(self) -> None:
        self.check_loop(counts_itself=True)

    def check_mask(self, read: Any) -> None:
        m = self.m
        cache, new, mask = m.symbolic("past", 4), m.symbolic("new", 4), m.symbolic("total", 4)
        grown = m.node("Concat", cache, new, axis=0)
        y = m.node("Mul", grown, read(mask, m.count_to(m.size(grown, 0))))
        self.assertEqual(m.build([y], "past=2..30", "new=2..8"), "")
        for past, count in ((2, 2), (11, 3), (30, 8)):
            m.check(m.draw(past=past, new=count, total=past + count))
        with self.assertRaisesRegex(kiln.UserError, r"built for 'total' = 'past' \+ 'new'"):
            m.engine(m.draw(past=5, new=2, total=6))

    def test_a_masks_length_follows_from_its_broadcast(self) -> None:
        self.check_mask(lambda mask, _: mask)

    def test_a_masks_length_follows_from_a_gather(self) -> None:
        self.check_mask(lambda mask, rows: self.m.node("Gather", mask, rows))

    def test_a_masks_length_follows_from_a_gather_of_coordinates(self) -> None:
        m = self.m
        self.check_mask(lambda mask, rows: m.node("GatherND", mask, m.node("Unsqueeze", rows, [1])))

    def test_a_scatter_writes_a_cache_in_place(self) -> None:
        m = self.m
        cache, rows, new = m.symbolic(16, 4), m.symbolic("n", 1, dtype=np.int64), m.symbolic("n", 4)
        y = m.node("ScatterND", cache, rows, new)
        total = m.node("ReduceSum", y, [0])
        self.assertEqual(m.build([y, total], "n=1..8", "--in-place"), "")
        for n in (1, 2, 8):
            inputs = m.draw(n=n) | {rows: m.random.permutation(16)[:n, None].copy()}
            m.check(inputs, {y: inputs[cache], total: np.empty((1, 4), np.float32)})

    def test_a_padded_axis_may_have_only_a_short_range(self) -> None:
        m = self.m
        y = m.node("Pad", m.symbolic(2, "n"), [0, 1, 0, 2], mode="edge")
        self.assertIn("the size 'n' can have a range of at most 32 values", m.build([y], "n=1..100"))
        self.assertEqual(m.build([y], "n=2..4"), "")
        for n in (2, 3, 4):
            m.check(m.draw(n=n))

    def test_the_command_names_what_is_wrong(self) -> None:
        m = self.m
        y = [m.node("Neg", m.symbolic("n"))]
        self.assertIn("the size 'n' needs a value or a range", m.build(y))
        self.assertIn("the range of 'n' must rise", m.build(y, "n=9..2"))
        self.assertIn("'k=1..2' is neither", m.build(y, "n=2", "k=1..2"))
        self.assertIn("none is written in place", m.build(y, "n=2", "--in-place"))
        self.assertEqual(list(m.folder.glob("*.engine")), [])


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])

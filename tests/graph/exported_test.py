"""What exporters write around the operators: functions, branches, loops and casts.

Usage: exported_test.py KILN [TEST...]
"""

import sys
import unittest
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.graph.onnx_model import Model

APART = ("--no-join",)


def body(text: str) -> Any:
    return onnx.parser.parse_graph(text)


def function(text: str) -> Any:
    return onnx.parser.parse_function('<domain: "own", opset_import: ["": 21, "own": 1]>' + text)


class ExportedTest(unittest.TestCase):
    def setUp(self) -> None:
        self.m = Model()

    def test_functions_are_inlined_with_their_attributes_defaults_and_overloads(self) -> None:
        m = self.m
        m.functions = [
            function("leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"),
            function("leak (x) => (y) { y = Neg(x) }"),
            function("""twice <a> (x, top) => (y, t) {
                t = own.leak <slope: float = @a> (x)
                u = own.leak(t)
                y = Clip(u, , top) }"""),
        ]
        m.functions[1].overload = "negated"
        x = m.input(m.normal(3, 4))
        first = m.several(2, "twice", x, np.float32(0.3), domain="own", a=0.25)
        last = m.node(
            "leak", m.node("twice", first[0], domain="own", a=2.0), domain="own", overload="negated"
        )
        message, results = m.kiln((first[1], last))
        self.assertTrue(results, message)
        given = m.inputs[x]
        np.testing.assert_array_equal(results[0], np.where(given < 0, given / 4, given))
        np.testing.assert_allclose(results[1], -np.where(given < 0, given / 8, np.minimum(given, 0.3)))

    def test_functions_that_never_end_are_refused(self) -> None:
        m = self.m
        y = m.node("f0", m.input(m.normal(2)), domain="own")
        m.functions = [function("f0 (x) => (y) { y = own.f0(x) }")]
        self.assertIn("calls itself", m.refusal(y))
        m.functions = [
            function(f"f{i} (x) => (y) {{ t = own.f{i + 1}(x) y = own.f{i + 1}(t) }}") for i in range(40)
        ]
        self.assertIn("more than 1000000 nodes", m.refusal(y))

    def test_a_branch_on_a_shape_is_chosen_by_the_plan(self) -> None:
        m = self.m
        x = m.input(m.normal(1, 4))
        single = m.node("Equal", m.node("Shape", x, end=1), [1])
        squeezed = body("one () => (y) <int64[1] first = {0}> { t = Squeeze(x0, first) y = Exp(t) }")
        y = m.node("If", single, then_branch=squeezed, else_branch=body("more () => (y) { y = Neg(x0) }"))
        self.assertIn("output t2_0: fp32[4]", m.verify(y))
        m.inputs[x] = m.normal(3, 4)
        np.testing.assert_array_equal(m.kiln((y,))[1][0], -m.inputs[x], strict=True)

    def bags(self) -> tuple[str, str]:
        """A table, and the bounds of four bags of the input x0, one of them empty. x1 has weights."""
        m = self.m
        m.input(m.random.integers(0, 20, 9))
        m.input(m.normal(9))
        return m.name_of(m.normal(20, 8)), m.node(
            "Concat", m.input([0, 2, 2, 7]), m.node("Shape", "x0"), axis=0
        )

    def test_the_loop_that_torchscript_writes_for_an_embedding_bag_is_one_bag(self) -> None:
        m = self.m
        table, bounds = self.bags()
        ends = m.node("Slice", bounds, [1], [2**63 - 1])
        for join in ("Sum", "Mean", "Max"):
            trip = body(f"""trip (int64 i, bool go) => (bool again, float[8] row)
                <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
                b = Gather({bounds}, i)  begin = Unsqueeze(b, zero)
                e = Gather({ends}, i)  end = Unsqueeze(e, zero)
                ids = Slice(x0, begin, end, zero)  rows = Gather({table}, ids)
                w = Slice(x1, begin, end, zero)  weights = Unsqueeze(w, one)
                weighted = Mul(rows, weights)
                row = Reduce{join} <keepdims = 0> (weighted, zero)
                again = Identity(go) }}""")
            self.assertIn("bag fp32[20,8]", m.verify(m.node("Loop", 4, True, body=trip), options=APART))
            self.assertEqual(m.launches, 2)

    def test_the_loop_that_dynamo_writes_for_an_embedding_bag_is_one_bag(self) -> None:
        m = self.m
        table, bounds = self.bags()
        rows = m.node("Mul", m.node("Gather", table, "x0"), m.node("Unsqueeze", "x1", [1]))
        trip = body(f"""trip (int64 t, bool go, int64 i, seq(float[1,8]) done) => (again, next, more)
            <int64[1] flat = {{-1}}, int64[1] zero = {{0}}, int64 one = {{1}}, int64 count = {{4}}> {{
            at = Reshape(i, flat)  step = CastLike(one, i)  after = Add(at, step)  past = Add(after, step)
            begin = Slice({bounds}, at, after)  end = Slice({bounds}, after, past)
            empty = Equal(begin, end)
            row = If(empty) <
                then_branch = none () => (zeros) <float[1,8] zeros = {{0,0,0,0,0,0,0,0}}> {{}},
                else_branch = some () => (top) {{
                    own = Slice({rows}, begin, end)  top = ReduceMax(own, zero) }}>
            more = SequenceInsert(done, row)
            next = Add(i, step)  again = Less(next, count) }}""")
        count, sequence = m.several(2, "Loop", "", True, 0, m.node("SequenceEmpty"), body=trip)
        self.assertIn(
            "bag fp32[20,1,8]", m.verify(m.node("ConcatFromSequence", sequence, axis=0), options=APART)
        )
        self.assertEqual(m.launches, 2)
        m.verify(count)

    def test_a_loop_that_carries_a_tensor_is_refused(self) -> None:
        m = self.m
        trip = body(
            "trip (int64 i, bool go, float[2] h) => (again, next) { next = Tanh(h) again = Identity(go) }"
        )
        y = m.node("Loop", 3, "", m.input(m.normal(2)), body=trip, name="steps")
        self.assertIn("Loop node 'steps': it carries 'h'", m.refusal(y))

    def test_float64_between_casts_is_computed_in_fp32(self) -> None:
        m = self.m
        wide = m.node("Cast", m.input(m.normal(4, 8, dtype=np.float16)), to=TensorProto.DOUBLE)
        scores = m.node(
            "Softmax", m.node("Add", m.node("MatMul", wide, m.normal(8, 8, dtype=np.float64)), 0.1)
        )
        m.verify(m.node("Cast", scores, to=TensorProto.FLOAT16), tolerance=1e-3, options=APART)
        self.assertEqual(m.launches, 3)
        for inexact in (scores, m.node("Cast", scores, to=TensorProto.INT64)):
            self.assertIn("kernels do not compute in fp64", m.refusal(inexact))

    def test_a_zero_point_of_4_bits_gives_its_range_also_through_a_view(self) -> None:
        m = self.m
        zero = m.node("Reshape", helper.make_tensor("", TensorProto.INT4, [1], [-2]), np.zeros(0, np.int64))
        x = m.input(np.array([-50, -1, 0.26, 50], np.float32))
        y = m.node(
            "DequantizeLinear", m.node("QuantizeLinear", x, np.float32(0.5), zero), np.float32(0.5), zero
        )
        self.assertEqual(m.kiln((y,))[1][0].tolist(), [-3, -1, 0.5, 4.5])


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])

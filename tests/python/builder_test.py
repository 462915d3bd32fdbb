"""kiln.graph, and the engines and tuning of kiln.Model, on NumPy arrays."""

import ast
import importlib.util
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from kiln import graph as g


def integers(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def layer(weight: Any) -> kiln.Model:
    graph = g.Graph()
    graph.output("y", g.relu(graph.input("x", "fp32", [4, 16]) @ graph.constant(weight) + 1))
    return kiln.Model(graph)


class BuilderTest(unittest.TestCase):
    def test_a_layer_is_one_launch_and_keeps_its_own_copy_of_a_constant(self) -> None:
        x, weight = integers(4, 16), integers(16, 8)
        model, wanted = layer(weight), np.maximum(x @ weight + 1, 0)
        weight[:] = 0
        np.testing.assert_array_equal(model({"x": x})["y"], wanted)
        self.assertIn("launches: 1", model.explain({"x": x}))

    def test_movement_reductions_and_kernels_agree_with_numpy(self) -> None:
        graph, given = g.Graph(), integers(4, 6)
        x, rows = graph.input("x", "fp32", [4, 6]), graph.constant(np.array([3, 0]))
        halve = kiln.load(Path(__file__).with_name("kernels.cpp"), "halve")
        changed = np.where(np.arange(24) == 3, 9, given.ravel())
        cases = {
            "joined": (g.concat([g.slice(x, 1, 4, 6), 2 - x], 1), np.hstack([given[:, 4:], 2 - given])),
            "rows": (g.transpose(g.gather(x, rows), [1, 0]), given[[3, 0]].T),
            "sums": (g.reduce_sum(g.where(x > 0, x, 0), [1]), given.clip(0).sum(1, keepdims=True)),
            "one": (
                g.scatter(g.reshape(x, [-1]), [0], [g.slice(rows, 0, 0, 1)], graph.full("fp32", [1], 9)),
                changed,
            ),
            "halved": (g.call_kernel(halve, g.reshape(x, [-1]), ("fp32", [24]))[0], given.ravel() / 2),
        }
        for name, (value, _) in cases.items():
            graph.output(name, value)
        for name, found in kiln.Model(graph)({"x": given}).items():
            np.testing.assert_array_equal(found, cases[name][1], name)

    def test_a_product_may_keep_its_sums_unrounded(self) -> None:
        graph, given = g.Graph(), np.full((16, 16), 255, np.float16)
        x = graph.input("x", "fp16", [16, 16])
        graph.output("y", g.matmul(x, x, dtype="fp32"))
        self.assertEqual(np.unique(kiln.Model(graph)({"x": given})["y"]).tolist(), [16 * 255 * 255])

    def test_faults_name_their_cause(self) -> None:
        graph = g.Graph()
        x = graph.input("x", "fp32", [4, 6])
        wrong: Any = "many"
        for action, cause in (
            (lambda: x @ x, "the inner sizes differ"),
            (lambda: x + wrong, "a value of a graph or a number, not str"),
            (lambda: bool(x > 0), r"use where\(\)"),
            (lambda: g.cast(x, "fp31"), "fp31"),
            (lambda: g.pad(x, [0, 1], [0, 1], wrong), "one of constant, edge, reflect, wrap"),
            (lambda: g.matmul(x, g.transpose(x, [1, 0]), "int32"), "only fp32"),
            (lambda: x + g.Graph().input("z", "fp32", [4, 6]), "different graphs"),
        ):
            with self.subTest(cause), self.assertRaisesRegex(kiln.UserError, cause):
                action()

    def test_the_stubs_declare_what_the_module_has(self) -> None:
        stubs = ast.parse(Path(kiln.__file__).with_name("graph.pyi").read_text())
        declared = {one.name for one in stubs.body if isinstance(one, ast.FunctionDef | ast.ClassDef)}
        self.assertEqual(declared, {name for name in dir(g) if not name.startswith("_")})


class EngineTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_tuned_model_is_saved_and_loaded(self) -> None:
        x, weight = integers(4, 16), integers(16, 8)
        model = layer(weight)
        self.assertRegex(model.tune({"x": x}), "launch 0: dot")
        model.save(self.folder / "layer.kiln")
        engine = kiln.Model.load(self.folder / "layer.kiln")
        np.testing.assert_array_equal(engine({"x": x})["y"], np.maximum(x @ weight + 1, 0))
        with self.assertRaisesRegex(kiln.UserError, "an engine only runs"):
            engine.tune({"x": x})
        with self.assertRaisesRegex(kiln.UserError, "missing.kiln"):
            kiln.Model.load(self.folder / "missing.kiln")

    @unittest.skipUnless(importlib.util.find_spec("onnx"), "needs onnx to write a model")
    def test_an_engine_serves_its_range_on_another_target(self) -> None:
        import onnx

        text = (
            '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 16] x) => (float[n, 16] y) { y = Relu(x) }'
        )
        source, path = self.folder / "relu.onnx", self.folder / "relu.kiln"
        onnx.save(onnx.parser.parse_model(text), source)
        kiln.Model(source, ranges={"n": (1, 8)}).save(path, "sm_80")
        engine = kiln.Model.load(path)
        for x in (integers(1, 16), integers(7, 16)):
            np.testing.assert_array_equal(engine({"x": x})["y"], x.clip(0))
        with self.assertRaisesRegex(kiln.UserError, "9"):
            engine({"x": integers(9, 16)})
        with self.assertRaisesRegex(kiln.UserError, r"is \(least, most\)"):
            kiln.Model(source, ranges={"n": (1,)})


if __name__ == "__main__":
    unittest.main()

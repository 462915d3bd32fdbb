"""`kiln graph`, as a user runs it, against ONNX Runtime. Usage: command_test.py KILN [TEST...]"""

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
from onnx import TensorProto, helper, numpy_helper

KILN = sys.argv[1]


class GraphTest(unittest.TestCase):
    def setUp(self) -> None:
        self.outside = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder = self.outside / "model"
        self.folder.mkdir()
        self.path = self.folder / "model.onnx"
        self.random = np.random.default_rng(1)
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def node(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
            names.append(value if isinstance(value, str) else self.weights[-1].name)
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], name or output, **attributes))
        return output

    def normal(self, *shape: int) -> Any:
        return (self.random.normal(size=shape) / np.sqrt(shape[-1])).astype(np.float32)

    def save(self, output: str, **inputs: list[Any]) -> Any:
        self.nodes.append(helper.make_node("Identity", [output], ["y"]))
        ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in inputs.items()]
        result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "test", ports, [result], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, self.path)
        return model

    def towers(self, k: int, widths: tuple[int, ...] = (256, 128, 1)) -> Any:
        heads = []
        for tower in range(8):
            y, width = "x", k
            for layer, size in enumerate(widths):
                name = f"tower{tower}.fc{layer}"
                y, width = (
                    self.node("Gemm", y, self.normal(size, width), self.normal(size), name=name, transB=1),
                    size,
                )
                if size > 1:
                    y = self.node("Mul", y, self.node("Sigmoid", y))
            heads.append(y)
        return self.save(self.node("Concat", *heads, axis=1), x=["batch", k])

    def kiln(self, *arguments: str, status: int = 0, **inputs: Any) -> subprocess.CompletedProcess[str]:
        command = [KILN, "graph", "model.onnx", "--records", "none", *arguments]
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            command += ["--in", f"{name}={name}.npy"]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def error_against_runtime(self, *arguments: str, **inputs: Any) -> float:
        self.kiln("--out", "y=y.npy", *arguments, **inputs)
        expected = onnxruntime.InferenceSession(self.path).run(None, inputs)[0]
        actual = np.load(self.folder / "y.npy")
        self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
        return float(abs(actual - expected).max() / abs(expected).max())

    def refusal(self, *arguments: str, **inputs: Any) -> str:
        message = self.kiln("--out", "y=y.npy", *arguments, status=2, **inputs).stderr
        self.assertFalse((self.folder / "y.npy").exists())
        return message

    def test_eight_towers_take_three_launches_at_any_k(self) -> None:
        for k in (2112, 5536):
            self.nodes, self.weights = [], []
            self.towers(k)
            for settings in (["batch=1"], ["batch=256"], ["batch=1", "dtype=fp16"]):
                text = self.kiln("--explain", "--no-join", *settings).stdout
                self.assertTrue(text.endswith("\nlaunches: 3\n"), text)
                self.assertRegex(
                    text, rf"0: dot \w+\[\d+,{k}\] by \w+\[{k},2048\], then add, sigmoid, multiply"
                )
                self.assertRegex(text, r"holds .*'tower7.fc2'")
        self.assertTrue(self.kiln("--explain", "--chain").stdout.endswith("\nlaunches: 1\n"))
        self.assertTrue(self.kiln("--explain", "--no-fuse").stdout.endswith("\nlaunches: 80\n"))

    def test_towers_are_right_at_any_batch_size_and_in_either_order_of_the_input(self) -> None:
        self.towers(72, (16, 8, 1))
        self.assertLess(self.error_against_runtime("--check", x=self.normal(1, 72)), 1e-5)
        self.assertLess(self.error_against_runtime(x=np.asfortranarray(self.normal(5, 72))), 1e-5)

    def test_fp32_stays_fp32_unless_asked(self) -> None:
        self.save(self.node("MatMul", "x", self.normal(64, 16)), x=[16, 64])
        x = self.normal(16, 64)
        self.assertLess(self.error_against_runtime(x=x), 1e-6)
        for dtype, bound in (("tf32", 2e-3), ("fp16", 2e-3), ("bf16", 2e-2)):
            error = self.error_against_runtime(f"dtype={dtype}", x=x)
            self.assertTrue(bound / 100 < error < bound, (dtype, error))

    def test_shape_arithmetic_and_nodes_out_of_order_take_no_launch(self) -> None:
        batch = self.node("Unsqueeze", self.node("Gather", self.node("Shape", "x"), 0), [0])
        folded = self.node("Reshape", "x", self.node("Concat", self.node("Mul", batch, 2), [-1], axis=0))
        relu = self.node("Relu", folded)
        self.nodes.reverse()
        self.save(relu, x=["batch", 6])
        self.assertTrue(self.kiln("--explain", "--no-join", "batch=3").stdout.endswith("\nlaunches: 1\n"))
        self.assertEqual(self.error_against_runtime(x=self.normal(3, 6)), 0)

    def external(self, location: str) -> None:
        model = onnx.load(self.path, load_external_data=False)
        for entry in model.graph.initializer[0].external_data:
            if entry.key == "location":
                entry.value = location
        self.path.write_bytes(model.SerializeToString())

    def test_weight_files_are_read_only_from_the_models_folder(self) -> None:
        model = self.save(
            self.node("Add", self.node("Add", "x", self.normal(300)), self.normal(300)), x=[300]
        )
        onnx.save(model, self.path, save_as_external_data=True, location="weights", size_threshold=0)
        x = self.normal(300)
        self.assertEqual(self.error_against_runtime(x=x), 0)
        (self.folder / "y.npy").unlink()

        data = (self.folder / "weights").read_bytes()
        (self.outside / "weights").write_bytes(data)
        (self.folder / "link").symlink_to(self.outside / "weights")
        for location in ("../weights", "a/../../weights", str(self.outside / "weights"), "link"):
            self.external(location)
            self.assertRegex(self.refusal(x=x), "'w0': its file .* leaves the model's folder")
        self.external("absent")
        self.assertIn("cannot read its file 'absent'", self.refusal(x=x))
        self.external("weights")
        (self.folder / "weights").write_bytes(data[:-1])
        self.assertIn("'w1': its file 'weights' is truncated", self.refusal(x=x))

    def test_no_output_replaces_the_model_or_its_weights(self) -> None:
        model = self.save(self.node("Add", "x", self.normal(300)), x=[300])
        onnx.save(model, self.path, save_as_external_data=True, location="after.dot", size_threshold=0)
        (self.folder / "0_pointwise_add.cu").symlink_to(self.path)
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        for option, path in (
            ("--out", "y=model.onnx"),
            ("--out", "y=../model/after.dot"),
            ("--graphviz", "new/.."),
            ("--cuda", "."),
        ):
            self.assertIn("would replace", self.kiln("--random", option, path, status=2).stderr)
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def test_an_input_overrides_its_initializer(self) -> None:
        total = self.node("Add", "x", self.normal(4))
        self.save(self.node("Reshape", total, np.array([2, 2])), x=[4])
        model = onnx.load(self.path)
        for weight in self.weights:
            model.graph.input.append(
                helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            )
        onnx.save(model, self.path)
        x = self.normal(4)
        self.assertEqual(self.error_against_runtime(x=x), 0)
        self.assertEqual(self.error_against_runtime(x=x, w0=self.normal(4), w1=np.array([4, 1])), 0)
        self.assertIn("w0: fp32[4] was given fp32[5]", self.kiln(status=2, x=x, w0=self.normal(5)).stderr)

    def test_all_unsupported_nodes_are_listed_at_once(self) -> None:
        y = self.node("DeformConv", "x", self.normal(1, 1, 1), name="stem")
        y = self.node("DeformConv", self.node("Det", y, name="volume"), self.normal(1, 1, 1), name="head")
        y = self.node(
            "Relu", self.node("Cast", y, name="narrow", to=TensorProto.INT16), name="own", domain="acme"
        )
        self.save(y, x=[1, 1, 1])
        message = self.refusal()
        for line in (
            "'DeformConv': 'stem', 'head'",
            "'Det': 'volume'",
            "INT16: 'narrow'",
            "'acme.Relu': 'own'",
        ):
            self.assertIn(line, message)

    def test_a_model_that_is_cut_anywhere_is_refused(self) -> None:
        self.save(self.node("Add", "x", self.normal(4)), x=[4])
        whole = self.path.read_bytes()
        for length in [*range(0, len(whole), 7), *range(len(whole) - 8, len(whole))]:
            self.path.write_bytes(whole[:length])
            self.assertIn("model.onnx: it is truncated", self.refusal("--random"))

    def test_a_cycle_is_named(self) -> None:
        self.node("Add", "x", "t1", name="first")
        self.save(self.node("Abs", self.node("Relu", "t0", name="second"), name="after"), x=[4])
        self.assertRegex(self.refusal(), r"a cycle through the nodes '(first|second)', '(first|second)'\n")

    def test_faulty_nodes_are_named(self) -> None:
        self.save(self.node("MatMul", "x", self.normal(5, 2), name="fc"), x=[1, 4])
        self.assertIn(
            "MatMul node 'fc': the inner sizes differ: fp32[1,4] and fp32[5,2]", self.refusal("--random")
        )
        self.nodes = []
        self.save(self.node("Add", "x", "nowhere", name="sum"), x=[4])
        self.assertIn("the node 'sum' needs 'nowhere', which nothing defines", self.refusal("--random"))

    def test_missing_and_misshapen_inputs_are_refused(self) -> None:
        self.save(self.node("Add", "a", "b"), a=["batch", 4], b=["batch", 4])
        a = self.normal(2, 4)
        self.assertIn("missing input: b: fp32[batch,4]", self.refusal(a=a))
        self.assertIn(
            "b: fp32[batch,4] was given fp32[2,5], whose dimension 1", self.refusal(a=a, b=self.normal(2, 5))
        )
        self.assertIn("which has rank 1, not 2", self.refusal(a=a, b=self.normal(2)))
        self.assertIn("'batch' is 3, but it is 2", self.refusal(a=a, b=self.normal(3, 4)))
        self.assertIn("the model has a: fp32[batch,4]; b:", self.refusal(a=a, b=a, c=a))
        self.assertIn("neither dtype=TYPE nor SIZE=N", self.refusal("rows=2", a=a, b=a))
        self.assertIn("the plan has 1", self.refusal("--schedule", "3: warps=4", a=a, b=a))

    def test_names_stay_text(self) -> None:
        name = '../evil*/"];\\\n#error launches: 0'
        self.save(self.node("Exp", self.node("Relu", "x", name=name), name="int"), x=[4])
        text = self.kiln("--explain", "--cuda", "cuda", "--graphviz", "dot", "--random", "--check").stdout
        self.assertEqual([line for line in text.splitlines() if line[:1] in "#l"], ["launches: 1"])
        self.assertEqual(os.listdir(self.folder / "cuda"), ["0_pointwise_maximum_exp.cu"])
        source = (self.folder / "cuda/0_pointwise_maximum_exp.cu").read_text()
        self.assertIn("__global__", source)
        self.assertNotIn("evil", source)
        for stage, boxes in (("before", 2), ("after", 1)):
            drawing = (self.folder / f"dot/{stage}.dot").read_text()
            self.assertEqual(drawing.count("style=filled"), boxes)
            self.assertIn("evil", drawing)
            for line in drawing.splitlines()[2:-1]:
                self.assertRegex(line, r'^  \w+ (-> \w+|\[label="([^"\\]|\\.)*", \w+=\w+\]);$')


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])

"""torch.compile(backend="kiln") against eager: on the GPU if there is one, and otherwise in the simulator."""

import contextlib
import copy
import importlib.util
import io
import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

if not importlib.util.find_spec("torch"):
    print("skipped: PyTorch is not installed")
    sys.exit(77)

import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

import kiln
import kiln.torch

HERE = Path(__file__).resolve().parent
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
full_only = unittest.skipUnless(os.environ.get("KILN_FULL"), "runs with KILN_FULL")


def randn(*shape: int, **how: Any) -> Any:
    return torch.randn(*shape, device=DEVICE, **how)


def strict(function: Any, dynamic: bool | None = None, **options: Any) -> Any:
    options = {"fallback": False, **options}
    return torch.compile(function, backend="kiln", fullgraph=True, dynamic=dynamic, options=options)


def printed(action: Callable[[], object]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        action()
    return text.getvalue()


def with_gradients(function: Any, *inputs: Any) -> list[Any]:
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    weights = torch.arange(y.numel(), device=DEVICE).view(y.shape).cos().to(y.dtype)
    return [y, *torch.autograd.grad(y, leaves, weights)]


def mlp() -> Any:
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)).to(DEVICE)


class Case(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        torch._dynamo.reset()
        kiln.torch.fallbacks(clear=True)

    def assert_near(self, found: Any, wanted: Any, bound: float = 1e-5) -> None:
        for x, y in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
            self.assertEqual(x.shape, y.shape)
            self.assertLessEqual((x.double() - y.double()).norm(), bound * y.double().norm())


class TensorsTest(Case):
    def test_symbolic_sizes_are_traced_once(self) -> None:
        def function(x: Any) -> Any:
            return x.reshape(x.shape[0] * 2, -1).softmax(-1) * x.shape[0]

        counter = CompileCounterWithBackend("kiln")
        compiled = torch.compile(function, backend=counter, dynamic=True)
        for x in (randn(3, 8), randn(5, 12), randn(3, 8)):
            self.assert_near(compiled(x), function(x))
        self.assertEqual((counter.frame_count, kiln.torch.report()), (1, ""))

    def test_updates_in_place_and_views_reach_the_caller(self) -> None:
        def function(x: Any, y: Any) -> Any:
            x[1:3].mul_(2)
            y.t().add_(x.t())
            return x[0], y

        given = [randn(4, 8), randn(4, 8)]
        wanted = [x.clone() for x in given]
        row, same = strict(function)(*given)
        self.assert_near([row, same, *given], [*function(*wanted), *wanted])
        self.assertEqual((row.data_ptr(), same.data_ptr()), (given[0].data_ptr(), given[1].data_ptr()))

    def test_inputs_may_have_any_strides_and_outputs_have_those_of_eager(self) -> None:
        compiled = strict(torch.sigmoid, dynamic=False)
        for x in (randn(6, 4).T, randn(9, 13)[1::2, 1::2], randn(6).expand(4, 6), randn(0, 6)):
            self.assert_near(compiled(x), x.sigmoid())
            self.assertEqual(compiled(x).stride(), x.sigmoid().stride())

    def test_a_global_pool_of_a_channels_last_image_needs_no_fallback(self) -> None:
        x = randn(2, 3, 3, 8).permute(0, 3, 1, 2)
        self.assert_near(strict(lambda x: F.adaptive_avg_pool2d(x, 1))(x), x.mean((2, 3), keepdim=True))

    def test_a_number_that_changes_is_not_baked_in(self) -> None:
        compiled, x = strict(lambda x, factor: x * factor), randn(8)
        for factor in (2, 3, 4, 0.5, 0.25, 0.125):
            self.assert_near(compiled(x, factor), x * factor)

    @needs_gpu
    def test_a_training_step_may_be_captured_on_a_stream(self) -> None:
        model, x = mlp(), randn(8, 16)
        twin, compiled = copy.deepcopy(model), strict(model)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            compiled(x).sum().backward()
        model.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            compiled(x).sum().backward()
        x.neg_()
        graph.replay()
        twin(x).sum().backward()
        self.assert_near([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])


class TrainingTest(Case):
    def test_the_steps_of_an_optimizer_are_seen(self) -> None:
        model, x = mlp(), randn(8, 16)
        twin = copy.deepcopy(model)
        for module, function in ((model, strict(model)), (twin, twin)):
            optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
            for _ in range(3):
                optimizer.zero_grad()
                function(x).square().mean().backward()
                optimizer.step()
        self.assert_near(list(model.parameters()), list(twin.parameters()))

    def test_masked_attention_under_autocast_saves_no_scores(self) -> None:
        mask = randn(2, 1, 24, 40) > 0
        mask[0, 0, 3] = False

        def function(q: Any, k: Any, v: Any) -> Any:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=q.dtype == torch.float32):
                return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True)

        inputs, saved = [randn(2, 4, 24, 16), randn(2, 2, 40, 16), randn(2, 2, 40, 16)], []

        def save(x: Any) -> Any:
            saved.append(x.shape)
            return x

        with torch.autograd.graph.saved_tensors_hooks(save, lambda x: x):
            found = with_gradients(strict(function), *inputs)
        self.assert_near(found, with_gradients(function, *(x.double() for x in inputs)), 0.01)
        self.assertEqual(found[0].dtype, torch.bfloat16)
        self.assertNotIn((2, 4, 24, 40), saved)

    def test_attention_that_kiln_cannot_hold_has_the_same_gradient_in_pytorch(self) -> None:
        def function(q: Any, k: Any, v: Any) -> Any:
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)

        inputs = [randn(1, 2, length, 8, dtype=torch.float64) for length in (5, 7, 7)]
        found = with_gradients(torch.compile(function, backend="kiln"), *inputs)
        self.assert_near(found, with_gradients(function, *inputs), 1e-12)

    @full_only
    def test_long_attention_is_the_stock_kernels(self) -> None:
        def function(q: Any, k: Any, v: Any) -> Any:
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)

        inputs, found = [randn(1, 1, 272, 32, dtype=torch.bfloat16) for _ in range(3)], []
        plans = printed(lambda: found.extend(with_gradients(strict(function, explain=True), *inputs)))
        self.assert_near(found, with_gradients(function, *(x.double() for x in inputs)), 0.01)
        self.assertIn("attention_backward", plans)

    def test_a_layer_norm_with_its_statistics_is_one_launch(self) -> None:
        def function(x: Any, weight: Any, bias: Any) -> Any:
            return F.layer_norm(x, [32], weight, bias)

        inputs, found = [randn(3, 5, 32) + 3, randn(32), randn(32)], []
        plans = printed(lambda: found.extend(with_gradients(strict(function, explain=True), *inputs)))
        self.assert_near(found, with_gradients(function, *inputs))
        self.assertEqual(plans.count("launches: 1\n"), 2)

    def test_a_stack_of_neighbouring_slices_is_no_copy(self) -> None:
        def function(x: Any) -> Any:
            return torch.stack([x[i] for i in range(3)], 1).softmax(-1)

        x, found = randn(3, 5, 32), []
        self.assertIn("launches: 1\n", printed(lambda: found.append(strict(function, explain=True)(x))))
        self.assert_near(found, [function(x)])

    def test_two_processes_average_their_gradients(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, str(HERE / "data_parallel.py"), str(folder / "store")]
        ranks = [subprocess.Popen([*command, rank], env=variables) for rank in "01"]
        for rank in ranks:
            self.addCleanup(rank.kill)
        self.assertEqual([rank.wait(300) for rank in ranks], [0, 0])


class NodesTest(Case):
    def test_attention_is_one_launch_in_inference(self) -> None:
        q, k, v = (randn(1, 2, 16, 32, dtype=torch.float16) for _ in range(3))
        compiled = strict(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), explain=True)
        self.assertRegex(printed(lambda: compiled(q, k, v)), "(?s)0: attention.*launches: 1\n")
        wanted = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
        self.assert_near(compiled(q, k, v), wanted, 0.002)

    def test_operations_of_custom_op_stand_in_the_same_graph(self) -> None:
        halve = kiln.torch.custom_op(
            "backend_test::halve", kiln.load(HERE / "kernels.cpp", "halve"), torch.empty_like
        )
        accumulate = kiln.torch.custom_op(
            "backend_test::accumulate", kiln.load(HERE / "kernels.cpp", "accumulate")
        )

        def function(x: Any, total: Any) -> Any:
            accumulate(halve(x + 1), total, 3.0)
            return total + 1

        x, total, found = torch.ones(8, device=DEVICE), torch.ones(8, device=DEVICE), []
        plans = printed(lambda: found.append(strict(function, explain=True)(x, total)))
        self.assertEqual((found[0].tolist(), total.tolist()), ([5] * 8, [4] * 8))
        self.assertEqual(plans.count("launches:"), 1)

    def test_a_gate_over_tokens_goes_into_its_product(self) -> None:
        def function(x: Any, weight: Any, gate: Any) -> Any:
            return x + gate * F.linear(x, weight)

        inputs, found = [randn(2, 8, 16), randn(16, 16), randn(2, 1, 16)], []
        self.assertIn("launches: 1\n", printed(lambda: found.append(strict(function, explain=True)(*inputs))))
        self.assert_near(found[0], function(*inputs))


class OptionsTest(Case):
    def test_what_kiln_lacks_stays_in_pytorch_and_is_reported(self) -> None:
        def function(x: Any) -> Any:
            return torch.lgamma(x.sigmoid()).sigmoid()

        x = randn(4, 6)
        self.assert_near(torch.compile(function, backend="kiln")(x), function(x))
        place = f"backend_test.py:{function.__code__.co_firstlineno + 1}"
        self.assertEqual(
            kiln.torch.report(), f"aten.lgamma.default (1x, first at {place}): Kiln has no such operation"
        )
        self.assertEqual([one.line for one in kiln.torch.fallbacks(clear=True)], [place])
        self.assertEqual(kiln.torch.report(), "")
        with self.assertRaisesRegex(Exception, f"{place}: aten.lgamma.default would stay in PyTorch"):
            strict(function)(x)

    def test_work_on_the_host_beside_a_gpu_is_not_simulated(self) -> None:
        def function(x: Any, host: Any, number: Any) -> Any:
            return x * number.sqrt(), host.exp()

        with FakeTensorMode():
            inputs = [torch.empty(4, device="cuda"), torch.empty(4), torch.empty(())]
            kiln.torch.backend(torch.fx.symbolic_trace(function), inputs)
        found = [(one.operation, one.reason) for one in kiln.torch.fallbacks()]
        self.assertEqual(found, [("aten.exp.default", "not all of its tensors are on cuda:0")])

    def test_random_numbers_are_pytorchs(self) -> None:
        def function(x: Any) -> Any:
            return (x + torch.rand_like(x)) * torch.rand_like(x)

        x, results = randn(8), []
        for each in (torch.compile(function, backend="kiln"), function):
            torch.manual_seed(1)
            results.append(each(x))
        self.assert_near(*results)

    def test_faulty_options_are_refused(self) -> None:
        for options, message in (
            ({"frieze": True}, "no option 'frieze'; it has fallback, freeze"),
            ({"freeze": "yes"}, "'freeze' takes True or False"),
            ({"records": 3}, "'records' takes a path"),
        ):
            with self.assertRaisesRegex(Exception, message):
                strict(torch.sigmoid, **options)(randn(4))
        with self.assertRaisesRegex(Exception, "no mode 'fastest'"):
            torch.compile(torch.sigmoid, backend="kiln", mode="fastest")(randn(4))

    @torch.no_grad()
    def test_a_frozen_batch_norm_goes_into_the_weights_of_its_convolution(self) -> None:
        model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).to(DEVICE)
        for values in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
            values.uniform_(0.5, 2)
        x, frozen = randn(2, 4, 6, 6), strict(model.eval(), freeze=True, explain=True)
        self.assertIn("then add, maximum ->", printed(lambda: frozen(x)))
        self.assert_near(frozen(x), model(x))

    @torch.no_grad()
    def test_frozen_siblings_are_one_product_and_each_module_keeps_its_weights(self) -> None:
        class Heads(nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.heads = nn.ModuleList(nn.Linear(16, 8) for _ in range(3))

            def forward(self, x: Any) -> Any:
                return torch.cat([head(x) for head in self.heads], 1)

        x, models = randn(4, 16), [Heads().to(DEVICE), Heads().to(DEVICE)]
        frozen = [strict(model, freeze=True, explain=True) for model in models]
        self.assertEqual(printed(lambda: [each(x) for each in frozen]).count("3 products became one"), 2)
        wanted = [model(x) for model in models]
        self.assert_near([each(x) for each in frozen], wanted)
        models[0].heads[0].weight.zero_()
        self.assert_near(frozen[0](x), wanted[0])

    def test_tuning_fills_the_file_of_records(self) -> None:
        records, x = Path(self.enterContext(tempfile.TemporaryDirectory())) / "records.json", randn(4, 6)
        self.assert_near(strict(torch.sigmoid, tune=True, records=records)(x), x.sigmoid())
        self.assertEqual(records.exists(), DEVICE == "cuda")  # The simulator times nothing.

    def test_the_entry_point_needs_no_import(self) -> None:
        import tomllib

        project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "kiln-0.dist-info").mkdir()
        (folder / "kiln-0.dist-info/METADATA").write_text("Name: kiln\nVersion: 0\n")
        target = project["entry-points"]["torch_dynamo_backends"]["kiln"]
        (folder / "kiln-0.dist-info/entry_points.txt").write_text(
            f"[torch_dynamo_backends]\nkiln = {target}\n"
        )
        script = "import torch; print(torch.compile(lambda x: x + 1, backend='kiln')(torch.ones(2)))\n"
        script += "import kiln.torch; print(torch.compile(lambda x: x + 2, backend='kiln')(torch.ones(2)))"
        output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
        self.assertEqual(output, "tensor([2., 2.])\ntensor([3., 3.])\n")

    def test_a_later_call_builds_no_graph(self) -> None:
        compiled, x = strict(mlp()), randn(8, 16)
        first = compiled(x)
        with mock.patch("kiln.graph.Graph", side_effect=AssertionError):
            self.assertTrue(torch.equal(compiled(x.clone()), first))


if __name__ == "__main__":
    unittest.main()

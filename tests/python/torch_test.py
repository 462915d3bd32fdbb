"""The Python package with PyTorch: on the GPU if there is one, and otherwise in the simulator."""

import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

if not importlib.util.find_spec("torch"):
    print("skipped: PyTorch is not installed")
    sys.exit(77)

import torch

import kiln
from kiln.torch import attention, custom_op

ROOT = Path(__file__).resolve().parents[2]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = unittest.skipUnless(DEVICE == "cuda", "needs a GPU")

gemm = kiln.stock("gemm", dtype=torch.bfloat16, out_dtype=torch.float32)
product = custom_op("kiln_test::product", gemm.with_schedule("work=streamk"))


def integers(*shape: int) -> Any:
    return (
        torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE).bfloat16()
    )


def exact(a: Any, b: Any) -> Any:
    return (a.double() @ b.double()).float()


class TorchTest(unittest.TestCase):
    def test_tensors_and_parameters_are_used_where_they_are(self) -> None:
        a, b = integers(48, 64)[8:], torch.nn.Parameter(integers(24, 64)).T
        c = torch.empty(40, 24, device=DEVICE)
        gemm(a, b, c)
        self.assertTrue(torch.equal(c, exact(a, b)))
        with self.assertRaisesRegex(kiln.UserError, "a cannot be shared through DLPack"):
            gemm(a.to_sparse(), b, c)

    def test_an_operation_has_defaults_and_passes_pytorchs_own_checks(self) -> None:
        norm = custom_op("kiln_test::norm", kiln.stock("rms_norm"))
        x, w = integers(5, 64), integers(64)
        for eps in ((), (4.0,)):
            expected = torch.nn.functional.rms_norm(x.float(), (64,), w.float(), *eps or (1e-6,))
            torch.testing.assert_close(norm(x, w, *eps), expected.bfloat16())
        torch.library.opcheck(norm, (x, w), test_utils=("test_schema", "test_faketensor"))

    def test_attention_has_the_gradient_of_pytorchs_own_also_when_compiled(self) -> None:
        torch.manual_seed(0)
        inputs = [torch.randn(1, 40, heads, 32, device=DEVICE).transpose(1, 2) for heads in (4, 2, 2)]

        def results(function: Any, dtype: Any) -> list[Any]:
            leaves = [x.bfloat16().to(dtype).requires_grad_() for x in inputs]
            o = function(*leaves)
            return [x.double() for x in (o, *torch.autograd.grad(o.sum() + o.square().sum(), leaves))]

        sdpa = torch.nn.functional.scaled_dot_product_attention
        expected = results(lambda *x: sdpa(*x, is_causal=True, enable_gqa=True), torch.float64)

        def ours(*x: Any) -> Any:
            return attention(*x, causal=True)

        for function in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
            for found, wanted in zip(results(function, torch.bfloat16), expected, strict=True):
                self.assertLess((found - wanted).norm() / wanted.norm(), 0.01)
        with self.assertRaisesRegex(kiln.UserError, "need rank 4"):
            attention(inputs[0][0], *inputs[1:])

    def test_output_sizes_may_be_derived(self) -> None:
        conv = custom_op("kiln_test::conv", kiln.stock("conv2d", stride=2, padding=1))
        with torch.device("meta"):
            self.assertEqual(conv(torch.empty(2, 9, 7, 64), torch.empty(16, 3, 3, 64)).shape, (2, 5, 4, 16))

    def test_an_operation_may_update_a_tensor_or_leave_its_sizes_to_the_caller(self) -> None:
        kernels = Path(__file__).with_name("kernels.cpp")
        accumulate = custom_op("kiln_test::accumulate", kiln.load(kernels, "accumulate"))
        total = torch.ones(8, device=DEVICE)
        torch.compile(lambda t: accumulate(t * 2, t, 3.0), fullgraph=True, backend="aot_eager")(total)
        self.assertEqual(total.tolist(), [7] * 8)
        with self.assertRaisesRegex(kiln.UserError, "declares no sizes for y"):
            custom_op("kiln_test::undeclared", kiln.load(kernels, "halve"))
        halve = custom_op("kiln_test::halve", kiln.load(kernels, "halve"), torch.empty_like)
        self.assertEqual(halve(total).tolist(), [3.5] * 8)

    def test_torch_compile_keeps_one_graph_for_every_batch(self) -> None:
        graphs = []

        def backend(graph: Any, inputs: Any) -> Any:
            graphs.append(graph)
            return torch._inductor.compile(graph, inputs)

        layer = torch.compile(lambda a, b: product(a, b), fullgraph=True, dynamic=True, backend=backend)
        for rows in (24, 40):
            a, b = integers(rows, 128), integers(128, 32)
            self.assertTrue(torch.equal(layer(a, b), exact(a, b)))
        self.assertEqual(len(graphs), 1)

    @needs_gpu
    def test_a_launch_follows_the_current_stream(self) -> None:
        a, b, c = integers(256, 512), integers(512, 256), torch.zeros(256, 256, device=DEVICE)
        late = torch.zeros_like(a)
        gemm(late, b, c)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            late.copy_(a)
            gemm(late, b, c)
        torch.cuda.synchronize()
        self.assertTrue(torch.equal(c, exact(a, b)))
        with self.assertRaisesRegex(kiln.UserError, "b is on the host, but a is on GPU 0"):
            gemm(a, b.cpu(), c)

    @needs_gpu
    def test_a_first_call_may_be_captured_and_its_graph_replayed_on_new_values(self) -> None:
        a, b = integers(200, 8192), integers(264, 8192).T
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            c = product(a, b)
        for _ in range(2):
            a.neg_()
            graph.replay()
            self.assertTrue(torch.equal(c, exact(a, b)))

    @needs_gpu
    def test_torch_compile_may_use_cuda_graphs(self) -> None:
        layer = torch.compile(lambda a, b: product(a, b), fullgraph=True, mode="reduce-overhead")
        a, b = integers(200, 8192), integers(264, 8192).T
        for _ in range(4):
            a = -a
            self.assertTrue(torch.equal(layer(a, b), exact(a, b)))

    def test_two_ranks_share_one_cache(self) -> None:
        cache = Path(self.enterContext(tempfile.TemporaryDirectory()))
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        variables = {"KILN_CACHE_DIR": str(cache), "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        result = subprocess.run(
            [*torchrun, ROOT / "dsl_examples/python/tensor_parallel_mlp.py"],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertRegex(result.stdout, "(?s)rank . on cpu.*rank . on cpu")
        self.assertEqual(len(list((cache / "kernels").iterdir())), 2)


if __name__ == "__main__":
    unittest.main()

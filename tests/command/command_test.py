"""The kiln command, as a user runs it, against NumPy. Usage: command_test.py KILN PRETEND_GPU [TEST...]"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np

KILN, PRETEND_GPU = sys.argv[1:3]


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = os.environ | {"KILN_RECORDS": str(self.folder / "records.json")}
        self.environment.pop("KILN_DEVICE", None)
        self.random = np.random.default_rng(1)

    def kiln(self, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [KILN, *arguments], cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def integers(self, *shape: int) -> Any:
        return self.random.integers(-3, 4, shape)

    def run_on(self, kernel: str, *settings: str, output: str = "c", **inputs: Any) -> Any:
        files = []
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            files += ["--in", f"{name}={name}.npy"]
        self.kiln("run", kernel, *settings, *files, "--out", f"{output}=out.npy", "--check")
        return np.load(self.folder / "out.npy")

    def test_list_shows_each_kernel_with_its_options(self) -> None:
        listing = self.kiln("list").stdout
        self.assertIn("gemm(a: bf16[m,k], b: bf16[k,n], c: bf16[m,n])", listing)
        self.assertIn("act=none|relu|silu|gelu", listing)

    def test_gemm_is_exact_in_any_order_type_and_alignment(self) -> None:
        for m, n, k in ((100, 72, 136), (100, 77, 133)):
            a, b = self.integers(m, k), self.integers(k, n)
            c = self.run_on("gemm", "out_dtype=fp32", a=a.astype(">f8"), b=np.asfortranarray(b.astype("i2")))
            np.testing.assert_array_equal(c, a @ b)

    def test_a_bias_file_adds_a_bias_and_rank_three_is_a_batch(self) -> None:
        a, b, bias = self.integers(3, 20, 32), self.integers(3, 32, 24), self.integers(24)
        c = self.run_on("gemm", "DType = Float16, act=RELU", a=a, b=b, bias=bias)
        self.assertEqual(c.dtype, np.float16)
        np.testing.assert_array_equal(c, np.maximum(a @ b + bias, 0))

    def test_empty_sizes_give_zeros_or_nothing(self) -> None:
        np.testing.assert_array_equal(
            self.run_on("gemm", a=np.ones((8, 0)), b=np.ones((0, 16))), np.zeros((8, 16))
        )
        self.assertEqual(self.run_on("gemm", a=np.ones((0, 8)), b=np.ones((8, 16))).shape, (0, 16))

    def test_grouped_gemm_takes_its_counts_from_the_command_line(self) -> None:
        a, b = self.integers(12, 16), self.integers(3, 16, 8)
        c = self.run_on("grouped_gemm", "rows=5+0+7", a=a, b=b)
        np.testing.assert_array_equal(c, np.concatenate([a[:5] @ b[0], a[5:] @ b[2]]))

    def test_softmax_matches_numpy(self) -> None:
        x = self.random.normal(size=(9, 333)).astype(np.float32)
        y = self.run_on("softmax", "dtype=fp32", output="y", x=x)
        np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)

    def test_every_activation_passes_its_check(self) -> None:
        for settings in ("act=silu bias=on", "act=gelu dtype=tf32 b.dense=n"):
            self.assertIn(
                "right in all 3072 elements", self.kiln("run", "gemm", "64x48x96", settings, "--check").stderr
            )

    def test_bad_input_gets_one_line_and_leaves_the_output_alone(self) -> None:
        np.save(self.folder / "a.npy", np.ones((4, 5)))
        (self.folder / "cut.npy").write_bytes((self.folder / "a.npy").read_bytes()[:-3])
        (self.folder / "c.npy").write_text("precious")
        for arguments, cause in (
            (["gem"], "grouped_gemm, "),
            (["gemm", "--in", "a=cut.npy"], "cut.npy: its shape (4, 5) needs 160 bytes"),
            (["gemm", "--in", "a=a.npy", "--in", "b=a.npy"], "k is 5, not 4"),
            (["gemm", "--in", "a=a.npy", "m=7"], "m is 7, not 4"),
            (["gemm", "--in", "c=a.npy"], "c is not an input"),
            (["gemm", "--in", "a.npy"], "ARGUMENT=FILE.npy"),
            (["gemm", "m=-1"], "from 0 to"),
            (["gemm", "m=4,096"], "'096'"),
            (["gemm", "stages=3"], "--schedule"),
            (["gemm", "act=tanh"], "none, relu, silu, gelu"),
            (["gemm", "--schedule", "group=0"], "from 1 to"),
            (["gemm", "--target", "sm_70"], "sm_90a"),
            (["gemm", "--device", "cpu"], "auto, gpu or sim"),
            (["gemm", "--seed", "-1"], "whole number"),
        ):
            with self.subTest(arguments):
                message = self.kiln("run", *arguments, "--out", "c=c.npy", status=2).stderr
                self.assertIn(cause, message)
                self.assertEqual(message.count("\n"), 1, message)
        self.assertEqual((self.folder / "c.npy").read_text(), "precious")

    def test_emit_gives_each_form_for_a_problem_too_large_to_allocate(self) -> None:
        emit = ("emit", "gemm", "m=1000000", "n=1000000", "--target", "sm_90a")
        self.assertIn("__global__", self.kiln(*emit).stdout)
        self.assertIn("wgmma.mma_async", self.kiln(*emit, "--as", "ptx").stdout)
        self.assertIn("after trace", self.kiln(*emit, "--as", "ir").stdout)
        self.assertIn("stages=", self.kiln(*emit, "--as", "schedules").stdout)
        self.kiln(*emit, "--as", "cubin", "-o", "gemm.cubin")
        self.assertEqual((self.folder / "gemm.cubin").read_bytes()[:4], b"\x7fELF")

    def test_without_a_gpu_tune_ranks_by_the_model_and_records_nothing(self) -> None:
        table = self.kiln("tune", "gemm", "4096x4096x4096", "--device", "sim", "--candidates", "2").stdout
        self.assertIn("No GPU: nothing was run", table)
        self.assertFalse((self.folder / "records.json").exists())

    def test_a_later_run_takes_the_tuned_schedule(self) -> None:
        self.environment["LD_PRELOAD"] = PRETEND_GPU
        self.kiln("tune", "gemm", "128x128x256", "--space", "group=7")
        (record,) = json.loads((self.folder / "records.json").read_text())["records"]
        self.assertIn("group=7", record["schedule"])
        self.assertIn(record["schedule"], self.kiln("run", "gemm", "128x128x256").stderr)

    def test_bench_writes_a_row_per_schedule_and_survives_a_refused_one(self) -> None:
        self.environment["LD_PRELOAD"] = PRETEND_GPU
        schedules = ("--schedule", "tile=100x100x7", "--schedule", "", "--schedule", "group=2|4")
        shown = self.kiln("bench", "128x128x256", "--model", *schedules, "--csv", "out.csv", status=2).stdout
        self.assertIn("kiln tile=100x100x7: ", shown)
        lines = [line for line in (self.folder / "out.csv").read_text().splitlines() if line[0] != "#"]
        rows = [(row["workload"], row["peer"], row["us"], row["tflops"]) for row in csv.DictReader(lines)]
        self.assertEqual(
            rows,
            [("gemm 128x128x256", peer, "2.00", "4") for peer in ("kiln", "kiln group=2", "kiln group=4")],
        )

    def test_bench_holds_stream_k_against_whole_tiles(self) -> None:
        self.environment["LD_PRELOAD"] = PRETEND_GPU
        shown = self.kiln("bench", "128x128x512", "--model", "--schedule", "work=streamk|grid").stdout
        self.assertIn("kiln work=streamk is 1.000x as fast as kiln work=grid", shown)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])

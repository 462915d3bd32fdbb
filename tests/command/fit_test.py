"""Tests of the scripts that fit the cost model. Usage: fit_test.py COST_PROBE"""

import dataclasses
import pathlib
import re
import subprocess
import sys
import tempfile
import unittest

import numpy as np

ROOT = pathlib.Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools.bench import fit, timings  # noqa: E402

PROBE = sys.argv.pop(1)
STORED = timings.load(ROOT / "tools/bench/timings.csv")
SMALL = dataclasses.replace(
    STORED, rows=[row for row in STORED.rows if row.workload in ("gemm 128x4096x4096", "gemm 2560x512x8192")]
)
BENCH = """NVIDIA H200, 132 SMs
gemm 64x64x64, kiln: Measured on NVIDIA H200.
         us of best  model us  schedule
*      2.50  100.0%      2.81  tile=64x64x64 work=splitk:3 turns=on
       2.60   96.2%         -  cublas
       3.00   83.3%      2.90  tile=64x32x64 work=grid
     failed       -      3.10  tile=64x16x64 work=grid
towers batch=1, launch 0: Measured on NVIDIA H200.
*      9.00  100.0%      9.50  tile=8x64x64 work=grid
"""


class FitTest(unittest.TestCase):
    def model(self, measured: timings.Timings) -> fit.Model:
        probe = subprocess.Popen([PROBE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.addCleanup(probe.communicate)
        return fit.Model(probe, measured)

    def test_tables_become_a_file_that_reads_back(self) -> None:
        made = timings.from_bench(BENCH, "sm_90a", 4814)
        self.assertEqual(
            [dataclasses.astuple(row) for row in made.rows],
            [
                ("gemm 64x64x64", 2.5, "tile=64x64x64 work=splitk:3 turns=on"),
                ("gemm 64x64x64", 3.0, "tile=64x32x64 work=grid"),
            ],
        )
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "timings.csv")
            path.write_text(made.text())
            self.assertEqual(timings.load(path), made)
            path.write_text(made.text().replace("kiln-timings 1", "kiln-timings 2"))
            self.assertRaisesRegex(ValueError, "kiln-timings 1", timings.load, path)
        self.assertRaisesRegex(ValueError, "--tables", timings.from_bench, "no GPU", "sm_90a", 4814)

    def test_the_model_takes_every_stored_schedule_and_ranks_them_well(self) -> None:
        model = self.model(STORED)
        self.assertEqual(len(model.measured), len(STORED.rows))
        self.assertGreater(np.mean(model.shares(model.today, list(model.workloads.values()))), 0.93)

    def test_the_model_ranks_the_everyday_kernels_well(self) -> None:
        own = timings.load(ROOT / "tools/bench/everyday.csv")
        model = self.model(own)
        self.assertEqual(len(model.measured), len(own.rows))
        shares = model.shares(model.today, list(model.workloads.values()))
        self.assertGreater(np.mean(shares), 0.94)
        self.assertGreater(np.min(shares), 0.8)

    def test_the_model_ranks_products_with_few_rows_well(self) -> None:
        model = self.model(timings.load(ROOT / "tools/bench/few_rows.csv"))
        self.assertGreater(np.mean(model.shares(model.today, list(model.workloads.values()))), 0.945)

    def test_a_fit_finds_the_constant_that_made_the_timings(self) -> None:
        model = self.model(SMALL)
        workloads = list(model.workloads.values())
        changed = model.names.index("fixup_latency")
        truth = model.today.copy()
        truth[changed] += np.log(2)
        model.measured = model.estimate(truth)
        fitted = fit.fit(model, workloads, rounds=4, pull=1e-4)
        before, after = (np.linalg.norm(model.residuals(one, workloads)) for one in (model.today, fitted))
        self.assertLess(after, before / 10)
        self.assertGreater(fitted[changed], model.today[changed] + 0.1)
        lines = set(fit.header_with(model, truth).splitlines()) - set(fit.HEADER.read_text().splitlines())
        (line,) = lines
        self.assertAlmostEqual(float(re.findall(r"= (.+);", line)[0]) / np.exp(truth[changed]), 1, places=2)

    def test_the_script_reports_on_workloads_that_it_held_out(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "timings.csv")
            path.write_text(SMALL.text())
            options = ["--probe", PROBE, "--folds", "2", "--rounds", "1"]
            output = subprocess.check_output([sys.executable, fit.__file__, path, *options], text=True)
        self.assertRegex(output, r"( +[\d.]+%){3}  gemm 128x4096x4096\n")
        self.assertRegex(output, r"( +[\d.]+%){3}  geometric mean\n")


if __name__ == "__main__":
    unittest.main()

#!/usr/bin/env python3
"""Fits the cost model's constants to measured timings, and reports how well the model ranks before and after.

Every estimate comes from the compiler's own model, through cost_probe.
"""

import argparse
import pathlib
import re
import subprocess
import sys
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

ROOT = pathlib.Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools.bench import timings  # noqa: E402

Vector = npt.NDArray[np.float64]
Rows = npt.NDArray[np.intp]

HEADER = ROOT / "compiler/plan/cost_constants.h"
STEP = 0.02  # in the logarithm of a constant, for its derivative
FORECAST = 0.1  # the weight of a workload's common error, which changes no ranking


class Model:
    """The model's times for the measured schedules. Constants are given as logarithms."""

    def __init__(self, probe: subprocess.Popen[str], measured: timings.Timings) -> None:
        self.probe = probe
        self.ask("device", measured.target, str(measured.sms), str(measured.bandwidth))
        constants = dict(item.split("=") for item in self.ask("constants"))
        self.names = list(constants)
        self.today: Vector = np.log([float(value) for value in constants.values()])
        rows = []
        for row in measured.rows:
            if (answer := self.ask("add", row.workload, row.schedule)) == ["ok"]:
                rows.append(row)
            else:
                print(f"left out: {row.workload}, {row.schedule}: {answer[0]}", file=sys.stderr)
        self.measured: Vector = np.log([row.microseconds for row in rows])
        names = np.array([row.workload for row in rows])
        self.workloads = {str(name): np.flatnonzero(names == name) for name in dict.fromkeys(names)}

    def ask(self, *fields: str) -> list[str]:
        assert self.probe.stdin and self.probe.stdout
        print(*fields, sep="\t", file=self.probe.stdin, flush=True)
        answer: str = self.probe.stdout.readline()
        if not answer:
            raise ValueError("cost_probe has ended")
        return answer.rstrip("\n").split("\t")

    def estimate(self, constants: Vector) -> Vector:
        settings = (f"{name}={value}" for name, value in zip(self.names, np.exp(constants), strict=True))
        return np.log([float(time) for time in self.ask("estimate", *settings)])

    def residuals(self, constants: Vector, workloads: Sequence[Rows]) -> Vector:
        """Errors in the logarithm of time, within each workload. Schedules near its best weigh most."""
        errors = self.estimate(constants) - self.measured
        parts = []
        for rows in workloads:
            weights = np.exp(4 * (self.measured[rows].min() - self.measured[rows]))
            weights /= weights.sum()
            common = weights @ errors[rows]
            parts += [np.sqrt(weights) * (errors[rows] - common), [FORECAST * common]]
        return np.concatenate(parts)

    def shares(self, constants: Vector, workloads: Sequence[Rows]) -> list[float]:
        """The speed of the model's first choice over the best measured. Ties count with their median."""
        estimates = self.estimate(constants)
        shares = []
        for rows in workloads:
            first = rows[estimates[rows] == estimates[rows].min()]
            shares.append(float(np.exp(self.measured[rows].min() - np.median(self.measured[first]))))
        return shares


def fit(model: Model, workloads: Sequence[Rows], rounds: int, pull: float) -> Vector:
    """Gauss-Newton with a line search. `pull` holds what the timings say little about near today's value."""

    def residuals(constants: Vector) -> Vector:
        return np.concatenate([model.residuals(constants, workloads), pull * (constants - model.today)])

    best = model.today
    for _ in range(rounds):
        now = residuals(best)
        slopes = np.stack([(residuals(best + STEP * unit) - now) / STEP for unit in np.eye(len(best))], 1)
        step = np.linalg.lstsq(slopes, -now)[0]
        trials = [best + length * step for length in (0, 0.125, 0.25, 0.5, 1)]
        best = min(trials, key=lambda trial: float(np.sum(residuals(trial) ** 2)))
    return best


def header_with(model: Model, constants: Vector) -> str:
    text = HEADER.read_text()
    for name, old, new in zip(model.names, np.exp(model.today), np.exp(constants), strict=True):
        if abs(new / old - 1) > 0.005:
            text = re.sub(rf"(inline double {name} = )[^;]+", rf"\g<1>{float(f'{new:.3g}'):g}", text)
    return text


def report(model: Model, folds: int, rounds: int, pull: float) -> Vector:
    """Prints each workload's share of the best speed, and returns the constants that fit them all."""
    workloads = list(model.workloads.values())
    if len(workloads) < folds:
        raise ValueError(f"{folds} folds need as many workloads, but there are {len(workloads)}")
    fitted = fit(model, workloads, rounds, pull)
    held_out = np.zeros(len(workloads))
    for fold in range(folds):
        others = [rows for index, rows in enumerate(workloads) if index % folds != fold]
        held_out[fold::folds] = model.shares(fit(model, others, rounds, pull), workloads[fold::folds])
    table = np.stack([model.shares(model.today, workloads), model.shares(fitted, workloads), held_out], 1)
    print("   today   fitted held out  the first choice's share of the best measured speed")
    summary = [("geometric mean", np.exp(np.log(table).mean(0))), ("worst", table.min(0))]
    for name, shares in [*zip(model.workloads, table, strict=True), *summary]:
        print(*(f"{share:8.1%}" for share in shares), f" {name}")
    errors = [np.linalg.norm(model.residuals(one, workloads)) for one in (model.today, fitted)]
    print(*(f"{error / len(workloads) ** 0.5:8.1%}" for error in errors), " " * 8, " error of the times, rms")
    return fitted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", nargs="?", type=pathlib.Path, default=ROOT / "tools/bench/timings.csv")
    parser.add_argument("--probe", type=pathlib.Path, default=ROOT / "build/bin/cost_probe")
    parser.add_argument("--folds", type=int, default=4, choices=range(2, 11), help="groups held out in turn")
    parser.add_argument("--rounds", type=int, default=3, help="steps of each fit")
    parser.add_argument("--pull", type=float, default=0.05, help="how firmly constants keep today's values")
    parser.add_argument("--header", type=pathlib.Path, help="where to write cost_constants.h with the fit")
    args = parser.parse_args()
    try:
        measured = timings.load(args.timings)
        with subprocess.Popen(
            [args.probe.resolve()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=args.timings.parent,
        ) as probe:
            model = Model(probe, measured)
            print(f"{measured.device}: {len(model.measured)} timings of {len(model.workloads)} workloads")
            fitted = report(model, args.folds, args.rounds, args.pull)
        if args.header:
            args.header.write_text(header_with(model, fitted))
    except (OSError, ValueError) as error:
        sys.exit(f"fit.py: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Turns the output of `kiln bench --tables` into the timings that fit.py reads.

Usage: timings.py --target sm_90a --bandwidth 4814 BENCH.txt > timings.csv
"""

import argparse
import csv
import dataclasses
import io
import pathlib
import re
import sys

FORMAT = "kiln-timings 1"
DEVICE = re.compile(r"(.+), (\d+) SMs")
TITLE = re.compile(r"(.+), kiln\b.*: Measured on .*")
ROW = re.compile(r"\*? +([\d.]+) +[\d.]+% +[\d.]+ +(\S+=.*)")


@dataclasses.dataclass(frozen=True)
class Timing:
    workload: str
    microseconds: float
    schedule: str


@dataclasses.dataclass(frozen=True)
class Timings:
    device: str
    target: str
    sms: int
    bandwidth: float  # the memory's peak, in GB/s
    rows: list[Timing]

    def text(self) -> str:
        """Two lines that name the format and the GPU, then a table with a column for each schedule key."""
        schedules = [dict(item.split("=") for item in row.schedule.split()) for row in self.rows]
        keys = list(dict.fromkeys(key for schedule in schedules for key in schedule))
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        writer.writerows([[FORMAT], [self.device, self.target, self.sms, self.bandwidth]])
        writer.writerow(["workload", "us", *keys])
        for row, schedule in zip(self.rows, schedules, strict=True):
            writer.writerow([row.workload, row.microseconds, *(schedule.get(key, "") for key in keys)])
        return out.getvalue()


def load(path: pathlib.Path) -> Timings:
    lines = list(csv.reader(path.read_text().splitlines()))
    if lines[:1] != [[FORMAT]]:
        raise ValueError(f"{path} does not start with '{FORMAT}'; make it with timings.py")
    _, (device, target, sms, bandwidth), (_, _, *keys), *table = lines
    rows = [
        Timing(name, float(time), " ".join(f"{k}={v}" for k, v in zip(keys, values, strict=True) if v))
        for name, time, *values in table
    ]
    return Timings(device, target, int(sms), float(bandwidth), rows)


def from_bench(text: str, target: str, bandwidth: float) -> Timings:
    """Leaves out cuBLAS, schedules that failed, and the launches of graphs, which have no workload's name."""
    device = None
    workload = None
    rows = []
    for line in text.splitlines():
        device = device or DEVICE.fullmatch(line)
        if "Measured on" in line:
            workload = TITLE.fullmatch(line)
        elif workload and (row := ROW.fullmatch(line)):
            rows.append(Timing(workload[1], float(row[1]), row[2]))
    if not device or not rows:
        raise ValueError("there are no measured tables in this text; run kiln bench --tables on a GPU")
    return Timings(device[1], target, int(device[2]), bandwidth, rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", required=True, help="the GPU's, as kiln doctor prints it")
    parser.add_argument("--bandwidth", required=True, type=float, help="its memory's peak, in GB/s")
    parser.add_argument("bench", type=pathlib.Path)
    args = parser.parse_args()
    try:
        sys.stdout.write(from_bench(args.bench.read_text(), args.target, args.bandwidth).text())
    except (OSError, ValueError) as error:
        sys.exit(f"timings.py: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

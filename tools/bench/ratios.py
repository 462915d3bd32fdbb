#!/usr/bin/env python3
"""Holds Kiln's timings against the fastest peer and targets.csv; exits 1 if a "must" is missed.

Usage: ratios.py [--topic NAME] TIMINGS.csv...   (files from one run on one card)
"""

import argparse
import csv
import math
import pathlib
import statistics
import sys


def rows(path: pathlib.Path) -> list[dict[str, str]]:
    return list(csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topic")
    parser.add_argument("timings", nargs="+", type=pathlib.Path)
    args = parser.parse_args()

    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}
    for row in (row for path in args.timings for row in rows(path)):
        if row["peer"] == "kiln" or not row["peer"].startswith("kiln"):
            side = ours if row["peer"] == "kiln" else theirs
            side[row["workload"]] = min(float(row["us"]), side.get(row["workload"], math.inf))

    targets = [
        t for t in rows(pathlib.Path(__file__).with_name("targets.csv")) if args.topic in (None, t["topic"])
    ]
    if not targets:
        parser.error(f"no topic {args.topic}")
    ratios, musts, aims = [], 0, 0
    for target in targets:
        name = target["workload"]
        if name not in ours or name not in theirs:
            print(f"{name:62} not measured")
            continue
        ratio = theirs[name] / ours[name]
        must, aim = ratio >= float(target["must"]), ratio >= float(target["aim"])
        ratios.append(ratio)
        musts, aims = musts + must, aims + aim
        print(
            f"{name:62} {ratio:5.2f}x  must {target['must']}  aim {target['aim']}{'' if must else '  SHORT'}"
        )
    mean = f"{statistics.geometric_mean(ratios):.2f}x" if ratios else "none"
    median = f"{statistics.median(ratios):.2f}x" if ratios else "none"
    print(f"{musts} of {len(targets)} musts, {aims} aims; geometric mean {mean}, median {median}")
    return 0 if musts == len(targets) else 1


if __name__ == "__main__":
    sys.exit(main())

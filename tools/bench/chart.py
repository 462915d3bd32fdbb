#!/usr/bin/env python3
"""Draws Kiln's speed, relative to the fastest peer on each workload, as an SVG bar chart.

Usage: chart.py [--topic NAME]... [--title TEXT] -o CHART.svg TIMINGS.csv...   (from one run on one card)
"""

import argparse
import csv
import html
import math
import pathlib

LABELS, BARS, ROW, TOP = 400, 360, 20, 52
STYLE = """text{font:12px sans-serif;fill:#24292f}.title{font-size:14px;font-weight:bold}.peer{fill:#57606a}
line{stroke:#57606a}.ahead{fill:#d9662b}.behind{fill:#8c959f}"""


def rows(path: pathlib.Path) -> list[dict[str, str]]:
    return list(csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")))


def ratios(timings: list[pathlib.Path], topics: list[str]) -> list[tuple[str, float, str]]:
    """The workloads of targets.csv that both sides ran, each with its ratio and its fastest peer."""
    ours: dict[str, float] = {}
    theirs: dict[str, tuple[float, str]] = {}
    for row in (row for path in timings for row in rows(path)):
        name, time = row["workload"], float(row["us"])
        if row["peer"] == "kiln":
            ours[name] = min(time, ours.get(name, math.inf))
        elif not row["peer"].startswith("kiln"):
            theirs[name] = min((time, row["peer"]), theirs.get(name, (math.inf, "")))
    targets = rows(pathlib.Path(__file__).with_name("targets.csv"))
    names = [target["workload"] for target in targets if not topics or target["topic"] in topics]
    return [(n, theirs[n][0] / ours[n], theirs[n][1]) for n in names if n in ours and n in theirs]


def draw(title: str, bars: list[tuple[str, float, str]]) -> str:
    """Bars start at 1x on a logarithmic scale, so that half as fast and twice as fast look alike."""
    logs = [math.log2(ratio) for _, ratio, _ in bars]
    least, most = min(-0.25, *logs), max(0.25, *logs)

    def place(log: float) -> float:
        return LABELS + (log - least) / (most - least) * BARS

    width, height, even = LABELS + BARS + 240, TOP + ROW * len(bars) + 8, place(0)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>',
        f'<text class="title" x="8" y="20">{html.escape(title)}</text>',
        f'<text x="{even:.1f}" y="{TOP - 8}" text-anchor="middle">as fast as the fastest peer</text>',
    ]
    for index, ((name, ratio, peer), log) in enumerate(zip(bars, logs, strict=True)):
        top, (left, right) = TOP + ROW * index, sorted((even, place(log)))
        parts += [
            f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect class="{"ahead" if ratio >= 1 else "behind"}" x="{left:.1f}" y="{top + 2}" '
            f'width="{right - left:.1f}" height="{ROW - 5}"/>',
            f'<text x="{right + 6:.1f}" y="{top + 13}">{ratio:.2f}× '
            f'<tspan class="peer">{html.escape(peer)}</tspan></text>',
        ]
    parts.append(f'<line x1="{even:.1f}" x2="{even:.1f}" y1="{TOP - 2}" y2="{height - 6}"/></svg>\n')
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topic", action="append", default=[])
    parser.add_argument("--title", default="Kiln's speed")
    parser.add_argument("-o", "--output", required=True, type=pathlib.Path)
    parser.add_argument("timings", nargs="+", type=pathlib.Path)
    args = parser.parse_args()
    try:
        bars = ratios(args.timings, args.topic)
    except (OSError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        parser.error(f"these are not timings with the columns workload, peer and us: {error}")
    if not bars:
        parser.error("no workload was timed for both Kiln and a peer")
    args.output.write_text(draw(args.title, bars), encoding="utf-8")


if __name__ == "__main__":
    main()

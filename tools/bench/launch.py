#!/usr/bin/env python3
"""Measures what a launch from Python costs the host, beside torch.mm. Needs a GPU."""

import statistics
import time
from collections.abc import Callable

import torch

import kiln
from kiln.torch import custom_op


def microseconds(launch: Callable[[], object], batches: int = 21, count: int = 200) -> float:
    """Batches are short enough that the driver's queue never fills."""
    samples = []
    for _ in range(batches):
        start = time.perf_counter()
        for _ in range(count):
            launch()
        samples.append((time.perf_counter() - start) / count * 1e6)
        torch.cuda.synchronize()
    return statistics.median(samples)


def main() -> None:
    a, b, c = (torch.randn(256, 256, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    gemm = kiln.stock("gemm")
    operation = custom_op("bench::gemm", gemm)
    print(f"host time of a 256x256x256 GEMM from Python, on {torch.cuda.get_device_name()}")
    for name, launch in {
        "kiln": lambda: gemm(a, b, c),
        "torch.mm with out=": lambda: torch.mm(a, b, out=c),
        "kiln as a custom operation, which allocates": lambda: operation(a, b),
    }.items():
        print(f"{microseconds(launch):6.2f} us  {name}")


if __name__ == "__main__":
    main()

"""Hubs and other odd shapes, through the SDK: a server on the card against one on the CPU."""

import time
from collections.abc import Callable
from typing import Any

import torch

import graphtap
from benchmarks import width
from benchmarks.harness import Bench, compare


def _first_and_usual(bench: Bench, call: Callable[[], Any]) -> tuple[float, float]:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started, width.milliseconds(bench, call)


def run(bench: Bench, name: str, card: torch.device) -> None:
    with bench.server(device=name) as ours, bench.server() as theirs:
        for cases in (width.star, width.others):
            for (title, call), (_, other) in zip(
                cases(bench, ours), cases(bench, theirs), strict=True
            ):
                try:
                    (first, usual), (_, on_cpu) = (
                        _first_and_usual(bench, each) for each in (call, other)
                    )
                    compare(f"{title} (first call {first:.2f} s)", usual, "the CPU", on_cpu, "ms")
                except graphtap.TooLarge:
                    print(f"| {title} | refused as too large | | |")

"""Timing work that a card does while the host goes on."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.harness import Bench

Work = Callable[[], float]  # Returns how much it has done: edges, steps or bytes.


def waiting_for(card: torch.device) -> Callable[[], None]:
    """Also for what CuPy has started in this process."""
    return partial(torch.get_device_module(card).synchronize, card)


def rate(bench: Bench, work: Work, wait: Callable[[], Any]) -> float:
    """Billions a second, by the median call. The first call compiles and builds indexes."""
    work(), wait()
    rates, stop = [], time.perf_counter() + bench.seconds
    while (started := time.perf_counter()) < stop or len(rates) < 3:
        amount = work()
        wait()
        rates.append(amount / (time.perf_counter() - started))
    return statistics.median(rates) / 1e9


def seconds(bench: Bench, call: Callable[[], Any], wait: Callable[[], Any]) -> float:
    return 1e-9 / rate(bench, lambda: (call(), 1)[1], wait)


def _bytes(card: torch.device) -> torch.Tensor:
    return torch.randint(
        256, [1 << 30 if card.type == "cuda" else 1 << 26], dtype=torch.uint8, device=card
    )


def copy_bandwidth(bench: Bench, card: torch.device) -> float:
    """In GB/s, of the bytes read and written."""
    one, other = _bytes(card), _bytes(card)
    return rate(bench, lambda: 2 * other.copy_(one).nbytes, waiting_for(card))


def link_bandwidth(bench: Bench, card: torch.device) -> float:
    """In GB/s, from the card to pinned memory."""
    own = _bytes(card)
    host = torch.empty(len(own), dtype=torch.uint8, pin_memory=card.type == "cuda")
    return rate(bench, lambda: host.copy_(own, non_blocking=True).nbytes, waiting_for(card))

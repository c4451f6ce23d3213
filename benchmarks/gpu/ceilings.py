"""An epoch's sampling, a gather and a launch on the card, with no server, beside their limits."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.measuring import copy_bandwidth, rate, seconds, waiting_for
from benchmarks.gpu.operations import FANOUTS, batches_a_launch, graph_on, sampling
from benchmarks.gpu.plain_torch import Sampler
from benchmarks.harness import Bench, compare
from graphtap_kernels.arrays import gather
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.devices import open_device
from graphtap_kernels.runtime.row_copy import copy_items

LAUNCHES = 500
BUSIEST = 14


def _launches(bench: Bench, device: Device) -> None:
    from cupy import RawKernel

    values, out = (device.zeros(1, np.int64) for _ in range(2))
    bare = RawKernel('extern "C" __global__ void copy(long* a, long* b) { *b = *a; }', "copy")
    calls = (
        partial(device.launch, copy_items, 1, values, out),
        partial(bare.kernel, (1,), (1,), (values, out)),
    )
    ours, theirs = (
        1e6
        / LAUNCHES
        * seconds(bench, lambda call=call: [call() for _ in range(LAUNCHES)], device.finish)
        for call in calls
    )
    compare("A launch", ours, "a compiled CuPy kernel", theirs, "µs")


def profile(work: Callable[[], Any], card: torch.device) -> None:
    """The kernels that the card spends its time in."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work(), waiting_for(card)()
    kernels = [each for each in profiler.key_averages() if each.device_time_total]
    print(f"\nOn the card: {sum(each.device_time_total for each in kernels) / 1e3:.2f} ms")
    for each in sorted(kernels, key=lambda each: -each.device_time_total)[:BUSIEST]:
        print(f"{each.device_time_total / 1e3:8.2f} ms {each.count:5} x {each.key[:60]}")


def run(bench: Bench, name: str, card: torch.device) -> None:
    data, wait = bench.data(), waiting_for(card)
    seeds, copy, plain = data.ids("sample"), copy_bandwidth(bench, card), Sampler.of(data, card)
    turns = itertools.cycle(torch.from_numpy(seeds).to(card))
    theirs = seconds(bench, lambda: [plain.sample(next(turns), FANOUTS) for _ in seeds], wait)

    with (device := open_device(name, bench.threads)).working():
        batches = np.gcd(batches_a_launch(device), len(seeds))
        launch = sampling(graph_on(bench, device, {}), seeds, batches)

        def epoch() -> None:
            for _ in range(len(seeds) // batches):
                launch()

        compare(
            "Sampling an epoch",
            1e3 * seconds(bench, epoch, wait),
            "plain PyTorch",
            1e3 * theirs,
            "ms",
        )
        x = device.upload(data.load("feat"))
        ids = device.upload(np.random.default_rng(0).integers(0, data.n, data.n))
        moved = rate(bench, lambda: 2 * gather.take(device, x, ids).nbytes, wait)
        compare("Gathering features", moved, "a copy", copy, "GB/s")
        _launches(bench, device)
        if card.type == "cuda":
            profile(epoch, card)

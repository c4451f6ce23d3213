"""The ceilings come first, and each operation is then a share of one."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import graphtap
from benchmarks.gpu.plain_torch import Sampler
from benchmarks.harness import Bench, compare
from benchmarks.peers.workloads import SAMPLING, WALK_LENGTH, pooling_input
from benchmarks.sampling import FEATURES, time_loader, upload
from graphtap.protocol.options import DrawOptions, defaults
from graphtap_kernels.arrays import gather, reindex
from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.schema import EDGE, NODE
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.devices import open_device
from graphtap_kernels.sampling.assemble import SampledEdges, node_fields
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Fanouts, Plan
from graphtap_kernels.sampling.temporal import TimeSpans
from graphtap_kernels.segments.reduce import reduce_segments
from graphtap_kernels.segments.softmax import softmax_segments
from graphtap_kernels.segments.topk import topk_segments
from graphtap_kernels.walks.walk import Walks

SIZE, FANOUTS = SAMPLING["sample"]
SAMPLERS = {"sample": {}, "weighted": {"weight_attr": "w"}, "labor": {"strategy": "labor"}}
Work = Callable[[], float]  # Returns how much it has done: edges, steps or bytes.


def rate(bench: Bench, work: Work, wait: Callable[[], Any]) -> float:
    """Billions a second, by the median call. The first call compiles and builds indexes."""
    work(), wait()
    rates, stop = [], time.perf_counter() + bench.seconds
    while (started := time.perf_counter()) < stop or len(rates) < 3:
        amount = work()
        wait()
        rates.append(amount / (time.perf_counter() - started))
    return statistics.median(rates) / 1e9


def _sampling(
    graph: Snapshot, seeds: np.ndarray, batches: int, timed: bool = False, **options: Any
) -> Work:
    turns, offsets, device = itertools.count(), np.arange(batches + 1) * SIZE, graph.device
    drawing = defaults(DrawOptions) | options | {"disjoint": timed}

    def work() -> float:
        numbers = next(turns) * batches + np.arange(batches)
        spans = (
            TimeSpans(graph, "t", np.full(offsets[-1], 750_000), offsets, None) if timed else None
        )
        plan = Plan(Fanouts(tuple(FANOUTS)), drawing, time=spans)
        drawn = Sample(
            graph, plan, {NODE: Seeds(seeds[numbers % len(seeds)].ravel(), offsets)}, numbers
        )
        device.compute(node_fields(drawn, NODE, [])["n_id"])
        return device.compute(SampledEdges(drawn).edge_index()).size / 2

    return work


def _moving(device: Device, read: int, make: Callable[[], Any]) -> Work:
    """Counts the bytes read and written, as the copy does."""
    return lambda: read + sum(device.compute(each).nbytes for each in make())


def _time_device(bench: Bench, device: Device, batches: int) -> dict[tuple[str, str], float]:
    data, rng = bench.data(), np.random.default_rng(0)
    columns = {"w": data.load("weight"), "t": data.load("time")}
    graph = build_graph(
        device,
        EdgeLists(
            {EDGE: (data.load("src"), data.load("dst"))}, {NODE: data.n}, {}, {EDGE: columns}
        ),
    )
    seeds, x = data.ids("sample"), device.upload(data.load("feat"))
    edges = {name: _sampling(graph, seeds, batches, **each) for name, each in SAMPLERS.items()}
    edges["temporal"] = _sampling(graph, seeds, batches, timed=True)
    edges["sample, a batch a launch"] = _sampling(graph, seeds, 1)

    starts = device.upload(rng.integers(0, data.n, 10_000 * batches))
    walks = device.empty((len(starts), WALK_LENGTH + 1), np.int64)
    edges["walk"] = lambda: Walks(graph, [EDGE], WALK_LENGTH, 0).run(starts, walks) or walks.size
    found, centres = rng.integers(0, data.n, 10**6), np.arange(1000)
    renumber = partial(reindex.reindex, device, centres, [found], [np.full(1000, 1000)])
    edges["reindex"] = lambda: max(len(device.compute(each)) for each in renumber())

    ids = device.upload(rng.integers(0, data.n, data.n))
    moves = {"gather": _moving(device, x.nbytes, lambda: [gather.pending_take(device, x, ids)])}
    for suffix in ("", "_big"):
        rows, offsets = pooling_input(suffix)
        given = device, device.upload(rows), offsets
        for name, make in {
            "segment_sum": lambda given=given: [reduce_segments(*given, "sum")],
            "segment_softmax": lambda given=given: [softmax_segments(*given)],
            "topk": lambda given=given: topk_segments(*given, 10, 0, True),
        }.items():
            moves[name + suffix] = _moving(device, rows.nbytes, make)
    return {
        (name, unit): rate(bench, work, device.finish)
        for unit, works in (("G edges/s", edges), ("GB/s", moves))
        for name, work in works.items()
    }


def _time_torch(bench: Bench, card: torch.device) -> tuple[float, float, float]:
    """The card's copy bandwidth, its link to the host, and plain sampling."""
    wait = partial(torch.get_device_module(card).synchronize, card)
    size = 1 << 30 if card.type == "cuda" else 1 << 26
    one, other = (torch.ones(size, dtype=torch.uint8, device=card) for _ in range(2))
    host = torch.ones(size, dtype=torch.uint8, pin_memory=card.type == "cuda")
    copy = rate(bench, lambda: 2 * other.copy_(one).nbytes, wait)
    link = rate(bench, lambda: host.copy_(one, non_blocking=True).nbytes, wait)

    data = bench.data()
    src, dst, seeds = (
        torch.from_numpy(a).to(card)
        for a in (data.load("src"), data.load("dst"), data.ids("sample"))
    )
    offsets = torch.cat([dst.new_zeros(1), dst.bincount(minlength=data.n).cumsum(0)])
    sampler, batches = Sampler(offsets, src[dst.argsort()].int()), itertools.cycle(seeds)
    return copy, link, rate(bench, lambda: sampler.sample(next(batches), FANOUTS)[1].shape[1], wait)


def run(bench: Bench, name: str) -> None:
    card = torch.device(name)
    label = torch.cuda.get_device_name(card) if card.type == "cuda" else "the CPU, as a rehearsal"
    print(f"\n`{bench.graph_name}` on {label}, with {bench.threads} cores\n")
    print("| Workload | Ours | Against | Ratio |\n|---|---|---|--:|", flush=True)
    copy, link, plain = _time_torch(bench, card)
    if card.type == "cuda":
        torch.cuda.empty_cache()

    device, cpu = open_device(name, bench.threads), open_device("cpu", bench.threads)
    with device.working():
        ours = _time_device(bench, device, max(device.worthwhile_bytes() >> 24, 1))
    device.release()
    compare("sample", ours["sample", "G edges/s"], "plain PyTorch", plain, "G edges/s")
    for (title, unit), theirs in _time_device(bench, cpu, 4).items():
        compare(title, ours[title, unit], "our CPU device", theirs, unit)
        if unit == "GB/s":
            compare(title, ours[title, unit], "a copy", copy, unit)

    with graphtap.local(device=name) as client:
        graph = upload(client, bench.data())
        timing = time_loader(bench, graph, "sample_features", **FEATURES)
        row = graph.take("x", [0]).nbytes
    served = timing.per_second * (timing.nodes * (row + 8) + timing.edges * 16) / 1e9
    compare("sample_features through the SDK", served, "the link to the host", link, "GB/s")

"""Each operation on the card, with no server: against our CPU device, and against a copy."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.measuring import Work, copy_bandwidth, rate
from benchmarks.harness import Bench, compare
from benchmarks.peers.workloads import SAMPLING, WALK_LENGTH, pooling_input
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


def graph_on(bench: Bench, device: Device, columns: dict[str, np.ndarray]) -> Snapshot:
    data = bench.data()
    edges = {EDGE: (data.load("src"), data.load("dst"))}
    return build_graph(device, EdgeLists(edges, {NODE: data.n}, {}, {EDGE: columns}))


def batches_a_launch(device: Device) -> int:
    """As many as a loader would ask for."""
    return max(device.worthwhile_bytes() >> 24, 1)


def sampling(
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
    graph = graph_on(bench, device, {"w": data.load("weight"), "t": data.load("time")})
    seeds, x = data.ids("sample"), device.upload(data.load("feat"))
    edges = {name: sampling(graph, seeds, batches, **each) for name, each in SAMPLERS.items()}
    edges["temporal"] = sampling(graph, seeds, batches, timed=True)
    edges["sample, a batch a launch"] = sampling(graph, seeds, 1)

    starts = device.upload(rng.integers(0, data.n, bench.scaled(10_000 * batches)))
    walks = device.empty((len(starts), WALK_LENGTH + 1), np.int64)
    edges["walk"] = lambda: Walks(graph, [EDGE], WALK_LENGTH, 0).run(starts, walks) or walks.size
    centres = np.arange(bench.scaled(1000))
    found = rng.integers(0, data.n, 1000 * len(centres))
    renumber = partial(reindex.reindex, device, centres, [found], [np.full(len(centres), 1000)])
    edges["reindex"] = lambda: max(len(device.compute(each)) for each in renumber())

    ids = device.upload(rng.integers(0, data.n, data.n))
    moves = {"gather": _moving(device, x.nbytes, lambda: [gather.pending_take(device, x, ids)])}
    for suffix in ("", "_big"):
        rows, offsets = pooling_input(suffix)
        rows, offsets = (
            rows[: bench.scaled(len(rows))],
            np.minimum(offsets, bench.scaled(len(rows))),
        )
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


def run(bench: Bench, name: str, card: torch.device) -> None:
    copy, found = copy_bandwidth(bench, card), []
    for each in (name, "cpu"):
        with (device := open_device(each, bench.threads)).working():
            found.append(
                _time_device(
                    bench, device, min(batches_a_launch(device), len(bench.data().ids("sample")))
                )
            )
    for (title, unit), ours in found[0].items():
        compare(title, ours, "our CPU device", found[1][title, unit], unit)
        if unit == "GB/s":
            compare(title, ours, "a copy", copy, unit)

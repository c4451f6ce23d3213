"""Ids that outgrow 32 bits, memory that runs out, and what a change may not cost."""

import numpy as np
import pytest

import graphtap
from graphtap_kernels.changes import steps
from graphtap_kernels.changes.draft import Draft
from graphtap_kernels.graph import lookups
from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.schema import EDGE, NODE
from graphtap_kernels.graph.snapshot import commit
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.sampling.assemble import SampledEdges
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Fanouts, Plan
from graphtap_kernels.sampling.temporal import TimeSpans
from support import servers

ONE = np.ones(1, np.int64)


def draw(graph, in_time=False, **options):
    time = TimeSpans(graph, "t", ONE << 40, np.array([0, 1]), None) if in_time else None
    plan = Plan(Fanouts((5,)), edge_ids=True, time=time)
    plan.options.update(options, disjoint=in_time)
    sample = Sample(graph, plan, {NODE: Seeds(ONE, np.array([0, 1]))}, np.zeros(1))
    return SampledEdges(sample).ids.tolist()


def test_edge_ids_widen_when_they_must():
    graph = build_graph(CpuDevice(), EdgeLists({EDGE: (ONE, ONE)}, {}, {}, {EDGE: {"t": ONE}}))
    (draft := Draft(graph, "", 9)).remove_edges(EDGE, ONE - 1)
    draft.graph = commit(draft.graph, steps.SkipIds(EDGE, first := 2**31 - 2))
    for count in range(1, 5):
        draft.add_edges(EDGE, ONE - count % 2, ONE, {"t": ONE * (9 - count)})
        ids = list(range(first, first + count))
        assert draw(draft.graph) == draw(draft.graph, in_time=True)[::-1] == ids
        assert draw(draft.graph, weight_attr="t") == ids
    draft.remove_edges(EDGE, ONE << 31)
    assert draw(draft.graph) == [first, first + 1, first + 3]
    assert draw(draft.graph, direction="out") == [first + 1, first + 3]


def test_node_ids_widen_when_they_must(monkeypatch):
    monkeypatch.setattr(steps, "index_dtype", lambda n: np.dtype(np.int64 if n > 4 else np.int32))
    draft = Draft(build_graph(CpuDevice(), EdgeLists({EDGE: (ONE, ONE)})), "", 9)
    for _ in range(4):
        draw(draft.graph, direction="both")
        draft.add_nodes(NODE, 1, None, {})
        draft.add_edges(EDGE, ONE * draft.graph.schema.nodes[NODE] - 1, ONE, {})
    for direction in ("in", "both"):
        assert draft.graph.topology.adjacency(NODE, direction).neighbors.dtype == np.int64
        assert draw(draft.graph, direction=direction) == [0, 1, 2, 3, 4]


def test_a_change_does_no_work_on_the_rows_that_it_leaves_alone(monkeypatch):
    ends, device = np.random.default_rng(0).integers(0, 5000, (2, 50_000)), CpuDevice()
    ends[1, :20_000] = 0
    lists = EdgeLists({EDGE: tuple(ends)}, {}, {}, {EDGE: {"t": np.arange(50_000)}})
    draft, sizes = Draft(build_graph(device, lists), "", 10**4), []

    def change_and_read(time):
        draft.add_edges(EDGE, np.arange(2), np.arange(2), {"t": np.full(2, time)})
        draw(draft.graph, in_time=True, direction="both")
        draw(draft.graph, weight_attr="t")
        device.compute(lookups.edge_ids(draft.graph.topology, EDGE, ONE, ONE))

    for time in range(10**5, 10**5 + 3):
        change_and_read(time)
    monkeypatch.setattr(device, "empty", lambda *own: sizes.append((a := np.empty(*own)).size) or a)
    change_and_read(10**6)
    assert 0 < max(sizes) < 100


def test_a_change_that_does_not_fit_on_the_gpu_is_refused_whole():
    with servers.start("emulated-small") as client:
        ends = np.zeros((2, 3_500_000), np.int32)
        graph = client.create_graph("g", *ends)
        with pytest.raises(graphtap.TooLarge, match="no room for this change"):
            graph.add_edges([0], [0])
        assert client.graph("g").degrees().tolist() == [3_500_000]

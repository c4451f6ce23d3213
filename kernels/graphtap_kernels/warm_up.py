"""Runs each kernel once on a tiny graph, so that no request waits for the compiler."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from graphtap.protocol.options import DrawOptions, defaults
from graphtap_kernels.aggregators.attention import AttentionAggregator, Options
from graphtap_kernels.aggregators.mean import MeanAggregator
from graphtap_kernels.arrays import reindex
from graphtap_kernels.arrays.floats import pending_as
from graphtap_kernels.arrays.gather import pending_ids, put, take
from graphtap_kernels.changes.draft import Draft
from graphtap_kernels.graph import lookups, members, reverses, summary
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES
from graphtap_kernels.graph.build import EdgeLists, build_graph, node_columns
from graphtap_kernels.graph.columns import LocalColumn
from graphtap_kernels.graph.schema import EDGE, NODE, EdgeType
from graphtap_kernels.graph.snapshot import Snapshot, commit
from graphtap_kernels.links import splits
from graphtap_kernels.links.batches import LinkBatches, NegativePlan
from graphtap_kernels.links.link_types import LinkTypes
from graphtap_kernels.links.targets import Targets
from graphtap_kernels.links.views import with_reverses
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.sampling.assemble import node_fields, seed_fields
from graphtap_kernels.sampling.bands import MAX_COPIED
from graphtap_kernels.sampling.both_ways import edges_of
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.induced import MIN_SEARCHED
from graphtap_kernels.sampling.labor import LONG_ROW
from graphtap_kernels.sampling.plan import Fanouts, Plan
from graphtap_kernels.sampling.temporal import TimeSpans
from graphtap_kernels.segments.chunks import CHUNK_ROWS
from graphtap_kernels.segments.propagate import Propagation
from graphtap_kernels.segments.softmax import softmax_segments
from graphtap_kernels.segments.sparse import reduce_sparse
from graphtap_kernels.segments.topk import topk_segments
from graphtap_kernels.walks.page_rank import PageRank
from graphtap_kernels.walks.saint import Saint
from graphtap_kernels.walks.steps import MAX_WEIGHED
from graphtap_kernels.walks.walk import Walks

Steps = Iterator[tuple[str, Callable[[], Any]]]
NUM_NODES = 200  # Enough that a lone seed takes the id map's hash table, and many its dense one.


def _graph(device: Device, id_dtype: type) -> Snapshot:
    ids = np.arange(NUM_NODES)
    columns: dict[str, Any] = {"w": (ids % 7).astype(np.float32)}
    lists = EdgeLists({EDGE: (ids, ids[::-1])}, {}, {NODE: columns}, {EDGE: columns | {"t": ids}})
    lists.member_offsets = np.array([0, NUM_NODES])
    return build_graph(device, lists, np.dtype(id_dtype))


def _loops(like: Snapshot, count: int) -> Snapshot:
    hub = np.zeros(count, np.int64)
    lists = EdgeLists({EDGE: (hub, hub)}, edge_data={EDGE: {"w": hub + 1.0, "t": hub}})
    return build_graph(like.device, lists, like.schema.id_dtype)


def _many_types(device: Device, id_dtype: type) -> None:
    ids = np.arange(NUM_NODES)
    for count in (2, MAX_FEW_TYPES + 1):
        edges = {EdgeType(NODE, str(i), NODE): (ids, np.roll(ids, i + 1)) for i in range(count)}
        lists = EdgeLists(edges, edge_data={t: {"t": ids} for t in edges}, typed=True)
        graph = build_graph(device, lists, np.dtype(id_dtype))
        reverses.pairs(graph)
        _sample(graph, 1)
        _sample(graph, 1, across_types=True)
        _sample_in_time(graph, across_types=True)
        _look_up_edges(graph, graph.schema.edge_types[0])
        _sample_links(graph)


def essential(device: Device, id_dtype: type = np.int32) -> Steps:
    """What the server waits for before it calls itself ready."""
    yield "graph building", partial(_graph, device, id_dtype)
    graph = _graph(device, id_dtype)
    yield "sampling", partial(_sample, graph, 1)
    yield "sampling of large batches", partial(_sample, graph, NUM_NODES)
    yield "sampling with replacement", partial(_sample, graph, 1, replace=True)
    yield "gathers", partial(_gather, device, id_dtype, [np.int32, np.int64])


def further(device: Device, id_dtype: type = np.int32, floats: type = np.float32) -> Steps:
    """The rest, for the usual dtypes. Any other is compiled by the first request that needs it."""
    graph = _graph(device, id_dtype)
    yield "changes", partial(_change, graph)
    yield "typed graphs", partial(_many_types, device, id_dtype)
    yield "narrow gathers", partial(_gather, device, id_dtype, [np.int8, np.int16])
    yield "sampling both ways", partial(_sample, graph, 1, direction="both")
    yield "disjoint sampling", partial(_sample, graph, 1, disjoint=True)
    yield "large disjoint batches", partial(_sample, graph, 4 * NUM_NODES, disjoint=True)
    yield "capped sampling", partial(_sample, graph, 1, max_nodes=1)
    yield "subgraphs", partial(_subgraphs, graph)
    yield "weighted sampling", partial(_sample, graph, 9, weight_attr="w", node_weight_attr="w")
    yield "LABOR", partial(_sample, _loops(graph, LONG_ROW), 1, strategy="labor")
    yield "temporal sampling", partial(_sample_in_time, graph)
    yield "weights in time", partial(_weigh_in_time, _loops(graph, MAX_COPIED + 1))
    yield "links", partial(_links, graph)
    yield "walks", partial(_walk, graph)
    yield "GraphSAINT", partial(_saint, graph)
    yield "PageRank", partial(_page_rank, graph)
    yield "propagation", partial(_propagate, graph, floats)
    yield "look-ups", partial(_look_up, graph)
    yield "segments", partial(_segments, device, id_dtype, floats)
    yield "float conversions", partial(_convert, device, id_dtype)
    yield "aggregators", partial(_aggregate, device, floats)


def _finish(device: Device, *results: Any) -> None:
    for result in results:
        if isinstance(result, Pending):
            device.compute(result)
        elif isinstance(result, dict | tuple):
            _finish(device, *(result.values() if isinstance(result, dict) else result))


def _sample(graph: Snapshot, num_seeds: int, **options: Any) -> None:
    seeds = {NODE: Seeds(np.arange(num_seeds) % NUM_NODES, np.array([0, num_seeds]))}
    drawing: Any = {name: options.pop(name, value) for name, value in defaults(DrawOptions).items()}
    plan = Plan(Fanouts((1, 1)), drawing, edge_ids=True, **options)
    sample = Sample(graph, plan, seeds, np.zeros(1, np.uint64))
    edges = edges_of(sample)
    _finish(graph.device, node_fields(sample, NODE, []), seed_fields(sample, NODE, []))
    for ids in (edges.edge_index(), pending_ids(graph.device, edges.of_types(edges.ids, [0]))):
        _finish(graph.device, ids, ids._replace(dtype=np.dtype(np.int32)))


def _subgraphs(graph: Snapshot) -> None:
    _sample(graph, NUM_NODES, induced=True)
    _sample(graph, 2, subgraph_type="bidirectional")
    _sample(graph, 2, subgraph_type="induced", disjoint=True)
    _sample(_loops(graph, MIN_SEARCHED), 1, induced=True)


def _sample_in_time(graph: Snapshot, **options: Any) -> None:
    for follows_edges in (False, True):
        spans = "t", np.full(1, NUM_NODES), np.array([0, 1]), None
        time = TimeSpans(graph, *spans, follows_edges=follows_edges)
        _sample(graph, 1, time=time, disjoint=True, strategy="last", **options)


def _weigh_in_time(graph: Snapshot) -> None:
    time = TimeSpans(graph, "t", np.ones(1, np.int64), np.array([0, 1]), None)
    _sample(graph, 1, time=time, disjoint=True, weight_attr="w")


def _links(graph: Snapshot) -> None:
    held_out = {EDGE: splits.split_edges(graph, EDGE, [1], 0, None)[0][:1]}
    _sample_links(commit(graph, with_reverses(graph, held_out)))
    ends = np.arange(NUM_NODES) % 2, np.arange(NUM_NODES) % 3
    lists = EdgeLists({EDGE: ends}, {NODE: NUM_NODES}, undirected=True)
    _sample_links(build_graph(graph.device, lists, graph.schema.id_dtype))


def _sample_links(graph: Snapshot) -> None:
    """One of each type."""
    types, seed = LinkTypes.of(graph.schema, "*"), np.ones(1, np.uint64)
    ends = np.ones(len(types.numbers), np.int64)
    targets = Targets(types, types.numbers, ends, ends, np.array([0, len(ends)]), are_edges=True)
    for plan in (NegativePlan(amount=1), NegativePlan(shared=2)):
        hidden = LinkBatches.of(graph, targets, plan, seed).hidden(False)
        _sample(graph, NUM_NODES, hidden=hidden, subgraph_type="induced")


def _change(graph: Snapshot) -> None:
    draft, one = Draft(graph, "", NUM_NODES), np.ones(1, np.int64)
    draft.add_edges(EDGE, one, one, {"w": one, "t": one})
    draft.remove_edges(EDGE, one * NUM_NODES)
    for name, column in draft.graph.columns[EDGE].data.items():
        draft.set_rows(EDGE, one, {name: 2 * one})
        _finish(
            graph.device,
            draft.graph.column(EDGE, name).take(graph.device.upload(one), column.dtype),
        )


def _walk(graph: Snapshot) -> None:
    ids, visits = (graph.device.empty((1, 1), np.int64) for _ in range(2))
    Walks(graph, [EDGE], 2, 0, p=2).most_visited(np.ones(1, np.int64), 1, 1, ids, visits)
    loops = _loops(graph, 2 * MAX_WEIGHED)  # Every edge leads back, so every proposal falls.
    start, nodes = graph.device.zeros(1, np.int64), graph.device.empty((1, 3), np.int64)
    for weight_attr in (None, "w"):
        Walks(loops, [EDGE], 2, 0, p=1e9, weight_attr=weight_attr).run(start, nodes)


def _saint(graph: Snapshot) -> None:
    for by, steps in (("node", 0), ("walk", 1)):
        sampler = Saint(graph, EDGE, by, NUM_NODES, steps, 2**30)
        sampler.norms(sampler.sample(np.zeros(1, np.uint64), edge_ids=True), coverage=1)


def _page_rank(graph: Snapshot) -> None:
    for k in (1, 3):  # With padding, and without.
        PageRank(graph, EDGE, 0.5, 0.1, 2**30).top(np.zeros(1, np.int64), k)


def _propagate(graph: Snapshot, floats: type) -> None:
    columns: dict[str, Any] = {"x": np.ones(NUM_NODES, floats)}
    graph = commit(graph, node_columns(graph.device, graph.schema, NODE, columns))
    next(Propagation(graph, EDGE, "x", "sym", self_loops=True).hops(1, np.empty))


def _gather(device: Device, id_dtype: type, dtypes: list[type]) -> None:
    for index_dtype in {id_dtype, np.int64}:
        index = device.upload(np.zeros(2, index_dtype))
        for dtype in dtypes:
            for width in (1, 2, 3, 1 << 18):
                rows = take(device, device.upload(np.zeros((1, width), dtype)), index)
            put(device, rows[:1], device.upload(np.zeros(1, np.int64)), rows)


def _look_up_edges(graph: Snapshot, edge_type: EdgeType) -> None:
    nodes = graph.device.upload(np.zeros(1, np.int64))
    _finish(graph.device, lookups.edge_ids(graph.topology, edge_type, nodes, nodes))
    _finish(graph.device, lookups.degrees(graph.topology, edge_type, "in", nodes))


def _look_up(graph: Snapshot) -> None:
    device, ids = graph.device, np.zeros(1, np.int64)
    _finish(device, reindex.reindex(device, ids, [ids], [ids + 1]))
    summary.summarize(graph.topology)
    members.member_rows(graph, EDGE, ids)


def _segments(device: Device, id_dtype: type, floats: type) -> None:
    rows = max(device.grain, CHUNK_ROWS) + 1
    column, offsets = LocalColumn(device, np.zeros((rows, 1), floats)), np.array([0, rows])
    for ids in (np.zeros(rows, id_dtype), np.zeros(rows, np.int64)):
        _finish(device, reduce_sparse(column, ids, ids, "mean", None))
    _finish(device, softmax_segments(device, column.stored, offsets))
    _finish(device, topk_segments(device, column.stored, offsets, 1, None, True))


def _convert(device: Device, id_dtype: type) -> None:
    index, dtypes = device.upload(np.zeros(1, id_dtype)), [np.dtype(f"f{n}") for n in (2, 4, 8)]
    for stored, wanted in permutations(dtypes, 2):
        _finish(device, pending_as(device, device.zeros((1, 1), stored), index, wanted))


def _aggregate(device: Device, floats: type) -> None:
    ones: Any = np.ones((1, 1), floats)
    MeanAggregator(device, ones[None], dropout=0.5, random_seed=0).backward(ones)
    given = {"w": ones, "a_row": ones[0], "a_col": ones[0]}
    AttentionAggregator(device, ones, given, ones, None, Options()).backward(ones)

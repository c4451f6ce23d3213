"""What a batch may not see cannot change it."""

import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.effort import examples
from support.graphs import create
from support.worlds import NOW, REVERSES, Shape, world

ALL_TIMES = ["edges", "nodes", "both"]
shapes = st.sampled_from(
    [("held out", t) for t in ["", "", *ALL_TIMES]] + [("future", t) for t in ALL_TIMES]
).flatmap(
    lambda kind: st.builds(
        Shape,
        st.integers(0, 10**6),
        *map(st.just, kind),
        st.booleans(),
        st.booleans(),
        st.sampled_from(REVERSES),
        st.just(7),
        st.just(25),
    )
)
SAMPLERS = [
    {},
    {"replace": True, "expand": "all"},
    {"weight_attr": "w"},
    {"disjoint": True, "max_nodes": 10**4},
    {"subgraph_type": "induced", "across_types": True},
    {"pre_aggregate": ["x"]},
]
UNTIMED, TIMED = [{"strategy": "labor"}], [{"strategy": "last"}, {"time_window": 4}]
TIMED += [
    {"time_from": "edge", "across_types": True, "strategy": "last"},
    {"inclusive": True, "seed_time": NOW - 1, "subgraph_type": "induced"},
]


def link_calls(graph, shape, pairs, links, columns):
    """With a say in the negatives, and with links of many types."""
    kind, timed = shape.target, {"time_attr": "t", "seed_time": NOW} if shape.times else {}
    options = {"num_neighbors": [2, 3], "random_seed": shape.seed} | columns | timed
    choices = {"negative_weight_attr": "pull"}, {"negative_candidates": range(1, shape.nodes)}
    for choice, mode in zip([*choices, {}], ["binary", "triplet", "triplet"], strict=True):
        draw = partial(graph.sample_links, edge_type=kind, mode=mode, **options, **choice)
        yield partial(draw, links, negatives=2)
        yield partial(draw, pairs=pairs, shared_negatives=5)
        yield partial(
            graph.negatives, pairs[0], 5, edge_type=kind, random_seed=0, **timed, **choice
        )
    if shape.typed:
        by_type = {kind: links, "other": [] if shape.times in ("nodes", "both") else None}
        yield partial(graph.sample_links, by_type, negatives=2, **options)


def calls(graph, shape, links):
    """Every way of drawing from a graph that has to keep its secrets."""
    kind, rng = shape.target, np.random.default_rng(shape.seed)
    (src, dst), links = rng.integers(0, shape.past_nodes, (2, 4)), links[:4]
    samplers = SAMPLERS + (TIMED if shape.times else UNTIMED)
    samplers += [{"direction": way} for way in ("out", "both") if kind[0] == kind[2]]
    if not shape.typed or shape.reverse == "made":  # In other reverses an edge has no id.
        samplers += [{"subgraph_type": "bidirectional"}]
    timed = {"time_attr": "t", "seed_time": NOW - np.arange(4) % 2} if shape.times else {}
    columns = {"node_data": ["x"], "edge_data": ["w"], "return_e_id": True}
    for sampler in samplers:
        options = {"num_neighbors": [2, 3], "random_seed": shape.seed} | columns | timed | sampler
        later = {"seed_time": [sampler.get("seed_time", NOW)] * len(links)} if shape.times else {}
        yield partial(graph.sample, (kind[2], dst), **options)
        for mode in ("binary", "triplet"):
            draw = partial(graph.sample_links, edge_type=kind, negatives=2, mode=mode, **options)
            yield (
                partial(draw, pairs=[src, dst])
                if mode == "binary" and sampler
                else partial(draw, links, **later)
            )
    if shape.times in ("edges", "both"):
        yield partial(draw, links, seed_time=None)
    yield partial(graph.negatives, src, 20, edge_type=kind, random_seed=0, **timed)
    yield from link_calls(graph, shape, (src, dst), links, columns)
    if shape.secret == "held out":
        walks = {"metapath": [kind], "random_seed": 0, "length": 3 if kind[0] == kind[2] else 1}
        yield partial(graph.sample_links, None, [2], edge_type=kind, negatives=1, random_seed=0)
        yield partial(graph.subgraph, (kind[0], range(min(shape.nodes, 5))), **columns)
        yield partial(graph.random_walk, src, weight_attr="w", return_e_id=True, **walks)
        yield partial(graph.top_neighbors, src, 3, **walks)
        yield partial(graph.split_edges, [0.5, 0.5], edge_type=kind, random_seed=0)
        yield lambda: dict(graph.summary())
        for name in graph.schema.edges:
            yield partial(graph.readout, "w", "sum", on="edges", type=name)
            yield partial(graph.degrees, edge_type=name, direction="out")
            yield partial(graph.edge_ids, src, dst, edge_type=name)


def subgraph_methods(graph, shape):
    kind, columns = shape.target, {"node_data": ["x"], "edge_data": ["w"], "return_e_id": True}
    if shape.secret != "held out" or kind[0] != kind[2]:
        return
    parts = {"part": np.arange(shape.nodes) % 3}
    graph = graph.with_node_data(parts, type=kind[0]).propagate("x", 2, edge_type=kind)
    yield partial(graph.take, "x_2", type=kind[0])
    yield partial(graph.ppr, range(5), 4, edge_type=kind)
    yield partial(next, iter(graph.cluster_loader("part", type=kind[0], batch_size=2, **columns)))
    for by in ("node", "edge", "walk"):
        options = {"budget": shape.nodes // 3, "coverage": 3, "num_steps": 1, "random_seed": 0}
        yield partial(next, iter(graph.saint_loader(by, edge_type=kind, **options, **columns)))


def outcome(call):
    try:
        result = call()
    except graphtap.InvalidRequest as error:
        assert "possible negative" in str(error)  # noqa: PT017
        return str(error)
    return result.to_dict() | {"version": None} if isinstance(result, graphtap.Batch) else result


def grow(client, edges=None, edge_data=None, **options):
    """The same graph, with all but two edges of each type added as changes."""
    lists = edges or {None: (options.pop("src"), options.pop("dst"))}
    data = edge_data if edges else {None: edge_data}

    def part(kind, rows):
        ends = [each[rows] for each in lists[kind]]
        return ends, {name: column[rows] for name, column in data[kind].items()}

    ends, columns = ({kind: part(kind, slice(2))[side] for kind in lists} for side in (0, 1))
    first = {"edges": ends, "edge_data": columns}
    if not edges:
        first = {"src": ends[None][0], "dst": ends[None][1], "edge_data": columns[None]}
    graph = create(client, **first, **options)
    for kind, rows in itertools.product(lists, [slice(2, 9), slice(9, None)]):
        ends, columns = part(kind, rows)
        graph = graph.add_edges(*ends, edge_data=columns, edge_type=kind)
    return graph


def check(client, shape, make=create):
    results = []
    for variant in range(2):
        arguments, links, secret = world(shape, variant)
        graph = make(client, **arguments)
        if shape.secret == "held out":
            graph = graph.view(exclude_edges={shape.target: secret})
        results.append([outcome(call) for call in calls(graph, shape, links)])
        results[-1] += map(outcome, subgraph_methods(graph, shape))
        client.delete_graph(graph.name)
    np.testing.assert_equal(*results)


@examples(100)
@given(shapes)
def test_secrets_change_no_batch(cpu, shape):
    check(cpu, shape)


@examples(12)
@given(shapes.filter(lambda shape: shape.secret == "future"))
def test_a_view_of_the_past_keeps_the_future_from_calls_that_name_no_time(cpu, shape):
    results = []
    for variant in range(2):
        arguments, links, _ = world(shape, variant)
        past = create(cpu, **arguments).view(before=NOW, time_attr="t")
        untimed = shape._replace(secret="held out", times="", nodes=shape.past_nodes)
        results.append([outcome(call) for call in calls(past, untimed, links)])
        if shape.times == "edges":  # Later nodes stay in a view, and these would list them.
            results[-1] += map(outcome, subgraph_methods(past, untimed))
        cpu.delete_graph(past.name)
    np.testing.assert_equal(*results)


@pytest.mark.slow
@examples(25)
@given(shapes.filter(lambda shape: shape.reverse != "mirror"))  # That is found only at a load.
def test_nor_when_they_come_as_changes(cpu, shape):
    check(cpu, shape, grow)


@pytest.mark.parametrize("variant", ["emulated", "cuda"])
@examples(8)
@given(shapes)
def test_nor_on_a_gpu(server, variant, shape):
    check(server(variant), shape)


@pytest.mark.slow
@pytest.mark.parametrize(("secret", "times"), [("held out", ""), ("future", "both")])
def test_nor_in_a_large_graph(cpu, secret, times):
    check(cpu, Shape(1, secret, times, True, False, "mirror", nodes=20_000, edges=300_000))


@pytest.mark.parametrize(("secret", "make"), [("held out", create), ("future", grow)])
def test_nor_where_rows_are_too_long_to_copy(cpu, secret, make):
    check(cpu, Shape(2, secret, "edges", False, False, "none", edges=30_000), make)

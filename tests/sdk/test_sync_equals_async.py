"""How a request is served cannot change its answer: the two clients get the same bytes."""

import asyncio
import inspect
from functools import partial

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.effort import examples
from support.graphs import create
from support.servers import fresh_name
from support.worlds import NOW, REVERSES, Shape, world

shapes = st.builds(
    Shape,
    st.integers(0, 10**6),
    st.just("held out"),
    st.sampled_from(["", "edges", "nodes", "both"]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(REVERSES),
    st.just(7),
    st.just(25),
)


def as_bytes(value):
    if isinstance(value, graphtap.Batch):
        return as_bytes(value.to_dict())
    if isinstance(value, dict):
        return {name: as_bytes(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_bytes, value))
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def calls(graph, shape, links):
    kind, nodes = shape.target, np.random.default_rng(shape.seed).integers(0, shape.nodes, 4)
    options = {"num_neighbors": [2, 3], "random_seed": shape.seed, "node_data": ["x"]}
    options |= {"time_attr": "t", "seed_time": NOW} if shape.times else {}
    options |= {"edge_data": ["w"], "return_e_id": True, "return_keys": True}
    for sampler in ({}, {"replace": True, "expand": "all"}, {"weight_attr": "w", "timeout": 600}):
        own = options | sampler
        yield partial(graph.sample, keys=(kind[2], nodes * 2), on_missing="skip", **own)
        yield partial(graph.sample_links, links, edge_type=kind, negatives=2, **own)
        yield partial(graph.loader, kind[2], batch_size=2, shuffle=True, **own)
        yield partial(graph.link_loader, links, edge_type=kind, batch_size=5, **own)
    yield partial(graph.subgraph, (kind[0], [[0, 1, 2], [4, 3]]))
    yield partial(graph.random_walk, nodes, 1, metapath=[kind], random_seed=shape.seed)
    yield partial(graph.edge_ends, edge_type=kind)
    yield partial(graph.take, "x", type=kind[0])


def outcome(call):
    try:
        result = call()
        return as_bytes(list(result) if isinstance(result, graphtap.Loader) else result)
    except graphtap.InvalidRequest as error:
        return str(error)


async def awaited_outcome(call):
    try:
        result = await call()
        is_loader = isinstance(result, graphtap.AsyncLoader)
        return as_bytes([batch async for batch in result] if is_loader else result)
    except graphtap.InvalidRequest as error:
        return str(error)


@examples(25)
@given(shape=shapes)
def test_on_random_graphs_with_all_the_async_calls_at_once(server, shape):
    cpu, (options, links, secret) = server("cpu"), world(shape, 1)

    async def ask():
        async with graphtap.connect_async(cpu.url) as client:
            graph = await client.create_graph(fresh_name(), **options)
            view = await graph.view(exclude_edges={shape.target: secret})
            return await asyncio.gather(*map(awaited_outcome, calls(view, shape, links)))

    view = create(cpu, **options).view(exclude_edges={shape.target: secret})
    expected = list(map(outcome, calls(view, shape, links)))
    assert asyncio.run(ask()) == expected
    assert sum(isinstance(each, str) for each in expected) < len(expected) / 2


def test_at_a_size_where_replies_are_shared_or_come_in_many_reads(cpu):
    rng, count = np.random.default_rng(0), 300_000
    x = rng.random((count, 8), np.float32)
    graph = create(cpu, *rng.integers(0, count, (2, 4 * count)), node_data={"x": x})
    options = {"batch_size": 5000, "random_seed": 0, "node_data": ["x"]}

    async def ask(shared_memory):
        async with graphtap.connect_async(cpu.url, shared_memory=shared_memory) as client:
            own = await client.graph(graph.name)
            return await awaited_outcome(partial(own.loader, range(20_000), [5, 5], **options))

    expected = outcome(partial(graph.loader, range(20_000), [5, 5], **options))
    assert asyncio.run(ask(True)) == asyncio.run(ask(False)) == expected


def test_both_clients_have_the_very_same_methods():
    for pair in ((graphtap.Graph, graphtap.AsyncGraph), (graphtap.Client, graphtap.AsyncClient)):
        sync, awaited = (
            {name: each for name, each in inspect.getmembers(kind) if name[0] != "_"}
            for kind in pair
        )
        assert sync.keys() == awaited.keys()
        assert {name for name in sync if sync[name] is not awaited[name]} <= {"close", "ops"}

"""Cluster-GCN's and GraphSAINT's loaders."""

import asyncio
import itertools
from collections import Counter

import httpx
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support import servers
from support.effort import examples
from support.graphs import create, from_pairs, skewed_edges
from support.oracle import assert_follows, assert_same
from support.servers import eventually

NODES = 7
pairs_of_nodes = st.lists(st.tuples(*[st.integers(0, NODES - 1)] * 2), min_size=2, max_size=25)
PAIRS = [(0, 1), (0, 2), (0, 3), (1, 2), (2, 0), (2, 3), (3, 1), (3, 4)]  # 5 has no edge.


def listed(batch):
    return sorted(zip(batch.e_id.tolist(), *batch.n_id[batch.edge_index].tolist(), strict=True))


def induced(pairs, nodes, undirected, without=()):
    edges = {(i, src, dst) for i, (src, dst) in enumerate(pairs) if i not in without}
    edges |= {(i, dst, src) for i, src, dst in edges if undirected}
    return sorted(edge for edge in edges if {*edge[1:]} <= set(nodes))


def _random_graph(client, **options):
    rng = np.random.default_rng(0)
    columns = {"x": rng.random((200, 16), np.float32), "part": np.arange(200) % 9 * 10}
    return create(client, *skewed_edges(200, 2000), node_data=columns, **options)


LOADERS = {
    "clusters": lambda graph, **options: graph.cluster_loader(
        "part", batch_size=2, shuffle=True, **options
    ),
    **{
        by: lambda graph, by=by, **options: graph.saint_loader(
            by, budget=20, num_steps=5, coverage=3, **options
        )
        for by in ("node", "edge", "walk")
    },
}


@examples(25)
@given(
    pairs_of_nodes,
    st.lists(st.integers(-1, 3), min_size=NODES, max_size=NODES),
    st.integers(1, 3),
    st.booleans(),
)
def test_a_batch_is_the_subgraph_on_its_clusters(client, pairs, parts, size, undirected):
    columns = {"part": 5 * np.array(parts)}
    graph = from_pairs(client, pairs, node_data=columns, undirected=undirected).remove_nodes([6])
    live = [node for node in range(6) if parts[node] >= 0]
    batches = list(graph.cluster_loader("part", batch_size=size, shuffle=True, return_e_id=True))
    assert sorted(i for b in batches for i in b.input_id) == sorted({5 * parts[n] for n in live})
    for batch in batches:
        nodes = [node for own in batch.input_id for node in live if 5 * parts[node] == own]
        assert batch.n_id.tolist() == nodes
        assert listed(batch) == induced(pairs, nodes, undirected)


@examples(25)
@given(pairs_of_nodes, st.sampled_from(["node", "edge", "walk"]), st.integers(1, 4), st.booleans())
def test_a_saint_batch_is_an_induced_subgraph(client, pairs, by, budget, undirected):
    pairs = [*pairs, (NODES, NODES + 1), (NODES + 2, 0)]
    whole = from_pairs(client, pairs, undirected=undirected).remove_nodes([NODES + 2])
    graph = whole.view(exclude_edges=[0])
    held_out = set(range(len(pairs))) - set(graph.edges().tolist())
    options = {"budget": budget, "num_steps": 4, "coverage": 2, "return_e_id": True}
    for batch in graph.saint_loader(by, random_seed=0, **options):
        nodes = batch.n_id.tolist()
        assert 0 < len(set(nodes)) == len(nodes) <= budget * {"node": 1, "edge": 2, "walk": 3}[by]
        assert NODES + 2 not in nodes
        assert listed(batch) == induced(pairs, nodes, undirected, held_out)
        assert (batch.node_norm.shape, batch.edge_norm.shape) == ((len(nodes),), batch.e_id.shape)


def _chances(by):
    """Of each set of nodes, with a budget of one."""
    out, into = (Counter(pair[side] for pair in PAIRS) for side in range(2))
    weights = Counter()
    if by == "walk":
        walks = [([node], 1.0) for node in range(6)]
        for _ in range(2):
            walks = [
                ([*walk, node], chance / max(out[walk[-1]], 1))
                for walk, chance in walks
                for node in [dst for src, dst in PAIRS if src == walk[-1]] or walk[-1:]
            ]
    else:
        walks = [
            ([src], 1) if by == "node" else ([src, dst], 1 / out[src] + 1 / into[dst])
            for src, dst in PAIRS
        ]
    for nodes, weight in walks:
        weights[tuple(np.isin(range(6), nodes).tolist())] += weight
    return {nodes: weight / weights.total() for nodes, weight in weights.items()}


@pytest.mark.parametrize("by", ["node", "edge", "walk"])
def test_draws_follow_the_papers_distributions(cpu, by):
    graph = from_pairs(cpu, PAIRS, num_nodes=6)
    loader = graph.saint_loader(by, budget=1, num_steps=5000, coverage=0, random_seed=0)
    assert_follows([np.isin(range(6), batch.n_id) for batch in loader], _chances(by))


@pytest.mark.slow
@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("by", ["node", "edge", "walk"])
def test_the_norms_take_the_bias_out_of_losses_and_messages(cpu, by, undirected):
    pairs = [*PAIRS, (4, 0), (1, 1)]
    graph, steps = from_pairs(cpu, pairs, undirected=undirected), 6000
    options = {"budget": 3, "num_steps": steps, "coverage": 20_000, "return_e_id": True}
    losses, seen, messages = np.zeros(5), np.zeros(5), Counter()
    for batch in graph.saint_loader(by, random_seed=0, **options):
        losses[batch.n_id] += batch.node_norm
        seen[batch.n_id] += 1
        edges = zip(batch.e_id.tolist(), batch.n_id[batch.edge_index[1]].tolist(), strict=True)
        messages.update(dict(zip(edges, batch.edge_norm.tolist(), strict=True)))
    np.testing.assert_allclose(losses / steps, 1 / 5, rtol=0.08)
    assert len(messages) == len(induced(pairs, range(5), undirected))
    np.testing.assert_allclose([n / seen[dst] for (_, dst), n in messages.items()], 1, rtol=0.15)


def test_an_edge_that_no_trial_met_gets_a_modest_norm(cpu):
    loader = _random_graph(cpu).saint_loader(budget=10, coverage=1, random_seed=0)
    assert 1 <= np.concatenate([batch.edge_norm for batch in loader]).max() <= 20


@pytest.mark.parametrize("kind", LOADERS)
def test_ranks_divide_an_epoch_and_agree_on_the_norms(cpu, kind):
    graph, found = _random_graph(cpu), []
    for rank in range(2):  # Each has a graph of its own, as it might have a replica.
        options = {"rank": rank, "world_size": 2, "even": "none", "random_seed": 1}
        found += LOADERS[kind](_random_graph(cpu), **options)
    inputs = [sorted(i for b in each for i in b.input_id) for each in (found, LOADERS[kind](graph))]
    assert inputs[0] == inputs[1]
    assert len({batch.n_id.tobytes() for batch in found}) == len(found)
    if kind != "clusters":
        found += LOADERS[kind](graph, random_seed=2)
        norms = {pair for b in found for pair in zip(b.n_id, b.node_norm, strict=True)}
        assert len(norms) == len(dict(norms))


@pytest.mark.parametrize("kind", LOADERS)
def test_how_it_is_served_changes_no_batch(client, cpu, kind):
    options = {"random_seed": 3, "node_data": ["x"], "return_e_id": True}
    graph = _random_graph(client)
    expected = list(LOADERS[kind](_random_graph(cpu), prefetch=0, **options))

    async def awaited():
        async with graphtap.connect_async(client.url) as own:
            return [b async for b in LOADERS[kind](await own.graph(graph.name), **options)]

    first = LOADERS[kind](graph, **options)
    begun, resumed = list(itertools.islice(first, 2)), LOADERS[kind](graph, **options)
    resumed.load_state_dict(first.state_dict())
    with graphtap.connect(client.url, shared_memory=False, cache_bytes=1 << 20) as remote:
        cached = list(LOADERS[kind](remote.graph(graph.name), **options))
    for batches in ([*begun, *resumed], cached, asyncio.run(awaited())):
        for pair in zip(batches, expected, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_changed_graph_equals_a_fresh_one(cpu, kind):
    (src, dst), columns = skewed_edges(200, 2000), {"part": np.arange(200) % 9}
    first = create(cpu, src[:900], dst[:900], node_data=columns)
    following = LOADERS[kind](cpu.graph(first.name, follow=True), random_seed=0, return_e_id=True)
    first.add_edges(src[900:], dst[900:]).remove_edges(range(50))
    fresh = create(cpu, src, dst, node_data=columns)
    fresh = fresh.view(exclude_edges=range(50))
    for pair in zip(following, LOADERS[kind](fresh, random_seed=0, return_e_id=True), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("kind", LOADERS)
def test_pyg_output_with_padding(cpu, kind):
    pytest.importorskip("torch_geometric")
    graph, options = _random_graph(cpu), {"random_seed": 0, "node_data": ["x"]}
    padded = LOADERS[kind](graph, output="pyg", pad_to=(100, 1500), **options)
    for data, batch in zip(padded, LOADERS[kind](graph, **options), strict=True):
        assert (data.x.shape, data.edge_index.shape) == ((100, 16), (2, 1500))
        assert data.input_id[~data.is_padding].tolist() == batch.input_id.tolist()
        np.testing.assert_array_equal(data.edge_index[:, data.edge_mask], batch.edge_index)
        if kind != "clusters":
            np.testing.assert_array_equal(data.node_norm[data.node_mask], batch.node_norm)
            np.testing.assert_array_equal(data.edge_norm[data.edge_mask], batch.edge_norm)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_view_of_the_past_has_no_later_nodes(cpu, kind):
    (src, dst), ids = skewed_edges(200, 2000), np.arange(200)
    graph = create(cpu, src, dst, node_data={"part": ids % 9 + ids // 150 * 9, "t": ids})
    is_early = np.maximum(src, dst) < 150
    earlier = create(cpu, src[is_early], dst[is_early], node_data={"part": ids[:150] % 9})
    graphs = graph.view(before=150, time_attr="t"), earlier
    for pair in zip(*(LOADERS[kind](each, random_seed=0) for each in graphs), strict=True):
        assert_same(*pair)


def test_a_typed_graph_gives_the_types_that_are_named(cpu):
    src, dst = skewed_edges(30, 200)
    columns = {"topic": np.array(["a", "b", None] * 10)}
    edges = {("paper", "cites", "paper"): (src, dst), ("author", "of", "paper"): (dst, src)}
    typed = create(cpu, edges=edges, node_data={"paper": columns}, reverse_of={"of": None})
    plain, options = create(cpu, src, dst, node_data=columns), {"budget": 5, "random_seed": 0}
    both = typed.saint_loader(edge_type="cites", **options), plain.saint_loader(**options)
    for one, other in zip(*both, strict=True):
        np.testing.assert_array_equal(one["paper"].node_norm, other.node_norm)
        np.testing.assert_array_equal(one["cites"].edge_norm, other.edge_norm)
    body = {"edge_type": "cites", "budget": 5, "random_seed": other.random_seed}
    reply = httpx.post(f"{cpu.url}/v1/graphs/{typed.name}/saint", json=body).json()
    assert reply["edges"]["paper:cites:paper"]["edge_data"]["edge_norm"] == other.edge_norm.tolist()
    batches = typed.cluster_loader("topic", type="paper")
    assert [b["paper"].n_id.tolist() for b in batches] == [[*range(i, 30, 3)] for i in range(2)]
    with pytest.raises(graphtap.InvalidRequest, match="within one node type"):
        list(typed.saint_loader(edge_type="of", budget=5))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda g: g.cluster_loader("x"), "one real number"),
        (lambda g: g.with_node_data({"f": np.ones(200)}).cluster_loader("f"), "integers or text"),
        (lambda g: g.cluster_loader("part", layers="csr"), "no layers"),
        (lambda g: g.cluster_loader("part", time_attr="t"), "no such option"),
        (lambda g: g.saint_loader(budget=3, pad_to=([9, 9], [9])), "two totals"),
        (lambda g: g.saint_loader(budget=3, batch_size=2), "batch_size has no meaning"),
        (lambda g: g.saint_loader("edge", budget=3, walk_length=2), "walk_length has no meaning"),
        (lambda g: g.saint_loader("path", budget=3), "by must be"),
        (lambda g: g.saint_loader(budget=0), "budget must be"),
        (lambda g: g.saint_loader(budget=3, pre_aggregate=["x"]), "no such option"),
        (lambda g: [b.layers() for b in g.saint_loader(budget=3)], "no layers"),
        (lambda g: g.view(exclude_edges=range(2000)).saint_loader("edge", budget=3), "no edges"),
    ],
)
def test_what_has_no_meaning_is_refused(cpu, make, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        list(make(_random_graph(cpu)))


def test_limits_hold_and_trials_can_be_stopped(cpu):
    graph = _random_graph(cpu)
    for options in ({"budget": 2**38}, {"budget": 1, "coverage": 10**9}):
        with pytest.raises(graphtap.TooLarge):
            list(graph.saint_loader(num_steps=1, **options))
    list(graph.saint_loader(budget=100))
    with pytest.raises(graphtap.DeadlineExceeded):
        list(graph.saint_loader(budget=100, coverage=10**7, timeout=0.3))
    eventually(lambda: cpu.status().warm, 300)
    eventually(lambda: servers.is_idle(psutil.Process(cpu.status().pid)))


def test_the_node_samplers_norms_are_exact_at_any_coverage(cpu):
    pairs = [*PAIRS, (4, 0), (1, 1)]
    draws = [set(each) for each in itertools.product([src for src, _ in pairs], repeat=3)]

    def chance(*nodes):
        return np.mean([own.issuperset(nodes) for own in draws])

    for batch in from_pairs(cpu, pairs).saint_loader("node", budget=3, num_steps=30, coverage=1):
        np.testing.assert_allclose(batch.node_norm, [0.2 / chance(v) for v in batch.n_id], 1e-6)
        expected = [chance(v) / chance(u, v) for u, v in batch.n_id[batch.edge_index].T]
        np.testing.assert_allclose(batch.edge_norm, expected, 1e-6)

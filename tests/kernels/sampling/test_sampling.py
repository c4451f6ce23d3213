from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from graphtap.protocol.arrays import DTYPE_NAMES, dtype_of
from support.graphs import create, from_pairs, skewed_edges, stars
from support.oracle import ORDINARY, assert_same, check_batch

nodes = st.integers(0, 7)
pairs = st.lists(st.tuples(nodes, nodes), max_size=40)
fanouts = st.sampled_from([-1, 0, 1, 2, 3, 60])
flags = {
    "replace": st.booleans(),
    "disjoint": st.booleans(),
    "expand": st.sampled_from(["new", "all"]),
}
options = st.fixed_dictionaries(flags | {"direction": st.sampled_from(["in", "out", "both"])})


def ends(edges):
    return [src for src, _ in edges], [dst for _, dst in edges]


@given(
    pairs,
    st.lists(nodes, max_size=6),
    st.lists(fanouts, max_size=3),
    options,
    st.integers(0, 2**64 - 1),
)
def test_batches_are_valid(client, edges, seeds, hops, options, random_seed):
    graph = from_pairs(client, edges, num_nodes=8)
    batch = graph.sample(seeds, hops, random_seed=random_seed, return_e_id=True, **options)
    check_batch(batch, {ORDINARY: ends(edges)}, {"node": seeds}, {ORDINARY: hops}, **options)
    assert batch.random_seed == random_seed


TYPES = [
    ("a", "likes", "a"),
    ("b", "by", "a"),
    ("a", "of", "b"),
    ("b", "near", "a"),
    ("c", "x:y", "b"),
]


@given(
    st.fixed_dictionaries(dict.fromkeys(TYPES, pairs)),
    st.fixed_dictionaries(dict.fromkeys(TYPES, st.lists(fanouts, min_size=3, max_size=3))),
    st.lists(nodes, min_size=1, max_size=7),
    st.fixed_dictionaries(flags),
)
def test_typed_batches_are_valid(client, edges, hops, seeds, options):
    edges = {kind: ends(each) for kind, each in edges.items()}
    graph = create(client, edges=edges, num_nodes=dict.fromkeys("abc", 8))
    loader = graph.loader(
        ("a", seeds), hops, batch_size=2, random_seed=0, return_e_id=True, **options
    )
    for batch in [*loader, *loader]:
        check_batch(batch, edges, {"a": np.take(seeds, batch.input_id)}, hops, **options)


@pytest.mark.parametrize("fanout", [47, 48, 49, 1000])
def test_large_fanouts_are_valid(client, fanout):
    edges = skewed_edges(50, 6000)
    batch = create(client, *edges).sample([0, 1, 30], [fanout], return_e_id=True)
    check_batch(batch, {ORDINARY: edges}, {"node": [0, 1, 30]}, {ORDINARY: [fanout]})


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"expand": "all", "replace": True}])
def test_many_batches_a_request_equal_one_at_a_time(client, options):
    edges = skewed_edges(300, 3000)
    data = {
        "node_data": {"x": np.arange(600.0).reshape(300, 2)},
        "edge_data": {"w": np.arange(3000)},
    }
    graph = create(client, *edges, **data)
    options = options | {
        "node_data": ["x"],
        "edge_data": ["w"],
        "seed_data": ["x"],
        "return_e_id": True,
    }
    seeds = np.random.default_rng(0).integers(0, 300, 403)
    for batch in graph.loader(seeds, [3, 2], batch_size=8, **options):
        alone = graph.sample(
            seeds[batch.input_id], [3, 2], random_seed=batch.random_seed, **options
        )
        assert_same(batch, alone)


@pytest.mark.parametrize("dtype", [*map(dtype_of, DTYPE_NAMES)], ids=str)
def test_columns_keep_their_dtype_and_shape(client, dtype):
    rng = np.random.default_rng(0)
    shapes = {"flat": (), "one": (1,), "odd": (3,), "deep": (2, 5), "none": (0,)}
    columns = {
        name: rng.integers(0, 99, (30, *shape)).astype(dtype) for name, shape in shapes.items()
    }
    graph = create(client, *skewed_edges(30, 30), node_data=columns, edge_data=columns)
    wanted = {f"{of}_data": list(columns) for of in ("node", "edge", "seed")}
    batch = graph.sample([1, 0, 1], [3, 3], return_e_id=True, **wanted)
    for name, column in columns.items():
        for got, ids in [
            (batch.node_data[name], batch.n_id),
            (batch.edge_data[name], batch.e_id),
            (batch.seed_data[name], [1, 0]),
            (graph.take(name, [29, 3, 3]), [29, 3, 3]),
            (graph.take(name, [], on="edges"), []),
        ]:
            np.testing.assert_array_equal(got, column[ids], strict=True)


@pytest.mark.parametrize("width", [63, 64, 65, 100, 128, 400, 5003])
def test_large_gathers_are_right_at_any_alignment(cpu, width):
    rng = np.random.default_rng(width)
    x = rng.integers(0, 256, (999, width), np.uint8)
    graph = create(cpu, [], [], node_data={"x": x, "pad": x[:, 0].astype(np.int16)})
    ids = rng.integers(0, 999, 20_000_001 // width)
    np.testing.assert_array_equal(graph.take("x", ids), x[ids])
    batch = graph.sample(ids, [], disjoint=True, node_data=["pad", "x"])
    np.testing.assert_array_equal(batch.node_data["x"], x[ids])


def test_blocks_run_from_the_farthest_layer_to_the_seeds(client):
    graph = from_pairs(client, [(1, 0), (2, 1), (3, 2)], edge_data={"w": [10, 11, 12]})
    far, near = graph.sample([0], [-1, -1], expand="all", edge_data=["w"]).blocks
    assert (near.num_dst, near.num_src, near.edge_index.tolist()) == (1, 2, [[1], [0]])
    assert (far.num_dst, far.num_src, far.edge_index.tolist()) == (2, 3, [[1, 2], [0, 1]])
    assert far.edge_data["w"].tolist() == [10, 11]
    with pytest.raises(ValueError, match='expand="all"'):
        _ = graph.sample([0], [-1, -1]).blocks


def test_a_fresh_random_seed_is_reported_and_repeats_the_batch(client):
    graph = stars(client, 1, 1000)
    first, second = (graph.sample([0], [20]) for _ in range(2))
    assert first.random_seed != second.random_seed
    assert 0 <= first.random_seed < 2**53
    assert_same(first, graph.sample([0], [20], random_seed=first.random_seed))


def test_seeds_may_be_a_mask_a_range_or_none(cpu):
    graph = from_pairs(cpu, [(1, 0), (2, 1)])
    assert graph.sample(np.array([False, True, True]), []).n_id.tolist() == [1, 2]
    assert graph.sample(range(2), []).n_id.tolist() == [0, 1]
    assert graph.sample(np.array([2], ">u2"), np.array([1])).n_id.tolist() == [2]
    assert graph.sample(None, []).n_id.tolist() == [0, 1, 2]


def test_a_graph_with_no_edges_returns_its_seeds(client):
    batch = create(client, [], [], num_nodes=5).sample([1, 2], [2], replace=True)
    assert (batch.n_id.tolist(), batch.edge_index.shape) == ([1, 2], (2, 0))


def test_repeated_seeds_map_to_their_rows(client):
    batch = from_pairs(client, [(0, 1), (2, 3)]).sample([1, 1, 3], [1])
    assert batch.n_id[batch.seed_index].tolist() == [1, 1, 3]
    assert (batch.n_id.tolist(), batch.batch_size) == ([1, 3, 0, 2], 2)


@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_seed_is_named_and_the_next_request_works(client, bad):
    graph = from_pairs(client, [(1, 0), (2, 0)])
    with pytest.raises(graphtap.InvalidRequest, match=rf"seeds\[0\] is {bad}"):
        graph.sample([bad], [1])
    assert graph.sample([0], [-1]).n_id.tolist() == [0, 1, 2]


@pytest.mark.parametrize("replace", [False, True])
def test_minus_one_takes_each_edge_exactly_once(client, replace):
    batch = stars(client, 1, 3).sample([0], [-1], replace=replace, return_e_id=True)
    assert batch.e_id.tolist() == [0, 1, 2]


def test_parallel_edges_keep_their_own_ids_and_data(client):
    graph = from_pairs(client, [(0, 1), (0, 1)], edge_data={"w": [0.5, 1.5]})
    batch = graph.sample([1], [-1], return_e_id=True, edge_data=["w"])
    assert (batch.e_id.tolist(), batch.edge_data["w"].tolist()) == ([0, 1], [0.5, 1.5])


def test_unreached_types_are_present_and_empty(client):
    x = {"paper": {"x": np.ones((2, 4), np.float32)}, "author": {"x": np.ones((1, 3), np.float16)}}
    graph = create(client, edges={("author", "wrote", "paper"): ([0], [1])}, node_data=x)
    batch = graph.sample(("paper", [0]), [2], node_data=["x"])
    empty = batch["author"].node_data["x"]
    assert (empty.shape, empty.dtype, batch["wrote"].edge_index.shape) == (
        (0, 3),
        np.float16,
        (2, 0),
    )


@given(
    st.fixed_dictionaries(dict.fromkeys(TYPES, pairs)),
    st.lists(st.lists(nodes, min_size=2, max_size=2), min_size=1, max_size=6),
    st.integers(2, 20),
)
def test_a_cap_admits_nodes_in_order_and_drops_only_edges_to_the_rest(client, edges, seeds, cap):
    edge_lists = {kind: ends(edges[kind]) for kind in TYPES}
    graph = create(client, edges=edge_lists, num_nodes=dict.fromkeys("abc", 8))
    loader = graph.loader(
        ("a", np.ravel(seeds)), [-1] * 3, batch_size=2, max_nodes=cap, return_e_id=True
    )
    for own, batch in zip(seeds, loader, strict=True):
        admitted, kept, refused = list(dict.fromkeys(("a", seed) for seed in own)), [], False
        done = 0
        for _ in range(3):
            frontier, done = admitted[done:], len(admitted)
            for kind, node in product(TYPES, frontier):
                for edge, (src, dst) in enumerate(edges[kind]):
                    if (kind[2], dst) == node:
                        if (kind[0], src) not in admitted and len(admitted) < cap:
                            admitted.append((kind[0], src))
                        refused |= (kind[0], src) not in admitted
                        kept += [(kind, edge, src, dst)] * ((kind[0], src) in admitted)
        assert batch.truncated == refused
        for name in "abc":
            assert batch[name].n_id.tolist() == [node for kind, node in admitted if kind == name]
        for kind in TYPES:
            src, dst = (batch[kind[2 * i]].n_id[batch[kind].edge_index[i]] for i in range(2))
            got = list(zip(batch[kind].e_id, src, dst, strict=True))
            assert got == [edge[1:] for edge in kept if edge[0] == kind]


@given(
    pairs,
    st.lists(fanouts, min_size=1, max_size=3),
    options,
    st.sampled_from(["sum", "mean", "max"]),
)
def test_pre_aggregate_reduces_what_the_first_layer_would(client, edges, hops, options, reduce):
    x = np.random.default_rng(0).standard_normal((8, 3))
    graph = from_pairs(client, edges, node_data={"x": x})
    options = options | {"batch_size": 2, "random_seed": 0}
    reduced = graph.loader([0, 1, 2, 2, 5, 6, 7] * 2, hops, pre_aggregate={"x": reduce}, **options)
    for full, batch in zip(
        graph.loader([0, 1, 2, 2, 5, 6, 7] * 2, hops, **options), reduced, strict=True
    ):
        assert batch.num_sampled_nodes == full.num_sampled_nodes[:-1]
        np.testing.assert_array_equal(
            batch.edge_index, full.edge_index[:, : sum(full.num_sampled_edges[:-1])]
        )
        neighbor, node = (full.blocks[0] if options["expand"] == "all" else full).edge_index
        groups = [x[full.n_id[neighbor[node == row]]] for row in range(len(batch.n_id))]
        expected = [getattr(rows, reduce)(0) if len(rows) else np.zeros(3) for rows in groups]
        np.testing.assert_allclose(batch.neighbor_data["x"], expected, atol=1e-12)


def test_pre_aggregate_by_edge_type(client):
    edges = {
        ("author", "wrote", "paper"): ([0, 1], [1, 1]),
        ("paper", "cites", "paper"): ([1], [0]),
    }
    graph = create(
        client, edges=edges, node_data={"author": {"x": [2.0, 4.0]}, "paper": {"x": [7.0, 9.0]}}
    )
    batch = graph.sample(("paper", [0]), [-1, -1], pre_aggregate=["x"])
    assert batch["wrote"].neighbor_data["x"].tolist() == [0, 3]
    assert batch["cites"].neighbor_data["x"].tolist() == [9, 0]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, from_pairs, skewed_edges
from support.oracle import assert_same

nodes = st.integers(0, 7)
pairs = st.lists(st.tuples(nodes, nodes), max_size=40)


def edges_of(batch):
    src, dst = batch.n_id[batch.edge_index].tolist()
    return sorted(zip(batch.e_id.tolist(), src, dst, strict=True))


@given(pairs, st.lists(st.lists(nodes, unique=True), min_size=1, max_size=4))
def test_subgraphs_hold_exactly_the_edges_among_their_nodes(client, edges, sets):
    batches = from_pairs(client, edges, num_nodes=8).subgraph(sets)
    for chosen, batch in zip(sets, batches, strict=True):
        assert batch.n_id.tolist() == chosen
        assert edges_of(batch) == [
            (i, *edge) for i, edge in enumerate(edges) if set(edge) <= set(chosen)
        ]


def test_a_large_subgraph_lets_no_outsider_in(client):
    src, dst = skewed_edges(20_000, 300_000)
    chosen = np.random.default_rng(0).permutation(20_000)[:2000]
    batch = create(client, src, dst, edge_data={"w": src}).subgraph(chosen, edge_data=["w"])
    inside = np.flatnonzero(np.isin(src, chosen) & np.isin(dst, chosen))
    assert edges_of(batch) == list(zip(inside, src[inside], dst[inside], strict=True))
    np.testing.assert_array_equal(batch.edge_data["w"], src[batch.e_id])


def test_a_subgraph_keeps_the_order_given_and_refuses_repeats(client):
    graph = from_pairs(client, [(3, 4)])
    batch = graph.subgraph([4, 3])
    assert (batch.n_id.tolist(), batch.edge_index.tolist()) == ([4, 3], [[1], [0]])
    assert graph.subgraph([]).edge_index.shape == (2, 0)
    with pytest.raises(graphtap.InvalidRequest, match="holds 3 more than once"):
        graph.subgraph([[3], [3, 4, 3]])


@given(pairs)
def test_edge_ids_and_degrees(client, edges):
    graph = from_pairs(client, edges, num_nodes=8)
    every = [(a, b) for a in range(8) for b in range(8)]
    assert graph.edge_ids(*np.transpose(every)).tolist() == [
        edges.index(p) if p in edges else -1 for p in every
    ]
    for direction, ends in (("out", [0]), ("in", [1]), ("both", [0, 1])):
        expected = [
            sum(any(edge[end] == node for end in ends) for edge in edges) for node in range(8)
        ]
        assert graph.degrees(direction=direction).tolist() == expected


def test_edge_ids_in_long_rows(client):
    src, dst = skewed_edges(300, 30_000)
    first = {}
    for edge, pair in enumerate(zip(src, dst, strict=True)):
        first.setdefault(pair, edge)
    assert create(client, src, dst).edge_ids(src, dst).tolist() == [
        first[p] for p in zip(src, dst, strict=True)
    ]


@pytest.fixture
def molecules(client):
    data = {"node_data": {"x": [10, 11, 12, 13, 14]}, "member_data": {"y": [7, 8, 9]}}
    return create(client, [2, 0, 4, 1], [3, 1, 3, 0], member_offsets=[0, 2, 2, 5], **data)


def test_members_make_one_graph(molecules):
    batch = molecules.members([2, 1, 0, 0], node_data=["x"], member_data=["y"], return_e_id=True)
    assert batch.node_data["x"].tolist() == [12, 13, 14, 10, 11, 10, 11]
    assert (batch.ptr.tolist(), batch.batch.tolist()) == ([0, 3, 3, 5, 7], [0, 0, 0, 2, 2, 3, 3])
    assert batch.edge_index.tolist() == [[0, 2, 4, 3, 6, 5], [1, 1, 3, 4, 5, 6]]
    assert (batch.e_id.tolist(), batch.member_data["y"].tolist()) == (
        [0, 2, 3, 1, 3, 1],
        [9, 8, 7, 7],
    )


def test_a_member_loader_equals_members(molecules):
    ids, columns = np.arange(50) % 3, {"node_data": ["x"], "member_data": ["y"]}
    batches = list(molecules.member_loader(ids, batch_size=4, shuffle=True, **columns))
    assert len(batches) == 13
    for batch in batches:
        assert_same(batch, molecules.members(ids[batch.input_id], **columns))


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [([0, 1, 3], "Edge 0 joins member 0 to member 1"), ([1, 3], "from 0"), ([0, 3, 2, 3], "is -1")],
)
def test_bad_collections_are_refused(cpu, offsets, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        create(cpu, [0], [1], member_offsets=offsets)

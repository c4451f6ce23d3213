"""A negative is treated as a positive is, and says nothing of what its batch may not see."""

import numpy as np
import pytest

import graphtap
from support.graphs import create, from_pairs
from support.oracle import assert_follows, assert_same

TIMED = {"time_attr": "t", "random_seed": 0}


def assert_even(values, expected):
    assert_follows(np.reshape(values, (-1, 1)), {(v,): 1 / len(expected) for v in expected})


def test_a_held_out_edge_is_drawn_like_any_other_pair(client):
    seen = from_pairs(client, [(0, 1), (0, 2)], num_nodes=4).view(exclude_edges=[1])
    never = from_pairs(client, [(0, 1)], num_nodes=4)
    assert_even(seen.negatives([0], 1000, random_seed=0), [2, 3])
    np.testing.assert_equal(*(g.negatives([0], 99, random_seed=0) for g in (seen, never)))
    for mode in ("binary", "triplet"):
        options = {"negatives": 99, "mode": mode, "random_seed": 0}
        assert_same(*(g.sample_links([0], [-1], **options) for g in (seen, never)))


def test_the_held_out_edge_may_be_the_only_negative(client):
    seen = from_pairs(client, [(0, 1), (0, 2)]).view(exclude_edges=[1])
    assert seen.negatives([0], 50).tolist() == [[2] * 50]


def test_filtered_negatives_avoid_every_stored_edge(client):
    graph = from_pairs(client, [(0, 1), (0, 2)], num_nodes=4, edge_data={"t": [1, 9]})
    seen = graph.view(exclude_edges=[1])
    assert set(seen.negatives([0], 99, filtered=True).flat) == {3}
    assert set(graph.negatives([0], 99, filtered=True, seed_time=[5], **TIMED).flat) == {3}
    (batch,) = seen.link_loader([0], [1], negatives=99, mode="triplet", filtered=True)
    assert set(batch.n_id[batch.dst_neg_index].flat) == {3}


def test_events_repeat_so_neither_past_nor_future_ones_are_avoided(client):
    graph = from_pairs(client, [(0, 1), (2, 3), (0, 2)], edge_data={"t": [1, 1, 9]})
    assert_even(graph.negatives([0], 1000, seed_time=[5], **TIMED), [1, 2, 3])


def test_no_edge_decides_which_nodes_can_be_drawn(client):
    graph = from_pairs(client, [(0, 1), (2, 3), (4, 3)], edge_data={"t": [1, 1, 1]})
    for each in (graph, graph.view(exclude_edges=[2])):
        assert_even(each.negatives([0], 1000, seed_time=[5], **TIMED), [1, 2, 3, 4])


def test_nodes_with_times_exist_only_after_them_and_so_do_their_edges(client):
    graph = from_pairs(client, [(0, 1), (4, 1)], node_data={"t": [1, 1, 2, 3, 5]})
    assert set(graph.negatives([0], 99, seed_time=[5], **TIMED).flat) == {2, 3}
    assert set(graph.negatives([4], 99, seed_time=[5], **TIMED).flat) == {0, 1, 2, 3}
    with pytest.raises(graphtap.InvalidRequest, match=r"exist before 1\. Leave out the links"):
        graph.negatives([0], seed_time=[1], **TIMED)


def test_a_type_with_no_time_at_all_is_refused(cpu):
    edges = {("a", "r", "a"): ([0], [1]), ("a", "s", "a"): ([0], [2])}
    graph = create(cpu, edges=edges, edge_data={"s": {"t": [1]}})
    with pytest.raises(graphtap.InvalidRequest, match=r"static=\['a:r:a'\]"):
        graph.negatives([0], edge_type="r", seed_time=[5], **TIMED)
    with pytest.raises(graphtap.InvalidRequest, match="negatives would avoid its future"):
        graph.sample_links([0], [0], edge_type="r", negatives=1, seed_time=[5], **TIMED)
    assert graph.negatives([0], edge_type="r", seed_time=[5], static=["r"], **TIMED) == 2


def test_as_many_negatives_as_positives_have_met_before(client):
    src, dst = np.random.default_rng(0).integers(0, 30, (2, 1500))
    src, dst = src[src != dst], dst[src != dst]
    graph = create(client, src, dst, edge_data={"t": np.arange(len(src))})
    batch = graph.sample_links(range(len(src) // 2, len(src)), [0], negatives=1, **TIMED)
    links = zip(*batch.n_id[batch.edge_label_index], batch.edge_label_time, strict=True)
    met = np.array([((src == u) & (dst == v))[:t].any() for u, v, t in links]).reshape(2, -1)
    assert met[0].mean() > 0.5
    assert met[1].mean() == pytest.approx(met[0].mean(), abs=0.07)


@pytest.mark.parametrize("disjoint", [False, True])
def test_the_edge_back_is_hidden_for_negatives_too(client, disjoint):
    graph = create(client, *np.nonzero(np.random.default_rng(0).random((12, 12)) < 0.5))
    for batch in graph.link_loader(None, [-1], negatives=1, disjoint=disjoint, random_seed=0):
        drawn = set(map(tuple, batch.edge_index.T.tolist()))
        assert drawn
        assert not drawn & set(map(tuple, batch.edge_label_index[::-1].T.tolist()))


def test_a_negative_is_never_its_own_link(client):
    graph = from_pairs(client, [(0, 1)], num_nodes=4)
    batch = graph.sample_links(None, [1], pairs=[[0], [2]], negatives=1000, mode="triplet")
    assert set(batch.n_id[batch.dst_neg_index].flat) == {3}
    path = from_pairs(client, [(0, 1)], num_nodes=3, undirected=True)
    batch = path.sample_links(None, [1], pairs=[[2], [0]], negatives=99)
    assert set(map(frozenset, batch.n_id[batch.edge_label_index[:, 1:]].T)) == {frozenset([1, 2])}


def test_nor_is_it_where_so_few_pairs_are_free_that_they_are_listed(client):
    graph = create(client, [0] * 397, range(3, 400))
    batch = graph.sample_links(None, pairs=[[0], [1]], negatives=500, mode="triplet")
    assert set(batch.n_id[batch.dst_neg_index].flat) == {2}


def test_a_graphs_very_first_link_has_negatives(client):
    graph = from_pairs(client, [(0, 1), (2, 3), (0, 2), (1, 3)], edge_data={"t": [1, 2, 3, 4]})
    batches = list(graph.link_loader(None, [2], negatives=1, batch_size=2, **TIMED))
    assert [batch.input_id.tolist() for batch in batches] == [[0, 1], [2, 3]]
    assert [batch.edge_label.tolist() for batch in batches] == [[1, 1, 0, 0]] * 2

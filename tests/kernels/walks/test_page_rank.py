"""Personalised PageRank, against the solution of its linear system."""

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support import servers
from support.effort import examples
from support.graphs import create, from_pairs, skewed_edges
from support.servers import eventually

NODES = 7


def exact(matrix, alpha):
    """Row s is seed s's. A walk that cannot go on is lost."""
    steps = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    return alpha * np.linalg.inv(np.eye(len(matrix)) - (1 - alpha) * steps)


@examples(30)
@given(
    st.lists(st.tuples(*[st.integers(0, NODES - 1)] * 2), max_size=20),
    st.integers(1, NODES + 1),
    st.sampled_from([0.15, 0.5, 1]),
    st.booleans(),
)
def test_a_small_eps_gives_the_exact_top_nodes(client, pairs, k, alpha, undirected):
    graph = from_pairs(client, pairs, num_nodes=NODES, undirected=undirected)
    expected = exact(graph.adjacency().toarray().astype(float), alpha)
    ids, scores = graph.ppr(None, k, alpha, 1e-9)
    best = np.pad(-np.sort(-expected), ((0, 0), (0, 1)))[:, :k]
    np.testing.assert_allclose(scores, best, atol=1e-6)
    for row, own, nodes in zip(expected, scores, ids, strict=True):
        assert len(set(nodes[nodes >= 0])) == (nodes >= 0).sum() == (own > 0).sum()
        np.testing.assert_allclose(own, np.append(row, 0)[nodes], atol=1e-6)


@pytest.mark.parametrize("eps", [1e-2, 1e-3, 1e-5])
def test_a_score_falls_short_by_at_most_eps_for_each_edge(cpu, eps):
    graph = create(cpu, *skewed_edges(400, 1500), undirected=True)
    matrix = graph.adjacency().toarray().astype(float)
    (ids, scores), found = graph.ppr(None, 400, eps=eps), np.zeros((400, 401))
    np.put_along_axis(found, ids, scores, 1)
    short = exact(matrix, 0.15) - found[:, :400]
    assert (short > -1e-6).all()
    assert (short <= eps * matrix.sum(1) + 1e-6).all()


def test_no_device_history_or_company_changes_a_bit(client, cpu):
    (src, dst), seeds = skewed_edges(3000, 20_000), np.arange(0, 3000, 100)
    changed = create(client, src[:9000], dst[:9000], num_nodes=3000, undirected=True)
    changed = changed.add_edges(src[9000:], dst[9000:]).remove_edges(range(100))
    fresh = create(cpu, src[100:], dst[100:], num_nodes=3000, undirected=True)
    alone = [
        np.concatenate(part)
        for part in zip(*(fresh.ppr([s], 9, eps=1e-3) for s in seeds), strict=True)
    ]
    np.testing.assert_equal(changed.ppr(seeds, 9, eps=1e-3), alone)


def test_threads_change_no_bit_in_a_large_graph(cpu):
    edges, seeds = skewed_edges(300_000, 900_000), np.arange(600)
    with servers.start(threads=1) as single:
        found = [create(c, *edges, undirected=True).ppr(seeds, 20) for c in (cpu, single)]
    np.testing.assert_equal(*found)
    assert (found[0][1][:, 0] >= 0.15).all()


def test_what_has_no_meaning_is_refused(cpu):
    graph = create(cpu, edges={("n", "to", "n"): ([0, 1], [1, 2]), ("m", "of", "n"): ([0], [1])})
    graph, good = graph.remove_nodes([2], node_type="n"), {"seeds": [0], "k": 2, "edge_type": "to"}
    assert graph.ppr(**good)[0].tolist() == [[0, 1]]
    assert graph.ppr(**good | {"seeds": []})[0].shape == (0, 2)
    for options, cause in [
        ({"edge_type": "of"}, "within one node type"),
        ({"seeds": [2]}, "has been removed"),
        ({"k": 0}, "k:"),
        ({"alpha": 0}, "alpha:"),
        ({"eps": 0}, "eps:"),
    ]:
        with pytest.raises(graphtap.InvalidRequest, match=cause):
            graph.ppr(**good | options)
    with pytest.raises(graphtap.TooLarge):
        graph.ppr(**good | {"k": 2**38})


def test_endless_pushes_meet_a_deadline_or_the_limit(cpu):
    endless = {"seeds": [0], "k": 1, "alpha": 1e-12, "eps": 1e-9}
    eventually(lambda: cpu.status().warm, 300)
    with pytest.raises(graphtap.DeadlineExceeded):
        create(cpu, [0, 1], [1, 0]).ppr(**endless, timeout=0.1)
    eventually(lambda: servers.is_idle(psutil.Process(cpu.status().pid)))
    with (
        servers.start(max_sampled_edges=10**5) as client,
        pytest.raises(graphtap.TooLarge, match="max_sampled_edges"),
    ):
        create(client, [0, 1], [1, 0]).ppr(**endless)

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, from_pairs, skewed_edges
from support.oracle import assert_follows

nodes = st.integers(0, 5)


@given(
    st.lists(st.tuples(nodes, nodes), max_size=20),
    st.fixed_dictionaries(
        {}, optional={"p": st.just(0.25), "q": st.just(4), "weight_attr": st.just("w")}
    ),
)
def test_every_step_is_an_edge_until_a_dead_end(client, edges, options):
    w = np.arange(len(edges)) % 3
    graph = from_pairs(client, edges, num_nodes=6, edge_data={"w": w})
    usable = {i: edge for i, edge in enumerate(edges) if w[i] or "weight_attr" not in options}
    walks, taken = graph.random_walk(None, 4, return_e_id=True, random_seed=0, **options)
    assert walks[:, 0].tolist() == list(range(6))
    for walk, step in product(range(6), range(4)):
        here, there = walks[walk, step : step + 2]
        if any(src == here for src, _ in usable.values()):
            assert usable[taken[walk, step]] == (here, there)
        else:
            assert (there, taken[walk, step]) == (-1, -1)


EDGES = [(0, 1), (0, 2), (1, 0), (1, 2), (1, 3), (1, 3), (2, 0), (2, 1), (3, 1), (3, 0)]
WEIGHTS = [3, 1, 1, 2, 4, 1, 1, 5, 1, 2]


@pytest.mark.parametrize(
    ("p", "q", "restart"),
    [(1, 1, 0), (1, 1, 0.3), (0.5, 2, 0), (4, 0.5, 0.2), (1e-3, 1, 0), (1e3, 1e3, 0)],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_walks_follow_their_exact_probabilities(client, p, q, restart, weighted):
    def extend(path, before, here, chance):
        if len(path) == 3:
            return {path: chance}
        biases = {
            i: (WEIGHTS[i] if weighted else 1)
            / (1 if before is None else p if dst == before else 1 if (before, dst) in EDGES else q)
            for i, (src, dst) in enumerate(EDGES)
            if src == here
        }
        found = extend((*path, -1), None, 0, chance * restart) if restart else {}
        for i, bias in biases.items():
            found |= extend(
                (*path, i), here, EDGES[i][1], chance * (1 - restart) * bias / sum(biases.values())
            )
        return found

    graph = from_pairs(client, EDGES, edge_data={"w": WEIGHTS})
    options = {"p": p, "q": q, "restart_prob": restart, "weight_attr": "w" if weighted else None}
    _, taken = graph.random_walk(
        np.zeros(20_000, int), 3, return_e_id=True, random_seed=0, **options
    )
    assert_follows(taken, extend((), None, 0, 1.0))


def test_a_restart_jumps_back_and_the_walk_goes_on(client):
    walks = from_pairs(client, [(0, 1), (1, 2), (2, 0)]).random_walk([0] * 50, 10, restart_prob=0.5)
    steps = set(zip(walks[:, :-1].flat, walks[:, 1:].flat, strict=True))
    assert steps == {(0, 1), (1, 2), (2, 0), (1, 0), (0, 0)}


def test_metapaths(client):
    graph = create(
        client, edges={("user", "buys", "item"): ([0, 1, 2], [7, 7, 3])}, add_reverse=True
    )
    walks = graph.random_walk([0] * 30, 4, metapath=["buys", "rev_buys"])
    assert (set(walks[:, 1::2].flat), set(walks[:, 2::2].flat)) == ({7}, {0, 1})
    ids, visits = graph.top_neighbors([0, 2], 2, metapath=["buys", "rev_buys"], num_walks=50)
    assert (ids.tolist(), (visits > 0).tolist()) == (
        [[1, -1], [-1, -1]],
        [[True, False], [False, False]],
    )
    with pytest.raises(graphtap.InvalidRequest, match="cannot follow"):
        graph.random_walk([0], 2, metapath=["buys"])


def test_top_neighbors_count_the_walks_visits(client):
    graph, starts = create(client, *skewed_edges(40, 400)), np.arange(0, 40, 3)
    ids, visits = graph.top_neighbors(starts, 5, length=6, num_walks=30, random_seed=1)
    walks = graph.random_walk(starts.repeat(30), 6, random_seed=1).reshape(len(starts), -1)
    for start, seen, got, counted in zip(starts, walks, ids, visits, strict=True):
        counts = np.bincount(seen[(seen != start) & (seen >= 0)], minlength=40)
        best = np.argsort(-counts, kind="stable")[:5]
        assert (got.tolist(), counted.tolist()) == (
            np.where(counts[best], best, -1).tolist(),
            counts[best].tolist(),
        )


@pytest.mark.parametrize(("p", "q"), [(1e-3, 1), (2e-3, 4), (300, 1), (2e-3, 0.3), (1e4, 1e4)])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_step_at_a_long_row_follows_its_exact_probabilities(client, p, q, weighted):
    """From 5 to the hub 0, whose row leads back, to 5's other neighbour 7, and to the rest."""
    back = 9000 if p == 300 else 2
    rng = np.random.default_rng(0)
    dst = rng.permutation(
        np.concatenate([[5] * back, [7] * 3, rng.choice([1, 2, 8, 9], 1000 if p < 1 else 70)])
    )
    w = rng.integers(0, 4, len(dst)) + (dst == 5) if weighted else np.ones(len(dst))
    graph = create(client, [*[0] * len(dst), 5, 5], [*dst, 0, 7], edge_data={"w": [*w, 1, 0]})
    options = {"p": p, "q": q, "weight_attr": "w" if weighted else None, "random_seed": 0}
    nodes, taken = graph.random_walk(np.full(40_000, 5), 2, return_e_id=True, **options)
    nodes, taken = (each[nodes[:, 1] == 0, -1] for each in (nodes, taken))
    assert np.array_equal(dst[taken], nodes)
    bias, groups = (
        w / np.where(dst == 5, p, np.where(dst == 7, 1, q)),
        dst * 4 + np.arange(len(dst)) % 2 + 2 * (w > 1),
    )
    chances = np.bincount(groups, bias / bias.sum())
    assert_follows(groups[taken][:, None], {(g,): c for g, c in enumerate(chances) if c})


def test_node2vec_does_not_read_a_hubs_row_at_each_step(cpu):
    """It would take hours."""
    star = create(cpu, np.arange(1, 200_001), np.zeros(200_000, int), undirected=True)
    walks = star.random_walk(range(1, 10_001), 80, p=0.1, q=10, random_seed=0)
    assert not walks[:, 1::2].any()
    assert 100 < (walks[:, 2::2] == walks[:, :-2:2]).sum() < 300  # 10 in 20,010 go back.


@pytest.mark.parametrize("p", [1, 0.5])
def test_many_long_walks_go_on_from_launch_to_launch(client, p):
    ring = np.arange(700)
    walks = create(client, ring, np.roll(ring, -1)).random_walk(ring, 300, p=p)
    assert np.array_equal(walks, (ring[:, None] + np.arange(301)) % 700)

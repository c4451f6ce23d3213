"""Negatives in proportion to a node column, and from given nodes."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, from_pairs
from support.oracle import assert_follows, assert_same

PULL = np.array([1, 2, 0, 4, 3, 6.0])
EDGES = [(0, 1), (3, 5), (5, 3), (4, 0)]
WEIGHTED, DRAWS = {"negative_weight_attr": "pull", "random_seed": 0}, 6000


def shares(weights):
    total = sum(weights.values())
    return {outcome: weight / total for outcome, weight in weights.items() if weight}


def negative_pairs(batch):
    return batch.n_id[batch.edge_label_index[:, batch.num_positives :]].T


@pytest.mark.parametrize("candidates", [None, [5, 1, 2, 3, 3, 0]])
@pytest.mark.parametrize("weighted", [False, True])
def test_free_pairs_are_drawn_in_proportion_to_their_ends(client, weighted, candidates):
    graph = from_pairs(client, EDGES, node_data={"pull": PULL})
    options = {"negative_candidates": candidates, "random_seed": 0} | (WEIGHTED if weighted else {})
    pull = (PULL if weighted else np.ones(6)) * np.isin(range(6), candidates or range(6))
    free = {
        (u, v): pull[u] * pull[v]
        for u, v in itertools.permutations(range(6), 2)
        if (u, v) not in EDGES
    }
    assert_follows(
        negative_pairs(graph.sample_links([0], negatives=DRAWS, **options)), shares(free)
    )

    of_first = shares({(v,): pull[v] for v in range(2, 6)})
    assert_follows(graph.negatives([0], DRAWS, **options).T, of_first)
    batch = graph.sample_links([0], negatives=DRAWS, mode="triplet", **options)
    assert_follows(batch.n_id[batch.dst_neg_index].T, of_first)

    batch = graph.sample_links([0], shared_negatives=DRAWS, mode="triplet", **options)
    every = shares({(v,): pull[v] for v in range(6)})
    assert_follows(batch.n_id[batch.shared_neg_index, None], every)


def test_light_nodes_are_told_apart_beside_a_heavy_one_that_is_linked(client):
    graph = from_pairs(client, [(0, 1)], num_nodes=4, node_data={"pull": [1, 1e30, 1, 3]})
    assert_follows(graph.negatives([0], 1000, **WEIGHTED).T, {(2,): 0.25, (3,): 0.75})


def test_only_an_end_whose_type_has_weights_or_candidates_follows_them(client):
    edges, counts = {("user", "buys", "item"): ([0], [0])}, {"user": 3, "item": 3}
    graph = create(client, edges=edges, num_nodes=counts, node_data={"item": {"pull": [0, 1, 3]}})

    def drawn(**options):
        batch = graph.sample_links([0], negatives=DRAWS, **WEIGHTED, **options)
        src, dst = batch.edge_label_index[:, 1:]
        return np.column_stack([batch["user"].n_id[src], batch["item"].n_id[dst]])

    pairs = {(u, v): 2 * v - 1 for u in range(3) for v in (1, 2)}
    assert_follows(drawn(), shares(pairs))
    assert_follows(drawn(negative_candidates=[0, 2]), shares({(u, 2): 1 for u in range(3)}))
    mask = np.array([False, True, False])
    assert_follows(drawn(negative_candidates={"user": mask}), {(1, 1): 0.25, (1, 2): 0.75})


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
def test_a_negative_is_one_that_may_be_drawn(cpu, seed, timed, filtered, weighted):
    rng = np.random.default_rng(seed)
    (src, dst), born, pull = rng.integers(0, 12, (2, 25)), *rng.integers(0, 5, (2, 12))
    graph = create(cpu, src, dst, num_nodes=12, node_data={"t": born, "pull": pull})
    candidates, source = rng.random(12) < 0.7, int(rng.integers(11))
    seen = graph.view(exclude_edges=range(8)).remove_nodes([11])
    options = {"negative_candidates": candidates, "filtered": filtered}
    options |= (WEIGHTED if weighted else {}) | (
        {"time_attr": "t", "seed_time": 3} if timed else {}
    )

    allowed = candidates & ((pull > 0) | (not weighted)) & ((born < 3) | (not timed))
    allowed[[source, 11]] = False
    if filtered or not timed or born[source] < 3:
        known = np.isin(range(25), range(25) if filtered else seen.edges())
        allowed[dst[known & (src == source)]] = False
    if allowed.any():
        assert set(seen.negatives([source], 600, **options).flat) == set(np.flatnonzero(allowed))
    else:
        with pytest.raises(graphtap.InvalidRequest, match="among the negative_candidates"):
            seen.negatives([source], 600, **options)
    cpu.delete_graph(graph.name)


def test_weights_follow_the_version(cpu):
    graph = from_pairs(cpu, [(0, 1)], num_nodes=5, node_data={"pull": [1, 1, 1, 0, 0]})
    versions = [graph, graph := graph.with_node_data({"pull": [0, 0, 0, 1, 1]})]
    versions += [graph := graph.set_node_data([2], {"pull": [1]}), graph.remove_nodes([3])]
    for options in ({"amount": 99}, {"shared_negatives": 99}):
        drawn = [set(each.negatives([0], **options, **WEIGHTED).flat) - {-1} for each in versions]
        assert drawn == [{2}, {3, 4}, {2, 3, 4}, {2, 4}]


def test_a_loader_keeps_its_candidates_and_gives_the_batches_of_single_calls(connect, cpu):
    graph = connect(cpu.url).graph(from_pairs(cpu, EDGES, node_data={"pull": PULL}).name)
    candidates, options = (
        np.array([1, 2, 3, 4, 5]),
        {"negative_weight_attr": "pull", "negatives": 3},
    )
    loader = graph.link_loader(None, [2], batch_size=3, negative_candidates=candidates, **options)
    candidates[:] = 0
    for batch in loader:
        own = {"negative_candidates": range(1, 6), "random_seed": batch.random_seed}
        assert_same(batch, graph.sample_links(batch.input_id, [2], **own, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"negative_weight_attr": "none"}, "no node column 'none'"),
        ({"negative_weight_attr": "debt"}, r"debt\[1\] is -1; a weight is finite"),
        ({"negative_weight_attr": "x"}, "one real number a row"),
        ({"negative_weight_attr": "huge"}, "more than a float64 holds"),
        ({"negative_weight_attr": "zero"}, "among the nodes with a positive 'zero'"),
        ({"negative_weight_attr": "debt", "negatives": 0}, "negative_weight_attr needs negatives"),
        ({"negative_candidates": [1], "negatives": 0}, "negative_candidates needs negatives"),
        ({"negative_candidates": [3]}, r"negative_candidates\[0\] is 3"),
        ({"negative_candidates": [[1], [2]]}, "must be a flat array"),
        ({"negative_candidates": []}, "among the negative_candidates"),
        ({"negative_candidates": {"item": [0]}}, "Name one node type"),
    ],
)
def test_bad_choices_are_refused(cpu, options, message):
    columns = {"debt": [1, -1, 1], "x": np.ones((3, 2)), "huge": [1e308] * 3, "zero": [0] * 3}
    graph = from_pairs(cpu, [(0, 1), (1, 2)], node_data=columns)
    with pytest.raises(graphtap.InvalidRequest, match=message):
        graph.sample_links([0], **{"negatives": 1} | options)


def test_a_triplet_has_no_use_for_a_choice_of_sources(cpu):
    edges = {("user", "buys", "item"): ([0], [1])}
    graph = create(cpu, edges=edges, node_data={"user": {"pull": [1]}})
    with pytest.raises(graphtap.InvalidRequest, match="no item node column 'pull'"):
        graph.sample_links([0], negatives=1, mode="triplet", **WEIGHTED)
    with pytest.raises(graphtap.InvalidRequest, match="draw only 'item'"):
        graph.negatives([0], negative_candidates={"user": [0]})

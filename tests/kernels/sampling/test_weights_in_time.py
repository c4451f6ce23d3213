"""Weighted draws from rows of which time leaves too much to copy."""

from itertools import product

import numpy as np
import pytest

from graphtap_kernels.sampling.bands import MAX_COPIED
from support import servers
from support.graphs import create
from support.oracle import assert_follows, assert_same

NOW, WINDOW, LONG, TRIALS = 100, 50, MAX_COPIED + 200, 6000
TIMED = {"weight_attr": "w", "time_attr": "t", "time_window": WINDOW, "random_seed": 0}
KINDS = {  # The weights of visible edges, and how many have each.
    "even": {0.55: 700, 0.95: 500, 0.3: 600, 0.02: 900},
    "a few heavy": {3000: 1, 1100: 2, 1900: 1, 1: LONG, 70: 20},
    "far apart": {1e300: 1, 1e100: 1, 3e-200: 300, 1e-200: LONG},
    "subnormal": {5e-324: LONG, 1.5e-323: 400, 2e-321: 3},
}


def hub_edges(kinds, unseen=0):
    """Into node 0. Edges outside the window, which are heavier, stand among the others."""
    rng, own = np.random.default_rng(0), np.random.default_rng(unseen)
    kind = rng.permutation(np.repeat([*range(len(kinds)), -1], [*kinds.values(), 300]))
    w, t = np.array([*kinds, 0.0])[kind], rng.integers(NOW - WINDOW, NOW, len(kind))
    w[kind < 0] = 10 ** own.uniform(-300, 308, 300)
    t[kind < 0] = own.choice([0, NOW - WINDOW - 1, NOW, NOW + 9], 300)
    return 1 + np.arange(len(kind)), kind, {"w": w, "t": t}


def chances_of(kinds, draws, replace):
    found = {}
    for order in product(range(len(kinds)), repeat=draws):
        left, chance = list(kinds.values()), 1.0
        for kind in order:
            masses = [w * count for w, count in zip(kinds, left, strict=True)]
            chance *= masses[kind] / sum(masses)
            left[kind] -= not replace and left[kind] > 0
        found[order] = chance
    return found


def drawn(graph, fanout, trials=TRIALS, **options):
    options |= TIMED | {"seed_time": NOW, "return_e_id": True}
    return graph.sample(np.zeros(trials, int), [fanout], **options).e_id.reshape(trials, fanout)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_draws_are_successive_at_any_ratio(client, name, replace):
    leaves, kind, columns = hub_edges(KINDS[name])
    picks = drawn(create(client, leaves, 0 * leaves, edge_data=columns), 3, replace=replace)
    assert_follows(kind[picks], chances_of(KINDS[name], 3, replace))
    assert replace or (np.diff(np.sort(picks)) > 0).all()


def test_each_edge_has_its_own_chance(cpu):
    leaves, kind, columns = hub_edges(KINDS["even"])
    picks = drawn(create(cpu, leaves, 0 * leaves, edge_data=columns), 60, replace=True)
    w = columns["w"] * (kind >= 0)
    assert_follows(picks.reshape(-1, 1), {(e,): w[e] / w.sum() for e in np.flatnonzero(w)})


def test_a_large_fanout_goes_through_many_bands(client):
    kinds = {0.25**i: 1 for i in range(500)} | {1e-310: LONG}
    leaves, kind, columns = hub_edges(kinds)
    picks = drawn(create(client, leaves, 0 * leaves, edge_data=columns), 550, trials=3)
    assert all(len(set(row)) == 550 for row in picks)
    assert (abs(kind[picks] - np.minimum(np.arange(550), 500)) < 15).all()


def test_unseen_edges_change_nothing_on_any_device(cpu, client):
    found = []
    for unseen, server in enumerate([cpu, client]):
        leaves, _, columns = hub_edges(KINDS["a few heavy"], unseen)
        found.append(drawn(create(server, leaves, 0 * leaves, edge_data=columns), 8, trials=200))
    assert np.array_equal(*found)


@pytest.mark.parametrize("name", ["even", "a few heavy"])
def test_a_hidden_link_is_as_if_it_were_not_there(client, name):
    leaves, kind, columns = hub_edges(KINDS[name])
    twins = np.append(np.flatnonzero(kind >= 0)[::20], np.flatnonzero(kind == 1)[0])
    leaves[twins], columns["t"][twins] = 1, NOW - 20
    graph = create(client, leaves, 0 * leaves, edge_data=columns)
    options = TIMED | {"seed_time": NOW, "return_e_id": True, "num_neighbors": [8]}
    batch = graph.sample_links([twins[0]] * 100, **options)
    assert len(batch.e_id) == 800
    without = graph.view(exclude_edges=twins)
    assert_same(batch, without.sample_links(pairs=[[1] * 100, [0] * 100], **options))


@pytest.mark.parametrize("types", [1, 5])
def test_a_changed_graph_draws_as_a_fresh_one(client, types):
    leaves, _, columns = hub_edges({0.7: 2 * LONG, 0.1: LONG, 900: 5})
    kinds, nodes = [("a", f"r{i}", "a") for i in range(types)], {"a": len(leaves) + 1}
    ends = leaves, (leaves % 100 == 0) * 1  # Node 1 has a short row.

    def part(rows):
        return [each[rows] for each in ends], {name: each[rows] for name, each in columns.items()}

    def load(rows):
        edges, data = (dict.fromkeys(kinds, each) for each in part(rows))
        return create(client, edges=edges, edge_data=data, num_nodes=nodes)

    def draw(graph):
        return graph.sample(("a", [0, 1, 2, 0]), [6], seed_time=NOW, return_e_id=True, **TIMED)

    draw(graph := load(slice(2 * LONG)))
    for kind in kinds:
        more, data = part(slice(2 * LONG, None))
        graph = graph.add_edges(*more, edge_data=data, edge_type=kind)
    assert_same(batch := draw(graph), draw(load(slice(None))))
    for kind in kinds:
        rows = batch[kind].edge_index[1]
        assert np.array_equal(batch["a"].n_id[rows], ends[1][batch[kind].e_id])
        assert len(rows) == 18


def test_a_hub_does_not_count_against_the_limit():
    leaves, _, columns = hub_edges(KINDS["even"])
    with servers.start(max_sampled_edges=LONG) as client:
        assert drawn(create(client, leaves, 0 * leaves, edge_data=columns), 10, 100).any()

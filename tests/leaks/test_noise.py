"""On a graph of pure noise, no simple rule tells links from negatives."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import fisher_exact, mannwhitneyu

from support.graphs import create

NODES, KIND = 40, ("n", "r", "n")
LEAST_CHANCE = 1e-4


def noise(seed, share=0.25):
    pairs = np.random.default_rng(seed).random((NODES, NODES)) < share
    return np.array(np.nonzero(pairs & ~np.eye(NODES, dtype=bool)))


def directed(seed):
    return {"edges": {KIND: noise(seed)}}


def lower_first(seed):
    src, dst = noise(seed)
    return {"edges": {KIND: (src[src < dst], dst[src < dst])}, "undirected": True}


def beside_another(seed):
    """Two node types, with a second relation that is just as random."""
    edges = {("n", "r", "m"): noise(seed), ("n", "other", "m"): noise([seed, 1], 0.4)}
    return {"edges": edges, "add_reverse": True}


def with_own_reverse(seed):
    return {"edges": {KIND: noise(seed), ("n", "back", "n"): noise(seed)[::-1]}}


def events(seed):
    """Half of the nodes have had no event by the time of an early link."""
    src, step = np.random.default_rng(seed).integers([[0], [1]], NODES, (2, 400))
    edges = {KIND: (src, (src + step) % NODES)}
    return {"edges": edges, "edge_data": {"r": {"t": np.arange(400)}}, "add_reverse": True}


def orders(seed):
    """Each order comes to be with its one link, to a user who was there before."""
    users, rows = np.random.default_rng(seed).integers(0, NODES, 100), np.arange(100)
    data = {"node_data": {"o": {"t": rows}}, "edge_data": {"r": {"t": rows}}}
    return {"edges": {("o", "r", "n"): (rows, users)}, "add_reverse": True} | data


def orders_backwards(seed):
    options = orders(seed)
    return options | {"edges": {("n", "r", "o"): options["edges"]["o", "r", "n"][::-1]}}


def keyed(seed):
    return {"edges": orders(seed)["edges"], "foreign_keys": ["r"]}


def keyed_in_time(seed):
    return orders(seed) | keyed(seed)


def links_of(batch):
    """The rows of the link's ends, then of its negative's."""
    if hasattr(batch, "src_index"):
        return [(batch.src_index[0], end[0]) for end in (batch.dst_pos_index, batch.dst_neg_index)]
    return list(map(tuple, batch.edge_label_index.T))


def rules(batch, src, dst):
    """What a model could read off one pair."""
    source, _, target = batch.edge_type
    found, met = {"order of the ends": batch[source].n_id[src] < batch[target].n_id[dst]}, {}
    for kind in batch.edge_types:
        edges = set(map(tuple, batch[kind].edge_index.T))
        if kind[2] == target:
            met[kind[1], "on"] = (src, dst) in edges
            found[kind[1], "no history"] = dst not in batch[kind].edge_index[1]
        if kind[2] == source:
            met[kind[1], "back"] = (dst, src) in edges
            found[kind[1], "new source"] = src not in batch[kind].edge_index[1]
    gaps = {
        (name, "gap"): met[name, "on"] != met[f"rev_{name}", "back"]
        for name, way in met
        if way == "on" and (f"rev_{name}", "back") in met
    }
    return found | met | gaps


GRAPHS = (
    directed,
    lower_first,
    beside_another,
    with_own_reverse,
    events,
    orders,
    keyed,
    keyed_in_time,
)
CASES = [(make, mode, "in") for make in GRAPHS for mode in ("binary", "triplet")]
CASES += [
    (directed, "binary", "out"),
    (directed, "triplet", "both"),
    (orders_backwards, "binary", "in"),
]


@pytest.mark.parametrize(("make", "mode", "direction"), CASES)
def test_no_rule_beats_chance(cpu, make, mode, direction):
    counts, total = [Counter(), Counter()], 0
    options = {"edge_type": "r", "negatives": 1, "mode": mode, "direction": direction}
    options |= (
        {"time_attr": "t"}
        if make in (events, orders, orders_backwards, keyed_in_time)
        else {"disjoint": True}
    )
    for seed in range(4):
        for batch in create(cpu, **make(seed)).link_loader(None, [-1], random_seed=seed, **options):
            total += 1
            for count, pair in zip(counts, links_of(batch), strict=True):
                count.update(rule for rule, holds in rules(batch, *pair).items() if holds)
    assert counts[0]
    chances = {
        rule: fisher_exact([[count[rule], total - count[rule]] for count in counts]).pvalue
        for rule in counts[0] | counts[1]
    }
    assert {rule: chance for rule, chance in chances.items() if chance < LEAST_CHANCE} == {}


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_held_out_links_are_drawn_as_often_as_any_other_pair(cpu, mode):
    src, dst = noise(0)
    graph, drawn = create(cpu, src, dst), np.zeros((NODES, NODES))
    train, test = graph.split_edges([0.8, 0.2], random_seed=0)
    batch = graph.view(exclude_edges=test).sample_links(
        train, negatives=30, mode=mode, random_seed=0
    )
    rows = (
        batch.edge_label_index
        if mode == "binary"
        else [batch.src_index.repeat(30), batch.dst_neg_index.ravel()]
    )
    np.add.at(drawn, tuple(batch.n_id[rows]), 1)
    is_free = ~np.eye(NODES, dtype=bool)
    is_free[src, dst] = False
    assert mannwhitneyu(drawn[src[test], dst[test]], drawn[is_free]).pvalue > LEAST_CHANCE

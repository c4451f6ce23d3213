"""On a graph of pure noise, no simple rule tells links from negatives."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import fisher_exact, mannwhitneyu

from support.effort import slow_but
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
    if hasattr(batch, "shared_neg_index"):
        others = batch.shared_neg_index[batch.shared_neg_mask[0]]
        return [(batch.src_index[0], end) for end in (batch.dst_pos_index[0], *others[:1])]
    if hasattr(batch, "src_index"):
        return [(batch.src_index[0], end[0]) for end in (batch.dst_pos_index, batch.dst_neg_index)]
    return list(map(tuple, batch.edge_label_index.T))[:2]


def rules(batch, src, dst):
    """What a model could read off one pair."""
    numbers = getattr(batch, "edge_label_type", None)
    source, relation, target = batch.edge_type if numbers is None else batch.edge_types[numbers[0]]
    found, met = {"order of the ends": batch[source].n_id[src] < batch[target].n_id[dst]}, {}
    for kind in batch.edge_types:
        edges = set(map(tuple, batch[kind].edge_index.T))
        name = kind[1].replace(relation, "r") if numbers is not None else kind[1]
        if kind[2] == target:
            met[name, "on"] = (src, dst) in edges
            found[name, "no history"] = dst not in batch[kind].edge_index[1]
        if kind[2] == source:
            met[name, "back"] = (dst, src) in edges
            found[name, "new source"] = src not in batch[kind].edge_index[1]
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


TIMED = events, orders, orders_backwards, keyed_in_time


def assert_no_rule_beats_chance(loaders, rules=rules):
    counts, total = [Counter(), Counter()], 0
    for batch in itertools.chain(*loaders):
        if len(pairs := links_of(batch)) == 2:  # A shared set may hold no negative of the link.
            total += 1
            for count, pair in zip(counts, pairs, strict=True):
                count.update(rule for rule, holds in rules(batch, *pair).items() if holds)
    assert counts[0]
    chances = {
        rule: fisher_exact([[count[rule], total - count[rule]] for count in counts]).pvalue
        for rule in counts[0] | counts[1]
    }
    assert {rule: chance for rule, chance in chances.items() if chance < LEAST_CHANCE} == {}


def loaders(client, make, seeds=4, **options):
    options = {"edge_type": "r"} | ({"time_attr": "t"} if make in TIMED else {}) | options
    return [
        create(client, **make(seed)).link_loader(None, [-1], random_seed=seed, **options)
        for seed in range(seeds)
    ]


@pytest.mark.parametrize(("make", "mode", "direction"), slow_but(CASES, *CASES[::2]))
def test_no_rule_beats_chance(cpu, make, mode, direction):
    options = {"negatives": 1, "mode": mode, "direction": direction, "disjoint": True}
    assert_no_rule_beats_chance(loaders(cpu, make, **options))


@pytest.mark.parametrize(
    ("make", "mode", "direction"), slow_but([*CASES[1:16:2], *CASES[16:18]], CASES[1], CASES[9])
)
def test_nor_with_shared_negatives(cpu, make, mode, direction):
    options = {"shared_negatives": 4, "mode": mode, "direction": direction}
    assert_no_rule_beats_chance(loaders(cpu, make, **options))


def test_nor_by_edges_to_the_other_links_of_a_batch_that_shares_them(cpu):
    def with_the_batch(batch, src, dst):
        neighbors, nodes = batch[KIND].edge_index
        count = len(set(nodes[neighbors == dst]) & set(batch.src_index[1:]))
        return {least: count >= least for least in range(1, 4)}

    options = {"shared_negatives": 4, "mode": "triplet", "batch_size": 8, "shuffle": True}
    assert_no_rule_beats_chance(loaders(cpu, directed, 12, **options), with_the_batch)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("mode", slow_but(["binary", "triplet"], "triplet"))
@pytest.mark.parametrize("choice", ["negative_weight_attr", "negative_candidates"])
def test_nor_where_links_and_negatives_favour_the_same_nodes(cpu, choice, mode, timed):
    pull = np.arange(NODES) % 2 * (np.arange(NODES) % 3 + 1 if "weight" in choice else 1)

    def popular(seed):
        ends = np.random.default_rng(seed).choice(
            NODES, (2, 300 if timed else 60), p=pull / sum(pull)
        )
        ends = ends[:, ends[0] != ends[1]]
        columns = {"edge_data": {"r": {"t": range(ends.shape[1])}}} if timed else {"coalesce": True}
        return {"edges": {KIND: ends}, "node_data": {"n": {"pull": pull}}} | columns

    options = {choice: "pull" if "weight" in choice else np.flatnonzero(pull), "disjoint": True}
    options |= {"time_attr": "t"} if timed else {}
    found = loaders(cpu, popular, 3 if timed else 10, negatives=1, mode=mode, **options)
    assert_no_rule_beats_chance(found)


@pytest.mark.parametrize(
    "options", [{"negatives": 1}, {"negatives": 1, "mode": "triplet"}, {"shared_negatives": 4}]
)
def test_nor_among_links_of_many_types(cpu, options):
    def relations(seed):
        edges = {("n", f"k{i}", "n"): noise([seed, i], 0.03 * (i + 1)) for i in range(4)}
        return {"edges": edges, "add_reverse": True}

    assert_no_rule_beats_chance(loaders(cpu, relations, 2, edge_type="*", **options))


@pytest.mark.parametrize(
    "options",
    [
        {"negatives": 30},
        {"negatives": 30, "mode": "triplet"},
        {"negatives": 30, "negative_weight_attr": "even", "negative_candidates": range(NODES)},
        {"shared_negatives": 400},
    ],
)
def test_held_out_links_are_drawn_as_often_as_any_other_pair(cpu, options):
    src, dst = noise(0)
    graph = create(cpu, src, dst, node_data={"even": np.ones(NODES)})
    train, test = graph.split_edges([0.8, 0.2], random_seed=0)
    batch = graph.view(exclude_edges=test).sample_links(train, random_seed=0, **options)
    drawn = np.zeros((NODES, NODES))
    rows = (
        batch.edge_label_index
        if "mode" not in options
        else [batch.src_index.repeat(30), batch.dst_neg_index.ravel()]
    )
    np.add.at(drawn, tuple(batch.n_id[rows]), 1)
    is_free = ~np.eye(NODES, dtype=bool)
    is_free[src, dst] = False
    assert mannwhitneyu(drawn[src[test], dst[test]], drawn[is_free]).pvalue > LEAST_CHANCE

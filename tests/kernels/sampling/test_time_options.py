"""`time_from="edge"` and `inclusive`."""

from itertools import product

import numpy as np
import pytest

import graphtap
from support.graphs import create
from support.oracle import assert_follows, candidates, check_batch
from support.typed_worlds import SHAPES, edges_in, keys_of, part, world

SEEDS, TIMES = [0, 3, 0, 7, 1], np.array([8, 5, 3, 6, 0])
COMMON = {"time_attr": "t", "return_e_id": True, "random_seed": 4}
OPTIONS = {
    "uniform": {},
    "inclusive": {"inclusive": True},
    "last": {"strategy": "last", "time_window": 5},
    "weights": {"weight_attr": "w"},
    "across": {"across_types": True, "inclusive": True},
    "capped": {"max_nodes": 9},
}


def check_trees(batch, made, seed_times, fanouts, options, is_hidden=lambda *_: False):
    node_types = batch.node_types or ["node"]
    keys = {t: keys_of(batch, t) for t in node_types}
    drawn = [(kind, *edge) for kind in made.edges for edge in edges_in(batch, kind)]
    limits = {(kind[0], src): made.columns[kind]["t"][edge] for kind, edge, src, _ in drawn}
    assert len(limits) == len(drawn)
    for node_type in node_types:
        hops = part(batch, node_type).hop
        kinds = [kind for kind in made.edges if kind[2] == node_type]
        for row, (owner, node) in enumerate(keys[node_type]):
            assert ((node_type, row) in limits) == (hops[row] > 0)
            limit = limits.get((node_type, row), seed_times[owner]) + options.get("inclusive", 0)
            start = seed_times[owner] - options.get("time_window", 99)
            for shared in [kinds] if options.get("across_types") else [[k] for k in kinds]:
                choices = {
                    (kind, edge): (owner, other)
                    for kind in shared
                    for edge, other in candidates(made.edges[kind], node, "in")
                    if start <= made.columns[kind]["t"][edge] < limit
                    and (made.columns[kind]["w"][edge] or "weight_attr" not in options)
                    and not is_hidden(kind, edge, other, node, owner)
                }
                own = {(k, e): keys[k[0]][s] for k, e, s, d in drawn if d == row and k in shared}
                assert own.items() <= choices.items()
                assert batch.truncated or len(own) == min([*fanouts, 0][hops[row]], len(choices))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_each_hop_looks_before_the_edge_that_led_to_it(client, shape, options):
    made, fanouts = world(client, shape), [2, 1, 1]
    options = COMMON | options | {"time_from": "edge"}
    for batch in made.graph.loader(
        made.seeds(SEEDS), fanouts, seed_time=TIMES, batch_size=3, **options
    ):
        check_trees(batch, made, TIMES[batch.input_id], fanouts, options)


@pytest.mark.parametrize("seed_time", [None, 9])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_a_link_stays_hidden_when_its_end_is_reached_again(client, seed_time, options):
    made, links = world(client, "ordinary"), [0, 1, 2, 3]
    (src, dst), times = made.edges[made.target], made.columns[made.target]["t"]
    options = COMMON | options | {"time_from": "edge"}
    batch = made.graph.sample_links(links, [4, 4, 4], seed_time=seed_time, **options)

    def is_hidden(_, edge, other, node, link):
        return {other, node} == {src[link], dst[link]} and times[edge] == times[link]

    check_trees(batch, made, batch.edge_label_time, [4, 4, 4], options, is_hidden)


def test_a_node_that_is_reached_at_two_times_has_two_pasts(client):
    graph = create(client, [1, 1, 2, 3], [0, 0, 1, 1], edge_data={"t": [0.9, 0.4, 0.3, 0.4]})
    batch = graph.sample([0], [-1, -1], seed_time=1, time_from="edge", **COMMON)
    assert batch.n_id.tolist() == [0, 1, 1, 2, 2, 3]
    assert batch.edge_index.tolist() == [[1, 2, 3, 4, 5], [0, 0, 1, 2, 2]]


def test_the_rows_of_one_node_draw_independently(cpu):
    graph = create(cpu, [1, 1, 2, 3, 4], [0, 0, 1, 1, 1], edge_data={"t": [5, 5, 1, 1, 1]})
    batch = graph.sample([0] * 2000, [2, 1], seed_time=9, time_from="edge", **COMMON)
    chances = dict.fromkeys(product([2, 3, 4], repeat=2), 1 / 9)
    assert_follows(batch.n_id[batch.hop == 2].reshape(-1, 2), chances)


@pytest.fixture
def shop(client):
    """Order i is at time 3 + i. Product 1 came to be together with its order."""
    edges = {("order", "of", "product"): ([0, 1, 2, 3], [0, 0, 0, 1])}
    times = {"order": {"t": [3, 4, 5, 6]}, "product": {"t": [0, 6]}}
    rows = {"of": {"t": times["order"]["t"]}}
    return create(client, edges=edges, node_data=times, edge_data=rows, foreign_keys=["of"])


def test_a_rows_own_links_lead_to_its_own_time(shop):
    def orders(seed, **options):
        return shop.sample(("order", [seed]), [-1, -1], **COMMON | options)["order"].n_id.tolist()

    assert orders(2, time_from="edge") == [2, 0, 1]
    assert orders(1, time_from="edge", seed_time=9) == [1, 0]
    assert orders(1, time_from="edge", inclusive=True) == [1, 0, 1]
    for inclusive, seed_time, products in [(False, 6, []), (True, 6, [1]), (True, 5, [])]:
        batch = shop.sample(("order", [3]), [1], inclusive=inclusive, seed_time=seed_time, **COMMON)
        assert batch["product"].n_id.tolist() == products
    early = shop.sample(("order", [1]), [1], inclusive=True, seed_time=3, **COMMON)
    assert early["product"].n_id.tolist() == []


def test_an_edge_with_no_time_hands_on_the_time_before_it(client):
    edges = {("a", "met", "a"): ([1, 3, 4], [0, 2, 2]), ("a", "kin", "a"): ([2], [1])}
    graph = create(client, edges=edges, edge_data={"met": {"t": [5, 4, 6]}})
    batch = graph.sample([0], [-1] * 3, seed_time=9, time_from="edge", static=["kin"], **COMMON)
    assert batch["a"].n_id.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("shape", SHAPES)
def test_inclusive_shows_ties(client, shape):
    graph, edges, columns = made = world(client, shape)
    batch = graph.sample(made.seeds(SEEDS), [3, 2], seed_time=TIMES, inclusive=True, **COMMON)
    check_batch(
        batch,
        edges,
        {made.target[2]: SEEDS},
        dict.fromkeys(edges, (3, 2)),
        allowed=lambda kind, edge, _, owner: columns[kind]["t"][edge] <= TIMES[owner],
        disjoint=True,
    )


@pytest.mark.parametrize(
    ("times", "seed_times", "counts"),
    [
        ([4, 5, 6], [3.9, 5.0, 5.5, np.inf, -np.inf], [0, 2, 2, 3, 0]),
        ([-(2**63), 0, 2**62], [-(2**63) + 1, 2**62 - 1, 2**63 - 1], [1, 2, 3]),
        ([-0.5, 0.0, 5.0], [-1, 0, 5], [0, 2, 3]),
        ([0.1, 0.2, 0.3], [0.2, np.nextafter(0.2, 0)], [2, 1]),
    ],
)
def test_ties_are_exact(cpu, times, seed_times, counts):
    graph = create(cpu, [1, 2, 3], [0, 0, 0], edge_data={"t": times})
    batch = graph.sample([0] * len(counts), [-1], seed_time=seed_times, inclusive=True, **COMMON)
    assert (np.bincount(batch.batch) - 1).tolist() == counts


@pytest.mark.parametrize("kind", ["directional", "induced", "bidirectional"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("link", [{"edges": [0]}, {"pairs": [[0], [1]], "seed_time": 0.7}])
def test_a_link_that_ties_with_itself_stays_hidden(client, kind, dtype, link):
    """Edge 1 is the link backwards, 2 ties with it, and 3 is its history."""
    times = np.array([0.7, 0.7, 0.7, 0.5], dtype)
    graph = create(client, [0, 1, 2, 0], [1, 0, 1, 1], edge_data={"t": times})
    options = COMMON | link | {"inclusive": True, "subgraph_type": kind}
    assert set(graph.sample_links(num_neighbors=[-1, -1], **options).e_id) == {2, 3}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inclusive": True}, "need time_attr"),
        ({"time_from": "edge"}, "need time_attr"),
        (COMMON | {"seed_time": 1, "time_from": "edge", "subgraph_type": "induced"}, "no meaning"),
    ],
)
def test_what_has_no_meaning_is_refused(cpu, options, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        world(cpu, "ordinary").graph.sample([0], [1], **options)


@pytest.mark.parametrize("inclusive", [False, True])
def test_a_window_shorter_than_a_narrow_floats_step_is_empty(client, inclusive):
    graph = create(client, [1, 2], [0, 0], edge_data={"t": np.float32([1.7e9, 1.6e9])})
    options = {"seed_time": 1.7e9 + 50, "time_window": 10, "inclusive": inclusive}
    assert graph.sample([0], [-1], time_attr="t", **options).n_id.tolist() == [0]

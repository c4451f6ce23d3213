"""Weighted, temporal and LABOR sampling, and half precision."""

from itertools import permutations

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, skewed_edges, stars
from support.oracle import ORDINARY, assert_follows, check_batch

nodes = st.integers(0, 5)
weights = st.sampled_from([0, 1e-30, 1, 3, 1e30])
records = st.lists(st.tuples(nodes, nodes, weights, st.integers(0, 5)), max_size=40)
hops = st.lists(st.sampled_from([-1, 1, 2, 3]), min_size=1, max_size=3)


@given(
    records,
    st.lists(st.tuples(nodes, st.sampled_from([0, 2, 2.5, 6])), min_size=1, max_size=9),
    hops,
    st.fixed_dictionaries(
        {"replace": st.booleans(), "direction": st.sampled_from(["in", "out", "both"])},
        optional={
            "weight_attr": st.just("w"),
            "node_weight_attr": st.just("v"),
            "time_attr": st.sampled_from(["t", "born"]),
            "expand": st.just("all"),
        },
    ),
    st.sampled_from([None, 2, 1.5]),
)
def test_weights_and_times_combine(client, edges, seeds, hops, options, window):
    src, dst, w, t = ([edge[i] for edge in edges] for i in range(4))
    v, born = [1, 0, 2, 1, 5, 1], [0.0, 2.5, 1.0, 4.0, 2.0, -1.0]
    graph = create(
        client,
        src,
        dst,
        edge_data={"w": w, "t": np.array(t, int)},
        node_data={"v": v, "born": born},
    )
    ids, times = np.array([s[0] for s in seeds]), np.array([s[1] for s in seeds])
    timed = {"seed_time": times, "time_window": window} if "time_attr" in options else {}
    for batch in graph.loader(
        ids, hops, batch_size=2, return_e_id=True, random_seed=0, **options, **timed
    ):

        def allowed(_, edge, neighbor, owner, now=times[batch.input_id]):
            when = t[edge] if options.get("time_attr") == "t" else born[neighbor]
            return (
                (not timed or now[owner] - (window or np.inf) <= when < now[owner])
                and ("weight_attr" not in options or w[edge] > 0)
                and ("node_weight_attr" not in options or v[neighbor] > 0)
            )

        own = {"node": ids[batch.input_id]}
        check_batch(
            batch,
            {ORDINARY: (src, dst)},
            own,
            {ORDINARY: hops},
            allowed=allowed,
            disjoint=bool(timed),
            **options,
        )


def many_draws(graph, fanout, trials=40_000, **options):
    batch = graph.sample(
        np.zeros(trials, int), [fanout], disjoint=True, random_seed=0, return_e_id=True, **options
    )
    return batch.e_id.reshape(trials, -1)


def successive(weights, count):
    chances = {}
    for order in permutations(np.flatnonzero(weights).tolist(), count):
        left = [sum(w for i, w in enumerate(weights) if i not in order[:n]) for n in range(count)]
        chances[order] = np.prod([weights[i] / total for i, total in zip(order, left, strict=True)])
    return chances


@pytest.mark.parametrize(
    "w", [[0.8, 0.2, 0, 0.4, 0.1, 0.4], [1, 1e200, 2, 1e100, 3, 0], [1e-40, 3e-40, 2e-40, 1, 0, 0]]
)
@pytest.mark.parametrize("timed", [False, True])
def test_weighted_draws_are_successive_at_any_ratio(client, w, timed):
    graph = stars(client, 1, 7, edge_data={"w": [*w, 1e250 * timed], "t": [3, 1, 2, 0, 1, 2, 9]})
    options = {"time_attr": "t", "seed_time": np.full(40_000, 5)} if timed else {}
    assert_follows(many_draws(graph, 3, weight_attr="w", **options), successive(w, 3))


def test_weighted_draws_with_replacement_and_by_both_weights(client):
    graph = stars(client, 1, 3, edge_data={"w": [1, 2, 3]}, node_data={"v": [9, 4, 1, 0]})
    chances = {(a, b): [4, 2][a] * [4, 2][b] / 36 for a in range(2) for b in range(2)}
    assert_follows(
        many_draws(graph, 2, replace=True, weight_attr="w", node_weight_attr="v"), chances
    )


def test_a_large_fanout_over_geometric_weights_ends(client):
    graph = stars(client, 1, 900, edge_data={"w": 0.5 ** np.arange(900)})
    picks = many_draws(graph, 800, 3, weight_attr="w")
    assert all(len(set(row)) == 800 and row.max() < 830 for row in picks)


def test_zero_weights_are_never_drawn(client):
    graph = stars(client, 1, 3, edge_data={"w": [0, 1, 0], "none": [0, 0, 0]})
    assert graph.sample([0], [2], weight_attr="w", return_e_id=True).e_id.tolist() == [1]
    assert graph.sample([0], [2], weight_attr="none", replace=True).edge_index.size == 0


def visible(graph, time, **options):
    options = {"time_attr": "t", "seed_time": [time], "return_e_id": True} | options
    return graph.sample([0], [options.pop("fanout", -1)], **options).e_id.tolist()


def test_an_edge_is_visible_only_strictly_before(client):
    graph = stars(client, 1, 4, edge_data={"t": [6, 4, 5, 3]})
    assert (visible(graph, 5), visible(graph, 3), visible(graph, 5.5)) == ([3, 1], [], [3, 1, 2])
    assert visible(graph, 6, strategy="last", fanout=2) == [2, 1]
    assert visible(graph, 6, time_window=2) == [1, 2]
    assert visible(graph, np.inf) == [3, 1, 2, 0]


def test_times_are_never_narrowed(client):
    nanoseconds = 2**60 + np.arange(3)
    assert visible(stars(client, 1, 3, edge_data={"t": nanoseconds}), nanoseconds[2]) == [0, 1]
    assert visible(
        stars(client, 1, 2, edge_data={"t": [1289241911.72836, 1289241911.72837]}), 1289241911.72837
    ) == [0]
    assert visible(stars(client, 1, 1, edge_data={"t": [2.0**60]}), 2**60 + 1) == [0]


def test_temporal_draws_are_uniform_over_the_past(client):
    graph = stars(client, 1, 6, edge_data={"t": [5, 0, 4, 1, 2, 3]})
    picks = np.sort(many_draws(graph, 2, time_attr="t", seed_time=np.full(40_000, 4)))
    assert_follows(picks, {(a, b): 1 / 6 for a, b in permutations([1, 3, 4, 5], 2) if a < b})


def test_nothing_comes_from_the_future_at_any_hop_unless_time_is_off(client):
    t = np.random.default_rng(0).random(3000)
    graph = create(client, *skewed_edges(100, 3000), edge_data={"t": t})

    def leaks(**options):
        batch = graph.sample(range(50), [3, 3, 3], edge_data=["t"], disjoint=True, **options)
        return (batch.edge_data["t"] >= t[batch.batch[batch.edge_index[1]]]).sum()

    assert leaks(time_attr="t", seed_time=t[:50]) == 0 < leaks()


def test_seeds_default_to_their_own_time_and_static_types_stay_visible(client):
    edges = {
        ("paper", "cites", "paper"): ([0, 2], [1, 1]),
        ("author", "wrote", "paper"): ([0], [1]),
    }
    graph = create(client, edges=edges, node_data={"paper": {"year": [2000, 2001, 2002]}})
    batch = graph.sample(("paper", [1]), [-1], time_attr="year", static=["wrote"])
    assert (
        batch["paper"].n_id.tolist(),
        batch["author"].n_id.tolist(),
        batch.seed_time.tolist(),
    ) == ([1, 0], [0], [2001])


@given(records, st.lists(nodes, max_size=6), hops)
def test_labor_batches_are_valid(client, edges, seeds, hops):
    ends = [edge[0] for edge in edges], [edge[1] for edge in edges]
    batch = create(client, *ends, num_nodes=6).sample(
        seeds, hops, strategy="labor", return_e_id=True, random_seed=0
    )
    check_batch(batch, {ORDINARY: ends}, {"node": seeds}, {ORDINARY: hops})


@pytest.mark.parametrize(("degree", "fanout"), [(5, 2), (40, 1)])
def test_each_labor_row_is_uniform_and_rows_agree(client, degree, fanout):
    graph = create(client, 2 + np.tile(np.arange(degree), 2), np.arange(2).repeat(degree))
    batches = list(
        graph.loader([0, 1] * 4000, [fanout], batch_size=2, strategy="labor", random_seed=0)
    )
    assert {len(batch.n_id) for batch in batches} == {2 + fanout}
    subsets = [s for s in permutations(range(2, 2 + degree), fanout) if list(s) == sorted(s)]
    assert_follows(
        np.sort([batch.n_id[2:] for batch in batches]), dict.fromkeys(subsets, 1 / len(subsets))
    )


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_conversions_round_as_numpy_does(client, half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    bits = np.random.default_rng(0).integers(0, 2**32, 2**16, np.uint32)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        x = np.column_stack([wide, (wide + np.roll(wide, 1)) / 2, bits.view(np.float32)])
        graph = create(client, [], [], node_data={"x": x, "h": every, "y": bits})
        batch = graph.sample(None, [], node_data=["x", "y"], dtype=half)
        assert (batch.node_data["x"].dtype, batch.node_data["y"].dtype) == (half, np.uint32)
        np.testing.assert_array_equal(
            batch.node_data["x"].astype("f4"), x.astype(half).astype("f4")
        )
    np.testing.assert_array_equal(graph.take("h", dtype="float64"), wide)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weight_attr": "negative"}, r"negative\[1\] is -1"),
        ({"weight_attr": "nan"}, r"nan\[0\] is nan"),
        ({"weight_attr": "text"}, "holds text"),
        ({"weight_attr": "absent"}, "no edge column 'absent'"),
        ({"time_attr": "nan", "seed_time": [1]}, r"nan\[0\] is missing"),
        ({"time_attr": "t"}, "give seed_time"),
        ({"time_attr": "t", "seed_time": [np.nan]}, r"seed_time\[0\] is missing"),
        ({"time_attr": "t", "seed_time": [1, 2]}, "2 times for 1 seeds"),
        ({"seed_time": [1]}, "need time_attr"),
        ({"strategy": "last"}, "needs time_attr"),
        ({"strategy": "labor", "replace": True}, "'labor' has no meaning with replace"),
    ],
)
def test_bad_options_name_their_cause(cpu, options, cause):
    columns = {"negative": [1, -1], "nan": [np.nan, 1], "text": ["a", "b"], "t": [0, 1]}
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        stars(cpu, 1, 2, edge_data=columns).sample([0], [1], **options)


def test_typed_mistakes_name_their_cause(cpu):
    graph = create(cpu, edges={("paper", "by", "author"): ([0], [0])})
    for seeds, fanouts, cause in [
        (("paper", [0]), [1], "No edge type leads into paper"),
        (("venue", [0]), [1], "got 'venue'"),
        (("author", [0]), {"cites": [1]}, "no edge type 'cites'"),
    ]:
        with pytest.raises(graphtap.InvalidRequest, match=cause):
            graph.sample(seeds, fanouts)

"""Views of the edges before a time."""

from datetime import UTC, date, datetime, timedelta

import httpx
import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support.graphs import create, from_pairs, stars
from support.oracle import assert_same

KINDS = [("a", "r", "b"), ("b", "s", "b")]


@given(
    st.integers(0, 10**6),
    st.sampled_from(["edges", "nodes", "both"]),
    st.sampled_from([np.int64, np.float32]),
    st.booleans(),
)
def test_it_equals_a_view_without_the_later_edges(client, seed, dated, dtype, undirected):
    rng = np.random.default_rng(seed)
    edges = {kind: rng.integers(0, 6, (2, 20)) for kind in KINDS}
    when = {kind: rng.integers(0, 8, 20) * (dated != "nodes") for kind in KINDS}
    born = {name: rng.integers(0, 7, 6) * (dated != "edges") for name in "ab"}
    data = {
        f"{on[:-1]}_data": {owner: {"t": times.astype(dtype)} for owner, times in own.items()}
        for on, own in (("edges", when), ("nodes", born))
        if dated in (on, "both")
    }
    counts = {"a": 6, "b": 6}
    graph = create(
        client, edges=edges, num_nodes=counts, add_reverse=True, undirected=undirected, **data
    )
    graph = graph.remove_edges([1], edge_type="r") if seed % 2 else graph
    late = {
        kind: np.maximum.reduce([when[kind], born[kind[0]][src], born[kind[2]][dst]]) >= 5
        for kind, (src, dst) in edges.items()
    }
    held = {KINDS[0]: [3, 4]}
    expected = graph.view(exclude_edges=late).view(exclude_edges=held)
    for view in (
        graph.view(before=5, time_attr="t", exclude_edges=held),
        graph.view(before=4.5, time_attr="t")
        .view(exclude_edges=held)
        .view(before=7, time_attr="t"),
        graph.view(exclude_edges=held).view(before=7, time_attr="t").view(before=5, time_attr="t"),
    ):
        assert view.num_edges == expected.num_edges
        for name in graph.schema.edges:
            np.testing.assert_equal(*(g.edges(edge_type=name) for g in (view, expected)))
        options = {"return_e_id": True, "random_seed": 0}
        existing = "b", np.flatnonzero(born["b"] < 5)
        assert_same(
            view.sample("b", [2, 2], **options), expected.sample(existing, [2, 2], **options)
        )
    client.delete_graph(graph.name)


def test_dates(cpu):
    days = np.array(["2024-01-01", "2024-02-01", "2024-03-01"], "M8[D]")
    graph = stars(cpu, 1, 3, edge_data={"t": days})
    moment = datetime(2024, 2, 1, tzinfo=UTC)
    for before in (days[1], date(2024, 2, 1), moment, moment.timestamp(), [moment]):
        assert graph.view(before=before, time_attr="t").edges().tolist() == [0]
    assert graph.view(before=moment + timedelta(seconds=0.5), time_attr="t").num_edges == 2
    body = {"before": [{"time": ["2024-02-02"], "time_attr": "t"}]}
    assert httpx.post(f"{cpu.url}/v1/graphs/{graph.name}/view", json=body).json()["num_edges"] == 2
    for before, message in (
        (moment.timestamp() * 1000, "Is it in milliseconds"),
        (20240201, "holds Unix seconds"),
        (timedelta(days=1), "before is a duration"),
        (days, "one time, got 3"),
        (np.nan, "missing"),
    ):
        with pytest.raises(graphtap.InvalidRequest, match=message):
            graph.view(before=before, time_attr="t")


def test_a_lost_view_is_made_again_from_its_time_alone(connect, cpu):
    graph = connect(cpu.url).graph(stars(cpu, 1, 20, edge_data={"t": np.arange(20)}).name)
    views = [graph.view(before=t, time_attr="t", exclude_edges=[0]) for t in range(1, 21)]
    assert [view.degrees([0]).item() for view in views] == list(range(20))


def test_it_follows_changes(cpu):
    graph = stars(cpu, 1, 4, edge_data={"t": np.arange(4)}).view(before=2, time_attr="t")
    graph = graph.add_edges([1, 2], [3, 4], edge_data={"t": [1, 2]}).with_node_data({"x": range(5)})
    assert graph.edges().tolist() == [0, 1, 4]
    graph = graph.set_edge_data([0, 3], {"t": [9, 0]}).remove_edges([1])
    assert graph.edges().tolist() == [3, 4]


def test_a_held_out_edges_twin_stays_out_but_later_ones_are_not_listed(cpu):
    ends, columns = np.array([range(6), range(6)]), {"t": np.arange(6)}
    edges = {("a", "r", "b"): ends, ("b", "rev_r", "a"): ends}
    graph = create(cpu, edges=edges, edge_data={"r": columns, "rev_r": columns})
    view = graph.view(before=3, time_attr="t", exclude_edges={"r": [0]})
    view = view.remove_edges([0], edge_type="r")
    assert view.edges(edge_type="rev_r").tolist() == [1, 2]
    assert view.set_edge_data([5], {"t": [0]}, edge_type="rev_r").num_edges == 5


def test_negatives_come_from_the_nodes_that_exist_by_then(client):
    graph = from_pairs(client, [(0, 1), (0, 4)], node_data={"t": [1, 1, 2, 3, 3]})
    view = graph.view(before=3, time_attr="t")
    for options in ({"amount": 50}, {"shared_negatives": 50}, {"negative_candidates": [2, 3]}):
        assert set(view.negatives([0], random_seed=0, **options).flat) - {-1} == {2}
    assert set(view.negatives([0], 50, time_attr="t", seed_time=9).flat) == {2}
    assert set(view.sample_links(None, [-1], negatives=50).n_id) == {0, 1, 2}
    assert set(graph.view(exclude_edges=[1]).negatives([0], 99).flat) == {2, 3, 4}


def test_a_type_with_no_time_must_be_named_as_static(cpu):
    edges = {("a", "r", "a"): ([0, 1], [1, 2]), ("a", "s", "a"): ([0], [2])}
    graph = create(cpu, edges=edges, edge_data={"r": {"t": [1, 5]}})
    with pytest.raises(graphtap.InvalidRequest, match=r"pass static=\['a:s:a'\]"):
        graph.view(before=3, time_attr="t")
    assert graph.view(before=3, time_attr="t", static=["s"]).num_edges == 2
    for options, message in (
        ({}, "Give exclude_edges, or before"),
        ({"before": 3}, "both before and time_attr"),
        ({"time_attr": "t", "exclude_edges": {"r": [0]}}, "both before and time_attr"),
        ({"before": 3, "time_attr": "when"}, "no time column 'when'"),
        ({"before": date(2024, 1, 1), "time_attr": "t", "static": ["s"]}, "plain numbers"),
    ):
        with pytest.raises(graphtap.InvalidRequest, match=message):
            graph.view(**options)


def test_a_later_node_is_in_a_batch_only_if_it_is_named(cpu):
    columns = {"t": [1, 5, 1], "y": [7, 8, 9], "kept": [1, 1, 0]}
    graph = from_pairs(cpu, [(0, 2), (1, 2), (2, 1)], node_data=columns)
    past = graph.view(before=3, time_attr="t")
    batches = list(past.loader(None, [-1, -1], batch_size=1, shuffle=False, seed_data=["y"]))
    assert [batch.n_id.tolist() for batch in batches] == [[0], [2, 0]]
    assert [batch.seed_data["y"].tolist() for batch in batches] == [[7], [9]]
    assert [batch.input_id.tolist() for batch in batches] == [[0], [2]]
    assert past.nodes({"kept": 1}).tolist() == [0]
    for named in ([1], np.array([False, True, False])):
        assert past.sample(named, [-1]).n_id.tolist() == [1]


def test_an_export_has_the_later_nodes_whether_or_not_one_was_removed(cpu, tmp_path):
    graph = from_pairs(cpu, [(0, 2), (1, 2)], node_data={"t": [1, 5, 1, 1]})
    for version, kept in (graph, [0, 1, 2, 3]), (graph.remove_nodes([3]), [0, 1, 2]):
        folder = version.view(before=3, time_attr="t").export(tmp_path / str(len(kept))).parent
        assert pandas.read_parquet(folder / "nodes.parquet")["id"].tolist() == kept
        assert pandas.read_parquet(folder / "edges.parquet")["source"].tolist() == [0]

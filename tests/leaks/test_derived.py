"""A propagated column is read only by requests that may see every edge that it came from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support import servers
from support.effort import examples
from support.graphs import create, from_pairs

NODES = 5
SRC, DST = np.array([[0, 1, 2, 3, 4, 0], [1, 2, 3, 4, 0, 2]])
COLUMNS = {"node_data": {"x": np.arange(1.0, 6)}, "edge_data": {"t": np.arange(6)}}
WITHOUT_ROWS = {
    "seeds": SRC,
    "num_neighbors": [1],
    "node_data": ["x_1"],
    "without_rows": {"node": ["x_1"]},
}
READS = {
    "take": lambda g: g.take("x_1"),
    "node_data": lambda g: g.sample([0], [1], node_data=["x_1"]),
    "seed_data": lambda g: g.sample([0], [1], seed_data=["x_1"]),
    "pre_aggregate": lambda g: g.sample([0], [1], pre_aggregate=["x_1"]),
    "weights": lambda g: g.sample([0], [1], node_weight_attr="x_1"),
    "subgraph": lambda g: g.subgraph([0], node_data=["x_1"]),
    "saint": lambda g: list(g.saint_loader(budget=1, node_data=["x_1"])),
    "row cache": lambda g: g._run(g._send("sample", WITHOUT_ROWS)),
    "where": lambda g: g.nodes({"x_1": 1.0}),
    "readout": lambda g: g.readout("x_1", "sum"),
    "readout's weights": lambda g: g.readout("x", "sum", weight_attr="x_1"),
    "segments": lambda g: g.segment_reduce("x_1", [0], [0], "sum"),
    "propagate": lambda g: g.propagate("x_1", 1),
}


def is_refused(read, cause="was computed from"):
    try:
        read()
    except graphtap.InvalidRequest as error:
        assert cause in str(error)  # noqa: PT017
        return True
    return False


def can_take(graph, name="x_1"):
    return not is_refused(lambda: graph.take(name))


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_no_call_reads_it_under_a_narrower_view(client, read):
    graph = create(client, SRC, DST, **COLUMNS).view(exclude_edges=[0]).propagate("x", 1)
    narrower = graph.view(exclude_edges=[1])
    assert is_refused(lambda: read(narrower), "this view holds out")
    assert narrower.take("x").tolist() == [1, 2, 3, 4, 5]
    assert not is_refused(lambda: read(graph))


edge_sets = st.sets(st.integers(0, 19), max_size=4)


@examples(30)
@given(
    st.lists(st.tuples(*[st.integers(0, NODES - 1)] * 2), min_size=24, max_size=24),
    edge_sets,
    edge_sets,
    st.integers(0, 23),
    st.booleans(),
    st.booleans(),
)
def test_it_is_refused_just_when_it_has_read_a_secret(
    cpu, pairs, first, later, link, undirected, removes
):
    graph = from_pairs(cpu, pairs[:20], node_data=COLUMNS["node_data"], undirected=undirected)
    ends = set(pairs[link])
    if link % 2:
        first |= {i for i in range(20) if set(pairs[i]) == ends}
    view = graph.view(exclude_edges=sorted(first)).propagate("x", 1)
    read = set(view.edges().tolist())
    graph = cpu.graph(graph.name).add_edges(*np.transpose(pairs[20:]))
    is_between = any(set(pairs[i]) == ends for i in read)
    options = {"num_neighbors": [1], "node_data": ["x_1"]}
    for links in ({"edges": [link]}, {"pairs": np.transpose([pairs[link]])}):
        assert is_refused(lambda: graph.sample_links(**links, **options)) == is_between  # noqa: B023
        assert graph.sample_links(**links, **options, hide_targets=False).node_data["x_1"].size
    later = sorted({*sorted(later)[:1], *sorted(first)[:2], 21})
    graph = graph.remove_edges(later) if removes else graph.view(exclude_edges=later)
    assert can_take(graph) == (read <= set(graph.edges().tolist()))


def test_it_is_refused_under_a_time_limit(cpu):
    graph, timed = create(cpu, SRC, DST, **COLUMNS).propagate("x", 1), {"time_attr": "t"}
    assert is_refused(lambda: graph.sample([0], [1], node_data=["x_1"], seed_time=9, **timed))
    assert is_refused(lambda: graph.sample_links([0], [1], node_data=["x_1"], **timed), "time_attr")
    assert graph.sample([0], [1], node_data=["x"], seed_time=9, **timed).n_id.tolist() == [0, 4]


def test_a_view_of_the_past_reads_only_what_came_from_its_past(cpu):
    graph = create(cpu, SRC, DST, **COLUMNS).view(before=4, time_attr="t").propagate("x", 1, "sum")
    assert graph.take("x_1").tolist() == [1, 3, 5, 7, 9]
    assert not can_take(graph.view(before=3, time_attr="t"))
    options = {"negatives": 1, "negative_weight_attr": "x_1", "hide_targets": False}
    assert is_refused(lambda: graph.view(exclude_edges=[0]).sample_links([1], **options))


def test_reverses_and_columns_of_columns_count_too(cpu):
    edges = {("n", "a", "n"): (SRC, DST), ("n", "b", "n"): (SRC, SRC)}
    graph = create(cpu, edges=edges, node_data={"n": COLUMNS["node_data"]}, add_reverse=True)
    graph = graph.propagate("x", 1, edge_type="rev_a").propagate("x_1", 1, edge_type="b")
    views = [graph.view(exclude_edges={kind: [0]}) for kind in "ab"]
    found = [can_take(view, name) for view in views for name in ("x_1", "x_1_1")]
    assert found == [False, False, True, False]
    assert is_refused(lambda: graph.sample_links([0], edge_type="a", node_data=["x_1_1"]))


def test_the_record_stays_with_the_column_until_that_is_replaced(cpu):
    graph = create(cpu, SRC, DST, **COLUMNS).propagate("x", 2)
    graph = graph.set_node_data([0], {"x_1": [0.0]}).with_node_data({"x_2": graph.take("x_2")})
    view = graph.view(exclude_edges=[0])
    assert (can_take(view), can_take(view, "x_2")) == (False, True)
    columns = graph.schema.nodes["node"].columns
    assert [name for name in columns if columns[name].derived] == ["x_1"]
    assert can_take(view.propagate("x", 1))


def test_an_export_leaves_it_out(cpu, tmp_path):
    graph = create(cpu, SRC, DST, **COLUMNS).propagate("x", 1).view(exclude_edges=[0])
    loaded = cpu.load_graph(servers.fresh_name(), graph.export(tmp_path / "out"))
    assert list(loaded.schema.nodes["node"].columns) == ["x"]


def test_a_purge_does_not_leave_what_was_removed_in_it(cpu):
    graph = create(cpu, SRC, DST, **COLUMNS).propagate("x", 1).remove_nodes([0])
    with pytest.raises(graphtap.Conflict, match="x_1"):
        cpu.purge(graph.name)
    graph.propagate("x", 1, "sum")
    cpu.purge(graph.name)
    assert cpu.graph(graph.name).take("x_1").tolist() == [0, 2, 5, 7, 9]


def test_a_purge_does_not_leave_it_under_a_tag(cpu):
    graph = create(cpu, SRC, DST, **COLUMNS).propagate("x", 1).remove_nodes([0])
    graph.tag("stale")
    graph.propagate("x", 1).tag("fresh")
    with pytest.raises(graphtap.Conflict, match=r"tagged stale\."):
        cpu.purge(graph.name)
    cpu.untag(graph.name, "stale")
    cpu.purge(graph.name)
    assert can_take(cpu.graph(graph.name, version="fresh"))


def test_the_record_outlasts_checkpoints_restores_and_restarts_and_reaches_replicas(tmp_path):
    def check(client):
        graph = client.graph("kept")
        views = [graph.view(exclude_edges=[edge]) for edge in (0, 1)]
        assert list(map(can_take, [graph, *views])) == [True, True, False]

    with servers.start(data_dir=tmp_path) as one, servers.start(data_dir=tmp_path) as replica:
        graph = one.create_graph("kept", SRC, DST, **COLUMNS)
        graph = graph.view(exclude_edges=[0]).propagate("x", 1)
        check(replica)
        graph = graph.add_edges([1], [1], edge_data={"t": [9]}).with_node_data({"y": SRC[:5]})
        graph.add_edges([2], [2], edge_data={"t": [9]}).tag("changed")
        one.graph("kept").propagate("x", 1)
        one.restore("kept", "changed")
        check(one)
        check(replica)
    with servers.start(data_dir=tmp_path) as restarted:
        check(restarted)


def test_pygs_feature_store_lists_it_only_by_name(cpu):
    pytest.importorskip("torch_geometric")
    from graphtap.pyg import FeatureStore

    graph = create(cpu, SRC, DST, **COLUMNS).propagate("x", 1)
    stores = FeatureStore(graph), FeatureStore(graph, ["x_1"])
    assert [[a.attr_name for a in each.get_all_tensor_attrs()] for each in stores] == [
        ["x"],
        ["x_1"],
    ]

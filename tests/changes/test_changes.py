"""What each change does, and what is refused."""

from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pandas as pd
import pytest

import graphtap
from support.cli import run
from support.servers import fresh_name
from support.tables import values

VIEWS = "customer", "views", "product"
DAY = datetime(2027, 1, 1, tzinfo=UTC)


def shop(client):
    return client.create_graph(
        fresh_name(),
        edges={VIEWS: ([0, 1, 1], [0, 0, 1])},
        keys={"customer": ["ann", "bob"], "product": [70, 80]},
        node_data={"customer": {"tier": ["free", "paid"], "x": np.eye(2, dtype=np.float32)}},
        edge_data={VIEWS: {"at": [DAY + timedelta(days) for days in range(3)]}},
        add_reverse=True,
    )


def pairs(graph, edge_type="views"):
    src, _, dst = graph.full_type("edges", edge_type).split(":")
    ends = zip(graph.edge_ends(edge_type=edge_type), (src, dst), strict=True)
    return list(zip(*(graph.keys(ids, type=t) for ids, t in ends), strict=True))


def texts(graph, name="tier", kind="customer"):
    return values(graph, name, "nodes", kind)


def test_several_changes_make_one_version_and_everything_follows(client):
    first = shop(client)
    rows = np.ones((1, 2))
    with first.changes() as change:
        change.add_nodes(keys=["cy"], node_type="customer", node_data={"tier": ["gold"], "x": rows})
        rows[:] = 9
        change.add_nodes(keys=[90], node_type="product")
        when = {"at": [DAY + timedelta(5, 0.5)]}
        change.add_edges(["cy"], [90], edge_type="views", by_key=True, edge_data=when)
    graph = change.graph
    assert [each.version for each in client.history(graph.name)] == [graph.version, first.version]
    assert pairs(graph) == [("ann", 70), ("bob", 70), ("bob", 80), ("cy", 90)]
    assert pairs(graph, "rev_views") == [pair[::-1] for pair in pairs(graph)]
    assert texts(graph) == ["free", "paid", "gold"]
    assert graph.take("x", [2], type="customer").tolist() == [[1, 1]]
    times = graph.take("at", on="edges", type="rev_views") - DAY.timestamp()
    assert times.tolist() == [0, 86400, 2 * 86400, 5 * 86400 + 0.5]
    assert graph.nodes({"tier": "gold"}, type="customer").tolist() == [2]
    assert (len(pairs(first)), texts(first)) == (3, ["free", "paid"])


def test_a_removed_node_is_nowhere_and_its_key_may_return(client):
    graph = shop(client).remove_nodes(["bob"], node_type="customer", by_key=True)
    assert pairs(graph) == [("ann", 70)]
    assert (graph.keys(type="customer"), texts(graph)) == (["ann", None], ["free", None])
    assert graph.sample("customer", [1])["customer"].n_id.tolist() == [0]
    assert graph.sample(("customer", [True, True]), [1])["customer"].batch_size == 1
    assert graph.readout("x", "sum", type="customer").tolist() == [[1, 0]]
    assert (graph.summary().isolated, graph.num_edges) == (1, 2)
    for call in [
        lambda: graph.sample(("customer", [1]), [1]),
        lambda: graph.take("x", [1], type="customer"),
        lambda: graph.segment_reduce("x", [1], [0], "sum", type="customer"),
        lambda: graph.sample_links([2], [1], edge_type="rev_views"),
        lambda: graph.add_edges([1], [0], edge_type="views", edge_data={"at": [DAY]}),
        lambda: graph.remove_edges([1], edge_type="views"),
    ]:
        with pytest.raises(graphtap.InvalidRequest, match="has been removed"):
            call()
    with pytest.raises(graphtap.InvalidRequest, match="no customer key 'bob'"):
        graph.ids(["bob"], type="customer")
    again = graph.add_nodes(keys=["bob"], node_type="customer", allow_missing=True)
    assert again.ids(["bob", "ann"], type="customer").tolist() == [2, 0]
    assert np.isnan(again.take("x", [2], type="customer")).all()


@pytest.mark.parametrize("as_key", [int, str])
def test_keys_that_come_and_go(cpu, as_key):
    rng, ids = np.random.default_rng(0), {as_key(7): 0}
    graph = cpu.create_graph(fresh_name(), [], [], keys=list(ids))
    for _ in range(40):
        keys = list(map(as_key, rng.choice(60, rng.integers(1, 12), False)))
        old, new = [k for k in keys if k in ids], [k for k in keys if k not in ids]
        ids = {k: i for k, i in ids.items() if k not in old}
        ids |= {key: graph.num_nodes + i for i, key in enumerate(new)}
        graph = graph.remove_nodes(old, by_key=True).add_nodes(keys=new)
        assert graph.ids(list(ids)).tolist() == list(ids.values())
        assert graph.keys(list(ids.values())) == list(ids)


def test_a_new_column_is_written_in_pieces(client):
    graph, rows = client.create_graph(fresh_name(), [0], [499]), np.arange(1000.0).reshape(-1, 2)
    expected = np.zeros_like(rows)
    for piece in np.random.default_rng(0).permutation(500).reshape(20, -1):
        graph, expected[piece] = graph.set_node_data(piece, {"h": rows[piece]}), rows[piece]
        assert np.array_equal(graph.take("h", dtype="float32"), expected)
    graph = graph.set_node_data([1], {"word": ["one"], "day": [DAY]})
    assert graph.take("word", [0, 1]).tolist() == [-1, 0]
    assert np.isnan(graph.take("day", [0, 1])).tolist() == [True, False]


def test_expiry_takes_edges_unless_nodes_are_named(cpu):
    graph = shop(cpu).set_node_data([0, 1], {"at": [DAY, DAY + timedelta(9)]}, node_type="customer")
    graph = graph.expire(before=DAY + timedelta(1), time_attr="at")
    assert (pairs(graph), graph.keys(type="customer")) == (
        [("bob", 70), ("bob", 80)],
        ["ann", "bob"],
    )
    graph = graph.expire(before=DAY + timedelta(2), time_attr="at", node_type="customer")
    assert (len(pairs(graph)), graph.keys(type="customer")) == (2, [None, "bob"])


def test_a_bad_value_stops_mattering_once_it_is_gone(cpu):
    graph = cpu.create_graph(fresh_name(), [1], [0], edge_data={"w": [1.0]})
    uses = {"weight_attr": "w"}, {"time_attr": "w", "seed_time": 5}
    for options in uses:
        graph.sample([0], [1], **options)
    bad = graph.add_edges([0, 0], [0, 0], edge_data={"w": [np.nan, np.nan]})
    mended = bad.remove_edges([1]).set_edge_data([2], {"w": [2]})
    for options in uses:
        with pytest.raises(graphtap.InvalidRequest, match=r"w\[1\] is"):
            bad.sample([0], [1], **options)
        assert sorted(mended.sample([0], [2], return_e_id=True, **options).e_id) == [0, 2]


ROW = {"tier": ["free"], "x": [[1, 2]]}
CUSTOMER = {"node_type": "customer"}
EDGE = {"edge_type": "views", "edge_data": {"at": [DAY]}}
REFUSED = {
    "ids run from 0 to 1": lambda c: c.add_edges([0], [2], **EDGE),
    "no product key 5": lambda c: c.add_edges(["ann"], [5], by_key=True, **EDGE),
    "pass by_key=True": lambda c: c.add_edges(["ann"], [70], **EDGE),
    "Lengths must be equal": lambda c: c.add_edges([0], [0, 1], **EDGE),
    r"lacks \['at'\]": lambda c: c.add_edges([0], [0], edge_type="views"),
    "follows it": lambda c: c.add_edges([0], [0], **EDGE | {"edge_type": "rev_views"}),
    "no edge type 'buys'": lambda c: c.add_edges([0], [0], edge_type="buys"),
    "Unix seconds": lambda c: c.add_edges([0], [0], edge_type="views", edge_data={"at": [2e12]}),
    "no node column 'y'": lambda c: c.add_nodes(keys=["z"], node_data=ROW | {"y": [1]}, **CUSTOMER),
    "'ann' is taken": lambda c: c.add_nodes(keys=["ann"], node_data=ROW, **CUSTOMER),
    "distinct": lambda c: c.add_nodes(keys=[5, 5], node_type="product"),
    "'z' cannot be one": lambda c: c.add_nodes(keys=["z"], node_type="product"),
    "has a key": lambda c: c.add_nodes(1, node_type="product"),
    r"shape \(3,\)": lambda c: c.set_node_data([0], {"x": [[1, 2, 3]]}, **CUSTOMER),
    "float32 cannot": lambda c: c.set_node_data([0], {"x": [[1e300, 0]]}, **CUSTOMER),
    "16777217, which": lambda c: c.set_node_data([0], {"x": [[2**24 + 1, 0]]}, **CUSTOMER),
    "column holds text": lambda c: c.set_node_data([0], {"tier": [1]}, **CUSTOMER),
    "1 rows for 2 nodes": lambda c: c.set_node_data([0, 1], ROW, **CUSTOMER),
    "given twice": lambda c: c.set_node_data([0, 0], {"y": [1, 2]}, **CUSTOMER),
    "ids is None": lambda c: c.remove_edges(None, edge_type="views"),
    "in milliseconds": lambda c: c.expire(before=DAY.timestamp() * 1000, time_attr="at"),
    "is a duration": lambda c: c.expire(before=timedelta(30), time_attr="at"),
    "before has 20270102": lambda c: c.expire(before=20270102, time_attr="at"),
    "has 2027, but": lambda c: c.set_edge_data([0], {"at": [2027]}, edge_type="views"),
    "mask has an index": lambda c: c.remove_nodes(pd.Series([True, False], [1, 0]), **CUSTOMER),
    "no node column 'teir'": lambda c: c.add_nodes(
        keys=["ann"], node_data={"teir": ["gold"]}, if_exists="update", **CUSTOMER
    ),
    "no node or edge column": lambda c: c.expire(before=0, time_attr="when"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_change_is_refused_whole(cpu, cause):
    def attempt():
        with graph.changes() as change:
            change.add_edges([0], [1], **EDGE)
            REFUSED[cause](change)

    graph = shop(cpu).add_edges([1], [1], **EDGE)
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        attempt()
    assert cpu.graph(graph.name).version == graph.version
    assert pairs(graph.add_edges([0], [0], **EDGE))[3:] == [("bob", 80), ("ann", 70)]


@pytest.mark.parametrize("never", [9_999_999_999, 2**32 - 1, 253_402_300_799, 10**15, 2**62])
def test_milliseconds_do_not_go_into_seconds_that_have_a_time_for_never(cpu, never):
    times = {"t": [1_600_000_000, 1_700_000_000, never]}
    graph = cpu.create_graph(fresh_name(), [0, 0, 0], [1, 1, 1], edge_data=times)
    with pytest.raises(graphtap.InvalidRequest, match="'t' holds Unix seconds"):
        graph.add_edges([0], [1], edge_data={"t": [1_700_000_000_000]})


def test_milliseconds_do_not_go_into_seconds_that_are_rows_of_one(cpu):
    now = int(DAY.timestamp())
    graph = cpu.create_graph(fresh_name(), [0], [1], edge_data={"t": [[now]]})
    with pytest.raises(graphtap.InvalidRequest, match="'t' holds Unix seconds"):
        graph.add_edges([0], [1], edge_data={"t": [[now * 1000]]})
    assert graph.add_edges([0], [1], edge_data={"t": [[now + 1]]}).num_edges == 2


def test_milliseconds_do_not_go_into_a_column_of_seconds(cpu):
    now = int(DAY.timestamp())
    graph = cpu.create_graph(fresh_name(), [0], [1], edge_data={"t": [now], "cents": [5]})
    with pytest.raises(graphtap.InvalidRequest, match="'t' holds Unix seconds"):
        graph.add_edges([0], [1], edge_data={"t": [now * 1000], "cents": [5]})
    with pytest.raises(graphtap.InvalidRequest, match=f"has {now * 1000}, but"):
        graph.add_edges([0, 0], [1, 1], edge_data={"t": [2**63 - 1, now * 1000], "cents": [5, 5]})
    assert graph.add_edges([0], [1], edge_data={"t": [0], "cents": [now * 1000]}).num_edges == 2


@pytest.mark.parametrize(
    ("factor", "unit"), [(10**3, "milliseconds"), (10**6, "microseconds"), (10**9, "nanoseconds")]
)
def test_another_unit_does_not_go_into_a_column_that_is_named_for_times(cpu, factor, unit):
    def add(**own):
        return graph.add_edges([0], [0], edge_data={n: [late * factor] for n in names} | own)

    names, late = ["t", "created_at", "eventtime", "epoch_ms", "bytes", "stats"], 1_800_000_000
    graph = cpu.create_graph(
        fresh_name(), [1], [0], edge_data={name: [1_700_000_000 * factor] for name in names}
    )
    for other in {1, 10**3, 10**6, 10**9} - {factor}:
        for own in *({n: [late * other]} for n in names[:4]), {"t": [float(late * other)]}:
            with pytest.raises(graphtap.InvalidRequest, match=f"holds Unix {unit}"):
                add(**own)
        with pytest.raises(graphtap.InvalidRequest, match=f"holds Unix {unit}"):
            graph.expire(before=late * other, time_attr="t")
    assert add(bytes=[late], stats=[late], created_at=[0]).num_edges == 2


@pytest.mark.parametrize(
    ("name", "known", "new"),
    [
        ("cpu_time_ns", [0, 40_000, 2 * 10**9], 15 * 10**11),
        ("cpu_time_ns", [2 * 10**11, 3 * 10**11, 5 * 10**11], 4 * 10**8),
        ("account", [1_234_567_890, 5_000_000_000, 9_000_000_000], 1_234_567_890_123),
        ("bytes", [0, 7 * 10**8, 3 * 10**9], 12 * 10**11),
        ("runtime", [9 * 10**11, 12 * 10**11, 2 * 10**12], 10**9),
        ("created_by", [12, 5000, 9 * 10**8], 7 * 10**17),
    ],
)
def test_durations_and_ids_are_not_taken_for_dates(cpu, name, known, new):
    graph = cpu.create_graph(fresh_name(), [0, 0, 0], [1, 1, 1], edge_data={name: known})
    graph = graph.add_edges([0], [1], edge_data={name: [new]})
    assert graph.take(name, on="edges").tolist() == [*known, new]


@pytest.mark.parametrize("nothing", [[None], [np.nan], pd.Series([None], dtype="string")])
def test_values_that_are_all_missing_fit_any_column_that_can_lack_one(cpu, nothing):
    graph = shop(cpu).set_node_data([0, 1], {"day": [DAY, None], "y": [1.0, 2.0]}, **CUSTOMER)
    graph = graph.set_node_data([0], dict.fromkeys(["tier", "day", "y"], nothing), **CUSTOMER)
    assert texts(graph) == [None, "paid"]
    assert np.isnan([graph.take(name, [0], type="customer") for name in ("day", "y")]).all()


@pytest.mark.parametrize("undirected", [False, True])
def test_edges_that_replace_themselves_keep_their_ids(cpu, undirected):
    graph = cpu.create_graph(fresh_name(), [1, 1, 1, 1, 0], [0, 2, 2, 3, 3], undirected=undirected)
    ends = {"src": [1, 1, 1, 1, 1], "dst": [2, 9, 0, 2, 2], "by_key": True, "on_missing": "skip"}
    body = {"changes": [{"op": "add_edges", "replacing": [1]} | ends]}
    httpx.post(f"{cpu.url}/v1/graphs/{graph.name}/changes", json=body).raise_for_status()
    assert cpu.graph(graph.name).edges().tolist() == [0, 1, 2, 4, 5]


def test_an_unknown_key_is_counted_once(cpu):
    graph = shop(cpu)
    for keys, rest in (["cy", "cy"], r"\.$"), (["cy", "di", "di"], ", nor 1 more"):
        with pytest.raises(graphtap.InvalidRequest, match=f"key 'cy'{rest}"):
            graph.add_edges(keys, [70] * len(keys), edge_type="views", by_key=True)


def test_limits_and_collections(cpu):
    graph = cpu.create_graph(fresh_name(), [0], [1], member_offsets=[0, 2, 4])
    assert graph.add_edges([3], [2]).members([1]).edge_index.tolist() == [[1], [0]]
    with pytest.raises(graphtap.InvalidRequest, match="join member 0 to member 1"):
        graph.add_edges([0], [2])
    with pytest.raises(graphtap.InvalidRequest, match="collection's nodes are fixed"):
        graph.remove_nodes([0])
    with pytest.raises(graphtap.TooLarge, match="max_graph_nodes"):
        cpu.create_graph(fresh_name(), [0], [1]).add_nodes(2**38)


def test_conflicts(cpu):
    first = cpu.create_graph(name := fresh_name(), [0], [1], keys=["a", "b"])
    second = first.add_nodes(keys=["c"])
    assert first.add_edges([2], [0]).num_edges == 2  # An older handle changes the newest version.
    with pytest.raises(graphtap.Conflict, match="not at"), first.changes(if_version=second.version):
        pass
    cpu.create_graph(name, [0], [1], keys=["a", "b"]).add_nodes(keys=["d"])
    with pytest.raises(graphtap.Conflict, match="loaded afresh or restored"):
        second.remove_nodes([2])
    third = second.add_edges(["d"], ["a"], by_key=True).with_node_data({"y": [1, 2, 3]})
    assert third.add_edges([0], [0]).num_edges == 3
    cpu.restore(name, first.version)
    with pytest.raises(graphtap.Conflict, match="loaded afresh or restored"):
        third.remove_edges([0])


def test_ids_that_a_handle_still_holds_conflict_with_a_new_load(cpu):
    graph = cpu.create_graph(name := fresh_name(), [0], [1], keys=["a", "b"])
    live, view = cpu.graph(name, follow=True), graph.view(exclude_edges=[0])
    chosen, every = live.loader([0], [1]), live.loader(None, [1])
    cpu.create_graph(name, [0], [1], keys=["b", "a", "c"])
    assert live.add_nodes(keys=["d"]).num_nodes == len(list(every)) == 4
    for call in (lambda: list(chosen), lambda: view.add_nodes(keys=["e"])):
        with pytest.raises(graphtap.Conflict, match="loaded afresh"):
            call()
    with pytest.raises(graphtap.Conflict, match="loaded afresh"), live.changes() as change:
        change.remove_nodes([0])
    assert live.remove_nodes(live.ids(["a"])).keys() == ["b", None, "c", "d"]


def test_a_change_id_from_before_a_new_load_is_not_taken_as_done(cpu):
    name, more = fresh_name(), pd.DataFrame({"src": [1], "dst": [0]})
    cpu.create_graph(name, [0], [1])
    cpu.append(name, more, change_id="monday")
    cpu.create_graph(name, [0], [1])
    with pytest.raises(graphtap.Conflict, match="another change_id"):
        cpu.append(name, more, change_id="monday")


def test_restoring_uses_no_id_again(cpu):
    first = shop(cpu).add_edges([0], [1], **EDGE)
    first.add_nodes(keys=[90], node_type="product").add_edges([0], [2], **EDGE)
    restored = cpu.restore(first.name, first.version)
    assert pairs(restored) == pairs(first)
    graph = restored.add_nodes(keys=[90], node_type="product").add_edges([1], [3], **EDGE)
    assert graph.keys(type="product") == [70, 80, None, 90]
    assert graph.edges(edge_type="views").tolist() == [0, 1, 2, 3, 5]


def test_a_view_stays_a_view_and_reverses_stay_reverses(cpu):
    ends = np.arange(20), np.arange(20) + 20
    edges = {("a", "likes", "a"): ends, ("a", "liked_by", "a"): ends[::-1]}
    edges["a", "knows", "a"] = np.concatenate([ends, ends[::-1]], 1) + 40
    with cpu.create_graph(fresh_name(), edges=edges).changes() as change:
        change.add_edges([1], [2], edge_type="likes")
        change.add_edges([1], [2], edge_type="knows")
    view = change.graph.view(exclude_edges={"likes": [0], "knows": [0]})
    view = view.add_edges([5], [6], edge_type="likes")
    for edge_type, pair in {"likes": [0, 20], "liked_by": [0, 20], "knows": [40, 60]}.items():
        assert view.edge_ids(pair, pair[::-1], edge_type=edge_type).tolist() == [-1, -1]


def test_a_twin_stays_held_out_when_its_edge_is_removed(cpu):
    ends = np.arange(20), np.arange(20) + 20
    edges = {("a", "likes", "a"): ends, ("a", "liked_by", "a"): ends[::-1]}
    view = cpu.create_graph(fresh_name(), edges=edges).view(exclude_edges={"likes": [0, 1]})
    view = view.remove_edges([0], edge_type="likes").add_nodes(1)
    assert view.edges(edge_type="liked_by").tolist() == list(range(2, 20))


def test_json_and_a_retry(cpu):
    graph = shop(cpu)
    edge = {"op": "add_edges", "edge_type": "views", "src": ["ann"], "dst": [80], "by_key": True}
    edge["edge_data"] = {"at": [DAY.timestamp() + 9e5]}
    expire = {"op": "expire", "time_attr": "at", "before": ["2027-01-03T00:00Z"]}

    def post(*changes):
        body = {"changes": changes, "change_id": "once"}
        return httpx.post(f"{cpu.url}/v1/graphs/{graph.name}/changes", json=body, trust_env=False)

    made = post(edge, expire).json()["version"]
    graph.remove_edges([2], edge_type="views")
    assert post(edge, expire).json()["version"] == made
    assert (post(edge).status_code, post(edge).json()["code"]) == (409, "conflict")
    assert pairs(cpu.graph(graph.name)) == [("ann", 80)]


def test_an_export_leaves_out_what_was_removed(cpu, tmp_path):
    graph = shop(cpu).remove_nodes([0], node_type="customer")
    again = cpu.load_graph(fresh_name(), graph.export(tmp_path / "one"))
    assert (pairs(again), texts(again)) == ([("bob", 70), ("bob", 80)], ["paid"])
    assert again.categories("tier", type="customer") == ["paid"]
    graph = graph.set_node_data([1], {"tier": [None]}, **CUSTOMER)
    assert "paid" not in (file := graph.export(tmp_path / "other")).read_text()
    assert texts(cpu.load_graph(fresh_name(), file)) == [None]


@pytest.mark.slow
def test_the_command_line(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTAP_URL", cpu.url)
    name, file = shop(cpu).name, tmp_path / "views.csv"
    pd.DataFrame({"src": ["ann"], "dst": [99], "at": ["2027-02-01"]}).to_csv(file, index=False)
    for _ in range(2):
        said = run("append", name, file, "--edge-type", "views", "--change-id", "monday")
        assert "with 5 nodes and 8 edges" in said
    run("expire", name, "--before", "2027-01-02", "--time-attr", "at")
    run("remove-nodes", name, "80", "--node-type", "product")
    run("remove-edges", name, "1", "--edge-type", "views")
    assert pairs(cpu.graph(name)) == [("ann", 99)]

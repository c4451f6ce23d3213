"""Tables that are appended in parts give the graph that they give when loaded at once."""

import numpy as np
import pandas as pd
import pytest

import graphtap
from graphtap import Edges, Nodes
from support.servers import fresh_name
from support.tables import pairs, values, write

VIEWS = "customer", "views", "product"
RNG = np.random.default_rng(0)
CUSTOMERS = pd.DataFrame(
    {
        "id": [f"c{i}" if i < 30 else f"{i:03}" if i < 40 else str(i) for i in range(60)],
        "zip": ["n/a?"] * 30 + ["1.50", "007", "12"] * 10,
        "spend": RNG.random(60),
    }
)
EVENTS = pd.DataFrame(
    {
        "who": CUSTOMERS.id[np.sort(RNG.integers(0, 60, 600))].to_numpy(),
        "sku": RNG.integers(100, 200, 600),
        "at": pd.Timestamp("2027-01-01") + pd.to_timedelta(np.arange(600), "s"),
    }
)


def tables(customers, events):
    nodes = {"customer": Nodes(customers, key="id")}
    return {"path": {VIEWS: Edges(events, source="who", target="sku", time="at")}, "nodes": nodes}


def by_key(graph, name, kind="customer"):
    return dict(zip(graph.keys(type=kind), values(graph, name, "nodes", kind), strict=True))


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_in_parts(cpu, tmp_path, form):
    def saved(frame):
        if form == "frame":
            return frame
        getattr(frame, f"to_{form}")(file := tmp_path / f"{fresh_name()}.{form}", index=False)
        return file

    name, call = fresh_name(), cpu.load_graph
    for rows in np.split(np.arange(60), [30, 40]):
        own = CUSTOMERS.iloc[rows]
        graph = call(name, **tables(saved(own), saved(EVENTS[EVENTS.who.isin(own.id)])))
        call = cpu.append
    assert len(cpu.history(name)) == 3
    assert pairs(graph, VIEWS) == list(zip(EVENTS.who, EVENTS.sku, strict=True))
    times = graph.take("time", on="edges") - pd.Timestamp("2027-01-01").timestamp()
    assert times.tolist() == list(range(600))
    for column in ("zip", "spend"):
        assert by_key(graph, column) == dict(zip(CUSTOMERS.id, CUSTOMERS[column], strict=True))


def test_unknown_keys_and_updates(cpu):
    first = cpu.load_graph(name := fresh_name(), **tables(CUSTOMERS[:30], EVENTS[:5]))
    late = {"views": Edges(EVENTS.iloc[[0, -1]], source="who", target="sku", time="at")}
    with pytest.raises(graphtap.InvalidRequest, match="no customer key '59'"):
        cpu.append(name, late)
    assert cpu.graph(name).version == first.version
    assert cpu.append(name, late, on_missing="skip").num_edges == 6
    assert by_key(cpu.append(name, late, on_missing="add"), "zip")["59"] is None
    graph = cpu.append(name, nodes={"customer": pd.DataFrame({"id": ["c3"], "spend": [5]})})
    assert by_key(graph, "spend")["c3"] == 5
    assert by_key(graph, "zip")["c3"] == "n/a?"


def test_a_row_that_comes_again_replaces_its_links(cpu):
    def orders(ids, buyers):
        frame = pd.DataFrame({"id": ids, "buyer": buyers})
        return {"order": Nodes(frame, key="id", links={"buyer": "customer"})}

    nodes = orders([1, 2, 3], ["c1", "c2", "c3"]) | {"customer": Nodes(CUSTOMERS, key="id")}
    name = cpu.load_graph(fresh_name(), nodes=nodes).name
    graph = cpu.append(name, nodes=orders([4, 2, 3], ["c1", "c9", None]))
    assert sorted(pairs(graph, ("order", "buyer", "customer"))) == [(1, "c1"), (2, "c9"), (4, "c1")]
    assert graph.num_edges == 6


def test_a_link_that_stays_keeps_its_id_and_has_its_rows_time(cpu):
    def orders(buyers, days):
        frame = pd.DataFrame({"id": [1, 2, 3], "buyer": buyers, "day": days})
        return {"order": Nodes(frame, key="id", time="day", links={"buyer": "customer"})}

    nodes = orders(["c1", "c2", "c3"], [1, 2, 3]) | {"customer": Nodes(CUSTOMERS, key="id")}
    name = cpu.load_graph(fresh_name(), nodes=nodes).name
    view = cpu.graph(name).view(exclude_edges={"buyer": [0]})
    cpu.append(name, nodes=orders(["c1", "c9", "c3"], [4, 5, 3]))
    graph = view.set_node_data([2, 1], {"time": [7, 6]}, node_type="order")
    assert graph.edges(edge_type="buyer").tolist() == [2, 3]
    assert graph.take("time", [0, 2, 3], on="edges", type="rev_buyer").tolist() == [4, 7, 6]
    assert cpu.append(name, nodes=orders([None] * 3, [1, 2, 3])).num_edges == 0


def test_links_follow_a_time_column_that_is_replaced(cpu):
    frame = pd.DataFrame({"id": range(12), "buyer": ["c1", None, "c2"] * 4, "day": range(12)})
    orders = Nodes(frame, key="id", time="day", links={"buyer": "customer"})
    nodes = {"order": orders, "customer": Nodes(CUSTOMERS, key="id")}
    graph = cpu.load_graph(fresh_name(), nodes=nodes).remove_nodes([0, 5], node_type="order")
    days = np.datetime64("2024-01-20") - np.arange(12)
    graph = graph.with_node_data({"time": days}, type="order")
    linked = [2, 3, 6, 8, 9, 11]
    for edge_type in "buyer", "rev_buyer":
        found = graph.take("time", graph.edges(edge_type="buyer"), on="edges", type=edge_type)
        assert found.tolist() == days[linked].astype("M8[s]").astype(int).tolist()
    graph = graph.expire(before=days[6], time_attr="time")
    assert graph.edges(edge_type="buyer").tolist() == [1, 2, 4]


def test_ids_that_stop_counting_become_keys(cpu):
    name = cpu.load_graph(fresh_name(), pd.DataFrame({"src": [0, 1], "dst": [1, 2]})).name
    assert (
        not cpu.append(name, pd.DataFrame({"src": [3], "dst": [0]})).schema.nodes["node"].has_keys
    )
    graph = cpu.append(name, pd.DataFrame({"src": [9], "dst": [3]}))
    assert pairs(graph, ("node", "edge", "node")) == [(0, 1), (1, 2), (3, 0), (9, 3)]


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_text_keys_stay_text_whatever_the_new_rows_look_like(cpu, tmp_path, form):
    def table(rows):
        frame = pd.DataFrame(rows, columns=["src", "dst"])
        return frame if form == "frame" else write(tmp_path / "e.csv", frame.to_csv(index=False))

    rows = [("1.0", "2.0"), ("2.0", "2.1"), ("2.1", "v")]
    name = cpu.load_graph(fresh_name(), table(rows)).name
    for more in [("2.0", "7")], [("2.0", "2")], [("1", "2"), ("NA", "3")]:
        graph = cpu.append(name, table(more))
        rows += more
        assert pairs(graph) == rows
    assert graph.schema.nodes["node"].key_kind == "text"


def test_node_tables_and_links_keep_text_keys(cpu):
    def nodes(ids, bosses):
        frame = pd.DataFrame({"id": ids, "boss": bosses})
        return {"user": Nodes(frame, key="id", links={"boss": "user"})}

    first = nodes(["2.0", "NA", "12345678901"], [None, "2.0", None])
    name = cpu.load_graph(fresh_name(), nodes=first).name
    cpu.append(name, nodes=nodes(["7", "8", "9"], ["NA", "7", "7"]))
    cpu.append(name, nodes=nodes(["2.0"], ["7"]))
    graph = cpu.append(name, nodes=nodes([5, 6], [12345678901, None]))  # These links are floats.
    expected = {"NA": "2.0", "7": "NA", "8": "7", "9": "7", "2.0": "7", "5": "12345678901"}
    assert sorted(pairs(graph, ("user", "boss", "user"))) == sorted(expected.items())


@pytest.mark.parametrize("low", [0, 5])
@pytest.mark.parametrize("on_missing", [None, "skip"])
def test_integer_keys_stay_integers(cpu, tmp_path, low, on_missing):
    def append(row):
        return cpu.append(name, write(tmp_path / "e.csv", f"src,dst\n{row}"), on_missing=on_missing)

    name = cpu.load_graph(fresh_name(), pd.DataFrame({"src": [low], "dst": [1]})).name
    assert pairs(append(f"1.0,{low}.0")) == [(low, 1), (1, low)]
    assert pairs(append(f"1.0,1\n{low},1.0"))[2:] == [(1, 1), (low, 1)]
    for odd in "x", "01", str(2**64):
        with pytest.raises(graphtap.InvalidRequest, match=f"are integers, so the text '{odd}'"):
            append(f"1.0,1\n1.0,{odd}")


def test_a_long_code_keeps_its_category_when_a_gap_makes_it_a_float(cpu):
    def calls(*phones):
        return pd.DataFrame({"src": 0, "dst": 1, "phone": phones})

    name = cpu.load_graph(fresh_name(), calls(12345678901), dtypes={"phone": "text"}).name
    graph = cpu.append(name, calls(12345678901, None, 0.5, 1e300))
    assert values(graph, "phone") == ["12345678901", "12345678901", None, "0.5", "1e+300"]

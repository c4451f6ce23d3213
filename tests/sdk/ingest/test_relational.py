"""Foreign keys become dated edge types."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import graphtap
from graphtap import Edges, Nodes
from support.oracle import assert_same
from support.servers import fresh_name
from support.tables import pairs, values, write

DAYS = pd.date_range("2024-01-01", periods=4)
CUSTOMERS = pd.DataFrame({"customer_id": ["c2", "c1"], "tier": ["paid", "free"]})
PRODUCTS = pd.DataFrame({"sku": [7, 9], "price": [1.5, 2.5], "weight": [3, 4]})
ORDERS = pd.DataFrame(
    {
        "order_id": [13, 11, 12, 10],
        "customer_id": ["c1", "c1", "c2", "c1"],
        "sku": [9, None, 7, 7],
        "placed_at": DAYS[::-1],
    }
)
LINKS = {"customer_id": "customer", "sku": "product"}


def shop(client, orders=ORDERS, edges=None, **options):
    nodes = {
        "customer": Nodes(CUSTOMERS, key="customer_id", categories={"tier": ["paid", "free"]}),
        "product": Nodes(PRODUCTS, key="sku", features={"x": ["price", "weight"]}),
        "order": Nodes(orders, key="order_id", time="placed_at", links=LINKS),
    }
    return client.load_graph(fresh_name(), edges, nodes=nodes, **options)


def reached(graph, node_type, key, hops, **options):
    seeds = node_type, graph.ids([key], type=node_type)
    batch = graph.sample(seeds, [-1] * hops, time_attr="time", **options)
    return {key for t in batch.node_types for key in graph.keys(batch[t].n_id, type=t)}


def test_tables_become_types_and_a_null_makes_no_edge(cpu, tmp_path):
    views = pd.DataFrame({"who": ["c2"], "what": [9], "at": DAYS[:1], "note": ["x"]})
    kind = "customer", "views", "product"
    graph = shop(cpu, edges={kind: Edges(views, source="who", target="what", time="at", keep=[])})
    assert pairs(graph, "sku") == [(13, 9), (12, 7), (10, 7)]
    assert pairs(graph, "rev_customer_id") == [("c1", 13), ("c1", 11), ("c2", 12), ("c1", 10)]
    assert values(graph, "time", type="sku") == [day.timestamp() for day in DAYS[[3, 1, 0]]]
    assert (
        graph.take("tier", type="customer").tolist(),
        graph.take("x", type="product").tolist(),
    ) == ([1, 0], [[1.5, 3], [2.5, 4]])
    columns = {
        name: list(own.columns) for name, own in (graph.schema.nodes | graph.schema.edges).items()
    }
    assert (columns["order"], columns["product"], columns[":".join(kind)]) == (
        ["time"],
        ["x"],
        ["time"],
    )

    ORDERS.to_csv(tmp_path / "orders.csv", index=False)  # It writes the sku 7 as 7.0.
    ORDERS.astype({"sku": "Int64"}).to_csv(tmp_path / "dump.csv", index=False, na_rep="NULL")
    for name in ("orders.csv", "dump.csv"):
        assert shop(cpu, tmp_path / name).version == shop(cpu).version


def test_a_seed_sees_its_own_links_and_nothing_else_of_its_moment(client):
    graph = shop(client)
    assert reached(graph, "order", 13, 1) == {13, "c1", 9}
    assert reached(graph, "order", 11, 3) == {11, "c1", 10, 7}
    assert reached(graph, "order", 13, 1, seed_time=DAYS[3] - timedelta(seconds=1)) == {13}
    assert reached(graph, "customer", "c1", 2, seed_time=DAYS[2]) == {"c1", 10, 7}
    assert reached(graph, "customer", "c1", 2, seed_time=DAYS[2], time_window=timedelta(2)) == {
        "c1",
        10,
        7,
    }
    assert reached(graph, "customer", "c1", 2, seed_time=DAYS[2], time_window=timedelta(1)) == {
        "c1"
    }


@pytest.mark.parametrize("links", [{"edges": [0]}, {"pairs": [[3], [1]], "seed_time": DAYS[3]}])
@pytest.mark.parametrize("relation", ["sku", "rev_sku"])
def test_a_link_that_is_predicted_is_not_seen(client, links, relation):
    links = links | ({"pairs": [[1], [3]]} if "pairs" in links and relation != "sku" else {})
    batch = shop(client).sample_links(
        num_neighbors=[-1], edge_type=relation, time_attr="time", **links
    )
    assert (batch["rev_sku"].num_sampled_edges, batch["rev_customer_id"].num_sampled_edges) == (
        [0],
        [1],
    )


def test_later_rows_change_no_batch(cpu):
    rng, rows = np.random.default_rng(0), np.arange(200)
    batches = []
    for _ in range(2):
        later = {"customer_id": rng.choice(["c1", "c2"], 200), "sku": rng.choice([7, 9], 200)}
        later |= {
            "order_id": rows + 100,
            "placed_at": DAYS[3] + pd.to_timedelta(rng.integers(0, 2, 200), "D"),
        }
        graph = shop(cpu, pd.concat([ORDERS, pd.DataFrame(later)]))
        batches.append(graph.sample(("order", range(4)), [2] * 3, time_attr="time", random_seed=0))
    assert_same(*batches)


def test_a_key_with_no_row_is_counted_skipped_or_added(cpu):
    orders = ORDERS.assign(customer_id=["c8", "c9", "c2", "c9"])
    with pytest.raises(
        graphtap.InvalidRequest,
        match=r"'c8' has no row \(2 in all\).*row 1 .*'customer_id'.*'skip'",
    ):
        shop(cpu, orders)
    skipped, added = (shop(cpu, orders, on_missing=way) for way in ("skip", "add"))
    assert (pairs(skipped, "customer_id"), skipped.keys(type="customer")) == (
        [(12, "c2")],
        ["c1", "c2"],
    )
    assert values(skipped, "time", type="customer_id") == [DAYS[1].timestamp()]
    assert values(added, "tier", "nodes", "customer") == ["free", "paid", None, None]


@pytest.mark.parametrize(
    ("orders", "cause"),
    [
        (ORDERS.assign(placed_at=[*DAYS[:2], None, DAYS[3]]), "row 3 of the data has no placed_at"),
        (ORDERS.assign(placed_at="soon"), "must hold dates or numbers"),
        (ORDERS.assign(order_id=5), "the id 5 has several rows"),
        (ORDERS.assign(time=1), "two columns would be stored as 'time'"),
        (ORDERS.drop(columns="sku"), "links= names 'sku'"),
    ],
)
def test_a_fault_names_its_row_or_column(cpu, orders, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        shop(cpu, orders)


def test_no_node_is_added_without_a_time(cpu):
    edges = {("order", "follows", "order"): pd.DataFrame({"src": [10], "dst": [99]})}
    with pytest.raises(graphtap.InvalidRequest, match=r"the id 99 has no row.*'skip'"):
        shop(cpu, edges=edges, on_missing="add")


def test_the_same_from_a_manifest(cpu, tmp_path):
    for name, frame in {"customers": CUSTOMERS, "products/0": PRODUCTS, "orders": ORDERS}.items():
        frame.to_parquet(write(tmp_path / f"{name}.parquet", ""))
    manifest = """
        [nodes.customer]
        table = "customers.parquet"
        categories = {tier = ["paid", "free"]}

        [nodes.product]
        table = "products/*.parquet"
        key = "sku"
        features.x = ["price", "weight"]

        [nodes.order]
        table = "orders.parquet"
        time = "placed_at"
        links = {customer_id = "customer", sku = "product"}
    """
    graph = cpu.load_graph(fresh_name(), write(tmp_path / "graph.toml", manifest))
    assert (
        graph.version
        == shop(cpu).version
        == cpu.load_graph(graph.name, graph.export(tmp_path / "out")).version
    )
    with pytest.raises(
        graphtap.InvalidRequest, match=r"graph\.toml: link: there is no such option"
    ):
        cpu.load_graph(
            graph.name, write(tmp_path / "graph.toml", manifest.replace("links", "link"))
        )

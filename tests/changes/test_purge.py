"""After a purge, what was removed is in no file."""

import numpy as np
import pandas as pd
import pytest

import graphtap
from support import servers
from support.servers import fresh_name, stored_bytes


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with servers.start(data_dir=(folder := tmp_path_factory.mktemp("data"))) as client:
        yield client, folder


@pytest.mark.parametrize("settings", [{}, {"memory_bytes": 1}], ids=["memory", "mapped"])
def test_a_purge_leaves_nothing_of_a_removed_node(tmp_path, settings):
    number, row, wide = 0x1234_5678_9ABC, np.pi * 1e5, (200_000,)
    secrets = [b"bob@example", b"Bob Smith", b"Robert Smith", np.int64(number).tobytes()]
    secrets += [np.float64(each).tobytes() for each in (row, row + 1, row + 2)]
    kind, settings = ("person", "has", "card"), settings | {"data_dir": tmp_path}
    with servers.start(**settings) as client, servers.start(**settings) as replica:
        first = client.create_graph(
            "g",
            edges={kind: ([0, 1], [0, 1])},
            keys={"person": ["ann", "bob@example"], "card": [5, number]},
            node_data={
                "person": {"name": ["Ann", "Bob Smith"], "x": [np.ones(wide), np.full(wide, row)]}
            },
            edge_data={kind: {"w": [1, row + 1]}},
        )
        graph = first.set_node_data(
            [1], {"name": ["Robert Smith"], "h": [row + 2]}, node_type="person"
        )
        graph.tag("before")
        graph = graph.remove_nodes([1], node_type="person").remove_nodes([1], node_type="card")
        graph.tag("after")
        assert replica.graph("g").num_edges == 1
        assert all(each in stored_bytes(tmp_path) for each in secrets)
        with pytest.raises(graphtap.Conflict, match="tagged after, before"):
            client.purge("g")
        client.untag("g", "before")
        with pytest.raises(
            graphtap.Conflict, match="tagged after"
        ):  # It has the name as a category.
            client.purge("g")
        client.untag("g", "after")
        client.purge("g")
        assert [each for each in secrets if each in stored_bytes(tmp_path)] == []
        for server in (client, replica):
            with pytest.raises(graphtap.VersionGone):
                server.graph("g", version=first.version)
            assert server.graph("g").categories("name", type="person") == ["Ann", None, None]
    with servers.start(**settings) as client:
        assert client.graph("g").keys(type="card") == [5, None]


def test_keys_that_are_stored_again_after_a_restore(own):
    client, folder = own
    keys = [f"customer-{number:07}" for number in range(100_000)]  # A segment of their own.
    first = client.create_graph(name := fresh_name(), [5], [6], keys=keys)
    first.remove_nodes([1]).with_node_data({"y": np.zeros(len(keys))})
    client.restore(name, first.version).remove_nodes([2])
    client.purge(name)
    assert [key.encode() in stored_bytes(folder) for key in keys[1:3]] == [True, False]


def test_texts_that_were_overwritten_or_that_edge_types_share(own):
    client, folder = own
    edges = {
        ("u", relation, "u"): pd.DataFrame({"src": [0], "dst": [1], "memo": [relation]})
        for relation in ("owes", "pays")
    }
    graph = client.load_graph(name := fresh_name(), edges)
    graph.set_node_data([0], {"name": ["Ann Secret"]}).set_node_data([0], {"name": ["A."]})
    graph.add_edges([0], [1], edge_type="pays", edge_data={"memo": ["Secret memo"]})
    graph.remove_edges([1], edge_type="pays")
    client.purge(name)
    assert b"Secret" not in stored_bytes(folder)
    graph = graph.add_edges([0], [1], edge_type="pays", edge_data={"memo": ["new"]})
    for relation in ("owes", "pays"):
        assert graph.categories("memo", on="edges", type=relation) == ["owes", "pays", None, "new"]


def test_a_tag_that_has_a_removed_key_under_another_id(own):
    client, _ = own
    client.create_graph(name := fresh_name(), [0], [1], keys=["a", "b"]).add_nodes(keys=["c"]).tag(
        "old"
    )
    client.create_graph(name, [0], [1], keys=["a", "b"]).add_nodes(keys=["d", "c"]).remove_nodes(
        [3]
    )
    with pytest.raises(graphtap.Conflict, match="tagged old"):
        client.purge(name)

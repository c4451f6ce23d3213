"""The stored sample of a changed graph: a checkpoint, a tag, receipts and a log with every step."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import graphtap
from graphtap_kernels.changes.steps import Step
from graphtap_server.catalog.log import Log
from support import servers

SAMPLE = Path(__file__).parents[2] / "stored" / "format-2-changes"
DAY = datetime(2027, 1, 1, tzinfo=UTC)


def first_change(client):
    with client.graph("g").changes(change_id="first") as change:
        change.add_nodes(keys=["c"], node_data={"tier": ["gold"]})
        change.add_edges([2, 0], [0, 2], edge_data={"t": [2, 3]})
    return change.graph


def create_sample(client):
    columns = {"node_data": {"tier": ["free", "paid"]}, "edge_data": {"t": [1]}}
    client.create_graph("g", [0], [1], keys=["a", "b"], **columns)
    graph = first_change(client).remove_nodes([1])
    graph.tag("three")
    graph.with_node_data({"y": [1.0, 0, 3]}).add_nodes(keys=["d"], allow_missing=True)
    graph = client.restore("g", "three").set_node_data([2], {"day": [DAY]})
    graph = graph.add_nodes(keys=["b"], node_data={"tier": ["new"]}, allow_missing=True)
    graph = graph.add_edges([4, 2], [2, 2], edge_data={"t": [4, 5]}).set_edge_data([3], {"t": [9]})
    graph.expire(before=3, time_attr="t")


def test_it_opens_whole(tmp_path):
    steps = set()
    for path in SAMPLE.glob("graphs/*/*/log/*"):
        log = Log(path).read()
        steps |= set(map(type, log.steps(0, len(log.entries))))
    assert steps == set(get_args(Step))

    with servers.start(
        data_dir=shutil.copytree(SAMPLE, tmp_path / "data"), history_seconds=1e10
    ) as client:
        graph = client.graph("g")
        assert graph.keys() == ["a", None, "c", None, "b"]
        assert [graph.categories("tier")[c] for c in graph.take("tier", [0, 2, 4])] == [
            "free",
            "gold",
            "new",
        ]
        assert np.nan_to_num(graph.take("day", [0, 2])).tolist() == [0, DAY.timestamp()]
        ends = [each.tolist() for each in graph.edge_ends()]
        assert (graph.edges().tolist(), ends) == ([2, 3, 4], [[0, 4, 2], [2, 2, 2]])
        assert graph.take("t", [2, 3, 4], on="edges").tolist() == [3, 9, 5]
        assert client.graph("g", version="three").edges().tolist() == [1, 2]
        earlier = [client.graph("g", version=each.version) for each in client.history("g")]
        assert [each.num_edges for each in earlier] == [3, 4, 4, 2, 2, 2, 2, 2, 2, 2, 3, 1]
        with pytest.raises(graphtap.Conflict, match="'first' was made before"):
            first_change(client)

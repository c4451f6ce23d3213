"""Calls driven by hand, with no server and no socket."""

import socket

import numpy as np
import pandas as pd
import pytest

import graphtap
from graphtap.protocol import calls
from graphtap.protocol.calls import Reply
from graphtap.protocol.errors import ViewGone
from graphtap.protocol.methods import call_of
from graphtap.protocol.schema import GraphInfo, TypeSchema

INFO = GraphInfo(
    name="g",
    version="v1",
    typed=False,
    nodes={"node": TypeSchema(count=3, columns={}, has_keys=True)},
    edges={"node:edge:node": TypeSchema(count=4, columns={})},
    num_nodes=3,
    num_edges=4,
    bytes=0,
    placement="cpu",
)


def reply(**message):
    return Reply(message, size=1, advice=1)


def result(call, last_reply):
    with pytest.raises(StopIteration) as done:
        call.send(last_reply)
    return done.value.value


@pytest.fixture
def sdk(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    return graphtap.connect()


@pytest.fixture
def view(sdk):
    call = call_of(graphtap.Graph(sdk, INFO).view, exclude_edges=[1])
    assert next(call).path == "/v1/graphs/g/view"
    return result(call, reply(view="seen", num_edges=3, twins={}))


def test_an_operation_is_one_request(sdk):
    call = call_of(sdk.ops.segment_topk, [3.0, 5.0], [2], k=1)
    path, message, _ = next(call)
    assert (path, message["k"], message["sizes"].tolist()) == ("/v1/ops/segment_topk", 1, [2])
    assert result(call, reply(values="best", indices="places")) == ("best", "places")


def test_edge_ends_first_asks_which_edges_a_view_shows(view):
    call = call_of(view.edge_ends)
    assert next(call).path == "/v1/graphs/g/edges"
    path, message, _ = call.send(reply(values=np.array([0, 2, 3])))
    assert (path, message["ids"].tolist()) == ("/v1/graphs/g/edge_ends", [0, 2, 3])
    assert result(call, reply(src="from", dst="to")) == ("from", "to")


def test_a_lost_view_is_sent_whole(view):
    call = call_of(view.degrees)
    assert next(call).message["view"] == "seen"
    again = call.throw(ViewGone()).message
    assert "view" not in again
    assert again["exclude_edges"]["node:edge:node"].tolist() == [1]
    assert result(call, reply(values="degrees")) == "degrees"
    assert "exclude_edges" in next(call_of(view.degrees)).message


def test_new_columns_on_a_view_take_keys_then_a_change_then_a_view(view):
    call = call_of(view.with_node_data, {"age": pd.Series([4, 5, 6], [10, 20, 30])})
    assert next(call).path == "/v1/graphs/g/keys"
    change = call.send(call.send(reply(values=np.array([10, 20, 30]))).work())
    assert (change.path, change.builds_on_version) == ("/v1/graphs/g/with_node_data", True)
    assert call.send(INFO.model_copy(update={"version": "v2"})).message["version"] == "v2"
    made = result(call, reply(view="seen again", num_edges=3, twins={}))
    assert (made.version, made.num_edges) == ("v2", 3)


def test_reuse_uploads_only_what_a_server_lacks(sdk):
    def started():
        call = call_of(sdk.create_graph, "g", [0], [1], if_exists="reuse")
        assert next(call) == calls.Describe("/v1/graphs/g")
        return call

    assert isinstance((call := started()).send(INFO), calls.IsEverywhere)
    assert result(call, True).version == "v1"
    change = (call := started()).send(call.throw(graphtap.NotFound()).work())
    assert (change.method, change.builds_on_version) == ("PUT", False)

"""A request's changes, made on a draft of the graph."""

import numpy as np

from graphtap.protocol import change_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.times import DATES
from graphtap_kernels.changes.draft import Draft
from graphtap_kernels.graph import time_units, times
from graphtap_kernels.graph.schema import EdgeType, Owner
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


def _ids(name: str, given: HostArray) -> HostArray:
    if given.dtype != np.uint8:
        return given
    if given.tobytes() != b"[]":
        raise InvalidRequest(f"{name} is text, but ids are integers. For keys, pass by_key=True.")
    return np.zeros(0, np.int64)


def _nodes(
    draft: Draft, change: requests.SetNodeData | requests.RemoveNodes
) -> tuple[str, HostArray]:
    node_type = draft.graph.schema.node_type(change.node_type)
    ids = draft.find(node_type, change.ids) if change.by_key else _ids("ids", change.ids)
    return node_type, ids


def _expire(draft: Draft, change: requests.Expire) -> None:
    graph, name, given, owners = draft.graph, change.time_attr, change.before, list[Owner]()
    if change.edge_type is not None:
        owners.append(graph.schema.edge_type(change.edge_type))
    if change.node_type is not None:
        owners.append(graph.schema.node_type(change.node_type))
    holders = graph.holders(name, "node", "edge")
    owners = owners or [
        t for t in holders if isinstance(t, EdgeType) and graph.schema.origin(t) == t
    ]
    if not owners:
        raise InvalidRequest(
            f"Only nodes have the column {name!r}. Say which expire with node_type."
        )
    limit = given[DATES] if isinstance(given, dict) else np.asarray(given)
    before = time_units.checked_limit(graph, name, limit, isinstance(given, dict), owners)
    for owner in owners:
        time_units.check_expiry(graph, owner, name, before.item())
        draft.expire(owner, name, times.as_stored(graph, name, before).item())


def _make_one(draft: Draft, change: requests.Change) -> None:
    schema = draft.graph.schema
    match change:
        case requests.AddNodes():
            given = change.count, change.keys, change.node_data
            options = change.if_exists, change.allow_missing
            draft.add_nodes(schema.node_type(change.node_type), *given, *options)
        case requests.AddEdges(by_key=True):
            edges = schema.edge_type(change.edge_type), change.src, change.dst, change.edge_data
            draft.add_edges_by_key(*edges, change.on_missing == "skip", change.replacing)
        case requests.AddEdges():
            if change.on_missing != "error" or change.replacing is not None:
                raise InvalidRequest("on_missing and replacing go with by_key.")
            ends = _ids("src", change.src), _ids("dst", change.dst)
            draft.add_edges(schema.edge_type(change.edge_type), *ends, change.edge_data)
        case requests.SetNodeData():
            draft.set_rows(*_nodes(draft, change), change.node_data)
        case requests.SetEdgeData():
            draft.set_rows(schema.edge_type(change.edge_type), change.ids, change.edge_data)
        case requests.RemoveEdges():
            draft.remove_edges(schema.edge_type(change.edge_type), change.ids)
        case requests.RemoveNodes():
            draft.remove_nodes(*_nodes(draft, change))
        case requests.Expire():
            _expire(draft, change)


def make_changes(changes: list[requests.Change], draft: Draft) -> None:
    for number, change in enumerate(changes):
        try:
            _make_one(draft, change)
        except (InvalidInput, InvalidRequest) as error:
            where = f"changes[{number}], {change.op}: " if len(changes) > 1 else ""
            raise InvalidRequest(f"{where}{error}") from None

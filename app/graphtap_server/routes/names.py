"""Keys, categories, and selecting nodes by their values."""

from typing import Any

import numpy as np

from graphtap.protocol import requests, text
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels.arrays.checks import check_scalars, unknown
from graphtap_kernels.graph.keys import ids_of
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.summary import summarize
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.links.time_limits import exist
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.http.operations import operation
from graphtap_server.settings import Settings


def _as_lists(_: Any, reply: Message) -> Message:
    return {"values": text.from_reply(reply)}


@operation({"keys": [2, 0]})
def ids(graph: Snapshot, request: requests.Ids, settings: Settings) -> Message:
    """The ids of the nodes with these keys, as `values`."""
    return {"values": ids_of(graph, graph.schema.node_type(request.node_type), request.keys)}


@operation({"ids": [2, 0]}, _as_lists)
def keys(graph: Snapshot, request: requests.Keys, settings: Settings) -> Message:
    """The nodes' keys, as `values`. In a graph without keys, a key is an id."""
    own = graph.columns[node_type := graph.schema.node_type(request.node_type)]
    if request.ids is None:
        found: Any = np.arange(graph.schema.nodes[node_type])
        is_gone = graph.topology.removed(node_type).has(found)
    else:
        found, is_gone = graph.check_ids("ids", request.ids, node_type), np.zeros(0, bool)
    found = own.keys.names(found) if own.keys else found
    if is_gone.any():
        found = np.where(is_gone, np.array(None), found)
    return {"values": text.to_message(found)}


@operation({"name": "split"}, _as_lists)
def categories(graph: Snapshot, request: requests.Categories, settings: Settings) -> Message:
    """What the codes of a text column stand for, as `values`."""
    known = graph.columns[graph.schema.owner(request.on, request.type)].categories
    if request.name not in known:
        raise unknown("text column", request.name, known)
    return {"values": {"json": known[request.name].stored}}


def _codes(known: Vocabulary, name: str, texts: list[Any]) -> HostArray:
    if ((found := known.find(np.array(texts, object))) < 0).any():
        raise unknown(f"{name} category", texts[found.argmin()], known.values[:21])
    return found


@operation({"where": {"split": "train"}})
def nodes(graph: Snapshot, request: requests.Nodes, settings: Settings) -> Message:
    """The ids of the nodes that match on every column, as `values`."""
    own = graph.columns[node_type := graph.schema.node_type(request.node_type)]
    chosen = exist(graph, node_type, np.arange(graph.schema.nodes[node_type]))
    for name, given in request.where.items():
        check_scalars(name, column := graph.column(node_type, name))
        values = column.on_host().reshape(-1)
        wanted: Any = given if isinstance(given, list) else [given]
        if name in own.categories:
            wanted = _codes(own.categories[name], name, wanted)
        elif any(isinstance(each, str) for each in wanted):
            raise InvalidRequest(f"The column {name!r} holds numbers, not text.")
        is_float = values.dtype.kind not in "biu"  # So that 0.1 finds the float32 0.1.
        chosen &= np.isin(values, np.array(wanted, values.dtype if is_float else None))
    return {"values": np.flatnonzero(chosen)}


@operation({})
def summary(graph: Snapshot, request: requests.OnGraph, settings: Settings) -> Message:
    """Self-loops, duplicates, isolated nodes and a histogram of in-degrees."""
    return graph.topology.index("summary", summarize, graph.topology)

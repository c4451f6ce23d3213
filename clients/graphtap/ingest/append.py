"""`append`: from tables to the changes that add them to a graph."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np
import pyarrow as pa

from graphtap.ingest.assemble import converted
from graphtap.ingest.columns import TIME, Opened
from graphtap.ingest.declared import LoadOptions
from graphtap.ingest.keys import streamed_names
from graphtap.ingest.load import resolved
from graphtap.ingest.nodes import NodeType, NumberedNodes, number_nodes
from graphtap.ingest.tables import Tables, open_tables
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.schema import Column, GraphInfo
from graphtap.protocol.streamed import Streamed


class Appendable(Protocol):
    """What an append reads of a `Graph`."""

    info: GraphInfo

    def full_type(self, on: Any, kind: Any) -> str: ...


def _read_as_stored(opened: Opened, columns: Mapping[str, Column]) -> None:
    """A few rows may look like numbers where the graph has text, or like a narrower type."""
    known = {
        name: "text" if own.categorical else own.dtype
        for name, own in columns.items()
        if name in opened.table.names and not own.datetime and name != TIME
        if own.categorical or (own.dtype == "float64" and not own.shape)
    }
    opened.declared.dtypes = known | dict(opened.declared.dtypes or {})


def _keys(workspace: Workspace, nodes: NumberedNodes, which: Streamed | None = None) -> Any:
    keys = pa.array(np.arange(nodes.size)) if nodes.keys is None else nodes.keys
    return streamed_names(workspace, keys if which is None else keys.take(which.whole()))


def _changes(
    workspace: Workspace, info: GraphInfo, tables: Tables, options: LoadOptions
) -> list[Message]:
    assembly, changes = converted(workspace, tables, options), list[Message]()
    strict = replace(options, on_missing=None, allow_missing=None, first_id=None)
    may_add = bool(options.allow_missing or options.on_missing == "add")
    listed, ends = {}, {}
    for name, own in assembly.nodes.items():
        if own.by_row:
            raise InvalidRequest(
                f"{', '.join(own.by_row)}: rows need keys here. Give a node table."
            )
        known = info.nodes[name].key_kind if name in info.nodes else None
        listed[name] = number_nodes(workspace, NodeType(tables=own.tables, key_kind=known), strict)
        ends[name] = number_nodes(workspace, NodeType(ends=own.ends, key_kind=known), strict)
        add = {"op": "add_nodes", "node_type": name, "allow_missing": may_add}
        if own.tables:
            add |= {"keys": _keys(workspace, listed[name]), "node_data": listed[name].data}
            changes.append(add | {"if_exists": "update"})
        # As in a load, a type that no table describes has whichever nodes its edges name.
        is_bare = name in info.nodes and not info.nodes[name].columns and not own.tables
        if own.ends and (may_add or (is_bare and options.on_missing is None)):
            changes.append(
                add | {"keys": _keys(workspace, ends[name]), "node_data": {}, "if_exists": "keep"}
            )
    numbered = {name: own._replace(rows=listed[name].rows) for name, own in ends.items()}
    for edges in assembly.edges:
        for kind, (src, dst), data in assembly.by_type(edges, numbered):
            if src.shape[0] or edges.is_link:
                change = {
                    "op": "add_edges",
                    "edge_type": ":".join(kind),
                    "edge_data": data,
                    "by_key": True,
                }
                change["src"] = _keys(workspace, (listed if edges.is_link else ends)[kind[0]], src)
                change["dst"] = _keys(workspace, ends[kind[2]], dst)
                if edges.is_link:  # Its own table's rows, also those whose link is null.
                    rows = listed[kind[0]].rows[edges.ends[0]]
                    change["replacing"] = _keys(workspace, listed[kind[0]], rows)
                changes.append(
                    change | {"on_missing": "skip" if options.on_missing == "skip" else "error"}
                )
    return changes


@contextmanager
def reading_changes(
    graph: Appendable, edges: Any, given: dict[str, Any]
) -> Iterator[list[Message]]:
    """Their arrays are read from temporary files, which last as long as this context."""
    (edges, _, _, options), info = resolved(edges, given), graph.info
    if options.coalesce or options.members is not None:
        raise InvalidRequest("append takes neither coalesce nor members. Load the graph again.")
    if isinstance(edges, Mapping):  # A relation's name is enough.
        edges = {
            graph.full_type("edges", k) if isinstance(k, str) and ":" not in k else k: v
            for k, v in edges.items()
        }
    with Workspace(cast(int | None, options.memory_limit)) as workspace:
        tables = open_tables(workspace, edges, options, info.nodes)
        for table in tables.nodes:
            if schema := info.nodes.get(table.node_type):
                _read_as_stored(table.opened, schema.columns)
        for each in tables.edges:
            own = info.edges.get(":".join(each.kind))
            kinds = [own] if own else list(info.edges.values())  # A column may name the relation.
            if isinstance(each.content, Opened):
                _read_as_stored(each.content, {n: c for k in kinds for n, c in k.columns.items()})
        yield _changes(workspace, info, tables, options)

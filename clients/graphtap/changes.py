"""Changes to a graph, collected so that they become one version."""

import copy
from collections.abc import Callable
from typing import Any, Generic, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import TypeVar

from graphtap.ingest import uploads
from graphtap.protocol import inputs
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import Columns, EdgeType
from graphtap.protocol.selection import as_ids

Handle = TypeVar("Handle", default=Any)


def gives_ids(change: Message) -> bool:
    return ("ids" in change or "src" in change) and not change.get("by_key")


class Changes(Generic[Handle]):
    """Changes to a graph that become one version. `graph.changes()` makes them.

    They are sent when the `with` block ends, unless it raises. Each sees those before it, so an
    edge can join nodes that were just added, by their keys.
    """

    graph: Handle
    """After the `with` block: a handle on the version that the changes made."""

    def __init__(
        self,
        count: Callable[[Any, Any], int],
        send: Callable[[list[Message]], Any] | None = None,
        is_async: bool = False,
    ) -> None:
        self._count, self._send, self._is_async = count, send, is_async
        self.messages: list[Message] = []
        self._is_over = False

    def __enter__(self) -> Self:
        if self._is_async:
            raise TypeError("An async client's changes need `async with graph.changes()`.")
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._is_over = True
        if kind is None and self._send:
            self.graph = self._send(self.messages)

    async def __aenter__(self) -> Self:
        if not self._is_async:
            raise TypeError("A blocking client's changes need `with`. Or use connect_async.")
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        self._is_over = True
        if kind is None and self._send:
            self.graph = await self._send(self.messages)

    def _add(self, op: str, **fields: Any) -> None:
        if self._is_over:
            raise InvalidRequest("These changes have been sent. Begin others with graph.changes().")
        if edge_type := fields.get("edge_type"):
            fields["edge_type"] = inputs.type_name(edge_type)
        message = {"op": op} | {name: value for name, value in fields.items() if value is not None}
        # They are sent later, and by then the caller may have filled its arrays anew.
        self.messages.append(copy.deepcopy(message) if self._send else message)

    def _ids(self, ids: ArrayLike, on: str, kind: EdgeType | None, by_key: bool = False) -> Any:
        if ids is None:
            raise InvalidRequest(f"Say which {on} to change: ids is None.")
        given = uploads.names_message("ids", ids)
        if by_key or not isinstance(given, np.ndarray):
            return given
        return as_ids("ids", ids, self._count(on, kind))

    def add_nodes(
        self,
        count: int | None = None,
        *,
        keys: ArrayLike | None = None,
        node_data: Columns | None = None,
        node_type: str | None = None,
        if_exists: Literal["error", "update", "keep"] = "error",
        allow_missing: bool = False,
    ) -> None:
        """Add `count` nodes, or one for each of `keys`. They take the next ids.

        `node_data` has every column of the type; with `allow_missing`, floats and text may be left
        out. `if_exists` says what becomes of a node whose key is there already.
        """
        self._add(
            "add_nodes",
            count=count,
            keys=None if keys is None else uploads.names_message("keys", keys),
            node_data=uploads.as_columns("node_data", node_data, lambda: keys),
            node_type=node_type,
            if_exists=if_exists,
            allow_missing=allow_missing,
        )

    def add_edges(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        *,
        edge_data: Columns | None = None,
        edge_type: EdgeType | None = None,
        by_key: bool = False,
        on_missing: Literal["error", "skip"] = "error",
    ) -> None:
        """Add an edge from each `src` to its `dst`. They take the next edge ids.

        `edge_data` has every column of the type. `on_missing` is for an edge with an unknown key.
        """
        self._add(
            "add_edges",
            src=uploads.names_message("src", src),
            dst=uploads.names_message("dst", dst),
            edge_data=uploads.as_columns("edge_data", edge_data, lambda: src),
            edge_type=edge_type,
            by_key=by_key,
            on_missing=on_missing,
        )

    def set_node_data(
        self,
        ids: ArrayLike,
        columns: Columns,
        *,
        node_type: str | None = None,
        by_key: bool = False,
    ) -> None:
        """Set some nodes' rows. The other rows of a new column are 0, or missing text or dates."""
        data = uploads.as_columns("node_data", columns, lambda: ids)
        chosen = self._ids(ids, "nodes", node_type, by_key)
        self._add("set_node_data", ids=chosen, node_data=data, node_type=node_type, by_key=by_key)

    def set_edge_data(
        self, ids: ArrayLike, columns: Columns, *, edge_type: EdgeType | None = None
    ) -> None:
        """Set some edges' rows, as `set_node_data` does for nodes."""
        data = uploads.as_columns("edge_data", columns, lambda: ids)
        chosen = self._ids(ids, "edges", edge_type)
        self._add("set_edge_data", ids=chosen, edge_data=data, edge_type=edge_type)

    def remove_edges(self, ids: ArrayLike, *, edge_type: EdgeType | None = None) -> None:
        """Remove edges by id. The other edges keep their ids."""
        self._add("remove_edges", ids=self._ids(ids, "edges", edge_type), edge_type=edge_type)

    def remove_nodes(
        self, ids: ArrayLike, *, node_type: str | None = None, by_key: bool = False
    ) -> None:
        """Remove nodes, with their edges, keys and values. A key may return, but never an id."""
        chosen = self._ids(ids, "nodes", node_type, by_key)
        self._add("remove_nodes", ids=chosen, node_type=node_type, by_key=by_key)

    def expire(
        self,
        *,
        before: inputs.Times,
        time_attr: str,
        edge_type: EdgeType | None = None,
        node_type: str | None = None,
    ) -> None:
        """Remove the edges that are earlier than `before`, in every type that has the column.

        If an `edge_type` or a `node_type` is named, only those expire.
        """
        when = inputs.as_moment("before", before)
        self._add(
            "expire", before=when, time_attr=time_attr, edge_type=edge_type, node_type=node_type
        )

"""What a graph's handle knows, and the calls on it that give arrays."""

import contextlib
import copy
from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from graphtap.batch import Index, split_edge_type
from graphtap.ingest.uploads import as_columns, names_message
from graphtap.protocol import text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest, ViewGone
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.inputs import (
    EdgeType,
    Ids,
    Nodes,
    Selection,
    as_arrays,
    as_ids,
    as_lists,
    as_values,
    dtype_name,
    numbers_in,
    select,
    split_type,
    type_name,
)
from graphtap.protocol.requests import Direction, Reduction
from graphtap.protocol.schema import GraphInfo, Schema, Summary
from graphtap.protocol.times import as_numpy
from graphtap.transport.connection import Reply

if TYPE_CHECKING:
    import scipy.sparse

    from graphtap.client import Client


VIEW_REMINDERS = 8  # Requests that carry a lost view whole. Each may go to another replica.
On = Literal["nodes", "edges"]


def _wanted(name: str, value: Any) -> Any:
    is_time = as_numpy(value).dtype.kind in "mM" if not hasattr(value, "detach") else False
    return as_lists(numbers_in(as_values(name, value)) if is_time else value)


class StoredGraph:
    def __init__(self, client: "Client", info: GraphInfo) -> None:
        self.client, self.info = client, info
        self.name, self.version = info.name, info.version
        self.num_nodes, self.num_edges = info.num_nodes, info.num_edges
        self.num_members = info.members.count if info.members else 1
        self._view: str | None = None
        self._reminders = 0
        self._excluded: dict[str, AnyArray] = {}

    @property
    def schema(self) -> Schema:
        """The node types, edge types and members, with their counts and columns."""
        return Schema(**{name: getattr(self.info, name) for name in Schema.model_fields})

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def _call(self, method: str, fields: Message) -> Reply:
        path = f"/v1/graphs/{self.name}/{method}"
        fields = fields | {"version": self.version}
        if self._view is None:
            return self.client.servers.call(path, fields)
        if self._reminders <= 0:
            with contextlib.suppress(ViewGone):
                return self.client.servers.call(path, fields | {"view": self._view})
            self._reminders = VIEW_REMINDERS
        self._reminders -= 1
        return self.client.servers.call(path, fields | {"exclude_edges": self._excluded})

    def _register_view(self) -> None:
        fields = {"exclude_edges": self._excluded, "version": self.version}
        reply = self.client.servers.call(f"/v1/graphs/{self.name}/view", fields).message
        self._view, self.num_edges = reply["view"], reply["num_edges"]

    def view(self, *, exclude_edges: Any) -> Self:
        """The graph without some edges, given as ids or as ids by edge type.

        Edge ids stay the same. The edges' reverses go too.
        """
        made = copy.copy(self)
        made._excluded = dict(self._excluded)
        by_type = exclude_edges if isinstance(exclude_edges, Mapping) else {None: exclude_edges}
        for kind, given in by_type.items():
            name, ids = (
                self.full_type("edges", kind),
                as_ids("exclude_edges", given, self._count("edges", kind)),
            )
            parts = [part for part in (made._excluded.get(name, ids[:0]), ids) if part.size]
            made._excluded[name] = np.concatenate(parts or [ids])
        made._register_view()
        return made

    def _values(self, method: str, **fields: Any) -> AnyArray:
        values: AnyArray = self._call(method, fields).message["values"]
        return values

    def full_type(self, on: On, kind: EdgeType | None) -> str:
        """A node type's or an edge type's full name. None stands for the only one."""
        name, types = kind and type_name(kind), getattr(self.info, on)
        if name in types:
            return str(name)
        matches = [full for full in types if name in (None, split_edge_type(full)[1])]
        if len(matches) != 1:
            given = "none was named" if name is None else f"got {name!r}"
            raise InvalidRequest(f"Name one {on[:-1]} type, of: {', '.join(types)}; {given}.")
        return str(matches[0])

    def _count(self, on: On, kind: EdgeType | None) -> int:
        return int(getattr(self.info, on)[self.full_type(on, kind)].count)

    def _nodes(self, name: str, nodes: Nodes) -> tuple[str | None, Selection]:
        node_type, ids = split_type(nodes)
        return node_type, select(name, ids, self._count("nodes", node_type))

    def edges(self, *, edge_type: EdgeType | None = None) -> Index:
        """The ids of the edges that are not held out."""
        return self._values("edges", edge_type=self.full_type("edges", edge_type))

    def edge_ends(
        self, ids: Ids = None, *, edge_type: EdgeType | None = None
    ) -> tuple[Index, Index]:
        """The sources and targets of edges; by default of those that are not held out."""
        kind = self.full_type("edges", edge_type)
        chosen = (
            self.edges(edge_type=kind)
            if ids is None
            else as_ids("ids", ids, self._count("edges", kind))
        )
        reply = self._call("edge_ends", {"ids": chosen, "edge_type": kind}).message
        return reply["src"], reply["dst"]

    def take(
        self,
        name: str,
        ids: Ids = None,
        *,
        on: On = "nodes",
        type: EdgeType | None = None,
        dtype: Any = None,
    ) -> AnyArray:
        """Rows of a node column or an edge column."""
        rows = as_ids("ids", ids, self._count(on, type))
        return self._values(
            "take",
            name=name,
            ids=rows,
            dtype=dtype_name(dtype),
            on=on,
            type=self.full_type(on, type),
        )

    def nodes(self, where: Mapping[str, Any] | None = None, *, type: str | None = None) -> Index:
        """The ids of the nodes whose columns have the given value, or one of a list of values."""
        wanted = {name: _wanted(name, value) for name, value in (where or {}).items()}
        return self._values("nodes", where=wanted, node_type=type)

    def ids(self, keys: Any, *, type: str | None = None) -> Index:
        """The ids of the nodes with these keys. In a graph without keys, a key is an id."""
        return self._values("ids", keys=names_message("keys", keys), node_type=type)

    def keys(self, ids: Ids = None, *, type: str | None = None) -> list[Any]:
        """The nodes' own ids, as they were given: strings or integers."""
        chosen = as_ids("ids", ids, self._count("nodes", type))
        return text.from_reply(self._call("keys", {"ids": chosen, "node_type": type}).message)

    def categories(
        self,
        name: str,
        *,
        on: Literal["nodes", "edges", "members"] = "nodes",
        type: EdgeType | None = None,
    ) -> list[str]:
        """What the codes of a text column stand for. The code -1 is a missing value."""
        fields = {"name": name, "on": on, "type": type and type_name(type)}
        return text.from_reply(self._call("categories", fields).message)

    def summary(self) -> Summary:
        """Self-loops, duplicates, isolated nodes and in-degrees."""
        return Summary(**self._call("summary", {}).message)

    def with_node_data(self, columns: Mapping[str, Any], *, type: str | None = None) -> Self:
        """Store a new version with these columns added or replaced. It shares all the rest.

        A view gives the same view of the new version.
        """
        has_keys = self.info.nodes[self.full_type("nodes", type)].has_keys
        keys = cache(partial(self.keys, type=type)) if has_keys else None
        fields = {
            "node_data": as_columns("columns", columns, keys),
            "node_type": type,
            "version": self.version,
        }
        change = f"/v1/graphs/{self.name}", "POST", "/with_node_data", Layout(fields)
        made = self.__class__(self.client, self.client.servers.change(*change))
        return made if self._view is None else made.view(exclude_edges=self._excluded)

    def edge_ids(
        self, src: ArrayLike, dst: ArrayLike, *, edge_type: EdgeType | None = None
    ) -> Index:
        """The id of the first edge from each `src` to its `dst`, or -1."""
        kind = self.full_type("edges", edge_type)
        return self._values("edge_ids", edge_type=kind, **as_arrays(src=src, dst=dst))

    def degrees(
        self, nodes: Ids = None, *, direction: Direction = "in", edge_type: EdgeType | None = None
    ) -> Index:
        """How many edges each node can draw from, so with `both` a self-loop counts once."""
        kind = self.full_type("edges", edge_type)
        count = self._count("nodes", split_edge_type(kind)[0 if direction == "out" else 2])
        ids = None if nodes is None else as_ids("nodes", nodes, count)
        return self._values("degrees", nodes=ids, direction=direction, edge_type=kind)

    def adjacency(self, *, edge_type: EdgeType | None = None) -> "scipy.sparse.csr_array":
        """A float32 one for each edge, in the row of its source. Nothing is sorted or merged."""
        import scipy.sparse

        reply = self._call("adjacency", {"edge_type": self.full_type("edges", edge_type)}).message
        ones = np.ones(len(reply["indices"]), np.float32)
        return scipy.sparse.csr_array(
            (ones, reply["indices"], reply["indptr"]), tuple(reply["shape"])
        )

    def segment_reduce(
        self,
        name: str,
        indices: ArrayLike,
        segment_ids: ArrayLike,
        reduce: Reduction,
        *,
        num_segments: int | None = None,
        on: On = "nodes",
        type: EdgeType | None = None,
    ) -> AnyArray:
        """Reduce a column's rows `indices`, by their sorted `segment_ids`."""
        arrays = as_arrays(indices=indices, segment_ids=segment_ids)
        column = {"name": name, "on": on, "type": self.full_type(on, type)}
        return self._values(
            "segment_reduce", reduce=reduce, num_segments=num_segments, **arrays, **column
        )

    @overload
    def readout(
        self, name: str, reduce: Literal["topk"], **options: Any
    ) -> tuple[AnyArray, Index]: ...
    @overload
    def readout(
        self, name: str, reduce: Literal["sum", "mean", "max", "min", "softmax"], **options: Any
    ) -> AnyArray: ...
    def readout(
        self,
        name: str,
        reduce: str,
        *,
        on: On = "nodes",
        type: EdgeType | None = None,
        members: Ids = None,
        **options: Any,
    ) -> Any:
        """Reduce a column within each member; a graph that is no collection is one member.

        `sum` and `mean` take `weight_attr`. `topk` takes `k`, `by` and `descending`, and gives
        values and indices as `ops.segment_topk` does. `softmax` gives the members' rows in turn.
        """
        ids = None if members is None else as_ids("members", members, self.num_members)
        fields = {"name": name, "reduce": reduce, "on": on, "type": self.full_type(on, type)}
        reply = self._call("readout", options | fields | {"members": ids}).message
        return (reply["values"], reply["indices"]) if reduce == "topk" else reply["values"]

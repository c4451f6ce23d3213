"""Which version of a graph a handle is on, and how a request gets there."""

import contextlib
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic_core import to_json

from graphtap.protocol import batches, calls, inputs
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, Operation, results, send
from graphtap.protocol.errors import InvalidRequest, ViewGone
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import EdgeType, Ids, split_edge_type
from graphtap.protocol.schema import GraphInfo, Schema
from graphtap.protocol.selection import Selection, select

VIEW_RESENDS = 8  # Requests that carry a lost view whole. Each may go to another replica.
On = Literal["nodes", "edges"]


class Handle:
    name: str
    """The graph's name on the server."""
    version: str
    """The version that this handle is on."""
    num_nodes: int
    """The number of nodes of all types, removed ones included."""
    num_edges: int
    """The number of edges that can be drawn."""
    num_members: int
    """The number of graphs in a collection. Any other graph has 1."""
    _is_async: ClassVar[bool]

    def __init__(self, client: calls.Shell, info: GraphInfo) -> None:
        self.client, self.info, self._run = client, info, client._run
        self.name, self.version = info.name, info.version
        self.num_nodes, self.num_edges = info.num_nodes, info.num_edges
        self.num_members = info.members.count if info.members else 1
        self._path = f"/v1/graphs/{info.name}"
        self._view: str | None = None
        self._resends = 0
        self._excluded: dict[str, AnyArray] = {}
        self._twins: dict[str, AnyArray] = {}  # What goes with those, in the user's own reverses.
        self._before: list[Message] = []  # The view's time limits.

    def __repr__(self) -> str:
        counts = f"num_nodes={self.num_nodes}, num_edges={self.num_edges}"
        return f"{type(self).__name__}({self.name!r}, {counts})"

    @property
    def schema(self) -> Schema:
        """The node types, edge types and members, with their counts and columns."""
        return Schema(**{name: getattr(self.info, name) for name in Schema.model_fields})

    @cached_property
    def _edge_types(self) -> batches.EdgeTypes:
        return batches.edge_types(to_json(list(self.info.edges)))

    def full_type(self, on: On, kind: EdgeType | None) -> str:
        """A node type's or an edge type's full name. None stands for the only one."""
        name, types = kind and inputs.type_name(kind), getattr(self.info, on)
        if name in types:
            return str(name)
        if on == "edges" and name in self._edge_types.numbers:
            return self._edge_types.names[self._edge_types.numbers[name]]
        matches = [full for full in types if name in (None, split_edge_type(full)[1])]
        if len(matches) != 1:
            given = "none was named" if name is None else f"got {name!r}"
            raise InvalidRequest(f"Name one {on[:-1]} type, of: {inputs.some_of(types)}; {given}.")
        return str(matches[0])

    def _which_version(self) -> Message:
        return {"version": self.version}

    def _view_fields(self) -> Message:
        """What any server can make the view from."""
        return {"exclude_edges": self._excluded} | (
            {"before": self._before} if self._before else {}
        )

    def _send(self, method: str, fields: Message) -> Call[calls.Reply]:
        path, fields = f"{self._path}/{method}", fields | self._which_version()
        if self._view is not None:
            if self._resends <= 0:
                with contextlib.suppress(ViewGone):
                    return (yield from send(Operation(path, fields | {"view": self._view})))
                self._resends = VIEW_RESENDS
            self._resends -= 1
            fields |= self._view_fields()
        return (yield from send(Operation(path, fields)))

    def _values(self, method: str, **fields: object) -> Call[Any]:
        return results(self._send(method, fields))

    def _count(self, on: On, kind: EdgeType | None) -> int:
        return int(getattr(self.info, on)[self.full_type(on, kind)].count)

    def _column(self, name: str, on: On, kind: EdgeType | None) -> Message:
        return {"name": name, "on": on, "type": self.full_type(on, kind)}

    def _select(self, name: str, ids: Ids, on: On, kind: EdgeType | None) -> Call[Selection]:
        """Neither None nor a mask selects what has been removed, nor None a later node."""
        schema = getattr(self.info, on)[kind := self.full_type(on, kind)]
        if ids is None and on == "nodes" and self._before:
            existing = yield from self._values("nodes", where={}, node_type=kind)
            return Selection(existing, schema.count)
        chosen = None if ids is None and schema.removed else select(name, ids, schema.count)
        if chosen and not (schema.removed and chosen.among):
            return chosen
        of_type: Message = (
            {"where": {}, "node_type": kind} if on == "nodes" else {"edge_type": kind}
        )
        live = yield from Handle(self.client, self.info)._values(on, **of_type)  # Under no view.
        if not chosen:
            return Selection(live, schema.count)
        is_live = np.isin(chosen.ids, live)
        return Selection(chosen.ids[is_live], schema.count, is_live)

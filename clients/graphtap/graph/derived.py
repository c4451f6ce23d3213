"""A graph's methods that give another graph: views and changes. Also tags."""

import copy
import inspect
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, Self

import numpy as np

from graphtap.changes import Changes, gives_ids
from graphtap.graph.handle import Handle
from graphtap.ingest import uploads
from graphtap.protocol import calls, inputs, text
from graphtap.protocol.calls import Call, Operation
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.inputs import EdgeType, Ids
from graphtap.protocol.methods import (
    MethodGivingSelf,
    P,
    call_of,
    remote,
    remote_giving_self,
)
from graphtap.protocol.row_labels import has_own_labels
from graphtap.protocol.schema import GraphInfo
from graphtap.protocol.selection import as_ids
from graphtap.protocol.subgraph_requests import Norm
from graphtap.protocol.versions import note_seen

NO_EDGES: inputs.ByType[Ids] = {}  # None would mean every edge.


def _alone(change: Callable[Concatenate[Changes[Any], P], None]) -> MethodGivingSelf[P]:
    """A method of `Changes` as one of a graph, which makes just that change."""

    @wraps(change, ("__name__", "__doc__"))
    def make(self: "Derived", /, *args: P.args, **kwargs: P.kwargs) -> Call["Derived"]:
        change(changes := Changes[Any](self._count), *args, **kwargs)
        return self._commit(changes.messages)

    vars(make)["__signature__"] = inspect.signature(change).replace(return_annotation=Call[Self])  # type: ignore[misc]
    return remote_giving_self(make)


class Derived(Handle):
    @remote_giving_self
    def view(
        self,
        *,
        exclude_edges: Ids | inputs.ByType[Ids] = NO_EDGES,
        before: inputs.Times | None = None,
        time_attr: str | None = None,
        static: Sequence[EdgeType] = (),
        timeout: float | None = None,
    ) -> Call[Self]:
        """A view of the graph that hides some edges: those in `exclude_edges`, and those that are
        not `before` a time.

        `exclude_edges` is ids, or ids by edge type. An edge's `time_attr` counts, and either end's.
        Edge ids stay the same. The edges' reverses go too. `static` names types with no time.
        """
        made = copy.copy(self)
        if before is not None and time_attr is not None:
            limit = {"time": inputs.as_moment("before", before), "time_attr": time_attr}
            made._before = [
                *self._before,
                copy.deepcopy(limit) | {"static": inputs.type_names(static)},
            ]
        elif before is not None or time_attr is not None or static:
            raise InvalidRequest("A view of the past needs both before and time_attr.")
        elif exclude_edges is NO_EDGES:
            raise InvalidRequest("Give exclude_edges, or before and time_attr.")
        made._excluded = excluded = dict(self._excluded)
        by_type = exclude_edges if isinstance(exclude_edges, Mapping) else {None: exclude_edges}
        for kind, given in by_type.items():
            name = self.full_type("edges", kind)
            ids = as_ids("exclude_edges", given, self._count("edges", name))
            parts = [part for part in (excluded.get(name, ids[:0]), ids) if part.size]
            excluded[name] = np.concatenate(parts or [ids])
        fields = made._view_fields() | {"version": self.version}
        reply = yield Operation(f"{self._path}/view", fields)
        made._view, made.num_edges = reply.message["view"], reply.message["num_edges"]
        made._twins = {name: ids.copy() for name, ids in reply.message["twins"].items()}
        return made

    @remote_giving_self
    def with_node_data(
        self, columns: inputs.Columns, *, type: str | None = None, timeout: float | None = None
    ) -> Call[Self]:
        """Store a new version with these node columns added or replaced. It shares all the rest.

        A view gives the same view of the new version.
        """
        schema, keys = self.info.nodes[self.full_type("nodes", type)], None
        given = uploads.by_name("columns", columns)
        if schema.has_keys and any(map(has_own_labels, given.values())):
            keys = text.from_reply((yield from self._send("keys", {"node_type": type})).message)
        data = yield calls.LocalWork(lambda: uploads.as_columns("columns", given, lambda: keys))
        body = Layout({"node_data": data, "node_type": type, "version": self.version})
        path = f"{self._path}/with_node_data"
        info = yield calls.Change("POST", path, body, self._path, builds_on_version=True)
        return (yield from self._moved_to(info))

    @remote_giving_self
    def propagate(
        self,
        column: str,
        hops: int,
        norm: Norm = "sym",
        self_loops: bool = True,
        *,
        edge_type: inputs.EdgeType | None = None,
        overwrite: bool = False,
        timeout: float | None = None,
    ) -> Call[Self]:
        """Propagate a node column along the edges, for SGC and SIGN. Stores a new version with
        the columns `<column>_1` to `<column>_<hops>`.

        Each is the one before, summed over incoming edges. A view gives the same view of the new
        version. A request that may not see all those edges cannot read the columns.
        Columns of those names that were not propagated are replaced only with `overwrite`.
        """
        fields = {"column": column, "hops": hops, "norm": norm, "self_loops": self_loops}
        fields |= {"edge_type": self.full_type("edges", edge_type), "version": self.version}
        fields |= {"overwrite": overwrite}
        body = Layout(fields | ({} if self._view is None else self._view_fields()))
        path = f"{self._path}/propagate"
        info = yield calls.Change("POST", path, body, self._path, builds_on_version=True)
        return (yield from self._moved_to(info))

    def changes(
        self,
        *,
        if_version: str | None = None,
        change_id: str | None = None,
        timeout: float | None = None,
    ) -> Changes[Self]:
        """Open a `with` or `async with` block of `Changes`, which together make one new version.

        They apply to the newest version, all or none. They raise `Conflict` unless `if_version` is
        the newest. Those that come again with the same `change_id` are made once.
        """

        def send(own: list[Message]) -> Any:
            return self._run(calls.within(timeout, self._commit(own, if_version, change_id)))

        return Changes(self._count, send, self._is_async)

    add_nodes = _alone(Changes.add_nodes)
    add_edges = _alone(Changes.add_edges)
    set_node_data = _alone(Changes.set_node_data)
    set_edge_data = _alone(Changes.set_edge_data)
    remove_edges = _alone(Changes.remove_edges)
    remove_nodes = _alone(Changes.remove_nodes)
    expire = _alone(Changes.expire)

    @remote
    def tag(self, tag: str, *, timeout: float | None = None) -> Call[None]:
        """Name this version, for `client.graph(name, version=tag)`. It is kept until untagged."""
        body = Layout({"tag": tag, "version": self.version})
        yield calls.Broadcast("POST", f"{self._path}/tag", body, is_repeatable=True)

    def _commit(
        self,
        changes: list[Message],
        if_version: str | None = None,
        change_id: str | None = None,
        ids_from: str | None = None,
    ) -> Call[Self]:
        fields: Message = {"changes": changes, "if_version": if_version}
        if self._view is not None or any(map(gives_ids, changes)):
            fields["version"] = ids_from or self.version
        fields["change_id"] = secrets.token_hex(12) if change_id is None else change_id
        return (yield from self._moved_to((yield calls.Commit(f"{self._path}/changes", fields))))

    def _moved_to(self, info: GraphInfo) -> Call[Self]:
        note_seen(self.client.seen, self.name, info.version)
        made, excluded = self.__class__(self.client, info), dict(self._excluded)
        if self._view is None:
            return made
        if any(info.edges[t].removed > self.info.edges[t].removed for t in excluded):
            for name, ids in self._twins.items():  # They can no longer be found from theirs.
                excluded[name] = np.union1d(excluded.get(name, ids).astype(np.int64), ids)
        made._before = self._before
        return (yield from call_of(made.view, exclude_edges=excluded))

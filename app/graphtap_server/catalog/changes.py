"""What a user can change. Each goes one way: a commit in memory, and then the store."""

import re

from graphtap.protocol.errors import AlreadyExists, InvalidRequest, NotFound, TooLarge, VersionGone
from graphtap.protocol.options import IfExists
from graphtap.protocol.schema import GraphInfo
from graphtap_kernels.graph import build, parts
from graphtap_kernels.graph.snapshot import commit
from graphtap_kernels.runtime.memory import Allocator
from graphtap_server.catalog.history import Commit, History
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.store import GraphStore


class Changes:
    def __init__(self, store: GraphStore, placement: Placement, max_nodes: int) -> None:
        self._store, self._placement, self._max_nodes = store, placement, max_nodes

    def create(
        self,
        name: str,
        lists: build.EdgeLists,
        if_exists: IfExists,
        allocator: Allocator,
        who: str | None = None,
    ) -> GraphInfo:
        with self._store.changing() as store:
            if if_exists == "error" and store.has(name):
                raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
            if if_exists == "reuse" and store.current(name):
                return store.get(name).info
            # A few bytes can declare a billion nodes, and an adjacency keeps an offset for each.
            if (nodes := sum(build.count_nodes(lists).values())) > self._max_nodes:
                raise TooLarge(
                    f"The graph has {nodes:,} nodes, but the limit is {self._max_nodes:,} (the "
                    "setting max_graph_nodes)."
                )
            if lists.coalesce:
                self._placement.refuse_if_sharded("coalesce")
            with self._placement.building(allocator):
                graph = build.build_graph(self._placement.host, lists)
            arrays = {at: parts.array_of(part) for at, part in parts.table_parts(graph).items()}
            dropped = _dropped(store, name, set(arrays))
            note = Commit(
                change=f"loaded, without {', '.join(dropped)}" if dropped else "loaded", who=who
            )
            arrays |= parts.topology_arrays(graph)
            info = store.add(name, parts.outline_of(graph.schema), arrays, [], note, allocator)
            return info.model_copy(update={"dropped_columns": dropped})

    def with_node_data(
        self,
        name: str,
        version: str | None,
        node_type: str | None,
        columns: build.Columns,
        allocator: Allocator,
        who: str | None = None,
    ) -> GraphInfo:
        with self._store.changing() as store:
            if store.resolve(name, version) != (current := store.resolve(name, None)):
                raise VersionGone(
                    f"Graph {name!r} is now at version {current}, and a change to version "
                    f"{version!r} would undo that. Look the graph up again."
                )
            base, host = store.opened_version(name, current).local, self._placement.host
            node_type = base.schema.node_type(node_type)
            graph = commit(base, build.node_columns(host, base.schema, node_type, columns))
            old, new = parts.table_parts(base), parts.table_parts(graph)
            arrays = {at: parts.array_of(new[at]) for at in new if new[at] is not old.get(at)}
            kept, moved = store.files_of(name, current).without(old.keys() - new | arrays.keys())
            labels = (_label(node_type, key, base.schema.typed) for key in columns)
            note, outline = (
                Commit(change=f"set {', '.join(labels)}", who=who),
                parts.outline_of(graph.schema),
            )
            return store.add(name, outline, arrays | moved, kept, note, allocator)

    def restore(self, name: str, version: str, who: str | None = None) -> GraphInfo:
        with self._store.changing() as store:
            served = store.opened_version(name, version)
            return store.go_back(served, Commit(change=f"restored {version}", who=who))

    def tag(self, name: str, tag: str, version: str | None) -> None:
        if re.fullmatch("[0-9a-f]{16}", tag):
            raise InvalidRequest(f"The tag {tag!r} could be taken for a version.")
        with self._store.changing() as store:
            history, version = store.read_history(name), store.resolve(name, version)
            if (taken := history.tags.get(tag, version)) != version:
                raise AlreadyExists(f"The tag {tag!r} is on version {taken}. Untag it first.")
            store.write_history(
                name, History(commits=history.commits, tags=history.tags | {tag: version})
            )

    def untag(self, name: str, tag: str) -> None:
        with self._store.changing() as store:
            if tag not in (history := store.read_history(name)).tags:
                known = ", ".join(sorted(history.tags)[:20]) or "none"
                raise NotFound(f"Graph {name!r} has no tag {tag!r}. Its tags: {known}.")
            tags = {key: version for key, version in history.tags.items() if key != tag}
            store.write_history(name, History(commits=history.commits, tags=tags))

    def purge(self, name: str) -> None:
        with self._store.changing() as store:
            store.resolve(name, None)  # A damaged graph needs its earlier versions.
            history = store.read_history(name)
            store.write_history(name, history.without(set(history.replaced())))


def _label(type_name: str, column: str, typed: bool) -> str:
    return f"{type_name}.{column}" if typed and type_name else column


def _dropped(store: GraphStore, name: str, places: set[parts.Place]) -> list[str]:
    """The current version's columns that are not among these."""
    if not (current := store.current(name)):
        return []
    lost = (each.place for each in current.manifest.arrays if each.place not in places)
    return [
        _label(of, column, current.info.typed) for _, of, role, column in lost if role == "data"
    ]

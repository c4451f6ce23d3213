"""What a user can change. Each goes one way: a commit in memory, and then the store."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from graphtap.protocol.errors import (
    AlreadyExists,
    Conflict,
    InvalidRequest,
    NotFound,
    TooLarge,
    VersionGone,
)
from graphtap.protocol.options import IfExists
from graphtap.protocol.schema import GraphInfo
from graphtap.protocol.versions import Logged
from graphtap_kernels.changes.draft import Draft
from graphtap_kernels.graph import build, parts
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.snapshot import Snapshot, commit
from graphtap_kernels.graph.withheld import stale_columns
from graphtap_kernels.runtime.memory import Allocator
from graphtap_server.catalog import appends
from graphtap_server.catalog.checkpoints import Checkpoints
from graphtap_server.catalog.erasure import holds_removed
from graphtap_server.catalog.history import Commit
from graphtap_server.catalog.journal import record_of
from graphtap_server.catalog.log import Record
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.served import Served
from graphtap_server.catalog.store import GraphStore


class Changes:
    def __init__(
        self, store: GraphStore, placement: Placement, checkpoints: Checkpoints, max_nodes: int
    ) -> None:
        self._store, self._placement, self._max_nodes = store, placement, max_nodes
        self._checkpoints = checkpoints

    def append(self, name: str, wishes: Sequence[appends.Wish]) -> list[GraphInfo | Exception]:
        return appends.append(self._store, self._placement, name, wishes, self._max_nodes)

    def built(self, lists: build.EdgeLists, allocator: Allocator) -> Snapshot:
        """The long part of an upload, which any thread may do with no lock."""
        # A few bytes can declare a billion nodes, and an adjacency keeps an offset for each.
        if (nodes := sum(build.count_nodes(lists).values())) > self._max_nodes:
            raise TooLarge(
                f"The graph has {nodes:,} nodes, but the limit is {self._max_nodes:,} (the "
                "setting max_graph_nodes)."
            )
        if lists.coalesce:
            self._placement.refuse_if_sharded("coalesce")
        with self._placement.building(allocator):
            return build.build_graph(self._placement.host, lists)

    def existing(self, name: str, if_exists: IfExists) -> GraphInfo | None:
        if if_exists == "error" and self._store.has(name):
            raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
        served = self._store.current(name)
        return served.info if served and if_exists == "reuse" else None

    def create(
        self,
        name: str,
        graph: Snapshot,
        if_exists: IfExists,
        allocator: Allocator,
        who: str | None = None,
    ) -> GraphInfo:
        with self._store.changing() as store:
            if existing := self.existing(name, if_exists):
                return existing
            arrays = {
                at: parts.array_of(graph, at, part) for at, part in parts.table_parts(graph).items()
            }
            dropped = _dropped(store, name, set(arrays))
            note = Commit.beginning(
                change=f"loaded, without {', '.join(dropped)}" if dropped else "loaded", who=who
            )
            arrays |= parts.topology_arrays(graph)
            info = store.add(name, parts.outline_of(graph), arrays, [], note, allocator)
            return info.model_copy(update={"dropped_columns": dropped})

    def check_current(self, name: str, version: str | None) -> str:
        if self._store.resolve(name, version) != (current := self._store.resolve(name, None)):
            raise VersionGone(
                f"Graph {name!r} is now at version {current}, and a change to version "
                f"{version!r} would undo that. Look the graph up again."
            )
        return current

    def with_node_data(
        self,
        name: str,
        version: str | None,
        node_type: str | None,
        columns: build.Columns,
        allocator: Allocator,
        who: str | None = None,
        derivation: Derivation | None = None,
    ) -> GraphInfo:
        with self._store.changing() as store:
            current = self.check_current(name, version)
            host, schema = self._placement.host, store.head(name).local.schema
            node_type = schema.node_type(node_type)
            change = build.node_columns(host, schema, node_type, columns, derivation)
            self._checkpoints.make(name)
            base = store.head(name).local
            graph = commit(base, change, *build.link_times(host, base, node_type, columns))
            old, new = parts.table_parts(base), parts.table_parts(graph)
            arrays = {
                at: parts.array_of(graph, at, p) for at, p in new.items() if p is not old.get(at)
            }
            kept, moved = store.files_of(name, current).without(old.keys() - new | arrays.keys())
            labels = ", ".join(_label(node_type, key, schema.typed) for key in columns)
            said = f"{'propagated' if derivation else 'set'} {labels}"
            note = store.journal(name).commit.next(1, change=said, who=who)
            return store.add(name, parts.outline_of(graph), arrays | moved, kept, note, allocator)

    def _first_records(
        self, served: Served, commit: Commit, make: Callable[[Draft], None], who: str | None
    ) -> list[Record]:
        """What a commit's log begins with: this change, or nothing if it takes no step."""
        with self._placement.changing(served):
            make(draft := Draft(served.local, served.load, self._max_nodes))
        place = commit.era, commit.number + 1, commit.version
        return [record_of(*place, draft, who)] if draft.steps else []

    def restore(self, name: str, version: str, who: str | None = None) -> GraphInfo:
        with self._store.changing() as store, store.tidied(name):
            served, head, records = store.opened_version(name, version), store.current(name), []
            note = Commit.beginning(
                change=f"restored {version}", who=who, version=served.info.version
            )
            if head and head.load == served.load:
                skip_ids = partial(Draft.skip_ids, later=head.local)
                records = self._first_records(served, note, skip_ids, who)
            self._checkpoints.save(served)
            return store.commit(name, note, records)

    def tag(self, name: str, tag: str, version: str | None) -> None:
        if re.fullmatch("[0-9a-f]{16}", tag) or Logged.of(tag):
            raise InvalidRequest(f"The tag {tag!r} could be taken for a version.")
        with self._store.changing() as store, store.tidied(name):
            position, history = store.locate(name, version), store.journal(name).history
            if (taken := history.tags.get(tag, version := position.version)) != version:
                raise AlreadyExists(f"The tag {tag!r} is on version {taken}. Untag it first.")
            saved = {version: position.as_commit()} if position.entries else {}
            if saved:
                self._checkpoints.save(store.opened_version(name, version))
            store.write_history(name, history.with_tags(history.tags | {tag: version}, saved))

    def untag(self, name: str, tag: str) -> None:
        with self._store.changing() as store:
            if tag not in (history := store.journal(name).history).tags:
                known = ", ".join(sorted(history.tags)[:20]) or "none"
                raise NotFound(f"Graph {name!r} has no tag {tag!r}. Its tags: {known}.")
            tags = {key: version for key, version in history.tags.items() if key != tag}
            store.write_history(name, history.with_tags(tags, {}))

    def purge(self, name: str, who: str | None = None) -> None:
        with self._store.changing() as store:
            head, tags = store.head(name), store.journal(name).history.tags
            holding = [
                t for t in sorted(tags) if holds_removed(store.files_of(name, tags[t]), head)
            ]
            if holding:
                raise Conflict(
                    f"What was removed from {name!r} may still be in the versions that are tagged "
                    f"{', '.join(holding)}. Untag them, purge, and only then tag again."
                )
            if stale := stale_columns(head.local):
                raise Conflict(
                    f"What was removed from {name!r} is still in the columns {', '.join(stale)}. "
                    "Call propagate again or replace them, and then purge."
                )
            self._checkpoints.make(name)
            head, journal = store.head(name), store.journal(name)
            if records := self._first_records(head, journal.commit, Draft.erase_unused_texts, who):
                store.write_log(name, records)
                self._checkpoints.make(name)
            store.write_history(name, store.journal(name).history.purged())
            store.renew_index_record(name)


def _label(type_name: str, column: str, typed: bool) -> str:
    return f"{type_name}.{column}" if typed and type_name else column


def _dropped(store: GraphStore, name: str, places: set[parts.Place]) -> list[str]:
    """The current version's columns that are not among these."""
    if not (current := store.current(name)):
        return []
    lost = sorted(parts.table_parts(current.local).keys() - places)
    names = (_label(of, own, current.info.typed) for _, of, role, own in lost if role == "data")
    return list(dict.fromkeys(names))

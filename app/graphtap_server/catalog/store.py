"""Graphs by name and version. Any thread may look one up; one thread makes all the changes.

A change goes one way: a commit in memory, its files, its placement, and then the name.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphtap.protocol.errors import (
    AlreadyExists,
    Damaged,
    NotFound,
    TooLarge,
    Unavailable,
    VersionGone,
)
from graphtap.protocol.options import IfExists
from graphtap.protocol.schema import GraphInfo, GraphList
from graphtap_kernels.graph import build, parts
from graphtap_kernels.graph.snapshot import Snapshot, commit
from graphtap_kernels.runtime.memory import Allocator
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.manifest import FORMAT, StoredArray, StoredVersion, Unreadable
from graphtap_server.catalog.placement import Arrays, Placement
from graphtap_server.catalog.served import Served
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")


class GraphStore:
    def __init__(self, settings: Settings, folder: DataFolder, placement: Placement) -> None:
        self._settings, self._folder, self._placement = settings, folder, placement
        self.opened, self._lock = threading.Event(), threading.Lock()
        self._current: dict[str, Served] = {}
        self._replaced: list[Served] = []
        self._damaged: dict[str, str] = {}
        self._seen: dict[str, str] = {}  # The folder's current versions, when it was last read.

    def _check_opened(self) -> None:
        if not self.opened.is_set():
            raise Unavailable("The server is still reading its stored graphs.")

    def infos(self) -> list[GraphInfo]:
        with self._lock:
            return [self._current[name].info for name in sorted(self._current)]

    def listing(self) -> GraphList:
        self._check_opened()
        return GraphList(graphs=self.infos(), damaged=dict(self._damaged))

    def get(self, name: str, version: str | None = None) -> Served:
        with self._lock:
            if (current := self._current.get(name)) is None:
                self._check_opened()
                if name in self._damaged:
                    raise Damaged(self._damaged[name])
                known = ", ".join(sorted(self._current)[:20]) or "none"
                raise NotFound(f"There is no graph {name!r}. Available: {known}.")
            for served in (current, *self._replaced):
                if served.info.name == name and served.is_called(version):
                    served.last_used = time.monotonic()
                    return served
        raise VersionGone(
            f"Graph {name!r} is at version {current.info.version}; version {version!r} is not "
            "kept. Look the graph up again to use the current one."
        )

    def create(
        self, name: str, lists: build.EdgeLists, if_exists: IfExists, allocator: Allocator
    ) -> GraphInfo:
        with self._changing():
            if if_exists == "error" and name in self._seen:
                raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
            if if_exists == "reuse" and name in self._current:
                return self._current[name].info
            # A few bytes can declare a billion nodes, and an adjacency keeps an offset for each.
            if (nodes := sum(build.count_nodes(lists).values())) > (
                limit := self._settings.max_graph_nodes
            ):
                raise TooLarge(
                    f"The graph has {nodes:,} nodes, but the limit is {limit:,} (the setting "
                    "max_graph_nodes)."
                )
            if lists.coalesce:
                self._placement.refuse_if_sharded("coalesce")
            with self._placement.building(allocator):
                graph = build.build_graph(self._placement.host, lists)
            arrays = parts.topology_arrays(graph) | _table_arrays(graph)
            return self._store(name, parts.outline_of(graph.schema), arrays, allocator=allocator)

    def with_node_data(
        self,
        name: str,
        version: str | None,
        node_type: str | None,
        columns: build.Columns,
        allocator: Allocator,
    ) -> GraphInfo:
        with self._changing():
            if not (base := self.get(name)).is_called(version):
                raise VersionGone(
                    f"Graph {name!r} is now at version {base.info.version}, and a change to "
                    f"version {version!r} would undo that. Look the graph up again."
                )
            schema, host = base.local.schema, self._placement.host
            change = build.node_columns(host, schema, schema.node_type(node_type), columns)
            graph = commit(base.local, change)
            old, new = parts.table_parts(base.local), parts.table_parts(graph)
            arrays = {
                at: parts.array_of(part) for at, part in new.items() if part is not old.get(at)
            }
            gone = old.keys() - new.keys() | arrays.keys() | base.stored.unsaved.keys()
            kept = [each for each in base.stored.manifest.arrays if each.place not in gone]
            outline = parts.outline_of(graph.schema)
            return self._store(
                name, outline, arrays | base.stored.unsaved, kept, allocator=allocator
            )

    def _store(
        self,
        name: str,
        outline: parts.Outline,
        arrays: Arrays,
        kept: Sequence[StoredArray] = (),
        *,
        allocator: Allocator,
    ) -> GraphInfo:
        """A version that cannot be served is never committed, so the earlier one stays."""
        current = self._current.get(name)
        in_memory = None if self._placement.is_spill(allocator) else arrays
        with self._folder.storing(
            name, outline, arrays, kept, current.stored.manifest if current else None
        ) as stored:
            served = self._placement.open(name, stored, current, in_memory=in_memory, is_new=True)
        if current and current.info.version == served.info.version:
            current.stored = stored  # It keeps its views.
            return current.info
        self._seen[name] = served.info.version
        return self._put(served).info

    def delete(self, name: str) -> None:
        with self._changing():
            if name not in self._seen:
                raise NotFound(f"There is no graph {name!r}.")
            self._folder.delete(name)
            self._catch_up()

    def is_behind(self) -> bool:
        try:
            return self._folder.current_versions() != self._seen
        except FileNotFoundError:  # It takes no lock, and a graph was being deleted.
            return True

    def refresh(self) -> None:
        """Take in the stored graphs, and what other servers on the same folder have changed."""
        try:
            with self._changing():
                pass
        except Exception:
            log.exception("The data folder cannot be read.")
        self.opened.set()

    def sweep(self) -> None:
        oldest = time.monotonic() - self._settings.replaced_seconds
        with self._lock:
            self._replaced = [each for each in self._replaced if each.last_used > oldest]

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._folder.locked():
            if not self.opened.is_set():
                self._folder.tidy()
            self._catch_up()
            self._pass_memory_on()
            yield
            self._pass_memory_on()

    def _catch_up(self) -> None:
        versions = self._folder.current_versions()
        for name in self._seen.keys() - versions.keys():
            self._remove(name)
        for name, version in sorted(versions.items() - self._seen.items()):
            try:
                self._put(
                    self._placement.open(name, self._open(name, version), self._current.get(name))
                )
            except (Unreadable, MemoryError, OSError, Damaged) as error:
                why = error.strerror if isinstance(error, OSError) else str(error)
                why = "there is not enough memory for it" if isinstance(error, MemoryError) else why
                reason = f"Graph {name!r} cannot be served: {why}."
                log.error("%s", reason)
                self._remove(name)
                self._damaged[name] = reason
        self._seen = versions

    def _open(self, name: str, version: str, migrate: bool = True) -> StoredVersion:
        """And store it in the present format, if the disk has room."""
        with self._placement.building(self._placement.allocator(self._folder.size_of(name))):
            old = self._folder.open(name, version, self._placement.host)
        if old.manifest.format == FORMAT or not migrate:
            return old
        kept = [each for each in old.manifest.arrays if each.place not in old.unsaved]
        old.read(is_mapped=True, check=True)  # A damaged graph stays as it is.
        try:
            with self._folder.storing(
                name, old.manifest.outline, old.unsaved, kept, version=version
            ) as new:
                return new
        except OSError as error:
            log.warning("Graph %r is not converted until the next start: %s.", name, error.strerror)
            return self._open(name, version, migrate=False)

    def _put(self, served: Served) -> Served:
        name, version = served.info.name, served.info.version
        with self._lock:
            older = [*self._replaced, *filter(None, [self._current.get(name)])]
            self._replaced = [e for e in older if (e.info.name, e.info.version) != (name, version)]
            self._damaged.pop(name, None)
            self._current[name] = served
        self._account()
        return served

    def _remove(self, name: str) -> None:
        with self._lock:
            self._current.pop(name, None)
            self._damaged.pop(name, None)
            self._replaced = [each for each in self._replaced if each.info.name != name]

    def _account(self) -> bool:
        return self._placement.account_for([*self._current.values(), *self._replaced])

    def _pass_memory_on(self) -> None:
        """From versions that have gone, to those that were short of GPU memory."""
        if self._account():
            # An older version may be holding a graph's arrays.
            for name in sorted(self._current.keys() - {each.info.name for each in self._replaced}):
                if self._placement.would_gain(self._current[name]):
                    # The CPU stands in meanwhile, since the GPU may not have room for two copies.
                    for on_cpu in (True, False):
                        self._put(
                            self._placement.open(
                                name, self._current[name].stored, is_new=True, on_cpu=on_cpu
                            )
                        )
            self._placement.release()


def _table_arrays(graph: Snapshot) -> Arrays:
    return {place: parts.array_of(part) for place, part in parts.table_parts(graph).items()}

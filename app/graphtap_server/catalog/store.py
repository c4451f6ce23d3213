"""Changes to the set of graphs, kept the same on disk and in the catalog. One thread runs them."""

import logging
from functools import partial

from graphtap.protocol.errors import (
    AlreadyExists,
    Damaged,
    NotFound,
    TooLarge,
    VersionGone,
)
from graphtap.protocol.options import IfExists
from graphtap.protocol.schema import GraphInfo
from graphtap_kernels.graph import build, parts
from graphtap_kernels.runtime.memory import Account, Make, charging
from graphtap_server.catalog.files import Store, Unreadable
from graphtap_server.catalog.placement import Residence
from graphtap_server.catalog.versions import Catalog, Served

log = logging.getLogger("graphtap")


class Library:
    def __init__(
        self, catalog: Catalog, store: Store, residence: Residence, most_nodes: int
    ) -> None:
        self._catalog, self.store, self._residence = catalog, store, residence
        self._most_nodes = most_nodes
        self._seen: dict[str, str] = {}

    def is_behind(self) -> bool:
        try:
            return self.store.current_versions() != self._seen
        except FileNotFoundError:  # It takes no lock, and a graph was being deleted.
            return True

    def refresh(self) -> None:
        """Take in the stored graphs, and what other servers on the same folder have changed."""
        try:
            with self.store.locked():
                if not self._catalog.opened.is_set():
                    self.store.tidy()
                self._catch_up()
                self._residence.tidy()
        except Exception:
            log.exception("The data folder cannot be read.")
        self._catalog.opened.set()

    def _catch_up(self) -> None:
        stored = self.store.current_versions()
        for name in self._seen.keys() - stored.keys():
            self._catalog.remove(name)
        for name, version in sorted(stored.items() - self._seen.items()):
            try:
                self._residence.serve(name, self.store.manifest(name, version), check=True)
            except (Unreadable, MemoryError, Damaged) as error:
                reason = f"Graph {name!r} cannot be served: {error}."
                log.error("%s", reason)
                self._catalog.remove(name, reason)
        self._seen = stored

    def _noted(self, served: Served) -> GraphInfo:
        self._seen[served.info.name] = served.info.version
        return served.info

    def _check_size(self, lists: build.EdgeLists) -> None:
        """A few bytes can declare a billion nodes, and every edge type keeps an offset for each."""
        counts = build.count_nodes(lists)
        reversed_too = lists.edges if lists.add_reverse else lists.foreign_keys
        ends = [kind.dst for kind in lists.edges] + [kind.src for kind in reversed_too]
        rows = max(sum(counts[node_type] for node_type in ends), sum(counts.values()))
        if rows > self._most_nodes:
            raise TooLarge(
                f"The graph has {rows:,} nodes, counted once for each edge type that leads to "
                f"them, but the limit is {self._most_nodes:,} (the setting max_graph_nodes)."
            )

    def create(
        self, name: str, lists: build.EdgeLists, if_exists: IfExists, allocator: Make
    ) -> GraphInfo:
        with self.store.locked():
            self._catch_up()
            current = self._catalog.current(name)
            if if_exists == "error" and name in self._seen:
                raise AlreadyExists(f"Graph {name!r} already exists, and if_exists is 'error'.")
            if if_exists == "reuse" and current:
                return current.info
            self._check_size(lists)
            if lists.coalesce:
                self._residence.refuse_if_sharded("coalesce")
            spills = allocator is self._residence.spill
            with charging(Account(0, allocator) if spills else Account()):
                graph = build.build_graph(self._residence.host, lists)
            arrays = parts.arrays(graph)
            manifest = self.store.write(
                name, parts.outline(graph), arrays, try_out=partial(self._residence.try_out, name)
            )
            if current and current.info.version == manifest.version:
                return current.info
            return self._noted(self._residence.serve(name, manifest, None if spills else arrays))

    def with_node_data(
        self, name: str, version: str | None, node_type: str | None, columns: build.Columns
    ) -> GraphInfo:
        with self.store.locked():
            self._catch_up()
            base = self._catalog.get(name)
            if version not in (None, base.info.version):
                raise VersionGone(
                    f"Graph {name!r} is now at version {base.info.version}, and a change to "
                    f"version {version!r} would undo that. Look the graph up again."
                )
            node_type = base.graph.node_type(node_type)
            graph = build.with_node_data(base.graph, {node_type: columns}, self._residence.host)

            def is_new(place: parts.Place) -> bool:
                return place[:2] == ("nodes", node_type) and place[3] in columns

            added = {place: array for place, array in parts.arrays(graph).items() if is_new(place)}
            dropped = {each.place for each in base.manifest.arrays if is_new(each.place)}
            manifest = self.store.write(
                name,
                parts.outline(graph),
                added,
                base.manifest,
                dropped,
                partial(self._residence.try_out, name),
            )
            extension = graph, graph.nodes[node_type], list(columns)
            return self._noted(self._residence.serve_extended(base, manifest, *extension))

    def delete(self, name: str) -> None:
        with self.store.locked():
            self._catch_up()
            if name not in self._seen:
                raise NotFound(f"There is no graph {name!r}.")
            self.store.delete(name)
            self._catch_up()
            self._residence.tidy()

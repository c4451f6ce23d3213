"""Changes to the set of graphs, kept the same on disk and in the catalog. One thread runs them."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphtap.protocol.errors import (
    AlreadyExists,
    Damaged,
    InvalidRequest,
    NotFound,
    TooLarge,
    VersionGone,
)
from graphtap.protocol.requests import IfExists
from graphtap.protocol.schema import GraphInfo
from graphtap_kernels import build, parts, placement
from graphtap_kernels.allowance import Account, Make, charging
from graphtap_kernels.devices.base import Device
from graphtap_kernels.devices.cpu import CpuDevice
from graphtap_kernels.far import FarColumn
from graphtap_kernels.portable import HostArray
from graphtap_kernels.shards.sharded import sharded_graph
from graphtap_server import spill
from graphtap_server.catalog import Catalog, Served
from graphtap_server.settings import Settings
from graphtap_server.storage import Manifest, Store, Unreadable

if TYPE_CHECKING:
    from graphtap_server.cluster import Cluster

log = logging.getLogger("graphtap")


class Library:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        device: Device,
        host: CpuDevice,
        cluster: "Cluster | None",
    ) -> None:
        self._catalog, self._budget = catalog, 0 if cluster else settings.memory_bytes
        self._cluster, self._shards = cluster, settings.shards
        self._device, self._host = device, host
        self.store = Store(settings.data_dir, durable=not settings.temporary)
        self._spill = host.indexes.overflow = partial(spill.zeros, self.store.staging)
        self._most_nodes = settings.max_graph_nodes
        budget = settings.gpu_memory_bytes
        self._gpu_budget = device.free_bytes() * 7 // 10 if budget is None else budget
        self._gpu_room_before = self._gpu_budget
        self._seen: dict[str, str] = {}

    def _room(self) -> int:
        """For indexes and further graphs. Indexes past it are built in files."""
        room = self._host.indexes.limit = self._budget - self._catalog.bytes_in_use()[1]
        return room

    def _gpu_room(self) -> int:
        return self._gpu_budget - self._catalog.bytes_in_use()[0]

    def _fits(self, size: int) -> bool:
        return self._host.indexes.used + size < self._room()

    def allocator(self, upload_bytes: int) -> Make:
        """Where an upload is received and indexed, which takes up to twice its size."""
        return np.empty if self._fits(2 * upload_bytes) else self._spill

    def refuse_if_sharded(self, what: str) -> None:
        if self._cluster:
            raise InvalidRequest(
                f"{what} is not available on a sharded server, as it needs the graph in one memory."
            )

    def is_behind(self) -> bool:
        try:
            return self.store.current_versions() != self._seen
        except FileNotFoundError:  # It takes no lock, and a graph was being deleted.
            return True

    def _try_out(self, name: str) -> Callable[[Manifest, Path], None] | None:
        return partial(self._cluster.try_out, name) if self._cluster else None

    def refresh(self) -> None:
        """Take in the stored graphs, and what other servers on the same folder have changed."""
        try:
            with self.store.locked():
                if not self._catalog.opened.is_set():
                    self.store.tidy()
                self._catch_up()
                self._use_freed_gpu_memory()
        except Exception:
            log.exception("The data folder cannot be read.")
        self._room()
        if self._cluster:
            self._cluster.keep_only(self._catalog.versions())
        self._catalog.opened.set()

    def _use_freed_gpu_memory(self) -> None:
        """Give it back, or to a graph that was placed while the GPU was fuller."""
        if self._gpu_room() > self._gpu_room_before:
            for name in [name for name in self._seen if self._would_gain(name)]:
                manifest = self._catalog.get(name).manifest
                # The CPU stands in meanwhile, since the GPU may not have room for two copies.
                self._serve(name, manifest, None, on_cpu=True)
                self._serve(name, manifest, None)
            self._device.release()
        self._gpu_room_before = self._gpu_room()

    def _would_gain(self, name: str) -> bool:
        served, room = self._catalog.current(name), self._gpu_room()
        if served is None or sum(kept == name for kept, _ in self._catalog.versions()) > 1:
            return False  # An older version may be holding its arrays.
        if served.graph.device is self._host:
            return room >= sum(a.bytes for a in served.manifest.arrays if a.place[2] == "incoming")
        is_split = any(isinstance(a, FarColumn) for a in parts.arrays(served.graph).values())
        return is_split and room > sum(each.gpu_bytes for each in served.info.arrays) // 20

    def _catch_up(self) -> None:
        stored = self.store.current_versions()
        for name in self._seen.keys() - stored.keys():
            self._catalog.remove(name)
        for name, version in sorted(stored.items() - self._seen.items()):
            try:
                self._serve(name, self.store.manifest(name, version), None, check=True)
            except (Unreadable, MemoryError, Damaged) as error:
                reason = f"Graph {name!r} cannot be served: {error}."
                log.error("%s", reason)
                self._catalog.remove(name, reason)
        self._seen = stored

    def _serve(
        self,
        name: str,
        manifest: Manifest,
        arrays: dict[parts.Place, HostArray] | None,
        check: bool = False,
        on_cpu: bool = False,
    ) -> GraphInfo:
        mapped, device = not self._fits(manifest.bytes), self._host if on_cpu else self._device
        if arrays is None or mapped:
            arrays = self.store.read(name, manifest, mapped, check)
        if self._cluster:
            send = self._cluster.open((name, manifest.version))
            arrays = self.store.read(name, manifest, mapped, check=False)  # With no page touched.
            graph = sharded_graph(self._host, manifest.outline, arrays, self._shards, send)
            return self._put(Served.of(name, graph, manifest, mapped))
        if device is not self._host:
            try:
                with device.working():
                    arrays = placement.place(
                        device, self._host, manifest.outline, arrays, self._gpu_room()
                    )
            except MemoryError as error:
                log.warning("Graph %r is served by the CPU: %s.", name, error)
                device = self._host
        graph = parts.put_together(device, manifest.outline, arrays)
        return self._put(Served.of(name, graph, manifest, mapped))

    def _put(self, served: Served) -> GraphInfo:
        self._catalog.put(served)
        self._seen[served.info.name] = served.info.version
        self._room()
        self._gpu_room_before = min(self._gpu_room_before, self._gpu_room())
        return served.info

    def _check_size(self, lists: build.EdgeLists) -> None:
        """A few bytes can declare a billion nodes, and every edge type keeps an offset for each."""
        counts = build.count_nodes(lists)
        ends = [t for kind in lists.edges for t in (kind.dst, *[kind.src] * lists.add_reverse)]
        if (rows := sum(counts[node_type] for node_type in ends)) > self._most_nodes or sum(
            counts.values()
        ) > self._most_nodes:
            raise TooLarge(
                f"The graph has {max(rows, sum(counts.values())):,} nodes, counted once for each "
                f"edge type that leads to them, but the limit is {self._most_nodes:,} (the setting "
                "max_graph_nodes)."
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
                self.refuse_if_sharded("coalesce")
            spills = allocator is self._spill
            with charging(Account(0, allocator) if spills else Account()):
                graph = build.build_graph(self._host, lists)
            arrays = parts.arrays(graph)
            manifest = self.store.write(
                name, parts.outline(graph), arrays, try_out=self._try_out(name)
            )
            if current and current.info.version == manifest.version:
                return current.info
            return self._serve(name, manifest, None if spills else arrays)

    def with_node_data(
        self, name: str, version: str | None, node_type: str | None, columns: build.Columns
    ) -> GraphInfo:
        with self.store.locked():
            self._catch_up()
            base = self._catalog.get(name)
            if version not in (None, base.info.version):
                raise VersionGone(
                    f"Graph {name!r} is now at version {base.info.version}, and a change to "
                    "version "
                    f"{version!r} would undo that. Look the graph up again."
                )
            node_type = base.graph.node_type(node_type)
            graph = build.with_node_data(base.graph, {node_type: columns}, self._host)

            def is_new(place: parts.Place) -> bool:
                return place[:2] == ("nodes", node_type) and place[3] in columns

            added = {place: array for place, array in parts.arrays(graph).items() if is_new(place)}
            dropped = {each.place for each in base.manifest.arrays if is_new(each.place)}
            manifest = self.store.write(
                name, base.manifest.outline, added, base.manifest, dropped, self._try_out(name)
            )
            if base.mapped:
                return self._serve(name, manifest, None)
            nodes, room = graph.nodes[node_type], self._gpu_room()
            if graph.device is not self._host:
                with graph.device.working():
                    for key in columns:
                        rows = nodes.data[key]
                        nodes.data[key] = placement.place_column(
                            graph.device, self._host, rows, room
                        )
                        room -= rows.nbytes
            return self._put(Served.of(name, graph, manifest, mapped=False))

    def delete(self, name: str) -> None:
        with self.store.locked():
            self._catch_up()
            if name not in self._seen:
                raise NotFound(f"There is no graph {name!r}.")
            self.store.delete(name)
            self._catch_up()
            self._use_freed_gpu_memory()

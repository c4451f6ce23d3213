"""Where a stored version lives while it is served: the GPU, host memory, its files or shards."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphtap.protocol.errors import InvalidRequest
from graphtap_kernels.graph import parts, placement
from graphtap_kernels.graph.columns import FarColumn
from graphtap_kernels.graph.snapshot import Graph, NodeSet
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.memory import Make
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.shards.sharded import sharded_graph
from graphtap_server.catalog import mapping as spill
from graphtap_server.catalog.files import Manifest, Store
from graphtap_server.catalog.versions import Catalog, Served
from graphtap_server.settings import Settings

if TYPE_CHECKING:
    from graphtap_server.catalog.cluster import Cluster

log = logging.getLogger("graphtap")


class Residence:
    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        settings: Settings,
        device: Device,
        cluster: "Cluster | None",
    ) -> None:
        self._catalog, self._store, self._device = catalog, store, device
        self._cluster, self._shards = cluster, settings.shards
        self.host = device if isinstance(device, CpuDevice) else CpuDevice(settings.threads)
        self.spill = self.host.indexes.overflow = partial(spill.zeros, store.staging)
        self._host_budget = 0 if cluster else settings.memory_bytes
        given = settings.gpu_memory_bytes
        self._gpu_budget = device.free_bytes() * 7 // 10 if given is None else given
        self._least_gpu_room = self._gpu_budget  # Since the last `tidy`.

    def _rooms(self) -> tuple[int, int]:
        """What graphs leave of the GPU's budget, and of the host's."""
        on_gpu, on_host = self._catalog.bytes_in_use()
        return self._gpu_budget - on_gpu, self._host_budget - on_host

    def _fits(self, size: int) -> bool:
        return self.host.indexes.used + size < self._rooms()[1]

    def allocator(self, upload_bytes: int) -> Make:
        """Where an upload is received and indexed, which takes up to twice its size."""
        return np.empty if self._fits(2 * upload_bytes) else self.spill

    def refuse_if_sharded(self, what: str) -> None:
        if self._cluster:
            raise InvalidRequest(
                f"{what} is not available on a sharded server, as it needs the graph in one memory."
            )

    def try_out(self, name: str, manifest: Manifest, staged: Path) -> None:
        if self._cluster:
            self._cluster.try_out(name, manifest, staged)

    def serve(
        self,
        name: str,
        manifest: Manifest,
        arrays: dict[parts.Place, HostArray] | None = None,
        check: bool = False,
        on_cpu: bool = False,
    ) -> Served:
        """Make a version the catalog's current one. Without `arrays`, they are read from disk."""
        mapped, device = not self._fits(manifest.bytes), self.host if on_cpu else self._device
        if arrays is None or mapped:
            arrays = self._store.read(name, manifest, mapped, check)
        if self._cluster:
            send = self._cluster.open((name, manifest.version))
            arrays = self._store.read(name, manifest, mapped, check=False)  # With no page touched.
            graph = sharded_graph(self.host, manifest.outline, arrays, self._shards, send)
            return self._put(name, graph, manifest, mapped)
        if device is not self.host:
            try:
                with device.working():
                    room = self._rooms()[0]
                    arrays = placement.place(device, self.host, manifest.outline, arrays, room)
            except MemoryError as error:
                log.warning("Graph %r is served by the CPU: %s.", name, error)
                device = self.host
        graph = parts.put_together(device, manifest.outline, arrays)
        return self._put(name, graph, manifest, mapped)

    def serve_extended(
        self, base: Served, manifest: Manifest, graph: Graph, nodes: NodeSet, added: list[str]
    ) -> Served:
        """`graph` shares the arrays of `base`, but for the `added` columns of `nodes`."""
        if base.mapped:
            return self.serve(base.info.name, manifest)
        if graph.device is not self.host:
            room = self._rooms()[0]
            with graph.device.working():
                for key in added:
                    rows = nodes.data[key]
                    nodes.data[key] = placement.place_column(graph.device, self.host, rows, room)
                    room -= rows.nbytes
        return self._put(base.info.name, graph, manifest, mapped=False)

    def _put(self, name: str, graph: Graph, manifest: Manifest, mapped: bool) -> Served:
        self._catalog.put(served := Served.of(name, graph, manifest, mapped))
        gpu_room, self.host.indexes.limit = self._rooms()
        self._least_gpu_room = min(self._least_gpu_room, gpu_room)
        return served

    def tidy(self) -> None:
        """Pass on the memory of versions that have left the catalog."""
        if self._cluster:
            self._cluster.keep_only(self._catalog.versions())
        if self._rooms()[0] > self._least_gpu_room:
            for info in self._catalog.infos():
                if self._would_gain(info.name):
                    manifest = self._catalog.get(info.name).manifest
                    # The CPU stands in meanwhile, since the GPU may not have room for two copies.
                    self.serve(info.name, manifest, on_cpu=True)
                    self.serve(info.name, manifest)
            self._device.release()
        self._least_gpu_room, self.host.indexes.limit = self._rooms()

    def _would_gain(self, name: str) -> bool:
        """Whether a graph that was placed while the GPU was fuller should be placed again."""
        if sum(kept == name for kept, _ in self._catalog.versions()) > 1:
            return False  # An older version may be holding its arrays.
        served, room = self._catalog.get(name), self._rooms()[0]
        if served.graph.device is self.host:
            return room >= sum(a.bytes for a in served.manifest.arrays if a.place[2] == "incoming")
        is_split = any(isinstance(a, FarColumn) for a in parts.arrays(served.graph).values())
        return is_split and room > sum(served.gpu_arrays.values()) // 20

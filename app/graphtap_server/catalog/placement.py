"""Where a stored version is served from: the GPU, host memory, its files or shards."""

import logging
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from graphtap.protocol.errors import InvalidRequest
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.placement import SplitColumn, place_columns
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.memory import Allocator, MemoryAccount, charging
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.shards.partition import is_shared_out
from graphtap_kernels.shards.remote import Send, in_shards
from graphtap_server.catalog.history import Commit
from graphtap_server.catalog.manifest import Manifest, StoredVersion
from graphtap_server.catalog.mapping import spilled
from graphtap_server.catalog.served import Key, Served
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

Arrays = dict[parts.Place, HostArray]


class Cluster(Protocol):
    def warm_up(self) -> None: ...
    def open(self, name: str, stored: StoredVersion, is_new: bool) -> Send: ...
    def way_to(self, key: Key) -> Send: ...
    def prepare(self, key: Key) -> None: ...
    def keep_only(self, versions: set[Key]) -> None: ...


class Placement:
    def __init__(
        self, settings: Settings, device: Device, cluster: Cluster | None, staging: Path
    ) -> None:
        self._device, self._cluster, self._shards = device, cluster, settings.shards
        self.host = device.host
        self._spill = self.host.index_memory.overflow = partial(spilled, staging)
        self._host_budget = 0 if cluster else settings.memory_bytes
        given = settings.gpu_memory_bytes
        self._gpu_budget = device.free_bytes() * 7 // 10 if given is None else given
        self._gpu_room = self._gpu_budget  # What graphs leave of it.
        self._least_gpu_room = self._gpu_room  # Since the last `has_gained`.
        self._host_room = self.host.index_memory.limit = self._host_budget

    def account_for(self, kept: list[Served]) -> None:
        """Take note of the versions that are open."""
        gpu = {key: size for served in kept for key, size in served.gpu_arrays.items()}
        host = {key: size for served in kept for key, size in served.host_arrays.items()}
        self._gpu_room = self._gpu_budget - sum(gpu.values())
        self._host_room = self.host.index_memory.limit = self._host_budget - sum(host.values())
        if self._cluster:
            self._cluster.keep_only({each.key for each in kept})
        self._least_gpu_room = min(self._least_gpu_room, self._gpu_room)

    def has_gained(self) -> bool:
        """Whether GPU memory has come free since the last call. The device is given it back."""
        least, self._least_gpu_room = self._least_gpu_room, self._gpu_room
        if self._gpu_room > least:
            self.release()
        return self._gpu_room > least

    def _fits(self, size: int) -> bool:
        return self.host.index_memory.used + size < self._host_room

    def allocator(self, upload_bytes: int) -> Allocator:
        """Where an upload is received and indexed, which takes up to twice its size."""
        return np.empty if self._fits(2 * upload_bytes) else self._spill

    def is_spill(self, allocator: Allocator) -> bool:
        return allocator is self._spill

    def building(self, allocator: Allocator) -> AbstractContextManager[None]:
        return charging(
            MemoryAccount(0, allocator) if self.is_spill(allocator) else MemoryAccount()
        )

    def refuse_if_sharded(self, what: str) -> None:
        if self._cluster:
            raise InvalidRequest(
                f"{what} is not available on a sharded server, as it needs the graph in one memory."
            )

    def _to_share(
        self, manifest: Manifest, previous: Served | None
    ) -> tuple[Served | None, dict[parts.Place, int]]:
        """The version to share with, if any, and the bytes of each array that it lacks."""
        if previous and (
            previous.is_changed
            or previous.manifest.topology != manifest.topology
            or (previous.mapped and self._fits(manifest.bytes))
        ):
            previous = None
        known = {each.content for each in previous.manifest.arrays} if previous else set()
        new = {each.place: each.bytes for each in manifest.arrays if each.content not in known}
        return previous, new

    def has_room(self, manifest: Manifest, previous: Served | None) -> bool:
        size = sum(self._to_share(manifest, previous)[1].values())
        return self._fits(size) if self._device is self.host else size <= self._gpu_room

    def open(
        self,
        name: str,
        stored: StoredVersion,
        previous: Served | None = None,
        *,
        in_memory: Arrays | None = None,
        is_new: bool = False,
        on_cpu: bool = False,
    ) -> Served:
        """What it has in common with `previous` is shared, indexes and all. The rest is taken from
        `in_memory`, or read. Files that were not written just now are checked.
        """
        manifest, schema = stored.manifest, parts.schema_of(stored.manifest.outline)
        previous, new = self._to_share(manifest, previous)
        shared = {each.place for each in manifest.arrays} - new.keys()
        is_mapped = not self._fits(sum(new.values()))
        arrays = {} if is_mapped else {at: a for at, a in (in_memory or {}).items() if at in new}
        arrays |= stored.read(new.keys() - arrays.keys(), is_mapped=is_mapped, check=not is_new)
        tables = {} if previous is None else parts.table_parts(previous.local)
        tables = {place: part for place, part in tables.items() if place in shared}

        def placed_on(device: Device, topology: Topology | None) -> Snapshot:
            room = math.inf if device is self.host else self._gpu_room
            with device.working():
                if topology is None:
                    room -= sum(size for place, size in new.items() if place[2] == "incoming")
                    if room < 0:
                        raise MemoryError(
                            "its topology is larger than what is left of gpu_memory_bytes"
                        )
                    topology = parts.topology_of(device, manifest.outline, arrays)
                columns = {at: rows for at, rows in arrays.items() if at[2] == "data"}
                own = parts.TableParts(place_columns(topology, self.host, columns, room))
            beside = parts.BESIDE_COLUMNS
            own |= {at: beside[at[2]](a) for at, a in arrays.items() if at[2] in beside}
            return parts.put_together(schema, topology, tables | own)

        try:
            if previous:
                local = placed_on(previous.local.device, previous.local.topology)
            else:
                local = placed_on(self.host if on_cpu else self._device, None)
        except MemoryError as error:
            if on_cpu or self._device is self.host:
                raise
            log.warning("Graph %r is served by the CPU: %s.", name, error)
            on_host = (in_memory or {}) if is_mapped else (in_memory or {}) | arrays
            return self.open(name, stored, in_memory=on_host, is_new=is_new, on_cpu=True)
        mapped = set(new if is_mapped else ()) | (shared & previous.mapped if previous else set())
        if not self._cluster:
            return Served(name, manifest, local, local, mapped, set())
        graph = in_shards(local, self._shards, self._cluster.open(name, stored, is_new))
        return Served(name, manifest, graph, local, mapped, set(filter(is_shared_out, mapped)))

    @contextmanager
    def changing(self, served: Served) -> Iterator[None]:
        """What a change allocates stays with the graph, as an index does."""
        with (device := served.local.device).working(), charging(device.index_memory):
            yield

    def after(
        self, served: Served, local: Snapshot, version: str, commit: Commit, entries: int
    ) -> Served:
        """The version that so many entries of a commit's log lead to."""
        graph, key = local, Key(served.info.name, commit.version, commit.log, entries)
        if self._cluster:
            graph = in_shards(local, self._shards, self._cluster.way_to(key), served.graph)
        made = served.after(version, graph, local)
        made.commit, made.entries = commit, entries
        return made

    def announce(self, served: Served) -> None:
        """Its changes are in the log, where shards can read them before they are asked to."""
        if self._cluster and served.entries:
            self._cluster.prepare(served.key)

    def would_gain(self, served: Served) -> bool:
        """Whether a graph that was placed while the GPU was fuller should be placed again."""
        if served.local.device is self.host:
            stored = served.manifest.arrays
            return self._gpu_room >= sum(a.bytes for a in stored if a.place[2] == "incoming")
        is_split = any(isinstance(a, SplitColumn) for a in parts.table_parts(served.local).values())
        return is_split and self._gpu_room > sum(served.gpu_arrays.values()) // 20

    def release(self) -> None:
        self._device.release()

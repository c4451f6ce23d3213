"""What a running server holds: its device, graphs, reply buffers and worker threads."""

import asyncio
import logging
import os
import shutil
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from graphtap.protocol.errors import NotFound, Overloaded, VersionGone
from graphtap_kernels import warm_up
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.devices import DeviceUnavailable, open_device
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.memory import MemoryBudget
from graphtap_server.catalog.changes import Changes
from graphtap_server.catalog.checkpoints import Checkpoints
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.placement import Cluster, Placement
from graphtap_server.catalog.store import GraphStore
from graphtap_server.catalog.tokens import Tokens
from graphtap_server.catalog.versions import NotOpen
from graphtap_server.execution.admission import Admission
from graphtap_server.execution.inline import OwnCore
from graphtap_server.execution.merging import Merger
from graphtap_server.execution.reply_pool import ReplyPool
from graphtap_server.execution.workers import Workers
from graphtap_server.execution.writer import Writer
from graphtap_server.metrics import Metrics
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

COMPILING_SECONDS = 1.0  # A step of the warm-up that takes longer has missed the cache.
Result = TypeVar("Result")


class Behind(Overloaded):
    """The caller has seen a later version, which another server may have made."""


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.admission, self.metrics = Admission(settings), Metrics(lambda: self.store.infos())
        self.cluster = self._join_cluster() if settings.ray else None
        self.device = open_device("cpu" if self.cluster else settings.device, settings.threads)
        self.folder = DataFolder(settings.data_dir, durable=not settings.temporary)
        self.tokens = Tokens(settings, self.folder.replace)
        self.placement = Placement(settings, self.device, self.cluster, self.folder.staging)
        self.store: GraphStore = GraphStore(settings, self.folder, self.placement)
        self.checkpoints = Checkpoints(self.store, self.folder, settings.checkpoint_seconds)
        self.changes = Changes(
            self.store, self.placement, self.checkpoints, settings.max_graph_nodes
        )
        self.pool = ReplyPool(settings.reply_pool_bytes, settings.lease_seconds, self.device.pin)
        self.memory = MemoryBudget(settings.max_request_bytes)
        self.ready = self.warm = False
        threads = settings.threads * (2 if self.cluster else 1)  # Half will be waiting for shards.
        indexes = Workers(settings.threads, "graphtap-index")  # It lends places, and no threads.
        self.workers = Workers(threads, "graphtap-worker", for_indexes=indexes)
        # Short requests have threads of their own, so they never queue behind long ones.
        self.express = Workers(
            settings.threads, "graphtap-express", for_long=self.workers, for_indexes=indexes
        )
        core = None  # A GPU or a shard would keep the event loop waiting.
        if isinstance(self.device, CpuDevice) and not self.cluster:
            core = OwnCore(partial(self._lend_core, self.device))
        self.merger = Merger(self.express, core, self.metrics)
        # Changes to the graphs take turns, and stay out of the way of operations.
        self.loader = Workers(1, "graphtap-load", stoppable=False)
        self.builder = Workers(1, "graphtap-build")  # For uploads, so that no change waits.
        self.writer = Writer(self.store, self.changes, self.checkpoints, self.loader, self.metrics)
        self._add_gauges()

    def _lend_core(self, device: CpuDevice, is_lent: bool) -> None:
        self.workers.lend_place(is_lent)
        device.lend_core(is_lent)

    def _add_gauges(self) -> None:
        watch, disk = self.metrics.watch, partial(shutil.disk_usage, self.folder.root)
        pool = self.pool.status
        watch("queued_requests", "Waiting or running", self.admission.waiting)
        watch("queued_bytes", "Their bodies", self.admission.waiting_bytes)
        watch("reply_pool_bytes", "Reply buffers", lambda: pool().held_bytes)
        watch("refused_leases", "Fall-backs to the socket", lambda: pool().refused_leases)
        watch("ready", "1 once it serves", lambda: self.ready)
        watch("damaged_graphs", "Stored, but not served", lambda: len(self.store.damaged()))
        watch("disk_bytes", "The data folder's disk", lambda: disk().total)
        watch("disk_free_bytes", "What is left of it", lambda: disk().free)

    def _join_cluster(self) -> Cluster:
        try:
            from graphtap_server.catalog.cluster import RayCluster
        except ModuleNotFoundError as error:
            raise DeviceUnavailable(f"--ray needs graphtap's ray extra ({error}).") from error
        return RayCluster(self.settings, self.metrics.count_shard_messages)

    async def catch_up(self) -> None:
        """With what other servers have stored in the same folder."""
        if self.store.opened.is_set() and await asyncio.to_thread(self.store.is_behind):
            await self.loader.run(self.store.refresh)

    async def finding(self, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Try again if the version that it asks for was stored elsewhere, or has to be opened."""
        for is_first in (True, False, False):
            try:
                return await attempt()
            except NotOpen as closed:
                await self.loader.run(partial(self.store.reopen, closed.name, closed.version))
            except (NotFound, VersionGone, Behind):
                if not is_first:
                    raise
                await self.catch_up()
        return await attempt()

    def advice(self, device: Device) -> int:
        """The size of reply that a loader should aim for now."""
        return min(device.worthwhile_bytes(), self.pool.fair_share(self.admission.waiting()))

    def _compile(self, device: Device, steps: Callable[[Device], warm_up.Steps]) -> None:
        # Whoever waits for the server hears why, even with `graphtap.local`'s quiet log.
        tell = partial(
            log.info if self.ready else log.warning, "Preparing %s. A first start compiles it."
        )
        with device.working():
            for name, step in steps(device):
                notice = threading.Timer(COMPILING_SECONDS, tell, [name])
                notice.start()
                step()
                notice.cancel()

    def _become_ready(self) -> None:
        self.ready, self.admission.is_starting = True, False
        log.info("Ready on %s.", self.device.name)

    def _warm_up(self) -> None:
        try:
            self._compile(self.device, warm_up.essential)
            if self.cluster:
                self.cluster.warm_up()
            self.store.opened.wait()
            # Readers from before a restart are about to come back, so they get every kernel ready.
            if not self.store.has_readers():
                self._become_ready()
            self._compile(self.device, warm_up.further)
            if self.placement.host is not self.device:  # For what does not fit on the GPU.
                self._compile(self.placement.host, warm_up.essential)
            self.warm = True
            if not self.ready:
                self._become_ready()
        except Exception:
            log.exception("The kernels do not run on this device, or a shard cannot start.")
            os._exit(1)

    async def _watch_folder(self) -> None:
        while True:
            await self.loader.run(self.store.refresh)
            await asyncio.sleep(1)

    async def _sweep(self) -> None:
        period = min(self.settings.lease_seconds / 4, self.settings.replaced_seconds / 4, 1)
        while True:
            await asyncio.sleep(period)
            if self.device.fault:  # Whatever it has acknowledged is on disk.
                log.critical("%s", self.device.fault)
                os._exit(1)
            await asyncio.to_thread(self.pool.sweep)
            await asyncio.to_thread(self.store.sweep)

    @asynccontextmanager
    async def lifespan(self, _: Any) -> AsyncIterator[None]:
        threading.Thread(target=self._warm_up, name="graphtap-warm-up", daemon=True).start()
        chores = [asyncio.create_task(chore) for chore in (self._sweep(), self._watch_folder())]
        yield
        for chore in chores:
            chore.cancel()
        if self.settings.temporary:
            shutil.rmtree(self.settings.data_dir, ignore_errors=True)

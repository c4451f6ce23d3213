"""What a running server holds: its device, graphs, reply buffers and worker threads."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from graphtap_kernels import warm_up
from graphtap_kernels.devices import open_device
from graphtap_kernels.devices.cpu import CpuDevice
from graphtap_server.catalog import Catalog
from graphtap_server.pool import ReplyPool
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")
Result = TypeVar("Result")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.device = open_device(settings.device, settings.threads)
        self.host = self.device if isinstance(self.device, CpuDevice) else CpuDevice(settings.threads)
        self.catalog = Catalog(settings.replaced_seconds)
        self.pool = ReplyPool(settings.reply_pool_bytes, settings.lease_seconds)
        self.ready = False
        self._workers = ThreadPoolExecutor(settings.threads, "graphtap-worker")
        self._loader = ThreadPoolExecutor(1, "graphtap-load")

    async def compute(self, work: Callable[[], Result]) -> Result:
        """Run kernels, off the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._workers, self._run, work)

    async def load(self, work: Callable[[], Result]) -> Result:
        """Change the catalog: one change at a time, and not in the way of operations."""
        return await asyncio.get_running_loop().run_in_executor(self._loader, self._run, work)

    def _run(self, work: Callable[[], Result]) -> Result:
        with self.device.working():
            return work()

    def _warm_up(self) -> None:
        started = time.perf_counter()
        try:
            for name, step in warm_up.steps(self.device):
                log.debug("Compiling %s", name)
                self._run(step)
        except Exception:
            log.exception("The kernels do not run on this device.")
            os._exit(1)
        self.ready = True
        log.info("Ready on %s after %.1f s", self.device.name, time.perf_counter() - started)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(self.settings.lease_seconds, self.settings.replaced_seconds, 4) / 4)
            await asyncio.to_thread(self.pool.sweep)
            await asyncio.to_thread(self.catalog.sweep)

    @asynccontextmanager
    async def lifespan(self, _: Any) -> AsyncIterator[None]:
        threading.Thread(target=self._warm_up, name="graphtap-warm-up", daemon=True).start()
        sweeper = asyncio.create_task(self._sweep())
        yield
        sweeper.cancel()

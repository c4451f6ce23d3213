"""Feeding changes to the one thread that makes them, and checkpoints to another."""

import asyncio
import logging
from collections import defaultdict
from functools import partial

from graphtap.protocol.errors import GraphtapError
from graphtap.protocol.schema import GraphInfo
from graphtap_server.allocator import return_freed_memory
from graphtap_server.catalog.appends import Wish
from graphtap_server.catalog.changes import Changes
from graphtap_server.catalog.checkpoints import Checkpoints, Prepared
from graphtap_server.catalog.store import GraphStore
from graphtap_server.execution.workers import Workers
from graphtap_server.metrics import Metrics

log = logging.getLogger("graphtap")

MAX_GROUP = 64
RETRY_SECONDS = 10.0  # After a checkpoint has failed, as on a full disk.
OVERTAKEN_SECONDS = 1.0
Waiting = list[tuple[Wish, asyncio.Future[GraphInfo]]]


class Writer:
    """Only the event loop calls this."""

    def __init__(
        self,
        store: GraphStore,
        changes: Changes,
        checkpoints: Checkpoints,
        loader: Workers,
        metrics: Metrics,
    ) -> None:
        self._store, self._changes, self._checkpoints = store, changes, checkpoints
        self._loader, self._metrics = loader, metrics
        self._saver = Workers(1, "graphtap-checkpoint", stoppable=False)
        self._waiting: dict[str, Waiting] = defaultdict(list)
        self._appending: dict[str, asyncio.Task[None]] = {}
        self._checkpointing: dict[str, asyncio.Task[None]] = {}

    def change(self, name: str, wish: Wish) -> asyncio.Future[GraphInfo]:
        future: asyncio.Future[GraphInfo] = asyncio.get_running_loop().create_future()
        self._waiting[name].append((wish, future))
        if name not in self._appending:
            self._appending[name] = asyncio.create_task(self._drain(name))
        return future

    async def _drain(self, name: str) -> None:
        while group := (waiting := self._waiting[name])[:MAX_GROUP]:
            del waiting[:MAX_GROUP]
            wishes = [wish for wish, _ in group]
            try:
                outcomes = await self._loader.run(
                    partial(self._changes.append, name, wishes), wishes[0].who or ""
                )
            except Exception as error:
                outcomes = [error] * len(group)
            for (_, future), outcome in zip(group, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
            if name not in self._checkpointing and self._is_due(name):
                self._checkpointing[name] = asyncio.create_task(self._checkpoint(name))
        del self._appending[name], self._waiting[name]

    def _is_due(self, name: str) -> bool:
        served = self._store.current(name)
        return bool(served and self._checkpoints.is_due(served, self._store.replay_seconds(name)))

    def _prepare(self, name: str) -> Prepared:
        return self._checkpoints.prepare(self._store.head(name))

    def _finish(self, prepared: Prepared) -> None:
        with self._store.changing():
            self._checkpoints.finish(prepared)

    async def _checkpoint(self, name: str) -> None:
        while self._is_due(name):
            try:
                prepared = await self._saver.run(partial(self._prepare, name))
                await self._loader.run(partial(self._finish, prepared))
                del prepared
                await self._saver.run(return_freed_memory)
            except (FileNotFoundError, GraphtapError):  # Another change has swept it away.
                await asyncio.sleep(OVERTAKEN_SECONDS)
            except Exception as error:
                self._metrics.failed_checkpoints.inc()
                log.warning("Graph %r has no new checkpoint, so its log grows: %r.", name, error)
                await self._loader.run(partial(self._store.make_room, name))
                await asyncio.sleep(RETRY_SECONDS)
        del self._checkpointing[name]

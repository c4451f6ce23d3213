"""Runs a call's requests on one server or many, so that the replicas act as one."""

import contextlib
import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import cast

from graphtap.protocol import calls
from graphtap.protocol.calls import Reply, T
from graphtap.protocol.errors import (
    DeadlineExceeded,
    GraphtapError,
    InvalidRequest,
    NotFound,
    Unavailable,
)
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.schema import GraphInfo, Status
from graphtap.transport.connection import DEADLINE, Connection, Kind
from graphtap.transport.failover import MISSING, TRANSIENT, Failover
from graphtap.transport.failures import NotSent
from graphtap.transport.network import Network, finish
from graphtap.transport.row_cache import RowCache

SHARED_FOLDER_SECONDS = 60.0  # For how long replicas that shared a folder are taken to do so.


class Replicas:
    def __init__(
        self,
        network: Network,
        connections: Sequence[Connection],
        retry_seconds: float,
        cache: RowCache,
    ) -> None:
        self.pid, self.cache = os.getpid(), cache
        self._network, self._connections = network, connections
        self._failover = Failover(network, connections, retry_seconds)
        self._are_many, self._shared_until = len(connections) > 1, -math.inf

    @property
    def replies(self) -> Counter[str]:
        return sum((each.replies for each in self._connections), +self.cache.saved)

    @property
    def are_by_socket(self) -> bool:
        """Whether any sends its large replies that way, as far as is known."""
        return any(each.is_by_socket for each in self._connections)

    async def run(self, call: calls.Call[T]) -> T:
        try:
            request = next(call)
            while True:
                try:
                    answer = await self._answer(request)
                except BaseException as error:
                    request = call.throw(error)
                else:
                    request = call.send(answer)
        except StopIteration as done:
            return cast(T, done.value)

    async def _answer(self, request: calls.Request) -> object:
        match request:
            case calls.Operation(path, message, is_bulk):
                return await self._operate(path, message, is_bulk)
            case calls.Limited(inner, deadline):
                earlier = DEADLINE.set(min(deadline, DEADLINE.get() or deadline))
                try:
                    return await self._answer(inner)
                finally:
                    DEADLINE.reset(earlier)
            case calls.LocalWork(work):
                return await self._network.compute(work)
            case calls.Describe(path):
                return await self._failover.persist(partial(self._describe, path))
            case calls.IsEverywhere(path):
                return not self._are_many or all(
                    await self._failover.on_all(partial(_version, path=path))
                )
            case calls.Broadcast():
                return await self._broadcast(request)
            case calls.Commit(path, message):
                return await self._commit(path, message)
            case calls.Change():
                return await self._failover.persist(partial(self._change, request), (NotSent,))

    async def _broadcast(self, request: calls.Broadcast) -> list[bytes]:
        method, path, body, must_reach_all, is_repeatable = request
        kind: Kind = "repeatable change" if is_repeatable else "change"
        kind = "question" if method == "GET" else kind

        async def attempt(connection: Connection) -> bytes:
            return (await connection.send(method, path, body, kind=kind)).content

        on_all = partial(self._failover.on_all, attempt, method != "GET", must_reach_all)
        if must_reach_all and self._are_many:  # Waiting would hide that it is half done.
            return await on_all()
        return await self._failover.persist(on_all, (NotSent,) if kind == "change" else TRANSIENT)

    async def _commit(self, path: str, message: Message) -> GraphInfo:
        if not await self._failover.persist(self._share_a_folder):
            raise InvalidRequest(
                "Changes need one order, so replicas take them only if they share a data folder. "
                "These do not: load the graph again instead."
            )
        attempt = partial(
            _info, method="POST", path=path, body=Layout(message), kind="repeatable change"
        )
        return await self._failover.persist(partial(self._failover.on_any, attempt))

    async def _share_a_folder(self) -> bool:
        """Whether all that can be reached do."""
        if self._are_many and time.monotonic() > self._shared_until:
            if len(set(await self._failover.on_all(_folder))) > 1:
                return False
            self._shared_until = time.monotonic() + SHARED_FOLDER_SECONDS
        return True

    def call(self, path: str, message: Message) -> Reply:
        """Run an operation as it is given, on a blocking client."""
        return finish(self._operate(path, message))

    async def _operate(self, path: str, message: Message, is_bulk: bool = False) -> Reply:
        """It changes nothing on the server, so it can be sent again."""
        body = Layout(message)
        body.is_bulk |= is_bulk
        return await self._failover.persist(
            lambda: self._failover.on_any(lambda connection: connection.call(path, body))
        )

    async def _describe(self, path: str) -> GraphInfo:
        for _ in range(2):  # A change may have come between two of the questions.
            infos = await self._failover.on_all(lambda connection: _info(connection, "GET", path))
            if len({info.version for info in infos}) == 1:
                break
            if await self._share_a_folder():
                return infos[-1]
        return _agreed(infos)

    async def _change(self, change: calls.Change) -> GraphInfo:
        """Once in each data folder."""
        made: dict[str, GraphInfo] = {}
        in_doubt: dict[str, Unavailable] = {}
        if change.builds_on_version and self._are_many:
            await self._describe(change.graph_path)

        async def apply(connection: Connection) -> None:
            folder = None
            try:
                folder = await _folder(connection) if self._are_many else ""
                if folder in in_doubt:  # A second one could undo what others have done since.
                    raise in_doubt[folder]
                if folder not in made:
                    made[folder] = await _info(
                        connection, change.method, change.path, change.body, "change"
                    )
            except GraphtapError as error:
                if folder and isinstance(error, Unavailable) and not isinstance(error, NotSent):
                    in_doubt[folder] = error
                if not made or isinstance(error, Unavailable | NotFound):
                    raise
                done = f"The replicas before {connection.url} made the change"
                if isinstance(error, DeadlineExceeded):
                    raise type(error)(f"{done}. {error}") from error
                raise GraphtapError(f"{done}, but it did not: {error}") from error

        await self._failover.on_all(apply, writes=True)
        return _agreed(list(made.values()))

    async def check_ready(self) -> None:
        """Raises `Unavailable` at once, unless a server is ready."""
        await self._failover.on_any(lambda connection: connection.send("GET", "/readyz"))

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as closing:
            closing.callback(self._failover.close)
            closing.callback(self.cache.clear)
            for connection in self._connections:
                closing.push_async_callback(connection.close)


def _agreed(infos: list[GraphInfo]) -> GraphInfo:
    if len(versions := sorted({info.version for info in infos})) > 1:
        raise GraphtapError(
            f"The replicas hold different versions of graph {infos[0].name!r}: "
            f"{', '.join(versions)}. Upload it again, or name a version."
        )
    return infos[0]


async def _folder(connection: Connection) -> str:
    return Status.model_validate_json((await connection.send("GET", "/v1/status")).content).folder


async def _version(connection: Connection, path: str) -> str | None:
    with contextlib.suppress(*MISSING):
        return (await _info(connection, "GET", path)).version
    return None


async def _info(
    connection: Connection,
    method: str,
    path: str,
    body: Layout | None = None,
    kind: Kind = "question",
) -> GraphInfo:
    response = await connection.send(method, path, body, kind=kind)
    return GraphInfo.model_validate_json(response.content)

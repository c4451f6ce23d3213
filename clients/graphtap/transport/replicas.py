"""One process's servers, one or many: which gets a request, and what happens when it fails."""

import contextlib
import logging
import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias, cast

from graphtap.protocol import calls
from graphtap.protocol.calls import Reply, T
from graphtap.protocol.errors import (
    Damaged,
    DeadlineExceeded,
    GraphtapError,
    InvalidRequest,
    NotFound,
    Overloaded,
    Unavailable,
    VersionGone,
)
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.schema import GraphInfo, Status
from graphtap.transport.connection import DEADLINE, Connection, Kind
from graphtap.transport.failures import Late, NotSent, Silent, Untrusted
from graphtap.transport.network import Network, finish
from graphtap.transport.row_cache import RowCache

log = logging.getLogger("graphtap")

_jitter = random.SystemRandom()  # Not the global generator, which a trainer has seeded.
MIN_BACKOFF, MAX_BACKOFF = 0.05, 2.0
TELLING_BACKOFF = 32 * MIN_BACKOFF  # It has lasted over a second by then.
MIN_SILENCE = 0.25  # A healthy server may miss a shorter deadline.
MIN_COOLDOWN, MAX_COOLDOWN = 0.5, 60.0
Failures = tuple[type[GraphtapError], ...]
Attempt: TypeAlias = Callable[[Connection], Awaitable[T]]
TRANSIENT = Overloaded, Unavailable
MISSING = NotFound, VersionGone, Damaged  # Another server may still have the graph.
ELSEWHERE = *TRANSIENT, *MISSING
COOLING = *ELSEWHERE, Late


class _Server:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.in_flight, self.last_used = connection, 0, 0.0
        self._cooldown = self._back_at = 0.0  # After a failure the others go first for a while.
        self.is_down = False

    @property
    def is_cooling_down(self) -> bool:
        return time.monotonic() < self._back_at

    def rank(self) -> tuple[bool, int, float]:
        return self.is_cooling_down, self.in_flight, self.last_used

    async def run(self, attempt: Attempt[T], cools_after: Failures) -> T:
        started = time.monotonic()
        try:
            result = await attempt(self.connection)
        except cools_after as error:
            now = time.monotonic()
            is_silent = isinstance(error, Silent) and now - started > MIN_SILENCE
            self.is_down = is_silent or isinstance(error, Unavailable)
            if not self.is_cooling_down:
                self._cooldown = min(max(2 * self._cooldown, MIN_COOLDOWN), MAX_COOLDOWN)
            # One that hangs may take a tenth of our time at most.
            self._back_at = now + max(self._cooldown, 10 * (now - started))
            raise
        self._cooldown, self.is_down = 0, False
        return result


class Replicas:
    def __init__(
        self,
        network: Network,
        connections: Sequence[Connection],
        retry_seconds: float,
        cache: RowCache,
    ) -> None:
        self.pid, self._network, self._retry_seconds = os.getpid(), network, retry_seconds
        self._servers, self.cache = [_Server(each) for each in connections], cache
        for server in self._servers:  # Or every new process would start with the same one.
            server.last_used = -_jitter.random()
        self._shared_until = self._quiet_until = -math.inf
        self._lock, self._closed = threading.Lock(), threading.Event()

    @property
    def replies(self) -> Counter[str]:
        return sum((server.connection.replies for server in self._servers), +self.cache.saved)

    @property
    def are_by_socket(self) -> bool:
        """Whether any sends its large replies that way, as far as is known."""
        return any(server.connection.is_by_socket for server in self._servers)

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
                return await self._persist(partial(self._describe, path))
            case calls.IsEverywhere(path):
                return len(self._servers) == 1 or all(
                    await self._on_all(partial(_version, path=path))
                )
            case calls.Broadcast():
                return await self._broadcast(request)
            case calls.Commit(path, message):
                return await self._commit(path, message)
            case calls.Change():
                return await self._persist(partial(self._change, request), (NotSent,))

    async def _broadcast(self, request: calls.Broadcast) -> list[bytes]:
        method, path, body, must_reach_all, is_repeatable = request
        kind: Kind = "repeatable change" if is_repeatable else "change"
        kind = "question" if method == "GET" else kind

        async def attempt(connection: Connection) -> bytes:
            return (await connection.send(method, path, body, kind=kind)).content

        on_all = partial(self._on_all, attempt, method != "GET", must_reach_all)
        if must_reach_all and len(self._servers) > 1:  # Waiting would hide that it is half done.
            return await on_all()
        return await self._persist(on_all, (NotSent,) if kind == "change" else TRANSIENT)

    async def _commit(self, path: str, message: Message) -> GraphInfo:
        if not await self._persist(self._share_a_folder):
            raise InvalidRequest(
                "Changes need one order, so replicas take them only if they share a data folder. "
                "These do not: load the graph again instead."
            )
        attempt = partial(
            _info, method="POST", path=path, body=Layout(message), kind="repeatable change"
        )
        return await self._persist(partial(self.on_any, attempt))

    async def _share_a_folder(self) -> bool:
        """Those that can be reached."""
        if len(self._servers) > 1 and time.monotonic() > self._shared_until:
            if len(set(await self._on_all(_folder))) > 1:
                return False
            self._shared_until = time.monotonic() + MAX_COOLDOWN
        return True

    def call(self, path: str, message: Message) -> Reply:
        """Run an operation as it is given, on a blocking client."""
        return finish(self._operate(path, message))

    async def _operate(self, path: str, message: Message, is_bulk: bool = False) -> Reply:
        """It changes nothing on the server, so it can be sent again."""
        body = Layout(message)
        body.is_bulk |= is_bulk
        return await self._persist(
            lambda: self.on_any(lambda connection: connection.call(path, body))
        )

    async def _persist(self, attempt: Callable[[], Awaitable[T]], after: Failures = TRANSIENT) -> T:
        give_up, backoff = None, MIN_BACKOFF
        while True:
            try:
                return await attempt()
            except after as error:
                give_up = give_up or time.monotonic() + self._retry_seconds
                is_over = time.monotonic() + backoff > give_up or isinstance(error, Untrusted)
                wait = 0 if is_over else backoff * (0.5 + _jitter.random() / 2)
                if (deadline := DEADLINE.get()) and deadline.left <= wait:
                    raise DeadlineExceeded(
                        f"{deadline} No time was left to try again. {error}"
                    ) from error
                if is_over:
                    raise
                is_news = backoff == TELLING_BACKOFF and time.monotonic() > self._quiet_until
                if isinstance(error, Unavailable) and is_news:
                    self._quiet_until = give_up  # Other calls are meeting the same outage.
                    log.warning("%s Trying again for up to %g s.", error, self._retry_seconds)
            await self._network.pause(wait, self._closed)
            backoff = min(2 * backoff, MAX_BACKOFF)

    async def on_any(self, attempt: Attempt[T]) -> T:
        """Try the least busy server, and then the others."""
        left, errors = list(self._servers), []
        while left:
            with self._lock:
                left.remove(server := min(left, key=_Server.rank) if left[1:] else left[0])
                server.in_flight, server.last_used = server.in_flight + 1, time.monotonic()
            try:
                return await server.run(attempt, COOLING)
            except ELSEWHERE as error:
                errors.append(error)
            finally:
                with self._lock:
                    server.in_flight -= 1
        kind = type(max(errors, key=lambda error: isinstance(error, TRANSIENT)))
        raise errors[0] if len(errors) == 1 else kind(" ".join(dict.fromkeys(map(str, errors))))

    async def _on_all(
        self, attempt: Attempt[T], writes: bool = False, must_reach_all: bool = False
    ) -> list[T]:
        """The results of the servers that can be reached and have the graph; at least one."""
        present = [s for s in self._servers if writes or not (s.is_down and s.is_cooling_down)]
        results, errors = [], []
        for server in present or self._servers:
            try:
                results.append(await server.run(attempt, (Unavailable, Late)))
            except (Unavailable, *MISSING) as error:
                errors.append(error)
        if not results:
            raise min(errors, key=lambda e: (isinstance(e, Unavailable), isinstance(e, NotSent)))
        for missed in errors:
            if must_reach_all and not isinstance(missed, NotFound):
                raise missed
            if isinstance(missed, Unavailable):
                log.warning("A replica was left out. %s", missed)
        return results

    async def _describe(self, path: str) -> GraphInfo:
        for _ in range(2):  # A change may have come between two of the questions.
            infos = await self._on_all(lambda connection: _info(connection, "GET", path))
            if len({info.version for info in infos}) == 1:
                break
            if await self._share_a_folder():
                return infos[-1]
        return _agreed(infos)

    async def _change(self, change: calls.Change) -> GraphInfo:
        """Once in each data folder."""
        made: dict[str, GraphInfo] = {}
        in_doubt: dict[str, Unavailable] = {}
        if change.builds_on_version and len(self._servers) > 1:
            await self._describe(change.graph_path)

        async def apply(connection: Connection) -> None:
            folder = None
            try:
                folder = await _folder(connection) if len(self._servers) > 1 else ""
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

        await self._on_all(apply, writes=True)
        return _agreed(list(made.values()))

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as closing:
            closing.callback(self._closed.set)
            closing.callback(self.cache.clear)
            for server in self._servers:
                closing.push_async_callback(server.connection.close)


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

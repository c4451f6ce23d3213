"""One process's servers, one or many: which gets a request, and what happens when it fails."""

import contextlib
import logging
import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from graphtap.protocol import calls
from graphtap.protocol.calls import Reply, T
from graphtap.protocol.errors import (
    Damaged,
    GraphtapError,
    InvalidRequest,
    NotFound,
    Overloaded,
    Unavailable,
    VersionGone,
)
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.schema import GraphInfo, Status
from graphtap.transport.connection import Connection, Kind
from graphtap.transport.failures import NotSent, Untrusted

log = logging.getLogger("graphtap")

_jitter = random.SystemRandom()  # Not the global generator, which a trainer has seeded.
MIN_BACKOFF, MAX_BACKOFF = 0.05, 2.0
TELLING_BACKOFF = 32 * MIN_BACKOFF  # It has lasted over a second by then.
MIN_COOLDOWN, MAX_COOLDOWN = 0.5, 60.0
Failures = tuple[type[GraphtapError], ...]
TRANSIENT = Overloaded, Unavailable
MISSING = NotFound, VersionGone, Damaged  # Another server may still have the graph.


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

    def run(self, attempt: Callable[[Connection], T], cools_after: Failures) -> T:
        started = time.monotonic()
        try:
            result = attempt(self.connection)
        except cools_after as error:
            now, self.is_down = time.monotonic(), isinstance(error, Unavailable)
            if not self.is_cooling_down:
                self._cooldown = min(max(2 * self._cooldown, MIN_COOLDOWN), MAX_COOLDOWN)
            # One that hangs may take a tenth of our time at most.
            self._back_at = now + max(self._cooldown, 10 * (now - started))
            raise
        self._cooldown, self.is_down = 0, False
        return result


class Replicas:
    def __init__(self, connections: Sequence[Connection], retry_seconds: float) -> None:
        self.pid, self._retry_seconds = os.getpid(), retry_seconds
        self._servers = [_Server(each) for each in connections]
        for server in self._servers:  # Or every new process would start with the same one.
            server.last_used = -_jitter.random()
        self._shared_until = -math.inf
        self._lock, self._closed = threading.Lock(), threading.Event()

    @property
    def replies(self) -> Counter[str]:
        return sum((server.connection.replies for server in self._servers), Counter[str]())

    def run(self, call: calls.Call[T]) -> T:
        try:
            request = next(call)
            while True:
                try:
                    answer = self._answer(request)
                except GraphtapError as error:
                    request = call.throw(error)
                else:
                    request = call.send(answer)
        except StopIteration as done:
            return cast(T, done.value)

    def _answer(self, request: calls.Request) -> object:
        match request:
            case calls.Operation(path, message):
                return self.call(path, message)
            case calls.Describe(path):
                return self._persist(partial(self._describe, path))
            case calls.IsEverywhere(path):
                return len(self._servers) == 1 or all(self._on_all(partial(_version, path=path)))
            case calls.Broadcast():
                return self._broadcast(request)
            case calls.Commit(path, message):
                return self._commit(path, message)
            case calls.Change():
                return self._persist(partial(self._change, request), (NotSent,))

    def _broadcast(self, request: calls.Broadcast) -> list[bytes]:
        method, path, body, must_reach_all, is_repeatable = request
        kind: Kind = "repeatable change" if is_repeatable else "change"
        kind = "question" if method == "GET" else kind

        def attempt(connection: Connection) -> bytes:
            return connection.send(method, path, body, kind=kind).content

        on_all = partial(self._on_all, attempt, method != "GET", must_reach_all)
        if must_reach_all and len(self._servers) > 1:  # Waiting would hide that it is half done.
            return on_all()
        return self._persist(on_all, (NotSent,) if kind == "change" else TRANSIENT)

    def _commit(self, path: str, message: Message) -> GraphInfo:
        if not self._persist(self._share_a_folder):
            raise InvalidRequest(
                "Changes need one order, so replicas take them only if they share a data folder. "
                "These do not: load the graph again instead."
            )
        attempt = partial(
            _info, method="POST", path=path, body=Layout(message), kind="repeatable change"
        )
        return self._persist(partial(self.on_any, attempt))

    def _share_a_folder(self) -> bool:
        """Those that can be reached."""
        if len(self._servers) > 1 and time.monotonic() > self._shared_until:
            if len(set(self._on_all(_folder))) > 1:
                return False
            self._shared_until = time.monotonic() + MAX_COOLDOWN
        return True

    def call(self, path: str, message: Message) -> Reply:
        """Run an operation. It changes nothing on the server, so it can be sent again."""
        body = Layout(message)
        return self._persist(lambda: self.on_any(lambda connection: connection.call(path, body)))

    def _persist(self, attempt: Callable[[], T], after: Failures = TRANSIENT) -> T:
        deadline, backoff = None, MIN_BACKOFF
        while True:
            try:
                return attempt()
            except after as error:
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() + backoff > deadline or isinstance(error, Untrusted):
                    raise
                if isinstance(error, Unavailable) and backoff == TELLING_BACKOFF:
                    log.warning("%s Trying again for up to %g s.", error, self._retry_seconds)
            self._closed.wait(backoff * (0.5 + _jitter.random() / 2))
            backoff = min(2 * backoff, MAX_BACKOFF)

    def on_any(self, attempt: Callable[[Connection], T]) -> T:
        """Try the least busy server, and then the others."""
        left, errors = list(self._servers), []
        while left:
            with self._lock:
                left.remove(server := min(left, key=_Server.rank))
                server.in_flight, server.last_used = server.in_flight + 1, time.monotonic()
            try:
                return server.run(attempt, (*TRANSIENT, *MISSING))
            except (*TRANSIENT, *MISSING) as error:
                errors.append(error)
            finally:
                with self._lock:
                    server.in_flight -= 1
        kind = type(max(errors, key=lambda error: isinstance(error, TRANSIENT)))
        raise errors[0] if len(errors) == 1 else kind(" ".join(dict.fromkeys(map(str, errors))))

    def _on_all(
        self, attempt: Callable[[Connection], T], writes: bool = False, must_reach_all: bool = False
    ) -> list[T]:
        """The results of the servers that can be reached and have the graph; at least one."""
        present = [s for s in self._servers if writes or not (s.is_down and s.is_cooling_down)]
        results, errors = [], []
        for server in present or self._servers:
            try:
                results.append(server.run(attempt, (Unavailable,)))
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

    def _describe(self, path: str) -> GraphInfo:
        for _ in range(2):  # A change may have come between two of the questions.
            infos = self._on_all(lambda connection: _info(connection, "GET", path))
            if len({info.version for info in infos}) == 1:
                break
            if self._share_a_folder():
                return infos[-1]
        return _agreed(infos)

    def _change(self, change: calls.Change) -> GraphInfo:
        """Once in each data folder."""
        made: dict[str, GraphInfo] = {}
        in_doubt: dict[str, Unavailable] = {}
        if change.builds_on_version and len(self._servers) > 1:
            self._describe(change.graph_path)

        def apply(connection: Connection) -> None:
            folder = None
            try:
                folder = _folder(connection) if len(self._servers) > 1 else ""
                if folder in in_doubt:  # A second one could undo what others have done since.
                    raise in_doubt[folder]
                if folder not in made:
                    made[folder] = _info(
                        connection, change.method, change.path, change.body, "change"
                    )
            except GraphtapError as error:
                if folder and isinstance(error, Unavailable) and not isinstance(error, NotSent):
                    in_doubt[folder] = error
                if not made or isinstance(error, Unavailable | NotFound):
                    raise
                raise GraphtapError(
                    f"The replicas before {connection.url} made the change, but it did not: {error}"
                ) from error

        self._on_all(apply, writes=True)
        return _agreed(list(made.values()))

    def close(self) -> None:
        for server in self._servers:
            server.connection.close()
        self._closed.set()


def _agreed(infos: list[GraphInfo]) -> GraphInfo:
    if len(versions := sorted({info.version for info in infos})) > 1:
        raise GraphtapError(
            f"The replicas hold different versions of graph {infos[0].name!r}: "
            f"{', '.join(versions)}. Upload it again, or name a version."
        )
    return infos[0]


def _folder(connection: Connection) -> str:
    return Status.model_validate_json(connection.send("GET", "/v1/status").content).folder


def _version(connection: Connection, path: str) -> str | None:
    with contextlib.suppress(*MISSING):
        return _info(connection, "GET", path).version
    return None


def _info(
    connection: Connection,
    method: str,
    path: str,
    body: Layout | None = None,
    kind: Kind = "question",
) -> GraphInfo:
    return GraphInfo.model_validate_json(connection.send(method, path, body, kind=kind).content)

"""One process's servers, one or many: which gets a request, and what happens when it fails."""

import contextlib
import logging
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from graphtap.connection import Connection, Reply
from graphtap.protocol.errors import (
    Damaged,
    GraphtapError,
    NotFound,
    Overloaded,
    Unavailable,
    VersionGone,
)
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.schema import GraphInfo

log = logging.getLogger("graphtap")

Result = TypeVar("Result")
_jitter = random.SystemRandom()  # Not the global generator, which a trainer has seeded.
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0
FIRST_REST, LONGEST_REST = 0.5, 60.0
PASSING = Overloaded, Unavailable
LACKING = NotFound, VersionGone, Damaged  # Another server may still have the graph.


class _Server:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.in_flight, self.last_used = connection, 0, 0.0
        self.rest = self.back_at = 0.0  # After a failure the others go first for a while.

    def rank(self) -> tuple[bool, int, float]:
        return time.monotonic() < self.back_at, self.in_flight, self.last_used


class Replicas:
    def __init__(self, connections: Sequence[Connection], retry_seconds: float) -> None:
        self.pid, self._retry_seconds = os.getpid(), retry_seconds
        self._connections, self._servers = connections, [_Server(each) for each in connections]
        _jitter.shuffle(self._servers)  # Or every new process would start with the same one.
        self._lock, self._closed = threading.Lock(), threading.Event()

    @property
    def replies(self) -> Counter[str]:
        return sum((connection.replies for connection in self._connections), Counter[str]())

    def call(self, path: str, message: Message) -> Reply:
        """Run an operation. It changes nothing on the server, so it can be sent again."""
        body, deadline, pause = Layout(message), None, FIRST_PAUSE
        while True:
            try:
                return self.on_any(lambda connection: connection.call(path, body))
            except PASSING:
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() + pause > deadline:
                    raise
            self._closed.wait(pause * (0.5 + _jitter.random() / 2))
            pause = min(2 * pause, LONGEST_PAUSE)

    def on_any(self, attempt: Callable[[Connection], Result]) -> Result:
        """Try the least busy server, and then the others."""
        left, errors = list(self._servers), []
        while left:
            with self._lock:
                left.remove(server := min(left, key=_Server.rank))
                server.in_flight, server.last_used = server.in_flight + 1, time.monotonic()
            try:
                result, server.rest = attempt(server.connection), 0
                return result
            except (*PASSING, *LACKING) as error:
                errors.append(error)
                if time.monotonic() >= server.back_at:
                    server.rest = min(max(2 * server.rest, FIRST_REST), LONGEST_REST)
                    server.back_at = time.monotonic() + server.rest
            finally:
                with self._lock:
                    server.in_flight -= 1
        raise max(errors, key=lambda error: isinstance(error, PASSING))

    def on_all(self, attempt: Callable[[Connection], Result]) -> list[Result]:
        """The results of the servers that can be reached and have the graph; at least one."""
        results, errors = [], []
        for connection in self._connections:
            try:
                results.append(attempt(connection))
            except (Unavailable, *LACKING) as error:
                errors.append(error)
        if not results:
            raise min(errors, key=lambda error: isinstance(error, Unavailable))
        for missed in errors:
            if isinstance(missed, Unavailable):
                log.warning("A replica was left out. %s", missed)
        return results

    def describe(self, path: str) -> GraphInfo:
        infos = self.on_all(lambda connection: _info(connection, "GET", path))
        if len(versions := sorted({info.version for info in infos})) > 1:
            # A change may have come between two of the questions.
            infos = self.on_all(lambda connection: _info(connection, "GET", path))
            if versions == sorted({info.version for info in infos}):
                raise GraphtapError(
                    f"The replicas hold different versions of graph {infos[0].name!r}: "
                    f"{', '.join(versions)}. Upload it again, or name a version."
                )
        return infos[-1]

    def change(self, graph_path: str, method: str, suffix: str, body: Layout) -> GraphInfo:
        """On every server, but for those that already see the change in a shared folder."""
        made: list[GraphInfo] = []

        def apply(connection: Connection) -> None:
            with contextlib.suppress(*LACKING):
                if made and _info(connection, "GET", graph_path).version == made[0].version:
                    return
            made.append(_info(connection, method, graph_path + suffix, body))

        self.on_all(apply)
        return made[0]

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        self._closed.set()


def _info(connection: Connection, method: str, path: str, body: Layout | None = None) -> GraphInfo:
    return GraphInfo.model_validate_json(connection.send(method, path, body).content)

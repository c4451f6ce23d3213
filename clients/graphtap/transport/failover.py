"""Which of several servers gets a request, and where and when it is tried again if that fails."""

import logging
import math
import random
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from graphtap.protocol.calls import T
from graphtap.protocol.errors import (
    Damaged,
    DeadlineExceeded,
    GraphtapError,
    NotFound,
    Overloaded,
    Unavailable,
    VersionGone,
)
from graphtap.transport.connection import DEADLINE, Connection
from graphtap.transport.failures import Late, NotSent, Silent, Untrusted
from graphtap.transport.network import Network

log = logging.getLogger("graphtap")

_jitter = random.SystemRandom()  # Not the global generator, which a trainer has seeded.
MIN_BACKOFF, MAX_BACKOFF = 0.05, 2.0
WARNING_BACKOFF = 32 * MIN_BACKOFF  # By then an outage has lasted over a second.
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


class Failover:
    def __init__(
        self, network: Network, connections: Sequence[Connection], retry_seconds: float
    ) -> None:
        self._network, self._retry_seconds = network, retry_seconds
        self._servers = [_Server(each) for each in connections]
        for server in self._servers:  # Or every new process would start with the same one.
            server.last_used = -_jitter.random()
        self._warned_until = -math.inf
        self._lock, self._closed = threading.Lock(), threading.Event()

    async def persist(self, attempt: Callable[[], Awaitable[T]], after: Failures = TRANSIENT) -> T:
        """Try again after these failures, with backoff, for `retry_seconds`."""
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
                is_news = backoff == WARNING_BACKOFF and time.monotonic() > self._warned_until
                if isinstance(error, Unavailable) and is_news:
                    self._warned_until = give_up  # Other calls are meeting the same outage.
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

    async def on_all(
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

    def close(self) -> None:
        """Ends the pauses between tries."""
        self._closed.set()

"""Which operations get in, and which lane they take. Only the event loop calls this."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Any

from graphtap.protocol.errors import Overloaded
from graphtap_server.execution.workers import SHORT_SECONDS
from graphtap_server.settings import Settings

SMALL_BODY = 256 << 10


class Lane:
    """One connection's record. A request is expected to cost as much as the one before it."""

    def __init__(self) -> None:
        self.last_seconds, self.last_reply_bytes, self.is_lost = 0.0, 0, False
        self.task: asyncio.Task[Any] | None = None  # Of the request that is being worked on.

    def is_express(self, body_bytes: int) -> bool:
        return body_bytes <= SMALL_BODY and self.last_seconds < SHORT_SECONDS

    def lose(self) -> None:
        self.is_lost = True
        self.interrupt()

    def interrupt(self) -> None:
        if task := self.task:
            self.task = None  # Which tells the task why it was cancelled.
            task.cancel()


def _is_over(held: Counter[str], team: str, more: int, most: int) -> bool:
    """Past the limit, a team still gets in while it has less than an even share."""
    if held.total() + more <= most:
        return False
    teams = {team, *(each for each, count in held.items() if count)}
    return (held[team] + more) * len(teams) > most


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._requests = {True: Counter[str](), False: Counter[str]()}  # By lane, and by team.
        self._bytes = Counter[str]()
        self.is_starting = True

    def waiting(self) -> int:
        """Requests that wait or run, in both lanes."""
        return sum(sum(lane.copy().values()) for lane in self._requests.values())

    def waiting_bytes(self) -> int:
        return self._bytes.total()

    def admit(self, body_bytes: int, express: bool, team: str) -> "_Place":
        """From before the body is read until the reply is made. Each lane has its own count."""
        most, room = self._settings.max_queued_requests, self._settings.max_queued_bytes
        if _is_over(lane := self._requests[express], team, 1, most):
            raise Overloaded(
                f"{most} requests are waiting already (the setting max_queued_requests)."
                + " The server is still starting." * self.is_starting
            )
        if not express and lane[team] and _is_over(self._bytes, team, body_bytes, room):
            raise Overloaded(
                f"Waiting requests would pass {room:,} bytes (the setting max_queued_bytes)."
            )
        return _Place(lane, self._bytes, team, body_bytes)


@dataclass(slots=True)
class _Place:
    requests: Counter[str]
    bytes: Counter[str]
    team: str
    body_bytes: int

    def __enter__(self) -> None:
        self.requests[self.team] += 1
        self.bytes[self.team] += self.body_bytes

    def __exit__(self, *_: object) -> None:
        self.requests[self.team] -= 1
        self.bytes[self.team] -= self.body_bytes

"""Work that waits, by team. The next is of the team that has had the least time."""

from collections import deque
from contextlib import suppress
from typing import Generic, TypeVar

Work = TypeVar("Work")
MAX_HEAD_START_SECONDS = 1.0  # Of a team that comes while another's long work runs.


class FairQueue(Generic[Work]):
    """It has no lock of its own."""

    def __init__(self) -> None:
        self._waiting: dict[str, deque[Work]] = {}
        self._used: dict[str, float] = {}  # Seconds.
        self._least_used = 0.0  # Where a team starts, so that an idle one saves nothing up.

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, team: str, work: Work, is_first: bool = False) -> None:
        if self._used.get(team, 0.0) <= self._least_used:
            self._used[team] = self._least_used
        own = self._waiting.setdefault(team, deque())
        own.appendleft(work) if is_first else own.append(work)

    def discard(self, team: str, work: Work) -> None:
        with suppress(KeyError, ValueError):
            self._waiting[team].remove(work)
            if not self._waiting[team]:
                del self._waiting[team]

    def pop(self) -> Work:
        team, *others = self._waiting
        if others:
            team = min(self._waiting, key=self._used.__getitem__)
        work, self._least_used = (own := self._waiting[team]).popleft(), self._used[team]
        if not own:
            del self._waiting[team]
        return work

    def charge(self, team: str, seconds: float) -> None:
        self._used[team] += seconds

    def is_owed_to_another(self, team: str) -> bool:
        """Whether a team whose work is running should make way."""
        least = min(self._used[each] for each in (team, *self._waiting))
        self._least_used = max(self._least_used, least - MAX_HEAD_START_SECONDS)
        return least < self._used[team]

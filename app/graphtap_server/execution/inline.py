"""Short work on the event loop's own thread. Waking another would cost as much as the work."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from graphtap_kernels.runtime import stopping

Result = TypeVar("Result")
MAX_SECONDS = 0.01  # Of CPU time, in which the loop serves nobody else.
BUSY_SHARE, WINDOW_SECONDS = 0.15, 0.1  # Of a core. It may get little more beside long work.


class NeedsThread(stopping.Stopped):
    """The work is not short after all. It has changed nothing, and can start again."""


class _Impatient(stopping.Watch):
    def __init__(self) -> None:
        self._until, self._cpu_since = time.monotonic() + MAX_SECONDS, time.thread_time()

    def check(self) -> None:
        # The wall clock is the cheaper to read, but it also runs while other threads do.
        if time.monotonic() > self._until and time.thread_time() - self._cpu_since > MAX_SECONDS:
            raise NeedsThread

    def may_take_long(self) -> None:
        raise NeedsThread

    step_aside = may_take_long


def run(work: Callable[[], Result]) -> Result:
    """Raises `NeedsThread` before anything long or any wait, and once its time is up."""
    # As `stopping.heeding`, whose generator would cost each request microseconds.
    before, stopping.current.watch = stopping.current.watch, _Impatient()
    try:
        return work()
    finally:
        stopping.current.watch = before


class OwnCore:
    """While the loop is busy with short work, it `claims` one of the cores from the long work."""

    def __init__(self, claims: Callable[[bool], None]) -> None:
        self._claims = claims
        self._has_core = self._is_watching = self._has_worked = False

    def note_work(self) -> None:
        self._has_worked = True
        if not self._is_watching:
            self._watch()

    def _watch(self) -> None:
        self._is_watching, since = True, (time.monotonic(), time.thread_time())
        asyncio.get_running_loop().call_later(WINDOW_SECONDS, self._review, *since)

    def _review(self, since: float, cpu_since: float) -> None:
        share = (time.thread_time() - cpu_since) / (time.monotonic() - since)
        is_busy = self._has_worked and share > BUSY_SHARE
        if is_busy != self._has_core:
            self._claims(is_busy)
        self._has_core, self._is_watching, self._has_worked = is_busy, False, False
        if is_busy:
            self._watch()

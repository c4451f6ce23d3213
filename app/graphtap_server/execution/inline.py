"""Short work on the event loop's own thread. Waking another would cost as much as the work."""

import time
from collections.abc import Callable
from typing import TypeVar

from graphtap_kernels.runtime import stopping

Result = TypeVar("Result")
MAX_SECONDS = 0.01  # Of CPU time, in which the loop serves nobody else.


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
    before, stopping.current.watch = stopping.current.watch, _Impatient()
    try:
        return work()
    finally:
        stopping.current.watch = before

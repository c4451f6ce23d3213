"""How a request's work is ended early, or made to wait. It looks between launches."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

POLL_SECONDS = 0.05  # While it waits for something else.


class Stopped(Exception):
    """Nobody waits for the result any more."""


class Watch:
    """Whoever runs the work overrides these."""

    is_stopped = False  # For other threads to read.

    def check(self) -> None:
        """It may raise `Stopped`, or wait while others have their turn."""

    def step_aside(self) -> None:
        """The work is about to wait for another thread. It may raise `Stopped`."""

    def may_take_long(self) -> None:
        """What comes next may be long, with no check in it. It may raise `Stopped`."""

    def indexing(self) -> AbstractContextManager[None]:
        """Surrounds the building of an index, which later requests will need too."""
        return nullcontext()


class _Current(threading.local):
    watch = Watch()


current = _Current()


def check() -> None:
    current.watch.check()


def may_take_long() -> None:
    current.watch.may_take_long()


@contextmanager
def heeding(watch: Watch) -> Iterator[None]:
    before, current.watch = current.watch, watch
    try:
        yield
    finally:
        current.watch = before


@contextmanager
def indexing(lock: threading.Lock) -> Iterator[None]:
    """With the index's lock, the wait for which can be stopped."""
    watch = current.watch
    watch.step_aside()
    while not lock.acquire(timeout=POLL_SECONDS):
        watch.step_aside()
    try:
        with watch.indexing():
            yield
    finally:
        lock.release()

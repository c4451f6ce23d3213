"""How a request's work is ended early, or made to wait. It looks between launches."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

POLL_SECONDS = 0.05  # While it waits for something else.


class Stopped(Exception):
    """Nobody waits for the result any more."""


class Watch:
    """Whoever runs the work overrides these."""

    def check(self) -> None:
        """It may raise `Stopped`, or wait while others have their turn."""

    def step_aside(self) -> None:
        """The work is about to build an index, or to wait for one."""


class _Current(threading.local):
    watch = Watch()


current = _Current()


def check() -> None:
    current.watch.check()


@contextmanager
def heeding(watch: Watch) -> Iterator[None]:
    before, current.watch = current.watch, watch
    try:
        yield
    finally:
        current.watch = before


def to_the_end() -> AbstractContextManager[None]:
    """For an index. Were it given up, requests with short deadlines might never get one."""
    return heeding(_Current.watch)


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """The wait for it can be stopped."""
    while not lock.acquire(timeout=POLL_SECONDS):
        check()
        current.watch.step_aside()
    try:
        yield
    finally:
        lock.release()

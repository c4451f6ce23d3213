"""Threads that run kernels for the event loop."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from graphtap_kernels.graph.indexes import this_thread

Result = TypeVar("Result")
Job = tuple[Callable[[], Any], asyncio.Future[Any]]


class Workers:
    """The thread that finished last is woken first, as its caches are still warm."""

    def __init__(self, count: int, name: str, step_aside: bool = True) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[Job] = deque()
        self._asleep: list[threading.Lock] = []
        self._name, self._steps_aside = name, step_aside
        for _ in range(count):
            self._add_thread()

    def _add_thread(self) -> None:
        threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def run(self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            self._jobs.append((work, future))
            if self._asleep:
                self._asleep.pop().release()
        return future

    def _serve(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        replaced = False

        def step_aside() -> None:
            """An index takes long, so a new thread takes over and this one ends with its job."""
            nonlocal replaced
            if not replaced:
                replaced = True
                self._add_thread()

        if self._steps_aside:
            this_thread.before_waiting = step_aside
        while not replaced:
            with self._lock:
                jobs = [self._jobs.popleft()] if self._jobs else []
                if not jobs:
                    self._asleep.append(alarm)
            if jobs:
                self._do(*jobs.pop())  # Held by no variable, so that its buffers die with it.
            else:
                alarm.acquire()

    def _do(self, work: Callable[[], Any], future: asyncio.Future[Any]) -> None:
        try:
            outcome = future.set_result, work()
        except Exception as error:
            outcome = future.set_exception, error
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_settle, future, *outcome)
        del outcome, future  # An exception's traceback refers to this frame.


def _settle(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: Any) -> None:
    if not future.cancelled():
        settle(outcome)

"""Threads that run kernels for the event loop, shared fairly among the tokens that want them."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from graphtap.protocol.errors import Overloaded
from graphtap_kernels.runtime import stopping
from graphtap_server.execution.fair_queue import FairQueue

Result = TypeVar("Result")
SHORT_SECONDS = 0.02  # Of CPU time. High enough that a hiccup does not send a client to the back.
HELD_UP_SECONDS = 0.25  # Waiting for shards or for a buffer takes no CPU time.
SPARE_THREADS = 2

# Were every index given up, requests with short deadlines might never get one. Were none, abandoned
# requests could pile up without limit.
_may_finish_an_index = threading.Semaphore(1)


class Outgrown(stopping.Stopped):
    """It was to be given up, and not moved to another lane, if it turned out to be long."""


class _Job(stopping.Watch):
    """It runs only while it has a place in its `lane`, or has just begun an index."""

    def __init__(
        self, lane: "Workers", work: Callable[[], Any], team: str, gives_up: Callable[[], bool]
    ) -> None:
        self.lane, self.work, self.team, self._gives_up = lane, work, team, gives_up
        self.future = asyncio.get_running_loop().create_future()
        self.has_place = self.starts_again = self._is_indexing = self._finishes_index = False
        self.since = self.cpu_since = self._unplaced_until = 0.0
        self.resumed: threading.Event | None = None  # Once it has begun.

    def _raise_if_stopped(self) -> None:
        if self.is_stopped and not self._finishes_index:
            self._finishes_index = self._is_indexing and _may_finish_an_index.acquire(False)
            if not self._finishes_index:
                raise stopping.Stopped

    def step_aside(self) -> None:
        self._raise_if_stopped()
        self.lane.leave(self)

    @contextlib.contextmanager
    def indexing(self) -> Iterator[None]:
        if self._is_indexing:
            yield
            return
        (own := self.lane).leave(self)
        self.lane, self._is_indexing = own.for_indexes or own, True
        self._unplaced_until = time.monotonic() + SHORT_SECONDS
        try:
            yield
        finally:
            self.lane.leave(self)
            self.lane, self._is_indexing, self._unplaced_until = own, False, 0.0
            if self._finishes_index:
                self._finishes_index = False
                _may_finish_an_index.release()

    def check(self) -> None:
        self._raise_if_stopped()
        if self.has_place and (held := time.monotonic() - self.since) > SHORT_SECONDS:
            self._make_way(held)
        if not self.has_place and time.monotonic() > self._unplaced_until:
            self._wait_for_a_place()

    def _make_way(self, held: float) -> None:
        lane = self.lane
        if not lane.for_long:
            if lane.is_owed_to_another(self):
                lane.leave(self)
        elif time.thread_time() - self.cpu_since > SHORT_SECONDS or (
            held > HELD_UP_SECONDS and not lane.has_room()
        ):
            if self._gives_up():
                raise Outgrown
            lane.leave(self)
            self.lane = lane.for_long
            if not self.lane.has_room():  # Many could be waiting there, each with its memory.
                self.starts_again = True
                raise stopping.Stopped

    def _wait_for_a_place(self) -> None:
        self.resumed = resumed = threading.Event()
        self.lane.queue(self)
        try:
            while not resumed.wait(stopping.POLL_SECONDS):
                self._raise_if_stopped()
        except stopping.Stopped:
            self.lane.withdraw(self)
            raise
        self.cpu_since = time.thread_time()

    def settle(self, how: Callable[[Any], None], outcome: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.future.get_loop().call_soon_threadsafe(_settle, self.future, how, outcome)


class _Thread:
    """It sleeps on its `alarm`, which is released once `jobs` has one for it."""

    def __init__(self) -> None:
        self.jobs, self.alarm = list[_Job](), threading.Lock()
        self.alarm.acquire()


class Workers:
    """So many jobs run at once. The next is of the team that has had the least time.

    Where they are `stoppable`, a job ends when its caller is cancelled, and a long one makes way
    for other teams, or moves to the lane `for_long`. It builds indexes in `for_indexes`.
    """

    def __init__(
        self,
        count: int,
        name: str,
        stoppable: bool = True,
        for_long: "Workers | None" = None,
        for_indexes: "Workers | None" = None,
    ) -> None:
        self._count = self._free = count
        self._name, self._stoppable, self.for_long = name, stoppable, for_long
        self.for_indexes, self._lock = for_indexes, threading.Lock()
        self._waiting = FairQueue[_Job]()
        self._asleep: list[_Thread] = []  # The last is woken first, as its caches are still warm.

    async def run(
        self, work: Callable[[], Result], team: str = "", gives_up: Callable[[], bool] = bool
    ) -> Result:
        """Work that `gives_up` raises `Outgrown` where it would have moved to `for_long`."""
        self.queue(job := _Job(self, work, team, gives_up))
        try:
            result: Result = await job.future
        except asyncio.CancelledError:
            job.is_stopped = True
            if not job.resumed:  # Otherwise it sees to that itself.
                job.lane.withdraw(job)
            raise
        finally:
            del job  # An exception's traceback refers to this frame.
        return result

    def has_room(self) -> bool:
        return self._free > 0

    def lend_place(self, is_lent: bool) -> None:
        """Do with one place fewer, or take it back. The last is never lent."""
        if self._count > 1:
            with self._lock:
                self._free += -1 if is_lent else 1
                self._fill_places()

    def queue(self, job: _Job) -> None:
        """One that has begun goes before its team's others, so that few hold memory."""
        with self._lock:
            self._waiting.add(job.team, job, is_first=job.resumed is not None)
            self._fill_places()

    def withdraw(self, job: _Job) -> None:
        with self._lock:
            self._waiting.discard(job.team, job)

    def leave(self, job: _Job) -> None:
        with self._lock:
            if job.has_place:
                self._charge(job)
                job.has_place, self._free = False, self._free + 1
                self._fill_places()

    def is_owed_to_another(self, job: _Job) -> bool:
        with self._lock:
            self._charge(job)
            return self._waiting.is_owed_to_another(job.team) or self._free < 0

    def _charge(self, job: _Job) -> None:
        since, job.since = job.since, time.monotonic()
        self._waiting.charge(job.team, job.since - since)

    def _fill_places(self) -> None:
        while self._free > 0 and self._waiting:
            job = self._waiting.pop()
            if not (job.resumed or self._asleep or self._add_thread()):
                refusal = Overloaded("The server cannot start a thread.")
                job.settle(job.future.set_exception, refusal)
                continue
            job.has_place, job.since, self._free = True, time.monotonic(), self._free - 1
            if job.resumed:
                job.resumed.set()
            else:
                (thread := self._asleep.pop()).jobs.append(job)
                thread.alarm.release()

    def _add_thread(self) -> bool:
        try:
            threading.Thread(None, self._serve, self._name, [new := _Thread()], daemon=True).start()
        except RuntimeError:
            return False
        self._asleep.append(new)
        return True

    def _serve(self, thread: _Thread) -> None:
        while thread.alarm.acquire() and self._do(thread.jobs.pop(), thread):
            pass  # No variable holds the job, so that its buffers die with it.

    def _do(self, job: _Job, thread: _Thread) -> bool:
        """Returns whether the thread is still needed."""
        future, job.cpu_since = job.future, time.thread_time()
        try:
            with stopping.heeding(job if self._stoppable else stopping.Watch()):
                stopping.check()
                outcome = future.set_result, job.work()
        except Exception as error:
            outcome = future.set_exception, error
        with self._lock:
            if is_needed := len(self._asleep) < self._count + SPARE_THREADS:
                self._asleep.append(thread)
        job.lane.leave(job)
        if job.starts_again:
            job.starts_again, job.resumed = False, None
            job.lane.queue(job)
        else:
            job.settle(*outcome)
        del outcome, future, job  # An exception's traceback refers to this frame.
        return is_needed


def _settle(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: Any) -> None:
    if not future.cancelled():
        settle(outcome)

"""Requests that wait at the same time, and differ only in their seeds, are answered by one call.

None waits for company: a group takes in requests only until its turn comes. A group that fails is
halved, so an error is only ever given to a request that has met it alone.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from graphtap_kernels.runtime.memory import MIN_SLOW_BYTES
from graphtap_server.execution import inline
from graphtap_server.execution.admission import Lane
from graphtap_server.execution.fair_queue import FairQueue
from graphtap_server.execution.workers import SHORT_SECONDS, Outgrown, Workers
from graphtap_server.metrics import Metrics

Item = TypeVar("Item")
Result = TypeVar("Result")
Answer = Callable[[list[Item]], Sequence[Result]]  # A result for each item.

MAX_MEMBERS = 64
MAX_REPLY_BYTES = MIN_SLOW_BYTES * 3 // 4  # Of a group's replies together.
INLINE_SECONDS = 0.002  # A longer request gains from the other cores.


class _Member(NamedTuple):
    item: Any
    lane: Lane
    future: asyncio.Future[Any]


class _Group:
    def __init__(self, answer: Answer[Any, Any], team: str, is_inline: bool) -> None:
        self.answer, self.team, self.is_inline = answer, team, is_inline
        self.key: Hashable = None  # While it is listed as open.
        self.members: list[_Member] = []
        self.task: asyncio.Task[None] | None = None  # If it has gone to the workers.
        self.is_open, self._lock = True, threading.Lock()
        self.cpu_seconds = 0.0  # That its work took.
        self._seconds, self._bytes = 0.0, 0  # As expected from its members' last requests.

    def takes_in(self, member: _Member) -> bool:
        """Only so many that it can expect to need half of the time that it will get."""
        most = (inline.MAX_SECONDS if self.is_inline else SHORT_SECONDS) / 2
        with self._lock:
            seconds = self._seconds + member.lane.last_seconds
            size = self._bytes + member.lane.last_reply_bytes
            is_full = seconds > most or size > MAX_REPLY_BYTES or len(self.members) == MAX_MEMBERS
            if not self.is_open or (is_full and self.members):
                return False
            self.members.append(member)
            self._seconds, self._bytes = seconds, size
            return True

    def part(self, members: list[_Member]) -> "_Group":
        part = _Group(self.answer, self.team, self.is_inline)
        part.members, part.is_open = members, False
        return part

    def disband(self) -> list[_Member]:
        """It lets go of them, or an error's traceback would keep its own future alive."""
        with self._lock:
            members, self.members, self.is_open, self.task = self.members, [], False, None
        return members

    def is_shared(self) -> bool:
        return len(self.members) > 1

    def work(self) -> Sequence[Any]:
        """On any thread. It leaves in `members` those that the results are for."""
        with self._lock:
            self.is_open = False
            self.members = members = [each for each in self.members if not each.future.done()]
        if not members:
            return []
        started = time.thread_time()
        try:
            return self.answer([each.item for each in members])
        finally:
            self.cpu_seconds = time.thread_time() - started
            share = self.cpu_seconds / len(members)
            for each in members:
                each.lane.last_seconds = share


class Merger:
    """Only the event loop calls this. Given a `core` for it, short groups run on that thread."""

    def __init__(self, workers: Workers, core: inline.OwnCore | None, metrics: Metrics) -> None:
        self._workers, self._core, self._metrics = workers, core, metrics
        self._open: dict[Hashable, _Group] = {}
        self._turns = FairQueue[_Group]()  # For the loop's thread.

    def join(
        self, key: Hashable, answer: Answer[Item, Result], item: Item, team: str, lane: Lane
    ) -> asyncio.Future[Result]:
        """Equal keys promise the same `answer`. Teams stay apart, as each pays for its time."""
        member = _Member(item, lane, asyncio.get_running_loop().create_future())
        is_inline = self._core is not None and lane.last_seconds < INLINE_SECONDS
        group = self._open.get(key := (key, team, is_inline))
        if not (group and group.takes_in(member)):
            group = self._open[key] = _Group(answer, team, is_inline)
            group.key = key
            group.takes_in(member)
            self._queue(group)
        elif not group.is_inline:
            self._heed(group, member)
        return member.future

    def _queue(self, group: _Group, is_first: bool = False) -> None:
        loop = asyncio.get_running_loop()
        if not group.is_inline:
            group.task = loop.create_task(self._on_thread(group))
            for member in group.members:
                self._heed(group, member)
            return
        if not self._turns:  # It comes after the requests that were read along with this one.
            loop.call_soon(self._take_turn)
        self._turns.add(group.team, group, is_first)

    def _take_turn(self) -> None:
        """One group, and then the loop looks at its sockets again."""
        assert self._core
        self._core.note_work()
        group = self._turns.pop()
        if self._turns:
            asyncio.get_running_loop().call_soon(self._take_turn)
        try:
            self._settle(group, inline.run(group.work))
        except inline.NeedsThread:
            group.is_inline = False
            self._queue(group)
        except Exception as error:
            self._fail(group, error)
        self._turns.charge(group.team, group.cpu_seconds)

    async def _on_thread(self, group: _Group) -> None:
        try:
            self._settle(group, await self._workers.run(group.work, group.team, group.is_shared))
        except Exception as error:
            self._fail(group, error)

    def _heed(self, group: _Group, member: _Member) -> None:
        """A group's work on a thread is stopped once the last of its members has gone."""

        def leave(_: Any) -> None:
            if group.task and all(each.future.done() for each in group.members):
                group.task.cancel()
                self._close(group)

        member.future.add_done_callback(leave)

    def _close(self, group: _Group) -> list[_Member]:
        if self._open.get(group.key) is group:
            del self._open[group.key]
        return group.disband()

    def _settle(self, group: _Group, results: Sequence[Any]) -> None:
        if len(results) > 1:
            self._metrics.count_merged(len(results))
        for member, result in zip(self._close(group), results, strict=True):
            if not member.future.done():
                member.future.set_result(result)

    def _fail(self, group: _Group, error: Exception) -> None:
        members = self._close(group)
        if len(members) == 1:
            if not members[0].future.done():
                members[0].future.set_exception(error)
            members.clear()
            return
        # Each further try with a long request among them would hold the others up again.
        size = 1 if isinstance(error, Outgrown) else (len(members) + 1) // 2
        for begin in range(0, len(members), size or 1):
            self._queue(group.part(members[begin : begin + size]), is_first=True)

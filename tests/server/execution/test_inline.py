"""What the event loop's thread gives up, so that it is never kept from its sockets."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphtap.protocol.arrays import from_message
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.row_copy import copy_items
from graphtap_server.execution import inline
from graphtap_server.execution.admission import Lane
from graphtap_server.execution.merging import Merger
from graphtap_server.execution.reply_pool import ReplyPool
from graphtap_server.execution.workers import Workers
from graphtap_server.metrics import Metrics

DEVICE = CpuDevice()


def copy(count, dtype=np.int64):
    out = np.zeros(count, dtype)
    DEVICE.launch(copy_items, count, np.ones(count, dtype), out)
    return out[-1]


def spin():
    while True:
        stopping.check()


LONG = {
    "an index": lambda: Indexed(DEVICE).index("any", int),
    "a long launch": lambda: copy(2_000_000),
    "a compilation": lambda: copy(1, np.complex64),
    "a large array": lambda: DEVICE.empty(10**7, np.int8),
    "a table of keys": lambda: Vocabulary(np.arange(100_000)).find(np.arange(1)),
    "a reply buffer": lambda: ReplyPool(1 << 20, 60, lambda _: None).borrow(1 << 20),
    "many short steps": spin,
}


@pytest.mark.parametrize("kind", LONG)
def test_long_work_is_given_up(kind):
    assert copy(1) == inline.run(lambda: copy(1)) == 1
    with pytest.raises(inline.NeedsThread):
        inline.run(LONG[kind])
    if kind != "many short steps":
        LONG[kind]()  # It has left nothing locked.


def run(scenario, may_inline=True):
    workers = Workers(1, "short", for_long=Workers(1, "long"))
    merger = Merger(workers, inline.OwnCore(bool) if may_inline else None, Metrics(list))
    return asyncio.run(asyncio.wait_for(scenario(merger), 60))


@pytest.mark.parametrize(
    ("may_inline", "first", "is_on_loop"),
    [(True, int, True), (True, stopping.may_take_long, False), (False, int, False)],
    ids=["short", "long", "on a GPU"],
)
def test_which_thread_answers(may_inline, first, is_on_loop):
    def answer(items):
        first()
        return [(len(items), threading.current_thread() is threading.main_thread())] * len(items)

    async def scenario(merger):
        return await asyncio.gather(*(merger.join("key", answer, 0, "", Lane()) for _ in range(3)))

    assert run(scenario, may_inline) == [(3, is_on_loop)] * 3


def test_a_team_does_not_wait_for_anothers_groups():
    order = []

    def answer(teams):
        order.extend(teams)
        return teams

    async def scenario(merger):
        teams = enumerate("a" * 50 + "b")
        await asyncio.gather(*(merger.join(key, answer, t, t, Lane()) for key, t in teams))

    run(scenario)
    assert order.index("b") == 1


def test_teams_share_the_loop_by_time_and_not_by_groups(monkeypatch):
    order, cost = [], {"dear": 0.004, "cheap": 0.001}
    monkeypatch.setattr(time, "thread_time", lambda: sum(map(cost.get, order)))

    def answer(teams):
        order.extend(teams)
        return teams

    async def scenario(merger):
        teams = enumerate(["dear", "cheap"] * 40)
        await asyncio.gather(*(merger.join(key, answer, t, t, Lane()) for key, t in teams))

    run(scenario)
    assert order[:25].count("dear") == 5


def test_a_group_goes_on_for_those_who_stay_and_stops_when_the_last_has_gone():
    begun, may_end, stopped = threading.Semaphore(0), threading.Event(), threading.Event()

    def answer(items):
        begun.release()
        try:
            while not may_end.wait(0.005):
                stopping.check()
        except stopping.Stopped:
            stopped.set()
            raise
        return items

    async def scenario(merger):
        gone = [merger.join("key", answer, n, "", Lane()) for n in range(2)]
        await asyncio.to_thread(begun.acquire)
        for future in gone:
            future.cancel()
        assert await asyncio.to_thread(stopped.wait, 20)
        leaves, stays = (merger.join("key", answer, n, "", Lane()) for n in range(2))
        await asyncio.to_thread(begun.acquire)
        leaves.cancel()
        await asyncio.sleep(0)
        may_end.set()
        return await stays

    assert run(scenario, may_inline=False) == 1


def test_a_busy_loop_takes_a_place_from_long_work_and_gives_it_back():
    running, is_over, claims = set(), threading.Event(), []

    def job(number):
        while not is_over.wait(0.002):
            running.discard(number)
            stopping.check()  # It waits in here while it has no place.
            running.add(number)

    async def scenario():
        def claim(is_busy):
            claims.append(is_busy)
            workers.lend_place(is_busy)

        async def until(count, work):
            seen = []
            while seen[-30:] != [count] * 30:
                work()
                await asyncio.sleep(0.001)
                seen.append(len(running))

        def keep_busy():
            core.note_work()
            stop = time.thread_time() + 0.003
            while time.thread_time() < stop:
                pass

        workers, core = Workers(2, "long"), inline.OwnCore(claim)
        jobs = asyncio.gather(*(workers.run(lambda n=n: job(n)) for n in range(2)))
        await until(2, int)
        await until(1, keep_busy)
        await until(2, int)
        is_over.set()
        await jobs

    asyncio.run(asyncio.wait_for(scenario(), 60))
    assert claims[:2] == [True, False]


def test_one_table_of_keys_does_not_wait_for_another():
    class Nested(stopping.Watch):
        def indexing(self):
            with ThreadPoolExecutor(1) as other:
                found.append(other.submit(second.find, np.array([7])).result(30).tolist())
            return super().indexing()

    first, second, found = Vocabulary(np.arange(100_000)), Vocabulary(np.arange(100_000)), []
    with stopping.heeding(Nested()):
        first.find(np.arange(1))
    assert found[0] == [7]


def test_a_long_text_among_numbers_is_refused_before_it_takes_their_room():
    with pytest.raises(ValueError, match="got text"):
        from_message([["1" * 10**6] + [0] * 10**6])

import asyncio
import random
import threading
import time
from functools import partial
from unittest import mock

import numpy as np
import pytest

from graphtap import Overloaded
from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.schema import EDGE
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_server.execution.workers import Workers
from support.servers import eventually


def test_requests_that_wait_for_an_index_do_not_block_others():
    device, may_finish = CpuDevice(), threading.Event()
    graph = build_graph(device, EdgeLists({EDGE: (np.zeros(1, int), np.zeros(1, int))}))

    async def scenario():
        workers = Workers(1, "test")
        slow = partial(graph.topology.index, "slow", may_finish.wait, 20)
        return await asyncio.gather(*map(workers.run, [slow, slow, slow, may_finish.set]))

    assert asyncio.run(scenario()) == [True, True, True, None]


def test_a_team_does_not_wait_for_anothers_queue():
    done = []

    def job(team):
        time.sleep(0.002)
        done.append(team)

    async def scenario():
        workers = Workers(1, "test")
        await asyncio.gather(*(workers.run(partial(job, t), t) for t in "a" * 200 + "b" * 5))

    asyncio.run(scenario())
    assert done[-50:] == ["a"] * 50


@pytest.mark.slow
def test_long_jobs_take_turns_and_never_outnumber_the_places():
    running, most, rng = set(), [], random.Random(0)

    def job(number, checks):
        for _ in range(checks):
            running.add(number)
            most.append(len(running))
            sum(range(50_000))
            running.discard(number)
            stopping.check()
        return number

    async def scenario():
        express = Workers(1, "short", for_long=(bulk := Workers(2, "long")))
        runs = [
            asyncio.create_task(
                rng.choice([express, bulk]).run(
                    partial(job, n, 10**9 if n % 3 == 0 else rng.randrange(80)), "abc"[n % 3]
                )
            )
            for n in range(45)
        ]
        others = await asyncio.gather(*(run for n, run in enumerate(runs) if n % 3))
        assert others == [n for n in range(45) if n % 3]
        for endless in runs[::3]:
            endless.cancel()
        assert await asyncio.gather(*(bulk.run(int, "a") for _ in range(2))) == [0, 0]

    asyncio.run(asyncio.wait_for(scenario(), 120))
    assert max(most) <= 3


def test_one_abandoned_index_is_finished_and_the_others_are_given_up():
    owner, begun, ended, may_end = Indexed(CpuDevice()), [], [], threading.Event()

    def build(number):
        begun.append(number)
        try:
            while not may_end.wait(0.005):
                stopping.check()
        finally:
            ended.append(number)
        return "built"

    async def scenario():
        workers = Workers(1, "test", for_indexes=Workers(1, "indexes"))
        runs = [
            asyncio.create_task(workers.run(partial(owner.index, n, build, n))) for n in range(6)
        ]
        await asyncio.to_thread(eventually, lambda: len(begun) == 6)
        for run in runs:
            run.cancel()
        await asyncio.to_thread(eventually, lambda: len(ended) == 5)
        may_end.set()

    asyncio.run(scenario())
    eventually(lambda: [owner.built(n) for n in range(6)].count("built") == 1)


def test_a_job_that_only_waits_leaves_the_lane_for_short_ones():
    is_answered = threading.Event()

    def wait():
        while not is_answered.wait(0.5):  # Its CPU time would take minutes to tell.
            stopping.check()

    async def scenario():
        express = Workers(1, "short", for_long=Workers(1, "long"))
        await asyncio.gather(express.run(wait), express.run(is_answered.set))

    asyncio.run(asyncio.wait_for(scenario(), 20))


def test_a_thread_that_cannot_start_costs_no_place():
    async def scenario():
        workers = Workers(1, "test")
        with (
            mock.patch("threading.Thread.start", side_effect=RuntimeError),
            pytest.raises(Overloaded),
        ):
            await workers.run(int)
        return await workers.run(int)

    assert asyncio.run(asyncio.wait_for(scenario(), 20)) == 0

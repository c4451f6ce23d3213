import asyncio
import random
import threading
import time
from functools import partial

import numpy as np

from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.schema import EDGE
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_server.execution.workers import Workers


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

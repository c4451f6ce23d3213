import asyncio
import threading

import numpy as np

from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.schema import EDGE
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_server.execution.workers import Workers


def test_requests_that_wait_for_an_index_do_not_block_others():
    device, may_finish = CpuDevice(), threading.Event()
    graph = build_graph(device, EdgeLists({EDGE: (np.zeros(1, int), np.zeros(1, int))}))

    async def scenario():
        workers = Workers(1, "test")
        waiting = [
            workers.run(lambda: graph.topology.index("slow", may_finish.wait, 20)) for _ in range(3)
        ]
        await workers.run(may_finish.set)
        return await asyncio.gather(*waiting)

    assert asyncio.run(scenario()) == [True] * 3

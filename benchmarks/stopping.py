"""How long the server goes on working after a heavy request's deadline, for each kind of work."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

import graphtap
from benchmarks.harness import Bench

TIMEOUTS, STEP, LEAVES = (0.2, 0.7, 1.5), 0.05, 5_000_000
Work = Callable[[graphtap.Client], Any]


def _workloads(nodes: int) -> dict[str, Work]:
    rng = np.random.default_rng(0)
    many, square = rng.integers(0, nodes, 3_000_000), rng.random((8000, 8000), np.float32)
    labor = {"seeds": many[:50_000] * 0, "num_neighbors": [5], "strategy": "labor", "batch_size": 1}
    return {
        "`sample`, all edges": lambda c: c.graph("g").sample(many[:300_000], [-1, 5]),
        "`sample`, disjoint": lambda c: c.graph("g").sample(
            many[:200_000], [20, 20], disjoint=True
        ),
        "LABOR at a hub": lambda c: c.servers.call("/v1/graphs/star/sample", labor),
        "`sample_links`": lambda c: c.graph("g").sample_links(many, [5], negatives=3),
        "`subgraph`": lambda c: c.graph("g").subgraph(np.arange(nodes)),
        "node2vec": lambda c: c.graph("g").random_walk(many[:300_000], 80, p=0.1, q=10),
        "`top_neighbors`, one start": lambda c: c.graph("g").top_neighbors(
            [1], 9, num_walks=700_000, length=40
        ),
        "`negatives`": lambda c: c.graph("g").negatives(many, 5),
        "`segment_reduce`": lambda c: c.graph("g").segment_reduce(
            "x", np.tile(many, 10), np.zeros(3 * 10**7, np.int8), "sum"
        ),
        "`split_edges`": lambda c: c.graph("g").split_edges([0.9, 0.1]),
        "`view`": lambda c: c.graph("g").view(exclude_edges=rng.permutation(many)),
        "A large product": lambda c: c.ops.attention_aggregate(
            square, w=square[None], a_row=square[:1], a_col=square[:1], bias_mat=square
        ),
    }


def _seconds_until_idle(server: psutil.Process) -> float:
    started, busy_until, used = time.perf_counter(), 0.0, sum(server.cpu_times()[:2])
    while time.perf_counter() - started < busy_until + 0.3:
        time.sleep(STEP)
        before, used = used, sum(server.cpu_times()[:2])
        busy_until = time.perf_counter() - started if used - before > STEP / 2 else busy_until
    return busy_until


def run(bench: Bench) -> None:
    data = bench.data()
    with bench.server(max_request_bytes="8GB") as client:
        server = psutil.Process(client.status().pid)
        graph = client.create_graph(
            "g", data.load("src"), data.load("dst"), node_data={"x": data.load("feat")}
        )
        star = client.create_graph("star", np.arange(LEAVES), np.zeros(LEAVES, int))
        star.sample([0], [1], strategy="labor")  # An index is finished for the next request.
        graph.sample_links([0], [1], negatives=1)
        graph.random_walk([1] * 999, 9, p=0.1, q=10)
        for title, work in _workloads(graph.num_nodes).items():
            late = []
            for timeout in TIMEOUTS:
                try:
                    work(graphtap.connect(client.url, timeout=timeout, retry_seconds=0))
                except graphtap.DeadlineExceeded:
                    late.append(_seconds_until_idle(server))
            took = f"{max(late):.2f} s" if late else "Done in time"
            print(f"| {title} | {took} | stopped {len(late)} of {len(TIMEOUTS)} times | |")

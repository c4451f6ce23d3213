"""A knowledge graph of 600 relations, against the same edges as one type.

A fan-out is for each type, so with equal fan-outs the 600 draw more edges. With -1 both draw the
same ones.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import psutil

import graphtap
from benchmarks.harness import Bench, compare, sizes_of

RELATIONS = 600
GRAPHS = {"15,000 nodes": (15_000, 600_000), "2 million nodes": (2_000_000, 20_000_000)}
REQUESTS = [(1, [10, 10]), (1, [-1]), (1024, [10, 10]), (1024, [-1]), (64, [-1, -1])]
ROUNDS = 5


def random_relations(nodes: int, count: int) -> list[np.ndarray]:
    """Relations follow Zipf's law. Sources are heavy-tailed, and so are in-degrees, less so."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, RELATIONS + 1)
    sizes, names = rng.multinomial(count, shares / shares.sum()), rng.permutation(nodes)
    return [names[(nodes * rng.random((2, size)) ** [[3], [1.5]]).astype(int)] for size in sizes]


def milliseconds(bench: Bench, calls: list[Callable[[int], Any]]) -> list[float]:
    """The calls take turns, so that the machine's moods fall on all of them."""
    took: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, took, strict=True):
            stop = time.perf_counter() + bench.seconds / 6 / ROUNDS
            while (started := time.perf_counter()) < stop:
                call(len(own))
                own.append(time.perf_counter() - started)
    return [1e3 * float(np.median(own)) for own in took]


def _sample(graph: graphtap.Graph, seeds: np.ndarray, fanouts: list[int], turn: int) -> Any:
    return graph.sample(("entity", seeds[turn % len(seeds)]), fanouts)


def run(bench: Bench) -> None:
    for title, (nodes, count) in GRAPHS.items():
        lists = random_relations(nodes, count)
        many = {("entity", f"r{i}", "entity"): ends for i, ends in enumerate(lists)}
        one = {("entity", "r", "entity"): np.concatenate(lists, 1)}
        with bench.server() as client:
            server, graphs, files = psutil.Process(client.status().pid), [], []
            for name, edges in (("one", one), ("many", many)):
                graphs.append(client.create_graph(name, edges=edges, num_nodes={"entity": nodes}))
                files.append(server.num_fds())
            sizes = [graph.info.bytes / 1e6 for graph in graphs]
            compare(f"{title}: stored", sizes[1], "one type", sizes[0], "MB")
            compare(f"{title}: the server's open files", files[1], "one type", files[0], "")
            for size, fanouts in REQUESTS:
                seeds = np.random.default_rng(1).integers(0, nodes, (64, size))
                calls = [partial(_sample, graph, seeds, fanouts) for graph in graphs]
                drawn = [np.mean([sizes_of(call(i))[1] for i in range(16)]) for call in calls]
                read = lambda turn, call=calls[1]: call(turn).to_dict()  # noqa: E731
                single, ours, every = milliseconds(bench, [*calls, read])
                label = f"{title}: {size:,} a batch, {fanouts}; {drawn[1]:,.0f} edges"
                against = f"one type, {drawn[0]:,.0f} edges"
                compare(label, ours, against, single, "ms")
                compare("The same, and reading every type", every, against, single, "ms")

"""The other samplers through the SDK, and what their indexes cost."""

import time
from functools import partial
from typing import Any

import numpy as np
import psutil

import graphtap
from benchmarks.harness import Bench, epochs, report
from benchmarks.peers import workloads
from benchmarks.sampling import IN_PROCESS, time_loader


def _index(graph: graphtap.Graph, title: str, first_use: Any) -> None:
    server = psutil.Process(graph.client.status().pid)
    before, started = server.memory_info(), time.perf_counter()
    first_use()
    took, after = time.perf_counter() - started, server.memory_info()
    size = (after.rss - after.shared - before.rss + before.shared) / graph.num_edges
    print(f"| Index: {title} | {took:.1f} s, {size:.0f} bytes an edge | | |", flush=True)


def _strategies(bench: Bench, graph: graphtap.Graph) -> None:
    _index(graph, "weights", partial(graph.sample, [0], [1], weight_attr="w"))
    report(
        "`weighted`",
        time_loader(bench, graph, "weighted", weight_attr="w"),
        bench.best(IN_PROCESS, "weighted"),
    )
    _index(graph, "time order", partial(graph.sample, [0], [1], time_attr="t", seed_time=[0]))
    times = np.tile(bench.data().seed_times(), len(bench.data().ids("temporal")))
    ours = time_loader(bench, graph, "temporal", time_attr="t", seed_time=times)
    report("`temporal`", ours, bench.best(["graphbolt", "pyg"], "temporal"))
    _index(graph, "LABOR", partial(graph.sample, [0], [1], strategy="labor"))
    ours = time_loader(bench, graph, "labor", strategy="labor", expand="all")
    report('`labor`, `expand="all"`', ours, bench.best(["graphbolt"], "labor"))

    _index(graph, "sorted rows", partial(graph.edge_ids, [0], [0]))
    size, fanouts = workloads.LINKS
    loader = graph.link_loader(
        bench.data().ids("link").ravel(), fanouts, batch_size=size, negatives=1
    )
    report("`link`", bench.stream(epochs(loader)), bench.best(["pyg"], "link"))


def _walks(bench: Bench, graph: graphtap.Graph) -> None:
    _index(graph, "outgoing edges", partial(graph.random_walk, [0], 1))
    graph.random_walk([0], 1, p=2)
    for name, (p, q) in workloads.WALKS.items():

        def walk(i: int, starts: Any = bench.data().ids(name), p: float = p, q: float = q) -> Any:  # noqa: B008
            walks = graph.random_walk(starts[i % len(starts)], workloads.WALK_LENGTH, p=p, q=q)
            return walks.size, walks.size - len(walks)

        theirs = bench.best(["dgl", "pyg"], name)
        report(f"`{name}`", bench.best_layout(walk), theirs)
        report(f"`{name}`, one call at a time", bench.calls(walk), theirs)


def _typed(bench: Bench, client: graphtap.Client) -> None:
    data, (size, fanouts) = bench.data(), workloads.TYPED
    graph = client.create_graph("typed", edges=data.typed_edges())
    loader = graph.loader(("even", data.ids("typed").ravel()), fanouts, batch_size=size)
    report("`typed`", bench.stream(epochs(loader)), bench.best(["pyg"], "typed"))


def run(bench: Bench) -> None:
    data = bench.data()
    ends = data.load("src"), data.load("dst")
    with bench.server() as client:
        columns = {"w": data.load("weight"), "t": data.load("time")}
        _strategies(bench, client.create_graph("bench", *ends, edge_data=columns))
    with bench.server() as client:
        _walks(bench, client.create_graph("bench", *ends))
        client.delete_graph("bench")
        _typed(bench, client)

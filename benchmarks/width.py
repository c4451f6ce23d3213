"""Odd shapes and every interface, each beside its floor.

A request's floor is the round trip of the smallest request, plus a copy of its reply.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import graphtap
from benchmarks.harness import Bench, compare, result_bytes
from benchmarks.sampling import upload

RNG = np.random.default_rng(0)
Cases = Iterator[tuple[str, Callable[[], Any]]]


def milliseconds(bench: Bench, call: Callable[[], Any]) -> float:
    """The median, after a call that builds indexes and two that touch buffers."""
    for _ in range(3):
        call()
    took, stop = [], time.perf_counter() + bench.seconds / 6
    while (started := time.perf_counter()) < stop or len(took) < 3:
        call()
        took.append(time.perf_counter() - started)
    return 1e3 * float(np.median(took))


def _drawn(graph: graphtap.Graph, count: int, fanouts: Any, **options: Any) -> Callable[[], Any]:
    return lambda: graph.sample(RNG.integers(0, graph.num_nodes, count), fanouts, **options)


def _large(bench: Bench, client: graphtap.Client) -> Cases:
    graph = upload(client, bench.data())
    yield "`large`: 1 seed, [10, 10]", _drawn(graph, 1, [10, 10])
    yield "`large`: 10,000 seeds, [10, 10]", _drawn(graph, 10_000, [10, 10])
    yield "`large`: 100,000 seeds, [10, 10]", _drawn(graph, 100_000, [10, 10])
    yield "`large`: 100,000 seeds, [1]", _drawn(graph, 100_000, [1])
    yield "`large`: 100 seeds, [1000, 1000]", _drawn(graph, 100, [1000, 1000])
    yield "`large`: 100 seeds, [-1, -1]", _drawn(graph, 100, [-1, -1])
    yield (
        "`large`: 1,024 disjoint seeds, [15, 10, 5]",
        _drawn(graph, 1024, [15, 10, 5], disjoint=True),
    )
    ids = RNG.integers(0, graph.num_nodes, (2, 10**6))
    yield "`large`: a million degrees", partial(graph.degrees, ids[0])
    yield "`large`: a million edge ids", partial(graph.edge_ids, *ids)
    yield "`large`: a million negatives", partial(graph.negatives, ids[0])
    client.delete_graph(graph.name)
    graph = upload(client, bench.data("dense"))
    yield "`dense`: 1,024 seeds, [25, 10], features", _drawn(graph, 1024, [25, 10], node_data=["x"])


def star(bench: Bench, client: graphtap.Client) -> Cases:
    leaves, seeds = 1 + np.arange(bench.scaled(10**7)), bench.scaled(1024)
    columns = {"w": RNG.random(len(leaves), np.float32), "t": leaves}
    graph = client.create_graph("star", leaves, leaves * 0, edge_data=columns, undirected=True)
    timed = {"time_attr": "t", "seed_time": np.full(seeds, len(leaves))}
    yield "Star: the hub, [10]", partial(graph.sample, [0], [10])
    yield "Star: the hub, [1000]", partial(graph.sample, [0], [1000])
    yield "Star: the hub, [-1]", partial(graph.sample, [0], [-1])
    yield "Star: 1,024 leaves, [10, 10], weighted", _drawn(graph, seeds, [10, 10], weight_attr="w")
    yield "Star: the same, temporal", _drawn(graph, seeds, [10, 10], **timed)
    yield (
        "Star: the same, weighted and temporal",
        _drawn(graph, seeds, [10, 10], weight_attr="w", **timed),
    )
    yield "Star: the same, LABOR", _drawn(graph, seeds, [10, 10], strategy="labor")
    yield "Star: 1,024 links, [10, 10]", partial(graph.sample_links, leaves[:seeds], [10, 10])
    yield (
        "Star: the same, disjoint",
        partial(graph.sample_links, leaves[:seeds], [10, 10], disjoint=True),
    )
    yield "Star: a subgraph of the hub and 99 leaves", partial(graph.subgraph, range(100))
    yield (
        "Star: 1,024 node2vec walks of 20",
        partial(graph.random_walk, leaves[:seeds], 20, p=0.5, q=2),
    )


def others(bench: Bench, client: graphtap.Client) -> Cases:
    cells = np.arange(bench.scaled(2000) ** 2).reshape(-1, bench.scaled(2000))
    ends = (np.append(a, b) for a, b in ((cells[1:], cells[:, 1:]), (cells[:-1], cells[:, :-1])))
    graph = client.create_graph("grid", *ends, undirected=True)
    yield "Grid: 1,024 seeds, 10 hops of [-1]", _drawn(graph, 1024, [-1] * 10)

    count = bench.scaled(50_000)
    columns = {"thin": np.ones((count, 1), np.float32), "wide": np.ones((count, 4096), np.float32)}
    ends = RNG.integers(0, count, (2, 20 * count))
    graph = client.create_graph("widths", *ends, node_data=columns)
    yield "Features 1 wide: 100 seeds, [10, 10]", _drawn(graph, 100, [10, 10], node_data=["thin"])
    yield "Features 4,096 wide: the same", _drawn(graph, 100, [10, 10], node_data=["wide"])

    kinds = [(f"n{i % 5}", f"r{i}", f"n{i // 5 % 5}") for i in range(200)]
    edges = {kind: RNG.integers(0, 20_000, (2, count)) for kind in kinds}
    graph = client.create_graph("types", edges=edges)
    yield "200 edge types: 1 seed, [2, 2]", partial(graph.sample, ("n0", [0]), [2, 2])
    yield "200 edge types: 256 seeds, [2, 2]", partial(graph.sample, ("n0", range(256)), [2, 2])

    if folder := os.environ.get("GRAPHTAP_TEST_DATA"):
        graph = client.load_graph(
            "facebook", Path(folder, "facebook-pages/facebook_edges.csv"), undirected=True
        )
        yield "Facebook pages: 1,024 seeds, [15, 10, 5]", _drawn(graph, 1024, [15, 10, 5])


def _interfaces(bench: Bench, client: graphtap.Client) -> None:
    graph = upload(client, bench.data("small"))
    for count in (1, 1024):
        seeds, fanouts = bench.data("small").load("seeds")[: 64 * count], [10, 10]
        body = json.dumps({"seeds": seeds[:count].tolist(), "num_neighbors": fanouts})
        curl = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            f"{client.url}/v1/graphs/bench/sample",
            "--json",
            body,
        ]
        command = [
            Path(sys.executable).with_name("graphtap"),
            "sample",
            "bench",
            "--url",
            client.url,
        ]
        command += ["--seeds", ",".join(map(str, seeds[:count]))]
        sdk = milliseconds(bench, partial(graph.sample, seeds[:count], fanouts))
        for title, batches, call in [
            ("a loader", 64, partial(list, graph.loader(seeds, fanouts, batch_size=count))),
            (
                "PyG output",
                64,
                partial(list, graph.loader(seeds, fanouts, batch_size=count, output="pyg")),
            ),
            ("JSON, by curl", 1, partial(subprocess.check_output, curl)),
            ("the command line", 1, partial(subprocess.check_output, command)),
        ]:
            ours = milliseconds(bench, call) / batches
            compare(
                f"`small`: batches of {count:,}, [10, 10], through {title}",
                ours,
                "the SDK",
                sdk,
                "ms",
            )


def run(bench: Bench) -> None:
    one, other = np.ones((2, 1 << 28), np.uint8)
    per_byte = milliseconds(bench, partial(np.copyto, one, other)) / len(one)
    with bench.server() as client:
        tiny = client.create_graph("tiny", *RNG.integers(0, 200, (2, 10_000)))
        trip = milliseconds(bench, partial(tiny.degrees, [0]))
        compare(
            "200 nodes: 1 seed, [10, 10]",
            milliseconds(bench, _drawn(tiny, 1, [10, 10])),
            "floor",
            trip,
            "ms",
        )
        for cases in (_large, star, others):
            for title, call in cases(bench, client):
                try:
                    floor = trip + result_bytes(call()) * per_byte
                    compare(title, milliseconds(bench, call), "floor", floor, "ms")
                except graphtap.TooLarge:
                    print(f"| {title} | refused as too large | | |", flush=True)
            for graph in client.graphs():
                client.delete_graph(graph.name)
        _interfaces(bench, client)

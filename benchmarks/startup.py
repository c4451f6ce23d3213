"""Importing, the command line, and a server's first and later starts."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import graphtap
from benchmarks.harness import Bench


def _seconds(call: Callable[[], Any], times: int = 5) -> float:
    took = []
    for _ in range(times):
        started, kept = time.perf_counter(), call()
        took.append(time.perf_counter() - started)
        del kept
    return statistics.median(took)


def _first_requests(client: graphtap.Client) -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    x, ends = rng.random((20_000, 64), np.float32), rng.integers(0, 20_000, (2, 400_000))
    columns = {"x": x, "h": x.astype(np.float16), "d": x.astype(float), "y": ends[0, :20_000]}
    edges = {"w": rng.random(400_000), "t": ends[1]}
    graph = client.create_graph("g", *ends, node_data=columns, edge_data=edges)
    seeds, times = np.arange(1024), np.full(1024, 9999)

    def sample(**options: Any) -> Callable[[], Any]:
        return lambda: graph.sample(seeds, [10, 5], node_data=["x", "h", "d"], **options)

    return {
        "sample": sample(seed_data=["y"], edge_data=["w"]),
        "every neighbour": lambda: graph.sample(seeds.astype(np.int32), [-1]),
        "float16": sample(dtype="float16"),
        "weighted": sample(weight_attr="w"),
        "temporal": sample(time_attr="t", seed_time=times),
        "pre_aggregate": sample(pre_aggregate=["x", "h"]),
        "links": lambda: graph.sample_links(seeds, [5, 5], negatives=1),
        "subgraph": lambda: graph.subgraph(seeds),
        "walks": lambda: graph.random_walk(seeds, 9),
        "readout": lambda: graph.readout("x", "mean"),
        "undirected": lambda: client.create_graph("u", *ends, undirected=True).summary(),
    }


def run(bench: Bench) -> None:
    def show(title: str, seconds: float) -> None:
        print(f"| {title} | {seconds:.2f} s | | |", flush=True)

    command = Path(sys.executable).with_name("graphtap")
    show(
        "`import graphtap`",
        _seconds(lambda: subprocess.check_output([sys.executable, "-c", "import graphtap"])),
    )
    show("`graphtap --help`", _seconds(lambda: subprocess.check_output([command, "--help"])))
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, GRAPHTAP_CACHE_DIR=cache),
    ):
        started = time.perf_counter()
        with bench.server(warm=False) as client:
            show("First start, until ready", time.perf_counter() - started)
            while not client.status().warm:
                time.sleep(0.1)
            show("First start, until all usual kernels are compiled", time.perf_counter() - started)
            took = {name: _seconds(call, 1) for name, call in _first_requests(client).items()}
            slowest = max(took, key=took.__getitem__)
            show(f"Then, the slowest of {len(took)} first requests ({slowest})", took[slowest])
        show("A later start, until ready", _seconds(lambda: bench.server(warm=False)))

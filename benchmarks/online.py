"""One seed a request, as a live scorer asks, against pyg-lib behind a FastAPI route. Needs wrk."""

import asyncio
import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import graphtap
from benchmarks.harness import FOR_PEERS, PEERS, Bench, compare
from benchmarks.peers.workloads import SAMPLING, Graph

FORK = multiprocessing.get_context("fork")
NAME, FANOUTS, CONNECTIONS = "bench", [10, 10], 64
EDGES_A_SECOND, CHANGES_A_SECOND = 10_000, 10


class Load(NamedTuple):
    per_second: float
    median_ms: float
    p99_ms: float


def _load(
    bench: Bench, url: str, connections: int, kind: str = "plain", pause_ms: float = 0
) -> Load:
    """Of the second of two runs. The first warms up."""
    for seconds in (2, max(round(bench.seconds), 1)):
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s"]
        command += ["-s", str(PEERS / "one_seed.lua"), f"{url}/v1/graphs/{NAME}/sample"]
        command += ["--", str(bench.data().n), kind, str(pause_ms)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        figures = json.loads(output.splitlines()[-1])
        if failures := figures.pop("failures"):
            sys.exit(f"{failures} requests to {url} failed:\n{output}")
    return Load(**figures)


@contextmanager
def _peer(bench: Bench, workers: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [bench.python_of("online"), PEERS / "peer_online.py", bench.data().path]
    command += [str(port), str(workers)]
    with subprocess.Popen(command, env=FOR_PEERS, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            lines = []
            while sum("startup complete" in line for line in lines) < workers:
                lines.append(server.stderr.readline())
                if not lines[-1]:
                    sys.exit(f"The peer did not start:\n{''.join(lines)}")
            time.sleep(0.5)  # One worker says so just before it listens.
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _against_the_peer(bench: Bench, lone: Load, full: Load) -> None:
    """Each of its figures is at the number of workers that suits it best."""
    loads = {}
    for workers in sorted({1, max(bench.threads // 2, 1), bench.threads, bench.threads + 1}):
        with _peer(bench, workers) as url:
            loads[workers] = _load(bench, url, 1), _load(bench, url, CONNECTIONS)
    workers = max(loads, key=lambda count: loads[count][1].per_second)
    who, best = f"pyg-lib, workers: {workers}", loads[workers][1]
    compare("Requests at 64 connections (target 2x)", full.per_second, who, best.per_second, "/s")
    workers = min(loads, key=lambda count: loads[count][1].p99_ms)
    who, best = f"pyg-lib, workers: {workers}", loads[workers][1]
    compare("Their p99 (at most 1x)", full.p99_ms, who, best.p99_ms, "ms")
    workers = min(loads, key=lambda count: loads[count][0].median_ms)
    who, best = f"pyg-lib, workers: {workers}", loads[workers][0]
    compare("Median at one connection (at most 1x)", lone.median_ms, who, best.median_ms, "ms")


def _timed_seeds(bench: Bench, times: list[float]) -> Iterator[list[int]]:
    """Notes how long the caller takes over each."""
    stop, rng, nodes = time.perf_counter() + bench.seconds, np.random.default_rng(0), bench.data().n
    while time.perf_counter() < stop:
        seeds, started = [int(rng.integers(nodes))], time.perf_counter()
        yield seeds
        times.append(1e3 * (time.perf_counter() - started))


def _through_the_sdk(bench: Bench, url: str, lone: Load) -> None:
    times: dict[str, list[float]] = {"sync": [], "async": []}
    with graphtap.connect(url) as client:
        graph = client.graph(NAME)
        for seeds in _timed_seeds(bench, times["sync"]):
            graph.sample(seeds, FANOUTS)

    async def awaited() -> None:
        async with graphtap.connect_async(url) as client:
            graph = await client.graph(NAME)
            for seeds in _timed_seeds(bench, times["async"]):
                await graph.sample(seeds, FANOUTS)

    asyncio.run(awaited())
    for kind, own in times.items():
        title = f"The {kind} SDK's median (at most 1.5x)"
        compare(title, statistics.median(own), "wrk's", lone.median_ms, "ms")


def _train(url: str, data: Graph, count: Any) -> None:
    graph, (size, fanouts) = graphtap.connect(url).graph(NAME), SAMPLING["sample_features"]
    loader = graph.loader(data.load("seeds"), fanouts, batch_size=size, node_data=["x"])
    while True:
        for _ in loader:
            count.value += 1


def _add_edges(url: str, data: Graph, count: Any) -> None:
    graph, rng = graphtap.connect(url).graph(NAME), np.random.default_rng(0)
    size, now, due = EDGES_A_SECOND // CHANGES_A_SECOND, data.meta["time_span"], 0.0
    while True:
        src, dst = rng.integers(0, data.n, (2, size))
        graph = graph.add_edges(src, dst, edge_data={"t": np.full(size, now := now + 1)})
        count.value += size
        due = (due or time.perf_counter()) + 1 / CHANGES_A_SECOND
        time.sleep(max(due - time.perf_counter(), 0))


@contextmanager
def _beside(job: Callable[..., None], url: str, data: Graph) -> Iterator[Any]:
    """Gives its count, once it is under way. A first change lays the whole graph out anew."""
    count = FORK.Value("q")
    (process := FORK.Process(target=job, args=[url, data, count])).start()
    try:
        while not count.value:
            if not process.is_alive():
                sys.exit(f"{job.__name__} failed.")
            time.sleep(0.1)
        yield count
    finally:
        process.kill()
        process.join()


def _in_company(bench: Bench, url: str, lone: Load, full: Load) -> None:
    pause_ms = 1e3 * CONNECTIONS / (full.per_second / 2) - lone.median_ms
    quiet = _load(bench, url, CONNECTIONS, pause_ms=pause_ms)
    pause_ms += lone.median_ms - quiet.median_ms  # A connection pauses only after its answer.
    quiet = _load(bench, url, CONNECTIONS, pause_ms=pause_ms)
    with (
        _beside(_add_edges, url, bench.data()) as edges,
        _beside(_train, url, bench.data()) as made,
    ):
        time.sleep(2 * bench.seconds)  # The loader's reply buffers have to be touched once.
        before, started = np.array([edges.value, made.value]), time.perf_counter()
        busy = _load(bench, url, CONNECTIONS, pause_ms=pause_ms)
        rates = ([edges.value, made.value] - before) / (time.perf_counter() - started)
    title = (
        f"p99 at {busy.per_second:,.0f}/s, beside {rates[0]:,.0f} new edges/s and a loader's "
        f"{rates[1]:.0f} batches/s (at most 4x)"
    )
    compare(title, busy.p99_ms, f"alone, at {quiet.per_second:,.0f}/s", quiet.p99_ms, "ms")


def run(bench: Bench) -> None:
    data = bench.data()
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,  # So that changes are synced.
        bench.server(data_dir=folder) as client,
    ):
        graph = client.create_graph(
            NAME,
            data.load("src"),
            data.load("dst"),
            keys=[f"n{node}" for node in range(data.n)],
            node_data={"x": data.load("feat")},
            edge_data={"t": data.load("time")},
        )
        graph.sample(keys=["n0"], num_neighbors=FANOUTS, time_attr="t", seed_time=[0])  # Indexes.
        lone, full = _load(bench, client.url, 1), _load(bench, client.url, CONNECTIONS)
        _through_the_sdk(bench, client.url, lone)
        scoring = _load(bench, client.url, CONNECTIONS, "scoring")
        title = "Temporal, by key, with features, as frames (target 0.5x)"
        compare(title, scoring.per_second, "our plain rate", full.per_second, "/s")
        if bench.with_peers:
            _against_the_peer(bench, lone, full)
        _in_company(bench, client.url, lone, full)

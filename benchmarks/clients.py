"""Many clients at once, and small requests beside a job that saturates the server."""

import multiprocessing
import time
from typing import Any

import numpy as np

import graphtap
from benchmarks.harness import Bench, epochs
from benchmarks.peers.workloads import SAMPLING

FORK = multiprocessing.get_context("fork")
SIZE, FANOUTS = SAMPLING["sample"]


def _train(graph: graphtap.Graph, seeds: np.ndarray, count: Any) -> None:
    for _ in epochs(graph.loader(seeds, FANOUTS, batch_size=SIZE, shuffle=True)):
        with count.get_lock():
            count.value += 1


def _latencies(graph: graphtap.Graph, seeds: np.ndarray, seconds: float) -> list[float]:
    times, stop = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < stop:
        graph.sample(seeds[len(times) % len(seeds)], SAMPLING["sample_small"][1])
        times.append(time.perf_counter() - started)
        time.sleep(0.02)
    return times


def run(bench: Bench) -> None:
    data, rates = bench.data(), {}
    seeds, small = data.ids("sample").ravel(), data.ids("sample_small")
    for clients in (1, 4, 16, 64):
        with bench.server() as client:  # Its own, or it would inherit the leases of those killed.
            graph = client.create_graph("bench", data.load("src"), data.load("dst"))
            count = FORK.Value("q")
            jobs = [FORK.Process(target=_train, args=[graph, seeds, count]) for _ in range(clients)]
            for job in jobs:
                job.start()
            time.sleep(bench.seconds * (1 + clients / 16))  # Each needs a buffer, touched once.
            before, started = count.value, time.perf_counter()
            p99 = 1e3 * np.quantile(_latencies(graph, small, 2 * bench.seconds), 0.99)
            rates[clients] = (count.value - before) / (time.perf_counter() - started)
            for job in jobs:
                job.kill()
                job.join()
            share = rates[clients] / max(rates.values())
            print(
                f"| {clients} clients | {rates[clients]:.0f} batches/s; small p99 {p99:.1f} ms | "
                f"the best so far | **{share:.2f}x** |",
                flush=True,
            )

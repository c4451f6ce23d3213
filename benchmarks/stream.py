"""An hour of a stream, played fast: 10,000 edges a second, each kept for 20 minutes.

A trainer reads it throughout. History is kept for as long as a few checkpoints take.
"""

import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import graphtap
from benchmarks.harness import Bench, compare

NODES, RATE, KEPT, SECONDS, EXPIRE_EVERY = 1_000_000, 10_000, 1200, 3600, 10
SETTINGS: dict[str, Any] = {"history_seconds": 5, "replaced_seconds": 2}


def _disk_bytes(folder: str) -> int:
    try:
        return sum(path.stat().st_size for path in Path(folder).rglob("*"))
    except FileNotFoundError:
        return _disk_bytes(folder)


def _edges(rng: np.random.Generator, times: np.ndarray) -> dict[str, Any]:
    src, dst = (NODES * rng.random((2, len(times))) ** 2).astype(np.int32)
    return {"src": src, "dst": dst, "edge_data": {"t": times}}


def _read(live: graphtap.Graph, is_over: threading.Event) -> None:
    while not is_over.wait(0.05):
        live.sample(np.arange(0, NODES, 1000), [10, 10])


def _restart_seconds(bench: Bench, folder: str) -> float:
    started = time.perf_counter()
    with bench.server(warm=False, data_dir=folder) as client:
        client.graph("g").sample([0], [1])
        return time.perf_counter() - started


def run(bench: Bench) -> None:
    rng, sizes, is_over = np.random.default_rng(0), [], threading.Event()
    with tempfile.TemporaryDirectory(dir=bench.folder) as root:
        with bench.server(data_dir=(folder := f"{root}/live"), **SETTINGS) as client:
            server = psutil.Process(client.status().pid)
            empty, first = server.memory_info().rss, _edges(rng, np.arange(KEPT).repeat(RATE))
            graph = client.create_graph("g", num_nodes=NODES, **first)
            with bench.server(warm=False, data_dir=f"{root}/fresh") as other:
                other.create_graph("g", num_nodes=NODES, **first)
            reader = threading.Thread(target=_read, args=[client.graph("g", follow=True), is_over])
            reader.start()
            started = time.perf_counter()
            for now in range(KEPT, KEPT + SECONDS):
                graph = graph.add_edges(**_edges(rng, np.full(RATE, now)))
                if now % EXPIRE_EVERY == 0:
                    graph = graph.expire(before=now - KEPT, time_attr="t")
                    sizes.append((server.memory_info().rss - empty, _disk_bytes(folder)))
            is_over.set()
            reader.join()
            print(f"| An hour, played | {time.perf_counter() - started:.0f} s | | |")
        live = graph.info.bytes / 1e6
        for title, own in zip(("Memory", "Disk"), np.array(sizes).T / 1e6, strict=True):
            quarters = ", ".join(f"{np.median(each):,.0f}" for each in np.array_split(own, 4))
            compare(
                f"{title}, median (by quarter: {quarters})",
                np.median(own),
                "the live graph",
                live,
                "MB",
            )
            compare(f"{title}, peak", own.max(), "the live graph", live, "MB")
        fresh = _restart_seconds(bench, f"{root}/fresh")
        compare("A restart", _restart_seconds(bench, folder), "a fresh graph's", fresh, "s")

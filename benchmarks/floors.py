"""What the machine can do with bytes and nothing else, on all its cores."""

import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np

from benchmarks.harness import Bench, Timing


def copies(bench: Bench, size: int) -> Timing:
    own = threading.local()

    def copy(_: int) -> None:
        if not hasattr(own, "pair"):
            own.pair = np.ones((2, size), np.uint8)
        np.copyto(*own.pair)

    timing = bench.calls(copy, bench.threads)
    return Timing("a plain copy", timing.per_second)


def transfers(size: int, times: int = 40) -> Timing:
    """One thread sends through loopback, and one receives into a reused buffer."""
    source, target = np.ones((2, size), np.uint8)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        sender, receiver = socket.create_connection(listener.getsockname()), listener.accept()[0]
        with sender, receiver:
            threads.submit(lambda: [sender.sendall(source) for _ in range(times)])
            started = time.perf_counter()
            for _ in range(times):
                receiver.recv_into(target, size, socket.MSG_WAITALL)
            return Timing("a bare socket", times / (time.perf_counter() - started))


@numba.njit
def _append_rows(
    table: Any, pages: Any, limits: Any, entries: Any, free: Any, src: Any, dst: Any, first: int
) -> None:
    """`free` is the next page and the next entry. Pages from before this call are copied."""
    shared = free[0]
    for edge, node in enumerate(dst):
        if table[node // 32] < shared:
            pages[free[0]] = pages[table[node // 32]]
            table[node // 32] = free[0]
            free[0] += 1
        page, slot = table[node // 32], node % 32
        begin, end = pages[page, slot, 0], pages[page, slot, 1]
        if end == limits[node]:
            shift = free[1] - begin
            for at in range(begin, end):
                entries[0, at + shift], entries[1, at + shift] = entries[0, at], entries[1, at]
            begin, end = begin + shift, end + shift
            limits[node] = free[1] = end + (end - begin) // 4 + 4
        entries[0, end], entries[1, end] = src[edge], first + edge
        pages[page, slot, 0], pages[page, slot, 1] = begin, end + 1


def appender(degrees: np.ndarray, edges: int) -> Callable[[np.ndarray, np.ndarray], None]:
    """Appends up to so many edges to paged rows in one compiled loop, with no check, no wire and
    no disk, in memory that has been touched.
    """
    ends, count = degrees.cumsum(), len(degrees) // 32 + 1
    entries, pages = (
        np.ones((2, 3 * ends[-1] + 6 * edges), np.int32),
        np.ones((count + edges, 32, 2), int),
    )
    pages.reshape(-1, 2)[: len(ends)] = np.column_stack([ends - degrees, ends])
    tables, free, done = [np.arange(count, dtype=np.int32)], np.array([count, ends[-1]]), [ends[-1]]

    def append(src: np.ndarray, dst: np.ndarray) -> None:
        tables[0] = tables[0].copy()
        _append_rows(tables[0], pages, ends, entries, free, src, dst, done[0])
        done[0] += len(src)

    return append


def sync_seconds(folder: Path) -> float:
    """To append a few bytes to a file, durably."""
    took = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(200):
            time.sleep(0.001)
            started = time.perf_counter()
            file.write(bytes(600))
            os.fsync(file.fileno())
            took.append(time.perf_counter() - started)
    return float(np.median(took))

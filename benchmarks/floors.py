"""What the machine can do with bytes and nothing else, on all its cores."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import Bench, Timing


def copies(bench: Bench, size: int) -> Timing:
    pairs = [np.ones((2, size), np.uint8) for _ in range(bench.threads)]
    timing = bench.calls(lambda i: np.copyto(*pairs[i % len(pairs)]), bench.threads)
    return Timing("a plain copy", timing.per_second)


def transfers(size: int, times: int = 40) -> Timing:
    """One thread sends through loopback, and one receives into a reused buffer."""
    source, target = np.ones((2, size), np.uint8)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        with (
            socket.create_connection(listener.getsockname()) as sender,
            listener.accept()[0] as own,
        ):
            threads.submit(lambda: [sender.sendall(source) for _ in range(times)])
            started = time.perf_counter()
            for _ in range(times):
                own.recv_into(target, size, socket.MSG_WAITALL)
            return Timing("a bare socket", times / (time.perf_counter() - started))

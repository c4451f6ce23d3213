"""What the machine can do with bytes and nothing else, on all its cores."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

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

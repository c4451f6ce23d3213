"""The CPU device: NumPy arrays and Numba."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.devices import cpu_stream
from graphtap_kernels.devices.base import Device, index_dtype
from graphtap_kernels.devices.cpu_id_map import IdMap
from graphtap_kernels.gather import Pending
from graphtap_kernels.intrinsics import AHEAD, prefetch, u64
from graphtap_kernels.portable import Array, HostArray, Kernel, cpu_function
from graphtap_kernels.ragged import Ragged

STEPS_PER_PIECE = 400_000  # Less than this is over before another thread has woken.
PIECES_PER_THREAD = 4  # Evens out rows of unequal cost.


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads, "graphtap-kernel")
        self._working: set[int] = set()
        self._id_map = IdMap()

    @contextmanager
    def working(self) -> Iterator[None]:
        self._working.add(threading.get_ident())
        try:
            yield
        finally:
            self._working.discard(threading.get_ident())

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def upload(self, array: HostArray) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> HostArray:
        return np.asarray(array)

    def read(self, array: Array, positions: HostArray) -> HostArray:
        return np.asarray(array[positions])

    def deliver(self, pending: Pending, out: HostArray) -> None:
        pending.fill(out)

    def launch(
        self, kernel: Kernel, rows: int, *arguments: Any, columns: int = 1, cost: int = 1
    ) -> None:
        self._split(kernel.cpu, rows, columns * cost, kernel.cast(arguments))

    def _split(self, run: Callable[..., None], rows: int, cost: int, arguments: list[Any]) -> None:
        """Share a large call with the cores that no other request is using."""
        idle = self._threads - max(len(self._working), 1)
        count = min(rows * cost // STEPS_PER_PIECE, rows, (idle + 1) * PIECES_PER_THREAD)
        if idle <= 0 or count < 2:
            run(0, rows, *arguments)
            return
        pieces = iter(range(count))

        def drain() -> None:
            for piece in pieces:
                run(rows * piece // count, rows * (piece + 1) // count, *arguments)

        helpers = [self._helpers.submit(drain) for _ in range(min(idle, count - 1))]
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def prefix_sum(self, counts: Array) -> Array:
        offsets = np.empty(len(counts) + 1, np.int64)
        _running_total(counts, offsets)
        return offsets

    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        offsets = np.zeros(count + 2, np.int64)
        order = np.empty(len(keys), index_dtype(len(keys)))
        _counting_sort(keys, offsets, order)
        return offsets[:-1], order

    def merge(self, known: Ragged, found: Ragged, bound: int | None) -> tuple[Ragged, Array]:
        return self._id_map.merge(known, found, bound)

    def take(self, table: Array, index: Array, out: Array) -> None:
        if cpu_stream.pays_for(out):
            arguments = [table.view(np.int8), index, out.view(np.int8)]
            self._split(cpu_stream.stream_rows, len(out), out[0].nbytes // 16, arguments)
        else:
            super().take(table, index, out)


@cpu_function
def _running_total(counts: Array, offsets: Array) -> None:
    total = offsets[0] = 0
    for i in range(len(counts)):
        total += counts[i]
        offsets[i + 1] = total


@cpu_function
def _counting_sort(keys: Array, offsets: Array, order: Array) -> None:
    """`offsets[key + 1]` starts as its group's first position and ends as the next group's."""
    last = len(keys) - 1
    for i in range(len(keys)):
        prefetch(offsets, keys[u64(min(i + AHEAD, last))] + 2)
        offsets[u64(keys[i] + 2)] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for i in range(len(keys)):
        prefetch(offsets, keys[u64(min(i + 2 * AHEAD, last))] + 1)
        prefetch(order, offsets[u64(keys[u64(min(i + AHEAD, last))] + 1)])
        cursor = u64(keys[i] + 1)
        order[u64(offsets[cursor])] = i
        offsets[cursor] += 1

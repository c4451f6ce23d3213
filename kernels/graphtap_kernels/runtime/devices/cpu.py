"""The CPU device: NumPy arrays and Numba."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.devices import cpu_sort, cpu_stream
from graphtap_kernels.runtime.devices.cpu_id_map import IdMap
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import Array, HostArray, Kernel, cpu_function
from graphtap_kernels.runtime.records import Padded, Pending, Ragged

STEPS_PER_PIECE = 400_000  # Less than this is over before another thread has woken.
PIECES_PER_THREAD = 4  # Evens out rows of unequal cost.


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, threads: int = 1) -> None:
        super().__init__()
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
        return allocate(np.empty, shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(np.zeros, shape, dtype)

    def upload(self, array: HostArray) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> HostArray:
        return np.asarray(array)

    def fetch(self, arrays: Sequence[Array]) -> list[HostArray]:
        return list(arrays)

    def _deliver(self, pending: Pending, out: HostArray) -> None:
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
        offsets = self.empty(len(counts) + 1, np.int64)
        _running_total(counts, offsets)
        return offsets

    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        offsets = self.zeros(count + 2, np.int64)
        order = self.empty(len(keys), index_dtype(len(keys)))
        cpu_sort.counting_sort(keys, offsets, order)
        return offsets[:-1], order

    def sorted_offsets(self, keys: Array, count: int) -> Array:
        offsets = self.zeros(count + 1, np.int64)
        cpu_sort.offsets_of_sorted(keys, offsets)
        return offsets

    def sort_rows(self, offsets: Array, keys: Array) -> Array:
        spare, order = (self.empty(len(keys), index_dtype(len(keys))) for _ in range(2))
        rows = len(offsets) - 1
        cost = 10 * len(keys) // max(rows, 1)
        self._split(cpu_sort.sort_rows, rows, cost, [offsets, keys, spare, order])
        return order

    def matmul(
        self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False
    ) -> Array:
        a, b = a.T if transpose_a else a, b.T if transpose_b else b
        with np.errstate(all="ignore"):
            return np.matmul(a, b, out=self.empty((len(a), b.shape[1]), a.dtype))

    def merge(self, known: Ragged, found: Ragged, bound: int | None, positions: Array) -> Padded:
        return self._id_map.merge(known, found, bound, positions)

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

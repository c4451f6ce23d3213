"""The CPU device: NumPy arrays and Numba."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from numba.core import event
from numpy.typing import DTypeLike

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.devices import cpu_group, cpu_sort, cpu_stream
from graphtap_kernels.runtime.devices.cpu_id_map import IdMap
from graphtap_kernels.runtime.memory import MIN_COUNTED_BYTES, allocate
from graphtap_kernels.runtime.portable import Array, HostArray, Kernel, cpu_function
from graphtap_kernels.runtime.records import Padded, Pending, Ragged

STEPS_PER_PIECE = 400_000  # Less than this is over before another thread has woken.
PIECES_PER_THREAD = 4  # Evens out rows of unequal cost.
STEPS_PER_CHECK = 1 << 22  # On each thread, between two looks at whether to stop.
MAX_SHORT_STEPS = 1 << 20
PRODUCTS_PER_CHECK = 1 << 32
LONG_ROW = 1 << 18  # A longer one is sorted in parts.
MIN_COUNTED_ITEMS = MIN_COUNTED_BYTES // 16  # Of the widest dtype.
NO_THREAD = 0
_NO_INDEX = np.empty(0, np.int32)


class _BeforeCompiling(event.Listener):  # type: ignore[misc]
    """Numba compiles, or loads from its cache, within the first call with new types."""

    def on_start(self, _: Any) -> None:
        stopping.may_take_long()

    def on_end(self, _: Any) -> None:
        return


event.register("numba:compiler_lock", _BeforeCompiling())


class _Working(set[int]):
    """The threads that are working on a request."""

    def __enter__(self) -> None:
        self.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self.discard(threading.get_ident())


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, threads: int = 1) -> None:
        super().__init__()
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads, "graphtap-kernel")
        self._working = _Working()
        self._id_map = IdMap()

    def working(self) -> "_Working":
        return self._working

    def lend_core(self, is_lent: bool) -> None:
        """Count one more core as being in use, or no longer."""
        self._working.add(NO_THREAD) if is_lent else self._working.discard(NO_THREAD)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        if type(shape) is int and shape < MIN_COUNTED_ITEMS:
            return np.empty(shape, dtype)
        return allocate(np.empty, shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(np.zeros, shape, dtype)

    def or_empty(self, index: Array | None) -> Array:
        return _NO_INDEX if index is None else index

    def upload(self, array: HostArray) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> HostArray:
        return np.asarray(array)

    def fetch(self, arrays: Sequence[Array]) -> list[HostArray]:
        return list(arrays)

    def _deliver(self, pending: Pending, out: HostArray) -> None:
        pending.fill(out)

    def launch(
        self,
        kernel: Kernel,
        rows: int,
        *arguments: Any,
        columns: int = 1,
        cost: int = 1,
        scans: Array | None = None,
    ) -> None:
        if scans is None and rows * columns * cost < STEPS_PER_PIECE:
            stopping.current.watch.check()
            kernel.cpu(0, rows, *kernel.cast(arguments))
        else:
            self._split(kernel.cpu, rows, columns * cost, kernel.cast(arguments), scans)

    def _split(
        self,
        run: Callable[..., None],
        rows: int,
        cost: int,
        arguments: list[Any],
        scans: Array | None = None,
    ) -> None:
        """In stretches that are soon over, whatever the call's size."""
        start, cost = 0, max(cost, 1)
        totals = None
        scanned = 0 if scans is None else scans.sum(dtype=np.int64)
        if rows * cost + scanned > MAX_SHORT_STEPS:
            stopping.may_take_long()
        if scans is not None and scanned > STEPS_PER_CHECK:
            totals = self.prefix_sum(scans + np.int64(cost))
        while True:
            stopping.check()
            idle = max(self._threads - max(len(self._working), 1), 0)
            most = STEPS_PER_CHECK * (idle + 1)
            if totals is None:
                stop = min(start + most // cost + 1, rows)
                steps = (stop - start) * cost
            else:
                stop = min(int(totals.searchsorted(totals[start] + most)), rows)
                steps = int(totals[stop] - totals[start])
            count = min(steps // STEPS_PER_PIECE, stop - start, (idle + 1) * PIECES_PER_THREAD)
            if idle and count > 1:
                self._share(run, range(start, stop), count, idle, arguments)
            else:
                run(start, stop, *arguments)
            if (start := stop) == rows:
                return

    def _share(
        self, run: Callable[..., None], rows: range, count: int, idle: int, arguments: list[Any]
    ) -> None:
        """In `count` pieces, with the cores that no other request is using."""
        pieces = pairwise([rows.start + len(rows) * piece // count for piece in range(count + 1)])

        def drain() -> None:
            for start, stop in pieces:
                run(start, stop, *arguments)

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
        if cpu_group.pays_in_buckets(len(keys), count):
            self._group_in_buckets(keys, offsets[:-1], order)
        else:
            cpu_group.counting_sort(keys, offsets, order)
        return offsets[:-1], order

    def _group_in_buckets(self, keys: Array, offsets: Array, order: Array) -> None:
        chunks, buckets = len(keys) // cpu_group.CHUNK + 1, len(offsets) // cpu_group.BUCKET + 1
        cuts, items = self.zeros((chunks, buckets + 2), np.int32), self.empty(len(keys), np.uint32)
        self._split(cpu_group.order_chunks, chunks, cpu_group.CHUNK, [keys, cuts, items])
        starts = cuts[:, :-1].sum(0, np.int64)
        arguments = [cuts, items, starts, offsets, order]
        self._split(cpu_group.order_buckets, buckets, cpu_group.BUCKET, arguments, np.diff(starts))

    def sorted_offsets(self, keys: Array, count: int) -> Array:
        offsets = self.zeros(count + 1, np.int64)
        cpu_group.offsets_of_sorted(keys, offsets)
        return offsets

    def sort_rows(self, offsets: Array, keys: Array) -> Array:
        spare, order = (self.empty(len(keys), index_dtype(len(keys))) for _ in range(2))
        sizes = np.diff(offsets) if len(keys) > LONG_ROW else offsets[:0]
        long = [
            range(offsets[r], offsets[r + 1], LONG_ROW) for r in np.flatnonzero(sizes > LONG_ROW)
        ]
        if long:
            offsets = np.sort(np.concatenate([offsets, *(row[1:] for row in long)]), kind="stable")
        rows, scans = len(offsets) - 1, 30 * np.diff(offsets) if long else None
        cost = 10 * len(keys) // max(rows, 1)
        self._split(cpu_sort.sort_rows, rows, cost, [offsets, keys, spare, order], scans)
        for row in long:
            while len(row) > 1:
                arguments = [row.start, row.stop, row.step, keys, spare, order]
                self._split(cpu_sort.merge_parts, len(row) // 2, 10 * row.step, arguments)
                row = range(row.start, row.stop, 2 * row.step)
        return order

    def matmul(
        self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False
    ) -> Array:
        a, b = a.T if transpose_a else a, b.T if transpose_b else b
        out = self.empty((len(a), b.shape[1]), a.dtype)
        step = max(PRODUCTS_PER_CHECK // (b.size + 1), 16)
        for start in range(0, len(a), step):
            stopping.check()
            with np.errstate(all="ignore"):
                np.matmul(a[start : start + step], b, out=out[start : start + step])
        return out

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

"""The best k rows of each segment, by one column or for each column apart."""

from functools import cache
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import as_words, pending_take
from graphtap_kernels.arrays.ordering import HIGHEST, sort_keys
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import (
    column_step,
    first_column,
    first_row,
    i64,
    row_step,
    u64,
)
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.runtime.row_copy import prefetch_row
from graphtap_kernels.segments.chunks import cut, mean_size

MAX_COUNTED = 96  # Up to here, counting each key's rank beats a heap's mispredicted branches.


@helper
def is_before(keys: Array, one: Any, other: Any) -> Any:
    return (keys[u64(one)] < keys[u64(other)]) | (
        (keys[u64(one)] == keys[u64(other)]) & (one < other)
    )


@helper
def sink(keys: Array, heap: Array, first: int, size: int, slot: int, item: Any) -> None:
    """Put `item` at or below `slot` of a heap that has the worst on top."""
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size:
            child += i64(is_before(keys, heap[u64(first + child)], heap[u64(first + child + 1)]))
        if is_before(keys, heap[u64(first + child)], item):
            break
        heap[u64(first + slot)] = heap[u64(first + child)]
        slot = child
    heap[u64(first + slot)] = item


@helper
def select_by_heap(keys: Array, begin: int, end: int, best: Array, first: int, count: int) -> None:
    for slot in range(count - 1, -1, -1):
        sink(keys, best, first, count, slot, begin + slot)
    worst = keys[u64(best[first])]
    for i in range(begin + count, end):
        if keys[u64(i)] < worst:
            sink(keys, best, first, count, 0, i)
            worst = keys[u64(best[first])]
    for size in range(count - 1, 0, -1):
        item = best[first + size]
        best[first + size] = best[first]
        sink(keys, best, first, size, 0, item)


@helper
def select_by_rank(keys: Array, begin: int, end: int, best: Array, first: int, count: int) -> None:
    for i in range(begin, end):
        rank = 0
        for other in range(begin, end):
            rank += i64(is_before(keys, other, i))
        if rank < count:
            best[u64(first + rank)] = i


@kernel
def select_smallest(
    start: int, stop: int, keys: Array, offsets: Array, k: int, best: Array
) -> None:
    """The positions of each segment's k smallest keys, ties to the lowest, padded with -1."""
    for s in range(start + first_row(), stop, row_step()):
        size = offsets[s + 1] - offsets[s]
        for slot in range(size, k):
            best[s * k + slot] = -1
        if size <= MAX_COUNTED:
            select_by_rank(keys, offsets[s], offsets[s + 1], best, s * k, k)
        else:
            select_by_heap(keys, offsets[s], offsets[s + 1], best, s * k, min(k, size))


@kernel
def take_or(start: int, stop: int, table: Array, index: Array, padding: int, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        out[i] = table[index[i]] if index[i] >= 0 else padding


def _take_or(device: Device, table: Array, index: Array, padding: int) -> Array:
    out = device.empty(len(index), np.int64)
    device.launch(take_or, len(index), table, index, padding, out)
    return out


def smallest(device: Device, keys: Array, offsets: HostArray, k: int) -> Array:
    """Flat [segments, k] positions in `keys`."""
    if chunks := cut(offsets, max(device.grain, 8 * k)):
        finalists = smallest(device, keys, chunks[0], k)
        winners = smallest(device, _take_or(device, keys, finalists, HIGHEST), chunks[1] * k, k)
        return _take_or(device, finalists, winners, -1)
    best = device.empty((len(offsets) - 1) * k, np.int64)
    arguments = keys, device.upload(offsets), k, best
    device.launch(select_smallest, len(offsets) - 1, *arguments, cost=8 * k + mean_size(offsets))
    return best


@kernel
def write_indices(start: int, stop: int, best: Array, starts: Array, k: int, out: Array) -> None:
    """`best` lies as [ranked columns, segments, k] and `out` as [segments * k, ranked columns]."""
    for i in range(start + first_row(), stop, row_step()):
        for c in range(first_column(), out.shape[1], column_step()):
            place = c * len(out) + i
            out[i, c] = best[place] - starts[place // k] if best[place] >= 0 else -1


@kernel
def write_values(
    start: int,
    stop: int,
    table: Array,
    index: Array,
    rows: int,
    best: Array,
    itemsize: int,
    out: Array,
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        if len(best) == len(out) and best[i] >= 0:
            prefetch_row(table, best[min(i + 16, stop - 1)], itemsize)
            row = i64(index[best[i]]) if len(index) else best[i]
            for c in range(first_column(), out.shape[1], column_step()):
                out[u64(i), u64(c)] = table[u64(row), u64(c)]
        else:
            for c in range(first_column(), out.shape[1], column_step()):
                out[i, c] = 0
                if len(best) > len(out) and best[c * len(out) + i] >= 0:
                    row = best[c * len(out) + i] - c * rows
                    out[i, c] = table[i64(index[row]) if len(index) else row, c]


def topk_segments(
    device: Device,
    table: Array,
    offsets: HostArray,
    k: int,
    by: int | None,
    descending: bool,
    index: Array | None = None,
) -> tuple[Pending, Pending]:
    """Values [segments, k, D], padded with 0, and their places in the segment, padded with -1."""
    if table.ndim > 2 or table.dtype.kind == "c":
        raise InvalidInput(f"Top-k needs real [rows, D], got {table.dtype} {table.shape}.")
    width, rows, segments = as_words(table).shape[1], int(offsets[-1]), len(offsets) - 1
    if by is not None and not -width <= by < width:
        raise InvalidInput(f"by is {by}, but the rows have {width} columns.")
    columns = range(width) if by is None else range(by % width, by % width + 1)

    @cache
    def ranking() -> tuple[Array, HostArray]:
        reserve(32 * len(columns) * segments)
        starts = (np.arange(len(columns))[:, None] * rows + offsets[:-1]).ravel()
        keys = sort_keys(device, table, index, columns, descending)
        return smallest(device, keys, np.append(starts, len(keys)), k), starts

    def fill_values(out: Array) -> None:
        words = as_words(out.reshape(segments * k, width))
        if by is not None and index is None and np.diff(offsets).min(initial=k) >= k:
            pending_take(device, table, ranking()[0]).fill(out.reshape(segments * k, width))
            return
        arguments = (
            as_words(table),
            device.or_empty(index),
            rows,
            ranking()[0],
            words.dtype.itemsize,
            words,
        )
        device.launch(write_values, len(words), *arguments, columns=width)

    def fill_indices(out: Array) -> None:
        (best, starts), out = ranking(), out.reshape(segments * k, len(columns))
        device.launch(
            write_indices, len(out), best, device.upload(starts), k, out, columns=len(columns)
        )

    shape = (segments, k, *table.shape[1:])
    indices = Pending(shape if by is None else shape[:2], np.dtype(np.int64), fill_indices)
    return Pending(shape, table.dtype, fill_values), indices

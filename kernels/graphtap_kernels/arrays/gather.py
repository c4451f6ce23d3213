"""Taking rows from a table, and results that are computed straight into a reply."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime.intrinsics import (
    AHEAD,
    column_step,
    first_column,
    first_row,
    i64,
    prefetch,
    row_step,
    u64,
    width_of,
)
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel

if TYPE_CHECKING:
    from graphtap_kernels.runtime.device import Device

ROWS_AHEAD = 24


class Pending(NamedTuple):
    """A result of known size that is yet to be written, into a buffer that the caller gives."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Callable[[Array], None]
    direct: Callable[[HostArray], None] | None = None  # A shorter way into host memory.


@kernel
def take_items(start: int, stop: int, table: Array, index: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        prefetch(table, index[u64(min(i + AHEAD, stop - 1))])
        out[u64(i)] = table[u64(index[u64(i)])]


@helper
def prefetch_row(table: Array, row: Any, itemsize: int) -> None:
    """Start loading a row's first kilobyte; past that the processor keeps ahead by itself."""
    width = width_of(table)
    line = 64 >> ((itemsize >> 1) - (itemsize >> 3))  # Items in a cache line, without a division.
    position = row * width
    last = position + min(width, 16 * line) - 1
    while position < last:
        prefetch(table, position)
        position += line
    prefetch(table, last)


@helper
def row_at(table: Array, index: Array, i: Any, itemsize: int) -> Any:
    """`index[i]`, with a later row prefetched; an empty index stands for every row in order."""
    row, soon = i64(i), i + ROWS_AHEAD
    if len(index):
        row, soon = i64(index[u64(i)]), i64(index[u64(min(soon, len(index) - 1))])
    prefetch_row(table, soon, itemsize)
    return u64(row)


@kernel
def take_rows(start: int, stop: int, table: Array, index: Array, itemsize: int, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = row_at(table, index, i, itemsize)
        for column in range(first_column(), out.shape[1], column_step()):
            out[u64(i), u64(column)] = table[row, u64(column)]


def as_rows(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def as_words(array: Array) -> Array:
    """A 2-D view as integers, so that a few compiled kernels move every dtype."""
    return as_rows(array).view(f"i{min(array.dtype.itemsize, 8)}")


def take(device: "Device", table: Array, index: Array) -> Array:
    return device.compute(pending_take(device, table, index))


def pending_take(device: "Device", table: Array, index: Array) -> Pending:
    """`table[index]`, for any dtype and trailing shape."""
    shape = (len(index), *table.shape[1:])

    def fill(out: Array) -> None:
        if 0 not in shape:
            device.take(as_words(table), index, as_words(out))

    return Pending(shape, table.dtype, fill)


@kernel
def put_rows(
    start: int, stop: int, values: Array, places: Array, itemsize: int, out: Array
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = row_at(out, places, i, itemsize)
        for column in range(first_column(), out.shape[1], column_step()):
            out[row, u64(column)] = values[u64(i), u64(column)]


def put(device: "Device", values: Array, places: Array, out: Array) -> None:
    """`out[places] = values`, for any dtype and trailing shape."""
    if values.size:
        words = as_words(values)
        device.launch(
            put_rows,
            len(words),
            words,
            places,
            words.dtype.itemsize,
            as_words(out),
            columns=words.shape[1],
        )


@kernel
def copy_items(start: int, stop: int, values: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        out[u64(i)] = values[u64(i)]


def pending_ids(device: "Device", ids: Array, dtype: DTypeLike = np.int64) -> Pending:
    def fill(out: Array) -> None:
        device.launch(copy_items, len(ids), ids, out)

    return Pending((len(ids),), np.dtype(dtype), fill)

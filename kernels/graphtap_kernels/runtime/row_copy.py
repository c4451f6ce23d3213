"""The kernels that devices copy and gather with, and the prefetching that other gathers share."""

from typing import Any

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
from graphtap_kernels.runtime.portable import Array, helper, kernel, on_gpu

ROWS_AHEAD = 24


@kernel
def copy_items(start: int, stop: int, values: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        out[u64(i)] = values[u64(i)]


@kernel
def take_items(start: int, stop: int, table: Array, index: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        prefetch(table, index[u64(min(i + AHEAD, stop - 1))])
        out[u64(i)] = table[u64(index[u64(i)])]


def _gpu_prefetch_row(table: Array, row: Any, itemsize: int) -> None:
    pass


@on_gpu(_gpu_prefetch_row)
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

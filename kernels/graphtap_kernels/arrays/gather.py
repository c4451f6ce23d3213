"""Taking rows from a table, and putting them into one."""

import math

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import (
    column_step,
    first_column,
    first_row,
    row_step,
    u64,
)
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.runtime.row_copy import copy_items, row_at


def as_rows(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def as_words(array: Array) -> Array:
    """A 2-D view as integers, so that a few compiled kernels move every dtype."""
    return as_rows(array).view(f"i{min(array.dtype.itemsize, 8)}")


def take(device: Device, table: Array, index: Array) -> Array:
    return device.compute(pending_take(device, table, index))


def pending_take(device: Device, table: Array, index: Array) -> Pending:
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


def put(device: Device, values: Array, places: Array, out: Array) -> None:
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


def pending_ids(device: Device, ids: Array, dtype: DTypeLike = np.int64) -> Pending:
    def fill(out: Array) -> None:
        device.launch(copy_items, len(ids), ids, out)

    return Pending((len(ids),), np.dtype(dtype), fill)

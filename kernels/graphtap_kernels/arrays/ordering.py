"""Numbers of any type as int64 keys that sort the same way, with NaN above infinity."""

from typing import Any

import numpy as np

from graphtap_kernels.arrays.floats import is_float
from graphtap_kernels.arrays.gather import as_words
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import (
    AHEAD,
    first_row,
    i64,
    prefetch,
    row_step,
    u64,
    width_of,
)
from graphtap_kernels.runtime.portable import Array, helper, kernel

HIGHEST = 2**63 - 1


@helper
def key_of(bits: Any, mask: int, infinity: int, flip: int) -> Any:
    key = i64(bits) & mask
    if infinity:
        key = infinity + 1 if key > infinity else (-key if bits < 0 else key)
    return key ^ flip


@kernel
def write_keys(
    start: int,
    stop: int,
    table: Array,
    index: Array,
    first: int,
    mask: int,
    infinity: int,
    flip: int,
    keys: Array,
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row, ahead = i, min(i + AHEAD, stop - 1)
        if len(index):
            row, ahead = i64(index[u64(row)]), i64(index[u64(ahead)])
        prefetch(table, ahead * width_of(table) + first)
        for c in range(len(keys)):
            keys[u64(c), u64(i)] = key_of(table[u64(row), u64(first + c)], mask, infinity, flip)


def sort_keys(
    device: Device,
    table: Array,
    index: Array | None = None,
    columns: range = range(1),
    descending: bool = False,
) -> Array:
    """Keys for some columns of `table[index]`: flat, one column after another."""
    dtype = table.dtype
    if dtype.kind == "c":
        raise InvalidInput("Complex numbers have no order.")
    bits, mask, infinity, flip = 8 * dtype.itemsize, -1, 0, -int(descending)
    if is_float(dtype):
        mask, infinity = 2 ** (bits - 1) - 1, np.array(np.inf, dtype).view(f"i{bits // 8}").item()
    elif dtype == np.uint64:
        flip ^= -(2**63)
    elif dtype.kind == "u":
        mask = 2**bits - 1
    rows = len(table if index is None else index)
    keys = device.empty((len(columns), rows), np.int64)
    arguments = as_words(table), device.or_empty(index), columns.start, mask, infinity, flip, keys
    device.launch(write_keys, rows, *arguments, cost=3 * len(columns))
    return keys.reshape(-1)

"""Gathering rows into another float type. Kernels see half floats as 16-bit integers."""

from functools import cache
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import as_rows, pending_take
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import (
    column_step,
    first_column,
    first_row,
    i32,
    row_step,
    u64,
)
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.runtime.row_copy import row_at

FLOAT32 = np.dtype(np.float32)


def _is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """By name, since to import `ml_dtypes` would nearly double the time that a start takes."""
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or _is_bfloat16(dtype)


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


@helper
def shift_to_even(bits: Any, shift: Any) -> Any:
    """`bits >> shift`, rounded to nearest and ties to even."""
    bias = i32(i32(i32(1) << i32(shift - 1)) - 1 + i32(i32(bits >> shift) & 1))
    return i32(i32(bits + bias) >> shift)


@helper
def float16_bits(bits: Any) -> Any:
    size = i32(bits & 0x7FFFFFFF)
    normal = shift_to_even(i32(min(size, i32(0x47800000)) - (112 << 23)), i32(13))
    shift = min(max(i32(126 - (size >> 23)), i32(14)), i32(25))
    tiny = shift_to_even(i32((size & 0x7FFFFF) | 0x800000), shift)
    finite = tiny if size < (113 << 23) else normal
    return i32((i32(0x7E00) if size > 0x7F800000 else finite) | ((bits >> 16) & 0x8000))


@helper
def bfloat16_bits(bits: Any) -> Any:
    size = i32(bits & 0x7FFFFFFF)
    finite = shift_to_even(min(size, i32(0x7F800000)), i32(16))
    return i32((i32(0x7FC0) if size > 0x7F800000 else finite) | ((bits >> 16) & 0x8000))


@kernel
def narrow_rows(start: int, stop: int, table: Array, index: Array, brain: bool, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = row_at(table, index, i, 4)
        if brain:
            for c in range(first_column(), out.shape[1], column_step()):
                out[u64(i), u64(c)] = bfloat16_bits(table[row, u64(c)])
        else:
            for c in range(first_column(), out.shape[1], column_step()):
                out[u64(i), u64(c)] = float16_bits(table[row, u64(c)])


@kernel
def widen_rows(
    start: int, stop: int, table: Array, index: Array, values: Array, out: Array
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = row_at(table, index, i, 2)
        for c in range(first_column(), out.shape[1], column_step()):
            out[u64(i), u64(c)] = values[table[row, u64(c)]]


@kernel
def cast_rows(start: int, stop: int, table: Array, index: Array, itemsize: int, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = row_at(table, index, i, itemsize)
        for c in range(first_column(), out.shape[1], column_step()):
            out[u64(i), u64(c)] = table[row, u64(c)]


@cache
def _all_values(device: Device, half: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        values = device.upload(np.arange(1 << 16, dtype=np.uint16).view(half).astype(np.float32))
    device.finish()
    return values


def pending_as(device: Device, table: Array, index: Array | None, dtype: np.dtype[Any]) -> Pending:
    """`table[index].astype(dtype)`; with no index, every row."""
    if index is not None and table.dtype == dtype:
        return pending_take(device, table, index)
    shape = (len(table if index is None else index), *table.shape[1:])

    def fill(out: Array) -> None:
        source, rows, target = as_rows(table), device.or_empty(index), as_rows(out)
        size = {"columns": target.shape[1]}
        if FLOAT32 not in (source.dtype, dtype) and (is_half(source.dtype) or is_half(dtype)):
            pending_as(device, convert(device, table, FLOAT32, index), None, dtype).fill(out)
        elif is_half(dtype):
            bits, brain = source.view(np.int32), _is_bfloat16(dtype)
            device.launch(narrow_rows, len(out), bits, rows, brain, target.view(np.int16), **size)
        elif is_half(source.dtype):
            values = _all_values(device, source.dtype)
            device.launch(
                widen_rows, len(out), source.view(np.uint16), rows, values, target, **size
            )
        else:
            device.launch(cast_rows, len(out), source, rows, source.dtype.itemsize, target, **size)

    return Pending(shape, dtype, fill)


def convert(
    device: Device, table: Array, dtype: np.dtype[Any], index: Array | None = None
) -> Array:
    if index is None and table.dtype == dtype:
        return table
    return device.compute(pending_as(device, table, index, dtype))


def cast(device: Device, pending: Pending, dtype: np.dtype[Any]) -> Pending:
    if pending.dtype == dtype:
        return pending

    def fill(out: Array) -> None:
        pending_as(device, device.compute(pending), None, dtype).fill(out)

    return Pending(pending.shape, dtype, fill)

"""The fused gather-and-reduce. The gathered rows are never built."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from graphtap.protocol.options import Reduction
from graphtap_kernels.arrays.floats import FLOAT32, convert, is_float, is_half, pending_as
from graphtap_kernels.arrays.gather import as_rows
from graphtap_kernels.graph.columns import Column
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import (
    column_step,
    first_column,
    first_row,
    i64,
    row_step,
    u64,
    width_of,
)
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel, on_gpu
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.runtime.row_copy import row_at
from graphtap_kernels.segments.chunks import cut, mean_size

SUM, MAX, MIN = range(3)


@helper
def extreme(best: Any, value: Any, op: int) -> Any:
    """The larger or the smaller. NaN wins."""
    wins = (value > best) if op == MAX else (value < best)
    return value if wins | (value != value) else best


def _gpu_fold(
    table: Array,
    index: Array,
    weights: Array,
    begin: int,
    end: int,
    op: int,
    itemsize: int,
    out: Array,
    at: int,
) -> None:
    """The GPU wants a register for each column."""
    for c in range(first_column(), out.shape[1], column_step()):
        group = c // (width_of(out) // width_of(weights))
        result = out[at, c]
        value = result
        for i in range(begin, end):
            value = table[i64(index[i]) if len(index) else i, c]
            if len(weights):
                value *= weights[i, group]
            if i == begin:
                result = value
            else:
                result = result + value if op == SUM else extreme(result, value, op)
        out[at, c] = result


@helper
def _add_four(table: Array, index: Array, i: int, itemsize: int, out: Array, at: int) -> None:
    """In their order, so the sum is the same. Their cache misses overlap."""
    a, b = row_at(table, index, i, itemsize), row_at(table, index, i + 1, itemsize)
    c, d = row_at(table, index, i + 2, itemsize), row_at(table, index, i + 3, itemsize)
    for k in range(out.shape[1]):
        out[at, k] = out[at, k] + table[a, k] + table[b, k] + table[c, k] + table[d, k]


@on_gpu(_gpu_fold)
@helper
def fold(
    table: Array,
    index: Array,
    weights: Array,
    begin: int,
    end: int,
    op: int,
    itemsize: int,
    out: Array,
    at: int,
) -> None:
    """Reduce rows `begin` to `end` into `out[at]`. The CPU wants the columns innermost."""
    target, width = u64(at), out.shape[1]
    group_width = width // weights.shape[1]
    i = begin
    while i < end:
        if op == SUM and begin < i <= end - 4 and not len(weights):
            _add_four(table, index, i, itemsize, out, target)
            i += 4
            continue
        row = row_at(table, index, i, itemsize)
        if len(weights):
            for group in range(weights.shape[1]):
                weight = weights[u64(i), u64(group)]
                for c in range(group * group_width, (group + 1) * group_width):
                    out[target, u64(c)] += weight * table[row, u64(c)]
        elif i == begin:
            for c in range(width):
                out[target, c] = table[row, c]
        elif op == SUM:
            for c in range(width):
                out[target, c] += table[row, c]
        else:
            for c in range(width):
                out[target, c] = extreme(out[target, c], table[row, c], op)
        i += 1


@kernel
def fold_segments(
    start: int,
    stop: int,
    table: Array,
    index: Array,
    weights: Array,
    offsets: Array,
    op: int,
    itemsize: int,
    scales: Array,
    out: Array,
) -> None:
    for s in range(start + first_row(), stop, row_step()):
        for c in range(first_column(), out.shape[1], column_step()):
            out[u64(s), u64(c)] = 0
        if offsets[s + 1] > offsets[s]:
            fold(table, index, weights, offsets[s], offsets[s + 1], op, itemsize, out, s)
            if len(scales):
                scale = scales[s]
                for c in range(first_column(), out.shape[1], column_step()):
                    out[u64(s), u64(c)] *= scale


def _slabs(device: Device, segments: int, items_each: int) -> Iterator[tuple[int, int]]:
    return pairwise([*range(0, segments, max(device.slab_items // items_each, 1)), segments])


def _fold(
    device: Device,
    table: Array,
    index: Array | None,
    weights: Array | None,
    offsets: HostArray,
    op: int,
    scales: HostArray | None,
    out: Array,
) -> None:
    width = out.shape[1]
    if chunks := cut(offsets):
        partial = device.empty((len(chunks[0]) - 1, width), out.dtype)
        _fold(device, table, index, weights, chunks[0], op, None, partial)
        _fold(device, partial, None, None, chunks[1], op, scales, out)
    elif is_half(table.dtype):  # Widened a cache-sized slab at a time.
        for first, last in _slabs(device, len(out), width * mean_size(offsets)):
            rows, part = slice(offsets[first], offsets[last]), slice(first, last)
            source = (table[rows], FLOAT32) if index is None else (table, FLOAT32, index[rows])
            slab, within = convert(device, *source), offsets[first : last + 1] - offsets[first]
            own = None if weights is None else weights[rows]
            _fold(
                device,
                slab,
                None,
                own,
                within,
                op,
                None if scales is None else scales[part],
                out[part],
            )
    else:
        device.launch(
            fold_segments,
            len(out),
            table,
            device.or_empty(index),
            device.empty((0, 1), out.dtype) if weights is None else weights,
            device.upload(offsets),
            op,
            table.dtype.itemsize,
            device.upload(np.asarray([] if scales is None else scales, out.dtype)),
            out,
            columns=width,
            cost=mean_size(offsets) // 4 + 1,
        )


def _working_dtype(dtype: np.dtype[Any], reduce: Reduction, weighted: bool) -> np.dtype[Any]:
    if is_float(dtype):
        return FLOAT32 if is_half(dtype) else dtype
    if dtype.kind == "c" or dtype == np.uint64 or weighted or reduce in ("mean", "sqrt_n"):
        kind = f"A weighted {reduce}" if weighted else repr(reduce)
        raise InvalidInput(f"{kind} is not defined for {dtype}; convert the values to floats.")
    return np.dtype(np.int64)


def reduce_segments(
    device: Device,
    table: Array,
    offsets: HostArray,
    reduce: Reduction,
    index: Array | None = None,
    weights: Array | None = None,
    dtype: np.dtype[Any] | None = None,
) -> Pending:
    """Reduce each segment of `table[index]`, or of `table`. An empty segment gives 0.

    `weights` has a row for each reduced row; several columns weigh equal groups of columns.
    Floats keep their type unless `dtype` says otherwise, and integers give int64.
    """
    if weights is not None and reduce not in ("sum", "mean"):
        raise InvalidInput(f"Weights go with 'sum' and 'mean', not with {reduce!r}.")
    working = _working_dtype(table.dtype, reduce, weights is not None)

    def fill(out: Array) -> None:
        if not out.size:
            return
        rows = as_rows(table.view(np.uint8) if table.dtype == bool else table)
        factors = None if weights is None else as_rows(convert(device, weights, working))
        scales = None
        if reduce in ("mean", "sqrt_n"):
            totals = np.diff(offsets)
            if factors is not None:
                sums = device.compute(reduce_segments(device, factors, offsets, "sum"))
                totals = device.download(sums)[:, 0]
            with np.errstate(divide="ignore"):
                scales = 1 / (np.sqrt(totals) if reduce == "sqrt_n" else totals)
        op = {"max": MAX, "min": MIN}.get(reduce, SUM)
        out = as_rows(out)
        if out.dtype == working:
            return _fold(device, rows, index, factors, offsets, op, scales, out)
        for first, last in _slabs(device, *out.shape):  # Converted while it is still in the cache.
            slab, own = device.empty((last - first, out.shape[1]), working), slice(first, last)
            cuts = offsets[first : last + 1]
            _fold(
                device,
                rows,
                index,
                factors,
                cuts,
                op,
                None if scales is None else scales[own],
                slab,
            )
            pending_as(device, slab, None, out.dtype).fill(out[own])

    result = (table.dtype if dtype is None else dtype) if is_float(working) else working
    return Pending((len(offsets) - 1, *table.shape[1:]), result, fill)


def reduce_column(
    column: Column,
    index: Array,
    offsets: HostArray,
    reduce: Reduction,
    dtype: np.dtype[Any] | None = None,
) -> Pending:
    """Rows that are not on the device are fetched only once the result is computed."""

    def of(table: Array, chosen: Array | None) -> Pending:
        return reduce_segments(column.device, table, offsets, reduce, chosen, dtype=dtype)

    return of(column.stored, index)._replace(fill=lambda out: of(*column.readable(index)).fill(out))

"""Softmax down each column of each segment."""

import numpy as np

from graphtap_kernels.arrays.floats import FLOAT32, cast, convert, is_float, is_half
from graphtap_kernels.arrays.gather import as_rows
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import column_step, first_column, first_row, row_step, u64
from graphtap_kernels.runtime.maths import decay
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.runtime.row_copy import prefetch_row
from graphtap_kernels.segments.chunks import cut, mean_size
from graphtap_kernels.segments.reduce import MAX, extreme


@helper
def scale_chunk(scales: Array, offsets: Array, chunk: int, out: Array) -> None:
    for i in range(offsets[chunk], offsets[chunk + 1]):
        for c in range(first_column(), out.shape[1], column_step()):
            out[u64(i), u64(c)] *= scales[u64(chunk), u64(c)]


@kernel
def exponentiate_chunks(
    start: int,
    stop: int,
    values: Array,
    offsets: Array,
    itemsize: int,
    lowest: float,
    whole: bool,
    least_total: float,
    peaks: Array,
    totals: Array,
    out: Array,
) -> None:
    """Chunks that are `whole` segments are finished here, while they are still in the cache."""
    for chunk in range(start + first_row(), stop, row_step()):
        at = u64(chunk)
        for c in range(first_column(), out.shape[1], column_step()):
            peaks[at, u64(c)] = lowest  # Finite, so that a chunk of -inf gives zeros.
            totals[at, u64(c)] = 0
        for i in range(offsets[chunk], offsets[chunk + 1]):
            for c in range(first_column(), out.shape[1], column_step()):
                peaks[at, u64(c)] = extreme(peaks[at, u64(c)], values[u64(i), u64(c)], MAX)
        for i in range(offsets[chunk], offsets[chunk + 1]):
            prefetch_row(values, i + offsets[chunk + 1] - offsets[chunk], itemsize)
            for c in range(first_column(), out.shape[1], column_step()):
                share = decay(values[u64(i), u64(c)] - peaks[at, u64(c)])
                out[u64(i), u64(c)] = share
                totals[at, u64(c)] += share
        if whole:
            for c in range(first_column(), out.shape[1], column_step()):
                totals[at, u64(c)] = 1 / extreme(totals[at, u64(c)] + 0.0, least_total, MAX)
            scale_chunk(totals, offsets, chunk, out)


@kernel
def merge_chunks(
    start: int, stop: int, groups: Array, least_total: float, peaks: Array, totals: Array
) -> None:
    """Turn each chunk's total into the factor that finishes it."""
    for s in range(start + first_row(), stop, row_step()):
        if groups[s + 1] > groups[s]:
            for c in range(first_column(), peaks.shape[1], column_step()):
                peak = peaks[groups[s], c]
                for chunk in range(groups[s], groups[s + 1]):
                    peak = extreme(peak, peaks[chunk, c], MAX)
                total = 0.0
                for chunk in range(groups[s], groups[s + 1]):
                    peaks[chunk, c] = decay(peaks[chunk, c] - peak)
                    total += peaks[chunk, c] * totals[chunk, c]
                for chunk in range(groups[s], groups[s + 1]):
                    totals[chunk, c] = peaks[chunk, c] / extreme(total, least_total, MAX)


@kernel
def scale_chunks(start: int, stop: int, scales: Array, offsets: Array, out: Array) -> None:
    for chunk in range(start + first_row(), stop, row_step()):
        scale_chunk(scales, offsets, chunk, out)


def softmax_segments(
    device: Device,
    table: Array,
    offsets: HostArray,
    index: Array | None = None,
    masked_is_zero: bool = False,
) -> Pending:
    """Of `table[index]`, or of `table`. A column of -inf gives NaN, unless `masked_is_zero`."""
    if not is_float(table.dtype):
        raise InvalidInput(
            f"Softmax is not defined for {table.dtype}; convert the values to floats."
        )
    working = FLOAT32 if is_half(table.dtype) else table.dtype
    least_total = float(masked_is_zero)  # Any other total is at least 1.

    def fill(out: Array) -> None:
        values, out = as_rows(convert(device, table, working, index)), as_rows(out)
        host_chunks, groups = cut(offsets) or (offsets, None)
        chunks, count, width = device.upload(host_chunks), len(host_chunks) - 1, out.shape[1]
        peaks, totals = (device.empty((count, width), working) for _ in range(2))
        size = {"columns": width, "cost": mean_size(host_chunks)}
        options = working.itemsize, np.finfo(working).min, groups is None, least_total
        device.launch(
            exponentiate_chunks, count, values, chunks, *options, peaks, totals, out, **size
        )
        if groups is not None:
            merged = device.upload(groups), least_total, peaks, totals
            device.launch(
                merge_chunks, len(groups) - 1, *merged, columns=width, cost=8 * mean_size(groups)
            )
            device.launch(scale_chunks, count, totals, chunks, out, **size)

    return cast(device, Pending((int(offsets[-1]), *table.shape[1:]), working, fill), table.dtype)

"""Ragged arrays: many batches in one array, so that one launch serves them all."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import pending_take
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import (
    first_row,
    row_step,
    u64,
)
from graphtap_kernels.runtime.offsets import next_run, number_rows
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.runtime.row_copy import copy_items

PIECE_ITEMS = 1 << 22


def offsets_of(sizes: HostArray) -> HostArray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def total_of(device: Device, offsets: Array) -> int:
    """The last of some offsets on the device. It waits for them."""
    return int(device.download(offsets[len(offsets) - 1 :])[0])


def joined(device: Device, parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """Flat arrays of integers, end to end."""
    if len(parts) == 1 and parts[0].dtype == dtype:
        return parts[0]
    out = rest = device.empty(sum(map(len, parts)), dtype)
    for part in parts:
        device.launch(copy_items, len(part), part, rest)
        rest = rest[len(part) :]
    return out


def places_in(offsets: HostArray) -> HostArray:
    """Each row's place within its segment."""
    return np.asarray(np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets)))


def spans(offsets: HostArray, chosen: HostArray) -> tuple[HostArray, HostArray]:
    """The rows of the chosen segments, one after another, and the offsets that cut them."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    cuts = offsets_of(sizes)
    return np.arange(cuts[-1]) + np.repeat(offsets[chosen] - cuts[:-1], sizes), cuts


def pieces(count: int, size: int = PIECE_ITEMS) -> Iterator[slice]:
    """For a pass over an array that is too large to have temporaries of its own size."""
    for at in range(0, count, size):
        stopping.check()
        yield slice(at, min(at + size, count))


@kernel
def subtract_items(start: int, stop: int, values: Array, amounts: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        out[u64(i)] = values[u64(i)] - amounts[u64(i)]


@kernel
def pack_segments(
    start: int, stop: int, values: Array, starts: Array, offsets: Array, out: Array
) -> None:
    segment, at = -1, start + first_row()
    while at < stop:
        segment, end = next_run(offsets, at, stop, segment)
        shift = starts[u64(segment)] - offsets[u64(segment)]
        for i in range(at, end):
            out[u64(i)] = values[u64(i + shift)]
        at = end - 1 + row_step()


def pack(device: Device, values: Array, starts: Array, offsets: Array, total: int) -> Array:
    """Segments that begin at `starts`, laid end to end as `offsets` cuts them."""
    out = device.empty(total, values.dtype)
    device.launch(pack_segments, total, values, starts, offsets, out)
    return out


def broadcast(device: Device, values: Array, offsets: HostArray) -> Pending:
    """Row s of `values`, once for each row of segment s."""

    def fill(out: Array) -> None:
        if out.size:
            index = device.empty(len(out), np.int64)
            number_rows(device, device.upload(offsets), index)
            pending_take(device, values, index).fill(out)

    return Pending((int(offsets[-1]), *values.shape[1:]), values.dtype, fill)


@kernel
def list_flagged(start: int, stop: int, ranks: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        if ranks[u64(i + 1)] > ranks[u64(i)]:
            out[u64(ranks[u64(i)])] = i


def flagged(device: Device, flags: Array) -> tuple[Array, Array]:
    """The positions whose flag is 1, and for every position how many of those come before it."""
    ranks = device.prefix_sum(flags)
    kept = device.empty(total_of(device, ranks), np.int64)
    device.launch(list_flagged, len(flags), ranks, kept)
    return kept, ranks

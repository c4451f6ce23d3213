"""Ragged arrays: many batches in one array, so that one launch serves them all."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import Pending, pending_take
from graphtap_kernels.runtime.intrinsics import (
    column_step,
    first_column,
    first_row,
    i64,
    row_step,
    u64,
)
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel

if TYPE_CHECKING:
    from graphtap_kernels.runtime.device import Device


class Ragged(NamedTuple):
    values: Array
    offsets: HostArray  # int64 [segments + 1]; segment s is values[offsets[s]:offsets[s + 1]]

    @property
    def sizes(self) -> HostArray:
        sizes: HostArray = self.offsets[1:] - self.offsets[:-1]
        return sizes


class Padded(NamedTuple):
    """A ragged array whose sizes only the device knows so far. Junk may follow its values."""

    values: Array
    offsets: Array

    def settled(self, offsets: HostArray) -> Ragged:
        return Ragged(self.values[: int(offsets[-1])], offsets)


@helper
def first_above(values: Array, begin: Any, end: Any, target: Any) -> Any:
    """The first position in sorted `values[begin:end]` that holds more than `target`, or `end`."""
    low = i64(begin)
    count = i64(end) - low
    while count > 0:
        half = count >> 1
        # No branch here: it would be mispredicted every other time.
        low += (count - half) * i64(values[u64(low + half)] <= target)
        count = half
    return low


@helper
def segment_of(offsets: Array, position: Any, earlier: Any) -> Any:
    """The segment that holds `position`, given that of an earlier position."""
    if position < offsets[u64(earlier + 1)]:
        return i64(earlier)
    return first_above(offsets, earlier + 1, len(offsets), position) - 1


@helper
def padded_segment_of(offsets: Array, position: Any, earlier: Any) -> Any:
    """Likewise, with padding counted to the last segment."""
    return min(segment_of(offsets, position, earlier), i64(len(offsets)) - 2)


@kernel
def subtract_items(start: int, stop: int, values: Array, amounts: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        out[u64(i)] = values[u64(i)] - amounts[u64(i)]


@kernel
def move_segments(
    start: int, stop: int, values: Array, offsets: Array, destinations: Array, out: Array
) -> None:
    segment = 0
    for i in range(start + first_row(), stop, row_step()):
        segment = segment_of(offsets, i, segment)
        out[u64(destinations[u64(segment)] + i - offsets[u64(segment)])] = values[u64(i)]


def place(device: "Device", part: Ragged, destinations: HostArray, out: Array) -> None:
    """Copy each segment of `part` to its destination in `out`."""
    offsets, targets = device.upload(part.offsets), device.upload(destinations)
    device.launch(move_segments, len(part.values), part.values, offsets, targets, out)


def interleave(device: "Device", parts: Sequence[Ragged]) -> tuple[Ragged, list[HostArray]]:
    """Join the parts segment by segment. Also return where each part's segments start."""
    if len(parts) == 1:
        return parts[0], [parts[0].offsets[:-1]]
    offsets = sum((part.offsets for part in parts[1:]), parts[0].offsets)
    joined = device.empty(int(offsets[-1]), parts[0].values.dtype)
    starts = [offsets[:-1]]
    for part in parts:
        place(device, part, starts[-1], joined)
        starts.append(starts[-1] + part.sizes)
    return Ragged(joined, offsets), starts[:-1]


@kernel
def pack_segments(
    start: int, stop: int, values: Array, starts: Array, offsets: Array, out: Array
) -> None:
    for s in range(start + first_row(), stop, row_step()):
        shift = starts[s] - offsets[s]
        for i in range(offsets[s] + first_column(), offsets[s + 1], column_step()):
            out[u64(i)] = values[u64(i + shift)]


def pack(device: "Device", values: Array, starts: Array, offsets: Array, total: int) -> Array:
    """Segments that begin at `starts`, laid end to end as `offsets` cuts them."""
    out, count = device.empty(total, values.dtype), len(offsets) - 1
    device.launch(
        pack_segments, count, values, starts, offsets, out, columns=total // max(count, 1)
    )
    return out


@kernel
def write_segment_numbers(start: int, stop: int, offsets: Array, out: Array) -> None:
    for s in range(start + first_row(), stop, row_step()):
        for i in range(offsets[s] + first_column(), offsets[s + 1], column_step()):
            out[u64(i)] = s


def number_rows(device: "Device", offsets: Array, out: Array) -> None:
    """Write each row's segment."""
    count = len(offsets) - 1
    device.launch(write_segment_numbers, count, offsets, out, columns=len(out) // max(count, 1))


def broadcast(device: "Device", values: Array, offsets: HostArray) -> Pending:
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


def flagged(device: "Device", flags: Array) -> tuple[Array, Array]:
    """The positions whose flag is 1, and for every position how many of those come before it."""
    ranks = device.prefix_sum(flags)
    kept = device.empty(int(device.read(ranks, np.array([len(flags)]))[0]), np.int64)
    device.launch(list_flagged, len(flags), ranks, kept)
    return kept, ranks

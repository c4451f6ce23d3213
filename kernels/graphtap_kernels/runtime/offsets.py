"""Finding and moving segments by their offsets, which the devices' own primitives need too."""

from collections.abc import Sequence
from typing import Any

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import (
    first_row,
    i64,
    row_step,
    u64,
)
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel, on_gpu
from graphtap_kernels.runtime.records import Ragged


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
def first_in_order(entries: Array, order: Array, begin: Any, end: Any, target: Any) -> Any:
    """As `first_above`, for `entries` in the order that `order` shifts them to; with none, for the
    entries' positions.
    """
    low = i64(begin)
    high = i64(end)
    while low < high:
        middle = (low + high) >> 1
        entry = middle + order[u64(middle)]
        if (i64(entries[u64(entry)]) if len(entries) else entry) <= target:
            low = middle + 1
        else:
            high = middle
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


def _gpu_next_run(offsets: Array, at: Any, stop: int, earlier: Any) -> Any:
    return segment_of(offsets, at, max(i64(earlier), i64(0))), i64(at) + 1


@on_gpu(_gpu_next_run)
@helper
def next_run(offsets: Array, at: Any, stop: int, earlier: Any) -> Any:
    """For a kernel that is launched over the entries of segments, so that no thread owns a long
    one: the segment of entry `at`, and where this thread leaves it. `earlier` starts at -1.
    """
    segment = segment_of(offsets, at, 0) if earlier < 0 else i64(earlier)
    while offsets[u64(segment + 1)] <= at:
        segment += 1
    return segment, min(i64(offsets[u64(segment + 1)]), stop)


@kernel
def move_segments(
    start: int, stop: int, values: Array, offsets: Array, destinations: Array, out: Array
) -> None:
    segment, at = -1, start + first_row()
    while at < stop:
        segment, end = next_run(offsets, at, stop, segment)
        shift = destinations[u64(segment)] - offsets[u64(segment)]
        for i in range(at, end):
            out[u64(i + shift)] = values[u64(i)]
        at = end - 1 + row_step()


def place(device: Device, part: Ragged, destinations: HostArray, out: Array) -> None:
    """Copy each segment of `part` to its destination in `out`."""
    offsets, targets = device.upload(part.offsets), device.upload(destinations)
    device.launch(move_segments, len(part.values), part.values, offsets, targets, out)


def interleave(device: Device, parts: Sequence[Ragged]) -> tuple[Ragged, list[HostArray]]:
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
def write_segment_numbers(start: int, stop: int, offsets: Array, out: Array) -> None:
    segment, at = -1, start + first_row()
    while at < stop:
        segment, end = next_run(offsets, at, stop, segment)
        for i in range(at, end):
            out[u64(i)] = segment
        at = end - 1 + row_step()


def number_rows(device: Device, offsets: Array, out: Array) -> None:
    """Write each row's segment."""
    device.launch(write_segment_numbers, len(out), offsets, out)

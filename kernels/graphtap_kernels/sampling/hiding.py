"""Hiding target edges. They leave a row before the draw, so its fan-out stays full.

A row draws as if it were shorter by its hidden entries, the holes, and each pick then steps over
the holes before it. So the cost follows the targets, and not their ends' degrees.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import offsets_of, subtract_items, total_of
from graphtap_kernels.graph.adjacency import Adjacency, as_shifts
from graphtap_kernels.graph.row_indexes import Lazy
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import first_above, first_in_order, next_run, segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.rows import EdgeBudget, Rows

MAX_SORTED_AT_ONCE = 1 << 20


def _lexsort(host: Device, *keys: HostArray) -> HostArray:
    """NumPy's is quicker, but cannot be stopped."""
    if (count := len(keys[0])) <= MAX_SORTED_AT_ONCE:
        return np.lexsort(keys)
    order = np.arange(count)
    for key in keys:
        order = order[host.sort_rows(np.array([0, count]), key[order])]
    return order


class Hidden(NamedTuple):
    """In each batch and edge type, sorted pairs: a row's key, and a neighbour to hide from it, or
    -1 for all.
    """

    numbers: HostArray  # The edge types, rising.
    offsets: Array  # [batches * types + 1]
    keys: Array
    others: Array
    times: Array  # Only the edges of these times are hidden; if it is empty, all are.

    @classmethod
    def of(
        cls,
        device: Device,
        numbers: HostArray,
        batches: int,
        segment: HostArray,
        keys: HostArray,
        others: HostArray,
        times: HostArray | None,
    ) -> "Hidden":
        order = _lexsort(device.host, others, keys, segment)
        offsets = offsets_of(np.bincount(segment, minlength=batches * len(numbers)))
        times = keys[:0] if times is None else times[order]
        return cls(numbers, *map(device.upload, (offsets, keys[order], others[order], times)))

    def moved(self, move: Callable[[Array], Array]) -> "Hidden":
        return Hidden(self.numbers, *map(move, self[1:]))


Hiding = dict[frozenset[EdgeType], Hidden]


def with_neighbor_order(adjacency: Adjacency) -> Lazy:
    """`order` leads from each place to the entry of that rank in its row, by neighbour."""

    def derive(rows: Adjacency) -> Adjacency:
        return rows.with_arrays(order=as_shifts(rows.device, rows.neighbor_order()))

    return Lazy.of(adjacency, "neighbor order", derive)


class Holes:
    """`rows` are `whole`, or what time leaves of them. `segments` cuts them by batch, and then by
    the edge types `numbers`.
    """

    def __init__(
        self, hidden: Hidden, whole: Rows, rows: Rows, segments: Array, numbers: HostArray
    ) -> None:
        device, frontier, arrays = rows.device, rows.frontier, rows.adjacency.rows.arrays
        own = (
            frontier.keys,
            segments,
            device.upload(np.searchsorted(hidden.numbers, numbers)),
            len(hidden.numbers),
            rows.begins,
            rows.degrees,
            whole.begins,
            whole.degrees,
        )
        entries = arrays["neighbors"], arrays.get("times", hidden.times), arrays["order"]
        self._arguments = *own, *entries, hidden.keys[:0], *hidden[1:]
        counts, self.visible = (device.empty(len(rows.begins), rows.begins.dtype) for _ in range(2))
        device.launch(
            find_holes, len(counts), *self._arguments, frontier.batches[:0], counts, cost=30
        )
        device.launch(subtract_items, len(counts), rows.degrees, counts, self.visible)
        self.offsets = device.prefix_sum(counts)

    def listed(self, rows: Rows, count: int) -> tuple[Array, Array]:
        """Offsets by row, and the `count` holes, which rise in each."""
        device, holes = rows.device, self.offsets[: len(rows.begins) + 1]
        found = device.empty(count, rows.begins.dtype)
        device.launch(find_holes, len(rows.begins), *self._arguments, holes, found, cost=30)
        return holes, take(device, found, device.sort_rows(holes, found))

    def flag_others(self, rows: Rows, whose: Array, entries: Array, budget: EdgeBudget) -> Array:
        """For some entries, each with its row: whether it is no hole."""
        budget.check(count := total_of(rows.device, self.offsets))
        flags, holes = rows.device.empty(len(entries), np.int8), self.listed(rows, count)
        rows.device.launch(flag_unhidden, len(flags), *holes, whose, entries, flags, cost=2)
        return flags

    def step_over(self, rows: Rows, count: int, offsets: Array, picks: Array) -> None:
        """Turn picks among the visible entries into entries. There are `count` holes."""
        device, (holes, found) = rows.device, self.listed(rows, count)
        device.launch(close_up_holes, count, holes, found)
        device.launch(step_over_holes, len(picks), holes, found, offsets, picks)


@kernel
def find_holes(
    start: int,
    stop: int,
    row_keys: Array,
    segments: Array,
    slots: Array,
    types: int,
    begins: Array,
    degrees: Array,
    whole_begins: Array,
    whole_degrees: Array,
    entries: Array,
    entry_times: Array,
    order: Array,
    nothing: Array,
    offsets: Array,
    keys: Array,
    others: Array,
    times: Array,
    places: Array,
    out: Array,
) -> None:
    """List each row's holes at its place in `out`; with no `places`, count them.

    `slots` says which of the hidden `types` each of the rows' types is.
    """
    segment = 0
    segment_end = 0
    cut = 0
    for row in range(start + first_row(), stop, row_step()):
        count = 0
        if degrees[row] > 0 and (len(places) == 0 or places[row + 1] > places[row]):
            if row >= segment_end:
                segment = segment_of(segments, row, segment)
                segment_end = i64(segments[segment + 1])
                cut = segment // i64(len(slots)) * types + slots[segment % i64(len(slots))]
            end = i64(whole_begins[row]) + whole_degrees[row]
            pair = first_above(keys, offsets[cut], offsets[cut + 1], row_keys[row] - 1)
            high = i64(whole_begins[row])  # The pairs rise, so a repeated one finds nothing.
            if pair < offsets[cut + 1] and keys[pair] == row_keys[row] and others[pair] < 0:
                for i in range(i64(degrees[row]) if len(places) else 0):
                    out[places[row] + i] = begins[row] + i
                count = i64(degrees[row])
                pair = offsets[cut + 1]
            while pair < offsets[cut + 1] and keys[pair] == row_keys[row]:
                low = first_in_order(entries, order, high, end, others[pair] - 1)
                high = low
                if low < end and entries[low + order[low]] == others[pair]:
                    high = low + 1
                    if high < end and entries[high + order[high]] == others[pair]:
                        high = first_in_order(entries, order, high, end, others[pair])
                # Time may have narrowed the row.
                low = first_in_order(nothing, order, low, high, begins[row] - 1)
                last = first_in_order(nothing, order, low, high, begins[row] + degrees[row] - 1)
                if len(times):
                    last = first_in_order(entry_times, order, low, last, times[pair])
                    low = first_in_order(entry_times, order, low, last, times[pair] - 1)
                for i in range(last - low if len(places) else 0):
                    out[places[row] + count + i] = low + i + order[low + i]
                count += last - low
                pair += 1
        if not len(places):
            out[row] = count


@kernel
def flag_unhidden(
    start: int, stop: int, places: Array, holes: Array, rows: Array, entries: Array, flags: Array
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        end = places[u64(rows[i] + 1)]
        at = first_above(holes, places[u64(rows[i])], end, entries[i] - 1)
        flags[i] = 1
        if at < end and holes[u64(at)] == entries[i]:
            flags[i] = 0


@kernel
def close_up_holes(start: int, stop: int, places: Array, holes: Array) -> None:
    """Each becomes the first pick that lies past it."""
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(places, at, stop, row)
        for hole in range(at, end):
            holes[hole] -= hole - places[row]
        at = end - 1 + row_step()


@kernel
def step_over_holes(
    start: int, stop: int, places: Array, holes: Array, offsets: Array, picks: Array
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        first = places[u64(row)]
        if places[u64(row + 1)] > first:
            for i in range(at, end):
                picks[i] += first_above(holes, first, places[row + 1], picks[i]) - first
        at = end - 1 + row_step()

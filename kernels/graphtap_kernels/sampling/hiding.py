"""Hiding target edges. They leave a row before the draw, so its fan-out stays full."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphtap_kernels.checks import offsets_of
from graphtap_kernels.devices.base import Device
from graphtap_kernels.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.portable import Array, HostArray, kernel
from graphtap_kernels.ragged import first_above, padded_segment_of
from graphtap_kernels.sampling.rows import Room, Rows


class Hidden(NamedTuple):
    """In each batch, sorted pairs: a row's key, and a neighbour or an edge id to hide from it."""

    offsets: Array
    keys: Array
    others: Array
    by_id: bool

    @classmethod
    def of(
        cls,
        device: Device,
        batches: int,
        batch: HostArray,
        keys: HostArray,
        others: HostArray,
        by_id: bool,
    ) -> "Hidden":
        order, offsets = (
            np.lexsort((others, keys, batch)),
            offsets_of(np.bincount(batch, minlength=batches)),
        )
        return cls(
            device.upload(offsets), device.upload(keys[order]), device.upload(others[order]), by_id
        )

    def moved(self, move: Callable[[Array], Array]) -> "Hidden":
        return Hidden(move(self.offsets), move(self.keys), move(self.others), self.by_id)

    def _scan(self, rows: Rows, total: Array, most: int, offsets: Array, out: Array) -> None:
        frontier, adjacency = rows.frontier, rows.adjacency
        entries = adjacency.edge_ids if self.by_id else adjacency.neighbors
        own = frontier.keys, frontier.batches, rows.begins, rows.degrees, entries
        arguments = *own, *self[:3], total, most, offsets, out
        rows.device.launch(scan_unhidden, len(rows.begins), *arguments, cost=100)

    def count_visible(self, rows: Rows, whole: Array, room: Room) -> Array:
        """`whole` lays the rows out. If they are more than there is room for, none is scanned."""
        counts = rows.device.zeros(len(rows.begins), rows.begins.dtype)
        self._scan(rows, whole[-1:], room.edges, whole[:0], counts)
        return counts

    def list_visible(self, rows: Rows, offsets: Array, total: int) -> Array:
        entries = rows.device.empty(total, rows.begins.dtype)
        self._scan(rows, offsets[-1:], total, offsets, entries)
        return entries


@kernel
def scan_unhidden(
    start: int,
    stop: int,
    row_keys: Array,
    batches: Array,
    begins: Array,
    degrees: Array,
    entries: Array,
    offsets: Array,
    keys: Array,
    others: Array,
    total: Array,
    most: int,
    places: Array,
    out: Array,
) -> None:
    """List each row's visible entries at its place in `out`; with no `places`, count them."""
    batch = 0
    for row in range(start + first_row(), stop if total[0] <= most else 0, row_step()):
        prefetch(entries, begins[min(row + 8, stop - 1)])
        batch = padded_segment_of(batches, row, batch)
        low = first_above(keys, offsets[batch], offsets[batch + 1], row_keys[row] - 1)
        high = first_above(keys, low, offsets[batch + 1], row_keys[row])
        count = i64(degrees[row])
        if len(places) or high > low:
            count = 0
            for i in range(i64(begins[row]), i64(begins[row]) + degrees[row]):
                above = first_above(others, low, high, entries[u64(i)])
                if above == low or others[u64(above - 1)] != entries[u64(i)]:
                    if len(places):
                        out[u64(places[row] + count)] = i
                    count += 1
        if not len(places):
            out[row] = count

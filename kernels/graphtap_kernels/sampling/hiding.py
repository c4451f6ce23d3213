"""Hiding target edges. They leave a row before the draw, so its fan-out stays full."""

from typing import NamedTuple

import numpy as np

from graphtap_kernels.checks import offsets_of
from graphtap_kernels.devices.base import Device
from graphtap_kernels.intrinsics import first_row, row_step, u64
from graphtap_kernels.portable import Array, HostArray, kernel
from graphtap_kernels.ragged import first_above, segment_of
from graphtap_kernels.sampling.rows import Rows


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

    def flag_visible(self, rows: Rows) -> Array:
        """For rows that have an adjacency to themselves."""
        device, adjacency = rows.device, rows.adjacency
        entries = adjacency.edge_ids if self.by_id else adjacency.neighbors
        flags, count = device.empty(len(entries), np.int8), len(rows.begins)
        own = rows.frontier.keys, device.upload(rows.frontier.offsets), adjacency.offsets, entries
        device.launch(flag_unhidden, count, *own, *self[:3], flags, cost=len(flags) // count)
        return flags


@kernel
def flag_unhidden(
    start: int,
    stop: int,
    row_keys: Array,
    batches: Array,
    row_offsets: Array,
    entries: Array,
    offsets: Array,
    keys: Array,
    others: Array,
    flags: Array,
) -> None:
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        batch = segment_of(batches, row, batch)
        low = first_above(keys, offsets[batch], offsets[batch + 1], row_keys[row] - 1)
        high = first_above(keys, low, offsets[batch + 1], row_keys[row])
        for i in range(row_offsets[row], row_offsets[row + 1]):
            above = first_above(others, low, high, entries[u64(i)])
            flags[u64(i)] = above == low or others[u64(above - 1)] != entries[u64(i)]

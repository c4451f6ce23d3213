"""With `time_from="edge"` a node looks before the edge that led to it: that time is its limit.

A node that is reached twice has two pasts. So nothing is merged: each edge leads to a row of its
own, and a seed's subgraph is a tree.
"""

import numpy as np

from graphtap_kernels.arrays.ragged import pack, pack_segments
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.hashing import branch
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.offsets import interleave, next_run, segment_of
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.runtime.records import Padded, Ragged
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.rows import Rows


@kernel
def hand_on_limits(
    start: int,
    stop: int,
    offsets: Array,
    limits: Array,
    times: Array,
    entries: Array,
    ties: int,
    out: Array,
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        for i in range(at, end):
            out[u64(i)] = times[u64(entries[u64(i)])] + ties if len(times) else limits[u64(row)]
        at = end - 1 + row_step()


def limits_after(
    rows: Rows, offsets: Array, entries: Array, times: Array | None, shows_ties: bool
) -> Array:
    """For each entry's neighbour. An edge with no time hands on the limit of its row."""
    device, limits = rows.device, rows.frontier.limits
    found = device.empty(len(entries), np.int64)
    times = found[:0] if times is None else times
    device.launch(hand_on_limits, len(found), offsets, limits, times, entries, shows_ties, found)
    return found


@kernel
def open_limits(
    start: int,
    stop: int,
    limits: Array,
    offsets: Array,
    skipped: Array,
    batches: Array,
    out: Array,
    streams: Array,
) -> None:
    """Rows of one node have one key, so their positions keep their draws apart."""
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        batch = segment_of(batches, row, batch)
        position = skipped[batch] + row - batches[batch]
        out[u64(row)] = limits[offsets[batch] + position]
        streams[u64(row)] = branch(streams[u64(row)], position)


class Trees:
    """Each node's limit, by type. Those of nodes that a cap turned away may end a batch's."""

    def __init__(self, device: Device, limits: dict[str, Ragged]) -> None:
        self._device, self._limits = device, limits

    def give_limits(self, node_type: str, frontier: Frontier) -> None:
        """To a frontier with no padding."""
        device, (limits, offsets) = self._device, self._limits[node_type]
        frontier.limits = device.empty(len(frontier.keys), np.int64)
        places = device.upload(offsets), device.upload(frontier.first_position), frontier.batches
        written = frontier.limits, frontier.streams
        device.launch(open_limits, len(frontier.keys), limits, *places, *written)

    def grow(
        self, node_type: str, known: Ragged, found: Ragged, limits: Ragged, positions: Array
    ) -> Padded:
        """As `Device.merge`, if every key that is found were new."""
        device, old = self._device, self._limits[node_type]
        cuts = device.upload(old.offsets), device.upload(known.offsets)
        kept = Ragged(pack(device, old.values, *cuts, len(known.values)), known.offsets)
        self._limits[node_type] = interleave(device, [kept, limits])[0]
        keys = interleave(device, [known, found])[0]
        counting = np.arange(keys.sizes.max(), dtype=np.int32), known.sizes, found.offsets
        device.launch(pack_segments, len(positions), *map(device.upload, counting), positions)
        return Padded(keys.values, device.upload(keys.offsets))

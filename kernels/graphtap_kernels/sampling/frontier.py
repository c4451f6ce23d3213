"""The nodes that a hop expands, and the keys that tell a batch's nodes apart.

A node's key is its id. In disjoint batches the position of the seed that reached it, its owner,
sits in the bits above the id, so that the id map keeps each seed's neighbourhood separate.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from graphtap_kernels.arrays.ragged import subtract_items
from graphtap_kernels.graph.schema import ID_BITS, ID_MASK
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.hashing import NEIGHBORS, branch
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import next_run, padded_segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Padded

MAX_OWNERS = 1 << (63 - ID_BITS)


@dataclass(eq=False)
class Frontier:
    """Until it is settled, it may end in rows of padding, which name no node and have no edges."""

    keys: Array  # int64 [rows], batch after batch
    streams: Array  # uint64 [rows]: the hash of each row's random seed, hop and key
    batches: Array  # int64 [batches + 1]: the offsets that cut the rows
    first_position: HostArray  # [batches]: where in its batch's nodes each batch's rows start
    random_seeds: Array
    hop: int
    limits: Array | None = None  # With `time_from="edge"`: the time that each row looks before.
    offsets: HostArray = field(init=False)  # `batches` on the host, once it is settled

    def settle(self, offsets: HostArray) -> None:
        self.offsets, rows = offsets, offsets.item(-1)
        if rows < len(self.keys):
            vars(self).update(self._by_row(lambda each: each[:rows]))

    def _by_row(self, change: Callable[[Array], Array]) -> dict[str, Array]:
        arrays = {"keys": self.keys, "streams": self.streams, "limits": self.limits}
        return {name: change(each) for name, each in arrays.items() if each is not None}

    def part(self, rows: HostArray) -> "Frontier":
        """Some rows, in rising order, of a frontier on the host."""
        batches = np.searchsorted(rows, self.batches)
        return replace(self, batches=batches, **self._by_row(lambda each: each[rows]))

    def moved(self, move: Callable[[Array], Array]) -> "Frontier":
        batches, random_seeds = move(self.batches), move(self.random_seeds)
        return replace(self, batches=batches, random_seeds=random_seeds, **self._by_row(move))


@kernel
def list_frontier(
    start: int,
    stop: int,
    reached: Array,
    skipped: Array,
    batches: Array,
    random_seeds: Array,
    hop: int,
    keys: Array,
    streams: Array,
) -> None:
    batch = 0
    end = 0
    shift = 0
    stream = u64(0)
    for row in range(start + first_row(), stop, row_step()):
        if row >= end:
            batch = padded_segment_of(batches, row, batch)
            end = batches[batch + 1]
            shift = skipped[batch + 1]
            stream = branch(branch(random_seeds[batch], NEIGHBORS), hop)
        key = i64(reached[u64(row + shift)]) if row < end else ID_MASK
        keys[u64(row)] = key
        streams[u64(row)] = branch(stream, key)


def open_frontier(
    device: Device, reached: Padded, before: HostArray, random_seeds: Array, hop: int
) -> Frontier:
    """Each batch's nodes after the first few. `before` are the offsets that cut those."""
    rows, skipped = len(reached.values) - before.item(-1), device.upload(before)
    batches, first = reached.offsets, before[1:] - before[:-1]
    if rows < len(reached.values):
        batches = device.empty(len(before), np.int64)
        device.launch(subtract_items, len(batches), reached.offsets, skipped, batches)
    keys, streams = device.empty(rows, np.int64), device.empty(rows, np.uint64)
    arguments = reached.values, skipped, batches, random_seeds, hop
    device.launch(list_frontier, rows, *arguments, keys, streams)
    return Frontier(keys, streams, batches, first, random_seeds, hop)


@kernel
def add_owners(
    start: int, stop: int, frontier: Array, places: Array, offsets: Array, ids: Array, keys: Array
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        owner = frontier[i64(places[row]) if len(places) else row] & ~ID_MASK
        for i in range(at, end):
            keys[u64(i)] = owner | ids[u64(i)]
        at = end - 1 + row_step()


@kernel
def split_keys(start: int, stop: int, keys: Array, ids: Array, owners: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        ids[u64(i)] = keys[u64(i)] & ID_MASK
        owners[u64(i)] = keys[u64(i)] >> ID_BITS

"""The nodes that a hop expands, and the keys that tell a batch's nodes apart.

A node's key is its id. In disjoint batches the position of the seed that reached it, its owner,
sits in the bits above the id, so that the id map keeps each seed's neighbourhood separate.
"""

from typing import NamedTuple

import numpy as np

from graphtap_kernels.checks import offsets_of
from graphtap_kernels.devices.base import Device
from graphtap_kernels.hashing import NEIGHBORS, branch
from graphtap_kernels.intrinsics import first_row, row_step, u64
from graphtap_kernels.portable import Array, HostArray, kernel
from graphtap_kernels.ragged import Ragged, segment_of

ID_BITS = 39
ID_MASK = (1 << ID_BITS) - 1
MOST_OWNERS = 1 << (63 - ID_BITS)


class Frontier(NamedTuple):
    keys: Array  # int64 [rows], batch after batch
    streams: Array  # uint64 [rows]: the hash of each row's random seed, hop and key
    offsets: HostArray  # [batches + 1]
    first_position: HostArray  # [batches]: where in its batch's nodes each batch's rows start
    random_seeds: Array
    hop: int


@kernel
def list_frontier(
    start: int,
    stop: int,
    reached: Array,
    starts: Array,
    offsets: Array,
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
            batch = segment_of(offsets, row, batch)
            end = offsets[batch + 1]
            shift = starts[batch] - offsets[batch]
            stream = branch(branch(random_seeds[batch], NEIGHBORS), hop)
        key = reached[u64(row + shift)]
        keys[u64(row)] = key
        streams[u64(row)] = branch(stream, key)


def open_frontier(
    device: Device, reached: Ragged, first: HostArray, random_seeds: Array, hop: int
) -> Frontier:
    """Each batch's nodes from position `first` on."""
    starts = reached.offsets[:-1] + first
    offsets = offsets_of(reached.offsets[1:] - starts)
    rows = int(offsets[-1])
    keys, streams = device.empty(rows, np.int64), device.empty(rows, np.uint64)
    places = device.upload(starts), device.upload(offsets)
    device.launch(list_frontier, rows, reached.values, *places, random_seeds, hop, keys, streams)
    return Frontier(keys, streams, offsets, first, random_seeds, hop)


@kernel
def add_owners(
    start: int, stop: int, row_keys: Array, offsets: Array, ids: Array, keys: Array
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        owner = row_keys[row] & ~ID_MASK
        for i in range(offsets[row], offsets[row + 1]):
            keys[u64(i)] = owner | ids[u64(i)]


@kernel
def split_keys(start: int, stop: int, keys: Array, ids: Array, owners: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        ids[u64(i)] = keys[u64(i)] & ID_MASK
        owners[u64(i)] = keys[u64(i)] >> ID_BITS

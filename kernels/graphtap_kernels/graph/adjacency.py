"""Compressed adjacency: for each node, the other ends and the ids of its edges."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import flagged, segment_of
from graphtap_kernels.graph.columns import pieces
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, kernel


class Adjacency(NamedTuple):
    offsets: Array  # int64 [nodes + 1]; node n owns offsets[n]:offsets[n + 1]
    neighbors: Array  # [entries], in the graph's id dtype
    edge_ids: Array  # [entries]; positions in the user's edge list, rising within a row


def group_edges(device: Device, owners: Array, others: Array, num_owners: int) -> Adjacency:
    """List each edge under its end in `owners`."""
    offsets, edge_ids = device.group(owners, num_owners)
    return Adjacency(offsets, take(device, others, edge_ids), edge_ids)


@kernel
def pair_ends(
    start: int, stop: int, src: Array, dst: Array, nowhere: int, owners: Array, others: Array
) -> None:
    for edge in range(start + first_row(), stop, row_step()):
        owners[2 * edge] = dst[edge]
        others[2 * edge] = src[edge]
        owners[2 * edge + 1] = src[edge]
        others[2 * edge + 1] = dst[edge]
        if src[edge] == dst[edge]:
            owners[2 * edge + 1] = nowhere


@kernel
def halve(start: int, stop: int, values: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        values[i] = values[i] >> 1


def group_both_ways(device: Device, src: Array, dst: Array, num_nodes: int) -> Adjacency:
    """List each edge under both of its ends, and a self-loop once."""
    owners, others = (device.empty(2 * len(src), src.dtype) for _ in range(2))
    device.launch(pair_ends, len(src), src, dst, num_nodes, owners, others)
    offsets, neighbors, entries = group_edges(device, owners, others, num_nodes + 1)
    device.launch(halve, len(entries), entries)
    kept = int(device.download(offsets[num_nodes:])[0])
    return Adjacency(offsets[:-1], neighbors[:kept], entries[:kept])


@kernel
def scatter_ends(
    start: int,
    stop: int,
    offsets: Array,
    neighbors: Array,
    edge_ids: Array,
    mirrored: bool,
    owners: Array,
    others: Array,
) -> None:
    node = 0
    for i in range(start + first_row(), stop, row_step()):
        node = segment_of(offsets, i, node)
        if not mirrored or neighbors[i] <= node:
            owners[u64(edge_ids[i])] = node
            others[u64(edge_ids[i])] = neighbors[i]


def edge_list(
    device: Device, adjacency: Adjacency, count: int, mirrored: bool
) -> tuple[Array, Array]:
    """Undo `group_edges`: the owners and the other ends, in edge id order."""
    dtype = np.dtype(adjacency.neighbors.dtype)
    owners, others = device.empty(count, dtype), device.empty(count, dtype)
    device.launch(
        scatter_ends, len(adjacency.neighbors), *adjacency, mirrored, owners, others, cost=4
    )
    return owners, others


def keep_entries(device: Device, adjacency: Adjacency, flags: Array) -> Adjacency:
    """Only the entries whose flag is 1."""
    if device.download(flags).all():
        return adjacency
    kept, ranks = flagged(device, flags)
    offsets, neighbors, edge_ids = adjacency
    return Adjacency(
        take(device, ranks, offsets), take(device, neighbors, kept), take(device, edge_ids, kept)
    )


def in_pieces(device: Device, adjacency: Adjacency) -> Iterator[tuple[HostArray, ...]]:
    """The entries' owners, neighbours and edge ids on the host, some millions at a time."""
    offsets = device.download(adjacency.offsets)
    for piece in pieces(len(adjacency.neighbors)):
        first, last = np.searchsorted(offsets, [piece.start, piece.stop - 1], side="right")
        sizes = np.diff(offsets[first - 1 : last + 1].clip(piece.start, piece.stop))
        owners = np.arange(first - 1, last, dtype=adjacency.neighbors.dtype).repeat(sizes)
        yield owners, *(device.download(entries[piece]) for entries in adjacency[1:])

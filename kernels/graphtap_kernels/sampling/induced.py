"""Edges among a frontier's own nodes.

Most neighbours are outside. A table of marks by low bits, small enough to stay in the cache, turns
away nearly all of those, and the id map's cap settles the rest.
"""

import numpy as np

from graphtap_kernels.arrays.ragged import pack
from graphtap_kernels.runtime.device import index_dtype
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_above, next_run, segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.rows import Rows

MARKS_PER_NODE = 48  # A batch uses the largest power of two that fits.


@kernel
def mark_nodes(
    start: int, stop: int, nodes: Array, batches: Array, masks: Array, marks: Array
) -> None:
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        batch = segment_of(batches, row, batch)
        marks[batches[batch] * MARKS_PER_NODE + (nodes[row] & masks[batch])] = 1


@kernel
def scan_for_marks(
    start: int,
    stop: int,
    neighbors: Array,
    begins: Array,
    batches: Array,
    node_batches: Array,
    masks: Array,
    marks: Array,
    places: Array,
    grain: int,
    hits: Array,
    counts: Array,
) -> None:
    """The rows lie end to end at `places`, and are cut into tiles. Each tile lists the places of
    its hits at its own start.
    """
    batch = 0
    row = 0
    for tile in range(start + first_row(), stop, row_step()):
        at = tile * grain
        out = at
        last = min(at + grain, i64(len(hits)))
        while at < last:
            row = row + 1 if places[row + 1] == at else row
            row = segment_of(places, at, row)
            soon = min(row + 8, i64(len(begins)) - 1)
            for ahead in range(0, min(places[soon + 1] - places[soon] + 15, 256), 16):
                prefetch(neighbors, begins[soon] + ahead)
            batch = segment_of(batches, row, batch)
            first = node_batches[batch] * MARKS_PER_NODE
            mask = masks[batch]
            shift = begins[row] - places[row]
            end = min(places[row + 1], last)
            for place in range(at, end):
                hits[u64(out)] = place
                out += marks[u64(first + (neighbors[u64(place + shift)] & mask))]
            at = end
        counts[tile] = out - tile * grain


@kernel
def count_hits_before(
    start: int, stop: int, hits: Array, places: Array, grain: int, tiles: Array, offsets: Array
) -> None:
    """`tiles` cuts the packed `hits`."""
    for row in range(start + first_row(), stop, row_step()):
        tile = places[row] // grain
        end = tiles[min(tile + 1, i64(len(tiles)) - 1)]
        offsets[row] = first_above(hits, tiles[tile], end, places[row] - 1)


@kernel
def places_to_entries(
    start: int, stop: int, hits: Array, offsets: Array, places: Array, begins: Array, out: Array
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        for i in range(at, end):
            out[u64(i)] = hits[u64(i)] - places[u64(row)] + begins[u64(row)]
        at = end - 1 + row_step()


def pick(
    nodes: Frontier, rows: Rows, segments: Array, places: Array, scanned: int
) -> tuple[Array, HostArray, Array]:
    """Offsets by row and by segment, and the entries. `places` lays out the `scanned` edges."""
    device, grain = rows.device, rows.device.grain
    bits = np.frexp(np.diff(nodes.offsets) * MARKS_PER_NODE // 2)[1]
    masks = device.upload((1 << bits.astype(np.int64)) - 1)
    table = nodes.batches, masks, device.zeros(len(nodes.keys) * MARKS_PER_NODE, np.int8)
    device.launch(mark_nodes, len(nodes.keys), nodes.keys, *table)

    starts = device.upload(np.arange(0, scanned, grain))
    hits, counts = device.empty(scanned, index_dtype(scanned)), device.empty(len(starts), np.int64)
    arguments = rows.adjacency.neighbors, rows.begins, rows.frontier.batches, *table, places, grain
    device.launch(scan_for_marks, len(counts), *arguments, hits, counts, cost=grain)
    tiles = device.prefix_sum(counts)
    hits = pack(device, hits, starts, tiles, int(device.read(tiles, np.array([len(counts)]))[0]))

    offsets, entries = (
        device.empty(len(places), np.int64),
        device.empty(len(hits), rows.begins.dtype),
    )
    device.launch(count_hits_before, len(places), hits, places, grain, tiles, offsets, cost=10)
    device.launch(places_to_entries, len(hits), hits, offsets, places, rows.begins, entries)
    return offsets, device.download(offsets[segments]), entries

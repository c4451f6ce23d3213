"""Edges among a frontier's own nodes.

Most neighbours are outside. A table of marks by low bits, small enough to stay in the cache, turns
away nearly all of those, and the id map's cap settles the rest.
"""

import numpy as np

from graphtap_kernels.arrays.ragged import pack
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import segment_of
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
    degrees: Array,
    batches: Array,
    node_batches: Array,
    masks: Array,
    marks: Array,
    places: Array,
    hits: Array,
    counts: Array,
) -> None:
    """Row r's hits go to `hits[places[r]:]`, which has room for the whole row."""
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        soon = min(row + 8, stop - 1)
        for ahead in range(0, min(degrees[soon] + 15, 256), 16):
            prefetch(neighbors, begins[soon] + ahead)
        batch = segment_of(batches, row, batch)
        first = node_batches[batch] * MARKS_PER_NODE
        mask = masks[batch]
        out = places[row]
        for entry in range(begins[row], i64(begins[row]) + degrees[row]):
            hits[u64(out)] = entry
            out += marks[u64(first + (neighbors[u64(entry)] & mask))]
        counts[row] = out - places[row]


def pick(
    nodes: Frontier, rows: Rows, segments: Array, places: Array, scanned: int
) -> tuple[Array, HostArray, Array]:
    """Offsets by row and by segment, and the entries. `places` lays out the `scanned` edges."""
    device, count = rows.device, len(rows.begins)
    bits = np.frexp(np.diff(nodes.offsets) * MARKS_PER_NODE // 2)[1]
    masks = device.upload((1 << bits.astype(np.int64)) - 1)
    table = nodes.batches, masks, device.zeros(len(nodes.keys) * MARKS_PER_NODE, np.int8)
    device.launch(mark_nodes, len(nodes.keys), nodes.keys, *table)
    hits, counts = (device.empty(n, rows.begins.dtype) for n in (scanned, count))
    arguments = rows.adjacency.neighbors, rows.begins, rows.degrees, rows.frontier.batches, *table
    device.launch(scan_for_marks, count, *arguments, places, hits, counts, cost=len(hits) // count)
    offsets = device.prefix_sum(counts)
    totals = device.download(offsets[segments])
    return offsets, totals, pack(device, hits, places, offsets, int(totals[-1]))

"""LABOR (Balin and Çatalyürek, 2023): every row ranks its neighbours by the same random numbers.

Each row alone is still a uniform sample, but rows agree on whom they pick, so a batch reaches fewer
nodes. This is the variant with an exact fan-out: a row keeps its lowest numbers.
"""

from typing import Any

import numpy as np

from graphtap_kernels.graph.adjacency import Adjacency, as_shifts
from graphtap_kernels.runtime.hashing import LAYER, branch
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.maths import count_ones
from graphtap_kernels.runtime.offsets import first_in_order, next_run, segment_of
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.sampling.rows import Rows

PLACE_BITS = 32  # A ticket is a neighbour's random number, above the edge's place in its row.
PLACE_MASK = (1 << PLACE_BITS) - 1
NO_LIMIT = 2**63 - 1
TILE = 128  # Many threads find the lowest ticket in each tile of a long row, to spare it most.
LONG_ROW = 16 * TILE
CHUNK = 32


@kernel
def name_parallels(
    start: int,
    stop: int,
    offsets: Array,
    neighbors: Array,
    order: Array,
    names: Array,
    found: Array,
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        for i in range(at, end):
            entry = u64(i + order[u64(i)])
            neighbor = i64(neighbors[entry])
            names[entry] = neighbor
            if i > offsets[u64(row)] and neighbors[u64(i - 1 + order[u64(i - 1)])] == neighbor:
                repeat = i - first_in_order(neighbors, order, offsets[u64(row)], i, neighbor - 1)
                names[entry] = -1 - i64(branch(branch(0, neighbor), repeat) >> u64(33))
                found[0] = 1
        at = end - 1 + row_step()


def name_entries(adjacency: Adjacency) -> Adjacency:
    """With `names`: what each entry's random number follows from: its neighbour.

    Parallel edges would tie, so each after the first has a negative name of its own.
    """
    device, offsets, neighbors = adjacency.device, adjacency.offsets, adjacency.neighbors
    names, repeats = device.empty(len(neighbors), neighbors.dtype), device.zeros(1, np.int8)
    order = as_shifts(device, adjacency.neighbor_order())
    device.launch(name_parallels, len(order), offsets, neighbors, order, names, repeats, cost=2)
    return adjacency.with_arrays(names=names if device.download(repeats)[0] else neighbors)


@helper
def push(heap: Array, first: int, size: int, ticket: Any) -> None:
    """Replace the top of a max-heap with a lower ticket."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        child += i64(heap[u64(first + min(child + 1, size - 1))] > heap[u64(first + child)])
        if heap[u64(first + child)] <= ticket:
            break
        heap[u64(first + slot)] = heap[u64(first + child)]
        slot = child
    heap[u64(first + slot)] = ticket


@helper
def layer_stream(random_seed: Any, hop: int) -> Any:
    return branch(branch(random_seed, LAYER), hop)


@helper
def number_of(stream: Any, names: Array, entry: Any) -> Any:
    return i64(branch(stream, names[u64(entry)]) >> u64(PLACE_BITS + 1))


@helper
def sieve(stream: Any, names: Array, entry: Any, highest: Any) -> Any:
    """A bit for each of `CHUNK` entries from this one on: whether its number may be low enough.

    A loop of fixed length with no branch vectorises, so it reads past a row's end.
    """
    if entry + CHUNK > i64(len(names)):
        return i64((1 << CHUNK) - 1)
    bits = i64(0)
    for i in range(CHUNK):
        bits |= i64(number_of(stream, names, entry + i) <= highest) << i
    return bits


@kernel
def count_tiles(start: int, stop: int, degrees: Array, counts: Array) -> None:
    for row in range(start + first_row(), stop, row_step()):
        degree = i64(degrees[u64(row)])
        counts[u64(row)] = (degree + TILE - 1) // TILE * i64(degree >= LONG_ROW)


def cut_long_rows(rows: Rows) -> Array:
    """The offsets of each row's tiles."""
    counts = rows.device.empty(len(rows.degrees), rows.degrees.dtype)
    rows.device.launch(count_tiles, len(counts), rows.degrees, counts)
    return rows.device.prefix_sum(counts)


@kernel
def find_lowest(
    start: int,
    stop: int,
    random_seeds: Array,
    batches: Array,
    hop: int,
    names: Array,
    begins: Array,
    degrees: Array,
    tiles: Array,
    lowest: Array,
) -> None:
    row = 0
    batch = 0
    for tile in range(start + first_row(), stop, row_step()):
        row = segment_of(tiles, tile, row)
        batch = segment_of(batches, row, batch)
        stream = layer_stream(random_seeds[batch], hop)
        first = begins[row] + (tile - tiles[row]) * TILE
        for ahead in range(4 * TILE, 5 * TILE, 16):
            prefetch(names, first + ahead)
        number = PLACE_MASK
        for entry in range(first, min(first + TILE, i64(begins[row]) + degrees[row])):
            number = min(number, number_of(stream, names, entry))
        lowest[tile] = number << PLACE_BITS


@kernel
def draw_layer(
    start: int,
    stop: int,
    random_seeds: Array,
    batches: Array,
    hop: int,
    names: Array,
    begins: Array,
    degrees: Array,
    tiles: Array,
    lowest: Array,
    offsets: Array,
    heaps: Array,
    picks: Array,
) -> None:
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        soon = min(row + 2, stop - 1)
        for ahead in range(0, min(degrees[soon] + 15, 512), 16):
            prefetch(names, begins[soon] + ahead)
        batch = segment_of(batches, row, batch)
        stream = layer_stream(random_seeds[batch], hop)
        out = offsets[row]
        count = offsets[row + 1] - out
        begin = i64(begins[row])
        degree = i64(degrees[row])
        has_tiles = degree >= LONG_ROW and len(lowest) > 0
        expected = 2 * count + 2  # Tickets above their likely range never touch the heap.
        while count < degree and count > 0:
            limit = (NO_LIMIT // degree) * expected if expected < degree else NO_LIMIT
            for slot in range(count):
                heaps[u64(out + slot)] = limit
            worst = limit
            first = i64(0)
            while first < degree:
                if has_tiles and lowest[u64(tiles[u64(row)] + first // TILE)] >= worst:
                    first = (first // TILE + 1) * TILE
                    continue
                low = sieve(stream, names, begin + first, worst >> PLACE_BITS)
                low &= (i64(1) << min(degree - first, i64(CHUNK))) - 1
                while low != 0:
                    place = first + count_ones((low & -low) - 1)
                    low &= low - 1
                    ticket = (number_of(stream, names, begin + place) << PLACE_BITS) | place
                    if ticket < worst:
                        push(heaps, out, count, ticket)
                        worst = heaps[u64(out)]
                first += CHUNK
            if worst < limit:
                break
            expected *= 4
        for slot in range(count):
            place = slot if count == degree else heaps[u64(out + slot)] & PLACE_MASK
            picks[u64(out + slot)] = begin + place


def draw(rows: Rows, offsets: Array, total: int, tiles: Array, num_tiles: int) -> Array:
    device, frontier, names = rows.device, rows.frontier, rows.adjacency.rows.arrays["names"]
    if num_tiles > device.slab_items:  # So many long rows keep every thread busy as they are.
        num_tiles = 0
    heaps, picks = device.empty(total, np.int64), device.empty(total, rows.begins.dtype)
    streams = frontier.random_seeds, frontier.batches, frontier.hop
    lowest = device.empty(num_tiles, np.int64)
    arguments = *streams, names, rows.begins, rows.degrees, tiles, lowest
    device.launch(find_lowest, num_tiles, *arguments, cost=TILE)
    device.launch(
        draw_layer,
        len(rows.begins),
        *arguments,
        offsets,
        heaps,
        picks,
        cost=200 + 40 * total // len(rows.begins),
        scans=rows.degrees,
    )
    return picks

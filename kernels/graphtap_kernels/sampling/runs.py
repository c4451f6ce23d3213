"""A frontier's rows of many edge types at once, so that their number costs no launches."""

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.rows import RaggedRows, row_begin, row_end
from graphtap_kernels.graph.adjacency import Adjacency, rows_in
from graphtap_kernels.graph.schema import ID_MASK
from graphtap_kernels.runtime.hashing import shifted
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import padded_segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.rows import Rows

NODES_AHEAD = 16


@kernel
def list_runs(
    start: int,
    stop: int,
    batches: Array,
    firsts: Array,
    cuts: Array,
    bounds: Array,
    directory: Array,
    types: Array,
    rows: Array,
    slots: Array,
    width: int,
    segments: Array,
    found: Array,
) -> None:
    """Each row's segment, and in `found` its node's place, its begin, its size and its type.

    The rows of types that have no slot go to a segment past the last.
    """
    batch = 0
    for place in range(start + first_row(), stop, row_step()):
        soon = firsts[min(place + NODES_AHEAD, stop - 1)]
        prefetch(types, soon)
        prefetch(rows, soon)
        prefetch(bounds, soon)
        prefetch(bounds, soon + 8)
        batch = padded_segment_of(batches, place, batch)
        for i in range(cuts[place], cuts[place + 1]):
            at = firsts[place] + i - cuts[place]
            row = i64(rows[u64(at)]) if len(rows) else at
            slot = slots[u64(types[u64(at)])]
            segments[u64(i)] = batch * width + slot if slot >= 0 else (len(batches) - 1) * width
            found[u64(i), 0] = place if slot >= 0 else -1
            found[u64(i), 1] = row_begin(bounds, directory, row)
            found[u64(i), 2] = row_end(bounds, directory, row) - found[u64(i), 1]
            found[u64(i), 3] = types[u64(at)]


@kernel
def open_runs(
    start: int,
    stop: int,
    order: Array,
    found: Array,
    node_keys: Array,
    node_streams: Array,
    places: Array,
    keys: Array,
    streams: Array,
    begins: Array,
    degrees: Array,
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        prefetch(found, 4 * i64(order[u64(min(row + NODES_AHEAD, stop - 1))]))
        i = u64(order[u64(row)])
        is_drawn = found[i, 0] >= 0
        place = i64(found[i, 0]) if is_drawn else 0
        places[u64(row)] = place
        keys[u64(row)] = node_keys[u64(place)] if is_drawn else ID_MASK
        streams[u64(row)] = shifted(node_streams[u64(place)], found[i, 3])
        begins[u64(row)] = found[i, 1]
        degrees[u64(row)] = found[i, 2] * i64(is_drawn)


def rows_of_types(
    frontier: Frontier, adjacency: Adjacency, runs: RaggedRows, numbers: HostArray
) -> tuple[Rows, Array, Array]:
    """The rows in the order of `Picks`, with its `segments` and `places`. They have a frontier of
    their own, whose streams hold each row's type already, and which ends in padding.
    """
    device, dtype, width = adjacency.device, adjacency.rows.position_dtype, len(numbers)
    firsts, sizes = runs.find(frontier.keys, shift=-adjacency.first)
    cuts, slots = device.prefix_sum(sizes), np.full(adjacency.numbers[-1] + 1, -1)
    count, slots[numbers] = int(device.download(cuts[len(sizes) :])[0]), np.arange(width)

    segments, found = device.empty(count, np.int64), device.empty((count, 4), dtype)
    stored = adjacency.rows.bounds, adjacency.rows.directory, runs.arrays["types"], rows_in(runs)
    tables = frontier.batches, firsts, cuts, *stored, device.upload(slots)
    cost = 4 * count // max(len(sizes), 1)
    device.launch(list_runs, len(sizes), *tables, width, segments, found, cost=cost)
    ends = np.arange(len(frontier.batches)) * width
    segments, order = device.group(segments, int(ends[-1]) + 1)

    places, keys, streams, begins, degrees = own = [
        device.empty(count, each) for each in (np.int32, np.int64, np.uint64, dtype, dtype)
    ]
    device.launch(open_runs, count, order, found, frontier.keys, frontier.streams, *own, cost=4)
    batches = take(device, segments, device.upload(ends))
    rows = Frontier(
        keys, streams, batches, frontier.first_position, frontier.random_seeds, frontier.hop
    )
    return Rows(device, rows, adjacency, begins, degrees), segments[:-1], places

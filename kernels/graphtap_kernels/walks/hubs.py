"""The node2vec step of a walker whose proposals at a long row have all fallen.

That happens when a high 1/p makes them all unlikely, or when most of the row leads back. So the way
back is weighed apart, as in KnightKing (Yang et al., 2019), and the rest are proposed against their
own highest bias. A step then takes about max(q, 1/q) tries at most, whatever the row's length.
"""

from typing import Any

from graphtap_kernels.arrays.rows import row_begin, row_end
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import Lazy
from graphtap_kernels.runtime.hashing import branch, unit
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step
from graphtap_kernels.runtime.offsets import first_above
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.sampling.entry_columns import EntryColumns
from graphtap_kernels.sampling.weighted import LIGHTEST, of_entries
from graphtap_kernels.walks.steps import (
    ATTEMPT,
    BEFORE,
    BITS,
    HERE,
    MAX_ATTEMPTS,
    advance,
    weigh_whole_row,
)


@kernel
def add_up_rows(start: int, stop: int, offsets: Array, sums: Array) -> None:
    for row in range(start + first_row(), stop, row_step()):
        heaviest = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            heaviest = max(heaviest, sums[i])
        total = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            total += max(sums[i] / heaviest, LIGHTEST)
            sums[i] = total


def sums_by_neighbor(adjacency: Adjacency, columns: EntryColumns) -> Lazy:
    """Rows in the order of their neighbours, with the running `sums` of their weights."""

    def derive(rows: Adjacency) -> Adjacency:
        sums, count = of_entries(rows := rows.sorted_by("neighbors"), columns), rows.rows.count
        rows.device.launch(add_up_rows, count, rows.offsets, sums, cost=len(sums) // max(count, 1))
        return rows.with_arrays(sums=sums)

    return Lazy.of(adjacency, ("sums by neighbor", columns.key), derive, columns.lineages)


@kernel
def count_tries(
    start: int, stop: int, most: int, bounds: Array, directory: Array, state: Array, tries: Array
) -> None:
    for w in range(start + first_row(), stop, row_step()):
        tries[w] = 0
        if state[ATTEMPT, w] == MAX_ATTEMPTS:
            here = state[HERE, w]
            degree = row_end(bounds, directory, here) - row_begin(bounds, directory, here)
            tries[w] = 30 * min(i64(degree), most)


@helper
def weight_before(sums: Array, begin: Any, entry: Any) -> Any:
    if len(sums) == 0 or entry == begin:
        return (entry - begin) * 1.0
    return sums[entry - 1]


@helper
def entry_at(sums: Array, begin: Any, first: Any, last: Any, weight: Any) -> Any:
    """From `first` to `last`: the one that has so much weight before it in its row."""
    if len(sums):
        return first_above(sums, first, last, weight)
    return min(max(begin + i64(weight), first), last)


@kernel
def step_at_hubs(
    start: int,
    stop: int,
    p: float,
    q: float,
    bounds: Array,
    directory: Array,
    neighbors: Array,
    edge_ids: Array,
    ranked: Array,
    sums: Array,
    near: Array,
    near_directory: Array,
    near_ids: Array,
    state: Array,
    nodes: Array,
    edges: Array,
) -> None:
    """Rows are in the order of their neighbours. No product is added, so none can be fused."""
    for w in range(start + first_row(), stop, row_step()):
        if state[ATTEMPT, w] == MAX_ATTEMPTS:
            before = state[BEFORE, w]
            begin = i64(row_begin(bounds, directory, state[HERE, w]))
            end = i64(row_end(bounds, directory, state[HERE, w]))
            near_begin = row_begin(near, near_directory, before)
            near_end = row_end(near, near_directory, before)
            low = first_above(neighbors, begin, end, before - 1)  # The edges that lead back.
            high = first_above(neighbors, low, end, before)
            left = weight_before(sums, begin, low)
            back = weight_before(sums, begin, high) - left
            right = weight_before(sums, begin, end) - weight_before(sums, begin, high)
            lowest = min(q, 1.0)  # 1 over the highest bias of the others.
            back_share = back / p / (back / p + (left + right) / lowest)
            stream = branch(state[BITS, w], end - begin + 2)
            chosen = i64(-1)
            attempt = 0
            while chosen < 0 and attempt < end - begin:
                bits = branch(stream, attempt)
                attempt += 1
                first = low
                last = high - 1
                is_back = unit(branch(bits, 0)) < back_share
                if not is_back:
                    is_left = unit(branch(bits, 1)) * (left + right) < left
                    first = begin if is_left else high
                    last = low - 1 if is_left else end - 1
                if first <= last:
                    floor = weight_before(sums, begin, first)
                    span = weight_before(sums, begin, last + 1) - floor
                    height = floor + span / (1 / (1 - unit(branch(bits, 2))))
                    entry = entry_at(sums, begin, first, last, height)
                    at = first_above(near_ids, near_begin, near_end, neighbors[entry] - 1)
                    is_near = at < near_end and near_ids[at] == neighbors[entry]
                    if is_back or unit(branch(bits, 3)) < lowest / (1.0 if is_near else q):
                        chosen = entry
            if chosen < 0:  # With an extreme q, the tries have cost as much as this by now.
                chosen = weigh_whole_row(
                    neighbors,
                    ranked,
                    sums,
                    begin,
                    end,
                    near_ids,
                    near_begin,
                    near_end,
                    before,
                    p,
                    q,
                    state[BITS, w],
                )
            state[ATTEMPT, w] = 0
            advance(w, chosen, neighbors, edge_ids, state, nodes, edges)

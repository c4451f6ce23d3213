"""The kernels of one round, in which every walker proposes a step and takes it or not.

Each is a flat pass over the walkers, so that their cache misses overlap. A walker's draws hash its
position, its step and its attempt, so it does not matter how far the others have come.
"""

from typing import Any

from graphtap_kernels.arrays.rows import bounds_at, row_begin, row_end
from graphtap_kernels.runtime.hashing import WALKS, below, branch, unit
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_above
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.sampling.weighted import draw_rank, prefetch_sums

HERE, BEFORE, STEP, ATTEMPT, ENTRY, BITS = range(6)  # The rows of the walkers' state.
DONE, RESTART = -1, -2  # In place of an entry.
MAX_ATTEMPTS = 48  # Then a node2vec step weighs its whole row, or waits for `hubs.py`.
MAX_WEIGHED = 64
WALKING, WAITING = range(2)  # Flags: some walker is.


@kernel
def begin_walks(start: int, stop: int, starts: Array, state: Array, nodes: Array) -> None:
    for w in range(start + first_row(), stop, row_step()):
        state[HERE, w] = starts[w]
        state[BEFORE, w] = -1
        state[STEP, w] = 0
        state[ATTEMPT, w] = 0
        nodes[w, 0] = starts[w]


@kernel
def propose(
    start: int,
    stop: int,
    random_seed: Array,
    restart_prob: float,
    bounds: Array,
    directory: Array,
    ranked: Array,
    sums: Array,
    state: Array,
) -> None:
    root = branch(random_seed[0], WALKS)
    for w in range(start + first_row(), stop, row_step()):
        later = state[HERE, u64(min(w + AHEAD, stop - 1))]
        prefetch(bounds, i64(bounds_at(bounds, directory, later)))
        if len(sums):
            soon = max(state[HERE, u64(min(w + 4, stop - 1))], i64(0))
            first = row_begin(bounds, directory, soon)
            prefetch_sums(sums, first, row_end(bounds, directory, soon) - first)
        here = state[HERE, u64(w)]
        entry = DONE
        if here >= 0 and state[ATTEMPT, u64(w)] < MAX_ATTEMPTS:
            attempt = state[ATTEMPT, u64(w)]
            bits = branch(branch(root, w), (state[STEP, u64(w)] << 8) | attempt)
            state[BITS, u64(w)] = i64(bits)
            begin = row_begin(bounds, directory, here)
            degree = row_end(bounds, directory, here) - begin
            if restart_prob > 0 and attempt == 0 and unit(branch(bits, 0)) < restart_prob:
                entry = RESTART
            elif degree > 0 and len(sums):
                entry = draw_rank(sums, begin, begin + degree - 1, bits)
                entry += ranked[u64(entry)]
            elif degree > 0:
                entry = begin + below(bits, degree)
        state[ENTRY, u64(w)] = entry


@kernel
def ask_about_proposals(
    start: int,
    stop: int,
    p: float,
    q: float,
    neighbors: Array,
    near: Array,
    near_directory: Array,
    state: Array,
    targets: Array,
    begins: Array,
    counts: Array,
) -> None:
    """Set up a search of the previous node's row, where its answer would decide the step."""
    for w in range(start + first_row(), stop, row_step()):
        prefetch(neighbors, state[ENTRY, u64(min(w + AHEAD, stop - 1))])
        later = state[BEFORE, u64(min(w + AHEAD, stop - 1))]
        prefetch(near, i64(bounds_at(near, near_directory, later)))
        before = state[BEFORE, u64(w)]
        begins[u64(w)] = 0
        counts[u64(w)] = 0
        targets[u64(w)] = 0
        if state[ENTRY, u64(w)] >= 0 and before >= 0:
            height = height_of(state[BITS, u64(w)], p, q)
            targets[u64(w)] = neighbors[u64(state[ENTRY, u64(w)])]
            begins[u64(w)] = row_begin(near, near_directory, before)
            degree = row_end(near, near_directory, before) - begins[u64(w)]
            counts[u64(w)] = degree * i64((height < 1) != (height < 1 / q))


@helper
def height_of(bits: Any, p: float, q: float) -> Any:
    """A proposal stands if its bias is above this."""
    return unit(branch(bits, 1)) * max(1.0, max(1 / p, 1 / q))


@helper
def weigh_whole_row(
    neighbors: Array,
    ranked: Array,
    sums: Array,
    begin: Any,
    end: Any,
    near_ids: Array,
    near_begin: Any,
    near_end: Any,
    before: Any,
    p: float,
    q: float,
    bits: Any,
) -> Any:
    """An exact node2vec step, by reservoir sampling. No product is added, so none can be fused."""
    total = 0.0
    chosen = begin
    for rank in range(begin, end):
        entry = rank + i64(ranked[rank]) if len(ranked) else rank
        weight = 1.0
        if len(sums):
            weight = sums[rank] - (sums[rank - 1] if rank > begin else 0.0)
        at = first_above(near_ids, near_begin, near_end, neighbors[entry] - 1)
        is_near = at < near_end and near_ids[at] == neighbors[entry]
        weight = weight / (p if neighbors[entry] == before else (1.0 if is_near else q))
        total += weight
        chosen = entry if unit(branch(bits, rank - begin + 2)) * total < weight else chosen
    return chosen


@kernel
def judge_proposals(
    start: int,
    stop: int,
    p: float,
    q: float,
    bounds: Array,
    directory: Array,
    neighbors: Array,
    ranked: Array,
    sums: Array,
    near: Array,
    near_directory: Array,
    near_ids: Array,
    targets: Array,
    found: Array,
    state: Array,
) -> None:
    """Count an attempt for each proposal that falls, and clear the count of each that stands."""
    for w in range(start + first_row(), stop, row_step()):
        before = state[BEFORE, u64(w)]
        if state[ENTRY, u64(w)] >= 0 and before >= 0:
            height = height_of(state[BITS, u64(w)], p, q)
            target = targets[u64(w)]
            is_near = False
            if (height < 1) != (height < 1 / q) and found[u64(w)] < row_end(
                near, near_directory, before
            ):
                is_near = near_ids[u64(found[u64(w)])] == target
            bias = 1 / p if target == before else (1.0 if is_near else 1 / q)
            attempt = (state[ATTEMPT, u64(w)] + 1) * i64(height >= bias)
            here = state[HERE, u64(w)]
            if attempt == MAX_ATTEMPTS and (
                row_end(bounds, directory, here) - row_begin(bounds, directory, here) <= MAX_WEIGHED
            ):
                state[ENTRY, w] = weigh_whole_row(
                    neighbors,
                    ranked,
                    sums,
                    row_begin(bounds, directory, here),
                    row_end(bounds, directory, here),
                    near_ids,
                    row_begin(near, near_directory, before),
                    row_end(near, near_directory, before),
                    before,
                    p,
                    q,
                    state[BITS, w],
                )
                attempt = 0
            state[ATTEMPT, u64(w)] = attempt


@helper
def advance(
    w: Any, entry: Any, neighbors: Array, edge_ids: Array, state: Array, nodes: Array, edges: Array
) -> None:
    step = state[STEP, u64(w)]
    node = -1
    if entry != DONE:
        node = nodes[u64(w), 0] if entry == RESTART else i64(neighbors[u64(entry)])
    nodes[u64(w), u64(step + 1)] = node
    if len(edges):
        edges[u64(w), u64(step)] = i64(edge_ids[u64(entry)]) if entry >= 0 else -1
    state[BEFORE, u64(w)] = state[HERE, u64(w)] if entry >= 0 else -1
    state[HERE, u64(w)] = node if step + 2 < nodes.shape[1] else -1
    state[STEP, u64(w)] = step + 1


@kernel
def take_steps(
    start: int,
    stop: int,
    neighbors: Array,
    edge_ids: Array,
    state: Array,
    nodes: Array,
    edges: Array,
    flags: Array,
) -> None:
    length = nodes.shape[1] - 1
    for w in range(start + first_row(), stop, row_step()):
        prefetch(neighbors, state[ENTRY, u64(min(w + AHEAD, stop - 1))])
        if state[STEP, u64(w)] < length and state[ATTEMPT, u64(w)] == 0:
            advance(w, state[ENTRY, u64(w)], neighbors, edge_ids, state, nodes, edges)
        if state[STEP, u64(w)] < length:
            flags[WALKING] = 1
        if state[ATTEMPT, u64(w)] == MAX_ATTEMPTS:
            flags[WAITING] = 1

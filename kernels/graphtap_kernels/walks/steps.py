"""Rounds, in each of which every walker proposes a step and takes it or not.

A thread takes a crowd of walkers through many rounds. Each part of a round is a pass over the crowd
that prefetches what the next will read, so that their cache misses overlap. A walker's draws hash
its position, its step and its attempt, so it does not matter how far the others have come.
"""

from typing import Any

from graphtap_kernels.arrays.rows import bounds_at, row_begin, row_end
from graphtap_kernels.runtime.hashing import WALKS, below, branch, unit
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64, width_of
from graphtap_kernels.runtime.offsets import first_above
from graphtap_kernels.runtime.portable import Array, helper, kernel, on_gpu
from graphtap_kernels.sampling.weighted import draw_rank, prefetch_sums

# The rows of the walkers' state. The last four list a crowd's searches, from its first column on.
HERE, BEFORE, STEP, ATTEMPT, ENTRY, BITS, FALLS, ASKER, TARGET, LOW, COUNT = STATE = range(11)
DONE, RESTART = -1, -2  # In place of an entry.
MAX_ATTEMPTS = 48  # Then a node2vec step weighs its whole row, or waits for `hubs.py`.
MAX_WEIGHED = 64
WALKING, WAITING = range(2)  # Flags: some walker is.


def _gpu_crowd() -> int:
    return 1


@on_gpu(_gpu_crowd)
@helper
def crowd() -> int:
    """More than `tile_rows`, since only some of them search in any round."""
    return 256


@kernel
def begin_walks(start: int, stop: int, starts: Array, state: Array, nodes: Array) -> None:
    for w in range(start + first_row(), stop, row_step()):
        state[HERE, w] = starts[w]
        state[BEFORE, w] = -1
        state[STEP, w] = 0
        state[ATTEMPT, w] = 0
        state[FALLS, w] = 0
        nodes[w, 0] = starts[w]


@helper
def propose(
    first: Any,
    end: Any,
    root: Any,
    restart_prob: float,
    bounds: Array,
    directory: Array,
    neighbors: Array,
    ranked: Array,
    sums: Array,
    state: Array,
) -> None:
    for w in range(first, end):
        if len(sums):
            soon = max(state[HERE, u64(min(w + 4, end - 1))], i64(0))
            low = row_begin(bounds, directory, soon)
            prefetch_sums(sums, low, row_end(bounds, directory, soon) - low)
        here = state[HERE, u64(w)]
        attempt = state[ATTEMPT, u64(w)]
        entry = DONE
        if here >= 0 and attempt < MAX_ATTEMPTS:
            bits = branch(branch(root, w), (state[STEP, u64(w)] << 8) | attempt)
            state[BITS, u64(w)] = i64(bits)
            begin = row_begin(bounds, directory, here)
            degree = row_end(bounds, directory, here) - begin
            if restart_prob > 0 and attempt == 0 and unit(branch(bits, 0)) < restart_prob:
                entry = RESTART
            elif degree > 0 and len(sums):
                entry = draw_rank(sums, begin, begin + degree - 1, bits)
                prefetch(ranked, entry)
            elif degree > 0:
                entry = begin + below(bits, degree)
                prefetch(neighbors, entry)
        state[ENTRY, u64(w)] = entry
    for w in range(first, end if len(sums) else first):
        if state[ENTRY, u64(w)] >= 0:
            state[ENTRY, u64(w)] += ranked[u64(state[ENTRY, u64(w)])]
            prefetch(neighbors, state[ENTRY, u64(w)])


@helper
def judge(
    first: Any,
    end: Any,
    p: float,
    q: float,
    neighbors: Array,
    near: Array,
    near_directory: Array,
    near_ids: Array,
    state: Array,
) -> None:
    """A proposal falls if its bias is not above a random height. The previous node's row is
    searched only where the answer decides that, and those searches advance in step.
    """
    back = 1 / p
    far = 1 / q
    highest = max(1.0, max(back, far))
    listed = i64(first)
    for w in range(first, end):
        before = state[BEFORE, u64(w)]
        state[FALLS, u64(w)] = 0
        if state[ENTRY, u64(w)] >= 0 and before >= 0:
            height = unit(branch(state[BITS, u64(w)], 1)) * highest
            target = i64(neighbors[u64(state[ENTRY, u64(w)])])
            state[FALLS, u64(w)] = i64(height >= (back if target == before else far))
            state[ASKER, u64(listed)] = w
            state[TARGET, u64(listed)] = target
            listed += i64((height < 1) != (height < far)) & i64(target != before)
    longest = i64(0)
    for i in range(first, listed):
        before = state[BEFORE, u64(state[ASKER, u64(i)])]
        low = i64(row_begin(near, near_directory, before))
        count = row_end(near, near_directory, before) - low
        state[LOW, u64(i)] = low
        state[COUNT, u64(i)] = count
        prefetch(near_ids, low + (count >> 1))
        longest = max(longest, count)
    while longest > 1:
        longest -= longest >> 1
        for i in range(first, listed):
            low = state[LOW, u64(i)]
            half = state[COUNT, u64(i)] >> 1
            count = state[COUNT, u64(i)] - half
            low += half * i64(near_ids[u64(low + half)] <= state[TARGET, u64(i)])
            state[LOW, u64(i)] = low
            state[COUNT, u64(i)] = count
            prefetch(near_ids, low + (count >> 1))
    for i in range(first, listed):
        is_near = near_ids[u64(state[LOW, u64(i)])] == state[TARGET, u64(i)]
        state[FALLS, u64(state[ASKER, u64(i)])] ^= i64(is_near)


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
def walk_rounds(
    start: int,
    stop: int,
    rounds: int,
    random_seed: Array,
    restart_prob: float,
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
    flags: Array,
) -> None:
    """`near` are the sorted rows, which only node2vec reads."""
    root = branch(random_seed[0], WALKS)
    length = width_of(nodes) - 1
    for first in range(start + first_row() * crowd(), stop, row_step() * crowd()):
        end = min(first + crowd(), stop)
        for _ in range(rounds):
            propose(
                first, end, root, restart_prob, bounds, directory, neighbors, ranked, sums, state
            )
            if p != 1 or q != 1:
                judge(first, end, p, q, neighbors, near, near_directory, near_ids, state)
            is_idle = True
            for w in range(first, end):
                if state[STEP, u64(w)] == length or state[ATTEMPT, u64(w)] == MAX_ATTEMPTS:
                    continue
                is_idle = False
                attempt = (state[ATTEMPT, u64(w)] + 1) * state[FALLS, u64(w)]
                entry = state[ENTRY, u64(w)]
                if attempt == MAX_ATTEMPTS:
                    before = state[BEFORE, w]
                    low = row_begin(bounds, directory, state[HERE, w])
                    high = row_end(bounds, directory, state[HERE, w])
                    if high - low <= MAX_WEIGHED:
                        attempt = 0
                        entry = weigh_whole_row(
                            neighbors,
                            ranked,
                            sums,
                            low,
                            high,
                            near_ids,
                            row_begin(near, near_directory, before),
                            row_end(near, near_directory, before),
                            before,
                            p,
                            q,
                            state[BITS, w],
                        )
                state[ATTEMPT, u64(w)] = attempt
                if attempt == 0:
                    advance(w, entry, neighbors, edge_ids, state, nodes, edges)
                    prefetch(bounds, i64(bounds_at(bounds, directory, state[HERE, u64(w)])))
            if is_idle:
                break
        for w in range(first, end):
            if state[STEP, u64(w)] < length:
                flags[WALKING] = 1
            if state[ATTEMPT, u64(w)] == MAX_ATTEMPTS:
                flags[WAITING] = 1

"""The CPU's id map: one pass per segment, through a hash table or a dense one."""

import threading
from typing import Any, cast

import numpy as np

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.hashing import slot_of
from graphtap_kernels.runtime.intrinsics import AHEAD, i64, prefetch, u64
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import Array, cpu_function, helper
from graphtap_kernels.runtime.records import Padded, Ragged

# A dense table is used while it has at most this many entries per key, so its memory still
# follows the batch and not the graph.
DENSE_ENTRIES_PER_KEY = 32
CACHED_SLOTS = 1 << 16  # A hash table up to this size stays in the core's own cache.
SLOTS_PER_KEY = 16  # At most.
MAX_SMALL = 1000  # Keys, whose table is too small to be counted or worth fitting.
STEPS_PER_CHECK = 1 << 21
SEGMENT, DONE, COUNT = range(3)  # How far a merge is: the steps and the keys of that segment.


class IdMap(threading.local):
    """Each thread keeps its dense table. Entries below `floor` are stale, so none is cleared."""

    def __init__(self) -> None:
        self.table = np.zeros(0, np.uint32)
        self.floor = 1

    def merge(self, known: Ragged, found: Ragged, bound: int | None, positions: Array) -> Padded:
        total, segments = len(known.values) + len(found.values), len(known.offsets) - 1
        is_small = total <= MAX_SMALL
        dtype = known.values.dtype
        keys = np.empty(total, dtype) if is_small else allocate(np.empty, total, dtype)
        offsets, at = np.zeros(segments + 1, np.int64), np.zeros(3, np.int64)
        tables: tuple[Any, ...]
        if bound is not None and bound * segments <= DENSE_ENTRIES_PER_KEY * total:
            if len(self.table) < bound or self.floor + total >= 2**32:
                self.table, self.floor = np.zeros(bound, np.uint32), 1
            go_on, tables = cast(Any, _merge_dense), (self.table, self.floor)
            self.floor += total  # Now, in case it is stopped.
        elif is_small:
            go_on, tables = _merge_hashed, (np.empty(SLOTS_PER_KEY * total, np.int32),)
        else:
            largest = int((known.sizes + found.sizes).max(initial=0))
            slots = min(SLOTS_PER_KEY * largest, 2 * largest + CACHED_SLOTS)  # Enough for any.
            go_on, tables = _merge_hashed, (allocate(np.empty, slots, np.int32),)
        count = -1
        while count < 0:
            stopping.current.watch.check()
            count = go_on(*known, *found, keys, offsets, positions, *tables, at, STEPS_PER_CHECK)
        return Padded(keys[:count], offsets)


@helper
def _due(offsets: Array, segment: int, before: int, done: int, until: int) -> Any:
    """Those of a segment's keys whose turn lies between two steps. Their first is step `before`."""
    first, last = offsets[segment], offsets[segment + 1]
    return range(first + max(done - before, 0), min(first + until - before, last))


@helper
def _size(offsets: Array, segment: int) -> Any:
    return offsets[segment + 1] - offsets[segment]


@helper
def _note(at: Array, offsets: Array, done: int, steps: int, count: int) -> None:
    at[DONE], at[COUNT] = done, count
    if done == steps:
        offsets[at[SEGMENT] + 1] = offsets[at[SEGMENT]] + count
        at[SEGMENT], at[DONE], at[COUNT] = at[SEGMENT] + 1, 0, 0


@helper
def _count_if_done(at: Array, offsets: Array) -> Any:
    """Of the keys in all segments, or -1."""
    return offsets[at[SEGMENT]] if at[SEGMENT] == len(offsets) - 1 else -1


@cpu_function
def _merge_dense(
    known: Array,
    known_offsets: Array,
    found: Array,
    found_offsets: Array,
    keys: Array,
    offsets: Array,
    positions: Array,
    table: Array,
    lowest: int,
    at: Array,
    budget: int,
) -> Any:
    while at[SEGMENT] < len(offsets) - 1 and budget > 0:
        segment, done, count = at[SEGMENT], at[DONE], at[COUNT]
        first, old = offsets[segment], _size(known_offsets, segment)
        steps, floor = old + _size(found_offsets, segment), lowest + first
        until = min(steps, done + budget)
        for i in _due(known_offsets, segment, 0, done, until):
            prefetch(table, known[u64(min(i + AHEAD, len(known) - 1))])
            key = keys[u64(first + count)] = known[u64(i)]
            table[u64(key)] = floor + count
            count += 1
        for i in _due(found_offsets, segment, old, done, until):
            prefetch(table, found[u64(min(i + AHEAD, len(found) - 1))])
            key = keys[u64(first + count)] = found[u64(i)]
            # A stale entry wraps round to a huge number, so this needs no branch.
            position = i64(min(u64(i64(table[u64(key)]) - floor), u64(count)))
            table[u64(key)] = floor + position
            positions[u64(i)] = position
            count += position == count
        _note(at, offsets, until, steps, count)
        budget -= until - done
    return _count_if_done(at, offsets)


@helper
def _slots_for(count: int) -> int:
    """Collisions cost mispredicted branches, so a table is as sparse as the cache allows."""
    return max(2 * count, min(SLOTS_PER_KEY * count, CACHED_SLOTS))


@helper
def _insert(table: Array, slots: int, keys: Array, first: int, count: int, key: Any) -> Any:
    """The key's position in its segment: `count` if it is new."""
    slot = slot_of(key, slots)
    while table[u64(slot)] >= 0:
        if keys[u64(first + table[u64(slot)])] == key:
            return i64(table[u64(slot)])
        slot = slot + 1 if slot + 1 < slots else 0
    table[u64(slot)] = count
    keys[u64(first + count)] = key
    return count


@cpu_function
def _merge_hashed(
    known: Array,
    known_offsets: Array,
    found: Array,
    found_offsets: Array,
    keys: Array,
    offsets: Array,
    positions: Array,
    table: Array,
    at: Array,
    budget: int,
) -> Any:
    while at[SEGMENT] < len(offsets) - 1 and budget > 0:
        segment, done, count = at[SEGMENT], at[DONE], at[COUNT]
        first, old = offsets[segment], _size(known_offsets, segment)
        size = old + _size(found_offsets, segment)
        slots = _slots_for(size)
        until = min(slots + size, done + budget)
        for slot in range(done, min(until, slots)):
            table[u64(slot)] = -1
        for i in _due(known_offsets, segment, slots, done, until):
            _insert(table, slots, keys, first, count, known[u64(i)])
            count += 1
        for i in _due(found_offsets, segment, slots + old, done, until):
            if slots > CACHED_SLOTS:
                prefetch(table, slot_of(found[u64(min(i + AHEAD, len(found) - 1))], slots))
            position = _insert(table, slots, keys, first, count, found[u64(i)])
            positions[u64(i)] = position
            count += position == count
        _note(at, offsets, until, slots + size, count)
        budget -= until - done
    return _count_if_done(at, offsets)

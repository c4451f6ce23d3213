"""The CPU's id map: one pass per segment, through a dense table or hash tables."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.hashing import slot_of
from graphtap_kernels.runtime.intrinsics import AHEAD, i64, prefetch, u64
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import Array, cpu_function, helper
from graphtap_kernels.runtime.records import KEY_BITS, Padded, Ragged

# A dense table is used while it has at most this many entries per key, so its memory still
# follows the batch and not the graph.
DENSE_ENTRIES_PER_KEY = 32
CACHED_SLOTS = 1 << 16  # A hash table up to this size stays in the core's own cache.
SLOTS_PER_KEY = 16  # At most.
MAX_SMALL = 1000  # Keys, whose table is too small to be counted or worth fitting.
STEPS_PER_CHECK = 1 << 21
SEGMENT, DONE, COUNT = range(3)  # How far a merge is: the steps and the keys of that segment.
# Keys that come owner by owner need a table only for one owner at a time. A run is a stretch of
# keys whose owners never fall.
MAX_FOUND_RUNS, MAX_RUNS = 4, 16
OWNER_SLOTS, MAX_OWNED = 8, 1 << 15  # For each key; and the keys of one owner.
NEXT, PAST, END = range(3)  # In a run: the current owner's keys, and its own end.
UNFINISHED, UNSUITED = -1, -2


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
        offsets = np.zeros(segments + 1, np.int64)
        arguments = *known, *found, keys, offsets, positions
        if bound is not None and bound * segments <= DENSE_ENTRIES_PER_KEY * total:
            if len(self.table) < bound or self.floor + total >= 2**32:
                self.table, self.floor = np.zeros(bound, np.uint32), 1
            self.floor += total  # Now, in case it is stopped.
            count = _run(_merge_dense, *arguments, self.table, self.floor - total)
        elif is_small:
            count = _run(_merge_hashed, *arguments, np.empty(SLOTS_PER_KEY * total, np.int32))
        else:
            largest, count = int((known.sizes + found.sizes).max(initial=0)), UNSUITED
            slots = min(SLOTS_PER_KEY * largest, 2 * largest + CACHED_SLOTS)  # Enough for any.
            if found.values.size and int(found.values[-1]) >> KEY_BITS > 0:
                table = np.empty(OWNER_SLOTS * min(largest, MAX_OWNED), np.int32)
                count = _run(_merge_by_owner, *arguments, table, np.empty((MAX_RUNS, 3), np.int64))
            if count == UNSUITED:
                count = _run(_merge_hashed, *arguments, allocate(np.empty, slots, np.int32))
        return Padded(keys[:count], offsets)


def _run(go_on: Callable[..., int], *arguments: Any) -> int:
    at, count = np.zeros(3, np.int64), UNFINISHED
    while count == UNFINISHED:
        stopping.current.watch.check()
        count = go_on(*arguments, at, STEPS_PER_CHECK)
    return count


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
    """Of the keys in all segments."""
    return offsets[at[SEGMENT]] if at[SEGMENT] == len(offsets) - 1 else UNFINISHED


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
            if slots > CACHED_SLOTS:
                prefetch(table, slot_of(known[u64(min(i + AHEAD, len(known) - 1))], slots))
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


@helper
def _find_runs(keys: Array, begin: int, end: int, runs: Array) -> bool:
    """Whether `runs` has room for them. Its other rows become empty."""
    for run in range(len(runs)):
        runs[run, PAST] = begin
        begin = min(begin + 1, end)
        while begin < end and keys[u64(begin)] >> KEY_BITS >= keys[u64(begin - 1)] >> KEY_BITS:
            begin += 1
        runs[run, END] = begin
    return begin == end


@helper
def _first_above(keys: Array, begin: int, end: int, owner: int) -> int:
    while begin < end and keys[u64(begin)] >> KEY_BITS <= owner:
        begin += 1
    return begin


@helper
def _move_to(keys: Array, runs: Array, owner: int) -> Any:
    """Gives the number of its keys, and of the runs that are not empty."""
    size = 0
    for run in range(MAX_RUNS):
        runs[run, NEXT] = _first_above(keys, runs[run, PAST], runs[run, END], owner - 1)
        runs[run, PAST] = _first_above(keys, runs[run, NEXT], runs[run, END], owner)
        size += runs[run, PAST] - runs[run, NEXT]
        if runs[run, END] == runs[-1, END]:
            return size, run + 1
    return size, MAX_RUNS


@cpu_function
def _merge_by_owner(
    known: Array,
    known_offsets: Array,
    found: Array,
    found_offsets: Array,
    keys: Array,
    offsets: Array,
    positions: Array,
    table: Array,
    runs: Array,
    at: Array,
    budget: int,
) -> Any:
    """Each run of `found` goes through the runs of the keys so far, side by side."""
    while at[SEGMENT] < len(offsets) - 1 and budget > 0:
        segment, count = at[SEGMENT], at[COUNT]
        first, begin, end = offsets[segment], found_offsets[segment], found_offsets[segment + 1]
        i = past = begin + at[DONE]
        if i == begin:
            if not _find_runs(found, begin, end, runs[:MAX_FOUND_RUNS]):
                return UNSUITED
            count = _size(known_offsets, segment)
            for k in range(count):
                keys[u64(first + k)] = known[u64(known_offsets[segment] + k)]
            budget -= count + 1
        if i < end:
            owner = found[i] >> KEY_BITS
            is_new_run = i == begin or owner < found[i - 1] >> KEY_BITS
            if is_new_run and not _find_runs(keys, first, first + count, runs):
                return UNSUITED
            while past < end and found[u64(past)] >> KEY_BITS == owner:
                past += 1
            old, used = _move_to(keys, runs, owner)
            slots = OWNER_SLOTS * (old + past - i)
            if slots > len(table):
                return UNSUITED
            for slot in range(slots):
                table[u64(slot)] = -1
            for own in range(used):
                for k in range(runs[own, NEXT], runs[own, PAST]):
                    _insert(table, slots, keys, first, k - first, keys[u64(k)])
            for k in range(i, past):
                position = _insert(table, slots, keys, first, count, found[u64(k)])
                positions[u64(k)] = position
                count += position == count
            budget -= old + past - i
        _note(at, offsets, past - begin, end - begin, count)
    return _count_if_done(at, offsets)

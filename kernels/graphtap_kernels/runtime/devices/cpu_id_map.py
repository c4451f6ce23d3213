"""The CPU's id map: one pass per segment, through a hash table or a dense one."""

import threading
from typing import Any

import numpy as np

from graphtap_kernels.runtime.hashing import slot_of
from graphtap_kernels.runtime.intrinsics import AHEAD, i64, prefetch, u64
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import Array, cpu_function, helper
from graphtap_kernels.runtime.records import Padded, Ragged

# A dense table is used while it has at most this many entries per key, so its memory still
# follows the batch and not the graph.
DENSE_ENTRIES_PER_KEY = 32
CACHED_SLOTS = 1 << 16  # A hash table up to this size stays in the core's own cache.


class IdMap(threading.local):
    """Each thread keeps its dense table. Entries below `floor` are stale, so none is cleared."""

    def __init__(self) -> None:
        self.table = np.zeros(0, np.uint32)
        self.floor = 1

    def merge(self, known: Ragged, found: Ragged, bound: int | None, positions: Array) -> Padded:
        total = len(known.values) + len(found.values)
        keys = allocate(np.empty, total, known.values.dtype)
        offsets = np.empty(len(known.offsets), np.int64)
        arrays = (*known, *found, keys, offsets, positions)
        if bound is not None and bound * (len(offsets) - 1) <= DENSE_ENTRIES_PER_KEY * total:
            if len(self.table) < bound or self.floor + total >= 2**32:
                self.table, self.floor = np.zeros(bound, np.uint32), 1
            self.floor = _merge_dense(*arrays, self.table, self.floor)
        else:
            table = allocate(np.empty, _largest_table(known.offsets, found.offsets), np.int32)
            _merge_hashed(*arrays, table)
        return Padded(keys[: offsets[-1]], offsets)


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
    floor: int,
) -> int:
    offsets[0] = 0
    for segment in range(len(offsets) - 1):
        first, count = offsets[segment], 0
        for i in range(known_offsets[segment], known_offsets[segment + 1]):
            prefetch(table, known[u64(min(i + AHEAD, len(known) - 1))])
            key = keys[u64(first + count)] = known[u64(i)]
            table[u64(key)] = floor + count
            count += 1
        for i in range(found_offsets[segment], found_offsets[segment + 1]):
            prefetch(table, found[u64(min(i + AHEAD, len(found) - 1))])
            key = keys[u64(first + count)] = found[u64(i)]
            # A stale entry wraps round to a huge number, so this needs no branch.
            position = i64(min(u64(i64(table[u64(key)]) - floor), u64(count)))
            table[u64(key)] = floor + position
            positions[u64(i)] = position
            count += position == count
        offsets[segment + 1] = first + count
        floor += count
    return floor


@helper
def _slots_for(count: int) -> int:
    """Collisions cost mispredicted branches, so a table is as sparse as the cache allows."""
    return max(2 * count, min(16 * count, CACHED_SLOTS))


@cpu_function
def _largest_table(known_offsets: Array, found_offsets: Array) -> int:
    largest = 0
    for s in range(len(known_offsets) - 1):
        count = known_offsets[s + 1] - known_offsets[s] + found_offsets[s + 1] - found_offsets[s]
        largest = max(largest, count)
    return _slots_for(largest)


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
) -> None:
    offsets[0] = 0
    for segment in range(len(offsets) - 1):
        known_rows = range(known_offsets[segment], known_offsets[segment + 1])
        found_rows = range(found_offsets[segment], found_offsets[segment + 1])
        first, count = offsets[segment], 0
        slots = _slots_for(len(known_rows) + len(found_rows))
        for slot in range(slots):
            table[slot] = -1
        for i in known_rows:
            _insert(table, slots, keys, first, count, known[u64(i)])
            count += 1
        for i in found_rows:
            if slots > CACHED_SLOTS:
                prefetch(table, slot_of(found[u64(min(i + AHEAD, len(found) - 1))], slots))
            position = _insert(table, slots, keys, first, count, found[u64(i)])
            positions[u64(i)] = position
            count += position == count
        offsets[segment + 1] = first + count

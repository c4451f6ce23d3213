"""The GPU's id map. Threads race to fill a hash table, and the lowest position of a key wins.

That makes the numbering that of first appearance, whatever order the threads run in.
"""

from typing import Any

import numpy as np

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.hashing import slot_of
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.offsets import interleave, segment_of
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.runtime.records import Padded, Ragged

jit: Any = None  # Bound to cupyx.jit by `for_gpu`. These kernels never run on the CPU.
EMPTY = -1


@kernel
def clear_slots(start: int, stop: int, table: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        table[i] = EMPTY


@kernel
def claim_slots(
    start: int, stop: int, keys: Array, offsets: Array, table: Array, slots: Array
) -> None:
    """Each segment has its own stretch of the table, two slots to a key."""
    segment = 0
    for i in range(start + first_row(), stop, row_step()):
        segment = segment_of(offsets, i, segment)
        begin = 2 * offsets[segment]
        end = 2 * offsets[segment + 1]
        slot = begin + slot_of(keys[i], end - begin)
        holder = jit.atomic_cas(table, slot, EMPTY, i)
        while holder != EMPTY:
            if keys[holder] == keys[i]:
                jit.atomic_min(table, slot, i)
                break
            slot = slot + 1 if slot + 1 < end else begin
            holder = jit.atomic_cas(table, slot, EMPTY, i)
        slots[i] = slot


@kernel
def find_firsts(start: int, stop: int, table: Array, firsts: Array, is_first: Array) -> None:
    """`firsts` comes in holding each key's slot."""
    for i in range(start + first_row(), stop, row_step()):
        firsts[i] = table[firsts[i]]
        is_first[i] = firsts[i] == i


@kernel
def keep_firsts(start: int, stop: int, keys: Array, ranks: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        if ranks[i + 1] > ranks[i]:
            out[ranks[i]] = keys[i]


@kernel
def number_found(
    start: int,
    stop: int,
    found_offsets: Array,
    found_starts: Array,
    firsts: Array,
    ranks: Array,
    merged_offsets: Array,
    out: Array,
) -> None:
    segment = 0
    for i in range(start + first_row(), stop, row_step()):
        segment = segment_of(found_offsets, i, segment)
        first = firsts[found_starts[segment] + i - found_offsets[segment]]
        out[i] = ranks[first] - merged_offsets[segment]


def merge(device: Device, known: Ragged, found: Ragged, positions: Array) -> Padded:
    (keys, host_offsets), (_, found_starts) = interleave(device, [known, found])
    count, offsets = len(keys), device.upload(host_offsets)
    table = device.empty(2 * count, np.int32)
    firsts, is_first = device.empty(count, np.int64), device.empty(count, np.int32)
    device.launch(clear_slots, len(table), table)
    device.launch(claim_slots, count, keys, offsets, table, firsts)
    device.launch(find_firsts, count, table, firsts, is_first)

    ranks = device.prefix_sum(is_first)
    merged_offsets = ranks[offsets]
    merged = device.empty(count, keys.dtype)
    device.launch(keep_firsts, count, keys, ranks, merged)
    places = device.upload(found.offsets), device.upload(found_starts)
    device.launch(number_found, len(positions), *places, firsts, ranks, merged_offsets, positions)
    return Padded(merged, merged_offsets)

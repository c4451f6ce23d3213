"""Which edges a row has already drawn: a scan of its picks, or for large fan-outs a hash set."""

from typing import Any

import numpy as np

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.hashing import slot_of
from graphtap_kernels.runtime.intrinsics import u64
from graphtap_kernels.runtime.portable import Array, helper

MAX_SCAN = 48


def hash_sets(device: Device, total: int, fanout: int, replace: bool) -> Array:
    """Two slots for each pick, if any row can need them."""
    return device.empty(2 * total if fanout > MAX_SCAN and not replace else 0, np.int64)


@helper
def start_row(sets: Array, out: int, count: int) -> None:
    if count > MAX_SCAN:
        for slot in range(2 * out, 2 * (out + count)):
            sets[u64(slot)] = -1


@helper
def find_slot(sets: Array, out: int, count: int, pick: Any) -> Any:
    slot = slot_of(pick, 2 * count)
    while sets[u64(2 * out + slot)] >= 0 and sets[u64(2 * out + slot)] != pick:
        slot = slot + 1 if slot + 1 < 2 * count else 0
    return u64(2 * out + slot)


@helper
def is_drawn(picks: Array, sets: Array, out: int, count: int, draws: int, pick: Any) -> Any:
    """Whether `pick` is among the first `draws` of a row's `count`, which start at `out`."""
    if count > MAX_SCAN:
        return sets[find_slot(sets, out, count, pick)] >= 0
    found = False
    for earlier in range(draws):
        found |= picks[u64(out + earlier)] == pick
    return found


@helper
def note_drawn(picks: Array, sets: Array, out: int, count: int, draw: int, pick: Any) -> None:
    picks[u64(out + draw)] = pick
    if count > MAX_SCAN:
        sets[find_slot(sets, out, count, pick)] = pick

"""Uniform draws from each row. The work follows the fan-out, never the degree."""

from typing import Any

import numpy as np

from graphtap_kernels.devices.base import Device
from graphtap_kernels.hashing import below, branch, slot_of
from graphtap_kernels.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.portable import Array, helper, kernel

LONGEST_SCAN = 48  # Past this fan-out, earlier draws are looked up in a hash set instead.


@helper
def draw_few(stream: Any, begin: int, degree: int, count: int, picks: Array, out: int) -> None:
    """Floyd's algorithm. `last` is beyond the reach of earlier draws, so it is always free."""
    for draw in range(count):
        last = degree - count + draw
        pick = begin + below(branch(stream, draw), last + 1)
        taken = False
        for earlier in range(draw):
            taken |= picks[u64(out + earlier)] == pick
        picks[u64(out + draw)] = begin + last if taken else pick


@helper
def add_to_set(table: Array, first: int, slots: int, value: int) -> bool:
    """Add to the hash set in `table[first:first + slots]`; return whether the value is new."""
    slot = slot_of(value, slots)
    while table[u64(first + slot)] >= 0:
        if table[u64(first + slot)] == value:
            return False
        slot = slot + 1 if slot + 1 < slots else 0
    table[u64(first + slot)] = value
    return True


@helper
def draw_many(
    stream: Any, begin: int, degree: int, count: int, picks: Array, out: int, sets: Array
) -> None:
    """The same draws as `draw_few`, in linear time."""
    for slot in range(2 * count):
        sets[u64(2 * out + slot)] = -1
    for draw in range(count):
        last = degree - count + draw
        pick = below(branch(stream, draw), last + 1)
        if not add_to_set(sets, 2 * out, 2 * count, pick):
            pick = last
            add_to_set(sets, 2 * out, 2 * count, pick)
        picks[u64(out + draw)] = begin + pick


@kernel
def draw_uniform(
    start: int,
    stop: int,
    streams: Array,
    salt: int,
    begins: Array,
    degrees: Array,
    offsets: Array,
    replace: bool,
    sets: Array,
    picks: Array,
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        out = offsets[u64(row)]
        count = offsets[u64(row + 1)] - out
        begin = i64(begins[u64(row)])
        degree = i64(degrees[u64(row)])
        stream = branch(streams[u64(row)], salt)
        if replace:
            for draw in range(count):
                picks[u64(out + draw)] = begin + below(branch(stream, draw), degree)
        elif count == degree:
            for draw in range(count):
                picks[u64(out + draw)] = begin + draw
        elif count <= LONGEST_SCAN:
            draw_few(stream, begin, degree, count, picks, out)
        else:
            draw_many(stream, begin, degree, count, picks, out, sets)


def draw(
    device: Device,
    streams: Array,
    salt: int,
    begins: Array,
    degrees: Array,
    offsets: Array,
    total: int,
    fanout: int,
    replace: bool,
) -> Array:
    """Positions in the adjacency: for each row, as many as `offsets` has room for."""
    sets = device.empty(2 * total if fanout > LONGEST_SCAN and not replace else 0, np.int64)
    picks = device.empty(total, begins.dtype)
    rows = len(streams)
    arguments = streams, salt, begins, degrees, offsets, replace, sets, picks
    device.launch(draw_uniform, rows, *arguments, cost=2 * total // max(rows, 1))
    return picks

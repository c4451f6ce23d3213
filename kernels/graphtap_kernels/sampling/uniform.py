"""Uniform draws from each row. The work follows the fan-out, never the degree."""

import numpy as np

from graphtap_kernels.runtime.hashing import below, below32, branch
from graphtap_kernels.runtime.intrinsics import first_row, i32, i64, row_step, tile_rows, u64
from graphtap_kernels.runtime.offsets import next_run
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.sampling.drawn import MAX_SCAN, hash_sets, is_drawn, note_drawn, start_row
from graphtap_kernels.sampling.rows import Rows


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
        else:  # Floyd's algorithm. `last` is beyond the reach of earlier draws, so it is free.
            start_row(sets, out, count)
            for draw in range(count):
                last = degree - count + draw
                pick = begin + below(branch(stream, draw), last + 1)
                taken = is_drawn(picks, sets, out, count, draw, pick)
                note_drawn(picks, sets, out, count, draw, begin + last if taken else pick)


@kernel
def draw_few(
    start: int,
    stop: int,
    streams: Array,
    salt: int,
    begins: Array,
    degrees: Array,
    offsets: Array,
    salted: Array,
    table: Array,
    picks: Array,
) -> None:
    """The same draws, made side by side in `table[draw, row]`, where they vectorise."""
    fanout = i64(len(table))
    for tile in range(start + first_row() * tile_rows(), stop, row_step() * tile_rows()):
        end = min(tile + tile_rows(), stop)
        for row in range(tile, end):
            salted[u64(row)] = branch(streams[u64(row)], salt)
        for draw in range(fanout):
            for row in range(tile, end):
                last = i32(degrees[u64(row)] - fanout + draw)
                place = below32(branch(salted[u64(row)], draw), last + 1)
                table[u64(draw), u64(row)] = i32(place) if last > draw else i32(draw)
            for earlier in range(draw):
                for row in range(tile, end):
                    last = i32(degrees[u64(row)] - fanout + draw)
                    own = table[u64(draw), u64(row)]
                    taken = own == table[u64(earlier), u64(row)]
                    table[u64(draw), u64(row)] = last if taken else own
        for row in range(tile, end):
            out = offsets[u64(row)]
            begin = begins[u64(row)]
            for draw in range(offsets[u64(row + 1)] - out):
                picks[u64(out + draw)] = begin + table[u64(draw), u64(row)]


@kernel
def list_entries(
    start: int,
    stop: int,
    begins: Array,
    degrees: Array,
    offsets: Array,
    backwards: bool,
    picks: Array,
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        first = i64(begins[u64(row)]) + (i64(degrees[u64(row)]) - 1) * i64(backwards)
        before = offsets[u64(row)]
        for i in range(at, end):
            picks[u64(i)] = first - (i - before) if backwards else first + (i - before)
        at = end - 1 + row_step()


def in_order(rows: Rows, offsets: Array, total: int, backwards: bool = False) -> Array:
    """From each row's start or from its end, as many entries as `offsets` has room for."""
    picks = rows.device.empty(total, rows.begins.dtype)
    rows.device.launch(list_entries, total, rows.begins, rows.degrees, offsets, backwards, picks)
    return picks


def draw(rows: Rows, salt: int, offsets: Array, total: int, fanout: int, replace: bool) -> Array:
    """Entries of the adjacency: for each row, as many as `offsets` has room for."""
    device, count = rows.device, len(rows.begins)
    picks, cost = device.empty(total, rows.begins.dtype), 2 * total // count
    arguments = rows.frontier.streams, salt, rows.begins, rows.degrees, offsets
    is_few = 0 < fanout <= MAX_SCAN and count * fanout <= 3 * total
    if is_few and not replace and rows.degrees.dtype == np.int32:
        scratch = device.empty(count, np.uint64), device.empty((fanout, count), np.int32)
        device.launch(draw_few, count, *arguments, *scratch, picks, cost=cost)
    else:
        sets = hash_sets(device, total, fanout, replace)
        device.launch(draw_uniform, count, *arguments, replace, sets, picks, cost=cost)
    return picks

"""Uniform draws from each row. The work follows the fan-out, never the degree."""

from graphtap_kernels.hashing import below, branch
from graphtap_kernels.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.portable import Array, kernel
from graphtap_kernels.sampling.drawn import hash_sets, is_drawn, note_drawn, start_row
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


def draw(rows: Rows, salt: int, offsets: Array, total: int, fanout: int, replace: bool) -> Array:
    """Entries of the adjacency: for each row, as many as `offsets` has room for."""
    device, count = rows.device, len(rows.begins)
    picks, sets = device.empty(total, rows.begins.dtype), hash_sets(device, total, fanout, replace)
    arguments = rows.frontier.streams, salt, rows.begins, rows.degrees, offsets, replace
    device.launch(draw_uniform, count, *arguments, sets, picks, cost=2 * total // count)
    return picks

"""Weighted draws from the part of a long row that time leaves, without reading that part.

Running sums would not do: a heavy edge before the span would round away the light ones in it. So a
row's edges are listed by band, the power of two of their weight, and then by time. Two searches
count a band's visible edges. A try takes a band by that count, takes one of its edges uniformly,
and keeps it by its weight. Only the heaviest bands are counted; one more choice, of any visible
edge, stands for all the others. At least one try in four is kept.

All of it is integers that follow from the visible edges alone, so no other edge can change a draw.
"""

from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import list_flagged, pieces
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import Lazy
from graphtap_kernels.runtime.hashing import below, branch
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import first_above, next_run
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.sampling import weighted
from graphtap_kernels.sampling.drawn import hash_sets, is_drawn, note_drawn, start_row
from graphtap_kernels.sampling.entry_columns import EntryColumns
from graphtap_kernels.sampling.rows import Rows

MAX_COPIED = 2048  # A row with no more visible edges is copied instead. It decides the draws.
FRACTION_BITS = 51  # A level is a weight's band, above what follows the weight's leading one.
ONE = 1 << FRACTION_BITS
HIGHEST_BAND = 2098
BAND = 1 << 40  # A key is so many times its band, plus its place in the row.
RING = 64  # The counted bands that have edges left lie closer together than this.


@kernel
def grade_weights(start: int, stop: int, offsets: Array, levels: Array, keys: Array) -> None:
    """`levels` come in as the bits of positive float64, which may be subnormal."""
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        for i in range(at, end):
            bits = levels[u64(i)]
            band = 51 + max(bits >> 52, i64(1))
            while bits < 2 * ONE:
                bits *= 2
                band -= 1
            levels[u64(i)] = band * ONE + ((bits >> 1) & (ONE - 1))
            keys[u64(i)] = band * BAND + i - offsets[u64(row)]
        at = end - 1 + row_step()


def with_bands(adjacency: Adjacency, columns: EntryColumns) -> Lazy:
    """With each entry's `levels`, and each row's rising `keys`."""

    def derive(rows: Adjacency) -> Adjacency:
        device, levels = rows.device, weighted.of_entries(rows, columns).view(np.int64)
        keys = device.empty(len(levels), np.int64)
        device.launch(grade_weights, len(keys), rows.offsets, levels, keys)
        keys = take(device, keys, device.sort_rows(rows.offsets, keys))
        return rows.with_arrays(levels=levels, keys=keys)

    return Lazy.of(adjacency, ("bands", columns.key), derive, columns.lineages)


@kernel
def spare_long_rows(
    start: int, stop: int, degrees: Array, fanout: int, flags: Array, sizes: Array
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        is_long = degrees[u64(row)] > max(4 * fanout, i64(MAX_COPIED))
        flags[u64(row)] = is_long
        sizes[u64(row)] = fanout if is_long else i64(degrees[u64(row)])


def long_rows(rows: Rows, fanout: int) -> tuple[Array, Array]:
    """Offsets that count the long rows; and the degrees, with theirs cut down to the fan-out."""
    device, count = rows.device, len(rows.degrees)
    flags, sizes = device.empty(count, np.int8), device.empty(count, rows.degrees.dtype)
    device.launch(spare_long_rows, count, rows.degrees, fanout, flags, sizes)
    return device.prefix_sum(flags), sizes


@helper
def count_in_band(
    levels: Array, shift: Any, entries: Array, begin: Any, end: Any, band: Any
) -> Any:
    found = i64(0)
    for i in range(i64(begin), i64(end)):
        found += i64(levels[u64(entries[u64(i)] + shift)] >> FRACTION_BITS == band)
    return found


@kernel
def draw_by_bands(
    start: int,
    stop: int,
    chosen: Array,
    streams: Array,
    salt: int,
    begins: Array,
    degrees: Array,
    whole_begins: Array,
    whole_degrees: Array,
    timely_begins: Array,
    levels: Array,
    keys: Array,
    places: Array,
    holes: Array,
    offsets: Array,
    replace: bool,
    firsts: Array,
    sizes: Array,
    lefts: Array,
    sets: Array,
    picks: Array,
) -> None:
    """`begins`, `holes` and `picks` are entries of the adjacency that is drawn from; the whole and
    the timely rows lie in its index. The bands above `top` are counted. They have `mass`, where an
    edge counts as its band's upper limit, and that of band `top` is 1. Each has `sizes` visible
    keys from `firsts` on, of which `lefts` are not yet drawn.
    """
    for own in range(start + first_row(), stop, row_step()):
        row = chosen[own]
        degree = i64(degrees[row])
        low = i64(whole_begins[row])
        high = low + whole_degrees[row]
        skipped = timely_begins[row] - low
        shift = i64(timely_begins[row]) - begins[row]
        first_hole = places[row] if len(places) else i64(0)
        end_hole = places[row + 1] if len(places) else i64(0)
        span = degree + end_hole - first_hole
        out = offsets[row]
        count = offsets[row + 1] - out
        distinct = 0 if replace else count
        start_row(sets, out, distinct)
        stream = branch(streams[row], salt)
        top = i64(HIGHEST_BAND)
        mass = i64(0)
        draw = i64(0)
        attempt = i64(0)
        while draw < count:
            while mass < degree:
                if mass == 0:
                    top = keys[first_above(keys, low, high, (top + 1) * BAND - 1) - 1] // BAND
                first = first_above(keys, low, high, top * BAND + skipped - 1)
                size = first_above(keys, first, high, top * BAND + skipped + span - 1) - first
                left = size
                if size > 0:
                    size -= count_in_band(levels, shift, holes, first_hole, end_hole, top)
                    drawn = min(draw, distinct)
                    left = size - count_in_band(levels, shift, picks, out, out + drawn, top)
                firsts[own, top & (RING - 1)] = first
                sizes[own, top & (RING - 1)] = size
                lefts[own, top & (RING - 1)] = left
                mass = 2 * (mass + left)
                top -= 1

            bits = branch(stream, attempt)
            attempt += 1
            rest = below(branch(bits, 0), mass + degree) - degree
            pick = begins[row] + degree + rest
            band = top
            while rest >= 0:
                band += 1
                rest -= lefts[own, band & (RING - 1)] << (band - top)
            slot = band & (RING - 1)
            origin = low - shift - band * BAND  # From a key of this band to its entry.
            tries = i64(2)
            is_open = True
            while is_open:  # A counted band offers only what is left of it.
                at = i64(0)
                if band > top:
                    at = firsts[own, slot]
                    at += below(branch(bits, tries), sizes[own, slot])
                    pick = origin + keys[at]
                for hole in range(first_hole, end_hole):
                    if holes[hole] <= pick and band == top:
                        pick += 1
                    elif holes[hole] <= pick:
                        at += i64(levels[holes[hole] + shift] >> FRACTION_BITS == band)
                        pick = origin + keys[at]
                is_taken = not replace and is_drawn(picks, sets, out, count, draw, pick)
                is_open = is_taken and band > top
                tries += 1

            level = levels[pick + shift]
            gap = band - (level >> FRACTION_BITS)
            height = i64(branch(bits, 1) >> u64(63 - FRACTION_BITS))
            is_within = gap >= 0 and gap <= FRACTION_BITS
            if is_within and not is_taken and height < (ONE + (level & (ONE - 1))) >> gap:
                note_drawn(picks, sets, out, distinct, draw, pick)
                draw += 1
                if band > top and not replace:
                    lefts[own, slot] -= 1
                    mass -= i64(1) << (band - top)


def draw(
    rows: Rows,
    long: tuple[Array, int],
    indexed: tuple[Rows, Rows],
    holes: tuple[Array, Array] | None,
    options: tuple[int, Array, int, int, bool],
    picks: Array,
) -> None:
    """Overwrite the picks of the `long` rows, given as `long_rows` counts them and by their number.

    `indexed` are the whole rows and the timely ones, `with_bands`. `options` are `weighted.draw`'s.
    """
    device, (whole, timely), (salt, offsets, total, fanout, replace) = rows.device, indexed, options
    chosen, arrays = device.empty(long[1], np.int64), whole.adjacency.rows.arrays
    device.launch(list_flagged, len(rows.begins), long[0], chosen)
    places, listed = holes or (offsets[:0], picks[:0])
    given = rows.frontier.streams, salt, rows.begins, rows.degrees
    index = whole.begins, whole.degrees, timely.begins, arrays["levels"], arrays["keys"]
    sets = hash_sets(device, total, fanout, replace)
    cost = fanout * (200 + 4 * len(listed) // len(chosen))
    for piece in pieces(len(chosen), device.slab_items // RING):
        own = chosen[piece]
        bands = [device.empty((len(own), RING), np.int64) for _ in range(3)]
        arguments = *given, *index, places, listed, offsets, replace, *bands, sets, picks
        device.launch(draw_by_bands, len(own), own, *arguments, cost=cost)

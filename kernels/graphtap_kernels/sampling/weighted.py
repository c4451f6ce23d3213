"""Weighted draws: each in proportion to the weights that remain.

Each row is ordered from light to heavy, with running sums. Every prefix of such sums keeps its own
precision, so once the heavy edges are drawn, the light ones are told apart however extreme the
ratio. The sums are added in one fixed order and a draw is one multiplication, so all devices agree.
"""

from typing import Any

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.floats import convert
from graphtap_kernels.graph.adjacency import Adjacency, as_shifts
from graphtap_kernels.graph.row_indexes import Lazy, derived
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import below, branch, unit
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_above
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel
from graphtap_kernels.sampling.drawn import MAX_SCAN, hash_sets, is_drawn, note_drawn, start_row
from graphtap_kernels.sampling.entry_columns import EntryColumns, entry_columns
from graphtap_kernels.sampling.rows import Rows

FLOAT64 = np.dtype(np.float64)
SHORT_ROW = 96  # A shorter one has fewer cache lines than tries, so all of it is prefetched.
LIGHTEST = 1e-300  # Relative to a row's heaviest edge; it keeps the sums clear of zero.


def _are_weights(values: HostArray) -> HostArray:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isfinite(values) & (values >= 0))


def check_weights(graph: Snapshot, owner: Owner, name: str) -> None:
    if _are_weights(graph.bounds(owner, name, lambda own: _are_weights(own).all())).all():
        return
    for values, id_at in graph.live_values(owner, name):
        if not (good := _are_weights(values)).all():
            at = good.argmin()
            raise InvalidInput(
                f"{name}[{id_at(at)}] is {values[at]}; a weight is finite and not negative."
            )


def columns_of(
    graph: Snapshot,
    node_type: str,
    direction: Direction,
    on_edges: str | None,
    on_nodes: str | None,
) -> EntryColumns:
    return entry_columns(graph, node_type, direction, (on_edges, on_nodes), check_weights)


@kernel
def multiply_items(start: int, stop: int, factors: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        product = min(max(out[i] * factors[i], LIGHTEST), 1 / LIGHTEST)
        out[i] = product if out[i] > 0 and factors[i] > 0 else 0.0


def of_entries(adjacency: Adjacency, columns: EntryColumns) -> Array:
    """The edge's weight, its neighbour's, or their product; 0 for a type that has neither."""
    device = adjacency.device

    def of(number: int, neighbors: Array, edge_ids: Array) -> Array:
        pairs = zip(columns.by_type[number], (edge_ids, neighbors), strict=True)
        factors = [device.compute(c.take(index, FLOAT64)).reshape(-1) for c, index in pairs if c]
        if len(factors) == 2:
            device.launch(multiply_items, len(factors[0]), factors[1], factors[0])
        return factors[0]

    return adjacency.by_entry(list(columns.by_type), FLOAT64, of)


@kernel
def flag_positive(start: int, stop: int, weights: Array, flags: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        flags[i] = weights[i] > 0


def positive_part(adjacency: Adjacency, columns: EntryColumns) -> Adjacency:
    """Without the edges of weight zero, so that no strategy has to think of them."""

    def derive(rows: Adjacency) -> Adjacency:
        flags = rows.device.empty(len(rows.neighbors), np.int8)
        rows.device.launch(flag_positive, len(flags), of_entries(rows, columns), flags)
        return rows.where(flags)

    return derived(adjacency, ("positive", columns.key), derive, columns.lineages)


@kernel
def accumulate_rows(start: int, stop: int, offsets: Array, sums: Array) -> None:
    for row in range(start + first_row(), stop, row_step()):
        total = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            total += max(sums[u64(i)] / sums[offsets[row + 1] - 1], LIGHTEST)
            sums[u64(i)] = total


def weigh(adjacency: Adjacency, weights: Array) -> Adjacency:
    """With `ranked`, which leads from each place to the entry of that rank in its row, from light
    to heavy; and `sums`, in that order, starting afresh in each row.
    """
    device, rows = adjacency.device, adjacency.rows.count
    order = device.sort_rows(adjacency.offsets, weights.view(np.int64))  # Positive floats sort so.
    sums = convert(device, weights, FLOAT64, order)
    device.launch(accumulate_rows, rows, adjacency.offsets, sums, cost=len(sums) // max(rows, 1))
    return adjacency.with_arrays(ranked=as_shifts(device, order), sums=sums)


def with_sums(adjacency: Adjacency, columns: EntryColumns) -> Lazy:
    def derive(rows: Adjacency) -> Adjacency:
        return weigh(rows, of_entries(rows, columns))

    return Lazy.of(adjacency, ("sums", columns.key), derive, columns.lineages)


def with_weights(adjacency: Adjacency, columns: EntryColumns) -> Adjacency:
    """For rows that are copied from several types, which have a column each."""

    def derive(rows: Adjacency) -> Adjacency:
        return rows.with_arrays(weights=of_entries(rows, columns))

    return derived(adjacency, ("weights", columns.key), derive, columns.lineages)


def weigh_copy(
    copy: Adjacency, source: Adjacency, entries: Array, columns: EntryColumns
) -> Adjacency:
    """Rows that were copied from `entries` of `source`."""
    if len(copy.numbers) == 1:
        return weigh(copy, of_entries(copy, columns))
    return weigh(copy, convert(copy.device, source.rows.arrays["weights"], FLOAT64, entries))


@helper
def draw_rank(sums: Array, begin: Any, top: Any, bits: Any) -> Any:
    """A place from `begin` to `top`, by weight."""
    return first_above(sums, begin, top, unit(bits) * sums[u64(top)])


@helper
def prefetch_sums(sums: Array, begin: Any, degree: Any) -> None:
    """All of a short row; of a long one, the places that a search looks at first."""
    for i in range(degree - 1, -1, -max(8, degree >> 4)):
        prefetch(sums, begin + i)


@helper
def likely_tries(sums: Array, begin: Any, degree: Any, count: Any) -> Any:
    """For rejection, which reads one place a try; 0 where weights are too uneven for it to pay."""
    if count == 0 or sums[u64(begin + degree - 1)] * 6 < degree:
        return 0
    return i64(count * degree / sums[u64(begin + degree - 1)]) + 2


@kernel
def draw_weighted(
    start: int,
    stop: int,
    streams: Array,
    salt: int,
    begins: Array,
    degrees: Array,
    offsets: Array,
    replace: bool,
    sums: Array,
    sets: Array,
    picks: Array,
) -> None:
    """Places in the weight order; a row that is taken whole keeps its own order, as `~entry`."""
    for row in range(start + first_row(), stop, row_step()):
        later = min(row + 24, stop - 1)
        prefetch(sums, begins[later] + degrees[later] - 1)
        soon = min(row + 8, stop - 1)
        tries = likely_tries(sums, begins[soon], degrees[soon], offsets[soon + 1] - offsets[soon])
        tries *= i64(degrees[soon] >= SHORT_ROW)
        stream = branch(streams[soon], salt)
        for attempt in range(min(tries, 64)):
            pick = begins[soon] + below(branch(stream, attempt), degrees[soon])
            prefetch(sums, pick)
            prefetch(sums, pick - 1)  # One time in eight it lies in another cache line.
        if not tries:
            prefetch_sums(sums, begins[soon], i64(degrees[soon]))

        out = offsets[row]
        count = offsets[row + 1] - out
        begin = i64(begins[row])
        top = begin + degrees[row] - 1  # The heaviest edge that is left.
        stream = branch(streams[row], salt)
        if count == degrees[row] and not replace:
            for draw in range(count):
                picks[u64(out + draw)] = ~(begin + draw)
            continue
        distinct = 0 if replace else count
        start_row(sets, out, distinct)
        tries = 3 * likely_tries(sums, begin, degrees[row], count)
        draw = 0
        attempt = 0
        marks = u64(0)  # A bit for each pick's last digits, which spares most looks at the others.
        # By rejection: the heaviest edge weighs 1. A branch on the outcome would be mispredicted.
        while draw < count and attempt < tries:
            bits = branch(stream, attempt)
            pick = begin + below(bits, degrees[row])
            weight = sums[u64(pick)] - (sums[u64(pick - 1)] if pick > begin else 0.0)
            stands = unit((bits << u64(32)) | u64(1 << 31)) < weight
            mark = u64(stands) << u64(pick & 63)
            if marks & mark != 0 and not replace:
                stands = not is_drawn(picks, sets, out, count, draw, pick)
            picks[u64(out + draw)] = pick
            if distinct > MAX_SCAN and stands:
                note_drawn(picks, sets, out, distinct, draw, pick)
            marks |= mark
            draw += i64(stands)
            attempt += 1
        while draw < count:
            while not replace and is_drawn(picks, sets, out, count, draw, top):
                top -= 1
            pick = draw_rank(sums, begin, top, branch(stream, attempt))
            if replace or not is_drawn(picks, sets, out, count, draw, pick):
                note_drawn(picks, sets, out, distinct, draw, pick)
                draw += 1
            attempt += 1


@kernel
def to_entries(start: int, stop: int, ranked: Array, picks: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        prefetch(ranked, picks[u64(min(i + AHEAD, stop - 1))])
        pick = i64(picks[u64(i)])
        picks[u64(i)] = pick + ranked[u64(pick)] if pick >= 0 else ~pick


def draw(rows: Rows, salt: int, offsets: Array, total: int, fanout: int, replace: bool) -> Array:
    device, arrays = rows.device, rows.adjacency.rows.arrays
    picks, count = device.empty(total, rows.begins.dtype), len(rows.begins)
    arguments = rows.frontier.streams, salt, rows.begins, rows.degrees, offsets, replace
    sets = hash_sets(device, total, fanout, replace)
    device.launch(
        draw_weighted, count, *arguments, arrays["sums"], sets, picks, cost=60 * total // count
    )
    device.launch(to_entries, total, arrays["ranked"], picks, cost=2)
    return picks

"""Weighted draws: each in proportion to the weights that remain.

Each row is ordered from light to heavy, with running sums. Every prefix of such sums keeps its own
precision, so once the heavy edges are drawn, the light ones are told apart however extreme the
ratio. The sums are added in one fixed order and a draw is one multiplication, so all devices agree.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.floats import convert
from graphtap_kernels.arrays.ragged import pieces
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.columns import Column
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import below, branch, unit
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_above
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.sampling.drawn import hash_sets, is_drawn, note_drawn, start_row
from graphtap_kernels.sampling.entry_columns import EntryColumns, entry_columns
from graphtap_kernels.sampling.rows import Rows

FLOAT64 = np.dtype(np.float64)
LIGHTEST = 1e-300  # Relative to a row's heaviest edge; it keeps the sums clear of zero.


class Weights(NamedTuple):
    order: Array  # The adjacency's entries, each row from light to heavy.
    sums: Array  # float64, in that order, starting afresh in each row.


def _check_all(column: Column, label: str) -> None:
    values = column.on_host().reshape(-1)
    for piece in pieces(len(values)):
        with np.errstate(invalid="ignore"):
            good = np.isfinite(values[piece]) & (values[piece] >= 0)
        if not good.all():
            at = piece.start + int(good.argmin())
            raise InvalidInput(
                f"{label}[{at}] is {values[at]}; a weight is finite and not negative."
            )


def _check(graph: Snapshot, owner: Owner, name: str) -> None:
    column = graph.number_column(owner, name)
    column.index("weights", _check_all, column, name)


def columns_of(
    graph: Snapshot,
    node_type: str,
    direction: Direction,
    on_edges: str | None,
    on_nodes: str | None,
) -> EntryColumns:
    return entry_columns(graph, node_type, direction, (on_edges, on_nodes), _check)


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

    def build() -> Adjacency:
        flags = adjacency.device.empty(len(adjacency.neighbors), np.int8)
        adjacency.device.launch(flag_positive, len(flags), of_entries(adjacency, columns), flags)
        return adjacency.where(flags)

    return adjacency.index(("positive", columns.key), build, also_from=columns.all)


@kernel
def accumulate_rows(start: int, stop: int, offsets: Array, sums: Array) -> None:
    for row in range(start + first_row(), stop, row_step()):
        total = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            total += max(sums[u64(i)] / sums[offsets[row + 1] - 1], LIGHTEST)
            sums[u64(i)] = total


def weigh(adjacency: Adjacency, weights: Array) -> Weights:
    device = adjacency.device
    order = device.sort_rows(adjacency.offsets, weights.view(np.int64))  # Positive floats sort so.
    sums = convert(device, weights, FLOAT64, order)
    rows = len(adjacency.offsets) - 1
    device.launch(accumulate_rows, rows, adjacency.offsets, sums, cost=len(sums) // max(rows, 1))
    return Weights(order, sums)


def stored_weights(adjacency: Adjacency, columns: EntryColumns) -> Weights:
    def build() -> Weights:
        return weigh(adjacency, of_entries(adjacency, columns))

    return adjacency.index(("sums", columns.key), build, also_from=columns.all)


def of_copy(copy: Adjacency, source: Adjacency, entries: Array, columns: EntryColumns) -> Weights:
    """Of rows that were copied from `entries` of `source`. Several types have a column each, so
    they read an index instead.
    """
    if len(copy.numbers) == 1:
        return weigh(copy, of_entries(copy, columns))
    key = "weights", columns.key
    stored = source.index(key, of_entries, source, columns, also_from=columns.all)
    return weigh(copy, convert(copy.device, stored, FLOAT64, entries))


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
        later = min(row + 12, stop - 1)
        prefetch(sums, begins[later] + degrees[later] - 1)
        soon = min(row + 4, stop - 1)
        tries = likely_tries(sums, begins[soon], degrees[soon], offsets[soon + 1] - offsets[soon])
        stream = branch(streams[soon], salt)
        for attempt in range(min(tries, 64)):
            prefetch(sums, begins[soon] + below(branch(stream, attempt), degrees[soon]))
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
        while draw < count:
            bits = branch(stream, attempt)
            stands = True
            if attempt < tries:  # By rejection: the heaviest edge weighs 1.
                pick = begin + below(bits, degrees[row])
                weight = sums[u64(pick)] - (sums[u64(pick - 1)] if pick > begin else 0.0)
                stands = unit((bits << u64(32)) | u64(1 << 31)) < weight
            else:
                while not replace and is_drawn(picks, sets, out, count, draw, top):
                    top -= 1
                pick = draw_rank(sums, begin, top, bits)
            if stands and (replace or not is_drawn(picks, sets, out, count, draw, pick)):
                note_drawn(picks, sets, out, distinct, draw, pick)
                draw += 1
            attempt += 1


@kernel
def to_entries(start: int, stop: int, order: Array, picks: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        prefetch(order, picks[u64(min(i + AHEAD, stop - 1))])
        pick = picks[u64(i)]
        picks[u64(i)] = order[u64(pick)] if pick >= 0 else ~pick


def draw(
    rows: Rows, weights: Weights, salt: int, offsets: Array, total: int, fanout: int, replace: bool
) -> Array:
    device = rows.device
    picks, count = device.empty(total, rows.begins.dtype), len(rows.begins)
    arguments = rows.frontier.streams, salt, rows.begins, rows.degrees, offsets, replace
    sets = hash_sets(device, total, fanout, replace)
    device.launch(
        draw_weighted, count, *arguments, weights.sums, sets, picks, cost=20 * total // count
    )
    device.launch(to_entries, total, weights.order, picks, cost=2)
    return picks

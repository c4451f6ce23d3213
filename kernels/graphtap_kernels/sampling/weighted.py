"""Weighted draws: each in proportion to the weights that remain.

Each row is ordered from light to heavy, with running sums. Every prefix of such sums keeps its own
precision, so once the heavy edges are drawn, the light ones are told apart however extreme the
ratio. The sums are added in one fixed order and a draw is one multiplication, so all devices agree.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.floats import convert
from graphtap_kernels.arrays.ragged import first_above
from graphtap_kernels.graph.adjacency import Adjacency, keep_entries
from graphtap_kernels.graph.columns import on_host, pieces
from graphtap_kernels.graph.snapshot import (
    Direction,
    EdgeSet,
    EdgeType,
    Graph,
    NodeSet,
    number_column,
)
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import below, branch, unit
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.portable import Array, helper, kernel
from graphtap_kernels.sampling.drawn import hash_sets, is_drawn, note_drawn, start_row
from graphtap_kernels.sampling.rows import Rows

FLOAT64 = np.dtype(np.float64)
LIGHTEST = 1e-300  # Relative to a row's heaviest edge; it keeps the sums clear of zero.


class Weights(NamedTuple):
    order: Array  # The adjacency's entries, each row from light to heavy.
    sums: Array  # float64, in that order, starting afresh in each row.


def _checked(graph: Graph, items: NodeSet | EdgeSet, label: str) -> Array:
    column = number_column(items, label)
    values = on_host(graph.device, column).reshape(-1)
    for piece in pieces(len(values)):
        with np.errstate(invalid="ignore"):
            good = np.isfinite(values[piece]) & (values[piece] >= 0)
        if not good.all():
            at = piece.start + int(good.argmin())
            raise InvalidInput(
                f"{label}[{at}] is {values[at]}; a weight is finite and not negative."
            )
    return column


@kernel
def multiply_items(start: int, stop: int, factors: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        product = min(max(out[i] * factors[i], LIGHTEST), 1 / LIGHTEST)
        out[i] = product if out[i] > 0 and factors[i] > 0 else 0.0


class Weighting(NamedTuple):
    """The columns that weigh one edge type: its own, that of its neighbours, or their product."""

    edge_type: EdgeType
    edge_column: str | None
    node_column: str | None

    @classmethod
    def of(
        cls, graph: Graph, edge_type: EdgeType, edge_column: str | None, node_column: str | None
    ) -> "Weighting | None":
        """In a typed graph, a type without the column is unweighted."""
        on_edges = edge_column if edge_column in graph.edges[edge_type].data else None
        on_nodes = node_column if node_column in graph.nodes[edge_type.src].data else None
        return None if on_edges is on_nodes is None else cls(edge_type, on_edges, on_nodes)

    def of_entries(self, graph: Graph, adjacency: Adjacency) -> Array:
        factors = []
        for items, name, index in (
            (graph.edges[self.edge_type], self.edge_column, adjacency.edge_ids),
            (graph.nodes[self.edge_type.src], self.node_column, adjacency.neighbors),
        ):
            if name is not None:
                column = graph.index(("weights", items, name), _checked, graph, items, name)
                factors.append(convert(graph.device, column, FLOAT64, index).reshape(-1))
        if len(factors) == 2:
            graph.device.launch(multiply_items, len(factors[0]), factors[1], factors[0])
        return factors[0]


@kernel
def flag_positive(start: int, stop: int, weights: Array, flags: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        flags[i] = weights[i] > 0


def positive_adjacency(
    graph: Graph, edge_type: EdgeType, direction: Direction, weighting: Weighting | None
) -> Adjacency:
    """Without the edges of weight zero, so that no strategy has to think of them."""

    adjacency = graph.adjacency(edge_type, direction)
    if weighting is None:
        return adjacency

    def build() -> Adjacency:
        flags = graph.device.empty(len(adjacency.neighbors), np.int8)
        graph.device.launch(
            flag_positive, len(flags), weighting.of_entries(graph, adjacency), flags
        )
        return keep_entries(graph.device, adjacency, flags)

    return graph.index(("positive", weighting, direction), build)


@kernel
def accumulate_rows(start: int, stop: int, offsets: Array, sums: Array) -> None:
    for row in range(start + first_row(), stop, row_step()):
        total = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            total += max(sums[u64(i)] / sums[offsets[row + 1] - 1], LIGHTEST)
            sums[u64(i)] = total


def weigh(graph: Graph, weighting: Weighting, adjacency: Adjacency) -> Weights:
    device, weights = graph.device, weighting.of_entries(graph, adjacency)
    order = device.sort_rows(adjacency.offsets, weights.view(np.int64))  # Positive floats sort so.
    sums = convert(device, weights, FLOAT64, order)
    rows = len(adjacency.offsets) - 1
    device.launch(accumulate_rows, rows, adjacency.offsets, sums, cost=len(sums) // max(rows, 1))
    return Weights(order, sums)


def stored_weights(graph: Graph, weighting: Weighting, direction: Direction) -> Weights:
    adjacency = positive_adjacency(graph, weighting.edge_type, direction, weighting)
    return graph.index(("sums", weighting, direction), weigh, graph, weighting, adjacency)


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

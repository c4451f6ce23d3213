"""The edges that each node of a frontier may draw from, and the edges that it drew."""

from collections.abc import Iterable
from typing import NamedTuple

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import LimitExceeded
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.row_copy import take_items
from graphtap_kernels.sampling.frontier import Frontier

ALL = -1  # As a fan-out: every neighbour.


class Rows(NamedTuple):
    """Row r is entries `begins[r]` to `begins[r] + degrees[r]` of `adjacency`."""

    device: Device
    frontier: Frontier
    adjacency: Adjacency
    begins: Array
    degrees: Array

    def settled(self) -> "Rows":
        """Without the padding, once the frontier is settled."""
        if (count := len(self.frontier.keys)) == len(self.begins):
            return self
        return Rows(*self[:3], self.begins[:count], self.degrees[:count])


class Picks(NamedTuple):
    """What a group of edge types drew: batch after batch, then type after type, then row after row.

    A segment is one batch's part of one type.
    """

    row_offsets: Array  # [rows + 1]
    offsets: HostArray  # [segments + 1]
    neighbors: Array
    edge_ids: Array | None
    segments: Array  # [segments + 1]: the offsets that cut the rows
    places: Array  # Each row's place in the frontier; empty for one type, whose rows are the same.
    limits: Array | None = None  # With `time_from="edge"`: what each neighbour looks before.


class EdgeBudget(NamedTuple):
    """How many more edges a request may draw."""

    edges: int
    limit: int

    def check(self, edges: int) -> None:
        if edges > self.edges:
            raise LimitExceeded(
                f"This request would take more than {self.limit:,} edges (the setting "
                "max_sampled_edges). Use fewer seeds or smaller fan-outs."
            )

    def less(self, edges: int) -> "EdgeBudget":
        return EdgeBudget(self.edges - edges, self.limit)

    def after(self, drawn: Iterable[Picks | None]) -> "EdgeBudget":
        return self.less(sum(len(picks.neighbors) for picks in drawn if picks))


@kernel
def count_draws(
    start: int, stop: int, degrees: Array, fanout: int, replace: bool, counts: Array
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        degree = degrees[u64(row)]
        counts[u64(row)] = fanout if replace and degree > 0 else min(degree + 0, fanout)


def draw_counts(device: Device, degrees: Array, fanout: int, replace: bool) -> Array:
    if fanout == ALL:
        return degrees
    counts = device.empty(len(degrees), degrees.dtype)
    device.launch(count_draws, len(counts), degrees, fanout, replace, counts)
    return counts


def _items(device: Device, ids: Array, entries: Array) -> Array:
    """As `take`, without what other dtypes and shapes need."""
    found = device.empty(len(entries), ids.dtype)
    device.launch(take_items, len(entries), ids, entries, found, cost=2)
    return found


def look_up(rows: Rows, entries: Array, edge_ids: bool) -> tuple[Array, Array | None]:
    """The entries' neighbours, and their edge ids if those are wanted."""
    ids = _items(rows.device, rows.adjacency.edge_ids, entries) if edge_ids else None
    return _items(rows.device, rows.adjacency.neighbors, entries), ids


def keep_picks(device: Device, picks: Picks, kept: Array, ranks: Array) -> Picks:
    """Only the picks at the positions `kept`; `ranks` counts the kept ones before each pick."""
    ids = None if picks.edge_ids is None else take(device, picks.edge_ids, kept)
    offsets = take(device, ranks, picks.row_offsets), device.read(ranks, picks.offsets)
    return Picks(*offsets, take(device, picks.neighbors, kept), ids, picks.segments, picks.places)

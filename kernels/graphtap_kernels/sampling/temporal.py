"""Time narrows a row: an edge is visible only strictly before its seed's time, at every hop."""

import copy
from collections.abc import Callable

import numpy as np

from graphtap_kernels import times
from graphtap_kernels.adjacency import Adjacency
from graphtap_kernels.bisect import advance_to
from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.far import pieces
from graphtap_kernels.gather import pending_ids, take
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.intrinsics import first_row, row_step, u64
from graphtap_kernels.portable import Array, HostArray, kernel
from graphtap_kernels.ragged import padded_segment_of, subtract_items
from graphtap_kernels.sampling.frontier import ID_BITS
from graphtap_kernels.sampling.rows import Rows


class Clock:
    """The span of time that each owner sees, owner after owner and batch after batch."""

    def __init__(
        self,
        graph: Graph,
        column: str,
        seed_times: HostArray,
        offsets: HostArray,
        window: float | None,
    ) -> None:
        self.column, self.offsets = column, graph.device.upload(offsets)
        self.as_floats = times.are_floats(graph, column)
        self.ends = graph.device.upload(times.keys(seed_times, self.as_floats))
        self.starts = None
        if window is not None:
            starts = times.keys(times.window_start(seed_times, window), self.as_floats)
            self.starts = graph.device.upload(starts)

    def moved(self, move: Callable[[Array], Array]) -> "Clock":
        clock = copy.copy(self)
        clock.offsets, clock.ends = move(self.offsets), move(self.ends)
        clock.starts = None if self.starts is None else move(self.starts)
        return clock

    def governs(self, graph: Graph, edge_type: EdgeType) -> bool:
        """An edge type has its own times, or its sources', or none: then it is always visible."""
        found = [
            self.column in i.data for i in (graph.edges[edge_type], graph.nodes[edge_type.src])
        ]
        if all(found):
            raise InvalidInput(
                f"Both {edge_type} and its sources have {self.column!r}; rename one."
            )
        return any(found)

    def in_order(
        self, graph: Graph, edge_type: EdgeType, adjacency: Adjacency
    ) -> tuple[Adjacency, Array]:
        """The adjacency with each row from early to late, and its entries' times."""
        device, on_edges = graph.device, self.column in graph.edges[edge_type].data
        items = graph.edges[edge_type] if on_edges else graph.nodes[edge_type.src]
        ids = device.download(adjacency.edge_ids if on_edges else adjacency.neighbors)
        keys = np.empty(len(ids), np.int64)
        for piece in pieces(len(ids)):
            keys[piece] = times.keys(
                times.of(graph, items, self.column, ids[piece]), self.as_floats
            )
        keys = device.upload(keys)
        order = device.sort_rows(adjacency.offsets, keys)
        neighbors, edge_ids = (take(device, entries, order) for entries in adjacency[1:])
        return Adjacency(adjacency.offsets, neighbors, edge_ids), take(device, keys, order)

    def narrow(self, rows: Rows, entry_times: Array) -> Rows:
        device, count, batches = rows.device, len(rows.begins), rows.frontier.batches

        def first_from(bounds: Array) -> Array:
            targets = device.empty(count, np.int64)
            device.launch(
                owners_values, count, rows.frontier.keys, batches, self.offsets, bounds, targets
            )
            begins, counts = (
                device.compute(pending_ids(device, a, a.dtype)) for a in (rows.begins, rows.degrees)
            )
            advance_to(device, entry_times, targets, begins, counts)
            return begins

        begins, ends = (
            rows.begins if self.starts is None else first_from(self.starts),
            first_from(self.ends),
        )
        device.launch(subtract_items, count, ends, begins, ends)
        return rows._replace(begins=begins, degrees=ends)


@kernel
def owners_values(
    start: int, stop: int, keys: Array, batches: Array, offsets: Array, values: Array, out: Array
) -> None:
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        batch = padded_segment_of(batches, row, batch)
        out[u64(row)] = values[u64(offsets[batch] + (keys[u64(row)] >> ID_BITS))]


@kernel
def draw_last(
    start: int, stop: int, begins: Array, degrees: Array, offsets: Array, picks: Array
) -> None:
    """The latest first."""
    for row in range(start + first_row(), stop, row_step()):
        for draw in range(offsets[row + 1] - offsets[row]):
            picks[u64(offsets[row] + draw)] = begins[row] + degrees[row] - 1 - draw


def last(rows: Rows, offsets: Array, total: int) -> Array:
    picks = rows.device.empty(total, rows.begins.dtype)
    rows.device.launch(draw_last, len(rows.begins), rows.begins, rows.degrees, offsets, picks)
    return picks

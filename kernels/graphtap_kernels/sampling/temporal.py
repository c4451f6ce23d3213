"""Time narrows a row: an edge is visible only strictly before its seed's time, at every hop."""

import copy
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from graphtap_kernels.arrays.gather import pending_ids, take
from graphtap_kernels.arrays.ragged import padded_segment_of, subtract_items
from graphtap_kernels.arrays.search import advance_to
from graphtap_kernels.graph import reverses, times
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.columns import pieces
from graphtap_kernels.graph.snapshot import EdgeType, Graph
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.frontier import ID_BITS
from graphtap_kernels.sampling.rows import Rows


def static_types(graph: Graph, column: str, names: Iterable[str]) -> frozenset[EdgeType]:
    """Each name is an edge type, or a node type for the edges from it. Reverses come along."""
    found: list[EdgeType] = []
    for name in names:
        is_node_type = name in graph.nodes and all(t.relation != name for t in graph.edges)
        found += (
            [t for t in graph.edges if t.src == name] if is_node_type else [graph.edge_type(name)]
        )
    timeless = [t for t in found if column not in graph.edges[t].data]
    return frozenset(each for edge_type in timeless for each in reverses.family(graph, edge_type))


class Clock:
    """The span of time that each owner sees, owner after owner and batch after batch."""

    def __init__(
        self,
        graph: Graph,
        column: str,
        seed_times: HostArray,
        offsets: HostArray,
        window: float | None,
        static: frozenset[EdgeType] = frozenset(),
    ) -> None:
        self.column, self.offsets, self._static = column, graph.device.upload(offsets), static
        self.as_floats = times.are_floats(graph, column)
        ends = times.keys(times.as_stored(graph, column, seed_times), self.as_floats)
        self.ends = graph.device.upload(ends)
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
        """Whether an edge type has times: its own, or its neighbours'."""
        return self.column in graph.edges[edge_type].data or (
            self.column in graph.nodes[edge_type.src].data
        )

    def check(self, graph: Graph, drawn_from: Iterable[EdgeType]) -> None:
        def is_dated(edge_type: EdgeType) -> bool:
            """Its neighbours' times do not stand in for those that its reverse has."""
            own = [self.column in graph.edges[t].data for t in reverses.family(graph, edge_type)]
            return own[0] if any(own) else self.governs(graph, edge_type)

        if timeless := [t for t in drawn_from if t not in self._static and not is_dated(t)]:
            names = sorted({str(graph.origin(t)) for t in [*self._static, *timeless]})
            raise InvalidInput(
                f"The edges of {', '.join(map(str, timeless))} have no time {self.column!r}, so "
                "their future would show. Give them or their sources that column, or a fan-out of "
                f"0; or if they never change, pass static={names}."
            )

    def keys_of(
        self, graph: Graph, edge_type: EdgeType, own: HostArray | None, neighbors: HostArray
    ) -> HostArray:
        """Edges count from the later of their `own` times and their neighbours'."""
        nodes, found = graph.nodes[edge_type.src], []
        if own is not None:  # A row's own links count as just before it.
            found.append(times.keys(own, self.as_floats) - graph.leads_to_own_links(edge_type))
        if self.column in nodes.data:
            found.append(times.keys(times.of(graph, nodes, self.column, neighbors), self.as_floats))
        return reduce(np.maximum, found)

    def in_order(
        self, graph: Graph, edge_type: EdgeType, adjacency: Adjacency
    ) -> tuple[Adjacency, Array]:
        """The adjacency with each row from early to late, and its entries' times."""
        device, edges = graph.device, graph.edges[edge_type]
        keys = np.empty(len(adjacency.neighbors), np.int64)
        for piece in pieces(len(keys)):
            others, ids = (device.download(entries[piece]) for entries in adjacency[1:])
            own = times.of(graph, edges, self.column, ids) if self.column in edges.data else None
            keys[piece] = self.keys_of(graph, edge_type, own, others)
        keys = device.upload(keys)
        order = device.sort_rows(adjacency.offsets, keys)
        neighbors, edge_ids = (take(device, entries, order) for entries in adjacency[1:])
        return Adjacency(adjacency.offsets, neighbors, edge_ids), take(device, keys, order)

    def narrow(self, rows: Rows, entry_times: Array, are_own_links: bool) -> Rows:
        device, count, batches = rows.device, len(rows.begins), rows.frontier.batches

        def first_from(bounds: Array, earlier: bool = False) -> Array:
            targets = device.empty(count, np.int64)
            device.launch(
                owners_values,
                count,
                rows.frontier.keys,
                batches,
                self.offsets,
                bounds,
                earlier,
                targets,
            )
            begins, counts = (
                device.compute(pending_ids(device, a, a.dtype)) for a in (rows.begins, rows.degrees)
            )
            advance_to(device, entry_times, targets, begins, counts)
            return begins

        begins, ends = (
            rows.begins if self.starts is None else first_from(self.starts, are_own_links),
            first_from(self.ends),
        )
        device.launch(subtract_items, count, ends, begins, ends)
        return rows._replace(begins=begins, degrees=ends)


@kernel
def owners_values(
    start: int,
    stop: int,
    keys: Array,
    batches: Array,
    offsets: Array,
    values: Array,
    less: int,
    out: Array,
) -> None:
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        batch = padded_segment_of(batches, row, batch)
        value = values[u64(offsets[batch] + (keys[u64(row)] >> ID_BITS))]
        out[u64(row)] = min(value - less, value)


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

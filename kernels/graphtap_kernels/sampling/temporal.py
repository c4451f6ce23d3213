"""Time narrows a row: an edge is visible only if its key lies below the row's limit."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import pieces, subtract_items
from graphtap_kernels.arrays.search import search_rows
from graphtap_kernels.graph import reverses, times
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import derived
from graphtap_kernels.graph.schema import ID_BITS, EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.offsets import padded_segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.entry_columns import EntryColumns, entry_columns
from graphtap_kernels.sampling.rows import Rows


def _timed_kin(graph: Snapshot, column: str, edge_type: EdgeType) -> list[EdgeType]:
    """Those among a type and its reverses that have edge times."""
    return [t for t in reverses.family(graph, edge_type) if graph.has(t, column)]


def static_types(graph: Snapshot, column: str, names: Sequence[str]) -> frozenset[EdgeType]:
    """Each name is an edge type, or a node type for the edges from it. Reverses come along.

    The reverse of timed edges does change, whatever is said of it.
    """
    schema, names = graph.schema, list(dict.fromkeys(names))

    def named(name: str) -> list[EdgeType]:
        if name in schema.nodes and all(t.relation != name for t in schema.edges):
            return [t for t in schema.edges if t.src == name]
        return [schema.edge_type(name)]

    def collect() -> frozenset[EdgeType]:
        timeless = [t for name in names for t in named(name) if not _timed_kin(graph, column, t)]
        return frozenset(each for t in timeless for each in reverses.family(graph, t))

    return schema.remember(("static", column, *names), collect)


class Clock(NamedTuple):
    """How edges get their keys."""

    column: str
    is_inclusive: bool = False

    def is_early(self, graph: Snapshot, edge_type: EdgeType) -> bool:
        """A row's own links count as just before it, unless all that ties with it is visible."""
        return graph.schema.leads_to_own_links(edge_type) and not self.is_inclusive


def refuse_undated(
    graph: Snapshot,
    column: str,
    edge_types: Iterable[EdgeType],
    static: frozenset[EdgeType],
    way_out: str = "",
) -> None:
    lacking = [t for t in edge_types if t not in static and not graph.has(t, column)]
    for edge_type in lacking:  # Its neighbours' times do not stand in for its reverse's.
        if kin := _timed_kin(graph, column, edge_type):
            raise InvalidInput(
                f"The edges of {edge_type} have no time {column!r}, so they would show the future "
                f"of their reverse, {kin[0]}. Give them that column{way_out}, or use add_reverse."
            )
    if timeless := [t for t in lacking if not graph.has(t.src, column)]:
        names = sorted({str(graph.schema.origin(t)) for t in [*static, *timeless]})
        raise InvalidInput(
            f"The edges of {', '.join(map(str, timeless))} have no time {column!r}, so their "
            f"future would show. Give them or their sources that column{way_out}; or if they never "
            f"change, pass static={names}."
        )


def keys_of(
    graph: Snapshot, clock: Clock, edge_type: EdgeType, own: HostArray | None, neighbors: HostArray
) -> HostArray:
    """Edges count from the later of their `own` times and their neighbours'."""
    column = clock.column
    found, as_floats = [], times.are_floats(graph, column)
    if own is not None:
        found.append(times.keys(own, as_floats) - clock.is_early(graph, edge_type))
    if graph.has(edge_type.src, column):
        found.append(times.keys(times.of(graph, edge_type.src, column, neighbors), as_floats))
    return reduce(np.maximum, found)


def limit_keys(graph: Snapshot, column: str, moments: HostArray) -> HostArray:
    """A stored time is before one of these `moments` exactly when its key is lower."""
    return times.keys(times.as_stored(graph, column, moments), times.are_floats(graph, column))


def columns_of(graph: Snapshot, node_type: str, direction: Direction, name: str) -> EntryColumns:
    return entry_columns(graph, node_type, direction, (name, name), times.check)


def by_time(
    graph: Snapshot, adjacency: Adjacency, direction: Direction, clock: Clock, columns: EntryColumns
) -> Adjacency:
    """Each row from early to late, with its `times`. It serves every type that has any."""
    device, edge_types, name = graph.device, graph.schema.edge_types, clock.column

    def of_entries(number: int, neighbors: Array, edge_ids: Array) -> Array:
        edge_type, keys = edge_types[number], np.empty(len(neighbors), np.int64)
        for piece in pieces(len(keys)):
            others, ids = (device.download(each[piece]) for each in (neighbors, edge_ids))
            own = times.of(graph, edge_type, name, ids) if graph.has(edge_type, name) else None
            keys[piece] = keys_of(graph, clock, edge_type, own, others)
        return device.upload(keys)

    def derive(rows: Adjacency) -> Adjacency:
        drawn = [
            n for n in columns.by_type if direction == "in" or len(set(edge_types[n][::2])) == 1
        ]
        timed = rows.only(drawn)
        keys = timed.by_entry(drawn, np.int64, of_entries)
        return timed.with_arrays(times=keys).sorted_by("times")

    has_keys = graph.schema.remember(
        "foreign keys", any, (each.foreign_key for each in graph.schema.edges.values())
    )
    shifts = has_keys and not clock.is_inclusive
    key = "by time", columns.key, times.are_floats(graph, name), direction == "in", shifts
    return derived(adjacency, key, derive, columns.lineages, order="times")


def _keys_past(moments: HostArray, as_floats: bool) -> HostArray:
    """A stored time is at or before one of these exactly when its key is lower."""
    if moments.dtype.kind != "f":
        moments = np.maximum(moments, -times.HIGHEST)
    return np.asarray(1 - np.maximum(times.keys(-moments, as_floats), 1 - times.HIGHEST))


class TimeSpans:
    """The span of time that each owner sees, owner after owner and batch after batch."""

    def __init__(
        self,
        graph: Snapshot,
        column: str,
        seed_times: HostArray,
        offsets: HostArray,
        window: float | None,
        static: frozenset[EdgeType] = frozenset(),
        inclusive: bool = False,
        follows_edges: bool = False,  # Each hop looks before the edge that led to it.
    ) -> None:
        self.clock, self.follows_edges = Clock(column, inclusive), follows_edges
        self.column, self.offsets, self.static = column, graph.device.upload(offsets), static
        as_floats = times.are_floats(graph, column)
        to_keys = _keys_past if inclusive else times.keys
        ends = to_keys(times.as_stored(graph, column, seed_times), as_floats)
        self.ends = graph.device.upload(ends)
        self.starts = None
        if window is not None:
            # A narrow float may have rounded the end down by more than the window.
            starts = np.minimum(times.window_starts(seed_times, window, as_floats), ends)
            self.starts = graph.device.upload(starts)

    def moved(self, move: Callable[[Array], Array]) -> "TimeSpans":
        spans = copy.copy(self)
        spans.offsets, spans.ends = move(self.offsets), move(self.ends)
        spans.starts = None if self.starts is None else move(self.starts)
        return spans

    def governs(self, graph: Snapshot, edge_type: EdgeType) -> bool:
        """Whether an edge type has times: its own, or its neighbours'."""
        return graph.has(edge_type, self.column) or graph.has(edge_type.src, self.column)

    def check(self, graph: Snapshot, drawn_from: Iterable[EdgeType]) -> None:
        refuse_undated(graph, self.column, drawn_from, self.static, ", or a fan-out of 0")

    def of_owners(
        self, device: Device, keys: Array, batches: Array, bounds: Array, earlier: bool = False
    ) -> Array:
        """For each key, its owner's item of `starts` or of `ends`."""
        found = device.empty(len(keys), np.int64)
        device.launch(owners_values, len(keys), keys, batches, self.offsets, bounds, earlier, found)
        return found

    def narrow(self, rows: Rows, are_own_links: bool) -> Rows:
        device, count, frontier = rows.device, len(rows.begins), rows.frontier
        entry_times = rows.adjacency.rows.arrays["times"]

        def first_from(targets: Array) -> Array:
            return search_rows(device, entry_times, targets, rows.begins, rows.degrees)

        begins, limits, owners = rows.begins, frontier.limits, (frontier.keys, frontier.batches)
        if self.starts is not None:
            begins = first_from(self.of_owners(device, *owners, self.starts, are_own_links))
        ends = first_from(self.of_owners(device, *owners, self.ends) if limits is None else limits)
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

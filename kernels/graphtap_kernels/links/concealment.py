"""What a link batch hides: the edges between the ends of each link and of each negative, in the
link's type and its reverses.

Where edges have times, those of other moments than the link's are its history, and stay.
"""

from typing import NamedTuple

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import offsets_of, spans
from graphtap_kernels.graph import reverses, times
from graphtap_kernels.graph.schema import ID_BITS, EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links import twins
from graphtap_kernels.links.link_types import LinkTypes, by_value
from graphtap_kernels.links.shared import SharedNegatives
from graphtap_kernels.links.targets import Targets
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.hiding import Hidden, Hiding
from graphtap_kernels.sampling.temporal import Clock, keys_of

# Which of a source's rows has the edges that would be listed backwards, and which the others.
SOURCES_ROWS: dict[Direction, bool] = {"in": True, "out": False}


class Pairs(NamedTuple):
    src: HostArray
    dst: HostArray
    owners: HostArray
    links: HostArray  # The link that each is, or goes with.


class _Row(NamedTuple):
    """Where an edge between the ends of a pair could be listed."""

    number: int  # In this edge type,
    backwards: bool  # under the source, and not the destination.
    is_whole: bool  # All of the row goes.


class _Rows(NamedTuple):
    """Each link type's `_Row`s, as columns that `offsets` cuts by edge type number."""

    offsets: HostArray
    numbers: HostArray
    backwards: HostArray
    are_whole: HostArray

    @classmethod
    def of(cls, listed: list[list[_Row]]) -> "_Rows":
        columns = np.array([row for own in listed for row in own], np.int64).reshape(-1, 3).T
        return cls(offsets_of(np.array(list(map(len, listed)))), columns[0], *columns[1:] > 0)

    def for_each(self, numbers: HostArray) -> tuple[HostArray, "_Rows"]:
        """The rows of pairs of these types, and which pair each is for."""
        rows, cuts = spans(self.offsets, numbers)
        own = _Rows(cuts, self.numbers[rows], self.backwards[rows], self.are_whole[rows])
        return np.arange(len(numbers)).repeat(np.diff(cuts)), own


def _rows_in(
    graph: Snapshot, kind: EdgeType, edge_type: EdgeType, direction: Direction, is_timed: bool
) -> tuple[list[_Row], list[_Row]]:
    """In every way that `edge_type` could hold a link of `kind`; and likewise a negative."""
    schema = graph.schema
    number, origin = schema.edges[edge_type].number, schema.origin(edge_type)
    if kind in (edge_type, origin) and schema.leads_to_own_links(edge_type):
        # A positive's row loses its only link, so a negative's row must lose its own.
        return ([_Row(number, kind != edge_type, True)],) * 2
    # Without times a negative is known to be no edge, and its row need not be searched.
    is_known = not is_timed and origin == schema.origin(kind)

    def is_absent(row: _Row) -> bool:
        is_checked = direction == "in" and row.backwards == (edge_type != kind)
        return is_known and (schema.edges[kind].undirected or is_checked)

    sides = (False, kind.dst), (True, kind.src)
    rows = [_Row(number, backwards, False) for backwards, at in sides if edge_type.dst == at]
    return rows, [row for row in rows if not is_absent(row)]


class _Layout(NamedTuple):
    """What follows from a request's options."""

    of_links: _Rows
    of_negatives: _Rows
    # Types, with their rising numbers. Under True they hide only the edges of a link's moment.
    by_time: dict[bool, tuple[frozenset[EdgeType], HostArray]]


def _layout(
    graph: Snapshot, types: LinkTypes, direction: Direction, column: str | None, may_show: bool
) -> _Layout:
    schema, by_time = graph.schema, dict[EdgeType, bool]()
    listed: list[list[list[_Row]]] = [[[] for _ in schema.edges] for _ in range(2)]
    for kind in types.edge_types:
        reverses.check_settled(graph, kind)
        for edge_type in reverses.family(graph, kind):
            is_timed = graph.has(edge_type, column) and graph.has(kind, column)
            if column and is_timed and schema.origin(edge_type) != schema.origin(kind):
                graph.using(twins.check_times, kind, edge_type, column, may_show)
            if is_timed and not (may_show or schema.leads_to_own_links(edge_type)):
                continue  # At its own time a link is not yet visible.
            if by_time.setdefault(edge_type, is_timed) != is_timed:
                raise InvalidInput(
                    f"{edge_type} has the time {column!r} and a reverse of it has none, so their "
                    "links cannot be hidden in one batch. Name only one of them in edge_type."
                )
            found = _rows_in(graph, kind, edge_type, direction, column is not None)
            for by_number, rows in zip(listed, found, strict=True):
                by_number[schema.edges[kind].number] += rows
    parts = {}
    for is_timed in sorted(set(by_time.values())):
        own = frozenset(t for t in by_time if by_time[t] == is_timed)
        parts[is_timed] = own, np.sort([schema.edges[t].number for t in own])
    return _Layout(_Rows.of(listed[0]), _Rows.of(listed[1]), parts)


class Concealment:
    def __init__(
        self, graph: Snapshot, targets: Targets, direction: Direction, clock: Clock | None
    ) -> None:
        self._graph, self._targets, self._direction, self._clock = graph, targets, direction, clock
        may_show = targets.own_times is not None or bool(clock and clock.is_inclusive)
        options = targets.types, direction, targets.time_column, may_show
        self._layout = graph.remember(("concealment", *options), _layout, graph, *options)

    def among(self, shared: SharedNegatives) -> tuple[HostArray, HostArray]:
        """Those of the shared negatives, as links and nodes, that have anything to hide."""
        links, rows = self._layout.of_negatives.for_each(self._targets.numbers)
        ((src, dst),), searches = self._targets.types.ends, []
        for direction, backwards in SOURCES_ROWS.items():
            either = self._direction != "in" and src == dst
            if (own := ~rows.are_whole & ((rows.backwards == backwards) | either)).any():
                searches.append((direction, links[own], rows.numbers[own]))
        keyed = links[rows.are_whole & ~rows.backwards]  # Each member's row loses its key.
        reserve(200 * len(keyed) * shared.mask.shape[1])
        found = [shared.pairs(keyed), *([shared.with_edges(searches)] if searches else [])]
        links, nodes = np.concatenate(found, 1)
        return links, nodes

    def _time_keys(self, numbers: HostArray, links: HostArray, others: HostArray) -> HostArray:
        """Of the edges to hide, as the time index has them."""
        graph, targets, clock = self._graph, self._targets, self._clock
        assert clock
        assert targets.times is not None
        moments, keys = targets.own_times, np.empty(len(links), np.int64)
        moments = (
            times.as_stored(graph, clock.column, targets.times) if moments is None else moments
        )
        for number, own in by_value(numbers):
            edge_type = graph.schema.edge_types[number]
            keys[own] = keys_of(graph, clock, edge_type, moments[links[own]], others[own])
        return keys

    def hidden(self, links: Pairs, negatives: Pairs, disjoint: bool) -> Hiding:
        targets, layout, parts, found = self._targets, self._layout, [], {}
        for pairs, table in ((links, layout.of_links), (negatives, layout.of_negatives)):
            stopping.check()
            at, rows = table.for_each(targets.numbers[pairs.links])
            src, dst = pairs.src[at], pairs.dst[at]
            keys = (pairs.owners[at] << ID_BITS) * disjoint | np.where(rows.backwards, src, dst)
            others = np.where(rows.are_whole, -1, np.where(rows.backwards, dst, src))
            parts.append(np.stack([rows.numbers, pairs.links[at], keys, others]))
        joined, batches = np.concatenate(parts, 1), len(targets.offsets) - 1
        batch = np.arange(batches).repeat(np.diff(targets.offsets))
        for is_timed, (edge_types, listed) in layout.by_time.items():
            stopping.check()
            own = joined[:, np.isin(joined[0], listed)] if len(layout.by_time) > 1 else joined
            numbers, link, keys, others = own
            moments = self._time_keys(numbers, link, others) if is_timed else None
            segment = batch[link] * len(listed) + np.searchsorted(listed, numbers)
            device = self._graph.device
            found[edge_types] = Hidden.of(device, listed, batches, segment, keys, others, moments)
        return found

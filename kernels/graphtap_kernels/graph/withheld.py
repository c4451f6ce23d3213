"""Keeping a derived column from any request that may not see the edges that it came from.

Such a request gets a snapshot in which the column has no rows, so no operation can miss the check.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.graph import lookups, reverses
from graphtap_kernels.graph.columns import Column
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot, StandIn, commit
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

HELD_OUT = "edges that this view holds out. Call propagate on the view."
REMOVED = "edges that have since been removed. Call propagate again."
TIMED = "edges of all times, so it cannot go with time_attr. Use pre_aggregate instead."
TARGETS = (
    "edges between the ends of these links, which the batch hides. Call propagate on a view "
    "without them, or pass hide_targets=False if the model may see them."
)


class Withheld(Column):
    def __init__(self, column: Column, name: str, why: str) -> None:
        super().__init__(column.device, column.home, column.stored[:0])
        self.shape, self._message = column.shape, f"The column {name!r} was computed from {why}"

    def refuse(self, *_: Any) -> NoReturn:
        raise InvalidInput(self._message)

    take = read = whole = refuse  # type: ignore[assignment]


def visible_ids(topology: Topology, edge_type: EdgeType) -> IdSet:
    def flag() -> IdSet:
        ids = topology.visible_edges(edge_type)
        flags = np.zeros(topology.edges[edge_type].size, bool)
        flags[slice(None) if ids is None else ids] = True
        return IdSet.flagged(flags)

    return topology.index(("visible ids", edge_type), flag)


def _why_unseen(topology: Topology, derivation: Derivation) -> str | None:
    if derivation.meets(topology.removed):
        return REMOVED
    is_view, read = topology is not topology.whole, derivation.edges.items()
    if is_view and not all(ids.is_within(visible_ids(topology, t)) for t, ids in read):
        return HELD_OUT
    return None


def _derived(graph: Snapshot) -> list[tuple[str, str, Derivation]]:
    return [(t, *each) for t in graph.schema.nodes for each in graph.columns[t].derived.items()]


def _withholding(graph: Snapshot, why: Callable[[Derivation], str | None]) -> Snapshot | None:
    """None if there is nothing to withhold."""
    tables: dict[Any, Any] = {}
    for node_type, name, derivation in graph.remember("derived", _derived, graph):
        table = tables.get(node_type, graph.columns[node_type])
        if not isinstance(table.data[name], Withheld) and (reason := why(derivation)):
            data = table.data | {name: Withheld(table.data[name], name, reason)}
            tables[node_type] = table._replace(data=data)
    return commit(graph, StandIn(tables)) if tables else None


def stale_columns(graph: Snapshot) -> list[str]:
    """Those that were computed from edges which it does not have."""
    return [name for _, name, own in _derived(graph) if _why_unseen(graph.topology, own)]


def _readable(graph: Snapshot, is_timed: bool) -> Snapshot | None:
    return _withholding(graph, lambda own: TIMED if is_timed else _why_unseen(graph.topology, own))


def readable(graph: Snapshot, is_timed: bool = False) -> Snapshot:
    """The graph or view, as a request with or without a time limit may read it."""
    return graph.remember(("readable", is_timed), _readable, graph, is_timed) or graph


def refuse_withheld(graph: Snapshot, *names: str | None) -> None:
    """For the columns that shards read by themselves."""
    for node_type, name, _ in graph.remember("derived", _derived, graph):
        if name in names and isinstance(column := graph.column(node_type, name), Withheld):
            column.refuse()


def _first_edges(topology: Topology, kind: EdgeType, src: HostArray, dst: HostArray) -> HostArray:
    device = topology.device
    found = lookups.edge_ids(topology, kind, device.upload(src), device.upload(dst))
    return device.download(device.compute(found))


def _joins(graph: Snapshot, kind: EdgeType, read: IdSet, src: HostArray, dst: HostArray) -> bool:
    """Whether an edge that was read runs from a source to its destination. All such are visible."""
    first = _first_edges(graph.topology, kind, src, dst)
    if read.has(first[first >= 0]).any():
        return True
    if not (is_open := (first >= 0) & (first < read.first + 8 * len(read.bits))).any():
        return False

    def without_the_rest() -> Topology:  # A parallel edge may have been read, and not the first.
        return graph.topology.whole.without({kind: read.others(graph.schema.count(kind))})

    topology = graph.remember(("as read", kind, id(read)), without_the_rest)
    return bool((_first_edges(topology, kind, src[is_open], dst[is_open]) >= 0).any())


def hiding_links(graph: Snapshot, kind: EdgeType, src: HostArray, dst: HostArray) -> Snapshot:
    """A `readable` graph, as a batch that hides these links may read it."""
    if kind.src != kind.dst or not graph.remember("derived", _derived, graph):
        return graph
    ends = np.append(src, dst).astype(np.int64), np.append(dst, src).astype(np.int64)
    family = reverses.family(graph, kind)

    def why(derivation: Derivation) -> str | None:
        read = derivation.edges.items()
        return TARGETS if any(t in family and _joins(graph, t, i, *ends) for t, i in read) else None

    return _withholding(graph, why) or graph

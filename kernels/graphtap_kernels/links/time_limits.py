"""Views of a graph's past.

An edge stays if its own time and those of both its ends, whichever exist, are before the limit.
Either end is the neighbour in some direction, and an edge cannot be older than its ends.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from graphtap_kernels.graph import times
from graphtap_kernels.graph.schema import EdgeType, Owner
from graphtap_kernels.graph.snapshot import Snapshot, TimeLimit
from graphtap_kernels.graph.time_units import checked_limit
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.temporal import limit_keys, refuse_undated, static_types


def time_limit(
    graph: Snapshot, column: str, given: HostArray, are_dates: bool, static: Sequence[str]
) -> TimeLimit:
    when = checked_limit(graph, column, given, are_dates, times.columns_of(graph, column).holders)
    refuse_undated(graph, column, graph.schema.edges, static_types(graph, column, static))
    return column, int(limit_keys(graph, column, when)[0])


def earliest(limits: Iterable[TimeLimit]) -> tuple[TimeLimit, ...]:
    """One for each column."""
    return tuple(sorted(dict(sorted(limits, reverse=True)).items()))


def _late(graph: Snapshot, owner: Owner) -> Iterator[HostArray]:
    """The ids whose own times are too late."""
    for column, limit in graph.time_limits:
        if graph.has(owner, column):
            times.check(graph, owner, column)
            for values, id_at in graph.live_values(owner, column):
                stopping.check()
                keys = times.keys(times.checked(column, values), times.are_floats(graph, column))
                yield id_at(np.flatnonzero(keys >= limit))


def late_nodes(graph: Snapshot, node_type: str) -> HostArray:
    """A flag for each node; none, if the snapshot has no `time_limits`."""
    is_late = np.zeros(graph.schema.nodes[node_type] if graph.time_limits else 0, bool)
    for ids in _late(graph, node_type):
        is_late[ids] = True
    return is_late


def exist(graph: Snapshot, node_type: str, nodes: HostArray) -> HostArray:
    """Whether each is neither removed nor later than the view's time."""
    found = ~graph.topology.removed(node_type).has(nodes)
    if graph.time_limits:
        found &= ~graph.remember(("late", node_type), late_nodes, graph, node_type)[nodes]
    return found


def existing_nodes(graph: Snapshot, node_type: str) -> HostArray | None:
    """Those that `exist`, unless they are all."""

    def find() -> HostArray | None:
        flags = exist(graph, node_type, np.arange(graph.schema.nodes[node_type]))
        return None if flags.all() else np.flatnonzero(flags)

    may_lack_any = graph.time_limits or graph.topology.removed(node_type).size
    return graph.remember(("existing", node_type), find) if may_lack_any else None


def late_edges(graph: Snapshot, edge_types: Iterable[EdgeType]) -> dict[EdgeType, HostArray]:
    """Those that the snapshot's `time_limits` rule out. An id may come more than once."""
    schema, found = graph.schema, dict[EdgeType, HostArray]()
    is_late = {node_type: late_nodes(graph, node_type) for node_type in schema.nodes}
    with_late_nodes = {node_type for node_type, flags in is_late.items() if flags.any()}
    for origin in dict.fromkeys(map(schema.origin, edge_types)):
        parts = [np.zeros(0, np.int64), *_late(graph, origin)]
        if with_late_nodes.intersection(origin[::2]):
            for _, *on_device in graph.topology.whole.entries(origin):
                dst, src, ids = map(graph.device.download, on_device)
                parts.append(ids[is_late[origin.src][src] | is_late[origin.dst][dst]])
        if len(ids := np.concatenate(parts)):
            found |= dict.fromkeys(schema.sharing_ids(origin), ids)
    return found

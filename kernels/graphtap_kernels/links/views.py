"""Views: a graph without some edges and their reverses, with the same edge ids."""

from collections.abc import Iterable

import numpy as np

from graphtap_kernels.graph import reverses
from graphtap_kernels.graph.lookups import visible_edges
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import HoldOut, LimitTime, Snapshot, TimeLimit, commit
from graphtap_kernels.links.time_limits import late_edges
from graphtap_kernels.links.twins import twins_of
from graphtap_kernels.runtime.portable import HostArray


def with_reverses(graph: Snapshot, excluded: dict[EdgeType, HostArray]) -> HoldOut:
    found: dict[EdgeType, list[HostArray]] = {}
    for edge_type, ids in excluded.items():
        reverses.check_settled(graph, edge_type)
        ids = ids[~graph.topology.removed(edge_type).has(ids)]
        if reverses.is_own_reverse(graph, edge_type):
            ids = np.append(ids, twins_of(graph, edge_type, ids, edge_type))
        held: dict[EdgeType, HostArray] = {}
        for other, via in reverses.family(graph, edge_type).items():
            held[other] = held.get(via, ids)
            if graph.schema.origin(other) != graph.schema.origin(via):
                held[other] = twins_of(graph, via, held[via], other)
            found.setdefault(other, []).append(held[other])
    return HoldOut({edge_type: np.concatenate(ids) for edge_type, ids in found.items()})


def make_view(
    graph: Snapshot, excluded: dict[EdgeType, HostArray], limits: tuple[TimeLimit, ...]
) -> Snapshot:
    held = dict(with_reverses(graph, excluded).edges)
    if limits:
        graph = commit(graph, LimitTime(limits))
        for edge_type, ids in late_edges(graph, graph.schema.edges).items():
            held[edge_type] = np.append(held[edge_type], ids) if edge_type in held else ids
    return commit(graph, HoldOut(held))


def held_twins(view: Snapshot, excluded: Iterable[EdgeType]) -> dict[EdgeType, HostArray]:
    """What a view holds out in the user's own reverses of these types, but not for its time."""
    found, origin = {}, view.schema.origin
    for edge_type in excluded:
        for other in map(origin, reverses.family(view, edge_type)):
            if other != origin(edge_type) or reverses.is_own_reverse(view, other):
                is_held = np.zeros(view.schema.count(other), bool)
                is_held[visible_edges(view.topology.whole, other)] = True
                is_held[visible_edges(view.topology, other)] = False
                for late in late_edges(view, [other]).values():
                    is_held[late] = False
                found[other] = np.flatnonzero(is_held)
    return found

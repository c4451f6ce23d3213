"""Views: a graph without some edges and their reverses, with the same edge ids."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of, pieces, places_in
from graphtap_kernels.graph import reverses
from graphtap_kernels.graph.lookups import visible_edges
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import HoldOut, Snapshot, TimeLimit, commit
from graphtap_kernels.links.key_sets import KeySet
from graphtap_kernels.links.time_limits import late_edges
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


def _pair_keys(graph: Snapshot, src: HostArray, dst: HostArray, unordered: bool) -> HostArray:
    if unordered:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    return np.asarray(src.astype(np.int64) * max(graph.schema.nodes.values()) + dst)


def _among(
    graph: Snapshot, edge_type: EdgeType, ends: list[HostArray], unordered: bool, wanted: HostArray
) -> tuple[HostArray, HostArray]:
    """The edges whose pairs have one of some sorted keys, and their keys."""
    known, found = KeySet(wanted), [np.zeros(0, np.int64)]
    for piece in pieces(len(ends[0])):
        keys = _pair_keys(graph, ends[0][piece], ends[1][piece], unordered)
        found.append(known.places_in(keys) + piece.start)
    ids = np.concatenate(found)
    ids = ids[~graph.topology.removed(edge_type).has(ids)]
    return ids, _pair_keys(graph, ends[0][ids], ends[1][ids], unordered)


def _numbered(rows: HostArray) -> HostArray:
    """Equal numbers for rows of equal bytes."""
    stopping.check()
    if rows.dtype != np.int64 or rows.ndim > 1:
        rows = rows.reshape(len(rows), -1).view(f"V{rows[0].nbytes}").ravel()
    return np.unique(rows, return_inverse=True)[1]


def _twins(graph: Snapshot, edge_type: EdgeType, ids: HostArray, reverse: EdgeType) -> HostArray:
    """The edges of a user's own reverse that stand for the edges `ids`.

    Of parallel edges only those may go, or the gap would show that one is held out. They are told
    apart by the columns on which the two types agree, such as their times, and then by order.
    """
    sets = graph.columns[edge_type], graph.columns[reverse]
    unordered = any(graph.schema.edges[t].undirected for t in (edge_type, reverse))
    ends = {
        t: list(map(graph.device.download, graph.topology.ends(t))) for t in {edge_type, reverse}
    }
    wanted = np.sort(_pair_keys(graph, ends[edge_type][0][ids], ends[edge_type][1][ids], unordered))
    ours, our_keys = _among(graph, edge_type, ends[edge_type], unordered, wanted)
    theirs, their_keys = _among(graph, reverse, ends[reverse][::-1], unordered, wanted)
    is_held, cut = np.isin(ours, ids, kind="table"), len(ours)
    groups = pairs = _numbered(np.concatenate([our_keys, their_keys]))
    unmatched = set(sets[1].data)

    def are_mixed() -> bool:
        """Whether a held-out edge is still like one that stays."""
        return bool(np.isin(groups[:cut][is_held], groups[:cut][~is_held]).any())

    for name in sorted(sets[0].data.keys() & sets[1].data.keys()):
        columns = [table.data[name].on_host() for table in sets]
        if columns[0].shape[1:] == columns[1].shape[1:] and columns[0].size and are_mixed():
            values = np.concatenate([columns[0][ours], columns[1][theirs].astype(columns[0].dtype)])
            finer = _numbered(groups * len(groups) + _numbered(values))
            if np.isin(finer[cut:], finer[:cut]).sum() * 2 > len(theirs):
                groups, unmatched = finer, unmatched - {name}
    is_shared = (np.bincount(groups[cut:], minlength=len(groups)) > 1)[groups[:cut]]
    if unmatched and np.isin(groups[:cut][is_held & is_shared], groups[:cut][~is_held]).any():
        raise InvalidInput(
            f"Only some of the parallel edges of {edge_type} are held out, and nothing says which "
            f"edges of {reverse} are theirs, so a held-out {min(unmatched)!r} could show. Give "
            "both a column on which they agree, such as a time or an id, or use add_reverse."
        )

    sizes, their_sizes, kept = (
        np.bincount(each, minlength=len(groups))
        for each in (groups[:cut], groups[cut:], groups[:cut][~is_held])
    )
    stopping.check()
    order = np.argsort(groups[cut:], kind="stable")
    group, place = groups[cut:][order], places_in(offsets_of(their_sizes))
    # Where a group's two sides differ in number, as many stay as have a reason to.
    goes = (place >= kept[group]) & (kept[group] < sizes[group])
    even = (sizes == their_sizes)[group]
    stopping.check()
    held_in_order = is_held[np.argsort(groups[:cut], kind="stable")]
    goes[even] = held_in_order[(offsets_of(sizes)[group] + place)[even]]
    goes |= ~np.isin(pairs[cut:][order], pairs[:cut][~is_held])
    return theirs[order[goes]]


def with_reverses(graph: Snapshot, excluded: dict[EdgeType, HostArray]) -> HoldOut:
    found: dict[EdgeType, list[HostArray]] = {}
    for edge_type, ids in excluded.items():
        reverses.check_settled(graph, edge_type)
        ids = ids[~graph.topology.removed(edge_type).has(ids)]
        if reverses.is_own_reverse(graph, edge_type):
            ids = np.append(ids, _twins(graph, edge_type, ids, edge_type))
        held: dict[EdgeType, HostArray] = {}
        for other, via in reverses.family(graph, edge_type).items():
            held[other] = held.get(via, ids)
            if graph.schema.origin(other) != graph.schema.origin(via):
                held[other] = _twins(graph, via, held[via], other)
            found.setdefault(other, []).append(held[other])
    return HoldOut({edge_type: np.concatenate(ids) for edge_type, ids in found.items()})


def _with_timeless_reverses(view: Snapshot) -> list[EdgeType]:
    """The types whose own times stand for those of a user's reverse, which was named as static."""
    return [
        edge_type
        for column, _ in view.time_limits
        for edge_type in view.schema.edges
        if view.has(edge_type, column) and view.schema.origin(edge_type) == edge_type
        if not all(view.has(other, column) for other in reverses.family(view, edge_type))
    ]


def make_view(
    graph: Snapshot, excluded: dict[EdgeType, HostArray], limits: tuple[TimeLimit, ...]
) -> Snapshot:
    held = dict(with_reverses(graph, excluded).edges)
    if limits:
        graph = replace(graph, time_limits=limits)
        late = late_edges(graph, graph.schema.edges)
        twins = with_reverses(
            graph, {t: late[t] for t in _with_timeless_reverses(graph) if t in late}
        )
        for edge_type, ids in [*late.items(), *twins.edges.items()]:
            held[edge_type] = np.append(held[edge_type], ids) if edge_type in held else ids
    return commit(graph, HoldOut(held))


def held_twins(view: Snapshot, excluded: Iterable[EdgeType]) -> dict[EdgeType, HostArray]:
    """What a view holds out in the user's own reverses of these types, and of those that give
    them their times; but not for its own time.
    """
    found, origin = {}, view.schema.origin
    for edge_type in dict.fromkeys([*excluded, *_with_timeless_reverses(view)]):
        for other in map(origin, reverses.family(view, edge_type)):
            if other != origin(edge_type) or reverses.is_own_reverse(view, other):
                is_held = np.zeros(view.schema.count(other), bool)
                is_held[visible_edges(view.topology.whole, other)] = True
                is_held[visible_edges(view.topology, other)] = False
                for late in late_edges(view, [other]).values():
                    is_held[late] = False
                found[other] = np.flatnonzero(is_held)
    return found

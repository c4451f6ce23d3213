"""Matching edges with their twins: the edges that stand for them in a user's own reverse."""

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of, pieces, places_in
from graphtap_kernels.graph import times
from graphtap_kernels.graph.lookups import visible_edges
from graphtap_kernels.graph.reverses import PROBES
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links.key_sets import KeySet
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

MAX_MISTIMED_SHARE = 0.05  # Where each type lacks some of the other's edges, a few are mismatched.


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


def _in_pairs_of(
    graph: Snapshot, edge_type: EdgeType, ids: HostArray, reverse: EdgeType
) -> tuple[HostArray, ...]:
    """In each type, the edges between the ends of the edges `ids`, and their pairs' keys."""
    unordered = any(graph.schema.edges[t].undirected for t in (edge_type, reverse))
    ends = {
        t: list(map(graph.device.download, graph.topology.ends(t))) for t in {edge_type, reverse}
    }
    wanted = np.sort(_pair_keys(graph, ends[edge_type][0][ids], ends[edge_type][1][ids], unordered))
    ours = _among(graph, edge_type, ends[edge_type], unordered, wanted)
    return *ours, *_among(graph, reverse, ends[reverse][::-1], unordered, wanted)


def _numbered(rows: HostArray) -> HostArray:
    """Equal numbers for rows of equal bytes."""
    stopping.check()
    if rows.dtype != np.int64 or rows.ndim > 1:
        rows = rows.reshape(len(rows), -1).view(f"V{rows[0].nbytes}").ravel()
    return np.unique(rows, return_inverse=True)[1]


def twins_of(graph: Snapshot, edge_type: EdgeType, ids: HostArray, reverse: EdgeType) -> HostArray:
    """The edges of a user's own reverse that stand for the edges `ids`.

    Of parallel edges only those may go, or the gap would show that one is held out. They are told
    apart by the columns on which the two types agree, such as their times, and then by order.
    """
    sets = graph.columns[edge_type], graph.columns[reverse]
    ours, our_keys, theirs, their_keys = _in_pairs_of(graph, edge_type, ids, reverse)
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


def _paired_times(
    graph: Snapshot, edge_type: EdgeType, reverse: EdgeType, column: str
) -> list[HostArray]:
    """Of some edges and of their twins, from pairs that have equally many of each."""
    live = visible_edges(graph.topology.whole, edge_type)
    found = _in_pairs_of(graph, edge_type, live[:: len(live) // PROBES + 1], reverse)
    pairs = np.split(
        np.unique(np.concatenate(found[1::2]), return_inverse=True)[1], [len(found[0])]
    )
    sizes = [np.bincount(own, minlength=len(found[0]) + len(found[2])) for own in pairs]
    paired = []
    for owner, ids, own in zip((edge_type, reverse), found[::2], pairs, strict=True):
        is_even = sizes[0][own] == sizes[1][own]
        moments = times.of(graph, owner, column, ids[is_even])
        paired.append(moments[np.lexsort([moments, own[is_even]])])
    return paired


def check_times(
    graph: Snapshot, edge_type: EdgeType, reverse: EdgeType, column: str, may_show: bool
) -> None:
    """A twin is hidden for having its link's time, so refuse a reverse that keeps other times.

    Later ones do no harm, unless a link `may_show` by seeing its own moment.
    """

    def check() -> None:
        ours, theirs = _paired_times(graph, edge_type, reverse, column)
        as_floats = times.are_floats(graph, column)
        limits = times.keys(ours if may_show else times.as_stored(graph, column, ours), as_floats)
        shows = (np.not_equal if may_show else np.less)(times.keys(theirs, as_floats), limits)
        if shows.sum() > MAX_MISTIMED_SHARE * len(shows):
            raise InvalidInput(
                f"An edge of {edge_type} has the time {ours[shows][0]} and its reverse in "
                f"{reverse} has {theirs[shows][0]}; {shows.mean():.0%} differ so. Links would see "
                f"themselves. Give both types the same {column!r} in one dtype, or use add_reverse."
                f" If they are unrelated, load with reverse_of={ {str(reverse): None} }."
            )

    lineages = [graph.column(t, column).lineage for t in (edge_type, reverse)]
    key = "twins' times", edge_type, reverse, may_show, *map(id, lineages)
    graph.topology.whole.survey.index(key, check, also_from=lineages)

"""Matching edges with their twins: the edges that stand for them in a user's own reverse."""

from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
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


class _Edges(NamedTuple):
    """Some edges of one type."""

    ids: HostArray  # Rising.
    pairs: HostArray  # A key for each one's two ends.

    def at(self, places: HostArray) -> "_Edges":
        return _Edges(self.ids[places], self.pairs[places])


class _Side(NamedTuple):
    """A type or its reverse, keyed so that twins have equal pairs."""

    ends: list[HostArray]
    removed: IdSet
    width: int
    unordered: bool

    def pairs_of(self, ids: HostArray | slice) -> HostArray:
        src, dst = (each[ids] for each in self.ends)
        if self.unordered:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        return np.asarray(src.astype(np.int64) * self.width + dst)

    def edges(self, ids: HostArray) -> _Edges:
        return _Edges(ids, self.pairs_of(ids))

    def among(self, wanted: KeySet, skipped: HostArray | None = None) -> _Edges:
        """The edges that have one of these pairs, but for those that are flagged as `skipped`."""
        found = [np.zeros(0, np.int64)]
        for piece in pieces(len(self.ends[0])):
            pairs = self.pairs_of(piece)
            if skipped is not None:
                pairs |= -skipped[piece].view(np.int8)  # No pair is -1.
            found.append(wanted.places_in(pairs) + piece.start)
        ids = np.concatenate(found)
        return self.edges(ids[~self.removed.has(ids)] if self.removed.size else ids)


def _sides(graph: Snapshot, edge_type: EdgeType, reverse: EdgeType) -> tuple[_Side, _Side]:
    topology, both = graph.topology, {edge_type, reverse}
    ends = {t: list(map(graph.device.download, topology.ends(t))) for t in both}
    keying = max(graph.schema.nodes.values()), any(graph.schema.edges[t].undirected for t in both)
    return (
        _Side(ends[edge_type], topology.removed(edge_type), *keying),
        _Side(ends[reverse][::-1], topology.removed(reverse), *keying),
    )


def _distinct(keys: HostArray) -> HostArray:
    """Rising. `np.unique` goes by a hash table, which is many times slower for so many."""
    keys = np.sort(keys)
    return np.asarray(keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]])


def _numbered(rows: HostArray) -> HostArray:
    """Equal numbers for rows of equal bytes."""
    stopping.check()
    if rows.dtype != np.int64 or rows.ndim > 1:
        rows = rows.reshape(len(rows), -1).view(f"V{rows[0].nbytes}").ravel()
    return np.unique(rows, return_inverse=True)[1]


def twins_of(graph: Snapshot, edge_type: EdgeType, ids: HostArray, reverse: EdgeType) -> HostArray:
    """The edges of a user's own reverse that stand for the edges `ids`, none of which is removed.

    Between two nodes that keep no edge, they are all. Only the other pairs need sorting out,
    unless the two types share a column: every edge has a say in whether they agree on it.
    """
    our_side, their_side = _sides(graph, edge_type, reverse)
    is_held = np.zeros(graph.schema.count(edge_type), bool)
    is_held[ids] = True
    held = our_side.edges(np.flatnonzero(is_held))
    wanted = KeySet(_distinct(held.pairs))
    theirs, staying = their_side.among(wanted), our_side.among(wanted, skipped=is_held)
    if not len(staying.ids):
        return theirs.ids
    shared = graph.columns[edge_type].data.keys() & graph.columns[reverse].data.keys()
    doubtful = wanted if shared else KeySet(_distinct(staying.pairs))
    ours = our_side.edges(np.sort(np.append(staying.ids, held.ids[doubtful.places_in(held.pairs)])))
    places = doubtful.places_in(theirs.pairs)
    matched = _matched(graph, edge_type, reverse, ours, is_held[ours.ids], theirs.at(places))
    return np.append(np.delete(theirs.ids, places), matched)


def _matched(
    graph: Snapshot,
    edge_type: EdgeType,
    reverse: EdgeType,
    our_edges: _Edges,
    is_held: HostArray,
    their_edges: _Edges,
) -> HostArray:
    """Of parallel edges only the twins may go, or the gap would show that one is held out.

    They are told apart by the columns on which the two types agree, such as their times, and then
    by order.
    """
    sets = graph.columns[edge_type], graph.columns[reverse]
    (ours, our_keys), (theirs, their_keys), cut = our_edges, their_edges, len(our_edges.ids)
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
    sides = _sides(graph, edge_type, reverse)
    probed = KeySet(_distinct(sides[0].pairs_of(live[:: len(live) // PROBES + 1])))
    ours, theirs = (side.among(probed) for side in sides)
    numbers = _numbered(np.append(ours.pairs, theirs.pairs))
    pairs = np.split(numbers, [len(ours.ids)])
    sizes = [np.bincount(own, minlength=len(numbers)) for own in pairs]
    paired = []
    for owner, ids, own in zip((edge_type, reverse), (ours.ids, theirs.ids), pairs, strict=True):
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

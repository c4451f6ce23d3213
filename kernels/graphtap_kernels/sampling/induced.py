"""The edges among sets of nodes, at the cost of each row or of its set, whichever is less.

Most rows are scanned for the set's members. In a row that is far longer than its set, each member
is searched for instead. Either way the edges come in the row's own order.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import flagged, joined, pack, pieces, total_of
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_in_order, next_run, number_rows, segment_of
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.node_sets import (
    WORDS_PER_NODE,
    NodeSets,
    position_of,
    sets_of,
    word_of,
)
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import EdgeBudget, Picks, Rows
from graphtap_kernels.sampling.visible import Visible

SCANS_PER_SEARCH = 64  # A search takes as long as a scan of this many entries.
MIN_SEARCHED = 4096  # A shorter row is not worth an index.
ROWS_AHEAD = 8


class _Hits(NamedTuple):
    offsets: Array  # By row.
    entries: Array
    positions: Array  # Of each neighbour in its batch.

    def rows(self, device: Device) -> Array:
        rows = device.empty(len(self.entries), np.int64)
        number_rows(device, self.offsets, rows)
        return rows

    def at(self, device: Device, index: Array, offsets: Array) -> "_Hits":
        return _Hits(
            offsets, take(device, self.entries, index), take(device, self.positions, index)
        )


def _merged(device: Device, one: _Hits, other: _Hits) -> _Hits:
    """No row has hits in both."""
    rows = joined(device, [one.rows(device), other.rows(device)], np.dtype(np.int64))
    both = (joined(device, pair, pair[0].dtype) for pair in zip(one[1:], other[1:], strict=True))
    offsets, order = device.group(rows, len(one.offsets) - 1)
    return _Hits(offsets, *(take(device, each, order) for each in both))


@kernel
def choose_ways(
    start: int, stop: int, degrees: Array, sets: Array, cuts: Array, scans: Array, searches: Array
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        degree = i64(degrees[u64(row)])
        size = cuts[u64(sets[u64(row)] + 1)] - cuts[u64(sets[u64(row)])]
        is_hub = i64(degree >= max(MIN_SEARCHED, SCANS_PER_SEARCH * size))
        scans[u64(row)] = degree * (1 - is_hub) * i64(size > 0)
        searches[u64(row)] = size * is_hub


@kernel
def scan_for_members(
    start: int,
    stop: int,
    neighbors: Array,
    begins: Array,
    places: Array,
    sets: Array,
    cuts: Array,
    masks: Array,
    marks: Array,
    buckets: Array,
    slots: Array,
    members: Array,
    skipped: int,
    grain: int,
    entries: Array,
    positions: Array,
    counts: Array,
    earlier: Array,
) -> None:
    """The rows lie end to end at `places`, and what follows the `skipped` is cut into tiles. A tile
    lists its hits at its own start, and notes how many came `earlier` than each row that it begins.
    """
    row = 0
    for tile in range(start + first_row(), stop, row_step()):
        out = tile * grain
        at = skipped + out
        last = skipped + min(out + grain, i64(len(entries)))
        while at < last:
            row = row + 1 if places[u64(row + 1)] == at else row
            row = segment_of(places, at, row)
            soon = u64(min(row + ROWS_AHEAD, i64(len(begins)) - 1))
            for ahead in range(0, min(places[soon + u64(1)] - places[soon] + 15, 256), 16):
                prefetch(neighbors, begins[soon] + ahead)
            if at == places[u64(row)]:
                earlier[u64(row)] = out - tile * grain
            first = WORDS_PER_NODE * cuts[u64(sets[u64(row)])]
            mask = masks[u64(sets[u64(row)])]
            shift = begins[u64(row)] - places[u64(row)]
            end = min(places[u64(row + 1)], last)
            marked = out
            for entry in range(at + shift, end + shift):  # A branch would be mispredicted.
                node = i64(neighbors[u64(entry)])
                entries[u64(marked)] = entry
                marked += (marks[u64(first + word_of(node, mask))] >> (node & 63)) & 1
            for i in range(out, marked):
                found = entries[u64(i)]
                node = i64(neighbors[u64(found)])
                word = first + word_of(node, mask)
                position = position_of(node, word, marks, buckets, slots, members)
                if position >= 0:
                    entries[u64(out)] = found
                    positions[u64(out)] = position
                    out += 1
            at = end
        counts[tile] = out - tile * grain


@kernel
def count_hits_before(
    start: int, stop: int, places: Array, earlier: Array, grain: int, tiles: Array, offsets: Array
) -> None:
    """An empty row begins where the next one with any entries does."""
    total = places[len(places) - 1]
    for row in range(start + first_row(), stop, row_step()):
        place = places[u64(row)]
        if place == total:
            offsets[u64(row)] = tiles[len(tiles) - 1]
        else:
            before = earlier[u64(segment_of(places, place, row))]
            offsets[u64(row)] = tiles[u64(place) // u64(grain)] + before


def _scan(
    rows: Rows, sets: Array, nodes: NodeSets, places: Array, total: int, budget: EdgeBudget
) -> _Hits:
    """Slab after slab, so that memory follows the hits."""
    device, grain, dtypes = rows.device, rows.device.grain, [rows.begins.dtype, np.dtype(np.int32)]
    room = [device.empty(min(total, device.slab_items), dtype) for dtype in dtypes]
    counts, earlier = device.empty(-(-total // grain), np.int64), device.empty(len(sets), np.int32)
    table = nodes.cuts, nodes.masks, nodes.marks, nodes.buckets, nodes.slots, nodes.members
    arguments, found = (rows.adjacency.neighbors, rows.begins, places, sets, *table), []
    for slab in pieces(total, device.slab_items):
        starts = device.upload(np.arange(0, size := slab.stop - slab.start, grain))
        hits, own = [each[:size] for each in room], counts[slab.start // grain :][: len(starts)]
        written = *hits, own, earlier
        device.launch(
            scan_for_members, len(own), *arguments, slab.start, grain, *written, cost=grain
        )
        tiles = device.prefix_sum(own)
        budget.check(count := total_of(device, tiles))
        budget = budget.less(count)
        found.append([pack(device, each, starts, tiles, count) for each in hits])
    offsets, tiles = device.empty(len(places), np.int64), device.prefix_sum(counts)
    device.launch(count_hits_before, len(places), places, earlier, grain, tiles, offsets, cost=3)
    return _Hits(offsets, *(joined(device, [own[i] for own in found], dtypes[i]) for i in range(2)))


@kernel
def search_for_members(
    start: int,
    stop: int,
    searches: Array,
    sets: Array,
    cuts: Array,
    members: Array,
    neighbors: Array,
    order: Array,
    nothing: Array,
    whole_begins: Array,
    whole_degrees: Array,
    begins: Array,
    degrees: Array,
    found: Array,
    counts: Array,
) -> None:
    """For each search, in `found`: where in `order` its edges begin, and its member's position."""
    row = 0
    for i in range(start + first_row(), stop, row_step()):
        row = segment_of(searches, i, row)
        member = cuts[sets[row]] + i - searches[row]
        node = i64(members[member, 0])
        end = i64(whole_begins[row]) + whole_degrees[row]
        low = first_in_order(neighbors, order, whole_begins[row], end, node - 1)
        high = low
        if low < end and neighbors[low + order[low]] == node:
            high = first_in_order(neighbors, order, low, end, node)
            # Time may have narrowed the row.
            low = first_in_order(nothing, order, low, high, begins[row] - 1)
            high = first_in_order(nothing, order, low, high, begins[row] + degrees[row] - 1)
        found[i, 0] = low
        found[i, 1] = members[member, 1]
        counts[i] = high - low


@kernel
def list_found(
    start: int,
    stop: int,
    offsets: Array,
    found: Array,
    order: Array,
    entries: Array,
    positions: Array,
) -> None:
    search, at = -1, start + first_row()
    while at < stop:
        search, end = next_run(offsets, at, stop, search)
        for i in range(at, end):
            place = found[search, 0] + i - offsets[search]
            entries[i] = place + order[place]
            positions[i] = found[search, 1]
        at = end - 1 + row_step()


def _search(
    visible: Visible, sets: Array, nodes: NodeSets, searches: Array, total: int, budget: EdgeBudget
) -> _Hits:
    rows, whole, device = visible.timely, visible.whole, visible.rows.device
    neighbors, order = rows.adjacency.neighbors, rows.adjacency.rows.arrays["order"]
    found, counts = device.empty((total, 2), np.int64), device.empty(total, np.int64)
    wanted = searches, sets, nodes.cuts, nodes.members
    spans = whole.begins, whole.degrees, rows.begins, rows.degrees
    arguments = *wanted, neighbors, order, neighbors[:0], *spans, found, counts
    device.launch(search_for_members, total, *arguments, cost=SCANS_PER_SEARCH)
    offsets = device.prefix_sum(counts)
    budget.check(count := total_of(device, offsets))
    entries, positions = device.empty(count, rows.begins.dtype), device.empty(count, np.int32)
    device.launch(list_found, count, offsets, found, order, entries, positions, cost=4)
    hits = _Hits(take(device, offsets, searches), entries, positions)
    return hits.at(device, device.sort_rows(hits.offsets, entries), hits.offsets)


def _pick(
    graph: Snapshot,
    plan: Plan,
    group: Group,
    frontier: Frontier,
    nodes: NodeSets,
    budget: EdgeBudget,
) -> Picks | None:
    device, visible = graph.device, Visible(graph, plan, group, frontier, ())
    visible.settle()
    rows, count = visible.timely, len(visible.rows.begins)
    if not (count and plan.among):
        return None
    sets = sets_of(device, plan.among, rows.frontier.keys, rows.frontier.batches)
    ways = [device.empty(count, rows.begins.dtype) for _ in range(2)]
    device.launch(choose_ways, count, rows.degrees, sets, nodes.cuts, *ways)
    scans, searches = map(device.prefix_sum, ways)
    scanned, searched = (int(own[0]) for own in device.fetch([scans[count:], searches[count:]]))
    if searched and not group.hidden:  # The same rows, though the index may keep them elsewhere.
        visible = Visible(graph, plan, group, frontier, ["order"])
        visible.settle()
        rows = visible.timely

    hits = _scan(rows, sets, nodes, scans, scanned, budget)
    if searched:
        left = budget.less(len(hits.entries))
        hits = _merged(device, hits, _search(visible, sets, nodes, searches, searched, left))
    if visible.holes:
        flags = visible.holes.flag_others(rows, hits.rows(device), hits.entries, budget)
        kept, ranks = flagged(device, flags)
        hits = hits.at(device, kept, take(device, ranks, hits.offsets))
    ids = take(device, rows.adjacency.edge_ids, hits.entries) if plan.edge_ids else None
    cuts = device.download(hits.offsets[visible.segments])
    return Picks(hits.offsets, cuts, hits.positions, ids, visible.segments, visible.places)


def pick(
    graph: Snapshot,
    plan: Plan,
    groups: list[Group],
    frontiers: dict[str, Frontier],
    budget: EdgeBudget,
) -> list[Picks | None]:
    """For settled frontiers. A neighbour is given as its position among its batch's nodes."""
    assert plan.among
    nodes_of, drawn = cache(partial(NodeSets, graph, plan.among)), []
    for group in groups:
        nodes = nodes_of(*group.sources)
        drawn.append(_pick(graph, plan, group, frontiers[group.node_type], nodes, budget))
        budget = budget.after(drawn[-1:])
    return drawn

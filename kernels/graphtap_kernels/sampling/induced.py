"""The edges among sets of nodes, at the cost of each row or of its set, whichever is less.

Most rows are scanned for the set's members. In a row that is far longer than its set, each member
is searched for instead. Either way the edges come in the row's own order.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import flagged, joined, pack, pieces, total_of
from graphtap_kernels.graph.schema import ID_MASK
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_in_order, next_run, segment_of
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.node_sets import (
    WORDS_PER_NODE,
    NodeSets,
    bit_of,
    member_in,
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
    rows: Array
    entries: Array
    members: Array  # Each neighbour's place in `NodeSets.keys`.

    def at(self, device: Device, index: Array) -> "_Hits":
        return _Hits(*(take(device, each, index) for each in self))


def _joined(device: Device, parts: list[_Hits]) -> _Hits:
    return _Hits(*(joined(device, own, own[0].dtype) for own in zip(*parts, strict=True)))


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
    set_bits: Array,
    marks: Array,
    keys: Array,
    buckets: Array,
    listed: Array,
    skipped: int,
    grain: int,
    rows: Array,
    entries: Array,
    members: Array,
    counts: Array,
) -> None:
    """The rows lie end to end at `places`, and those after the `skipped` are cut into tiles. Each
    tile lists its hits at its own start.
    """
    row = 0
    for tile in range(start + first_row(), stop, row_step()):
        out = tile * grain
        at = skipped + out
        last = skipped + min(out + grain, i64(len(rows)))
        while at < last:
            row = row + 1 if places[u64(row + 1)] == at else row
            row = segment_of(places, at, row)
            soon = u64(min(row + ROWS_AHEAD, i64(len(begins)) - 1))
            for ahead in range(0, min(places[soon + u64(1)] - places[soon] + 15, 256), 16):
                prefetch(neighbors, begins[soon] + ahead)
            first = WORDS_PER_NODE * cuts[u64(sets[u64(row)])]
            bits = set_bits[u64(sets[u64(row)])] & 63
            shift = begins[u64(row)] - places[u64(row)]
            end = min(places[u64(row + 1)], last)
            for entry in range(at + shift, end + shift):
                node = i64(neighbors[u64(entry)])
                word = first + word_of(node, bits)
                if (marks[u64(word)] >> bit_of(node, bits)) & 1:
                    member = member_in(word, node, keys, buckets, listed)
                    rows[u64(out)] = row
                    entries[u64(out)] = entry
                    members[u64(out)] = member
                    out += i64(member >= 0)
            at = end
        counts[tile] = out - tile * grain


def _scan(
    rows: Rows, sets: Array, nodes: NodeSets, places: Array, total: int, budget: EdgeBudget
) -> list[_Hits]:
    """Slab after slab, so that memory follows the hits."""
    device, grain, found = rows.device, rows.device.grain, []
    room = [device.empty(min(total, device.slab_items), rows.begins.dtype) for _ in _Hits._fields]
    table = nodes.cuts, nodes.bits, nodes.marks, nodes.keys, nodes.buckets, nodes.listed
    arguments = rows.adjacency.neighbors, rows.begins, places, sets, *table
    for slab in pieces(total, device.slab_items):
        starts = device.upload(np.arange(0, size := slab.stop - slab.start, grain))
        hits, counts = [each[:size] for each in room], device.empty(len(starts), np.int64)
        device.launch(
            scan_for_members, len(counts), *arguments, slab.start, grain, *hits, counts, cost=grain
        )
        tiles = device.prefix_sum(counts)
        budget.check(count := total_of(device, tiles))
        budget = budget.less(count)
        found.append(_Hits(*(pack(device, each, starts, tiles, count) for each in hits)))
    return found


@kernel
def search_for_members(
    start: int,
    stop: int,
    searches: Array,
    sets: Array,
    cuts: Array,
    keys: Array,
    listed: Array,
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
    """For each search, in `found`: its row, where in `order` its edges begin, and its member."""
    row = 0
    for i in range(start + first_row(), stop, row_step()):
        row = segment_of(searches, i, row)
        member = listed[cuts[sets[row]] + i - searches[row]]
        node = keys[member] & ID_MASK
        end = i64(whole_begins[row]) + whole_degrees[row]
        low = first_in_order(neighbors, order, whole_begins[row], end, node - 1)
        high = low
        if low < end and neighbors[low + order[low]] == node:
            high = first_in_order(neighbors, order, low, end, node)
            # Time may have narrowed the row.
            low = first_in_order(nothing, order, low, high, begins[row] - 1)
            high = first_in_order(nothing, order, low, high, begins[row] + degrees[row] - 1)
        found[i, 0] = row
        found[i, 1] = low
        found[i, 2] = member
        counts[i] = high - low


@kernel
def list_found(
    start: int,
    stop: int,
    offsets: Array,
    found: Array,
    order: Array,
    rows: Array,
    entries: Array,
    members: Array,
) -> None:
    search, at = -1, start + first_row()
    while at < stop:
        search, end = next_run(offsets, at, stop, search)
        for i in range(at, end):
            place = found[search, 1] + i - offsets[search]
            rows[i] = found[search, 0]
            entries[i] = place + order[place]
            members[i] = found[search, 2]
        at = end - 1 + row_step()


def _search(
    visible: Visible, sets: Array, nodes: NodeSets, searches: Array, total: int, budget: EdgeBudget
) -> _Hits:
    rows, whole, device = visible.timely, visible.whole, visible.rows.device
    neighbors, order = rows.adjacency.neighbors, rows.adjacency.rows.arrays["order"]
    found, counts = device.empty((total, 3), np.int64), device.empty(total, np.int64)
    wanted = searches, sets, nodes.cuts, nodes.keys, nodes.listed
    spans = whole.begins, whole.degrees, rows.begins, rows.degrees
    arguments = *wanted, neighbors, order, neighbors[:0], *spans, found, counts
    device.launch(search_for_members, total, *arguments, cost=SCANS_PER_SEARCH)
    offsets = device.prefix_sum(counts)
    budget.check(count := total_of(device, offsets))
    hits = _Hits(*(device.empty(count, rows.begins.dtype) for _ in _Hits._fields))
    device.launch(list_found, count, offsets, found, order, *hits, cost=4)
    by_row = device.sorted_offsets(hits.rows, len(rows.begins))
    return hits.at(device, device.sort_rows(by_row, hits.entries))


@kernel
def place_members(
    start: int,
    stop: int,
    rows: Array,
    members: Array,
    row_batches: Array,
    batches: Array,
    positions: Array,
) -> None:
    batch = 0
    for i in range(start + first_row(), stop, row_step()):
        batch = segment_of(row_batches, rows[u64(i)], batch)
        positions[u64(i)] = members[u64(i)] - batches[batch]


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

    found = _scan(rows, sets, nodes, scans, scanned, budget)
    if searched:
        found.append(_search(visible, sets, nodes, searches, searched, budget))
    hits = _joined(device, found or [_Hits(*[rows.begins[:0]] * 3)])
    budget.check(len(hits.rows))
    if searched and scanned:
        hits = hits.at(device, device.group(hits.rows, count)[1])
    if visible.holes:
        flags = visible.holes.flag_others(rows, hits.rows, hits.entries, budget)
        hits = hits.at(device, flagged(device, flags)[0])

    offsets = device.sorted_offsets(hits.rows, count)
    positions, batches = device.empty(len(hits.rows), np.int32), rows.frontier.batches
    arguments = hits.rows, hits.members, batches, nodes.batches, positions
    device.launch(place_members, len(positions), *arguments)
    ids = take(device, rows.adjacency.edge_ids, hits.entries) if plan.edge_ids else None
    cuts = device.download(offsets[visible.segments])
    return Picks(offsets, cuts, positions, ids, visible.segments, visible.places)


def pick(
    graph: Snapshot,
    plan: Plan,
    groups: list[Group],
    frontiers: dict[str, Frontier],
    budget: EdgeBudget,
) -> list[Picks | None]:
    """For settled frontiers. A neighbour is given as its position among its batch's nodes."""
    assert plan.among
    nodes_of, drawn = cache(partial(NodeSets, graph.device, plan.among)), []
    for group in groups:
        nodes = nodes_of(*group.sources)
        drawn.append(_pick(graph, plan, group, frontiers[group.node_type], nodes, budget))
        budget = budget.after(drawn[-1:])
    return drawn

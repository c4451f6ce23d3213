"""One fan-out for all of a node's edge types.

The node's visible rows are laid end to end in the order of their types, as one pooled row that is
only counted. The usual strategy draws places in it, and each row gets back those that fell on it.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from graphtap_kernels.arrays.gather import put, take
from graphtap_kernels.arrays.ragged import joined, subtract_items, total_of
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import first_above, move_segments, next_run, segment_of
from graphtap_kernels.runtime.portable import Array, kernel
from graphtap_kernels.sampling import labor, uniform, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import EdgeBudget, Picks, Rows, draw_counts
from graphtap_kernels.sampling.visible import Visible


@kernel
def name_rows(
    start: int,
    stop: int,
    segments: Array,
    places: Array,
    numbers: Array,
    nodes: Array,
    types: Array,
) -> None:
    segment = 0
    for row in range(start + first_row(), stop, row_step()):
        segment = segment_of(segments, row, segment)
        nodes[u64(row)] = i64(places[u64(row)]) if len(places) else row
        types[u64(row)] = numbers[segment % i64(len(numbers))]


@kernel
def share_picks(
    start: int,
    stop: int,
    nodes: Array,
    offsets: Array,
    picks: Array,
    starts: Array,
    sizes: Array,
    firsts: Array,
    counts: Array,
) -> None:
    """Which of its node's rising picks fell on each row."""
    for row in range(start + first_row(), stop, row_step()):
        end = offsets[u64(nodes[row] + 1)]
        first = first_above(picks, offsets[u64(nodes[row])], end, starts[row] - 1)
        firsts[row] = first
        counts[row] = first_above(picks, first, end, starts[row] + sizes[row] - 1) - first


@kernel
def unpool_picks(
    start: int,
    stop: int,
    offsets: Array,
    firsts: Array,
    picks: Array,
    starts: Array,
    begins: Array,
    degrees: Array,
    backwards: bool,
    entries: Array,
) -> None:
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(offsets, at, stop, row)
        for i in range(at, end):
            rank = picks[u64(firsts[row] + i - offsets[row])] - starts[row]
            entries[u64(i)] = begins[row] + (i64(degrees[row]) - 1 - rank if backwards else rank)
        at = end - 1 + row_step()


class _Pool:
    """Has a pooled row for each node of the frontier. `starts` says where each of the parts' rows
    lies in those, and `sizes` how much of it: to take the `latest`, only so many from its end.
    """

    def __init__(
        self, parts: list[Visible], frontier: Frontier, latest: int | None, budget: EdgeBudget
    ) -> None:
        self._parts, self._budget, self._is_backwards = parts, budget, latest is not None
        self._device = device = parts[0].rows.device
        ends = [*accumulate((len(part.rows.begins) for part in parts), initial=0)]
        self._spans = [slice(*each) for each in pairwise(ends)]
        self._nodes, types, self._starts = (device.empty(ends[-1], np.int64) for _ in range(3))
        for part, span in zip(parts, self._spans, strict=True):
            tables = part.segments, part.places, device.upload(part.group.numbers)
            device.launch(name_rows, len(types[span]), *tables, self._nodes[span], types[span])
        self._sizes = joined(device, [part.rows.degrees for part in parts], np.dtype(np.int64))
        if latest is not None:
            self._sizes = draw_counts(device, self._sizes, latest, False)

        cuts, order = device.group(self._nodes, len(frontier.keys))
        if len(parts) > 1:  # How types are grouped depends on what else a request asks for.
            order = take(device, order, device.sort_rows(cuts, take(device, types, order)))
        places = device.prefix_sum(take(device, self._sizes, order))
        put(device, places[:-1], order, self._starts)
        self.offsets, degrees = take(device, places, cuts), device.empty(len(cuts) - 1, np.int64)
        device.launch(subtract_items, len(degrees), self.offsets[1:], self.offsets, degrees)
        self.rows = Rows(device, frontier, parts[0].rows.adjacency, self.offsets[:-1], degrees)

    def _step_over_holes(self, part: Visible, offsets: Array, entries: Array) -> None:
        if part.holes:
            self._budget.check(count := total_of(self._device, part.holes.offsets))
            part.holes.step_over(part.rows, count, offsets, entries)

    def values(self, name: str) -> Array:
        """One of the adjacency's arrays, for every place. The cost follows the degrees."""
        device, dtype = self._device, self.rows.adjacency.rows.arrays[name].dtype
        self._budget.check(total := total_of(device, self.offsets))
        pooled = device.empty(total, dtype)
        for part, span in zip(self._parts, self._spans, strict=True):
            offsets = device.prefix_sum(self._sizes[span])
            count = total_of(device, offsets)
            entries = uniform.in_order(part.rows, offsets, count, self._is_backwards)
            self._step_over_holes(part, offsets, entries)
            own = take(device, part.rows.adjacency.rows.arrays[name], entries)
            device.launch(move_segments, count, own, offsets, self._starts[span], pooled)
        return pooled

    def indexed(self, name: str, index: Callable[[Adjacency], Adjacency]) -> Rows:
        """The rows, in what `index` makes of an adjacency that has those values as neighbours."""
        values = self.values(name)
        bare = Adjacency.of(self._device, [0], self.offsets, values, values)
        return self.rows._replace(adjacency=index(bare))

    def share_out(self, offsets: Array, picks: Array) -> list[Picks]:
        device, found = self._device, []
        picks = take(device, picks, device.sort_rows(offsets, picks))
        firsts, counts = (device.empty(len(self._nodes), np.int64) for _ in range(2))
        arguments = self._nodes, offsets, picks, self._starts, self._sizes, firsts, counts
        device.launch(share_picks, len(counts), *arguments, cost=8)
        for part, span in zip(self._parts, self._spans, strict=True):
            rows, own = part.rows, device.prefix_sum(counts[span])
            cuts = device.download(own[part.segments])
            entries = device.empty(int(cuts[-1]), rows.begins.dtype)
            pooled = own, firsts[span], picks, self._starts[span]
            written = rows.begins, rows.degrees, self._is_backwards, entries
            device.launch(unpool_picks, len(entries), *pooled, *written)
            self._step_over_holes(part, own, entries)
            found.append(part.picks(rows, own, cuts, entries))
        return found


@kernel
def invert_items(start: int, stop: int, values: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        values[u64(i)] = ~values[u64(i)]


def draw(
    graph: Snapshot, plan: Plan, groups: list[Group], frontier: Frontier, budget: EdgeBudget
) -> list[Picks | None]:
    """For the groups that lead into one settled frontier, and agree on how to draw."""
    device, (first, *_), replace = graph.device, groups, plan.options["replace"]
    takes_latest = plan.options["strategy"] == "last" and first.is_timed
    parts = [Visible(graph, plan, g, frontier, ["weights"] * first.is_weighted) for g in groups]
    for part in parts:
        part.settle()
    if not (filled := [part for part in parts if len(part.rows.begins)]):
        return [None] * len(groups)
    pool = _Pool(filled, frontier, first.fanout if takes_latest else None, budget)
    offsets = device.prefix_sum(draw_counts(device, pool.rows.degrees, first.fanout, replace))
    budget.check(total := total_of(device, offsets))

    if takes_latest:
        times = pool.values("times")
        device.launch(invert_items, len(times), times)
        ranked = device.sort_rows(pool.offsets, times)
        picks = take(device, ranked, uniform.in_order(pool.rows, offsets, total))
    elif plan.options["strategy"] == "labor":
        rows, tiles = pool.indexed("neighbors", labor.name_entries), labor.cut_long_rows(pool.rows)
        picks = labor.draw(rows, offsets, total, tiles, total_of(device, tiles))
    elif first.is_weighted:
        rows = pool.indexed("weights", lambda bare: weighted.weigh(bare, bare.neighbors))
        picks = weighted.draw(rows, 0, offsets, total, first.fanout, replace)
    else:
        picks = uniform.draw(pool.rows, 0, offsets, total, first.fanout, replace)
    drawn = iter(pool.share_out(offsets, picks))
    return [next(drawn) if len(part.rows.begins) else None for part in parts]

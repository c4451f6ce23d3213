"""Picking a hop's edges: count them for every group, wait once for the totals, then draw."""

from collections import defaultdict
from typing import NamedTuple

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling import across, bands, induced, labor, uniform, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import ALL, EdgeBudget, Picks, Rows, draw_counts, look_up
from graphtap_kernels.sampling.visible import Visible


class _Picking:
    """One group's part of a hop. `_layouts` are offsets by row, whose totals it waits for."""

    def __init__(self, graph: Snapshot, plan: Plan, group: Group, frontier: Frontier) -> None:
        self._group, self._strategy, device = group, plan.options["strategy"], graph.device
        self._given = graph, plan, frontier
        self._replace = plan.options["replace"] and group.fanout != ALL
        is_weighed, further = group.is_weighted and group.fanout != ALL, []
        reads_whole_rows = is_weighed or self._strategy == "labor"
        self._is_copied = reads_whole_rows and bool(group.hidden or group.is_timed)
        if reads_whole_rows and not self._is_copied:
            further.append("sums" if is_weighed else "names")
        elif is_weighed and len(group.numbers) > 1:
            further.append("weights")
        self._visible = visible = Visible(graph, plan, group, frontier, further)
        self._weights = visible.weights if is_weighed else None
        self.rows, self._holes, self._layouts = visible.rows, visible.holes, {}

        if self._holes:
            self._layouts["holes"] = self._holes.offsets
        if self._is_copied:
            self._copied_degrees = self.rows.degrees
            if group.is_timed:
                self._layouts["long"], self._copied_degrees = bands.long_rows(
                    self.rows, group.fanout
                )
            self._layouts["copied"] = device.prefix_sum(self._copied_degrees)
        if self._strategy == "labor":
            self._layouts["tiles"] = labor.cut_long_rows(self.rows)
        counts = draw_counts(device, self.rows.degrees, group.fanout, self._replace)
        self._layouts["drawn"] = device.prefix_sum(counts)
        self.totals = [offsets[visible.segments] for offsets in self._layouts.values()]

    def draw(self, totals: list[HostArray], budget: EdgeBudget) -> Picks:
        rows = self.rows.settled()
        sizes = {name: int(each[-1]) for name, each in zip(self._layouts, totals, strict=True)}
        offsets = self._layouts["drawn"][: len(rows.begins) + 1]
        budget.check(max(size for name, size in sizes.items() if name != "tiles"))
        if self._is_copied:
            copy, copied = self._copy(rows, sizes)
            entries = take(rows.device, copied, self._draw(copy, offsets, sizes))
        else:
            entries = self._draw(rows, offsets, sizes)
            if self._holes:
                self._holes.step_over(rows, sizes["holes"], offsets, entries)
        if sizes.get("long"):
            self._draw_long(rows, offsets, sizes, entries)
        return self._visible.picks(rows, offsets, totals[-1], entries)

    def _copy(self, rows: Rows, sizes: dict[str, int]) -> tuple[Rows, Array]:
        """Into an adjacency of their own, for what no stored index can express; and its entries."""
        device, count = rows.device, len(rows.begins)
        whole = self._layouts["copied"][: count + 1]
        copied = uniform.in_order(rows, whole, sizes["copied"])
        if self._holes:
            self._holes.step_over(rows, sizes["holes"], whole, copied)
        numbers = self._group.numbers.tolist()
        copy = Adjacency.of(device, numbers, whole, *look_up(rows, copied, True))
        if self._weights:
            copy = weighted.weigh_copy(copy, rows.adjacency, copied, self._weights)
        else:
            copy = labor.name_entries(copy)
        spans = whole[:-1].astype(rows.begins.dtype), self._copied_degrees[:count]
        return Rows(device, rows.frontier, copy, *spans), copied

    def _options(self, offsets: Array, sizes: dict[str, int]) -> tuple[int, Array, int, int, bool]:
        return self._visible.salt, offsets, sizes["drawn"], self._group.fanout, self._replace

    def _draw(self, rows: Rows, offsets: Array, sizes: dict[str, int]) -> Array:
        group, total = self._group, sizes["drawn"]
        if self._strategy == "last" and group.is_timed:
            return uniform.in_order(rows, offsets, total, backwards=True)
        if group.fanout == ALL:
            return uniform.in_order(rows, offsets, total)
        if self._strategy == "labor":
            tiles = self._layouts["tiles"][: len(offsets)]
            return labor.draw(rows, offsets, total, tiles, sizes["tiles"])
        return (weighted if self._weights else uniform).draw(rows, *self._options(offsets, sizes))

    def _draw_long(self, rows: Rows, offsets: Array, sizes: dict[str, int], entries: Array) -> None:
        """The rows whose copies only kept their places. Their index is built when one is met."""
        graph, plan, frontier = self._given
        banded = Visible(graph, plan, self._group._replace(hidden=None), frontier, ["bands"])
        holes = self._holes.listed(rows, sizes["holes"]) if self._holes else None
        long, indexed = (self._layouts["long"], sizes["long"]), (banded.whole, banded.timely)
        bands.draw(rows, long, indexed, holes, self._options(offsets, sizes), entries)


class Hop(NamedTuple):
    """Drawing it also settles the frontiers, whose sizes come with the same wait."""

    graph: Snapshot
    plan: Plan
    groups: list[Group]
    frontiers: dict[str, Frontier]
    budget: EdgeBudget

    def draw_here(self) -> list[Picks | None]:
        """For each group; None if it has no rows."""
        if self.plan.among:
            self._draw_apart([])  # It settles the frontiers.
            return induced.pick(*self)
        if self.plan.options["across_types"]:
            return self._draw_shared()
        return self._draw_apart(self.groups)

    def _draw_shared(self) -> list[Picks | None]:
        graph, plan, groups, frontiers, budget = self
        shared: dict[str, list[Group]] = defaultdict(list)
        for group in (group for group in groups if group.is_shared):
            shared[group.node_type].append(group)
        apart = self._draw_apart([group for group in groups if not group.is_shared])
        budget, found = budget.after(apart), {}
        for node_type, own in shared.items():
            drawn = across.draw(graph, plan, own, frontiers[node_type], budget)
            budget, found[node_type] = budget.after(drawn), iter(drawn)
        rest = iter(apart)
        return [next(found[group.node_type] if group.is_shared else rest) for group in groups]

    def _draw_apart(self, groups: list[Group]) -> list[Picks | None]:
        graph, plan, _, frontiers, budget = self
        pickings, totals = [], []
        unsettled = dict.fromkeys(frontiers.values())
        for group in groups:
            pickings.append(picking := _Picking(graph, plan, group, frontiers[group.node_type]))
            unsettled[picking.rows.frontier] = None
            totals += picking.totals
        fetched = graph.device.fetch([frontier.batches for frontier in unsettled] + totals)
        for frontier, offsets in zip(unsettled, fetched, strict=False):
            frontier.settle(offsets)
        drawn: list[Picks | None]
        drawn, end = [], len(unsettled)
        for picking in pickings:
            if drawn and drawn[-1]:
                budget = budget.less(len(drawn[-1].neighbors))
            own = fetched[end : (end := end + len(picking.totals))]
            drawn.append(picking.draw(own, budget) if len(picking.rows.frontier.keys) else None)
        return drawn

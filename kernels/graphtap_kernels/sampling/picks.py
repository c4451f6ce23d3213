"""Picking a hop's edges: count them for every group, wait once for the totals, then draw.

A group's node type chooses the adjacency, time and hiding narrow each row, and a strategy draws.
"""

from typing import NamedTuple

from graphtap.protocol.options import Direction
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import Lazy
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling import induced, labor, temporal, uniform, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.hiding import Holes, with_neighbor_order
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import ALL, EdgeBudget, Picks, Rows, draw_counts, look_up
from graphtap_kernels.sampling.runs import rows_of_types


def _indexed(
    graph: Snapshot,
    node_type: str,
    direction: Direction,
    weight_attrs: tuple[str | None, str | None] | None,
    time_attr: str | None,
    further: frozenset[str],
) -> Adjacency | Lazy:
    """The rows that a group draws from, with the `further` arrays that its strategy reads."""
    adjacency = graph.topology.adjacency(node_type, direction)
    if weight_attrs:
        weights = weighted.columns_of(graph, node_type, direction, *weight_attrs)
        adjacency = weighted.positive_part(adjacency, weights)
    if time_attr is not None:
        columns = temporal.columns_of(graph, node_type, direction, time_attr)
        adjacency = temporal.by_time(graph, adjacency, direction, time_attr, columns)
    if "weights" in further:
        adjacency = weighted.with_weights(adjacency, weights)
    if "order" in further:
        return with_neighbor_order(adjacency)
    if "sums" in further:
        return weighted.with_sums(adjacency, weights)
    return Lazy.of(adjacency, "names", labor.name_entries) if "names" in further else adjacency


class _Picking:
    """One group's part of a hop. `_layouts` are offsets by row, whose totals it waits for."""

    def __init__(self, graph: Snapshot, plan: Plan, group: Group, frontier: Frontier) -> None:
        self._plan, self._group, self._frontier, options = plan, group, frontier, plan.options
        device, time = graph.device, plan.time if group.is_timed else None
        side, names = (group.node_type, options["direction"]), None
        self._replace, self._weights = options["replace"] and group.fanout != ALL, None
        if group.is_weighted:
            names = options["weight_attr"], options["node_weight_attr"]
            (weights := weighted.columns_of(graph, *side, *names)).check(group.numbers)
            self._weights = None if group.fanout == ALL else weights
        if time:
            temporal.columns_of(graph, *side, time.column).check(group.numbers)
        reads_whole_rows = self._weights or options["strategy"] == "labor"
        self._is_copied = bool(reads_whole_rows and (group.hidden or time))
        further = ["order"] * bool(group.hidden)
        if reads_whole_rows and not self._is_copied:
            further.append("sums" if self._weights else "names")
        elif self._weights and len(group.numbers) > 1:
            further.append("weights")
        adjacency = graph.using(_indexed, *side, names, time and time.column, frozenset(further))
        if isinstance(adjacency, Lazy):
            adjacency = adjacency.at(group.numbers.tolist(), frontier.keys)

        if adjacency.runs and len(group.numbers) > 1:
            found = rows_of_types(frontier, adjacency, adjacency.runs, group.numbers)
            (whole, self._segments, self._places), self._salt = found, 0
        else:
            self._salt = int(group.numbers[0])
            whole = Rows(device, frontier, adjacency, *adjacency.find(self._salt, frontier.keys))
            self._segments, self._places = frontier.batches, device.or_empty(None)
        self.rows = time.narrow(whole, group.are_own_links) if time else whole

        self._holes, self._layouts = None, {}
        if group.hidden:
            self._holes = Holes(plan.hidden[group.hidden], whole, self.rows)
            self.rows = self.rows._replace(degrees=self._holes.visible)
            self._layouts["holes"] = self._holes.offsets
        if self._is_copied:
            self._layouts["copied"] = device.prefix_sum(self.rows.degrees)
        if options["strategy"] == "labor":
            self._layouts["tiles"] = labor.cut_long_rows(self.rows)
        counts = draw_counts(device, self.rows.degrees, group.fanout, self._replace)
        self._layouts["drawn"] = device.prefix_sum(counts)
        self.totals = [offsets[self._segments] for offsets in self._layouts.values()]

    def draw(self, totals: list[HostArray], budget: EdgeBudget) -> Picks:
        rows, edge_ids = self.rows.settled(), self._plan.edge_ids
        sizes = {name: int(each[-1]) for name, each in zip(self._layouts, totals, strict=True)}
        offsets, cuts = self._layouts["drawn"][: len(rows.begins) + 1], totals[-1]
        budget.check(max(size for name, size in sizes.items() if name != "tiles"))
        if self._plan.induced:
            offsets, cuts, entries = induced.pick(
                self._frontier, rows, self._segments, offsets, sizes["drawn"]
            )
        else:
            rows, entries = self._draw(rows, offsets, sizes)
        found = look_up(rows, entries, edge_ids)
        return Picks(offsets, cuts, *found, self._segments, self._places[: len(rows.begins)])

    def _draw(self, rows: Rows, offsets: Array, sizes: dict[str, int]) -> tuple[Rows, Array]:
        group, strategy, total = self._group, self._plan.options["strategy"], sizes["drawn"]
        if self._is_copied:  # Into an adjacency of their own, for what no stored index can express.
            whole = self._layouts["copied"][: len(offsets)]
            copied = uniform.in_order(rows, whole, sizes["copied"])
            if self._holes:
                self._holes.step_over(rows, sizes["holes"], whole, copied)
            copy = Adjacency.of(
                rows.device, group.numbers.tolist(), whole, *look_up(rows, copied, True)
            )
            if self._weights:
                copy = weighted.weigh_copy(copy, rows.adjacency, copied, self._weights)
            else:
                copy = labor.name_entries(copy)
            rows = rows._replace(adjacency=copy, begins=whole[:-1].astype(rows.begins.dtype))

        options = self._salt, offsets, total, group.fanout, self._replace
        if strategy == "last" and group.is_timed:
            entries = uniform.in_order(rows, offsets, total, backwards=True)
        elif group.fanout == ALL:
            entries = uniform.in_order(rows, offsets, total)
        elif strategy == "labor":
            tiles = self._layouts["tiles"][: len(offsets)]
            entries = labor.draw(rows, offsets, total, tiles, sizes["tiles"])
        elif self._weights:
            entries = weighted.draw(rows, *options)
        else:
            entries = uniform.draw(rows, *options)
        if self._holes and not self._is_copied:
            self._holes.step_over(rows, sizes["holes"], offsets, entries)
        return rows, entries


class Hop(NamedTuple):
    """Drawing it also settles the frontiers, whose sizes come with the same wait."""

    graph: Snapshot
    plan: Plan
    groups: list[Group]
    frontiers: dict[str, Frontier]
    budget: EdgeBudget

    def draw_here(self) -> list[Picks | None]:
        """For each group; None if it has no rows."""
        graph, plan, groups, frontiers, budget = self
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

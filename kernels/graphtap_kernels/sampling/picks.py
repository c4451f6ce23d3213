"""Picking a hop's edges: count them for every edge type, wait once for the totals, then draw.

The edge type chooses the adjacency, time and hiding narrow each row, and a strategy draws in it.
"""

from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.snapshot import EdgeType, Graph
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling import induced, labor, temporal, uniform, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.hiding import Holes
from graphtap_kernels.sampling.plan import ALL, Plan
from graphtap_kernels.sampling.rows import Picks, Room, draw_counts, look_up, rows_of


class _Picking:
    """One edge type's part of a hop. `_layouts` are offsets by row, whose totals it waits for."""

    def __init__(self, graph: Graph, plan: Plan, edge_type: EdgeType, frontier: Frontier) -> None:
        self._graph, self._plan, self._salt = graph, plan, graph.edges[edge_type].number
        self._fanout = fanout = plan.fanouts[edge_type][frontier.hop]
        self._replace = plan.replace and fanout != ALL
        weighting = weighted.Weighting.of(graph, edge_type, plan.weight_attr, plan.node_weight_attr)
        self._weighting = None if fanout == ALL else weighting
        clock = plan.clock if plan.clock and plan.clock.governs(graph, edge_type) else None
        self._clock = clock
        # Only seeds have a target edge, and only `expand="all"` comes back to them.
        is_seen_again = frontier.hop == 0 or plan.expand == "all"
        hidden = plan.hidden.get(edge_type) if is_seen_again else None
        reads_whole_rows = self._weighting or plan.strategy == "labor"
        self._is_copied = bool(reads_whole_rows and (hidden or clock))

        device, first = graph.device, graph.first_row(edge_type.dst)
        adjacency = weighted.positive_adjacency(graph, edge_type, plan.direction, weighting)
        times = None
        if clock:
            key = "by time", edge_type, plan.direction, weighting, clock.column
            adjacency, times = graph.index(key, clock.in_order, graph, edge_type, adjacency)
            rows = rows_of(device, frontier, adjacency, first)
            self._rows = clock.narrow(rows, times, graph.leads_to_own_links(edge_type))
        else:
            self._rows = rows_of(device, frontier, adjacency, first)

        self._holes, self._layouts = None, {}
        if hidden:
            order = graph.index(
                ("order", id(adjacency.neighbors)), device.sort_rows, *adjacency[:2]
            )
            self._holes = Holes(hidden, self._rows, order, times, first)
            self._rows = self._rows._replace(degrees=self._holes.visible)
            self._layouts["holes"] = self._holes.offsets
        if self._is_copied:
            self._layouts["copied"] = device.prefix_sum(self._rows.degrees)
        counts = draw_counts(device, self._rows.degrees, fanout, self._replace)
        self._layouts["drawn"] = device.prefix_sum(counts)
        self.totals = [offsets[frontier.batches] for offsets in self._layouts.values()]

    def draw(self, totals: list[HostArray], room: Room) -> Picks:
        graph, plan, rows = self._graph, self._plan, self._rows.settled()
        sizes = {name: int(each[-1]) for name, each in zip(self._layouts, totals, strict=True)}
        offsets, total = self._layouts["drawn"][: len(rows.begins) + 1], sizes["drawn"]
        room.check(max(sizes.values()))
        if plan.strategy == "induced":
            return induced.pick(rows, offsets, total, plan.edge_ids)
        if self._is_copied:  # Into an adjacency of their own, for what no stored index can express.
            whole = self._layouts["copied"][: len(offsets)]
            entries = uniform.draw(rows, 0, whole, sizes["copied"], ALL, replace=False)
            if self._holes:
                self._holes.step_over(rows, sizes["holes"], whole, entries)
            copy = Adjacency(whole, *look_up(rows, entries, edge_ids=True))
            rows = rows._replace(adjacency=copy, begins=whole[:-1].astype(rows.begins.dtype))

        options = self._salt, offsets, total, self._fanout, self._replace
        if plan.strategy == "last" and self._clock:
            entries = temporal.last(rows, offsets, total)
        elif plan.strategy == "labor":
            names = (
                labor.name_entries(graph.device, rows.adjacency)
                if self._is_copied
                else labor.stored_names(graph, rows.adjacency)
            )
            entries = labor.draw(rows, names, offsets, total)
        elif self._weighting:
            weights = (
                weighted.weigh(graph, self._weighting, rows.adjacency)
                if self._is_copied
                else weighted.stored_weights(graph, self._weighting, plan.direction)
            )
            entries = weighted.draw(rows, weights, *options)
        else:
            entries = uniform.draw(rows, *options)
        if self._holes and not self._is_copied:
            self._holes.step_over(rows, sizes["holes"], offsets, entries)
        return Picks(offsets, totals[-1], *look_up(rows, entries, plan.edge_ids))


def pick_edges(
    graph: Graph, plan: Plan, frontiers: dict[str, Frontier], room: Room
) -> dict[EdgeType, Picks]:
    """Also settles the frontiers, whose sizes come with the same wait."""
    if graph.shards:
        return graph.shards.pick_edges(plan, frontiers, room)
    pickings = {
        edge_type: _Picking(graph, plan, edge_type, frontiers[edge_type.dst])
        for edge_type in plan.active(frontiers)
    }
    wanted = [frontier.batches for frontier in frontiers.values()]
    fetched = iter(graph.device.fetch(wanted + [t for p in pickings.values() for t in p.totals]))
    for frontier in frontiers.values():
        frontier.settle(next(fetched))
    drawn = {}
    for edge_type, picking in pickings.items():
        totals = [next(fetched) for _ in picking.totals]
        if len(frontiers[edge_type.dst].keys):
            drawn[edge_type] = picks = picking.draw(totals, room)
            room = room.less(len(picks.neighbors))
    return drawn

"""Picking one edge type's edges for a frontier.

The edge type chooses the adjacency, time and hiding narrow each row, and a strategy draws in it.
"""

from graphtap_kernels.adjacency import Adjacency, keep_entries
from graphtap_kernels.gather import pending_ids
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.sampling import induced, labor, temporal, uniform, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.plan import ALL, Plan
from graphtap_kernels.sampling.rows import Picks, Room, Rows, draw_counts, look_up, rows_of


def _as_own_adjacency(rows: Rows, adjacency: Adjacency) -> Rows:
    """Rows whose number in `adjacency` is their place in the frontier."""
    device, offsets, dtype = rows.device, adjacency.offsets, rows.begins.dtype
    begins, degrees = (
        device.compute(pending_ids(device, part, dtype)) for part in (offsets[:-1], offsets[1:])
    )
    device.launch(temporal.subtract_items, len(begins), begins, degrees)
    return rows._replace(adjacency=adjacency, begins=begins, degrees=degrees)


def _copied(rows: Rows, room: Room) -> Rows:
    """The rows in an adjacency of their own, for what no stored index can express."""
    layout = room.lay_out(rows, rows.degrees)
    entries = uniform.draw(rows, 0, layout[0], int(layout[1][-1]), ALL, replace=False)
    whole = look_up(rows, layout, entries, edge_ids=True)
    return _as_own_adjacency(rows, Adjacency(whole.row_offsets, whole.neighbors, whole.edge_ids))


def pick_edges(
    graph: Graph, plan: Plan, edge_type: EdgeType, frontier: Frontier, room: Room
) -> Picks:
    fanout, salt = plan.fanouts[edge_type][frontier.hop], graph.edges[edge_type].number
    replace = plan.replace and fanout != ALL
    weighting = weighted.Weighting.of(graph, edge_type, plan.weight_attr, plan.node_weight_attr)
    clock = plan.clock if plan.clock and plan.clock.governs(graph, edge_type) else None
    # Only seeds have a target edge, and only `expand="all"` comes back to them.
    hidden = plan.hidden.get(edge_type) if frontier.hop == 0 or plan.expand == "all" else None

    adjacency = weighted.positive_adjacency(graph, edge_type, plan.direction, weighting)
    if clock:
        key = "by time", edge_type, plan.direction, weighting, clock.column
        adjacency, times = graph.index(key, clock.in_order, graph, edge_type, adjacency)
        rows = clock.narrow(rows_of(graph.device, frontier, adjacency), times)
    else:
        rows = rows_of(graph.device, frontier, adjacency)
    if plan.strategy == "induced":
        return induced.pick(rows, room, plan.edge_ids)
    is_copied = hidden or (clock and weighting and fanout != ALL)
    if is_copied:
        rows = _copied(rows, room)
    if hidden:
        rows = _as_own_adjacency(
            rows, keep_entries(graph.device, rows.adjacency, hidden.flag_visible(rows))
        )

    layout = room.lay_out(rows, draw_counts(rows, fanout, replace))
    offsets, total = layout[0], int(layout[1][-1])
    if plan.strategy == "last" and clock:
        entries = temporal.last(rows, offsets, total)
    elif plan.strategy == "labor":
        entries = labor.draw(rows, offsets, total)
    elif weighting and fanout != ALL:
        weights = (
            weighted.weigh(graph, weighting, rows.adjacency)
            if is_copied
            else weighted.stored_weights(graph, weighting, plan.direction)
        )
        entries = weighted.draw(rows, weights, salt, offsets, total, fanout, replace)
    else:
        entries = uniform.draw(rows, salt, offsets, total, fanout, replace)
    return look_up(rows, layout, entries, plan.edge_ids)

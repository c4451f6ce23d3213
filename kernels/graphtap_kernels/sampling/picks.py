"""Picking one edge type's edges for a frontier: find each node's row, count, draw, look up."""

from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.sampling import induced, uniform, weighted
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.plan import ALL, Plan
from graphtap_kernels.sampling.rows import Picks, Room, draw_counts, look_up, rows_of


def weighting_of(graph: Graph, plan: Plan, edge_type: EdgeType) -> weighted.Weighting | None:
    """In a typed graph, a type without the column is unweighted."""
    edge_column = plan.weight_attr if plan.weight_attr in graph.edges[edge_type].data else None
    on_nodes = plan.node_weight_attr in graph.nodes[edge_type.src].data
    if edge_column is None and not on_nodes:
        return None
    node_column = plan.node_weight_attr if on_nodes else None
    return weighted.Weighting(edge_type, edge_column, edge_type.src, node_column)


def pick_edges(
    graph: Graph, plan: Plan, edge_type: EdgeType, hop: int, frontier: Frontier, room: Room
) -> Picks:
    fanout, salt = plan.fanouts[edge_type][hop], graph.edges[edge_type].number
    replace = plan.replace and fanout != ALL
    weighting = weighting_of(graph, plan, edge_type)
    adjacency = graph.adjacency(edge_type, plan.direction)
    if weighting:
        adjacency = weighted.positive_adjacency(graph, weighting, plan.direction)
    rows = rows_of(graph.device, frontier, adjacency)
    if plan.strategy == "induced":
        return induced.pick(rows, room, plan.edge_ids)

    layout = room.lay_out(rows, draw_counts(rows, fanout, replace))
    shape = salt, layout[0], int(layout[1][-1]), fanout, replace
    if weighting and fanout != ALL:
        weights = weighted.stored_weights(graph, weighting, plan.direction)
        entries = weighted.draw(rows, weights, *shape)
    else:
        entries = uniform.draw(rows, *shape)
    return look_up(rows, layout, entries, plan.edge_ids)

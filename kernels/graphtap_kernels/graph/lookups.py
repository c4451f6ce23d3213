"""Questions about a graph's edges: degrees, and which edge joins two nodes."""

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.gather import pending_ids
from graphtap_kernels.arrays.search import search_rows
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import Lazy, by_neighbor
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.topology import Topology, node_type_at
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Pending


@kernel
def name_edges(
    start: int,
    stop: int,
    neighbors: Array,
    edge_ids: Array,
    src: Array,
    begins: Array,
    degrees: Array,
    found: Array,
    out: Array,
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        prefetch(neighbors, found[min(i + AHEAD // 2, stop - 1)])
        out[i] = -1
        if found[i] < i64(begins[i]) + degrees[i] and neighbors[found[i]] == src[i]:
            out[i] = edge_ids[found[i]]


def _by_neighbor(topology: Topology, node_type: str) -> Lazy:
    return by_neighbor(topology.adjacency(node_type, "in"))


def adjacency_of(topology: Topology, node_type: str, direction: Direction) -> Adjacency:
    return topology.adjacency(node_type, direction)


def sorted_rows(topology: Topology, node_type: str) -> Lazy:
    return topology.using(_by_neighbor, node_type)


def edges_in(adjacency: Adjacency, src: Array, begins: Array, sizes: Array) -> Pending:
    """In each of some sorted rows, the first edge from its source, or -1."""

    def fill(out: Array) -> None:
        device, entries = adjacency.device, (adjacency.neighbors, adjacency.edge_ids)
        found = search_rows(device, adjacency.neighbors, src, begins, sizes)
        device.launch(name_edges, len(src), *entries, src, begins, sizes, found, out, cost=5)

    return Pending((len(src),), np.dtype(np.int64), fill)


def _edge_ids(topology: Topology, dst: Array, src: Array, edge_type: EdgeType) -> Pending:
    number = topology.edges[edge_type].number
    adjacency = sorted_rows(topology, edge_type.dst).at([number], dst)
    return edges_in(adjacency, src, *adjacency.find(number, dst))


def edge_ids(topology: Topology, edge_type: EdgeType, src: Array, dst: Array) -> Pending:
    """The first edge from each source to its destination, or -1."""
    return topology.by_node(_edge_ids, edge_type.dst, [dst, src], edge_type)


def _degrees(
    topology: Topology, nodes: Array, edge_type: EdgeType, direction: Direction
) -> Pending:
    adjacency = topology.using(adjacency_of, node_type_at(edge_type, direction), direction)
    return pending_ids(topology.device, adjacency.find(topology.edges[edge_type].number, nodes)[1])


def degrees(topology: Topology, edge_type: EdgeType, direction: Direction, nodes: Array) -> Pending:
    node_type = node_type_at(edge_type, direction)
    return topology.by_node(_degrees, node_type, [nodes], edge_type, direction)


def visible_edges(topology: Topology, edge_type: EdgeType) -> HostArray:
    ids = topology.visible_edges(edge_type)
    return np.arange(topology.edges[edge_type].size) if ids is None else ids


def _count_entries(topology: Topology) -> int:
    return sum(topology.adjacency(t, "in").rows.size for t in topology.incoming)


def count_entries(topology: Topology) -> int:
    """The edges that can be drawn, so an undirected one counts twice."""
    return sum(topology.by_part(_count_entries))

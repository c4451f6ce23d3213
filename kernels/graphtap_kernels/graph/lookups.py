"""Questions about a graph's edges: degrees, and which edge joins two nodes."""

from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import Pending, take
from graphtap_kernels.arrays.ragged import first_above
from graphtap_kernels.arrays.search import advance_to
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.snapshot import Direction, EdgeType, Graph
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, prefetch, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel


def sorted_adjacency(graph: Graph, edge_type: EdgeType, direction: Direction) -> Adjacency:
    """Each row ordered by neighbour, parallel edges by id."""

    def build() -> Adjacency:
        device, (offsets, neighbors, edge_ids) = graph.device, graph.adjacency(edge_type, direction)
        order = device.sort_rows(offsets, neighbors)
        return Adjacency(offsets, take(device, neighbors, order), take(device, edge_ids, order))

    return graph.index(("sorted", edge_type, direction), build)


@helper
def find_entry(offsets: Array, neighbors: Array, owner: Any, neighbor: Any) -> Any:
    """The first entry for `neighbor` in a sorted row, or -1."""
    end = offsets[u64(owner + 1)]
    entry = first_above(neighbors, offsets[u64(owner)], end, neighbor - 1)
    return entry if entry < end and neighbors[u64(entry)] == neighbor else -1


@kernel
def open_rows(
    start: int, stop: int, offsets: Array, nodes: Array, begins: Array, counts: Array
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        prefetch(offsets, nodes[min(i + AHEAD, stop - 1)])
        begins[i] = offsets[nodes[i]]
        counts[i] = offsets[nodes[i] + 1] - offsets[nodes[i]]


@kernel
def name_edges(
    start: int,
    stop: int,
    offsets: Array,
    neighbors: Array,
    edge_ids: Array,
    src: Array,
    dst: Array,
    out: Array,
) -> None:
    """`out` comes in holding the entry where each search ended."""
    for i in range(start + first_row(), stop, row_step()):
        soon = min(i + AHEAD // 2, stop - 1)
        prefetch(offsets, dst[soon] + 1)
        prefetch(neighbors, out[soon])
        entry = out[i]
        out[i] = -1
        if entry < offsets[dst[i] + 1] and neighbors[entry] == src[i]:
            out[i] = edge_ids[entry]


def edge_ids(graph: Graph, edge_type: EdgeType, src: Array, dst: Array) -> Pending:
    if graph.shards:
        return graph.shards.edge_ids(edge_type, src, dst)

    def fill(out: Array) -> None:
        device, adjacency = graph.device, sorted_adjacency(graph, edge_type, "in")
        counts = device.empty(len(src), np.int64)
        device.launch(open_rows, len(src), adjacency.offsets, dst, out, counts, cost=3)
        advance_to(device, adjacency.neighbors, src, out, counts)
        device.launch(name_edges, len(src), *adjacency, src, dst, out, cost=5)

    return Pending((len(src),), np.dtype(np.int64), fill)


def degrees(graph: Graph, edge_type: EdgeType, direction: Direction, nodes: Array) -> Pending:
    if graph.shards:
        return graph.shards.degrees(edge_type, direction, nodes)

    def fill(out: Array) -> None:
        offsets = graph.adjacency(edge_type, direction).offsets
        begins = graph.device.empty(len(nodes), np.int64)
        graph.device.launch(open_rows, len(nodes), offsets, nodes, begins, out, cost=3)

    return Pending((len(nodes),), np.dtype(np.int64), fill)


def ends(graph: Graph, edge_type: EdgeType, ids: HostArray) -> list[HostArray]:
    """The sources and destinations of some edges, also of those that a view holds out."""
    if graph.shards:
        return graph.shards.ends(edge_type, ids)
    whole, index = graph.whole or graph, graph.device.upload(ids)
    listed = whole.index(("ends", edge_type), whole.ends, edge_type)
    return graph.device.fetch([each[index] for each in listed])

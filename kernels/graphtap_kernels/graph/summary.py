"""Counts that let a person check a graph against what they expected."""

from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel


@kernel
def count_repeats(
    start: int, stop: int, offsets: Array, neighbors: Array, order: Array, grain: int, counts: Array
) -> None:
    """For each tile of entries."""
    row = 0
    for tile in range(start + first_row(), stop, row_step()):
        repeats = 0
        for i in range(max(tile * grain, 1), min((tile + 1) * grain, i64(len(order)))):
            if neighbors[u64(order[u64(i)])] == neighbors[u64(order[u64(i - 1)])]:
                row = segment_of(offsets, i, row)
                repeats += i64(i > offsets[row])
        counts[tile] = repeats


class _Survey(NamedTuple):
    loops: int
    repeats: int
    degrees: dict[str, HostArray]  # Of the part's own nodes.
    sends: dict[str, HostArray]  # For every node, whether it is any edge's source.


def _survey(topology: Topology) -> _Survey:
    device, loops, repeats, degrees = topology.device, 0, 0, {}
    for node_type in topology.incoming:
        adjacency = topology.adjacency(node_type, "in").as_stored(len(topology.span(node_type)))
        offsets, order, runs = adjacency.offsets, adjacency.neighbor_order(), adjacency.runs
        counts = device.empty(-(-len(order) // device.grain), np.int64)
        arguments = offsets, adjacency.neighbors, order, device.grain, counts
        device.launch(count_repeats, len(counts), *arguments, cost=device.grain)
        repeats += int(device.download(counts).sum())
        by_node = device.download(take(device, offsets, runs.bounds) if runs else offsets)
        degrees[node_type] = np.diff(by_node if runs else by_node[:: len(adjacency.numbers)])
    sends = {name: np.zeros(count, bool) for name, count in topology.nodes.items()}
    for edge_type in topology.edges:
        for piece in topology.entries(edge_type):
            owners, neighbors = device.fetch([piece.owners, piece.neighbors])
            sends[edge_type.src][neighbors] = True
            loops += int(np.count_nonzero(owners == neighbors)) * (edge_type.src == edge_type.dst)
    return _Survey(loops, repeats, degrees, sends)


def summarize(topology: Topology) -> dict[str, Any]:
    surveys, isolated, histogram, most = topology.by_part(_survey), 0, np.zeros(64, np.int64), 0
    for name, count in topology.nodes.items():
        own = [each.degrees[name] for each in surveys if name in each.degrees]
        degree = np.concatenate(own) if own else np.zeros(count, np.int64)
        sends = np.any([each.sends[name] for each in surveys], 0)
        isolated += int(((degree == 0) & ~sends).sum()) - topology.removed(name).size
        histogram += np.bincount(np.frexp(degree)[1], minlength=64)
        histogram[0] -= topology.removed(name).size
        most = max(most, int(degree.max(initial=0)))
    return {
        "self_loops": sum(each.loops for each in surveys),
        "duplicates": sum(each.repeats for each in surveys),
        "isolated": isolated,
        "max_in_degree": most,
        "in_degree_histogram": np.trim_zeros(histogram, "b").tolist(),
    }

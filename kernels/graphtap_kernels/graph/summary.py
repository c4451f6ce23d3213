"""Counts that let a person check a graph against what they expected."""

from typing import Any

import numpy as np

from graphtap_kernels.graph.snapshot import Graph
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.portable import Array, kernel


@kernel
def survey_rows(
    start: int,
    stop: int,
    offsets: Array,
    neighbors: Array,
    order: Array,
    sends: Array,
    counts: Array,
) -> None:
    """Each row's self-loops and repeats, and for each node whether it is any edge's source."""
    for node in range(start + first_row(), stop, row_step()):
        loops = 0
        repeats = 0
        previous = -1
        for i in range(offsets[node], offsets[node + 1]):
            neighbor = i64(neighbors[u64(order[u64(i)])])
            sends[u64(neighbor)] = 1
            loops += i64(neighbor == node)
            repeats += i64(neighbor == previous)
            previous = neighbor
        counts[0, node] = loops
        counts[1, node] = repeats


def summarize(graph: Graph) -> dict[str, Any]:
    device, loops, duplicates, histogram, most = graph.device, 0, 0, np.zeros(64, np.int64), 0
    sends = {name: device.zeros(nodes.count, np.int8) for name, nodes in graph.nodes.items()}
    degrees = {name: np.zeros(nodes.count, np.int64) for name, nodes in graph.nodes.items()}
    for edge_type in graph.edges:
        (offsets, neighbors, _), rows = (
            graph.adjacency(edge_type, "in"),
            graph.nodes[edge_type.dst].count,
        )
        counts, order = device.empty((2, rows), np.int64), device.sort_rows(offsets, neighbors)
        arguments = offsets, neighbors, order, sends[edge_type.src], counts
        device.launch(survey_rows, rows, *arguments, cost=len(order) // max(rows, 1))
        own_loops, repeats = device.download(counts).sum(1).tolist()
        loops += own_loops if edge_type.src == edge_type.dst else 0
        duplicates += repeats
        degrees[edge_type.dst] += np.diff(device.download(offsets))
    isolated = 0
    for name, degree in degrees.items():
        isolated += int(((degree == 0) & (device.download(sends[name]) == 0)).sum())
        histogram += np.bincount(np.frexp(degree)[1], minlength=64)
        most = max(most, int(degree.max(initial=0)))
    return {
        "self_loops": loops,
        "duplicates": duplicates,
        "isolated": isolated,
        "max_in_degree": most,
        "in_degree_histogram": np.trim_zeros(histogram, "b").tolist(),
    }

"""Which nodes and edge ids each shard has. It follows from the stored graph alone."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from graphtap_kernels.graph import Graph
from graphtap_kernels.parts import Place
from graphtap_kernels.portable import HostArray


def _node_cuts(graph: Graph, node_type: str, shards: int) -> HostArray:
    """Runs of ids whose features and incoming edges take equal bytes."""
    nodes = graph.nodes[node_type]
    incoming = [edges.incoming for kind, edges in graph.edges.items() if kind.dst == node_type]
    row_bytes = 1 + 8 * len(incoming) + sum(rows[:1].nbytes for rows in nodes.data.values())

    def bytes_before(node: int) -> int:
        entries = (int(o[node]) * (ends.itemsize + ids.itemsize) for o, ends, ids in incoming)
        return int(node * row_bytes + sum(entries))

    total, ids = bytes_before(nodes.count), range(nodes.count)
    return np.array(
        [bisect_left(ids, total * s / shards, key=bytes_before) for s in range(shards)]
        + [nodes.count]
    )


class Partition(NamedTuple):
    """By a type's name: shard s has the ids from `cuts[s]` up to `cuts[s + 1]`."""

    nodes: dict[str, HostArray]
    edges: dict[str, HostArray]

    @classmethod
    def of(cls, graph: Graph, shards: int) -> "Partition":
        return cls(
            {node_type: _node_cuts(graph, node_type, shards) for node_type in graph.nodes},
            {str(t): np.arange(shards + 1) * e.count // shards for t, e in graph.edges.items()},
        )

    def of_column(self, place: Place) -> HostArray:
        return (self.nodes if place[0] == "nodes" else self.edges)[place[1]]


def is_shared_out(place: Place) -> bool:
    """Whether an array is a column that the shards hold between them."""
    return place[2] == "data" and place[0] != "members"

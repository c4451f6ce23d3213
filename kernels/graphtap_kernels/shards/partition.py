"""Which edges and rows each shard has. It follows from the stored graph alone."""

from bisect import bisect_left

import numpy as np

from graphtap_kernels.graph.parts import Place
from graphtap_kernels.graph.snapshot import Graph
from graphtap_kernels.runtime.portable import HostArray


def _node_cuts(graph: Graph, node_type: str, shards: int) -> HostArray:
    """Runs of ids whose incoming edges take equal bytes."""
    nodes = graph.nodes[node_type]
    incoming = [edges.incoming for kind, edges in graph.edges.items() if kind.dst == node_type]
    row_bytes = 1 + 8 * len(incoming)

    def bytes_before(node: int) -> int:
        entries = (int(o[node]) * (ends.itemsize + ids.itemsize) for o, ends, ids in incoming)
        return int(node * row_bytes + sum(entries))

    total, ids = bytes_before(nodes.count), range(nodes.count)
    return np.array(
        [bisect_left(ids, total * s / shards, key=bytes_before) for s in range(shards)]
        + [nodes.count]
    )


def topology_cuts(graph: Graph, shards: int) -> dict[str, HostArray]:
    """By node type: shard s has the edges into the nodes from `cuts[s]` up to `cuts[s + 1]`."""
    return {node_type: _node_cuts(graph, node_type, shards) for node_type in graph.nodes}


def row_cuts(rows: int, shards: int) -> HostArray:
    """Likewise for a column's rows. They are cut apart, so a new column moves nothing."""
    return np.arange(shards + 1) * rows // shards


def is_shared_out(place: Place) -> bool:
    """Whether an array is a column that the shards hold between them."""
    return place[2] == "data" and place[0] != "members"

"""Which edges and rows each shard has. It follows from the stored graph alone."""

from bisect import bisect_left

import numpy as np

from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.parts import Place
from graphtap_kernels.runtime.portable import HostArray


def node_cuts(incoming: Adjacency | None, count: int, shards: int) -> HostArray:
    """Shard s has the edges of the nodes from `cuts[s]` up to `cuts[s + 1]`, in equal bytes."""
    if incoming is None:
        return row_cuts(count, shards)
    entry_bytes = int(incoming.neighbors.itemsize + incoming.edge_ids.itemsize)

    def bytes_before(node: int) -> int:
        row = incoming.first_row_of(node)
        return node + 8 * row + int(incoming.offsets[row]) * entry_bytes

    shares = (bytes_before(count) * s / shards for s in range(shards))
    return np.array([*(bisect_left(range(count), n, key=bytes_before) for n in shares), count])


def row_cuts(rows: int, shards: int) -> HostArray:
    """Likewise for a column's rows. They are cut apart, so a new column moves nothing."""
    return np.arange(shards + 1) * rows // shards


def is_shared_out(place: Place) -> bool:
    """Whether the shards hold an array between them."""
    return place[2] in ("data", "incoming") and place[0] != "members"

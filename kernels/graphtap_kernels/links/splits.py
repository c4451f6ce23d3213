"""Splitting edges into sets."""

from collections.abc import Sequence

import numpy as np

from graphtap_kernels.arrays.ragged import pieces
from graphtap_kernels.graph import times
from graphtap_kernels.graph.lookups import visible_edges
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import SPLITS, branch
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel


@kernel
def hash_pairs(
    start: int, stop: int, src: Array, dst: Array, unordered: bool, random_seed: Array, out: Array
) -> None:
    stream = branch(random_seed[0], SPLITS)
    for i in range(start + first_row(), stop, row_step()):
        swap = unordered and src[i] > dst[i]
        out[i] = i64(branch(branch(stream, dst[i] if swap else src[i]), src[i] if swap else dst[i]))


def split_edges(
    graph: Snapshot, edge_type: EdgeType, shares: Sequence[float], random_seed: int, by: str | None
) -> list[HostArray]:
    """Edges between the same two nodes stay together; by time, those of the same moment do."""
    if abs(sum(shares) - 1) > 1e-6:
        raise InvalidInput(f"The fractions must add up to 1, but they add up to {sum(shares):g}.")
    device, ids = graph.device, visible_edges(graph.topology, edge_type)
    if by is None:
        first, seed = graph.topology.removed(edge_type).first, np.array([random_seed], np.uint64)
        ends, unordered = graph.topology.ends(edge_type, first), edge_type.src == edge_type.dst
        hashes = device.empty(len(ends[0]), np.int64)
        device.launch(hash_pairs, len(hashes), *ends, unordered, device.upload(seed), hashes)
        keys = device.download(hashes)
        keys = keys[ids - first] if len(ids) < len(keys) else keys
    else:
        are_all = len(ids) == graph.schema.count(edge_type)
        keys = times.of(graph, edge_type, by, slice(0, len(ids)) if are_all else ids)
    cuts = [cut for cut in np.rint(np.cumsum(shares[:-1]) * len(ids)).astype(int) if cut < len(ids)]
    limits = np.partition(keys, cuts)[cuts] if cuts else keys[:0]
    sets = [[ids[:0]] for _ in shares]
    for piece in pieces(len(ids), (1 << 22) // len(shares) + 1):
        numbers = np.searchsorted(limits, keys[piece], side="right")
        for number, own in enumerate(sets):
            own.append(ids[piece][numbers == number])
    return list(map(np.concatenate, sets))

"""Splitting edges into sets, and views that leave some out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphtap_kernels import times
from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.hashing import SPLITS, branch
from graphtap_kernels.intrinsics import first_row, i64, row_step
from graphtap_kernels.portable import Array, HostArray, kernel


def reverses(graph: Graph, edge_type: EdgeType) -> list[EdgeType]:
    """The other types that may hold this one's edges backwards.

    Between two node types that is any type which runs back. Within one, many relations do, so the
    name has to say so.
    """
    named = (f"rev_{edge_type.relation}", edge_type.relation.removeprefix("rev_"))
    return [
        other
        for other in graph.edges
        if other != edge_type
        and (other.dst, other.src) == (edge_type.src, edge_type.dst)
        and (edge_type.src != edge_type.dst or other.relation in named)
    ]


@kernel
def hash_pairs(
    start: int, stop: int, src: Array, dst: Array, unordered: bool, random_seed: Array, out: Array
) -> None:
    stream = branch(random_seed[0], SPLITS)
    for i in range(start + first_row(), stop, row_step()):
        swap = unordered and src[i] > dst[i]
        out[i] = i64(branch(branch(stream, dst[i] if swap else src[i]), src[i] if swap else dst[i]))


def split_edges(
    graph: Graph, edge_type: EdgeType, shares: Sequence[float], random_seed: int, by: str | None
) -> list[HostArray]:
    """Edges between the same two nodes stay together; by time, those of the same moment do."""
    if abs(sum(shares) - 1) > 1e-6:
        raise InvalidInput(f"The fractions must add up to 1, but they add up to {sum(shares):g}.")
    device, edges = graph.device, graph.edges[edge_type]
    if by is None:
        hashes, seed = device.empty(edges.count, np.int64), np.array([random_seed], np.uint64)
        unordered = edge_type.src == edge_type.dst
        device.launch(
            hash_pairs, edges.count, *graph.ends(edge_type), unordered, device.upload(seed), hashes
        )
        keys = device.download(hashes)
    else:
        keys = times.of(graph, edges, by, slice(None))
    ids = np.arange(edges.count)
    if edge_type in graph.visible:
        ids = np.flatnonzero(device.download(graph.visible[edge_type]))
        keys = keys[ids]
    cuts = [cut for cut in np.rint(np.cumsum(shares[:-1]) * len(ids)).astype(int) if cut < len(ids)]
    sets = np.searchsorted(np.partition(keys, cuts)[cuts] if cuts else [], keys, side="right")
    return [ids[sets == number] for number in range(len(shares))]


def _pairs(graph: Graph, edge_type: EdgeType) -> HostArray:
    return np.column_stack([graph.device.download(ends) for ends in graph.ends(edge_type)])


def without_edges(graph: Graph, excluded: dict[EdgeType, HostArray], name: str = "") -> Graph:
    """A view with the same edge ids. Excluded edges also leave the types that reverse them."""
    visible: dict[EdgeType, HostArray] = {}

    def hide(edge_type: EdgeType, chosen: HostArray) -> None:
        visible.setdefault(edge_type, np.ones(graph.edges[edge_type].count, np.int8))[chosen] = 0

    for edge_type, ids in excluded.items():
        hide(edge_type, ids)
        for other in reverses(graph, edge_type):
            if (
                edge_type == graph.edges[other].reverse_of
                or other == graph.edges[edge_type].reverse_of
            ):
                hide(other, ids)
            else:
                backward, theirs = _pairs(graph, edge_type)[ids, ::-1].copy(), _pairs(graph, other)
                whole = f"V{2 * graph.id_dtype.itemsize}"
                hide(other, np.isin(theirs.view(whole), backward.view(whole)).ravel())
    flags = {edge_type: graph.device.upload(each) for edge_type, each in visible.items()}
    graph.device.finish()
    return replace(graph, whole=graph, visible=flags, view_name=name)

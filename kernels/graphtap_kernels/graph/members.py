"""Graph collections. A graph that is not one counts as a single member."""

import numpy as np

from graphtap_kernels.arrays.checks import check_ids, offsets_of
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import number_rows
from graphtap_kernels.graph.snapshot import EDGE, Graph
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray


def check_members(graph: Graph, ids: HostArray) -> HostArray:
    if graph.members is None:
        raise InvalidInput("This graph is not a collection: it was made without member_offsets.")
    return check_ids("members", ids, graph.members.count, "members")


def spans(offsets: HostArray, chosen: HostArray) -> tuple[HostArray, HostArray]:
    """The rows of the chosen segments, one after another, and the offsets that cut them."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    cuts = offsets_of(sizes)
    reserve(48 * int(cuts[-1]))
    return np.arange(cuts[-1]) + np.repeat(offsets[chosen] - cuts[:-1], sizes), cuts


def _edges_by_member(graph: Graph, node_offsets: HostArray) -> tuple[HostArray, Array]:
    device = graph.device
    member_of = device.empty(int(node_offsets[-1]), graph.id_dtype)
    number_rows(device, device.upload(node_offsets), member_of)
    ids = device.upload(graph.visible_edges(EDGE).astype(graph.edges[EDGE].incoming.edge_ids.dtype))
    members = take(device, member_of, take(device, graph.ends(EDGE)[1], ids))
    offsets, order = device.group(members, len(node_offsets) - 1)
    return device.download(offsets), take(device, ids, order)


def member_rows(
    graph: Graph, on: str, kind: str | None, ids: HostArray | None
) -> tuple[HostArray, Array | None]:
    """Offsets that cut the members' nodes or edges, and those rows, unless they are simply all."""
    if ids is not None:
        ids = check_members(graph, ids)
    if graph.members is None:
        if on == "edges" and graph.edge_type(kind) in graph.visible:
            rows = graph.visible_edges(graph.edge_type(kind))
            return np.array([0, len(rows)]), graph.device.upload(rows)
        return np.array([0, graph.items(on, kind).count]), None
    offsets, order = graph.members.offsets, None
    if on == "edges":
        offsets, order = graph.index("edges by member", lambda: _edges_by_member(graph, offsets))
    if ids is None:
        return offsets, order
    rows, offsets = spans(offsets, ids)
    index = graph.device.upload(rows)
    return offsets, index if order is None else take(graph.device, order, index)

"""Graph collections. A graph that is not one counts as a single member."""

import numpy as np

from graphtap_kernels.arrays.checks import check_ids
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import spans
from graphtap_kernels.graph.lookups import visible_edges
from graphtap_kernels.graph.schema import EDGE, NODE, EdgeType, Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.offsets import number_rows
from graphtap_kernels.runtime.portable import Array, HostArray


def check_members(graph: Snapshot, ids: HostArray) -> tuple[HostArray, HostArray]:
    """The ids, and the offsets that cut the nodes into members."""
    if (offsets := graph.topology.member_offsets) is None:
        raise InvalidInput("This graph is not a collection: it was made without member_offsets.")
    return check_ids("members", ids, len(offsets) - 1, "members"), offsets


def rows_of_members(offsets: HostArray, ids: HostArray) -> tuple[HostArray, HostArray]:
    """As `spans`, within the request's memory: a few ids can name a huge member again and again."""
    reserve(48 * int((offsets[ids + 1] - offsets[ids]).sum()))
    return spans(offsets, ids)


def _edges_by_member(topology: Topology, node_offsets: HostArray) -> tuple[HostArray, Array]:
    device, adjacency = topology.device, topology.incoming[NODE]
    member_of = device.empty(int(node_offsets[-1]), adjacency.neighbors.dtype)
    number_rows(device, device.upload(node_offsets), member_of)
    ids = device.upload(visible_edges(topology, EDGE).astype(adjacency.edge_ids.dtype))
    members = take(device, member_of, take(device, topology.ends(EDGE)[1], ids))
    offsets, order = device.group(members, len(node_offsets) - 1)
    return device.download(offsets), take(device, ids, order)


def member_rows(
    graph: Snapshot, owner: Owner, ids: HostArray | None
) -> tuple[HostArray, Array | None]:
    """Offsets that cut the members' nodes or edges, and those rows, unless they are simply all."""
    device, topology, order = graph.device, graph.topology, None
    ids = None if ids is None else check_members(graph, ids)[0]
    if (offsets := topology.member_offsets) is None:
        if isinstance(owner, EdgeType) and (rows := topology.visible_edges(owner)) is not None:
            return np.array([0, len(rows)]), device.upload(rows)
        if (removed := topology.removed(owner)).size:
            rows = removed.others(graph.schema.count(owner))
            return np.array([0, len(rows)]), device.upload(rows)
        return np.array([0, graph.schema.count(owner)]), None
    if isinstance(owner, EdgeType):
        offsets, order = topology.index("edges by member", _edges_by_member, topology, offsets)
    if ids is None:
        return offsets, order
    rows, offsets = rows_of_members(offsets, ids)
    index = device.upload(rows)
    return offsets, index if order is None else take(device, order, index)

"""Which rows a change reaches."""

import math
from collections.abc import Sequence

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import pack
from graphtap_kernels.graph.lookups import adjacency_of
from graphtap_kernels.graph.schema import EdgeType, Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import node_type_at
from graphtap_kernels.runtime.portable import HostArray


def _rows(
    graph: Snapshot, edge_type: EdgeType, nodes: HostArray, way: Direction
) -> list[HostArray]:
    """For each entry in these nodes' rows: the node, its neighbour and the edge's id."""
    device, number = graph.device, graph.schema.edges[edge_type].number
    adjacency = graph.topology.using(adjacency_of, node_type_at(edge_type, way), way)
    begins, sizes = adjacency.find(number, device.upload(nodes.astype(np.int64)))
    owners, offsets = nodes.repeat(device.download(sizes)), device.prefix_sum(sizes)
    stored = adjacency.neighbors, adjacency.edge_ids
    return [
        owners,
        *(device.download(pack(device, a, begins, offsets, len(owners))) for a in stored),
    ]


def edges_at(
    graph: Snapshot, edge_type: EdgeType, nodes: HostArray, ways: Sequence[Direction]
) -> tuple[HostArray, HostArray, HostArray]:
    """The sources, destinations and rising ids of the edges that lead into or out of some nodes."""
    found, made = [], graph.schema.sharing_ids(edge_type)[1:]
    for way in ways:
        if way == "in" or graph.schema.edges[edge_type].undirected:
            dst, src, ids = _rows(graph, edge_type, nodes, "in")
        elif made:  # Its reverse has them already, and spares an index.
            src, dst, ids = _rows(graph, made[0], nodes, "in")
        else:
            src, dst, ids = _rows(graph, edge_type, nodes, "out")
        found.append((src, dst, ids))
    src, dst, ids = map(np.concatenate, zip(*found, strict=True))
    ids, first = np.unique(ids, return_index=True)
    return src[first], dst[first], ids


def same_edges(
    graph: Snapshot, edge_type: EdgeType, *lists: tuple[HostArray, HostArray]
) -> tuple[HostArray, HostArray]:
    """The places in two lists of ends that have the same edge. Parallel edges pair up in turn."""
    width = np.int64(graph.schema.nodes[edge_type.dst] + 1)  # An end may be -1.

    def sorted_keys(ends: tuple[HostArray, HostArray]) -> tuple[HostArray, HostArray]:
        src, dst = np.sort(ends, 0) if graph.schema.edges[edge_type].undirected else ends
        order = np.argsort(keys := src * width + dst, kind="stable")
        return keys[order], order

    (one, one_order), (other, other_order) = map(sorted_keys, lists)
    places = one.searchsorted(other) + np.arange(len(other)) - other.searchsorted(other)
    is_found = places < one.searchsorted(other, "right")
    return one_order[places[is_found]], other_order[is_found]


def earlier_than(graph: Snapshot, owner: Owner, name: str, before: float) -> HostArray:
    """The ids whose time is before that. A missing time is not."""
    is_whole = graph.number_column(owner, name).dtype.kind in "biu" and math.isfinite(before)
    limit = math.ceil(before) if is_whole else np.float64(before)
    found = [id_at(np.flatnonzero(own < limit)) for own, id_at in graph.live_values(owner, name)]
    return np.concatenate([np.zeros(0, np.int64), *found])


def sharing_codes(graph: Snapshot, owner: Owner, name: str) -> list[Owner]:
    """A type, and the other edge types in which the codes of its text column mean the same."""
    if not isinstance(owner, EdgeType):
        return [owner]
    texts = graph.columns[owner].categories[name]

    def is_alike(other: Owner) -> bool:
        own = graph.columns[other].categories.get(name)
        return own is texts or (own is not None and np.array_equal(own.values, texts.values))

    return [t for t in graph.schema.own_types() if isinstance(t, EdgeType) and is_alike(t)]


def unused_categories(graph: Snapshot, owners: Sequence[Owner], name: str) -> HostArray:
    """Flags for the texts that no row has, in types that share their codes."""
    texts = graph.columns[owners[0]].categories[name].values
    flags = np.array([*(text is not None for text in texts), False])
    for owner in owners:
        column = graph.column(owner, name)
        for span, is_live in graph.topology.removed(owner).pieces(column.shape[0]):
            flags[column.read(span)[slice(None) if is_live is None else is_live]] = False
    return flags[:-1]

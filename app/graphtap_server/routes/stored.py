"""Look-ups and reductions in a stored graph."""

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.arrays import dtype_named
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels.arrays import gather
from graphtap_kernels.arrays.checks import check_same_length, whole_numbers
from graphtap_kernels.graph import lookups
from graphtap_kernels.graph.members import member_rows
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import node_type_at
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.segments.reduce import reduce_segments
from graphtap_kernels.segments.softmax import softmax_segments
from graphtap_kernels.segments.sparse import reduce_sparse
from graphtap_kernels.segments.topk import topk_segments
from graphtap_server.http.operations import operation
from graphtap_server.settings import Settings


def _nodes(graph: Snapshot, name: str, ids: HostArray, node_type: str) -> Array:
    checked = graph.check_ids(name, ids, node_type)
    return graph.device.upload(checked.astype(np.int64, copy=False))


@operation({"name": "x", "ids": [2, 0]})
def take(graph: Snapshot, request: requests.Take, settings: Settings) -> Message:
    """Rows of a node column or an edge column, as `values`."""
    device, owner = graph.device, graph.schema.owner(request.on, request.type)
    column, removed = graph.column(owner, request.name), graph.topology.removed(owner)
    dtype = column.dtype_for(None if request.dtype is None else dtype_named(request.dtype))
    if request.ids is not None:
        chosen = graph.check_ids("ids", request.ids, owner)
        return {"values": column.take(device.upload(chosen), dtype)}
    reserve(24 * column.shape[0])
    rows = column.take(device.upload(ids := np.arange(column.shape[0])), dtype)

    def fill(out: Array) -> None:
        rows.fill(out)
        gone = np.flatnonzero(removed.has(ids))
        missing = -1 if request.name in graph.columns[owner].categories else 0
        blank = np.full((len(gone), *column.shape[1:]), missing, dtype)
        gather.put(device, device.upload(blank), device.upload(gone), out)

    return {"values": Pending(rows.shape, dtype, fill) if removed.size else rows}


@operation({"src": [1, 0], "dst": [0, 2]})
def edge_ids(graph: Snapshot, request: requests.EdgeIds, settings: Settings) -> Message:
    """The id of the first edge from each `src` to its `dst`, or -1, as `values`."""
    edge_type = graph.schema.edge_type(request.edge_type)
    check_same_length(src=request.src, dst=request.dst)
    src = _nodes(graph, "src", whole_numbers("src", request.src), edge_type.src)
    dst = _nodes(graph, "dst", whole_numbers("dst", request.dst), edge_type.dst)
    return {"values": lookups.edge_ids(graph.topology, edge_type, src, dst)}


@operation({"nodes": [0, 1], "direction": "in"})
def degrees(graph: Snapshot, request: requests.Degrees, settings: Settings) -> Message:
    """Each node's number of edges, as `values`."""
    edge_type = graph.schema.edge_type(request.edge_type)
    if request.direction == "both" and edge_type.src != edge_type.dst:
        raise InvalidRequest(f"direction='both' has no meaning for {edge_type}.")
    node_type = node_type_at(edge_type, request.direction)
    if request.nodes is None:
        nodes = graph.device.upload(np.arange(graph.schema.nodes[node_type]))
    else:
        nodes = _nodes(graph, "nodes", request.nodes, node_type)
    return {"values": lookups.degrees(graph.topology, edge_type, request.direction, nodes)}


@operation({})
def adjacency(graph: Snapshot, request: requests.OnEdgeType, settings: Settings) -> Message:
    """The edges as CSR (`indptr`, `indices` and `shape`), with a row for each source."""
    edge_type, device = graph.schema.edge_type(request.edge_type), graph.device
    rows = graph.topology.outgoing(edge_type).as_stored(graph.schema.nodes[edge_type.src])
    dtype = np.result_type(rows.neighbors.dtype, rows.edge_ids.dtype)
    return {
        "indptr": gather.pending_ids(device, rows.offsets, dtype),
        "indices": gather.pending_ids(device, rows.neighbors, dtype),
        "shape": [graph.schema.nodes[edge_type.src], graph.schema.nodes[edge_type.dst]],
    }


@operation({"name": "x", "indices": [3, 0, 1], "segment_ids": [0, 0, 1], "reduce": "mean"})
def segment_reduce(
    graph: Snapshot, request: requests.StoredSegmentReduce, settings: Settings
) -> Message:
    """Reduce a column's rows `indices` by their sorted `segment_ids`, as `values`."""
    if graph.topology.removed(owner := graph.schema.owner(request.on, request.type)).size:
        graph.check_ids("indices", request.indices, owner)
    segments = request.indices, request.segment_ids, request.reduce, request.num_segments
    return {"values": reduce_sparse(graph.column(owner, request.name), *segments)}


@operation({"name": "x", "reduce": "topk", "k": 2, "by": -1})
def readout(graph: Snapshot, request: requests.Readout, settings: Settings) -> Message:
    """Reduce a column within each member, as `values`; top-k also gives `indices`."""
    owner, reduce = graph.schema.owner(request.on, request.type), request.reduce
    column = graph.column(owner, request.name)
    if (request.k is not None) != (reduce == "topk") or (request.by is not None and not request.k):
        raise InvalidRequest("'topk' needs k, and k and by go with 'topk' alone.")
    if request.weight_attr is not None and reduce not in ("sum", "mean"):
        raise InvalidRequest(f"weight_attr goes with 'sum' and 'mean', not with {reduce!r}.")
    offsets, index = member_rows(graph, owner, request.members)
    home, weights = column.home, None  # A column that is not on the device is reduced where it is.
    if request.weight_attr is not None:
        factors = graph.number_column(owner, request.weight_attr)
        weights = factors.whole() if factors.home is home else home.upload(factors.on_host())
        weights = weights.reshape(-1)
    if home is graph.device:
        return _read_out(home, column.whole(), offsets, index, weights, request)
    index = None if index is None else graph.device.download(index)
    results = _read_out(home, column.whole(), offsets, index, weights, request)
    return {name: pending._replace(direct=pending.fill) for name, pending in results.items()}


def _read_out(
    device: Device,
    table: Array,
    offsets: HostArray,
    index: Array | None,
    weights: Array | None,
    request: requests.Readout,
) -> dict[str, Pending]:
    if request.reduce == "topk":
        options = request.k or 1, request.by, request.descending
        values, indices = topk_segments(device, table, offsets, *options, index)
        return {"values": values, "indices": indices}
    if request.reduce == "softmax":
        return {"values": softmax_segments(device, table, offsets, index)}
    if weights is not None and index is not None:
        weights = gather.take(device, weights, index)
    return {"values": reduce_segments(device, table, offsets, request.reduce, index, weights)}

"""Look-ups and reductions in a stored graph."""

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels.arrays import gather
from graphtap_kernels.arrays.checks import check_ids, check_same_length, whole_numbers
from graphtap_kernels.arrays.floats import pending_rows
from graphtap_kernels.graph import lookups
from graphtap_kernels.graph.columns import FarColumn, on_host
from graphtap_kernels.graph.members import member_rows
from graphtap_kernels.graph.snapshot import Graph, column, number_column
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.segments.reduce import reduce_segments
from graphtap_kernels.segments.softmax import softmax_segments
from graphtap_kernels.segments.sparse import reduce_sparse
from graphtap_kernels.segments.topk import topk_segments
from graphtap_server.http.operations import operation
from graphtap_server.settings import Settings


def _table(graph: Graph, request: requests.OnColumn) -> Array:
    data = graph.items(request.on, request.type).data
    return column(data, request.name, request.on[:-1])


def _nodes(graph: Graph, name: str, ids: HostArray, node_type: str) -> Array:
    checked = check_ids(name, ids, graph.nodes[node_type].count)
    return graph.device.upload(checked.astype(np.int64, copy=False))


@operation({"name": "x", "ids": [2, 0]}, sharded=True)
def take(graph: Graph, request: requests.Take, settings: Settings) -> Message:
    """Rows of a node column or an edge column, as `values`."""
    table = _table(graph, request)
    ids = graph.device.upload(check_ids("ids", request.ids, len(table), request.on))
    dtype = None if request.dtype is None else np.dtype(request.dtype)
    return {"values": pending_rows(graph.device, table, ids, dtype)}


@operation({"src": [1, 0], "dst": [0, 2]}, sharded=True)
def edge_ids(graph: Graph, request: requests.EdgeIds, settings: Settings) -> Message:
    """The id of the first edge from each `src` to its `dst`, or -1, as `values`."""
    edge_type = graph.edge_type(request.edge_type)
    check_same_length(src=request.src, dst=request.dst)
    src = _nodes(graph, "src", whole_numbers("src", request.src), edge_type.src)
    dst = _nodes(graph, "dst", whole_numbers("dst", request.dst), edge_type.dst)
    return {"values": lookups.edge_ids(graph, edge_type, src, dst)}


@operation({"nodes": [0, 1], "direction": "in"}, sharded=True)
def degrees(graph: Graph, request: requests.Degrees, settings: Settings) -> Message:
    """Each node's number of edges, as `values`."""
    edge_type = graph.edge_type(request.edge_type)
    if request.direction == "both" and edge_type.src != edge_type.dst:
        raise InvalidRequest(f"direction='both' has no meaning for {edge_type}.")
    node_type = edge_type.src if request.direction == "out" else edge_type.dst
    ids = np.arange(graph.nodes[node_type].count) if request.nodes is None else request.nodes
    nodes = _nodes(graph, "nodes", ids, node_type)
    return {"values": lookups.degrees(graph, edge_type, request.direction, nodes)}


@operation({})
def adjacency(graph: Graph, request: requests.OnEdgeType, settings: Settings) -> Message:
    """The edges as CSR (`indptr`, `indices` and `shape`), with a row for each source."""
    edge_type, device = graph.edge_type(request.edge_type), graph.device
    offsets, neighbors, _ = graph.adjacency(edge_type, "out")
    dtype = np.result_type(neighbors.dtype, graph.edges[edge_type].incoming.edge_ids.dtype)
    return {
        "indptr": gather.pending_ids(device, offsets, dtype),
        "indices": gather.pending_ids(device, neighbors, dtype),
        "shape": [graph.nodes[edge_type.src].count, graph.nodes[edge_type.dst].count],
    }


@operation({"name": "x", "indices": [3, 0, 1], "segment_ids": [0, 0, 1], "reduce": "mean"})
def segment_reduce(
    graph: Graph, request: requests.StoredSegmentReduce, settings: Settings
) -> Message:
    """Reduce a column's rows `indices` by their sorted `segment_ids`, as `values`."""
    segments = request.indices, request.segment_ids, request.reduce, request.num_segments
    return {"values": reduce_sparse(graph.device, _table(graph, request), *segments)}


@operation({"name": "x", "reduce": "topk", "k": 2, "by": -1})
def readout(graph: Graph, request: requests.Readout, settings: Settings) -> Message:
    """Reduce a column within each member, as `values`; top-k also gives `indices`."""
    device, table, reduce = graph.device, _table(graph, request), request.reduce
    if (request.k is not None) != (reduce == "topk") or (request.by is not None and not request.k):
        raise InvalidRequest("'topk' needs k, and k and by go with 'topk' alone.")
    if request.weight_attr is not None and reduce not in ("sum", "mean"):
        raise InvalidRequest(f"weight_attr goes with 'sum' and 'mean', not with {reduce!r}.")
    offsets, index = member_rows(graph, request.on, request.type, request.members)
    weights = None
    if request.weight_attr is not None:
        weights = number_column(graph.items(request.on, request.type), request.weight_attr)
    if not isinstance(far := table, FarColumn):
        if isinstance(weights, FarColumn):
            weights = device.upload(weights.rows)
        return _read_out(device, table, offsets, index, weights, request)
    # A column that does not fit on the device is reduced where it is.
    index, weights = (None if a is None else on_host(device, a) for a in (index, weights))
    results = _read_out(far.host, far.rows, offsets, index, weights, request)
    return {name: pending._replace(direct=pending.fill) for name, pending in results.items()}


def _read_out(
    device: Device,
    table: Array,
    offsets: HostArray,
    index: Array | None,
    weights: Array | None,
    request: requests.Readout,
) -> dict[str, gather.Pending]:
    if request.reduce == "topk":
        options = request.k or 1, request.by, request.descending
        values, indices = topk_segments(device, table, offsets, *options, index)
        return {"values": values, "indices": indices}
    if request.reduce == "softmax":
        return {"values": softmax_segments(device, table, offsets, index)}
    if weights is not None and index is not None:
        weights = gather.take(device, weights, index)
    return {"values": reduce_segments(device, table, offsets, request.reduce, index, weights)}

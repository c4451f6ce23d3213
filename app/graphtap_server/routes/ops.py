"""Operations on arrays that travel with the request. Unless said, the result is `values`."""

from pydantic import BaseModel

from graphtap.protocol import op_requests as requests
from graphtap.protocol.frames import Message
from graphtap_kernels.aggregators.attention import AttentionAggregator, Options
from graphtap_kernels.aggregators.mean import MeanAggregator
from graphtap_kernels.arrays import ragged
from graphtap_kernels.arrays import reindex as id_map
from graphtap_kernels.arrays.checks import check_same_length, check_scalars, check_sizes
from graphtap_kernels.graph.columns import LocalColumn
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.segments.reduce import reduce_segments
from graphtap_kernels.segments.softmax import softmax_segments
from graphtap_kernels.segments.sparse import infer_shape, reduce_sparse
from graphtap_kernels.segments.topk import topk_segments
from graphtap_server.http.operations import operation
from graphtap_server.settings import Settings

SEGMENTS = {"values": [[1.0, 2.0], [3.0, 0.0], [5.0, 6.0]], "sizes": [2, 0, 1]}
MEAN = {"x": [[[1.0, 2.0], [3.0, 4.0]]], "w": [[1.0, -1.0]], "activation": "elu"}
ATTENTION = {
    "x": [[1.0, 0.0], [0.0, 1.0]],
    "edge_index": [[0, 1, 1], [0, 0, 1]],
    "w": [[1.0, 2.0]],
    "a_row": [0.5],
    "a_col": [1.0],
}


@operation({"x": [7, 9], "neighbors": [9, 4, 7], "count": [2, 1]})
def reindex(device: Device, request: requests.Reindex, settings: Settings) -> Message:
    """Number `x`, then its new `neighbors`; gives `src`, `dst` and `nodes`."""
    lists = [a if isinstance(a, list) else [a] for a in (request.neighbors, request.count)]
    src, dst, nodes = id_map.reindex(device, request.x, *lists)
    return {"src": src, "dst": dst, "nodes": nodes}


@operation({"indptr": [0, 1, 2], "indices": [9, 7], "vertices": [7, 9]})
def compact(device: Device, request: requests.Compact, settings: Settings) -> Message:
    """Renumber a CSR's columns by their place in `vertices`; gives `indptr` and `indices`."""
    indptr, indices = id_map.compact(device, request.indptr, request.indices, request.vertices)
    return {"indptr": indptr, "indices": indices}


def _segments(device: Device, request: requests.Segments) -> tuple[Array, HostArray]:
    offsets = check_sizes("sizes", request.sizes, len(request.values), "rows of values")
    return device.upload(request.values), offsets


@operation(SEGMENTS | {"reduce": "mean"})
def segment_reduce(device: Device, request: requests.SegmentReduce, settings: Settings) -> Message:
    """Reduce consecutive runs of rows. An empty one gives 0."""
    weights = None
    if request.weights is not None:
        check_same_length(values=request.values, weights=request.weights)
        check_scalars("weights", request.weights)
        weights = device.upload(request.weights.reshape(-1))
    table, offsets = _segments(device, request)
    return {"values": reduce_segments(device, table, offsets, request.reduce, weights=weights)}


@operation(SEGMENTS)
def segment_softmax(device: Device, request: requests.Segments, settings: Settings) -> Message:
    """Softmax down each column of each run of rows."""
    return {"values": softmax_segments(device, *_segments(device, request))}


@operation(SEGMENTS)
def broadcast(device: Device, request: requests.Segments, settings: Settings) -> Message:
    """Row i of `values`, `sizes[i]` times."""
    check_same_length(values=request.values, sizes=request.sizes)
    offsets = check_sizes("sizes", request.sizes)
    return {"values": ragged.broadcast(device, device.upload(request.values), offsets)}


@operation(SEGMENTS | {"k": 2, "by": 0})
def segment_topk(device: Device, request: requests.SegmentTopk, settings: Settings) -> Message:
    """Each run's best k rows, or each column's best k values; gives `values` and `indices`."""
    table, offsets = _segments(device, request)
    values, indices = topk_segments(
        device, table, offsets, request.k, request.by, request.descending
    )
    return {"values": values, "indices": indices}


@operation(
    {"data": [[1.0], [2.0]], "indices": [1, 0, 1], "segment_ids": [0, 0, 2], "reduce": "sum"}
)
def sparse_segment_reduce(
    device: Device, request: requests.SparseSegmentReduce, settings: Settings
) -> Message:
    """Reduce the rows `data[indices]` by their sorted `segment_ids`."""
    segments = request.indices, request.segment_ids, request.reduce, request.num_segments
    return {"values": reduce_sparse(LocalColumn(device, request.data), *segments)}


@operation({"data_shape": [20, 4], "indices_shape": [40], "segment_ids_shape": [40]})
def sparse_segment_shape(
    device: Device, request: requests.SparseSegmentShape, settings: Settings
) -> Message:
    """The `shape` of a sparse segment reduction, and whether it is `exact`."""
    shape, exact = infer_shape(**dict(request))
    return {"shape": shape, "exact": exact}


def _fields(request: BaseModel, of: type[BaseModel]) -> Message:
    """Those that it has from one of its base classes."""
    return {name: getattr(request, name) for name in of.model_fields}


def _mean(device: Device, request: requests.MeanAggregate) -> MeanAggregator:
    return MeanAggregator(device, **_fields(request, requests.MeanAggregate))


@operation(MEAN)
def mean_aggregate(device: Device, request: requests.MeanAggregate, settings: Settings) -> Message:
    """For `x` of [N, K, F]: the mean over K of `activation(dropout(x @ w.T + b))`."""
    return {"values": _mean(device, request).forward()}


@operation(MEAN | {"grad_y": [[1.0]]})
def mean_aggregate_backward(
    device: Device, request: requests.MeanAggregateBackward, settings: Settings
) -> Message:
    """The gradient of `sum(y * grad_y)` for each array given, by its name."""
    return {"values": _mean(device, request).backward(request.grad_y)}


def _attention(device: Device, request: requests.AttentionAggregate) -> AttentionAggregator:
    parameters = _fields(request, requests.AttentionParameters)
    given = {name: value for name, value in parameters.items() if value is not None}
    options = Options(**_fields(request, requests.AttentionOptions))
    return AttentionAggregator(
        device, request.x, given, request.bias_mat, request.edge_index, options
    )


@operation(ATTENTION)
def attention_aggregate(
    device: Device, request: requests.AttentionAggregate, settings: Settings
) -> Message:
    """A graph attention layer with one head or several, over `edge_index` or `bias_mat`."""
    return {"values": _attention(device, request).forward()}


@operation(ATTENTION | {"grad_y": [[1.0], [1.0]]})
def attention_aggregate_backward(
    device: Device, request: requests.AttentionAggregateBackward, settings: Settings
) -> Message:
    """The gradient of `sum(y * grad_y)` for each float array given, by its name."""
    return {"values": _attention(device, request).backward(request.grad_y)}

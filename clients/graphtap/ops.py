"""`client.ops`: operations on arrays that travel with the request."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from graphtap.batch import Index
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.inputs import as_array, as_arrays, as_lists
from graphtap.protocol.op_requests import Activation
from graphtap.protocol.requests import Reduction

if TYPE_CHECKING:
    from graphtap.client import Client


class MeanOptions(TypedDict, total=False):
    w: ArrayLike | None
    b: ArrayLike | None
    activation: Activation
    dropout: float
    random_seed: int | None


class AttentionOptions(TypedDict, total=False):
    w: ArrayLike
    a_row: ArrayLike
    a_col: ArrayLike
    b_row: ArrayLike | None
    b_col: ArrayLike | None
    b_out: ArrayLike | None
    w_res: ArrayLike | None
    b_res: ArrayLike | None
    bias_mat: ArrayLike | None
    edge_index: ArrayLike | None
    activation: Activation
    residual: bool
    output_transform: Literal["concat", "sum"]
    in_dropout: float
    coef_dropout: float
    random_seed: int | None


class Ops:
    def __init__(self, client: "Client") -> None:
        self._client = client

    def _call(self, op: str, *results: str, **fields: Any) -> Any:
        reply = self._client.servers.call(f"/v1/ops/{op}", fields).message
        return tuple(reply[name] for name in results) if results else reply["values"]

    def _layer(self, op: str, **given: Any) -> Any:
        plain = (str, int, float, np.generic)
        options = {name: given.pop(name) for name in list(given) if isinstance(given[name], plain)}
        return self._call(op, **options, **as_arrays(**given))

    def reindex(
        self, x: ArrayLike, neighbors: Any, count: Any
    ) -> tuple[AnyArray, AnyArray, AnyArray]:
        """`src, dst, nodes`, where `x[i]` has the next `count[i]` of `neighbors`.

        `nodes` is `x`, then each new neighbour in order of first appearance; `src` and `dst` are
        positions in it. For several edge types, give a list of arrays for each of the two.
        """
        fields: dict[str, Any] = as_arrays(x=x)
        for name, given in (("neighbors", neighbors), ("count", count)):
            several = isinstance(given, list | tuple) and len(given) and np.ndim(given[0])
            fields[name] = [as_array(name, each) for each in (given if several else [given])]
        src, dst, nodes = self._call("reindex", "src", "dst", "nodes", **fields)
        return src, dst, nodes

    def compact(
        self, indptr: ArrayLike, indices: ArrayLike, vertices: ArrayLike
    ) -> tuple[AnyArray, AnyArray]:
        """The square CSR whose row r is that of `vertices[r]`. Entries keep their order."""
        arrays = as_arrays(indptr=indptr, indices=indices, vertices=vertices)
        offsets, columns = self._call("compact", "indptr", "indices", **arrays)
        return offsets, columns

    def segment_reduce(
        self,
        values: ArrayLike,
        sizes: ArrayLike,
        reduce: Reduction,
        weights: ArrayLike | None = None,
    ) -> AnyArray:
        """Reduce consecutive runs of rows. An empty one gives 0."""
        arrays = as_arrays(values=values, sizes=sizes, weights=weights)
        return np.asarray(self._call("segment_reduce", reduce=reduce, **arrays))

    def segment_softmax(self, values: ArrayLike, sizes: ArrayLike) -> AnyArray:
        """Softmax down each column of each run of rows."""
        return np.asarray(self._call("segment_softmax", **as_arrays(values=values, sizes=sizes)))

    def broadcast(self, values: ArrayLike, sizes: ArrayLike) -> AnyArray:
        """Row i of `values`, `sizes[i]` times."""
        return np.asarray(self._call("broadcast", **as_arrays(values=values, sizes=sizes)))

    def segment_topk(
        self,
        values: ArrayLike,
        sizes: ArrayLike,
        k: int,
        by: int | None = None,
        descending: bool = True,
    ) -> tuple[AnyArray, Index]:
        """Each run's best k rows by column `by`, or with None each column's best k values.

        Indices are local to the run, and ties go to the lowest. A short run is padded with zeros
        and -1. NaN ranks above infinity.
        """
        fields = {
            "k": k,
            "by": by,
            "descending": descending,
            **as_arrays(values=values, sizes=sizes),
        }
        best, indices = self._call("segment_topk", "values", "indices", **fields)
        return best, indices

    def sparse_segment_reduce(
        self,
        data: ArrayLike,
        indices: ArrayLike,
        segment_ids: ArrayLike,
        reduce: Reduction,
        num_segments: int | None = None,
    ) -> AnyArray:
        """Reduce the rows `data[indices]` by their sorted `segment_ids`."""
        arrays = as_arrays(data=data, indices=indices, segment_ids=segment_ids)
        options = {"reduce": reduce, "num_segments": num_segments}
        return np.asarray(self._call("sparse_segment_reduce", **options, **arrays))

    def sparse_segment_shape(
        self,
        data_shape: Sequence[int],
        indices_shape: Sequence[int],
        segment_ids_shape: Sequence[int],
        *,
        indices: ArrayLike | None = None,
        segment_ids: ArrayLike | None = None,
        num_segments: int | None = None,
    ) -> tuple[tuple[int, ...], bool]:
        """The result's shape, and whether it is exact: it is, given either of the last two."""
        shape, exact = self._call(
            "sparse_segment_shape",
            "shape",
            "exact",
            data_shape=as_lists(data_shape),
            indices_shape=as_lists(indices_shape),
            segment_ids_shape=as_lists(segment_ids_shape),
            num_segments=num_segments,
            **as_arrays(indices=indices, segment_ids=segment_ids),
        )
        return tuple(shape), exact

    def mean_aggregate(self, x: ArrayLike, **options: Unpack[MeanOptions]) -> AnyArray:
        """For `x` of [N, K, F]: the mean over K of `activation(dropout(x @ w.T + b))`."""
        return np.asarray(self._layer("mean_aggregate", x=x, **options))

    def mean_aggregate_backward(
        self, x: ArrayLike, grad_y: ArrayLike, **options: Unpack[MeanOptions]
    ) -> dict[str, AnyArray]:
        """The gradient of `sum(y * grad_y)` for each array given, by its name."""
        return dict(self._layer("mean_aggregate_backward", x=x, grad_y=grad_y, **options))

    def attention_aggregate(self, x: ArrayLike, **options: Unpack[AttentionOptions]) -> AnyArray:
        """A graph attention layer over `edge_index` or a dense `bias_mat`."""
        return np.asarray(self._layer("attention_aggregate", x=x, **options))

    def attention_aggregate_backward(
        self, x: ArrayLike, grad_y: ArrayLike, **options: Unpack[AttentionOptions]
    ) -> dict[str, AnyArray]:
        """The gradient of `sum(y * grad_y)` for each float array given, by its name."""
        return dict(self._layer("attention_aggregate_backward", x=x, grad_y=grad_y, **options))

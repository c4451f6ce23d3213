"""`client.ops`: operations on arrays that travel with the request."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from graphtap.batch import Index
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, Operation, Shell, results, send
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import as_array, as_arrays, as_lists
from graphtap.protocol.methods import remote
from graphtap.protocol.options import AttentionOptions, MeanOptions, Reduction

Arrays = ArrayLike | Sequence[ArrayLike]
Gradients = dict[str, AnyArray]


def _call(op: str, fields: Message, *names: str) -> Call[Any]:
    return results(send(Operation(f"/v1/ops/{op}", fields)), *names)


class Ops:
    def __init__(self, client: Shell) -> None:
        self._run = client._run

    @remote
    def reindex(
        self, x: ArrayLike, neighbors: Arrays, count: Arrays, *, timeout: float | None = None
    ) -> Call[tuple[AnyArray, AnyArray, AnyArray]]:
        """Give sampled neighbours local ids. Returns `src, dst, nodes`.

        `x[i]` has the next `count[i]` of `neighbors`. `nodes` is `x`, then each new neighbour in
        order of first appearance; `src` and `dst` are positions in it. For several edge types, give
        `neighbors` and `count` as lists of arrays.
        """
        fields, by_type = as_arrays(x=x), dict[str, Any](neighbors=neighbors, count=count)
        for name, given in by_type.items():
            several = isinstance(given, list | tuple) and len(given) and np.ndim(given[0])
            fields[name] = [as_array(name, each) for each in (given if several else [given])]
        return _call("reindex", fields, "src", "dst", "nodes")

    @remote
    def compact(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        vertices: ArrayLike,
        *,
        timeout: float | None = None,
    ) -> Call[tuple[AnyArray, AnyArray]]:
        """Renumber a CSR's columns as positions in `vertices`. Its row r is that of `vertices[r]`.

        Entries keep their order.
        """
        arrays = as_arrays(indptr=indptr, indices=indices, vertices=vertices)
        return _call("compact", arrays, "indptr", "indices")

    @remote
    def segment_reduce(
        self,
        values: ArrayLike,
        sizes: ArrayLike,
        reduce: Reduction,
        weights: ArrayLike | None = None,
        *,
        timeout: float | None = None,
    ) -> Call[AnyArray]:
        """Reduce each segment: a run of consecutive rows, as long as its entry in `sizes`.

        An empty one gives 0.
        """
        arrays = as_arrays(values=values, sizes=sizes, weights=weights)
        return _call("segment_reduce", arrays | {"reduce": reduce})

    @remote
    def segment_softmax(
        self, values: ArrayLike, sizes: ArrayLike, *, timeout: float | None = None
    ) -> Call[AnyArray]:
        """Softmax down each column of each segment."""
        return _call("segment_softmax", as_arrays(values=values, sizes=sizes))

    @remote
    def broadcast(
        self, values: ArrayLike, sizes: ArrayLike, *, timeout: float | None = None
    ) -> Call[AnyArray]:
        """Repeat row i of `values` `sizes[i]` times."""
        return _call("broadcast", as_arrays(values=values, sizes=sizes))

    @remote
    def segment_topk(
        self,
        values: ArrayLike,
        sizes: ArrayLike,
        k: int,
        by: int | None = None,
        descending: bool = True,
        *,
        timeout: float | None = None,
    ) -> Call[tuple[AnyArray, Index]]:
        """Each segment's best k rows by column `by`, or with None each column's best k values.

        Indices are local to the segment, and ties go to the lowest. A short one is padded with
        zeros and -1. NaN ranks above infinity.
        """
        fields = as_arrays(values=values, sizes=sizes) | {"k": k, "by": by}
        return _call("segment_topk", fields | {"descending": descending}, "values", "indices")

    @remote
    def sparse_segment_reduce(
        self,
        data: ArrayLike,
        indices: ArrayLike,
        segment_ids: ArrayLike,
        reduce: Reduction,
        num_segments: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Call[AnyArray]:
        """Reduce the rows `data[indices]` by their sorted `segment_ids`."""
        fields = as_arrays(data=data, indices=indices, segment_ids=segment_ids)
        fields |= {"reduce": reduce, "num_segments": num_segments}
        return _call("sparse_segment_reduce", fields)

    @remote
    def sparse_segment_shape(
        self,
        data_shape: Sequence[int],
        indices_shape: Sequence[int],
        segment_ids_shape: Sequence[int],
        *,
        indices: ArrayLike | None = None,
        segment_ids: ArrayLike | None = None,
        num_segments: int | None = None,
        timeout: float | None = None,
    ) -> Call[tuple[tuple[int, ...], bool]]:
        """The shape that `sparse_segment_reduce` would give, and whether it is exact.

        It is exact if `segment_ids` or `num_segments` is given.
        """
        fields = as_arrays(indices=indices, segment_ids=segment_ids)
        fields |= {"data_shape": as_lists(data_shape), "indices_shape": as_lists(indices_shape)}
        fields |= {"segment_ids_shape": as_lists(segment_ids_shape), "num_segments": num_segments}
        shape, exact = yield from _call("sparse_segment_shape", fields, "shape", "exact")
        return tuple(shape), exact

    @remote
    def mean_aggregate(
        self, x: ArrayLike, *, timeout: float | None = None, **options: Unpack[MeanOptions]
    ) -> Call[AnyArray]:
        """For `x` of [N, K, F]: the mean over K of `activation(dropout(x @ w.T + b))`."""
        return _call("mean_aggregate", as_arrays(x=x) | request_fields(options, MeanOptions))

    @remote
    def mean_aggregate_backward(
        self,
        x: ArrayLike,
        grad_y: ArrayLike,
        *,
        timeout: float | None = None,
        **options: Unpack[MeanOptions],
    ) -> Call[Gradients]:
        """The backward pass of `mean_aggregate`: a gradient for each array given, by its name.

        They are those of `sum(y * grad_y)`.
        """
        fields = as_arrays(x=x, grad_y=grad_y) | request_fields(options, MeanOptions)
        return _call("mean_aggregate_backward", fields)

    @remote
    def attention_aggregate(
        self, x: ArrayLike, *, timeout: float | None = None, **options: Unpack[AttentionOptions]
    ) -> Call[AnyArray]:
        """A graph attention layer over `edge_index` or a dense `bias_mat`."""
        fields = as_arrays(x=x) | request_fields(options, AttentionOptions)
        return _call("attention_aggregate", fields)

    @remote
    def attention_aggregate_backward(
        self,
        x: ArrayLike,
        grad_y: ArrayLike,
        *,
        timeout: float | None = None,
        **options: Unpack[AttentionOptions],
    ) -> Call[Gradients]:
        """The backward pass of `attention_aggregate`: a gradient for each float array, by its name.

        They are those of `sum(y * grad_y)`.
        """
        fields = as_arrays(x=x, grad_y=grad_y) | request_fields(options, AttentionOptions)
        return _call("attention_aggregate_backward", fields)


class AsyncOps(Ops):
    _is_async: ClassVar[Literal[True]] = True

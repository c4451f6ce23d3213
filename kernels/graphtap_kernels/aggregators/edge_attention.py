"""Attention along edges, for several heads at once. Its cost follows the edges."""

from functools import cached_property

import numpy as np

from graphtap_kernels.aggregators.dense import Dense
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import (
    column_step,
    first_column,
    first_row,
    row_step,
    u64,
    width_of,
)
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.segments.softmax import softmax_segments


class Edges:
    """Edges in order of their destination, each with an optional term to add to its score."""

    def __init__(
        self, device: Device, nodes: int, src: HostArray, dst: HostArray, bias: HostArray | None
    ) -> None:
        self._device, self._nodes = device, nodes
        offsets, order = device.group(device.upload(dst), nodes)
        self.offsets = device.download(offsets)
        self.src, self.dst = (take(device, device.upload(ends), order) for ends in (src, dst))
        self.bias = None if bias is None else take(device, device.upload(bias), order)

    @cached_property
    def by_source(self) -> tuple[HostArray, Array]:
        offsets, order = self._device.group(self.src, self._nodes)
        return self._device.download(offsets), order


@kernel
def add_to_each_head(start: int, stop: int, bias: Array, scores: Array) -> None:
    for edge in range(start + first_row(), stop, row_step()):
        for head in range(first_column(), scores.shape[1], column_step()):
            scores[edge, head] += bias[edge]


@kernel
def dot_ends(
    start: int, stop: int, at_src: Array, src: Array, at_dst: Array, dst: Array, out: Array
) -> None:
    width = width_of(at_src) // width_of(out)
    for edge in range(start + first_row(), stop, row_step()):
        for head in range(first_column(), out.shape[1], column_step()):
            total = 0.0
            for c in range(head * width, (head + 1) * width):
                total += at_src[u64(src[edge]), u64(c)] * at_dst[u64(dst[edge]), u64(c)]
            out[edge, head] = total


@kernel
def through_softmax(
    start: int, stop: int, shares: Array, dst: Array, means: Array, gradient: Array
) -> None:
    for edge in range(start + first_row(), stop, row_step()):
        for head in range(first_column(), shares.shape[1], column_step()):
            spread = gradient[edge, head] - means[dst[edge], head]
            gradient[edge, head] = shares[edge, head] * spread


class EdgeAttention:
    """Each node's mix of its neighbours' `values`, weighted by softmax(leaky(row + col) + bias)."""

    def __init__(
        self,
        dense: Dense,
        edges: Edges,
        row: Array,
        col: Array,
        values: Array,
        dropout: float,
        mask: int,
    ) -> None:
        device = dense.device
        self._dense, self._edges, self._values, self._dropout = (
            dense,
            edges,
            values,
            (dropout, mask),
        )
        self._sums = dense.add(take(device, row, edges.dst), take(device, col, edges.src))
        scores = dense.activate(self._sums, "leakyrelu")
        if edges.bias is not None:
            device.launch(add_to_each_head, len(scores), edges.bias, scores, columns=row.shape[1])
        softmax = softmax_segments(device, scores, edges.offsets, masked_is_zero=True)
        self._shares = device.compute(softmax)
        self._kept = dense.dropout(self._shares, *self._dropout)
        self.output = dense.sums(values, edges.offsets, index=edges.src, weights=self._kept)

    def backward(self, gradient: Array) -> tuple[Array, Array, Array, HostArray | None]:
        """The gradients of `row`, `col`, `values` and the edges' bias."""
        dense, device, edges = self._dense, self._dense.device, self._edges
        (count, heads), (source_offsets, order) = self._shares.shape, edges.by_source
        by_values = dense.sums(
            gradient,
            source_offsets,
            index=take(device, edges.dst, order),
            weights=take(device, self._kept, order),
        )
        by_scores = device.empty((count, heads), dense.dtype)
        ends = self._values, edges.src, gradient, edges.dst
        device.launch(
            dot_ends, count, *ends, by_scores, columns=heads, cost=gradient.shape[1] // heads
        )
        by_scores = dense.dropout(by_scores, *self._dropout)
        means = dense.sums(by_scores, edges.offsets, weights=self._shares)
        device.launch(
            through_softmax, count, self._shares, edges.dst, means, by_scores, columns=heads
        )
        by_bias = None if edges.bias is None else np.sum(device.download(by_scores), 1)
        by_sums = dense.activate(self._sums, "leakyrelu", by_scores)
        by_col = dense.sums(by_sums, source_offsets, index=order)
        return dense.sums(by_sums, edges.offsets), by_col, by_values, by_bias

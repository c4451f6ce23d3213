"""The graph attention layer. docs/graph-operations.md gives its formulas."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphtap_kernels.aggregators.dense import Activation, Dense
from graphtap_kernels.aggregators.edge_attention import EdgeAttention, Edges
from graphtap_kernels.arrays.checks import check_ids
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray

Parameters = dict[str, HostArray]  # Each with a leading axis of heads.


@dataclass(frozen=True)
class Options:
    activation: Activation = "elu"
    residual: bool = False
    output_transform: Literal["concat", "sum"] = "concat"
    in_dropout: float = 0.0
    coef_dropout: float = 0.0
    random_seed: int | None = None


def _per_head(vectors: HostArray) -> HostArray:
    """[H, O] as a block-diagonal [H, H * O], so that one product scores every head."""
    heads, width = vectors.shape
    reserve(heads * vectors.nbytes)
    blocks = np.zeros((heads, heads, width), vectors.dtype)
    blocks[range(heads), range(heads)] = vectors
    return blocks.reshape(heads, heads * width)


def _stacked(weights: HostArray) -> HostArray:
    return weights.reshape(-1, weights.shape[2])


class _Heads:
    """Heads that read the same input, computed together."""

    def __init__(
        self, dense: Dense, edges: Edges, x: Array, own: Parameters, options: Options, first: int
    ) -> None:
        self._dense, self._own, self._options, self._masks = dense, own, options, 3 * first
        self._x = self._dropout(x, 0)
        self._h = dense.linear(self._x, _stacked(own["w"]))
        row = dense.linear(self._h, _per_head(own["a_row"]), own["b_row"])
        col = dense.linear(self._h, _per_head(own["a_col"]), own["b_col"])
        values = self._dropout(self._h, 1)
        self._mix = EdgeAttention(
            dense, edges, row, col, values, options.coef_dropout, self._masks + 2
        )
        self._z = dense.add(self._mix.output, dense.device.upload(own["b_out"].reshape(1, -1)))
        if options.residual:
            dense.add(self._z, dense.linear(self._x, _stacked(own["w_res"]), own["b_res"]))

    def _dropout(self, values: Array, mask: int) -> Array:
        return self._dense.dropout(values, self._options.in_dropout, self._masks + mask)

    def forward(self) -> HostArray:
        return self._dense.device.download(self._dense.activate(self._z, self._options.activation))

    def backward(self, by_y: HostArray) -> tuple[HostArray, HostArray | None, Parameters]:
        dense, own, device = self._dense, self._own, self._dense.device
        by_z = dense.activate(self._z, self._options.activation, device.upload(by_y))
        result = dict.fromkeys(["b_out", "b_res"], dense.column_sums(by_z))
        by_row, by_col, by_values, by_bias = self._mix.backward(by_z)
        by_h, heads = self._dropout(by_values, 1), range(len(own["w"]))
        for side, gradient in (("row", by_row), ("col", by_col)):
            more, blocks = dense.linear_backward(self._h, _per_head(own[f"a_{side}"]), gradient)
            dense.add(by_h, more)
            result[f"a_{side}"] = blocks.reshape(len(heads), len(heads), -1)[heads, heads]
            result[f"b_{side}"] = dense.column_sums(gradient)
        by_x, result["w"] = dense.linear_backward(self._x, _stacked(own["w"]), by_h)
        if self._options.residual:
            more, result["w_res"] = dense.linear_backward(self._x, _stacked(own["w_res"]), by_z)
            dense.add(by_x, more)
        return device.download(self._dropout(by_x, 0)), by_bias, result


class AttentionAggregator:
    """`x` is [N, F] or [B, N, F]. `w` is [O, F], or [H, O, F] with that axis on all parameters."""

    def __init__(
        self,
        device: Device,
        x: HostArray,
        given: Parameters,
        bias_mat: HostArray | None,
        edge_index: HostArray | None,
        options: Options,
    ) -> None:
        w = given["w"]
        if x.ndim not in (2, 3) or w.ndim not in (2, 3) or not w.size:
            raise InvalidInput(
                f"x must be [N, F] or [B, N, F], and w [O, F] or [H, O, F]; "
                f"got {x.shape} and {w.shape}."
            )
        self._dense = dense = Dense(device, x, options.random_seed)
        self._shape, self._given, self._options = x.shape, given, options
        self._heads, self._width = len(w) if w.ndim == 3 else 1, w.shape[-2]
        parameters, edges = self._parameters(), self._edges(bias_mat, edge_index)
        rows = device.upload(x.astype(dense.dtype, copy=False).reshape(-1, x.shape[-1]))
        self._step = 1 if options.in_dropout else self._heads  # Each head drops its own inputs.
        self._groups = []
        reserve(4096 * self._heads)
        for first in range(0, self._heads, self._step):
            own = {name: each[first : first + self._step] for name, each in parameters.items()}
            self._groups.append(_Heads(dense, edges, rows, own, options, first))

    def _parameters(self) -> Parameters:
        features, width, dtype = self._shape[-1], self._width, self._dense.dtype
        projects = self._options.residual and features != width
        if projects != ("w_res" in self._given) or ("b_res" in self._given and not projects):
            raise InvalidInput(
                "w_res and b_res project the residual: give w_res exactly when residual is on and "
                f"the widths differ (here {features} in, {width} out)."
            )
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(["w", "w_res"], (width, features))
        shapes |= dict.fromkeys(["a_row", "a_col", "b_out", "b_res"], (width,))
        shapes |= dict.fromkeys(["b_row", "b_col"], (1,))
        result = {name: np.zeros((self._heads, *shape), dtype) for name, shape in shapes.items()}
        result["w_res"][:] = np.eye(width, features)
        for name, array in self._given.items():
            checked = self._dense.checked(name, array, *self._given["w"].shape[:-2], *shapes[name])
            result[name] = checked.reshape(result[name].shape)
        return result

    def _edges(self, bias_mat: HostArray | None, edge_index: HostArray | None) -> Edges:
        device, size = self._dense.device, self._shape[-2]
        nodes = int(np.prod(self._shape[:-1]))
        if bias_mat is not None and edge_index is None:
            bias = self._dense.checked("bias_mat", bias_mat, *self._shape[:-1], size).reshape(-1)
            ids = np.arange(nodes, dtype=index_dtype(nodes))
            src = np.repeat(ids.reshape(nodes // max(size, 1), size), size, 0).ravel()
            return Edges(device, nodes, src, ids.repeat(size), bias)
        if edge_index is None or bias_mat is not None:
            raise InvalidInput("Give either bias_mat or edge_index.")
        if edge_index.ndim != 2 or len(edge_index) != 2:
            raise InvalidInput(f"edge_index must have shape [2, E], got {list(edge_index.shape)}.")
        src, dst = (check_ids(f"edge_index[{i}]", edge_index[i], nodes) for i in range(2))
        return Edges(
            device, nodes, src.astype(index_dtype(nodes)), dst.astype(index_dtype(nodes)), None
        )

    def forward(self) -> HostArray:
        y = np.hstack([group.forward() for group in self._groups])
        y = y.reshape(*self._shape[:-1], self._heads, self._width)
        if self._options.output_transform == "sum":
            return np.asarray(y.sum(-2))
        return y.reshape(*self._shape[:-1], self._heads * self._width)

    def backward(self, grad_y: HostArray) -> Parameters:
        copies = self._heads if self._options.output_transform == "sum" else 1
        width = self._heads * self._width // copies
        by_y = self._dense.checked("grad_y", grad_y, *self._shape[:-1], width).reshape(-1, width)
        parts = np.hsplit(np.tile(by_y, copies), len(self._groups))
        by_x, by_bias, by_parameters = zip(*map(_Heads.backward, self._groups, parts), strict=True)
        result = {"x": np.sum(by_x, 0).reshape(self._shape)}
        if by_bias[0] is not None:
            result["bias_mat"] = np.sum(by_bias, 0).reshape(*self._shape[:-1], self._shape[-2])
        for name, array in self._given.items():
            result[name] = np.reshape([each[name] for each in by_parameters], array.shape)
        return result

"""y = mean over K of act(dropout(x w^T + b)), for x of shape [N, K, F]."""

import numpy as np

from graphtap_kernels.aggregators.dense import Activation, Dense
from graphtap_kernels.arrays.ragged import broadcast
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.segments.reduce import reduce_segments


class MeanAggregator:
    def __init__(
        self,
        device: Device,
        x: HostArray,
        w: HostArray | None = None,
        b: HostArray | None = None,
        activation: Activation = "none",
        dropout: float = 0.0,
        random_seed: int | None = None,
    ) -> None:
        if x.ndim != 3:
            raise InvalidInput(f"x must have shape [nodes, neighbours, features], got {x.shape}.")
        self._dense = dense = Dense(device, x, random_seed)
        self._shape, (nodes, neighbors, features) = x.shape, x.shape
        self._outputs = features if w is None else len(w)
        self._w = None if w is None else dense.checked("w", w, self._outputs, features)
        self._b = None if b is None else dense.checked("b", b, self._outputs)
        self._activation, self._dropout = activation, dropout
        self._offsets = np.arange(nodes + 1) * neighbors

        rows = x.reshape(nodes * neighbors, features)
        self._x = z = device.upload(rows.astype(dense.dtype, copy=w is None))
        if self._w is not None:
            z = dense.linear(self._x, self._w)
        if self._b is not None:
            z = dense.add(z, device.upload(self._b[None]))
        self._z = dense.dropout(z, dropout, 0)

    def forward(self) -> Pending:
        y = self._dense.activate(self._z, self._activation)
        return reduce_segments(self._dense.device, y, self._offsets, "mean")

    def backward(self, grad_y: HostArray) -> dict[str, HostArray]:
        dense, device, (nodes, neighbors, _) = self._dense, self._dense.device, self._shape
        shares = dense.checked("grad_y", grad_y, nodes, self._outputs) / max(neighbors, 1)
        gradient = device.compute(broadcast(device, device.upload(shares), self._offsets))
        gradient = dense.activate(self._z, self._activation, gradient)
        gradient = dense.dropout(gradient, self._dropout, 0)
        result = {}
        if self._b is not None:
            result["b"] = dense.column_sums(gradient)
        if self._w is not None:
            gradient, result["w"] = dense.linear_backward(self._x, self._w, gradient)
        return result | {"x": device.download(gradient).reshape(self._shape)}

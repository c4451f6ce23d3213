"""The layers that aggregators are built from, on [rows, columns] float arrays."""

from typing import Any, Literal, get_args

import numpy as np

from graphtap_kernels.arrays.floats import is_float
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import DROPOUT, branch, unit
from graphtap_kernels.runtime.intrinsics import column_step, first_column, first_row, row_step, u64
from graphtap_kernels.runtime.maths import decay
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel
from graphtap_kernels.segments.reduce import reduce_segments

Activation = Literal["none", "relu", "elu", "leakyrelu", "tanh", "sigmoid"]
NONE, RELU, ELU, LEAKYRELU, TANH, SIGMOID = range(6)
LEAK = 0.2
f64: Any = np.float64


@helper
def activation(z: Any, kind: int) -> Any:
    """Every case is computed and one chosen, so that the loop has no branch and vectorises."""
    scaled = z + z if kind == TANH else z
    tail = f64(decay(-scaled if scaled > 0 else scaled))
    sigmoid = (1.0 if scaled > 0 else tail) / (1 + tail)
    negative = 0.0 if kind == RELU else (tail - 1 if kind == ELU else LEAK * z)
    y = negative if (z < 0) & (kind != NONE) else f64(z)
    return 2 * sigmoid - 1 if kind == TANH else (sigmoid if kind == SIGMOID else y)


@helper
def slope(z: Any, kind: int) -> Any:
    y = activation(z, kind)
    result = 1.0
    if kind == TANH:
        result = 1 - y * y
    elif kind == SIGMOID:
        result = y * (1 - y)
    elif z <= 0 and kind != NONE:
        result = 0.0 if kind == RELU else (y + 1 if kind == ELU else LEAK)
    return result


@kernel
def activate_items(start: int, stop: int, z: Array, kind: int, gradient: Array, out: Array) -> None:
    """Forward, or with a `gradient`, backward."""
    for i in range(start + first_row(), stop, row_step()):
        if len(gradient):
            out[u64(i)] = gradient[u64(i)] * slope(z[u64(i)], kind)
        else:
            out[u64(i)] = activation(z[u64(i)], kind)


@kernel
def drop_items(
    start: int, stop: int, values: Array, random_seed: Array, mask: int, chance: float, out: Array
) -> None:
    stream = branch(branch(random_seed[0], DROPOUT), mask)
    for i in range(start + first_row(), stop, row_step()):
        out[i] = values[i] * (0.0 if unit(branch(stream, i)) < chance else 1 / (1 - chance))


@kernel
def add_rows(start: int, stop: int, more: Array, out: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = u64(i if len(more) > 1 else 0)
        for c in range(first_column(), out.shape[1], column_step()):
            out[u64(i), u64(c)] += more[row, u64(c)]


class Dense:
    """Computes in float64 if `x` is, else in float32."""

    def __init__(self, device: Device, x: HostArray, random_seed: int | None) -> None:
        if not is_float(x.dtype):
            raise InvalidInput(f"x must hold floats, got {x.dtype}.")
        self.device, self._random_seed = device, random_seed
        self.dtype = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)

    def checked(self, name: str, array: HostArray, *shape: int) -> HostArray:
        if array.shape != shape or array.dtype.kind == "c":
            raise InvalidInput(
                f"{name} must be real with shape {list(shape)}, got {array.dtype} "
                f"{list(array.shape)}."
            )
        return array.astype(self.dtype, copy=False)

    def add(self, out: Array, more: Array) -> Array:
        """In place. One row is added to every row."""
        self.device.launch(add_rows, len(out), more, out, columns=out.shape[1])
        return out

    def linear(self, x: Array, w: HostArray, b: HostArray | None = None) -> Array:
        y = self.device.matmul(x, self.device.upload(w), transpose_b=True)
        return y if b is None else self.add(y, self.device.upload(b.reshape(1, b.size)))

    def linear_backward(self, x: Array, w: HostArray, gradient: Array) -> tuple[Array, HostArray]:
        """The gradients of `x` and of `w`."""
        by_w = self.device.download(self.device.matmul(gradient, x, transpose_a=True))
        return self.device.matmul(gradient, self.device.upload(w)), by_w

    def sums(self, values: Array, offsets: HostArray, **options: Any) -> Array:
        return self.device.compute(reduce_segments(self.device, values, offsets, "sum", **options))

    def column_sums(self, values: Array) -> HostArray:
        return self.device.download(self.sums(values, np.array([0, len(values)])))[0, :]

    def activate(self, z: Array, kind: Activation, gradient: Array | None = None) -> Array:
        """Forward, or with the result's `gradient`, the gradient of `z`."""
        out, code = self.device.empty(z.shape, z.dtype), get_args(Activation).index(kind)
        flat = self.device.empty(0, z.dtype) if gradient is None else gradient.reshape(-1)
        self.device.launch(
            activate_items, z.size, z.reshape(-1), code, flat, out.reshape(-1), cost=4
        )
        return out

    def dropout(self, values: Array, chance: float, mask: int) -> Array:
        """The mask depends only on the random seed and its number, so this is its own backward."""
        if not chance:
            return values
        if self._random_seed is None:
            raise InvalidInput("Dropout needs a random_seed, the same forward and backward.")
        out = self.device.empty(values.shape, values.dtype)
        seed = self.device.upload(np.array([self._random_seed], np.uint64))
        arguments = values.reshape(-1), seed, mask, chance, out.reshape(-1)
        self.device.launch(drop_items, values.size, *arguments, cost=2)
        return out

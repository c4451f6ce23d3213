"""What a kernel cannot take from `math`: a count of bits, and the exponential function."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from graphtap_kernels.runtime.intrinsics import i64, u64
from graphtap_kernels.runtime.portable import helper, on_gpu

cupy: Any = None  # Bound by `for_gpu`.
f32: Any = np.float32
PAIRS, NIBBLES, BYTES, ONES = (u64((2**64 - 1) // each) for each in (3, 5, 17, 255))


@helper
def count_ones(word: Any) -> Any:
    """LLVM makes one instruction of these steps, and a GPU takes them with no branch."""
    bits = u64(word) - ((u64(word) >> u64(1)) & PAIRS)
    bits = (bits & NIBBLES) + ((bits >> u64(2)) & NIBBLES)
    return i64((((bits + (bits >> u64(4))) & BYTES) * ONES) >> u64(56))


def _gpu_decay(x: Any) -> Any:
    return cupy.exp(x)


@on_gpu(_gpu_decay)
def decay(x: Any) -> Any:
    """exp(x), for x of at most 0."""
    return np.exp(x)


def _decay_float32(x: Any) -> Any:
    """Numba calls libm one value at a time. This vectorises, and is right to about 2 ulp."""
    lowest = f32(-87)
    held = x if x > lowest else lowest
    power = np.floor(held * f32(1.44269504) + f32(0.5))
    rest = held - power * f32(0.693359375) + power * f32(2.12194440e-4)  # ln 2, in two parts.
    series = f32(1 / 24) + rest * (f32(1 / 120) + rest * (f32(1 / 720) + rest * f32(1 / 5040)))
    series = f32(1) + rest * (f32(1) + rest * (f32(1 / 2) + rest * (f32(1 / 6) + rest * series)))
    result = series * np.int32((np.int32(power) + 127) << 23).view(np.float32)
    return result if x > lowest else (f32(0) if x == x else x)


def _choose_decay(x: Any) -> Any:
    return _decay_float32 if x == types.float32 else lambda x: np.exp(x)


overload(decay, jit_options={"fastmath": {"contract"}, "forceinline": True}, strict=False)(
    _choose_decay
)

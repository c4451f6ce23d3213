"""The few functions whose body differs between the CPU and the GPU.

On the CPU one call walks every row and column, so LLVM sees plain loops and vectorises them. On
the GPU, rows spread over blocks and `threadIdx.y`, and columns over `threadIdx.x`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from graphtap_kernels.runtime.portable import Array, helper, on_gpu

jit: Any = None  # `for_gpu` binds this to cupyx.jit, which a CPU-only install lacks.

AHEAD = 256  # How many items ahead a loop prefetches. A miss lasts as long as a hundred steps.
STRIP_BYTES = 128  # A pair of cache lines, which a CPU fetches together.
u64: Callable[[Any], Any] = np.uint64  # As an index, it also skips Numba's test for negatives.
i64: Callable[[Any], Any] = np.int64
i32: Callable[[Any], Any] = np.int32  # Numba widens to 64 bits, which would halve the vectors.


def _gpu_first_row() -> Any:
    return i64(jit.blockIdx.x) * i64(jit.blockDim.y) + i64(jit.threadIdx.y)


@on_gpu(_gpu_first_row)
@helper
def first_row() -> int:
    return 0


def _gpu_row_step() -> Any:
    return i64(jit.gridDim.x) * i64(jit.blockDim.y)


@on_gpu(_gpu_row_step)
@helper
def row_step() -> int:
    return 1


def _gpu_first_column() -> Any:
    return i64(jit.threadIdx.x)


@on_gpu(_gpu_first_column)
@helper
def first_column() -> int:
    return 0


def _gpu_column_step() -> Any:
    return i64(jit.blockDim.x)


@on_gpu(_gpu_column_step)
@helper
def column_step() -> int:
    return 1


def _gpu_tile_rows() -> int:
    return 1


@on_gpu(_gpu_tile_rows)
@helper
def tile_rows() -> int:
    """How many rows a thread takes at once, where it interleaves their cache misses."""
    return 64


@helper
def width_of(table: Array) -> Any:
    return table.shape[1] + 0  # On the GPU a shape is ptrdiff_t, which `min` cannot mix with int64.


def _lower_prefetch(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], position, types.int64)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # The second-level cache can wait for more lines at once than the first.
        read, to_second_level, is_data = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [address, read, to_second_level, is_data])

    return types.void(array, position), generate


def _gpu_prefetch(array: Array, position: int) -> None:
    pass


# Start loading the item at a flat position. A position outside the array is harmless.
prefetch: Callable[[Array, Any], None] = on_gpu(_gpu_prefetch)(intrinsic(_lower_prefetch))


def _lower_add_strip(_: Any, table: Any, source: Any, out: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        size = out.dtype.bitwidth // 8
        vector = ir.VectorType(context.get_data_type(out.dtype), STRIP_BYTES // size)

        def address(kind: Any, array: Any, position: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [position]), vector.as_pointer())

        ends = address(out, *arguments[2:]), address(table, *arguments[:2])
        total = builder.fadd(*(builder.load(each, typ=vector, align=size) for each in ends))
        builder.store(total, ends[0], align=size)

    return types.void(table, types.int64, out, types.int64), generate


# Add `STRIP_BYTES` of floats to as many, each at a flat position, with no loop. For the CPU alone.
add_strip: Callable[[Array, Any, Array, Any], None] = intrinsic(_lower_add_strip)


def _lower_high_product(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


def _gpu_high_product(a: Any, b: Any) -> Any:
    half = u64(32)
    low = u64(0xFFFFFFFF)
    middle = (a >> half) * (b & low) + (((a & low) * (b & low)) >> half)
    carry = ((a & low) * (b >> half) + (middle & low)) >> half
    return (a >> half) * (b >> half) + (middle >> half) + carry


# The upper 64 bits of the product of two uint64.
high_product: Callable[[Any, Any], Any] = on_gpu(_gpu_high_product)(intrinsic(_lower_high_product))

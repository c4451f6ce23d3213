"""The CPU's gather for large results.

An ordinary store first reads the cache line that it will overwrite. Non-temporal stores skip that
read, a third of a gather's memory traffic, but they must cover whole, aligned lines.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from graphtap_kernels.runtime.intrinsics import i64, u64
from graphtap_kernels.runtime.portable import Array, cpu_function
from graphtap_kernels.runtime.row_copy import ROWS_AHEAD, prefetch_row

LINE = 64
MIN_RESULT_BYTES = 2 << 20  # Anything smaller is better left in the cache.
_Line = ir.VectorType(ir.IntType(64), LINE // 8)


def pays_for(out: Array) -> bool:
    return bool(out.nbytes >= MIN_RESULT_BYTES and out.strides[0] >= LINE)


def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, _Line.as_pointer()), align=1)


def _stream(builder: Any, line: Any, address: Any) -> None:
    store = builder.store(line, builder.inttoptr(address, _Line.as_pointer()), align=LINE)
    store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))


def _lower_stream_line(_: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _stream(builder, _load(builder, arguments[0]), arguments[1])

    return types.void(types.int64, types.int64), generate


def _lower_stream_seam(_: Any, before: Any, after: Any, skip: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = cgutils.alloca_once(builder, _Line, size=2)
        for half in range(2):
            place = builder.gep(pair, [cgutils.int32_t(half)])
            builder.store(_load(builder, arguments[half]), place, align=1)
        seam = builder.add(builder.ptrtoint(pair, ir.IntType(64)), arguments[2])
        _stream(builder, _load(builder, seam), arguments[3])

    return types.void(*[types.int64] * 4), generate


def _lower_fence(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


_stream_line: Callable[[int, int], None] = intrinsic(_lower_stream_line)
# Lay the lines at two addresses end to end, and stream the line that starts `skip` bytes in.
_stream_seam: Callable[[int, int, int, int], None] = intrinsic(_lower_stream_seam)
_fence: Callable[[], None] = intrinsic(_lower_fence)


@cpu_function
def stream_rows(start: int, stop: int, table: Array, index: Array, out: Array) -> None:
    """`out[start:stop] = table[index[start:stop]]` for byte rows of at least one line."""
    width, table_address = table.shape[1], i64(table.ctypes.data)
    target = i64(out.ctypes.data) + start * width
    done = -target % LINE  # Bytes of the current row that are already written.
    for column in range(done):
        out[start, column] = table[index[start], column]
    target += done
    for i in range(start, stop):
        prefetch_row(table, index[u64(min(i + ROWS_AHEAD, stop - 1))], 1)
        row = table_address + index[u64(i)] * width
        while done + LINE <= width:
            _stream_line(row + done, target)
            done += LINE
            target += LINE
        if i + 1 == stop:
            for column in range(done, width):
                out[i, column] = table[index[i], column]
        elif done == width:
            done = 0
        else:
            done += LINE - width
            _stream_seam(row + width - LINE, table_address + index[i + 1] * width, done, target)
            target += LINE
    _fence()  # Non-temporal stores are unordered; publish them before the reply is.

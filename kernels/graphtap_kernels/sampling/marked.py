"""Finding the entries of a row whose neighbours have a mark in a table of bits."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from graphtap_kernels.runtime.intrinsics import i64, u64
from graphtap_kernels.runtime.lanes import I32, I64, LANES, Lanes, vector_of
from graphtap_kernels.runtime.portable import Array, helper, on_gpu
from graphtap_kernels.sampling.node_sets import word_of


def _lower_list_lanes(
    _: Any,
    neighbors: Any,
    at: Any,
    count: Any,
    marks: Any,
    first: Any,
    mask: Any,
    entries: Any,
    out: Any,
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        node, entry = (context.get_data_type(own.dtype) for own in (neighbors, entries))
        lanes = Lanes(context, builder, arguments[2])
        nodes = lanes.load(lanes.address(neighbors, *arguments[:2]), node)
        # By halves of words, of which one instruction gathers twice as many.
        half_mask = lanes.each(builder.or_(builder.shl(arguments[5], I64(1)), I64(1)), node)
        places = builder.and_(builder.lshr(nodes, lanes.each(I64(5), node)), half_mask)
        halves = lanes.gather(lanes.address(marks, *arguments[3:5]), places)
        shifts = builder.and_(builder.trunc(nodes, vector_of(I32)), lanes.each(I64(31), I32))
        is_marked = builder.trunc(builder.lshr(halves, shifts), lanes.live.type)

        own = builder.add(lanes.each(arguments[1], entry), lanes.numbers(entry))
        lanes.store(lanes.compress(own, is_marked), lanes.address(entries, *arguments[6:]))
        return builder.ctpop(builder.zext(builder.bitcast(is_marked, ir.IntType(LANES)), I64))

    number = types.int64
    return number(neighbors, number, number, marks, number, number, entries, number), generate


# `list_marked` for `count` entries, at most `LANES`, side by side. Gives how many it kept.
_list_lanes: Callable[..., Any] = intrinsic(_lower_list_lanes)


def _gpu_list_marked(
    neighbors: Array,
    begin: Any,
    end: Any,
    marks: Array,
    first: Any,
    mask: Any,
    entries: Array,
    out: Any,
) -> Any:
    marked = i64(out)
    for entry in range(begin, end):
        node = i64(neighbors[u64(entry)])
        entries[u64(marked)] = entry
        marked += (marks[u64(first + word_of(node, mask))] >> (node & 63)) & 1
    return marked


@on_gpu(_gpu_list_marked)
@helper
def list_marked(
    neighbors: Array,
    begin: Any,
    end: Any,
    marks: Array,
    first: Any,
    mask: Any,
    entries: Array,
    out: Any,
) -> Any:
    """Write them to `entries` from `out` on, which has room for all. Gives where they end."""
    while begin < end:
        count = min(end - begin, LANES)
        out += _list_lanes(neighbors, begin, count, marks, first, mask, entries, out)
        begin += LANES
    return out

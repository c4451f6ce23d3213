"""From lists of edges to an adjacency, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import offsets_of, total_of
from graphtap_kernels.arrays.rows import RaggedRows
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES, Adjacency, runs_of
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.offsets import first_above
from graphtap_kernels.runtime.portable import Array, kernel


class EdgeList(NamedTuple):
    """One type's edges by id. Each is to be listed under its end in `owners`."""

    number: int
    owners: Array
    others: Array
    both_ways: bool = False  # And under its other end too, unless it is a self-loop.
    ids: Array = None  # Unless they count from 0.


@kernel
def list_ends(
    start: int,
    stop: int,
    own: Array,
    other: Array,
    both_ways: bool,
    stride: int,
    shift: int,
    count: int,
    rows: Array,
    others: Array,
) -> None:
    """Node n has row `n * stride + shift`. An entry that is not listed here gets row `count`."""
    for edge in range(start + first_row(), stop, row_step()):
        at = 2 * edge if both_ways else edge
        rows[at] = min(u64(i64(own[edge]) * stride + shift), u64(count))
        others[at] = other[edge]
        if both_ways:
            rows[at + 1] = min(u64(i64(other[edge]) * stride + shift), u64(count))
            others[at + 1] = own[edge]
            if own[edge] == other[edge]:
                rows[at + 1] = count


@kernel
def identify_entries(
    start: int, stop: int, lists: Array, bases: Array, ids: Array, types: Array
) -> None:
    """From positions in the joined lists to edge ids. `lists` has their numbers and doublings."""
    for i in range(start + first_row(), stop, row_step()):
        own = first_above(bases, 1, len(bases) - 1, ids[u64(i)]) - 1
        ids[u64(i)] = (ids[u64(i)] - bases[own]) >> lists[own, 1]
        if len(types):
            types[u64(i)] = lists[own, 0]


@kernel
def cut_runs(
    start: int, stop: int, nodes: Array, types: Array, starts: Array, out: Array, row_types: Array
) -> None:
    """Write where each node's rows begin to `out`; with no `starts`, count them."""
    for node in range(start + first_row(), stop, row_step()):
        count = 0
        i = i64(nodes[node])
        while i < nodes[node + 1]:
            if len(starts):
                out[starts[node] + count] = i
                row_types[starts[node] + count] = types[u64(i)]
            count += 1
            i = first_above(types, i + 1, nodes[node + 1], types[u64(i)])
        if not len(starts):
            out[node] = count
        elif count:
            out[starts[node + 1]] = nodes[node + 1]


def _runs(device: Device, node_offsets: Array, types: Array) -> tuple[Array, RaggedRows]:
    nodes = len(node_offsets) - 1
    counts, cost = device.empty(nodes, np.int64), len(types) // max(nodes, 1) + 1
    device.launch(cut_runs, nodes, node_offsets, types, counts[:0], counts, types[:0], cost=cost)
    starts = device.prefix_sum(counts)
    rows = total_of(device, starts)
    offsets, row_types = device.zeros(rows + 1, np.int64), device.empty(rows, np.int32)
    device.launch(cut_runs, nodes, node_offsets, types, starts, offsets, row_types, cost=cost)
    return offsets, runs_of(device, starts, row_types)


def group_edges(device: Device, lists: Sequence[EdgeList], nodes: range) -> Adjacency:
    """The entries of `nodes`, from lists in the order of their numbers."""
    numbers, one, has_runs = [each.number for each in lists], lists[0], len(lists) > MAX_FEW_TYPES
    stride, is_plain = 1 if has_runs else len(lists), len(lists) == 1 and not one.both_ways
    bases = offsets_of(np.array([len(each.owners) << each.both_ways for each in lists]))
    rows, others, count = one.owners, one.others, len(nodes) * stride
    if nodes.start or not is_plain:
        rows, others = (
            device.empty(int(bases[-1]), d) for d in (index_dtype(count + 1), others.dtype)
        )
        for slot, (each, at) in enumerate(zip(lists, bases.tolist(), strict=False)):
            layout = stride, slot % stride - nodes.start * stride, count
            device.launch(list_ends, len(each.owners), *each[1:4], *layout, rows[at:], others[at:])
    offsets, ids = device.group(rows, count + 1)
    del rows
    offsets, ids = offsets[:-1], ids[: total_of(device, offsets[:-1])]
    neighbors, types = take(device, others, ids), device.empty(len(ids) * has_runs, np.int32)
    if not is_plain:
        tables = np.array([(each.number, each.both_ways) for each in lists]), bases
        device.launch(identify_entries, len(ids), *map(device.upload, tables), ids, types, cost=4)
    offsets, runs = _runs(device, offsets, types) if has_runs else (offsets, None)
    grouped = Adjacency.of(device, numbers, offsets, neighbors, ids, runs, nodes.start)
    if not (names := {each.number: each.ids for each in lists if each.ids is not None}):
        return grouped
    dtype = np.result_type(ids.dtype, *(each.dtype for each in names.values()))

    def name(number: int, _: Array, places: Array) -> Array:
        own = take(device, names[number], places) if number in names else places
        return own.astype(dtype, copy=False)

    return grouped.with_arrays(edge_ids=grouped.by_entry(numbers, dtype, name))


@kernel
def scatter_ends(
    start: int,
    stop: int,
    nodes: Array,
    neighbors: Array,
    edge_ids: Array,
    both_ways: bool,
    first: int,
    owners: Array,
    others: Array,
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        if not both_ways or neighbors[i] <= nodes[i]:
            owners[u64(edge_ids[i] - first)] = nodes[i]
            others[u64(edge_ids[i] - first)] = neighbors[i]


def list_edges(
    adjacency: Adjacency, number: int, count: int, both_ways: bool, first: int = 0
) -> EdgeList:
    """Undo `group_edges`, for one type's ids from `first` on. An edge that is listed both ways is
    its higher end's.
    """
    device = adjacency.device
    ends = [device.zeros(count - first, adjacency.neighbors.dtype) for _ in range(2)]
    for _, *piece in adjacency.entries(number):
        device.launch(scatter_ends, len(piece[0]), *piece, both_ways, first, *ends, cost=4)
    return EdgeList(number, ends[0], ends[1], both_ways)

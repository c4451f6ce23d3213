"""Products of a normalised adjacency and a column, a strip of its values at a time.

A strip is small enough for a GPU, and largely stays in a CPU's cache. Rows are scaled before and
after they are summed, and never while: a GPU would fuse the two steps, and round otherwise.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from graphtap_kernels.arrays.floats import FLOAT32, is_float
from graphtap_kernels.arrays.gather import as_rows, put
from graphtap_kernels.arrays.ragged import PIECE_ITEMS, offsets_of, pieces, places_in
from graphtap_kernels.graph.changed_columns import ChangedColumn
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.graph.withheld import refuse_withheld, visible_ids
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import (
    STRIP_BYTES,
    add_strip,
    column_step,
    first_column,
    first_row,
    i64,
    prefetch,
    row_step,
    u64,
)
from graphtap_kernels.runtime.memory import Allocator
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel, on_gpu
from graphtap_kernels.segments.reduce import reduce_segments

SPAN = 1024  # A longer row is summed in parts. It is the same on every device, and so are the sums.
ENTRIES_AHEAD = 48


def _gpu_add_rows(
    table: Array, neighbors: Array, begin: Any, end: Any, skipped: Any, out: Array, at: Any
) -> None:
    for c in range(first_column(), out.shape[1], column_step()):
        total = out[at, c]
        for i in range(begin, end):
            if neighbors[i] != skipped:
                total += table[i64(neighbors[i]), c]
        out[at, c] = total


@on_gpu(_gpu_add_rows)
@helper
def add_rows(
    table: Array, neighbors: Array, begin: Any, end: Any, skipped: Any, out: Array, at: Any
) -> None:
    width, last = out.shape[1], len(neighbors) - 1
    for i in range(begin, end):
        soon = i64(neighbors[u64(min(i + ENTRIES_AHEAD, last))]) * width
        prefetch(table, soon)
        prefetch(table, soon + width - 1)
        row = i64(neighbors[u64(i)])
        if row != skipped and width * out.itemsize == STRIP_BYTES:
            add_strip(table, row * width, out, at * width)
        elif row != skipped:
            for c in range(width):
                out[u64(at), u64(c)] += table[u64(row), u64(c)]


@kernel
def sum_spans(
    start: int,
    stop: int,
    table: Array,
    neighbors: Array,
    nodes: Array,
    begins: Array,
    sizes: Array,
    skips_loops: bool,
    out: Array,
) -> None:
    """One that is longer than `SPAN` is left out."""
    for s in range(start + first_row(), stop, row_step()):
        for c in range(first_column(), out.shape[1], column_step()):
            out[u64(s), u64(c)] = 0
        begin = i64(begins[s])
        skipped = i64(nodes[s]) if skips_loops else i64(-1)
        if sizes[s] <= SPAN:
            add_rows(table, neighbors, begin, begin + sizes[s], skipped, out, s)


@kernel
def scale_strip(
    start: int,
    stop: int,
    rows: Array,
    first: int,
    added: Array,
    scales: Array,
    out: Array,
    out_first: int,
) -> None:
    """`(rows + added) * scales`, for as many columns as `added` has, even if it has no rows."""
    for i in range(start + first_row(), stop, row_step()):
        scale = scales[u64(i)]
        for c in range(first_column(), added.shape[1], column_step()):
            value = rows[u64(i), u64(first + c)]
            if len(added):
                value += added[u64(i), u64(c)]
            out[u64(i), u64(out_first + c)] = value * scale


def _loops(topology: Topology, edge_type: EdgeType) -> HostArray:
    """Each self-loop's node."""
    found = []
    for piece in topology.entries(edge_type):
        owners, neighbors = topology.device.fetch([piece.owners, piece.neighbors])
        found.append(owners[owners == neighbors])
    return np.concatenate(found)


class Propagation:
    def __init__(
        self, graph: Snapshot, edge_type: EdgeType, name: str, norm: str, self_loops: bool
    ) -> None:
        if (node_type := edge_type.dst) != edge_type.src:
            raise InvalidInput(f"propagate needs edges within one node type, not {edge_type}.")
        self._column, table = graph.column(node_type, name), graph.columns[node_type]
        dtype, is_date = self._column.dtype, graph.schema.is_datetime(node_type, name)
        if name in table.categories or is_date or dtype.kind == "c":
            raise InvalidInput(
                f"The column {name!r} does not hold real numbers. To propagate labels, store them "
                "one-hot."
            )
        refuse_withheld(graph, name)
        self._graph, self._edge_type, self._norm = graph, edge_type, norm
        self._self_loops, self._earlier = self_loops, table.derived.get(name)
        self.dtype: np.dtype[Any] = dtype if is_float(dtype) else FLOAT32
        self._working = np.dtype(np.float64) if dtype == np.float64 else FLOAT32
        self._is_on_host = isinstance(graph.device.or_empty(None), np.ndarray)
        self._is_in_place = self._is_on_host and self.dtype == self._working
        self.bytes_each = math.prod(self._column.shape) * self.dtype.itemsize

    def derivation(self) -> Derivation:
        """What the column itself had read of this edge type is visible, or it would be withheld."""
        own = {self._edge_type: visible_ids(self._graph.topology, self._edge_type)}
        return Derivation.of((self._earlier.edges if self._earlier else {}) | own)

    def hops(self, count: int, allocator: Allocator) -> Iterator[HostArray]:
        """`allocator` gives the results, and a strip."""
        device, shape, dtype = self._graph.device, self._column.shape, self._working
        rows = _Rows(self._graph.topology, self._edge_type, self._self_loops)
        before, after = self._scales(rows.degrees + self._self_loops)
        nodes, width = shape[0], math.prod(shape[1:])
        fitting = int(min(STRIP_BYTES, device.room() / max(nodes, 1))) // dtype.itemsize
        step = max(min(fitting, width), 1)
        make = partial(_aligned, allocator) if self._is_on_host else device.empty
        room = make(nodes * step, dtype)
        slab = device.slab_items // step
        source = self._source(out := allocator(shape, self.dtype))
        for hop in range(count):
            source, out = (out, allocator(shape, self.dtype)) if hop else (source, out)
            for strip in pieces(width, step):
                columns = strip.stop - strip.start
                table = room[: nodes * columns].reshape(nodes, columns)
                for own in pieces(nodes, slab):
                    self._read(as_rows(source)[own], strip, before[own], table[own])
                for own in pieces(nodes, slab):
                    loops = table[own] if self._self_loops else table[:0]
                    self._write(rows.sums(table, own), loops, after[own], as_rows(out)[own], strip)
            yield out

    def _source(self, out: HostArray) -> HostArray:
        """The column as it lies, or else copied to where the first hop will overwrite it."""
        column = self._column
        is_plain = not isinstance(column, ChangedColumn) and column.dtype == self.dtype
        if is_plain and isinstance(column.stored, np.ndarray):
            return column.stored
        for own in pieces(len(out), PIECE_ITEMS // max(out[:1].size, 1) + 1):
            out[own] = column.read(own)
        return out

    def _read(self, rows: HostArray, strip: slice, scales: Array, table: Array) -> None:
        device, first = self._graph.device, strip.start
        if not self._is_in_place:
            rows, first = device.upload(rows[:, strip].astype(self._working)), 0
        arguments = rows, first, table[:0], scales, table, 0
        device.launch(scale_strip, len(table), *arguments, columns=table.shape[1])

    def _write(
        self, sums: Array, loops: Array, scales: Array, out: HostArray, strip: slice
    ) -> None:
        device, target = self._graph.device, (out, strip.start) if self._is_in_place else (sums, 0)
        device.launch(
            scale_strip, len(sums), sums, 0, loops, scales, *target, columns=sums.shape[1]
        )
        if not self._is_in_place:
            try:
                with np.errstate(over="raise"):
                    out[:, strip] = device.download(sums)
            except FloatingPointError:
                raise InvalidInput(
                    f"The sums are too large for {out.dtype}. Store the column as float32."
                ) from None

    def _scales(self, degrees: HostArray) -> list[Array]:
        """For each node as a source, and as a destination."""
        inverse = np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees > 0)
        ones, root = np.ones(len(degrees)), np.sqrt(inverse)
        both = {"sym": (root, root), "mean": (ones, inverse), "sum": (ones, ones)}[self._norm]
        return [self._graph.device.upload(each.astype(self._working)) for each in both]


def _aligned(allocator: Allocator, size: int, dtype: np.dtype[Any]) -> HostArray:
    """So that no strip's row touches more cache lines than it fills."""
    flat: HostArray = allocator(size + STRIP_BYTES, dtype)
    return flat[-flat.ctypes.data % STRIP_BYTES // dtype.itemsize :]


class _Rows:
    """Each node's incoming edges of one type, perhaps without its self-loops."""

    def __init__(self, topology: Topology, edge_type: EdgeType, skips_loops: bool) -> None:
        device, count = topology.device, topology.nodes[edge_type.dst]
        adjacency, nodes = topology.adjacency(edge_type.dst, "in"), device.upload(np.arange(count))
        self._device, self._neighbors, self._skips_loops = device, adjacency.neighbors, skips_loops
        self._spans = nodes, *adjacency.find(topology.edges[edge_type].number, nodes)
        self._begins, self._sizes = device.fetch(self._spans[1:])
        self.degrees = self._sizes.astype(np.int64)
        if skips_loops:
            loops = topology.index(("self-loops", edge_type), _loops, topology, edge_type)
            self.degrees -= np.bincount(loops, minlength=count)

    def _sum(self, table: Array, spans: list[Array], mean_size: float) -> Array:
        out = self._device.empty((len(spans[0]), width := table.shape[1]), table.dtype)
        arguments = table, self._neighbors, *spans, self._skips_loops, out
        cost = int(mean_size) * 4 // width + 1
        self._device.launch(sum_spans, len(out), *arguments, columns=width, cost=cost)
        return out

    def sums(self, table: Array, nodes: slice) -> Array:
        """Of these nodes' neighbours' rows."""
        device, begins, sizes = self._device, self._begins[nodes], self._sizes[nodes]
        found = self._sum(table, [each[nodes] for each in self._spans], sizes.mean())
        if len(hubs := np.flatnonzero(sizes > SPAN)):
            offsets = offsets_of(counts := -(-sizes[hubs] // SPAN))
            own, done = hubs.repeat(counts), (SPAN * places_in(offsets)).astype(sizes.dtype)
            spans = nodes.start + own, begins[own] + done, np.minimum(sizes[own] - done, SPAN)
            parts = self._sum(table, list(map(device.upload, spans)), SPAN)
            sums = device.compute(reduce_segments(device, parts, offsets, "sum"))
            put(device, sums, device.upload(hubs), found)
        return found

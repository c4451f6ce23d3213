"""The edges at one node type, of all their edge types, as rows of neighbours and edge ids.

With a few edge types, each node has a row for each. With more, it has a run of rows: one for each
type that it has edges of. So memory follows the edges, and a kernel that works on rows serves both.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.arrays.gather import put, take
from graphtap_kernels.arrays.ragged import (
    PIECE_ITEMS,
    flagged,
    offsets_of,
    pieces,
    places_in,
    total_of,
)
from graphtap_kernels.arrays.rows import KEY_MASK, RaggedRows
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_above, number_rows, segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel

MAX_FEW_TYPES = 3  # Part of the stored format.
EVERY_ENTRY = 2**62


class Entries(NamedTuple):
    """Some entries of one edge type, node after node."""

    places: Array  # Where they are in the adjacency; empty if they are all, in order.
    owners: Array
    neighbors: Array
    edge_ids: Array


class Edit(NamedTuple):
    """How an adjacency differs from the one before it."""

    rows: HostArray  # Rising.
    types: HostArray
    is_anew: HostArray  # Whether a row may differ in more than what was appended.
    appended: RaggedRows  # For each of the others.


@helper
def row_in_run(types: Array, rows: Array, begin: Any, size: Any, number: Any) -> Any:
    """A node's row of one edge type, or -1."""
    end = i64(begin) + size
    at = first_above(types, begin, end, number - 1)
    row = i64(-1)
    if at < end and types[u64(at)] == number:
        row = i64(rows[u64(at)]) if len(rows) else at
    return row


@kernel
def find_in_runs(
    start: int, stop: int, types: Array, rows: Array, number: int, begins: Array, sizes: Array
) -> None:
    """From each node's run to its row of one type, or -1, in `begins`."""
    for i in range(start + first_row(), stop, row_step()):
        soon = begins[u64(min(i + AHEAD // 4, stop - 1))]
        prefetch(types, soon)
        begins[u64(i)] = row_in_run(types, rows, begins[u64(i)], sizes[u64(i)], number)


@kernel
def locate_entries(
    start: int,
    stop: int,
    skipped: int,
    offsets: Array,
    begins: Array,
    nodes: Array,
    first: int,
    places: Array,
    owners: Array,
) -> None:
    """`offsets` cuts a type's entries into its rows. Without `nodes`, each node has one."""
    own = 0
    for i in range(start + first_row(), stop, row_step()):
        own = segment_of(offsets, skipped + i, own)
        if len(places):
            places[u64(i)] = begins[own] + skipped + i - offsets[own]
        owners[u64(i)] = first + (i64(nodes[own]) if len(nodes) else own)


@kernel
def subtract_positions(start: int, stop: int, order: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        order[u64(i)] -= i


def as_shifts(device: Device, order: Array) -> Array:
    """From entries to how far off each is, which stays true when a row moves."""
    device.launch(subtract_positions, len(order), order)
    return order


def runs_of(device: Device, starts: Array, types: Array) -> RaggedRows:
    """Each node's edge types, rising. Once they have changed, `rows` has each one's row too."""
    return RaggedRows(device, starts, {"types": types})


def rows_in(runs: RaggedRows) -> Array:
    """Empty, as long as a type's place is its row."""
    return runs.device.or_empty(runs.arrays.get("rows"))


class Adjacency(Indexed):
    """Stored rows rise by edge id. An index is an adjacency too, and may have further arrays."""

    def __init__(
        self,
        numbers: Sequence[int],
        rows: RaggedRows,
        runs: RaggedRows | None = None,
        first: int = 0,
    ) -> None:
        super().__init__(rows.device)
        self.numbers, self.rows, self.runs = numbers, rows, runs  # Runs, if it has many types.
        self.neighbors, self.edge_ids = rows.arrays["neighbors"], rows.arrays["edge_ids"]
        self.first = first  # The lowest node that it has rows for. Only a shard's is not 0.
        self._before: tuple[weakref.ref[Adjacency], Edit] | None = None

    @classmethod
    def of(
        cls,
        device: Device,
        numbers: Sequence[int],
        offsets: Array,
        neighbors: Array,
        edge_ids: Array,
        runs: RaggedRows | None = None,
        first: int = 0,
    ) -> "Adjacency":
        entries = {"neighbors": neighbors, "edge_ids": edge_ids}
        return cls(numbers, RaggedRows(device, offsets, entries), runs, first)

    def find(self, number: int, keys: Array) -> tuple[Array, Array]:
        """The begins and the sizes of some nodes' rows of one edge type."""
        if self.runs:
            return self.rows.find(self.rows_in_runs(self.runs, number, keys))
        width = len(self.numbers)
        return self.rows.find(keys, width, self.numbers.index(number) - self.first * width)

    def rows_in_runs(self, runs: RaggedRows, number: int, keys: Array) -> Array:
        found, tables = runs.find(keys, shift=-self.first), (runs.arrays["types"], rows_in(runs))
        self.device.launch(find_in_runs, len(keys), *tables, number, *found, cost=4)
        return found[0]

    # Whole passes

    def _rows_by_type(self, changed: RaggedRows) -> tuple[HostArray, Array, Array]:
        device, runs = self.device, changed.packed()
        cuts, order = device.group(runs.arrays["types"], self.numbers[-1] + 1)
        nodes = device.empty(runs.size, index_dtype(runs.count))
        number_rows(device, runs.bounds, nodes)
        rows = take(device, rows_in(runs), order) if len(rows_in(runs)) else order
        return device.download(cuts), rows, take(device, nodes, order)

    def _rows_of(self, number: int) -> tuple[Array, Array]:
        """A type's rows, and their nodes unless those are all."""
        if self.runs:
            cuts, *listed = self.index("rows by type", self._rows_by_type, self.runs)
            rows, nodes = (each[int(cuts[number]) : int(cuts[number + 1])] for each in listed)
            return rows, nodes
        every = self.numbers.index(number), self.rows.count, len(self.numbers)
        return self.device.upload(np.arange(*every)), self.device.or_empty(None)

    def entries(self, number: int, at_once: int = PIECE_ITEMS) -> Iterator[Entries]:
        """Those of one edge type, in at least one piece. The cost follows that type's edges."""
        device, stored = self.device, (self.neighbors, self.edge_ids)
        offsets, begins = self.rows.bounds, device.empty(0, self.rows.position_dtype)
        nodes = device.or_empty(None)
        if not (are_all := len(self.numbers) == 1 and self.rows.is_packed):
            rows, nodes = self._rows_of(number)
            begins, sizes = self.rows.find(rows)
            offsets = device.prefix_sum(sizes)
        total = total_of(device, offsets)
        for piece in pieces(total, at_once) if total else [slice(0, 0)]:
            count = piece.stop - piece.start
            places = device.empty(0 if are_all else count, begins.dtype)
            owners = device.empty(count, self.neighbors.dtype)
            tables = offsets, begins, nodes, self.first
            device.launch(locate_entries, count, piece.start, *tables, places, owners, cost=2)
            own = (each[piece] if are_all else take(device, each, places) for each in stored)
            yield Entries(places, owners, *own)

    def of_type(self, number: int, nodes: int) -> "Adjacency":
        """One edge type alone, with a row for every node."""
        ((_, owners, neighbors, ids),) = self.entries(number, max(self.rows.size, 1))
        offsets = self.device.sorted_offsets(owners, nodes)
        return Adjacency.of(self.device, [number], offsets, neighbors, ids)

    def packed(self) -> "Adjacency":
        """The same rows, end to end."""
        return self if self.rows.is_packed else self.with_rows(self.rows.packed())

    def as_stored(self, nodes: int) -> "Adjacency":
        """Packed, in the order of so many nodes."""
        if not self.runs:
            return self.with_rows(self.rows.packed(nodes * len(self.numbers)))
        device, runs, rows = self.device, self.runs.packed(nodes), self.rows
        rows = rows.part(device.download(rows_in(runs))) if len(rows_in(runs)) else rows.packed()
        return Adjacency(
            self.numbers, rows, runs_of(device, runs.bounds, runs.arrays["types"]), self.first
        )

    # Of a packed adjacency

    @property
    def offsets(self) -> Array:
        assert self.rows.is_packed
        return self.rows.bounds

    def first_row_of(self, node: int) -> int:
        """On the host."""
        return int(self.runs.bounds[node]) if self.runs else node * len(self.numbers)

    def with_rows(self, rows: RaggedRows) -> "Adjacency":
        return Adjacency(self.numbers, rows, self.runs, self.first)

    def with_arrays(self, **arrays: Array) -> "Adjacency":
        return self.with_rows(RaggedRows(self.device, self.offsets, self.rows.arrays | arrays))

    def sorted_by(self, name: str) -> "Adjacency":
        """Each row by one of its arrays. Equal entries keep their order."""
        return self.with_rows(self.rows.sorted_by(name))

    def where(self, flags: Array) -> "Adjacency":
        """Only the entries whose flag is 1."""
        if self.device.download(flags).all():
            return self
        device, (kept, ranks) = self.device, flagged(self.device, flags)
        offsets = take(device, ranks, self.offsets)
        return self.with_rows(self.rows.map(lambda each: take(device, each, kept), offsets))

    def only(self, numbers: Sequence[int]) -> "Adjacency":
        """Without the entries of other types."""
        if set(self.numbers) <= set(numbers):
            return self
        return self.where(self.by_entry(numbers, np.int8, self.flag_all))

    def flag_all(self, number: int, neighbors: Array, edge_ids: Array) -> Array:
        return self.device.upload(np.ones(len(edge_ids), np.int8))

    def by_entry(
        self, numbers: Sequence[int], dtype: DTypeLike, of: Callable[[int, Array, Array], Array]
    ) -> Array:
        """`of(number, neighbors, edge_ids)` for each entry of these types, and 0 for the others."""
        if len(self.numbers) == 1 and self.numbers[0] in numbers:
            return of(self.numbers[0], self.neighbors, self.edge_ids)
        values = self.device.zeros(len(self.neighbors), dtype)
        for number in sorted(set(numbers) & set(self.numbers)):
            for piece in self.entries(number):
                put(self.device, of(number, piece.neighbors, piece.edge_ids), piece.places, values)
        return values

    def neighbor_order(self) -> Array:
        """Each row's entries by neighbour. Parallel edges keep their order."""
        return self.device.sort_rows(self.offsets, self.neighbors)

    # Changes

    def following(self, before: "Adjacency", edit: Edit) -> "Adjacency":
        self._before = weakref.ref(before), edit
        return self

    def before(self) -> "tuple[Adjacency, Edit] | None":
        """The adjacency that it was made from, while that is still there."""
        return (old, self._before[1]) if self._before and (old := self._before[0]()) else None

    def rows_at(self, numbers: Sequence[int], keys: HostArray) -> tuple[HostArray, HostArray]:
        """Some nodes' rows of some edge types, and each one's type."""
        nodes, width = (keys & KEY_MASK) - self.first, len(self.numbers)
        if not self.runs:
            slots = np.array([self.numbers.index(number) for number in numbers])
            rows = (nodes[:, None] * width + slots).ravel()
            return rows, np.tile(np.array(numbers, np.int32), len(nodes))
        own, download = self.runs.part(nodes), self.device.download
        if len(rows_in(own)):
            rows = download(rows_in(own)).astype(np.int64)
        else:
            begins, sizes = self.runs.spans(nodes)
            rows = begins.repeat(sizes) + places_in(offsets_of(sizes))
        is_wanted = np.isin(types := download(own.arrays["types"]), numbers)
        return rows[is_wanted], types[is_wanted]

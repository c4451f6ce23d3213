"""The edges at one node type, of all their edge types, as rows of neighbours and edge ids.

With a few edge types, each node has a row for each. With more, it has a run of rows: one for each
type that it has edges of. So memory follows the edges, and a kernel that works on rows serves both.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphtap_kernels.arrays.gather import put, take
from graphtap_kernels.arrays.ragged import PIECE_ITEMS, flagged, pieces
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.schema import ID_MASK
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import first_above, segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel

MAX_FEW_TYPES = 3  # Part of the stored format.


class Runs(NamedTuple):
    starts: Array  # int64 [nodes + 1]; node n has the rows starts[n]:starts[n + 1]
    types: Array  # int32 [rows]: each row's edge type, rising within a run


class Entries(NamedTuple):
    """Some entries of one edge type, node after node."""

    places: Array  # Where they are in the adjacency; empty if it has no other type.
    owners: Array
    neighbors: Array
    edge_ids: Array


@kernel
def find_rows(
    start: int,
    stop: int,
    offsets: Array,
    keys: Array,
    stride: int,
    shift: int,
    begins: Array,
    sizes: Array,
) -> None:
    """A node that has no row here has no edges."""
    last = u64(len(offsets) - 1)
    for i in range(start + first_row(), stop, row_step()):
        soon = (i64(keys[u64(min(i + AHEAD, stop - 1))]) & ID_MASK) * stride + shift
        prefetch(offsets, soon)
        prefetch(offsets, soon + 1)
        row = min(u64((i64(keys[u64(i)]) & ID_MASK) * stride + shift), last)
        begins[u64(i)] = offsets[row]
        sizes[u64(i)] = offsets[min(row + u64(1), last)] - offsets[row]


@kernel
def find_in_runs(
    start: int, stop: int, offsets: Array, types: Array, number: int, begins: Array, sizes: Array
) -> None:
    """From each node's run of rows to the entries of one type."""
    for i in range(start + first_row(), stop, row_step()):
        soon = begins[u64(min(i + AHEAD // 4, stop - 1))]
        prefetch(types, soon)
        prefetch(offsets, soon)
        prefetch(offsets, soon + 2)
        end = i64(begins[u64(i)]) + sizes[u64(i)]
        row = first_above(types, begins[u64(i)], end, number - 1)
        found = i64(row < end and types[u64(row)] == number)
        begins[u64(i)] = offsets[u64(row)]
        sizes[u64(i)] = offsets[u64(row + found)] - offsets[u64(row)]


@kernel
def locate_entries(
    start: int,
    stop: int,
    skipped: int,
    own_offsets: Array,
    rows: Array,
    offsets: Array,
    starts: Array,
    first: int,
    places: Array,
    owners: Array,
) -> None:
    """`own_offsets` cuts a type's entries into its `rows`. A type that is alone has no list."""
    own = 0
    node = 0
    for i in range(start + first_row(), stop, row_step()):
        own = segment_of(own_offsets, skipped + i, own)
        if len(rows):
            places[u64(i)] = offsets[rows[own]] + skipped + i - own_offsets[own]
        node = segment_of(starts, rows[own], node) if len(starts) else own
        owners[u64(i)] = first + node


class Adjacency(Indexed):
    """Row r is the entries `offsets[r]:offsets[r + 1]`. Stored rows rise by edge id."""

    def __init__(
        self,
        device: Device,
        numbers: Sequence[int],
        offsets: Array,
        neighbors: Array,
        edge_ids: Array,
        runs: Runs | None = None,
        first: int = 0,
    ) -> None:
        super().__init__(device)
        self.numbers, self.runs = numbers, runs  # Its edge types, and their rows if it has many.
        self.offsets, self.neighbors, self.edge_ids = offsets, neighbors, edge_ids
        self.first = first  # The lowest node that it has rows for. Only a shard's is not 0.

    def first_row_of(self, node: int) -> int:
        """On the host."""
        return int(self.runs.starts[node]) if self.runs else node * len(self.numbers)

    def with_entries(self, offsets: Array, neighbors: Array, edge_ids: Array) -> "Adjacency":
        return Adjacency(
            self.device, self.numbers, offsets, neighbors, edge_ids, self.runs, self.first
        )

    def reordered(self, order: Array) -> "Adjacency":
        entries = (take(self.device, each, order) for each in (self.neighbors, self.edge_ids))
        return self.with_entries(self.offsets, *entries)

    def where(self, flags: Array) -> "Adjacency":
        """Only the entries whose flag is 1."""
        if self.device.download(flags).all():
            return self
        kept, ranks = flagged(self.device, flags)
        entries = (take(self.device, each, kept) for each in (self.neighbors, self.edge_ids))
        return self.with_entries(take(self.device, ranks, self.offsets), *entries)

    def only(self, numbers: Sequence[int]) -> "Adjacency":
        """Without the entries of other types."""
        if set(self.numbers) <= set(numbers):
            return self
        return self.where(self.by_entry(numbers, np.int8, self.flag_all))

    def flag_all(self, number: int, neighbors: Array, edge_ids: Array) -> Array:
        return self.device.upload(np.ones(len(edge_ids), np.int8))

    def segments(
        self, offsets: Array, keys: Array, stride: int = 1, shift: int = 0
    ) -> tuple[Array, Array]:
        """The begins and the sizes of the segments `keys * stride + shift`."""
        found = [self.device.empty(len(keys), self.edge_ids.dtype) for _ in range(2)]
        self.device.launch(find_rows, len(keys), offsets, keys, stride, shift, *found, cost=3)
        return found[0], found[1]

    def find(self, number: int, keys: Array) -> tuple[Array, Array]:
        """The begins and the sizes of some nodes' rows of one edge type."""
        if not (runs := self.runs):
            width = len(self.numbers)
            return self.segments(
                self.offsets, keys, width, self.numbers.index(number) - self.first * width
            )
        found = self.segments(runs.starts, keys, shift=-self.first)
        self.device.launch(
            find_in_runs, len(keys), self.offsets, runs.types, number, *found, cost=4
        )
        return found

    def _rows_by_type(self, runs: Runs) -> tuple[HostArray, Array]:
        cuts, order = self.device.group(runs.types, self.numbers[-1] + 1)
        return self.device.download(cuts), order

    def _rows_of(self, number: int) -> tuple[Array, Array]:
        """A type's rows, unless they are all, and offsets that cut its entries into them."""
        if len(self.numbers) == 1:
            return self.device.or_empty(None), self.offsets
        if self.runs:
            cuts, order = self.index("rows by type", self._rows_by_type, self.runs)
            rows = order[int(cuts[number]) : int(cuts[number + 1])]
        else:
            every = self.numbers.index(number), len(self.offsets) - 1, len(self.numbers)
            rows = self.device.upload(np.arange(*every))
        return rows, self.device.prefix_sum(self.segments(self.offsets, rows)[1])

    def entries(self, number: int, at_once: int = PIECE_ITEMS) -> Iterator[Entries]:
        """Those of one edge type, in at least one piece. The cost follows that type's edges."""
        device, (rows, own_offsets) = self.device, self._rows_of(number)
        total = int(device.read(own_offsets, np.array([len(own_offsets) - 1]))[0])
        starts, is_alone = (
            self.runs.starts if self.runs else self.offsets[:0],
            len(self.numbers) == 1,
        )
        for piece in pieces(total, at_once) if total else [slice(0, 0)]:
            count, stored = piece.stop - piece.start, (self.neighbors, self.edge_ids)
            places = device.empty(0 if is_alone else count, self.edge_ids.dtype)
            owners = device.empty(count, self.neighbors.dtype)
            tables = own_offsets, rows, self.offsets, starts, self.first
            device.launch(locate_entries, count, piece.start, *tables, places, owners, cost=2)
            own = (each[piece] if is_alone else take(device, each, places) for each in stored)
            yield Entries(places, owners, *own)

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

    def of_type(self, number: int, nodes: int) -> "Adjacency":
        """One edge type alone, with a row for every node."""

        def build() -> Adjacency:
            ((_, owners, *entries),) = self.entries(number, len(self.neighbors))
            offsets = self.device.sorted_offsets(owners, nodes)
            return Adjacency(self.device, [number], offsets, entries[0], entries[1])

        return self.index(("of type", number), build) if len(self.numbers) > 1 else self

    def neighbor_order(self) -> Array:
        """Each row's entries by neighbour. Parallel edges keep their order."""
        return self.device.sort_rows(self.offsets, self.neighbors)

    def by_neighbor(self) -> "Adjacency":
        return self.index("by neighbor", lambda: self.reordered(self.neighbor_order()))

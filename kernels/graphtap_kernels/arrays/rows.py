"""Rows of entries that can be edited while earlier states stay as they were.

Rows that have never changed lie end to end. Edited ones lie in an arena, each still in one piece,
and a paged table says where. A row grows into its spare room, which earlier states never read, and
moves when that is full. When the arena is full, the live rows are laid out in a new one.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import pending_ids, take
from graphtap_kernels.arrays.paged import PagedTable, place_of
from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.intrinsics import (
    AHEAD,
    first_row,
    i64,
    prefetch,
    row_step,
    u64,
    width_of,
)
from graphtap_kernels.runtime.offsets import next_run
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel
from graphtap_kernels.runtime.records import KEY_BITS

KEY_MASK = (1 << KEY_BITS) - 1
SPARE_SHIFT = 2  # A growing row has a quarter to spare.
MIN_SPARE, MIN_FREE = 4, 256


@helper
def bounds_at(bounds: Array, directory: Array, row: Any) -> Any:
    """Where in `bounds` a row's begin is. Its end comes next. A row that is not there is empty."""
    if len(directory):
        return u64(place_of(directory, 2 * i64(row)))
    return min(u64(row), u64(len(bounds) - 1))


@helper
def row_begin(bounds: Array, directory: Array, row: Any) -> Any:
    return bounds[bounds_at(bounds, directory, row)]


@helper
def row_end(bounds: Array, directory: Array, row: Any) -> Any:
    return bounds[min(bounds_at(bounds, directory, row) + u64(1), u64(len(bounds) - 1))]


@kernel
def find_rows(
    start: int,
    stop: int,
    bounds: Array,
    directory: Array,
    keys: Array,
    stride: int,
    shift: int,
    begins: Array,
    sizes: Array,
) -> None:
    last = u64(len(bounds) - 1)
    for i in range(start + first_row(), stop, row_step()):
        soon = (i64(keys[u64(min(i + AHEAD, stop - 1))]) & KEY_MASK) * stride + shift
        soon = i64(bounds_at(bounds, directory, soon))
        prefetch(bounds, soon)
        prefetch(bounds, soon + 1)
        at = bounds_at(bounds, directory, (i64(keys[u64(i)]) & KEY_MASK) * stride + shift)
        begins[u64(i)] = bounds[at]
        sizes[u64(i)] = bounds[min(at + u64(1), last)] - bounds[at]


@kernel
def copy_spans(
    start: int, stop: int, values: Array, offsets: Array, spans: Array, out: Array
) -> None:
    """`offsets` cuts the items into spans. `spans` has two rows: their sources and targets."""
    span, at = -1, start + first_row()
    while at < stop:
        span, end = next_run(offsets, at, stop, span)
        soon = min(span + 16, width_of(spans) - 1)
        prefetch(values, spans[0, soon])
        prefetch(out, spans[1, soon])
        source = spans[0, span] - offsets[span]
        target = spans[1, span] - offsets[span]
        for i in range(at, end):
            out[u64(target + i)] = values[u64(source + i)]
        at = end - 1 + row_step()


class _Arena:
    """What is free, which only writers look at: the end, and the room after each row."""

    def __init__(self, used: int, capacity: int, room: HostArray, has_grown: bool) -> None:
        self.used, self.capacity, self.has_grown = used, capacity, has_grown
        self.room = room  # [rows, 2]: a mark that never falls into a written part, and a limit.
        self._lock = threading.Lock()

    def claim(
        self, rows: HostArray, ends: HostArray, kept: HostArray, added: HostArray
    ) -> HostArray | None:
        """Where each row now begins, unless the arena is too full."""
        with self._lock:
            if rows[-1] >= len(self.room):
                known, self.room = self.room, np.zeros((2 * int(rows[-1]) + 1, 2), np.int64)
                self.room[: len(known)] = known
            (marks, limits), sizes = self.room[rows].T, kept + added
            grows = (kept > 0) & (added > 0)
            moves = (added > 0) & ((marks + added > limits) | (grows & (marks != ends)))
            spare = (sizes >> SPARE_SHIFT) + MIN_SPARE
            places = self.used + offsets_of(moves * (sizes + grows * spare))
            self.has_grown |= bool(grows.any())
            if places[-1] > self.capacity:
                return None
            self.used = int(places[-1])
            begins = np.where(moves, places[:-1], np.where(added > 0, marks, ends) - kept)
            marks = np.where(added > 0, begins + sizes, marks)
            limits = np.where(moves, places[1:], limits)
            self.room[rows] = np.stack([marks, limits], 1)
            return begins


class RaggedRows:
    """Each of `arrays` has an item for each entry. `bounds` are offsets, if the rows are packed."""

    def __init__(self, device: Device, offsets: Array, arrays: Mapping[str, Array]) -> None:
        self.device, self.bounds, self.directory = device, offsets, device.or_empty(None)
        self.arrays, self.count = dict(arrays), len(offsets) - 1
        self.size = len(first := next(iter(arrays.values())))  # Of the entries that are in rows.
        self.position_dtype = index_dtype(len(first))
        self._paging: tuple[PagedTable, _Arena] | None = None

    @property
    def is_packed(self) -> bool:
        return self._paging is None

    def _like(
        self, table: PagedTable, arena: _Arena, arrays: Mapping[str, Array], count: int, size: int
    ) -> "RaggedRows":
        made = RaggedRows(self.device, table.values, arrays)
        made.directory, made._paging = table.directory, (table, arena)
        made.count, made.size = count, size
        return made

    def find(self, keys: Array, stride: int = 1, shift: int = 0) -> tuple[Array, Array]:
        """The begins and the sizes of the rows `keys * stride + shift`."""
        found = [self.device.empty(len(keys), self.position_dtype) for _ in range(2)]
        table = self.bounds, self.directory
        self.device.launch(find_rows, len(keys), *table, keys, stride, shift, *found, cost=3)
        return found[0], found[1]

    def spans(self, rows: HostArray) -> list[HostArray]:
        """As `find`, on the host."""
        found = self.device.fetch(self.find(self.device.upload(rows)))
        return [each.astype(np.int64, copy=False) for each in found]

    def _copy(
        self, sources: HostArray, sizes: HostArray, targets: HostArray, out: Mapping[str, Array]
    ) -> None:
        if not (total := int(sizes.sum())):
            return
        device = self.device
        spans = [*map(device.upload, (offsets_of(sizes), np.stack([sources, targets])))]
        for name, target in out.items():
            if (values := self.arrays[name]).dtype != target.dtype:
                values = device.compute(pending_ids(device, values, target.dtype))
            words = f"i{target.dtype.itemsize}"
            arguments = values.view(words), *spans, target.view(words)
            device.launch(copy_spans, total, *arguments)

    def _empty(self, size: int, also_for: "RaggedRows") -> dict[str, Array]:
        return {
            name: self.device.empty(size, np.result_type(own.dtype, also_for.arrays[name].dtype))
            for name, own in self.arrays.items()
        }

    def part(self, rows: HostArray, then: "RaggedRows | None" = None) -> "RaggedRows":
        """Some rows, packed. Each may be followed by its row of `then`."""
        (begins, sizes), more = self.spans(rows), then.spans(np.arange(len(rows))) if then else None
        offsets = offsets_of(sizes + more[1] if more else sizes)
        arrays = self._empty(int(offsets[-1]), then or self)
        self._copy(begins, sizes, offsets[:-1], arrays)
        if then and more:
            then._copy(more[0], more[1], offsets[:-1] + sizes, arrays)
        return RaggedRows(self.device, self.device.upload(offsets), arrays)

    def packed(self, count: int | None = None) -> "RaggedRows":
        """All the rows, or the first `count`, end to end."""
        if self.is_packed and count in (None, self.count):
            return self
        return self.part(np.arange(self.count if count is None else count))

    def map(self, change: Callable[[Array], Array], offsets: Array | None = None) -> "RaggedRows":
        """Of packed rows."""
        arrays = {name: change(each) for name, each in self.arrays.items()}
        return RaggedRows(self.device, self.bounds if offsets is None else offsets, arrays)

    def sorted_by(self, name: str) -> "RaggedRows":
        """Each packed row by one of the arrays. Equal entries keep their order."""
        order = self.device.sort_rows(self.bounds, self.arrays[name])
        return self.map(lambda each: take(self.device, each, order))

    def with_room(self) -> "RaggedRows":
        """In an arena that is far from full."""
        if self._paging and self._paging[1].capacity - self._paging[1].used > self.size // 8:
            return self
        return self._laid_out(0, False, self)

    def edited(self, rows: HostArray, dropped: HostArray, added: "RaggedRows") -> "RaggedRows":
        """Each of the rising `rows` loses its first `dropped` entries, or all it has if that is
        fewer, and gains its row of `added`.
        """
        if not len(rows):
            return self
        (begins, sizes), cuts = self.spans(rows), self.device.download(added.bounds)
        kept, gains, ends = np.maximum(sizes - dropped, 0), cuts[1:] - cuts[:-1], begins + sizes
        fits = all(np.can_cast(added.arrays[n].dtype, a.dtype) for n, a in self.arrays.items())
        places = self._paging[1].claim(rows, ends, kept, gains) if self._paging and fits else None
        if not self._paging or places is None:
            needed = int((kept + gains)[gains > 0].sum())
            needed += (needed >> SPARE_SHIFT) + MIN_SPARE * len(rows)
            grows = self._paging[1].has_grown if self._paging else bool((kept * gains).any())
            return self._laid_out(needed, grows, added).edited(rows, dropped, added)
        self._copy(ends - kept, kept * (places != ends - kept), places, self.arrays)
        added._copy(cuts[:-1], gains, places + kept, self.arrays)
        table = self._paging[0].with_values(2 * rows, np.stack([places, places + kept + gains], 1))
        size = self.size + int((kept + gains - sizes).sum())
        return self._like(
            table, self._paging[1], self.arrays, max(self.count, int(rows[-1]) + 1), size
        )

    def _laid_out(self, needed: int, grows: bool, also_for: "RaggedRows") -> "RaggedRows":
        """In a new arena. Rows that are only ever written anew need no room of their own."""
        begins, sizes = self.spans(np.arange(self.count))
        offsets = offsets_of(sizes - (-sizes >> SPARE_SHIFT) if grows else sizes)
        used = int(offsets[-1])
        capacity = max(used + needed, self.size * 3 // 2) + needed + MIN_FREE
        arrays, ends = self._empty(capacity, also_for), offsets[:-1] + sizes
        self._copy(begins, sizes, offsets[:-1], arrays)
        table = PagedTable.of(self.device, np.stack([offsets[:-1], ends], 1).reshape(-1))
        arena = _Arena(used, capacity, np.stack([ends, offsets[1:]], 1), grows)
        return self._like(table, arena, arrays, self.count, self.size)

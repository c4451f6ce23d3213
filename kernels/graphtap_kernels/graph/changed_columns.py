"""A column that has gained rows or had some replaced, in time that follows those rows.

They lie in an overlay, and the column that it started from stays as it is, wherever that is kept.
Once the overlay is large, or the first ids are long gone, the two are folded into one again.
"""

import copy
import threading
from typing import Any

import numpy as np

from graphtap_kernels.arrays.floats import convert
from graphtap_kernels.arrays.gather import put, take
from graphtap_kernels.arrays.paged import PagedTable, place_of
from graphtap_kernels.arrays.ragged import flagged, pieces
from graphtap_kernels.graph.columns import Column, Lineage
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Pending

MIN_OVERLAY_ROWS = 16
FOLD_SHARE = 4  # Of the rows that it started from, one in so many may be overlaid or gone.
BOUNDS = "bounds"  # The index of two numbers that all its live values lie between.


@kernel
def find_overlaid(
    start: int,
    stop: int,
    ids: Array,
    first: int,
    stored: int,
    directory: Array,
    replaced: Array,
    top: int,
    inner: Array,
    slots: Array,
    flags: Array,
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        row = i64(ids[u64(i)]) - first
        slot = row - stored
        if replaced[u64(place_of(directory, row))]:
            slot = top - replaced[u64(place_of(directory, row))]
        slots[u64(i)] = slot
        flags[u64(i)] = slot >= 0
        inner[u64(i)] = row * i64(slot < 0 and row > 0)


class _Overlay:
    """New ids fill it from the bottom, and replaced rows from the top. Nothing is written twice."""

    def __init__(self, rows: Array, bottom: int, top: int) -> None:
        self.rows, self.bottom, self.top, self.lock = rows, bottom, top, threading.Lock()

    def grown(self, home: Device, size: int) -> "_Overlay":
        rows, old = home.empty((size, *self.rows.shape[1:]), self.rows.dtype), len(self.rows)
        put(home, self.rows[: self.bottom], home.upload(np.arange(self.bottom)), rows)
        put(home, self.rows[old - self.top :], home.upload(np.arange(size - self.top, size)), rows)
        return _Overlay(rows, self.bottom, self.top)


class ChangedColumn(Column):
    """`base` has the rows from the id `first` on. Lower ids have been removed."""

    def __init__(self, base: Column, first: int = 0) -> None:
        super().__init__(base.device, base.home, base.stored)
        self.base, self.first, self.lineage = base, first, base.lineage
        self.shape = (first + base.shape[0], *base.shape[1:])
        self._overlay = _Overlay(self.home.empty((0, *base.shape[1:]), base.dtype), 0, 0)
        self._replaced = PagedTable.of(self.home, np.zeros(0, np.int64))

    @classmethod
    def of(cls, column: Column) -> "ChangedColumn":
        return column if isinstance(column, ChangedColumn) else cls(column)._after(column)

    def arrays(self) -> list[Array]:
        return self.base.arrays()

    def with_base(self, base: Column) -> "ChangedColumn":
        """The same content, by another way."""
        made = copy.copy(self)
        made.base = base
        return made

    # Reading

    @property
    def _has_replaced(self) -> bool:
        return len(self._replaced.directory) > 1

    def _locate(self, ids: Array) -> tuple[Array, Array, Array]:
        """On `home`: an index into the base, and the places and the rows that the overlay has."""
        home, rows, table = self.home, self._overlay.rows, self._replaced
        inner, slots, flags = (
            home.empty(len(ids), each)
            for each in (index_dtype(self.base.shape[0]), np.int64, np.int8)
        )
        layout = self.first, self.base.shape[0], table.directory, table.values, len(rows)
        home.launch(find_overlaid, len(ids), ids, *layout, inner, slots, flags, cost=2)
        places = flagged(home, flags)[0]
        return inner, places, take(home, slots, places)

    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        device, home = self.device, self.home
        if not self.first and self.shape == self.base.shape and not self._has_replaced:
            return self.base.take(index, dtype)

        def fill(out: Array) -> None:
            inner, places, slots = self._locate(index if home is device else device.download(index))
            found = inner, places, convert(home, self._overlay.rows, dtype, slots)
            inner, places, rows = found if home is device else map(device.upload, found)
            if len(places) < len(index) and self.base.shape[0]:
                self.base.take(inner, dtype).fill(out)
            put(device, rows, places, out)

        return Pending((len(index), *self.shape[1:]), dtype, fill)

    def _read_ids(self, ids: HostArray) -> HostArray:
        inner, places, slots = self._locate(self.home.upload(ids))
        shape, download = (len(ids), *self.shape[1:]), self.home.download
        rows = (
            self.base.read(download(inner)) if self.base.shape[0] else np.zeros(shape, self.dtype)
        )
        rows[download(places)] = download(take(self.home, self._overlay.rows, slots))
        return rows

    def read(self, ids: HostArray | slice) -> HostArray:
        if not isinstance(ids, slice):
            return self._read_ids(ids)
        start, stop = ids.start - self.first, ids.stop - self.first
        if not self._has_replaced and start >= 0 and stop <= self.base.shape[0]:
            return self.base.read(slice(start, stop))
        return self._window(ids.start, ids.stop)

    def _window(self, start: int, stop: int) -> HostArray:
        """A copy, with zeros for the ids that it has no row for."""
        rows: HostArray = allocate(np.zeros, (stop - start, *self.shape[1:]), self.dtype)
        low, high = max(start, self.first), min(stop, self.shape[0])
        plain = low if self._has_replaced else max(min(high, self.first + self.base.shape[0]), low)
        rows[low - start : plain - start] = self.base.read(
            slice(low - self.first, plain - self.first)
        )
        for piece in pieces(high - plain, (1 << 25) // max(rows[:1].nbytes, 8) + 1):
            ids = np.arange(plain + piece.start, plain + piece.stop)
            rows[ids[0] - start : ids[-1] + 1 - start] = self._read_ids(ids)
        return rows

    def whole(self) -> Array:
        return self.home.upload(self.on_host())

    # Changing

    def _after(self, old: Column, new: HostArray | None = None) -> "ChangedColumn":
        self.lineage = old.lineage
        if (bounds := old.built(BOUNDS)) is not None:
            self.index(BOUNDS, bounds_of, [bounds] if new is None else [bounds, new])
        return self

    def _copy(self) -> "ChangedColumn":
        made = copy.copy(self)
        Indexed.__init__(made, self.device)
        return made

    def folded(self, first: int, count: int) -> "ChangedColumn":
        return ChangedColumn(self.base.holding(self._window(first, count)), first)._after(self)

    def without(self, first: int) -> "ChangedColumn":
        """After a removal, which has taken every id below `first`."""
        if (first - self.first) * FOLD_SHARE > self.shape[0] - first:
            return self.folded(first, self.shape[0])
        return self._copy()._after(self)

    def appended(self, rows: HostArray) -> "ChangedColumn":
        return self.with_rows(np.arange(self.shape[0], self.shape[0] + len(rows)), rows)

    def with_rows(self, ids: HostArray, rows: HostArray) -> "ChangedColumn":
        """Rising ids that it has, or the next ones."""
        if not len(ids):
            return self
        made, overlay, home, stored = self._copy(), self._overlay, self.home, self.base.shape[0]
        made.shape = (max(self.shape[0], int(ids[-1]) + 1), *self.shape[1:])
        slots = ids - self.first - stored
        with overlay.lock:
            # A change that came to nothing may have taken these ids' slots.
            is_next = ids[0] >= self.shape[0] and slots[0] >= overlay.bottom
            bottom = int(slots[-1]) + 1 if is_next else overlay.bottom
            top = overlay.top + len(ids) * (not is_next)
            if (bottom + top - MIN_OVERLAY_ROWS) * FOLD_SHARE > stored:
                window = self._window(self.first, made.shape[0])
                window[ids - self.first] = rows
                return ChangedColumn(self.base.holding(window), self.first)._after(self, rows)
            if bottom + top > len(overlay.rows):
                size = min(2 * (bottom + top), stored // FOLD_SHARE) + MIN_OVERLAY_ROWS
                made._overlay = overlay = overlay.grown(home, size)
            overlay.bottom, overlay.top = bottom, top
        if not is_next:
            marks = top - np.arange(len(ids))
            made._replaced = self._replaced.with_values(ids - self.first, marks[:, None])
            slots = len(overlay.rows) - marks
        put(home, home.upload(rows), home.upload(slots), overlay.rows)
        return made._after(self, rows)

    def apart(self) -> "ChangedColumn":
        """So that no index of an earlier column is taken for its own."""
        made = self._copy()._after(self)
        made.lineage = Lineage()
        return made


def bounds_of(parts: list[HostArray]) -> HostArray:
    """The least and the greatest value, or none. A NaN takes the place of both."""
    with np.errstate(invalid="ignore"):
        ends = np.array([end for each in parts if each.size for end in (each.min(), each.max())])
        return np.array([ends.min(), ends.max()]) if len(ends) else ends

"""Indexes of an adjacency, each row of which follows from that row alone.

So the function that builds one from packed rows also brings it up to date, on the rows that differ.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.rows import RaggedRows
from graphtap_kernels.graph.adjacency import EVERY_ENTRY, Adjacency, Edit, runs_of
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.memory import charging
from graphtap_kernels.runtime.portable import Array, HostArray

Derive = Callable[[Adjacency], Adjacency]
ALL, NOTHING = np.array(EVERY_ENTRY), np.array(0)  # How many entries a row loses.


def _loose(rows: RaggedRows, types: HostArray) -> Adjacency:
    """Some rows, as the run of a single node."""
    numbers, upload = np.unique(types).tolist(), rows.device.upload
    runs = runs_of(rows.device, upload(np.array([0, len(types)])), upload(types))
    return Adjacency(numbers, rows, runs if len(numbers) > 1 else None)


def _from_scratch(adjacency: Adjacency, derive: Derive) -> Adjacency:
    return adjacency if (found := derive(packed := adjacency.packed())) is packed else found


def _comes_early(stored: RaggedRows, rows: HostArray, added: RaggedRows, name: str) -> HostArray:
    """For each row, whether what is added to it belongs before its last entry."""
    device, (begins, sizes) = stored.device, stored.spans(rows)
    offsets = device.download(added.bounds)
    both, found = (sizes > 0) & (offsets[1:] > offsets[:-1]), np.zeros(len(rows), bool)
    last = device.read(stored.arrays[name], (begins + sizes - 1)[both])
    found[both] = device.read(added.arrays[name], offsets[:-1][both]) < last
    return found


def _edited(
    old: RaggedRows,
    edit: Edit,
    anew: RaggedRows | None,
    added: RaggedRows | None,
    order: str | None,
) -> tuple[RaggedRows, Edit]:
    rows = old.edited(edit.rows[edit.is_anew], ALL, anew) if anew else old
    if not added:
        return rows, edit
    grown, is_anew = edit.rows[~edit.is_anew], edit.is_anew.copy()
    if order and (is_late := _comes_early(rows, grown, added, order)).any():
        merged = rows.part(grown[is_late], added.part(np.flatnonzero(is_late))).sorted_by(order)
        rows, is_anew[~edit.is_anew] = rows.edited(grown[is_late], ALL, merged), is_late
        grown, added = grown[~is_late], added.part(np.flatnonzero(~is_late))
    return rows.edited(grown, NOTHING, added), edit._replace(is_anew=is_anew, appended=added)


def derived(
    adjacency: Adjacency,
    key: Hashable,
    derive: Derive,
    also_from: Iterable[object] = (),
    order: str | None = None,
) -> Adjacency:
    """An index that takes a row's new entries at its end, or sorts them in by the array `order`."""

    def build() -> Adjacency:
        if not ((before := adjacency.before()) and (old := before[0].built(key))):
            return _from_scratch(adjacency, derive)
        edit, parts, is_same = before[1], list[RaggedRows | None](), True
        for flags, rows in ((edit.is_anew, None), (~edit.is_anew, edit.appended)):
            parts.append(None)
            if flags.any():
                given = _loose(rows or adjacency.rows.part(edit.rows[flags]), edit.types[flags])
                parts[-1] = (found := derive(given)).rows
                is_same &= found is given
        if old is before[0]:  # It had left every row as it was.
            return adjacency if is_same else _from_scratch(adjacency, derive)
        rows, edit = _edited(old.rows, edit, parts[0], parts[1], order)
        return adjacency.with_rows(rows).following(old, edit)

    return adjacency.index(key, build, also_from=also_from)


class _State:
    def __init__(self, index: Adjacency, is_behind: bool) -> None:
        self.index, self.is_behind, self.lock = index, is_behind, threading.Lock()


class Lazy(NamedTuple):
    """An index with every entry, in which one more changes its whole row.

    To redo a hub for each change would cost the writer a hundred times the change. So a row is
    redone when it is next read, which shows by its being shorter than the adjacency's.
    """

    adjacency: Adjacency
    derive: Derive
    state: _State

    @classmethod
    def of(
        cls, adjacency: Adjacency, key: Hashable, derive: Derive, also_from: Iterable[object] = ()
    ) -> "Lazy":
        def build() -> _State:
            if not ((before := adjacency.before()) and (old := before[0].built(key))):
                return _State(derive(adjacency.packed()), is_behind=False)
            rows, emptied = old.index.rows.with_room(), before[1].rows[before[1].is_anew]
            none = rows.map(lambda each: each[:0], rows.device.zeros(len(emptied) + 1, np.int64))
            return _State(adjacency.with_rows(rows.edited(emptied, ALL, none)), is_behind=True)

        return cls(adjacency, derive, adjacency.index(key, build, also_from=also_from))

    def _behind(self, rows: HostArray) -> HostArray:
        sizes = (each.rows.spans(rows)[1] for each in (self.state.index, self.adjacency))
        return np.flatnonzero(np.not_equal(*sizes))

    def _redo(self, rows: HostArray, types: HostArray) -> None:
        adjacency, state, device = self.adjacency, self.state, self.adjacency.device
        if not len(behind := self._behind(rows)):
            return
        rows, first = np.unique(rows[behind], return_index=True)
        with stopping.indexing(state.lock), charging(device.index_memory):
            if len(left := self._behind(rows)):  # Another reader may have been first.
                given = _loose(adjacency.rows.part(rows[left]), types[behind[first[left]]])
                redone = state.index.rows.edited(rows[left], ALL, self.derive(given).rows)
                device.finish()
                state.index = adjacency.with_rows(redone)

    def at(self, numbers: Sequence[int], keys: Array) -> Adjacency:
        """Right for these nodes' rows of these edge types."""
        if self.state.is_behind:
            self._redo(*self.adjacency.rows_at(numbers, self.adjacency.device.download(keys)))
        return self.state.index

    def whole(self) -> Adjacency:
        """Of an adjacency of one edge type."""
        if self.state.is_behind:
            nodes = np.arange(self.adjacency.rows.count)
            self._redo(*self.adjacency.rows_at(self.adjacency.numbers, nodes))
            self.state.is_behind = False
        return self.state.index


def by_neighbor(adjacency: Adjacency) -> Lazy:
    return Lazy.of(adjacency, "by neighbor", lambda rows: rows.sorted_by("neighbors"))

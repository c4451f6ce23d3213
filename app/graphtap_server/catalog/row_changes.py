"""Which rows of a node column differ between two versions, so that a trainer can keep the rest.

A stored version knows its column by a hash of its content, and a log lists the rows that were set.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphtap_kernels.changes.steps import DeclareColumn, RemoveNodes, SetRows
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.history import Commit
from graphtap_server.catalog.journal import Position
from graphtap_server.catalog.log import Log
from graphtap_server.catalog.manifest import Manifest, StoredArray, Unreadable

# Once more than this and than the column's size has been read of logs, rows are cheaper to send.
MIN_READ_BYTES = 256 << 20


class RowChanges(NamedTuple):
    """A row is the same in both versions if its id is `below` and not among `ids`."""

    ids: HostArray
    below: int | None  # None is no limit.


EVERY_ROW = RowChanges(np.zeros(0, np.int64), 0)


class _CannotTell(Exception):
    pass


class ColumnHistory:
    """It needs no lock. Where files have expired meanwhile, any row may have changed."""

    def __init__(
        self, folder: DataFolder, graph: str, commits: list[Commit], node_type: str, name: str
    ) -> None:
        self._folder, self._graph, self._commits = folder, graph, commits
        self._column = node_type, name

    def between(self, one: Position, other: Position) -> RowChanges:
        try:
            return self._since(*sorted((one, other), key=self._order))
        except (_CannotTell, OSError, Unreadable):
            return EVERY_ROW

    def _place(self, commit: Commit) -> int:
        """One that was only stored for its tag has none."""
        return next((at for at, each in enumerate(self._commits) if each is commit), -1)

    def _order(self, position: Position) -> tuple[int, int]:
        return self._place(position.commit), position.entries

    def _stored(self, commit: Commit) -> StoredArray | None:
        manifest = Manifest.from_folder(self._folder.of(self._graph) / commit.version)
        place = "nodes", self._column[0], "data", self._column[1]
        return next((each for each in manifest.arrays if each.place == place), None)

    def _rows_set(self, log: Log, start: int, stop: int) -> Iterator[HostArray]:
        for step in log.steps(start, stop):
            stopping.check()
            match step:
                case DeclareColumn(owner, name) if (owner, name) == self._column:
                    raise _CannotTell
                case SetRows(owner, name, ids) if (owner, name) == self._column:
                    yield ids.copy()  # Or it would keep the whole change.
                case RemoveNodes(owner, ids) if owner == self._column[0]:
                    yield ids.copy()  # A stored column has zeros there, and its hash says so.

    def _steps_back(self, commit: Commit) -> Iterator[tuple[Position, float]]:
        """The position that each commit took over from, and the rows that it is sure to share."""
        read = 0
        for later, earlier in pairwise(self._commits[: self._place(commit) + 1][::-1]):
            log, stored = Log(self._folder.log_of(self._graph, earlier)), self._stored(later)
            entries = later.number - earlier.number if later.era == earlier.era else 0
            if stored and _same(stored, self._stored(earlier)):
                yield Position(earlier, log, 0), stored.shape[0]
                continue
            if not (stored and earlier.log and entries > 0):
                return
            if (read := read + log.path.stat().st_size) > max(stored.bytes, MIN_READ_BYTES):
                return
            if log.read(entries).version_at(entries) != later.version:
                return
            yield Position(earlier, log, entries), math.inf

    def _since(self, old: Position, new: Position) -> RowChanges:
        ids, below, target = [EVERY_ROW.ids], math.inf, self._stored(old.commit)
        back = self._steps_back(new.commit)
        while new.commit is not old.commit:
            ids += self._rows_set(new.log, 0, new.entries)
            if target and _same(target, self._stored(new.commit)):
                new, below = old._replace(entries=0), min(below, target.shape[0])
            elif step := next(back, None):
                new, below = step[0], min(below, step[1])
            else:
                raise _CannotTell
        first, last = sorted((old, new), key=self._order)
        ids += self._rows_set(last.log, first.entries, last.entries)
        return RowChanges(np.unique(np.concatenate(ids)), None if below == math.inf else int(below))


def _same(one: StoredArray, other: StoredArray | None) -> bool:
    return other is not None and one.content == other.content

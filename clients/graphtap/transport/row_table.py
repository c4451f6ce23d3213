"""One node column's rows at a trainer, all of one version."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphtap.machine import free_memory
from graphtap.protocol.arrays import AnyArray
from graphtap.transport.buffers import PrivateBuffers

Rows = Any  # An array or a tensor, in a `Memory`.
SLOT = np.dtype(np.int32)
ABSENT = 0  # This slot holds junk. Below it, a row that is not held counts the times it was met.
MEETINGS = 3  # Where not all rows fit, a row must be met so often. That favours the hubs.


class Memory(Protocol):
    """Where rows are kept and put together: the host's memory, or a GPU's."""

    name: str
    is_lazy: bool  # Whether an array takes memory only as it is written.

    def free_bytes(self) -> int: ...

    def working(self) -> AbstractContextManager[Any]:
        """Surrounds all the calls below. Their results are complete when it ends."""

    def empty(self, count: int, like: AnyArray) -> Rows: ...

    def receive(self, rows: AnyArray) -> Rows: ...

    def take(self, rows: Rows, places: AnyArray) -> Rows: ...

    def put(self, rows: Rows, places: AnyArray, values: Rows) -> None: ...


class HostMemory:
    name, is_lazy = "cpu", True

    def __init__(self, buffers: PrivateBuffers) -> None:
        self._buffers = buffers

    def free_bytes(self) -> int:
        return free_memory()

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def empty(self, count: int, like: AnyArray) -> AnyArray:
        return np.empty((count, *like.shape[1:]), like.dtype)

    def receive(self, rows: AnyArray) -> AnyArray:
        return rows

    def take(self, rows: AnyArray, places: AnyArray) -> AnyArray:
        out = self._buffers.array((len(places), *rows.shape[1:]), rows.dtype)
        np.take(_as_items(rows), places, out=_as_items(out), mode="clip")  # "raise" would copy.
        return out

    def put(self, rows: AnyArray, places: AnyArray, values: AnyArray) -> None:
        _as_items(rows)[places] = _as_items(values)


def row_bytes(like: AnyArray) -> int:
    return math.prod(like.shape[1:]) * like.dtype.itemsize


def _as_items(rows: AnyArray) -> AnyArray:
    """Each row as one item, which NumPy copies whole."""
    return rows.reshape(-1).view(np.uint8).view(f"V{row_bytes(rows)}")


class Changed(NamedTuple):
    """The rows that may differ between two versions: `ids`, and all from `below` on."""

    ids: AnyArray
    below: int | None


class RowTable:
    """Rows are added as they are met, until it is full. A slot is used again only after a `move`,
    and none is made while it has readers, so rows are read with no lock.
    """

    def __init__(
        self, memory: Memory, like: AnyArray, version: str, num_nodes: int, capacity: int
    ) -> None:
        self.memory, self.version, self.row_bytes = memory, version, row_bytes(like)
        self.loaders: weakref.WeakSet[Any] = weakref.WeakSet()
        self._like, self._slots = like.copy(), np.zeros(num_nodes, SLOT)
        with memory.working():
            self._rows = memory.empty(1 + capacity, like)
        self._unused, self._freed = 1, np.zeros(0, SLOT)  # The first slot, and those given up.
        self._readers, self._writing = 0, threading.Lock()
        self._lock = threading.RLock()  # The collector may end an abandoned reader at any moment.

    @property
    def capacity(self) -> int:
        return len(self._rows) - 1

    @property
    def reserved_bytes(self) -> int:
        return self._slots.nbytes + self.capacity * self.row_bytes

    @property
    def occupied_bytes(self) -> int:
        untouched = (len(self._rows) - self._unused) * self.memory.is_lazy
        return self.reserved_bytes - untouched * self.row_bytes

    @property
    def has_room(self) -> bool:
        return self._unused < len(self._rows) or len(self._freed) > 0

    @property
    def is_being_read(self) -> bool:
        return self._readers > 0

    @contextmanager
    def reading(self, version: str) -> Iterator[bool]:
        """Whether it is of that version. If so, it stays so meanwhile."""
        with self._lock:
            self._readers += (is_own := version == self.version)
        try:
            yield is_own
        finally:
            with self._lock:
                self._readers -= is_own

    def slots_of(self, ids: AnyArray) -> AnyArray:
        slots: AnyArray = self._slots.take(ids)
        return np.maximum(slots, ABSENT, out=slots)

    def rows_at(self, slots: AnyArray) -> Rows:
        return self.memory.take(self._rows, slots)

    def add(self, version: str, ids: AnyArray, rows: Rows, most_bytes: float) -> None:
        """Of distinct ids, as many as fit. It takes at most so much more memory."""
        with self._writing:
            if version != self.version:  # The thread of a cancelled request may run late.
                return
            fresh = len(self._rows) - self._unused
            if self.memory.is_lazy:
                fresh = int(min(fresh, max(most_bytes, 0) // self.row_bytes))
            marks = self._slots.take(ids)
            new = np.flatnonzero(marks <= ABSENT)
            if self.capacity < len(self._slots):
                self._slots[ids[new]] = marks = np.maximum(marks[new] - 1, -MEETINGS)
                new = new[marks == -MEETINGS]
            new = new[: len(self._freed) + fresh]
            reused, self._freed = self._freed[: len(new)], self._freed[len(new) :]
            first, self._unused = self._unused, self._unused + len(new) - len(reused)
            slots = np.concatenate([reused, np.arange(first, self._unused, dtype=SLOT)])
            is_prefix = not len(new) or new[-1] == len(new) - 1
            values = rows[: len(new)] if is_prefix else self.memory.take(rows, new)
            self.memory.put(self._rows, slots, values)
            self._slots[ids[new]] = slots

    def move(
        self, since: str, version: str, changed: Changed, num_nodes: int, capacity: int
    ) -> bool:
        """To another version, unless it is being read or has been moved meanwhile."""
        with self._writing:
            if self._readers or self.version != since:
                return False
            kept = min(
                len(self._slots), num_nodes, num_nodes if changed.below is None else changed.below
            )
            slots, ids = np.zeros(num_nodes, SLOT), changed.ids[changed.ids < kept]
            slots[:kept] = self._slots[:kept]
            slots[ids] = ABSENT
            gone = np.concatenate([self._slots[ids], self._slots[kept:]])
            rows = self._rows
            if capacity > self.capacity:
                with self.memory.working():
                    rows = self.memory.empty(1 + capacity, self._like)
                    rows[: self._unused] = self._rows[: self._unused]
            freed = np.concatenate([self._freed, gone[gone > ABSENT]])
            with self._lock:
                if not self._readers:
                    self._slots, self._rows, self._freed, self.version = slots, rows, freed, version
                return self.version == version

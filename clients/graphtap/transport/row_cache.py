"""The tables of rows that one process keeps for a client, and the memory that they may take."""

import threading
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from graphtap.protocol.arrays import AnyArray
from graphtap.ranks import ranks_on_this_host
from graphtap.transport.buffers import PrivateBuffers
from graphtap.transport.row_table import SLOT, HostMemory, Memory, RowTable, row_bytes

SHARE_OF_FREE_MEMORY = 0.25
HEADROOM = 1.125  # For new nodes, so that a table is seldom copied.
MAX_ROWS = 2**31 - 2
REPAYING_BATCHES = 32  # On a fast link, filling a table costs more than fewer of them gain.


class WantedTable(NamedTuple):
    like: AnyArray  # It has no rows.
    num_nodes: int

    @property
    def bytes(self) -> float:
        return self.num_nodes * (SLOT.itemsize + HEADROOM * row_bytes(self.like))

    def capacity_in(self, room: float) -> int:
        fitting = (room - self.num_nodes * SLOT.itemsize) // row_bytes(self.like)
        return int(max(min(fitting, self.num_nodes * HEADROOM, MAX_ROWS), 0))


class RowCache:
    def __init__(self, limit: int | None, buffers: PrivateBuffers) -> None:
        self._limit, self.host, self.buffers = limit, HostMemory(buffers), buffers
        self._tables: dict[Hashable, RowTable] = {}  # The least recently used first.
        self._batches_asked = Counter[Hashable]()  # By column.
        self._lock, self.saved = threading.Lock(), Counter[str]()

    @property
    def is_on(self) -> bool:
        return self._limit != 0

    def will_repay(self, column: Hashable, batches: int, of_a_pass: int) -> bool:
        """For a request of so many batches. A short pass has to be repeated first."""
        with self._lock:
            before = self._batches_asked[column]
            self._batches_asked[column] += batches
        return of_a_pass >= REPAYING_BATCHES or before >= of_a_pass

    def _in(self, memory: Memory) -> list[RowTable]:
        return [table for table in self._tables.copy().values() if table.memory.name == memory.name]

    def _budget(self, memory: Memory) -> float:
        """It shrinks as others take memory, so that many processes together never take it all."""
        if self._limit is not None:
            return self._limit
        own = sum(table.occupied_bytes for table in self._in(memory))
        sharers = ranks_on_this_host() if memory is self.host else 1
        return SHARE_OF_FREE_MEMORY * (memory.free_bytes() + own) / sharers

    def room_to_fill(self, memory: Memory) -> float:
        return self._budget(memory) - sum(table.occupied_bytes for table in self._in(memory))

    def _room_to_reserve(self, memory: Memory) -> float:
        return self._budget(memory) - sum(table.reserved_bytes for table in self._in(memory))

    def capacity_for(self, table: RowTable, wanted: WantedTable) -> int:
        """Once its graph has grown."""
        if wanted.num_nodes <= table.capacity:
            return table.capacity
        fitting = wanted.capacity_in(self._room_to_reserve(table.memory) + table.reserved_bytes)
        return fitting if fitting >= wanted.num_nodes else table.capacity

    def tables(
        self, loader: object, memory: Memory, version: str, wanted: Mapping[Hashable, WantedTable]
    ) -> dict[Hashable, RowTable]:
        """Those that there is room for. New ones share it by their size, after the tables that no
        loader uses any more have made way.
        """
        with self._lock:
            for key in wanted.keys() & self._tables.keys():
                self._tables[key] = self._tables.pop(key)
                self._tables[key].loaders.add(loader)
            if new := {key: each for key, each in wanted.items() if key not in self._tables}:
                needed = sum(each.bytes for each in new.values())
                for key, table in list(self._tables.items()):
                    is_idle = table.memory.name == memory.name and not table.loaders
                    if is_idle and self._room_to_reserve(memory) < needed:
                        del self._tables[key], table
                share = self._room_to_reserve(memory) / needed
                for key, each in new.items():
                    if capacity := each.capacity_in(share * each.bytes):
                        table = RowTable(memory, each.like, version, each.num_nodes, capacity)
                        table.loaders.add(loader)
                        self._tables[key] = table
            return {key: self._tables[key] for key in wanted if key in self._tables}

    def note_saved(self, rows: int, size: int) -> None:
        with self._lock:
            self.saved.update(cached_rows=rows, cached_bytes=rows * size)

    def clear(self) -> None:
        self._tables = {}

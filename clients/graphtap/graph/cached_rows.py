"""A loader's node rows, from the trainer's cache where it has them and else from the server."""

import math
from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphtap.graph.handle import Handle
from graphtap.protocol.arrays import AnyArray, dtype_named
from graphtap.protocol.batches import split
from graphtap.protocol.calls import Call, LocalWork, Operation, results, send
from graphtap.protocol.frames import Message
from graphtap.transport.row_cache import RowCache, WantedTable
from graphtap.transport.row_table import ABSENT, Changed, Memory, Rows, RowTable, row_bytes

MIN_ROW_BYTES = 32  # A narrower row costs little more than the id that would ask for it.
Columns = dict[str, list[str]]  # By node type.


class _Column(NamedTuple):
    """In one reply, which has come without its rows."""

    node_type: str
    name: str
    part: Message  # The node type's.
    are_distinct: bool

    @property
    def like(self) -> AnyArray:
        like: AnyArray = self.part["node_data"][self.name]
        return like


class CachedRows:
    """It keeps no rows itself, so it goes wherever its loader is forked or pickled."""

    def __init__(self, num_inputs: int) -> None:
        self._num_inputs = num_inputs
        self.device: Any = None  # The loader's, as torch has it.
        self._without_room: set[tuple[str, str]] = set()
        self._inputs_asked = 0
        # It moves a table once a pass, or loaders on two versions would do so for every batch.
        self._moves: dict[Hashable, tuple[str, int]] = {}

    @property
    def _is_on_a_card(self) -> bool:
        return self.device is not None and self.device.type == "cuda"

    def _memory(self, cache: RowCache) -> Memory:
        if not self._is_on_a_card:
            return cache.host
        from graphtap.card_memory import CardMemory

        return CardMemory(self.device)

    def _wide_columns(self, graph: Handle, node_data: Any) -> Iterator[tuple[str, str]]:
        for node_type, schema in graph.info.nodes.items():
            names = node_data.get(node_type) if isinstance(node_data, dict) else node_data
            names = names if isinstance(names, list) else []  # The server says what is wrong.
            for name, column in schema.columns.items():
                size = math.prod(column.shape) * dtype_named(column.dtype).itemsize
                if schema.count and size >= MIN_ROW_BYTES and name in names:
                    yield node_type, name

    def columns(self, graph: Handle, fields: Message, inputs: int) -> Columns:
        """Those of a request, for so many of the loader's inputs, that the server need not send."""
        servers, chosen = graph.client.servers, Columns()
        self._inputs_asked += inputs
        if servers.cache.is_on and (self._is_on_a_card or servers.are_by_socket):
            batches = [-(-count // fields["batch_size"]) for count in (inputs, self._num_inputs)]
            for node_type, name in self._wide_columns(graph, fields.get("node_data")):
                will_repay = servers.cache.will_repay((graph.name, node_type, name), *batches)
                if will_repay and (node_type, name) not in self._without_room:
                    chosen.setdefault(node_type, []).append(name)
        return chosen

    def batches(
        self, graph: Handle, reply: Message, size: int, columns: Columns
    ) -> Call[tuple[list[Message], int]]:
        """Cut a reply that has come without these columns' rows. Also gives its size with them."""
        size += yield from self._fill(graph, reply, columns)

        def cut() -> list[Message]:
            with self._memory(graph.client.servers.cache).working():
                return split(reply, size)

        return (yield LocalWork(cut)), size

    def _fill(self, graph: Handle, reply: Message, columns: Columns) -> Call[int]:
        """Returns the size of the rows."""
        cache, size = graph.client.servers.cache, 0
        memory, empty = self._memory(cache), dict(_columns_in(graph, reply, columns))
        keys = {(*key, memory.name): column for key, column in empty.items()}
        wanted: dict[Hashable, WantedTable] = {
            key: WantedTable(column.like, graph.info.nodes[column.node_type].count)
            for key, column in keys.items()
        }
        tables = yield LocalWork(partial(cache.tables, self, memory, graph.version, wanted))
        for key, column in keys.items():
            if not (table := tables.get(key)):
                self._without_room.add(column[:2])
            elif table.version != graph.version and not table.is_being_read:
                now = graph.version, (self._inputs_asked - 1) // max(self._num_inputs, 1)
                may_move = self._moves.get(key) != now
                if may_move and (yield from _move(graph, cache, table, column, wanted[key])):
                    self._moves[key] = now
            size += len(column.part["n_id"]) * row_bytes(column.like)
            with table.reading(graph.version) if table else nullcontext(False) as is_current:
                gathering = _Gathering(cache, memory, table if is_current else None, column)
                column.part["node_data"][column.name] = yield from gathering.rows(graph)
        return size


def _columns_in(
    graph: Handle, reply: Message, columns: Columns
) -> Iterator[tuple[tuple[Hashable, ...], _Column]]:
    for node_type, names in columns.items():
        part = reply["nodes"][node_type] if "nodes" in reply else reply
        are_distinct = len(reply["num_seeds"]) == 1 and "batch" not in part
        for name in names:
            like = (column := _Column(node_type, name, part, are_distinct)).like
            yield (graph.name, node_type, name, like.dtype.name, like.shape[1:]), column


def _move(
    graph: Handle, cache: RowCache, table: RowTable, column: _Column, wanted: WantedTable
) -> Call[bool]:
    versions = {"since": (since := table.version), "version": graph.version}
    fields = {"node_type": column.node_type, "name": column.name} | versions
    asking = send(Operation(f"{graph._path}/changed_rows", fields))
    changed = Changed(*(yield from results(asking, *Changed._fields)))

    def move() -> bool:
        capacity = cache.capacity_for(table, wanted)
        return table.move(since, graph.version, changed, wanted.num_nodes, capacity)

    return bool((yield LocalWork(move)))


class _Gathering:
    """The rows of one column of one reply. Without a table, all of them are missing."""

    def __init__(
        self, cache: RowCache, memory: Memory, table: RowTable | None, column: _Column
    ) -> None:
        self._cache, self._memory, self._table, self._column = cache, memory, table, column
        self._rows: Rows = None  # Stays so if the table has none of them.
        self._repeats: AnyArray | None = None  # Each missing row's place among those to fetch.

    def rows(self, graph: Handle) -> Call[Rows]:
        ids = yield LocalWork(self._take_what_is_held)
        fetched, (node_type, name, *_) = self._column.like, self._column
        if len(ids):
            stored, dtype = graph.info.nodes[node_type].columns[name].dtype, fetched.dtype.name
            fields = {"name": name, "type": node_type, "dtype": None if dtype == stored else dtype}
            narrow = ids.astype(np.int32) if graph.info.nodes[node_type].count < 2**31 else ids
            fields |= {"ids": narrow, "version": graph.version}
            fetched = yield from results(send(Operation(f"{graph._path}/take", fields, True)))
        if len(ids) or self._rows is None:
            yield LocalWork(partial(self._add, graph.version, ids, fetched))
        self._cache.note_saved(len(self._column.part["n_id"]) - len(ids), row_bytes(fetched))
        return self._rows

    def _take_what_is_held(self) -> AnyArray:
        """Returns the distinct ids of the rest."""
        ids: AnyArray = self._column.part["n_id"]
        if self._table:
            slots = self._table.slots_of(ids)
            self._missing = np.flatnonzero(slots == ABSENT)
            if len(self._missing) < len(ids):
                with self._memory.working():
                    self._rows, ids = self._table.rows_at(slots), ids[self._missing]
        if not self._column.are_distinct:
            ids, self._repeats = np.unique(ids, return_inverse=True)
        return ids

    def _add(self, version: str, ids: AnyArray, fetched: AnyArray) -> None:
        memory, table = self._memory, self._table
        with memory.working():
            rows = memory.receive(fetched)
            if table and table.has_room:
                table.add(version, ids, rows, self._cache.room_to_fill(memory))
            rows = rows if self._repeats is None else memory.take(rows, self._repeats)
            if self._rows is None:
                self._rows = rows
            else:
                memory.put(self._rows, self._missing, rows)

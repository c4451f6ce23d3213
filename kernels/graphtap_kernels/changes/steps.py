"""The steps that every change comes down to. They have been checked, and speak only of ids.

The log stores them, so their names, fields and effects are part of the format.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.changed_columns import ChangedColumn
from graphtap_kernels.graph.columns import Table
from graphtap_kernels.graph.edits import Action
from graphtap_kernels.graph.placement import place_column
from graphtap_kernels.graph.schema import EdgeType, Owner, Schema
from graphtap_kernels.graph.snapshot import Load, Snapshot
from graphtap_kernels.graph.topology import EdgeEdit
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import index_dtype
from graphtap_kernels.runtime.memory import allocate
from graphtap_kernels.runtime.portable import HostArray

Kind = Literal["numbers", "text", "dates"]
NO_EDGES = EdgeEdit()


def _counting(schema: Schema, owner: Owner, count: int) -> Schema:
    if isinstance(owner, EdgeType):
        own = {t: schema.edges[t]._replace(size=count) for t in schema.sharing_ids(owner)}
        return schema.with_counts(edges=schema.edges | own)
    id_dtype = np.result_type(schema.id_dtype, index_dtype(count + 1))
    return schema.with_counts(nodes=schema.nodes | {owner: count}, id_dtype=id_dtype)


def _each_column(table: Table, change: Callable[[str, ChangedColumn], ChangedColumn]) -> Table:
    return table._replace(data={n: change(n, ChangedColumn.of(c)) for n, c in table.data.items()})


def _edit(
    base: Snapshot, action: Action, owner: EdgeType, src: HostArray, dst: HostArray, ids: HostArray
) -> EdgeEdit:
    ends = [each.astype(base.schema.id_dtype, copy=False) for each in (src, dst)]
    ids = ids.astype(index_dtype(int(ids[-1]) + 1), copy=False)
    ways = (ends[0], ends[1], ids), (ends[1], ends[0], ids)
    return EdgeEdit(action, dict(zip(base.schema.sharing_ids(owner), ways, strict=False)))


def _result(
    base: Snapshot,
    owner: Owner,
    table: Table,
    schema: Schema | None = None,
    edit: EdgeEdit | None = None,
    removed: IdSet | None = None,
) -> Load:
    """The topology stays the same one, unless there is an `edit`."""
    schema, owners = schema or base.schema, base.schema.sharing_ids(owner)
    gone: Mapping[Owner, IdSet] = dict.fromkeys(owners, removed) if removed else {}
    topology = base.topology.changed(schema, edit, gone) if edit else base.topology
    return Load(schema, topology, base.columns | dict.fromkeys(owners, table))


class NoteLoaded(NamedTuple):
    """The first step after a load. Its fields are those of `Loaded`."""

    digest: str
    reverses: list[list[list[str]]]
    symmetric: list[list[str]]

    def apply(self, base: Snapshot) -> Load:
        schema = replace(base.schema, loaded=parts.loaded_of(*self))
        return Load(schema, base.topology, base.columns)


class AddNodes(NamedTuple):
    owner: str
    amount: int
    data: dict[str, HostArray]
    keys: HostArray | None  # In their stored form.

    def apply(self, base: Snapshot) -> Load:
        count = base.schema.nodes[self.owner]
        table = _each_column(base.columns[self.owner], lambda n, c: c.appended(self.data[n]))
        if self.keys is not None:
            known = table.keys or Vocabulary(np.arange(count, dtype=self.keys.dtype))
            keys = known.extended(self.keys) if count else Vocabulary(self.keys)
            table = table._replace(keys=keys)
        schema = _counting(base.schema, self.owner, count + self.amount)
        return _result(base, self.owner, table, schema, NO_EDGES)


class AddEdges(NamedTuple):
    owner: EdgeType
    src: HostArray
    dst: HostArray
    data: dict[str, HostArray]

    def apply(self, base: Snapshot) -> Load:
        first = base.schema.count(self.owner)
        ids = np.arange(first, count := first + len(self.src))
        table = _each_column(base.columns[self.owner], lambda n, c: c.appended(self.data[n]))
        edit = _edit(base, "add", self.owner, self.src, self.dst, ids)
        return _result(base, self.owner, table, _counting(base.schema, self.owner, count), edit)


class RemoveEdges(NamedTuple):
    owner: EdgeType
    src: HostArray
    dst: HostArray
    ids: HostArray  # Rising.

    def apply(self, base: Snapshot) -> Load:
        removed = base.topology.removed(self.owner).with_ids(self.ids)
        table = _each_column(base.columns[self.owner], lambda _, c: c.without(removed.first))
        return _result(base, self.owner, table, None, _edit(base, "remove", *self), removed)


class RemoveNodes(NamedTuple):
    """Their edges have gone before them."""

    owner: str
    ids: HostArray

    def apply(self, base: Snapshot) -> Load:
        removed = base.topology.removed(self.owner).with_ids(self.ids)
        table = _each_column(base.columns[self.owner], lambda _, c: c.without(0))
        return _result(base, self.owner, table, None, NO_EDGES, removed)


class SkipIds(NamedTuple):
    """Count the ids up to `stop` as removed, so that they are not used again."""

    owner: Owner
    stop: int

    def apply(self, base: Snapshot) -> Load:
        count = base.schema.count(self.owner)
        removed = base.topology.removed(self.owner).with_span(count, self.stop)
        first = removed.first if isinstance(self.owner, EdgeType) else 0
        table = _each_column(base.columns[self.owner], lambda _, c: c.folded(first, self.stop))
        if table.keys:
            padded = Vocabulary.of(np.resize(table.keys.values, self.stop))
            table = table._replace(keys=padded.without(np.arange(self.stop) >= count))
        schema = _counting(base.schema, self.owner, self.stop)
        return _result(base, self.owner, table, schema, NO_EDGES, removed)


class SetRows(NamedTuple):
    owner: Owner
    name: str
    ids: HostArray  # Rising.
    rows: HostArray
    ends: list[HostArray] | None  # Of edges, if the column could be their weights or times.

    def apply(self, base: Snapshot) -> Load:
        table, edit = base.columns[self.owner], None
        column = ChangedColumn.of(table.data[self.name]).with_rows(self.ids, self.rows)
        if self.ends and isinstance(self.owner, EdgeType):
            edit = _edit(base, "touch", self.owner, self.ends[0], self.ends[1], self.ids)
        data = table.data | {self.name: column if edit else column.apart()}
        return _result(base, self.owner, table._replace(data=data), None, edit)


class DeclareColumn(NamedTuple):
    """A new column, whose rows are 0 or missing; or an old one in another dtype."""

    owner: Owner
    name: str
    like: HostArray  # It has no rows.
    kind: Kind

    def apply(self, base: Snapshot) -> Load:
        table, count, device = base.columns[self.owner], base.schema.count(self.owner), base.device
        first = parts.first_row(base.topology, self.owner)
        rows = allocate(np.zeros, (count - first, *self.like.shape[1:]), self.like.dtype)
        if old := table.data.get(self.name):
            rows[...] = old.read(slice(first, count))
        elif self.kind != "numbers":
            rows[...] = -1 if self.kind == "text" else np.nan
        column = ChangedColumn(place_column(device, device.host, rows, device.room()), first)
        table = table._replace(data=dict(sorted((table.data | {self.name: column}).items())))
        if self.kind == "text":
            none = Vocabulary.of(np.zeros(0, object))
            table = table._replace(categories=table.categories | {self.name: none})
        dates = base.schema.datetimes
        if self.kind == "dates":
            dates |= {(self.owner, self.name)}
        return _result(base, self.owner, table, replace(base.schema, datetimes=dates))


class EditCategories(NamedTuple):
    owner: Owner
    name: str
    added: HostArray | None  # In their stored form.
    erased: HostArray | None  # Flags.

    def apply(self, base: Snapshot) -> Load:
        known = (table := base.columns[self.owner]).categories[self.name]
        known = known if self.erased is None else known.without(self.erased)
        known = known if self.added is None else known.extended(self.added)
        table = table._replace(categories=table.categories | {self.name: known})
        return _result(base, self.owner, table)


Step = (
    NoteLoaded
    | AddNodes
    | AddEdges
    | RemoveEdges
    | RemoveNodes
    | SkipIds
    | SetRows
    | DeclareColumn
    | EditCategories
)
_BY_NAME = {each.__name__: each for each in get_args(Step)}


def to_message(step: Step) -> dict[str, Any]:
    fields = {n: list(v) if isinstance(v, EdgeType) else v for n, v in step._asdict().items()}
    return {"step": type(step).__name__} | fields


def from_message(message: dict[str, Any]) -> Step:
    fields = dict(message)
    if isinstance(fields.get("owner"), list):
        fields["owner"] = EdgeType(*fields["owner"])
    step: Step = _BY_NAME[fields.pop("step")](**fields)
    return step


def count_rows(step: Step) -> int:
    """Those whose place has to be looked up one by one."""
    return len(getattr(step, "src", getattr(step, "ids", ())))

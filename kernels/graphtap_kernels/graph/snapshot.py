"""Snapshots, which every operation reads, and `commit`, which is the only way to get one."""

import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphtap_kernels.arrays.checks import check_scalars, unknown
from graphtap_kernels.graph.columns import Column, Table
from graphtap_kernels.graph.schema import MEMBERS, Owner, Schema, kind_of
from graphtap_kernels.graph.topology import HeldOut, Topology
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput

MAX_VIEWS = 8


@dataclass(frozen=True, eq=False)
class Snapshot:
    schema: Schema
    topology: Topology
    columns: dict[Owner, Table]  # A made reverse has the very table of its origin.

    @property
    def device(self) -> Device:
        return self.topology.device

    def has(self, owner: Owner, name: str | None) -> bool:
        return name in self.columns[owner].data

    def column(self, owner: Owner, name: str) -> Column:
        if not self.has(owner, name):
            of = f"{owner} " if self.schema.typed else ""
            raise unknown(f"{of}{kind_of(owner)} column", name, self.columns[owner].data)
        return self.columns[owner].data[name]

    def number_column(self, owner: Owner, name: str) -> Column:
        """A column of quantities, one for each row."""
        if name in self.columns[owner].categories:
            raise InvalidInput(f"The column {name!r} holds text, not numbers.")
        check_scalars(name, self.column(owner, name).rows)
        return self.column(owner, name)

    def column_names(self, *kinds: str) -> dict[str, list[Owner]]:
        """The columns of the `node` types or the `edge` types, each with the types that have it."""

        def list_names() -> dict[str, list[Owner]]:
            found = defaultdict(list)
            for owner, table in self.columns.items():
                for name in table.data if kind_of(owner) in kinds else ():
                    found[name].append(owner)
            return dict(found)

        return self.schema.remember(("column names", kinds), list_names)

    def holders(self, name: str, *kinds: str) -> list[Owner]:
        """The types of these kinds that have a column. There must be one."""
        if name not in (names := self.column_names(*kinds)):
            raise unknown(f"{' or '.join(kinds)} column", name, names)
        return names[name]


class Load(NamedTuple):
    """A whole graph, in place of any other. A type with no table has no columns."""

    schema: Schema
    topology: Topology
    columns: dict[Owner, Table]


class SetNodeColumns(NamedTuple):
    """Add columns to a node type, or replace them."""

    node_type: str
    table: Table
    datetimes: frozenset[str]


class HoldOut(NamedTuple):
    """Make a view without exactly these edges."""

    edges: HeldOut


Change = Load | SetNodeColumns | HoldOut


def commit(base: Snapshot | None, *changes: Change) -> Snapshot:
    """What the changes leave alone is shared with `base`, and so are its indexes."""
    for change in changes:
        if isinstance(change, Load):
            base = Snapshot(replace(change.schema), change.topology, _every_table(change))
            continue
        assert base, "the first commit loads a graph"
        if isinstance(change, HoldOut):
            base = replace(base, topology=base.topology.whole.without(change.edges))
        else:
            base = _with_node_columns(base, change)
    assert base
    return base


def _every_table(load: Load) -> dict[Owner, Table]:
    schema, none = load.schema, Table({}, {})
    tables: dict[Owner, Table] = {t: load.columns.get(t, none) for t in (*schema.nodes, MEMBERS)}
    return tables | {t: load.columns.get(schema.origin(t), none) for t in schema.edges}


def _with_node_columns(base: Snapshot, change: SetNodeColumns) -> Snapshot:
    owner, old, new = change.node_type, base.columns[change.node_type], change.table
    kept = {name: each for name, each in old.categories.items() if name not in new.data}
    table = Table(old.data | new.data, kept | new.categories, old.keys)
    datetimes = base.schema.datetimes - {(owner, name) for name in new.data}
    datetimes |= {(owner, name) for name in change.datetimes}
    schema = replace(base.schema, datetimes=datetimes)
    return replace(base, schema=schema, columns=base.columns | {owner: table})


class RecentViews:
    """One graph's views by name: the few that were used last."""

    def __init__(self) -> None:
        self._views: dict[str, Snapshot] = {}
        self._lock = threading.Lock()

    def get(self, name: str) -> Snapshot | None:
        return self._views.get(name)

    def keep(self, name: str, view: Snapshot) -> Snapshot:
        with self._lock:
            others = [each for each in self._views.items() if each[0] != name]
            self._views = dict([*others, (name, view)][-MAX_VIEWS:])
        return view

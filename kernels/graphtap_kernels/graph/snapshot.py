"""Snapshots, which every operation reads, and `commit`, which is the only way to get one."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphtap_kernels.arrays.checks import are_scalars, check_ids, check_scalars, unknown
from graphtap_kernels.graph.changed_columns import BOUNDS, bounds_of
from graphtap_kernels.graph.columns import Column, Table
from graphtap_kernels.graph.indexes import Use
from graphtap_kernels.graph.schema import MEMBERS, ROW_TIME, EdgeType, Memo, Owner, Schema, kind_of
from graphtap_kernels.graph.topology import HeldOut, Result, Topology
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

MAX_VIEWS = 8
TimeLimit = tuple[str, int]  # A column of times, and the key that they must lie below.


@dataclass(frozen=True, eq=False)
class Snapshot:
    schema: Schema
    topology: Topology
    columns: dict[Owner, Table]  # A made reverse has the very table of its origin.
    time_limits: tuple[TimeLimit, ...] = ()  # Of a view of the past. Later nodes are yet to come.
    remember: Memo = field(default_factory=Memo, init=False)  # It may depend on their values too.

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

    def has_numbers(self, owner: Owner, name: str) -> bool:
        """Whether it has a `number_column` of this name."""
        data, categories = self.columns[owner].data, self.columns[owner].categories
        return name in data and name not in categories and are_scalars(data[name])

    def number_column(self, owner: Owner, name: str) -> Column:
        """A column of quantities, one for each row."""
        if name in self.columns[owner].categories:
            raise InvalidInput(f"The column {name!r} holds text, not numbers.")
        check_scalars(name, self.column(owner, name))
        return self.column(owner, name)

    def check_ids(self, name: str, ids: HostArray, owner: Owner) -> HostArray:
        """Of nodes or edges that are there."""
        kind, removed = kind_of(owner), self.topology.removed(owner)
        ids = check_ids(name, ids, self.schema.count(owner), f"{kind}s")
        if removed.size and (is_gone := removed.has(ids)).any():
            at = int(is_gone.argmax())
            raise InvalidInput(f"{name}[{at}] is {ids[at]}, but that {kind} has been removed.")
        return ids

    def live_values(
        self, owner: Owner, name: str
    ) -> Iterator[tuple[HostArray, Callable[[Any], Any]]]:
        """A column of numbers in pieces, each with a function from places in it to their ids."""
        column = self.number_column(owner, name)
        for span, flags in self.topology.removed(owner).pieces(column.shape[0]):
            values = column.read(span).reshape(-1)
            yield values if flags is None else values[flags], partial(_ids_at, span.start, flags)

    def bounds(self, owner: Owner, name: str, will_do: Callable[[HostArray], Any]) -> HostArray:
        """Two numbers that a column's values lie between, or none if it has none.

        Those of an earlier version are handed on, and may be too wide. Unless they `will_do`, the
        exact ones are found.
        """

        def measure() -> HostArray:
            return bounds_of([bounds_of([values]) for values, _ in self.live_values(owner, name)])

        column = self.number_column(owner, name)
        found = column.index(BOUNDS, lambda: column.index("exact bounds", measure))
        return found if will_do(found) else column.index("exact bounds", measure)

    def using(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """`function(self, *arguments)`, whose indexes later versions will then have ready."""
        self.topology.uses.note(Use(function, arguments, takes_snapshot=True))
        return function(self, *arguments)

    def build_indexes(self, uses: Iterable[Use]) -> None:
        for function, arguments, takes_snapshot in uses:
            # Whoever asks for one that no longer applies, or does not fit, is told then.
            with suppress(InvalidInput, LookupError, MemoryError):
                function(self if takes_snapshot else self.topology, *arguments)

    def column_names(self, *kinds: str) -> dict[str, list[Owner]]:
        """The columns of the `node` types or the `edge` types, each with the types that have it."""

        def list_names() -> dict[str, list[Owner]]:
            found = defaultdict(list)
            for owner, table in self.columns.items():
                for name in table.data if kind_of(owner) in kinds else ():
                    found[name].append(owner)
            return dict(found)

        return self.schema.remember(("column names", kinds), list_names)

    def timed_links(self, node_type: str) -> list[EdgeType]:
        """The foreign keys of a type whose edges have the time of their rows."""
        return [
            edge_type
            for edge_type, own in self.schema.edges.items()
            if own.foreign_key and edge_type.src == node_type and self.has(edge_type, ROW_TIME)
        ]

    def holders(self, name: str, *kinds: str) -> list[Owner]:
        """The types of these kinds that have a column. There must be one."""
        if name not in (names := self.column_names(*kinds)):
            raise unknown(f"{' or '.join(kinds)} column", name, names)
        return names[name]


def _ids_at(first: int, flags: HostArray | None, places: Any) -> Any:
    return first + (
        places if flags is None or not np.size(places) else np.flatnonzero(flags)[places]
    )


class Load(NamedTuple):
    """A whole graph, in place of any other. A type with no table has no columns."""

    schema: Schema
    topology: Topology
    columns: dict[Owner, Table]


class SetColumns(NamedTuple):
    """Add columns to a type, or replace them."""

    owner: Owner
    table: Table
    datetimes: frozenset[str]


class HoldOut(NamedTuple):
    """Make a view without exactly these edges."""

    edges: HeldOut


class LimitTime(NamedTuple):
    """Say what a view of the past is before. `HoldOut` takes its later edges."""

    limits: tuple[TimeLimit, ...]


class StandIn(NamedTuple):
    """Put other tables, of the same columns, in place of some."""

    tables: dict[Owner, Table]


class Step(Protocol):
    """A change to some rows. `graphtap_kernels.changes` has them."""

    def apply(self, base: Snapshot) -> Load: ...


Change = Load | SetColumns | HoldOut | LimitTime | StandIn | Step


def commit(base: Snapshot | None, *changes: Change) -> Snapshot:
    """What the changes leave alone is shared with `base`, and so are its indexes."""
    for change in changes:
        if isinstance(change, Load):
            base = Snapshot(change.schema, change.topology, _every_table(change))
            continue
        assert base, "the first commit loads a graph"
        if isinstance(change, HoldOut):
            base = replace(base, topology=base.topology.whole.without(change.edges))
        elif isinstance(change, LimitTime):
            base = replace(base, time_limits=change.limits)
        elif isinstance(change, StandIn):
            base = replace(base, columns=base.columns | change.tables)
        elif isinstance(change, SetColumns):
            base = _with_columns(base, change)
        else:
            made = Snapshot(*change.apply(base))
            made.build_indexes(made.topology.uses.recent())  # While `base` still has its own.
            base = made
    assert base
    return base


def _every_table(load: Load) -> dict[Owner, Table]:
    schema, none = load.schema, Table({}, {})
    tables: dict[Owner, Table] = {t: load.columns.get(t, none) for t in (*schema.nodes, MEMBERS)}
    return tables | {t: load.columns.get(schema.origin(t), none) for t in schema.edges}


def _with_columns(base: Snapshot, change: SetColumns) -> Snapshot:
    owner, old, new = change.owner, base.columns[change.owner], change.table
    kept = {name: each for name, each in old.categories.items() if name not in new.data}
    derived = {name: each for name, each in old.derived.items() if name not in new.data}
    table = Table(old.data | new.data, kept | new.categories, old.keys, derived | dict(new.derived))
    datetimes = base.schema.datetimes - {(owner, name) for name in new.data}
    datetimes |= {(owner, name) for name in change.datetimes}
    tables = dict.fromkeys(base.schema.sharing_ids(owner), table)
    schema = replace(base.schema, datetimes=datetimes)
    return replace(base, schema=schema, columns=base.columns | tables)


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

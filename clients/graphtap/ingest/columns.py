"""A declared table, opened: which of its columns are stored, under what names and as what."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphtap.ingest import roles, values
from graphtap.ingest.declared import Declared, LoadOptions
from graphtap.ingest.faults import explained, fault, for_each
from graphtap.ingest.keys import KeyColumn
from graphtap.ingest.spellings import spelled
from graphtap.ingest.table import Table, unpadded
from graphtap.ingest.values import Column, Texts, Unfit
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.arrays import DTYPE_NAMES, dtype_named

TIME, TEXT = "time", "text"
BY_COLUMN = "keep", "drop", "categories", "dtypes"  # The options that name columns, beside `time`.
DTYPES = DTYPE_NAMES.values()


@contextmanager
def about_column(label: object, name: str) -> Iterator[None]:
    try:
        with explained(f"{label}, column {name!r}"):
            yield
    except Unfit as error:
        problem = str(error).replace("with drop=", f"with drop={[name]}")
        problem = problem.replace("with categories=", f"with categories={[name]}")
        raise fault(label, f"column {name!r} {problem}") from None


class Opened:
    """`used` are the columns that have a role, and so are not stored as data."""

    def __init__(
        self, workspace: Workspace, table: Table, declared: Declared, defaults: LoadOptions
    ) -> None:
        self.workspace, self.table, self.used = workspace, table, set[str]()
        self.inherited: set[str] = set()  # Which of the columns that the defaults name it has.
        changes = {option: self._resolved(declared, defaults, option) for option in BY_COLUMN}
        time = declared.time and roles.named(table, declared.time, TIME)
        if time is None and defaults.time and (found := roles.matches(table.names, defaults.time)):
            time = found[0]
            self.inherited.add(defaults.time)
        self.declared: Any = replace(declared, time=time, **changes)
        for dtype in set((self.declared.dtypes or {}).values()) - {TEXT, *DTYPES}:
            raise fault(table.label, f"dtypes= has {dtype!r}, which is none of {[TEXT, *DTYPES]}.")

    def _resolved(self, declared: Declared, defaults: LoadOptions, option: str) -> Any:
        """With the columns' names as the table spells them."""
        if (given := getattr(declared, option)) is not None:
            own = set(declared.features or ()) if option == "dtypes" else ()
            names = {n: n if n in own else roles.named(self.table, n, option) for n in given}
        elif (given := getattr(defaults, option)) is not None:
            names = {n: own for n in given for own in roles.matches(self.table.names, n)}
            self.inherited.update(names)
        else:
            return None
        if isinstance(given, Mapping):
            return {own: given[n] for n, own in names.items()}
        return [*names.values()]

    def check_has_rows(self) -> None:
        """Counting them reads the whole table."""
        if not self.table.rows and not self.declared.allow_empty:
            raise fault(
                self.table.label, "there are no rows. If that is meant, pass allow_empty=True."
            )

    def keys(self, name: str, may_be_null: bool = False) -> KeyColumn:
        is_text = (self.declared.dtypes or {}).get(name) == TEXT
        return KeyColumn.of(self.table, name, is_text, may_be_null)

    def convert(self, name: str, is_number: bool = False) -> Column | Texts:
        table, declared, workspace = self.table, self.declared, self.workspace
        pieces, kind = table.column(name), table.type(name)
        dtype, categories = (declared.dtypes or {}).get(name), declared.categories or {}
        if dtype == TEXT or name in categories:
            return values.texts_of(pieces, categories.get(name))
        is_said = is_number or dtype is not None or name == declared.time
        spelling = "bare" if is_said or table.is_mixed(name) else table.spelling(name)
        if kind == pa.string() and spelling != "typed":
            options = replace(declared, delimiter=table.first.delimiter)
            raw = pieces
            cells = (lambda: map(unpadded, raw())) if table.has_padding else raw
            found = spelled(workspace, cells, options, spelling == "quoted", name == declared.time)
            pieces, kind = found or (pieces, kind)
        column = values.from_arrow(workspace, pieces, kind, table.rows, declared.time_unit)
        if dtype is None:
            return column
        if isinstance(column, Texts):
            raise Unfit(f"holds text, so it cannot be {dtype}.")
        return Column(values.as_dtype(workspace, column.rows, dtype_named(dtype)))

    def _checked_time(self, name: str, column: Column | Texts) -> Column:
        if isinstance(column, Texts) or column.rows.shape[1:]:
            raise Unfit("must hold dates or numbers to be the time. Does it need date_format=?")
        row = 0
        for piece in column.rows.pieces() if column.rows.dtype.kind == "f" else ():
            if np.isnan(piece).any():
                raise self.table.fault_at(row + int(np.isnan(piece).argmax()), f"has no {name}.")
            row += len(piece)
        return column

    def _column(self, name: str) -> Column | Texts:
        with about_column(self.table.label, name):
            column = self.convert(name)
            self.workspace.advance(self.table.rows)
            return self._checked_time(name, column) if name == self.declared.time else column

    def matrix(self, feature: str, names: Sequence[str]) -> Column:
        given = (self.declared.dtypes or {}).get(feature, "")
        dtype = dtype_named(given if given in DTYPES else "float32")

        def rows_of(name: str) -> Any:
            with about_column(self.table.label, name):
                if isinstance(column := self.convert(name, is_number=True), Texts):
                    raise Unfit("holds text, but features must hold only numbers.")
                try:
                    return values.as_dtype(self.workspace, column.rows, dtype)
                except Unfit as error:
                    raise Unfit(
                        f"{error} Give the table with nodes= to keep its columns exact, or pass "
                        f"dtypes={ {feature: 'float64'} }."
                    ) from None

        if not names:
            raise fault(self.table.label, f"there are no columns for the features {feature!r}.")
        return Column(values.stacked(self.workspace, for_each(rows_of, names), dtype))

    def free(self) -> list[str]:
        """The columns that are kept, or else that have no role and are not dropped."""
        taken, kept = {*self.used, *(self.declared.drop or ())}, self.declared.keep
        return [name for name in self.table.names if name not in taken] if kept is None else kept

    def data(self) -> dict[str, Column | Texts]:
        table, declared = self.table, self.declared
        features = {
            feature: [roles.named(table, name, "features") for name in names]
            for feature, names in (declared.features or {}).items()
        }
        stacked = {name for own in features.values() for name in own}
        kept = [name for name in self.free() if declared.keep or name not in stacked]
        stored = {
            name: roles.plain_name(name) if table.first.delimiter and not declared.columns else name
            for name in kept
        } | ({declared.time: TIME} if declared.time else {})
        names = [*stored.values(), *features]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise fault(
                table.label, f"two columns would be stored as {twice!r}. Leave one out with drop=."
            )
        found = for_each(self._column, stored)
        found += for_each(lambda item: self.matrix(*item), features.items())
        return dict(zip(names, found, strict=True))


def with_codes(
    workspace: Workspace, tables: Sequence[tuple[Any, Mapping[str, Column | Texts]]]
) -> list[dict[str, Column]]:
    """Each table's label and columns in, its columns out. Text of one name shares its codes.

    It does not where its tables give it different orders.
    """
    results = [{n: c for n, c in data.items() if isinstance(c, Column)} for _, data in tables]
    shared: dict[tuple[str, Any], list[tuple[int, Texts]]] = {}
    for number, (_, data) in enumerate(tables):
        for name, column in data.items():
            if isinstance(column, Texts):
                shared.setdefault((name, column.order), []).append((number, column))

    def code(key: tuple[str, Any]) -> None:
        numbers, columns = zip(*shared[key], strict=True)
        with about_column(" or ".join(str(tables[n][0]) for n in numbers), key[0]):
            for number, column in zip(numbers, values.coded(workspace, columns), strict=True):
                results[number][key[0]] = column

    for_each(code, shared)
    return results

"""One node type: its node tables and feature files, joined to the edges by id."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphtap.files import headers
from graphtap.files.edges import ARRAY_SUFFIXES, read_arrays
from graphtap.files.numbering import distinct, number
from graphtap.files.options import IdColumn, ReadOptions, fault
from graphtap.files.table import Table, explained, suffix_of
from graphtap.files.values import columns_of
from graphtap.inputs import as_values, numbers_in
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.text import Coded


class Keyed(NamedTuple):
    """Columns with a row for each of `ids`."""

    path: Path
    ids: IdColumn
    columns: dict[str, Any]


class Nodes(NamedTuple):
    count: int  # type: ignore[assignment]
    keys: Any
    data: dict[str, Any]
    ends: list[AnyArray]


def _table(path: Path, options: ReadOptions) -> Keyed:
    def is_header(cells: list[str]) -> bool:
        if options.node_id is None:
            return len(list(filter(None, cells))) > 1 and "id" in map(headers.role, cells)
        return headers.plain_name(options.node_id).lower() in (
            headers.plain_name(c).lower() for c in cells
        )

    table = Table([path], options, is_header, header=True)
    ids = table.find("id", options.node_id)
    if ids is None:
        raise fault(path, f"the columns are {table.names}. Name the nodes' ids with node_id=.")
    options.notes.append(f"{path.name}: joined by {table.names[ids]!r}")
    return Keyed(path, table.ids(ids)[0], columns_of(table, {ids}))


def _index_lists(path: Path, name: str) -> Keyed:
    """JSON that maps each id to the positions of its ones."""
    import scipy.sparse

    with explained(path):
        text = path.read_text("utf-8-sig")
    try:
        lists = json.loads(text)
        ones = np.array([(row, c) for row, each in enumerate(lists.values()) for c in set(each)])
        shape = len(lists), ones[:, 1].max() + 1
        if ones.dtype.kind != "i":
            raise TypeError
        matrix = scipy.sparse.csr_array((np.ones(len(ones), np.float32), tuple(ones.T)), shape)
    except (AttributeError, IndexError, TypeError, ValueError):
        raise fault(
            path, "a JSON feature file must map each id to a list of feature numbers."
        ) from None
    plain = all(key.isdecimal() and str(int(key)) == key and int(key) < 2**63 for key in lists)
    return Keyed(
        path, np.array(list(map(int, lists))) if plain else Coded.of(lists), {name: matrix}
    )


def _features(path: Path, name: str, options: ReadOptions) -> Any:
    """Rows in node order, or `Keyed` rows."""
    if suffix_of(path) == "json":
        return _index_lists(path, name)
    if suffix_of(path) not in ARRAY_SUFFIXES:
        table = _table(path, options)
        if not table.columns or any(isinstance(each, Coded) for each in table.columns.values()):
            raise fault(path, "a table of features must hold only ids and numbers.")
        return table._replace(
            columns={
                name: np.column_stack(
                    [numbers_in(as_values(name, each)) for each in table.columns.values()]
                ).astype(np.float32)
            }
        )
    loaded = read_arrays(path)
    if isinstance(loaded, dict):
        if name not in loaded and len(loaded) != 1:
            raise fault(path, f"it holds {list(loaded)}. Give the feature one of those names.")
        loaded = loaded[name] if name in loaded else next(iter(loaded.values()))
    if not loaded.shape:
        raise fault(path, "it holds a single number, not a row for each node.")
    return loaded


def _spread(values: Any, row_of: AnyArray) -> Any:
    """A row for each node. A node with none, -1, gets NaN, no category or no features."""
    missing = row_of < 0
    if isinstance(values, Coded):
        return Coded(np.append(values.codes, -1)[row_of], values.texts)
    if not missing.any():
        return values[row_of]
    if hasattr(values, "tocsr"):
        return values[row_of].multiply(~missing[:, None])
    if values.dtype.kind == "M":
        return np.append(values, np.datetime64("NaT", "s"))[row_of]
    if values.dtype.kind in "iu" and np.abs(values).max(initial=0) > 2**53:
        return _spread(Coded.of(map(str, values.tolist())), row_of)
    return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan, np.float32)])[row_of]


def read_nodes(
    ends: Sequence[IdColumn],
    declared: range | None,
    tables: Sequence[Path],
    features: Mapping[str, Path],
    by_row: dict[str, Any],
    options: ReadOptions,
) -> Nodes:
    keyed = [_table(path, options) for path in tables]
    data = dict(by_row)
    for name, path in features.items():
        loaded = _features(path, name, options)
        keyed += [loaded] if isinstance(loaded, Keyed) else []
        data |= {} if isinstance(loaded, Keyed) else {name: loaded}
    rows = {name: values.shape[0] for name, values in data.items()}
    if len({*rows.values(), *([len(declared)] if declared else [])}) > 1:
        raise InvalidRequest(f"The features must have one row for each node, but they have {rows}.")

    ids, positions = distinct([*ends, *(table.ids for table in keyed)])
    listed = positions[len(ends)] if tables else None
    keys, node_of, count = number(
        ids, next(iter(rows.values()), None), declared, listed, options.first_id
    )
    if data:
        options.notes.append(
            f"{', '.join(data)}: rows matched to ids "
            f"{'from 0' if keys is None else f'from {keys[:1].tolist()}'}"
        )
    columns = positions if node_of is None else [node_of[column] for column in positions]
    for table, nodes in zip(keyed, columns[len(ends) :], strict=True):
        row_of = np.full(count, -1)
        row_of[nodes] = np.arange(len(nodes))
        repeated, absent = nodes[row_of[nodes] != np.arange(len(nodes))], np.flatnonzero(row_of < 0)
        for wrong, problem in (
            (repeated, "has several rows"),
            (absent[:0] if options.allow_missing else absent, "has no row"),
        ):
            if len(wrong):
                key = (wrong if keys is None else keys[wrong])[:1].tolist()[0]
                hint = " Pass allow_missing to leave their values missing." * (wrong is absent)
                raise fault(table.path, f"the id {key!r} {problem} ({len(wrong):,} in all).{hint}")
        for name, values in table.columns.items():
            if name in data:
                raise fault(table.path, f"another file also has a column {name!r}.")
            data[name] = _spread(values, row_of)
    return Nodes(count, keys, data, columns[: len(ends)])

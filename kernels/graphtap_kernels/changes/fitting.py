"""Making a change's keys and columns fit a type, which may gain a column or a category by it."""

from typing import Any

import numpy as np

from graphtap_kernels.arrays.checks import unknown
from graphtap_kernels.changes import queries, steps, values
from graphtap_kernels.changes.recording import Recording
from graphtap_kernels.graph import time_units
from graphtap_kernels.graph.build import Columns, values_of
from graphtap_kernels.graph.schema import ROW_TIME, Owner, kind_of
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


def keys_like_known(graph: Snapshot, node_type: str, stored: HostArray) -> HostArray:
    """A table whose keys all look like numbers may belong to a graph in which some do not."""
    keys, known = Vocabulary(stored).values, graph.columns[node_type].keys
    if known and known.size and keys.dtype != object:
        if known.is_text:
            return keys.astype(str).astype(object)
        if ((same := keys.astype(known.dtype)) == keys).all():
            return same
    return keys


def _codes(
    draft: Recording, owner: Owner, name: str, codes: HostArray, texts: HostArray
) -> HostArray:
    """Types whose codes mean the same go on doing so."""
    graph, names = draft.graph, Vocabulary(texts).values
    known, is_used = graph.columns[owner].categories[name], np.zeros(len(names) + 1, bool)
    is_used[codes] = True  # A missing one, -1, marks the spare last flag.
    found = known.find(names)
    if (is_new := is_used[:-1] & (found < 0)).any():
        added, which = np.unique(names[is_new], return_inverse=True)
        found[is_new] = known.size + which
        for other in queries.sharing_codes(graph, owner, name):
            draft.take(steps.EditCategories(other, name, Vocabulary.of(added).stored, None))
    return np.asarray(np.append(found, -1)[codes])


def _refuse_first_gap(graph: Snapshot, owner: Owner, name: str, rows: HostArray) -> None:
    """One row without its time would stop everyone's temporal sampling."""
    is_time = name == ROW_TIME and graph.schema.is_datetime(owner, name)
    if is_time and np.isnan(rows).any() and not np.isnan(graph.bounds(owner, name, len)).any():
        kind = kind_of(owner)
        raise InvalidInput(f"{kind}_data[{name!r}] lacks a value, but every {kind} needs its time.")


def fitted_rows(draft: Recording, owner: Owner, name: str, given: Any) -> HostArray:
    """As the column holds them. It is made, if the type lacks it."""
    before, rows = draft.graph, _converted(draft, owner, name, given)
    _refuse_first_gap(before, owner, name, rows)
    return rows


def _converted(draft: Recording, owner: Owner, name: str, given: Any) -> HostArray:
    label = f"{kind_of(owner)}_data[{name!r}]"
    rows, kind = values_of(given), values.kind_given(given)
    if not draft.graph.has(owner, name):
        like = rows[:0].astype(np.float64) if kind == "dates" else rows[:0]
        draft.take(steps.DeclareColumn(owner, name, like, kind))
    stored = values.kind_stored(draft.graph, owner, name)
    if kind != stored and values.are_all_missing(given):
        return values.missing_rows(label, stored, draft.graph.column(owner, name), len(rows))
    values.check_kind(label, kind, stored, rows)
    if kind == "numbers":
        time_units.check_scale(draft.graph, owner, name, label, rows)
    if kind == "text":
        return _codes(draft, owner, name, *given)
    is_whole = draft.graph.column(owner, name).dtype.kind == "i"
    if stored == "dates" and is_whole and (rows != np.floor(rows)).any():
        draft.take(steps.DeclareColumn(owner, name, np.zeros(0), stored))
    return values.as_dtype(label, rows, draft.graph.column(owner, name))


def check_lengths(owner: Owner, columns: Columns, count: int) -> None:
    for name, given in columns.items():
        if (rows := len(values_of(given))) != count:
            kind = kind_of(owner)
            raise InvalidInput(f"{kind}_data[{name!r}] has {rows} rows for {count} {kind}s.")


def refuse_new_columns(graph: Snapshot, owner: Owner, columns: Columns) -> None:
    """A name may be misspelt, so only a type that has no rows yet takes them this way."""
    kind, known = kind_of(owner), graph.columns[owner].data
    if (extra := sorted(columns.keys() - known.keys())) and graph.schema.count(owner):
        error = unknown(f"{kind} column", extra[0], known)
        raise InvalidInput(f"{error} To make one, use set_{kind}_data.")


def new_rows(
    draft: Recording, owner: Owner, columns: Columns, count: int, allow_missing: bool = False
) -> dict[str, HostArray]:
    """For every column of the type. No writer could know a propagated one's."""
    graph, kind, known = draft.graph, kind_of(owner), draft.graph.columns[owner].data
    refuse_new_columns(graph, owner, columns)
    lacking, derived = sorted(known.keys() - columns.keys()), graph.columns[owner].derived
    if (needed := [name for name in lacking if name not in derived]) and not allow_missing:
        of = f" of {owner}" if graph.schema.typed else ""
        way = " With allow_missing, floats and text may be left out." * (kind == "node")
        raise InvalidInput(
            f"New {kind}s{of} need every column, but {kind}_data lacks {needed}.{way}"
        )
    found = {name: fitted_rows(draft, owner, name, given) for name, given in columns.items()}
    for name in lacking:
        stored = values.kind_stored(graph, owner, name)
        found[name] = values.missing_rows(f"The column {name!r}", stored, known[name], count)
        _refuse_first_gap(graph, owner, name, found[name])
    return found


def new_keys(graph: Snapshot, node_type: str, keys: HostArray | None) -> HostArray | None:
    known, count = graph.columns[node_type].keys, graph.schema.nodes[node_type]
    if keys is None:
        if known:
            raise InvalidInput(f"Each {node_type} has a key. Give the new ones' as keys.")
        return None
    if not known and keys.dtype != object and (keys == count + np.arange(len(keys))).all():
        return None
    stored = Vocabulary.of(keys).stored
    if count and stored.dtype != (known.dtype if known else np.int64):
        has = f"{known.dtype} keys" if known else "no keys but its ids"
        raise InvalidInput(f"A {node_type} has {has}, so {keys[:1].tolist()[0]!r} cannot be one.")
    return stored

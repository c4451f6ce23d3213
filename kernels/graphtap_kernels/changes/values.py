"""Converting the rows that a change gives to their column's dtype, or refusing them."""

from typing import Any

import numpy as np

from graphtap_kernels.arrays.floats import is_float
from graphtap_kernels.changes.steps import Kind
from graphtap_kernels.graph.build import values_of
from graphtap_kernels.graph.columns import Column
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.time_scales import LAST_SECOND
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


def kind_given(given: Any) -> Kind:
    return "text" if isinstance(given, tuple) else "dates" if isinstance(given, dict) else "numbers"


def kind_stored(graph: Snapshot, owner: Owner, name: str) -> Kind:
    if name in graph.columns[owner].categories:
        return "text"
    return "dates" if graph.schema.is_datetime(owner, name) else "numbers"


def rows_of(given: Any, which: HostArray) -> Any:
    if isinstance(given, dict):
        return {mark: values[which] for mark, values in given.items()}
    return (given[0][which], given[1]) if isinstance(given, tuple) else given[which]


def are_all_missing(given: Any) -> bool:
    """Then nothing tells whether they were meant as text, dates or numbers."""
    if isinstance(given, tuple):
        return bool((given[0] < 0).all())
    rows = values_of(given)
    return rows.ndim == 1 and is_float(rows.dtype) and bool(np.isnan(rows).all())


def check_kind(label: str, given: Kind, stored: Kind, values: HostArray) -> None:
    """Plain numbers may stand for dates, as Unix seconds."""
    are_seconds = stored == "dates" and given != "text" and values.dtype.kind in "iuf"
    if not are_seconds and given != stored:
        raise InvalidInput(f"{label} is {given}, but the column holds {stored}.")
    if are_seconds and (np.abs(values.astype(np.float64)) > LAST_SECOND).any():
        raise InvalidInput(
            f"{label} reaches {np.nanmax(np.abs(values))}, but the column holds dates as Unix "
            "seconds. Give seconds, or datetimes up to the year 9999."
        )


def as_dtype(label: str, values: HostArray, column: Column) -> HostArray:
    """Floats may be rounded. Nothing else may change."""
    if values.shape[1:] != column.shape[1:]:
        raise InvalidInput(
            f"{label} has rows of shape {values.shape[1:]}, but the column's have "
            f"{column.shape[1:]}."
        )
    if values.dtype == column.dtype:
        return values
    if values.dtype.kind == "c" and column.dtype.kind != "c":
        raise InvalidInput(f"{label} is {values.dtype}, but the column is {column.dtype}.")
    with np.errstate(all="ignore"):
        rows = values.astype(column.dtype)
        if (is_float(values.dtype) or values.dtype.kind == "c") and rows.dtype.kind not in "biu":
            is_wrong = np.isfinite(values) & ~np.isfinite(rows)
        else:
            back = (rows.real if rows.dtype.kind == "c" else rows).astype(values.dtype)
            is_wrong = (back != values) | ((rows.real < 0) != (values < 0))
    if is_wrong.any():
        raise InvalidInput(
            f"{label} holds {values[is_wrong][0]}, which the column's {column.dtype} cannot."
        )
    return rows


def missing_rows(label: str, kind: Kind, column: Column, count: int) -> HostArray:
    if kind != "text" and not is_float(column.dtype):
        raise InvalidInput(f"{label} is {column.dtype}, which has no value for 'missing'.")
    return np.full((count, *column.shape[1:]), -1 if kind == "text" else np.nan, column.dtype)

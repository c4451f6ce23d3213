"""Columns and ends in memory that NumPy cannot hold: text, gaps and categories of any library."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtap.ingest import values
from graphtap.ingest.table import cast, plain_column, plain_type
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.streamed import Streamed


def as_arrow(name: str, value: Any) -> Any:
    try:
        if hasattr(value, "__arrow_c_stream__") and not hasattr(value, "index"):
            found = pa.chunked_array(value)
        else:
            is_rows = isinstance(value, np.ndarray) and value.ndim > 1
            found = pa.array(value.tolist() if is_rows else plain_column(value), from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(
            f"{name} must hold numbers, dates or text, all of one kind: {error}"
        ) from None
    kind = plain_type(found.type)
    return pa.chunked_array(
        [cast(piece, kind) for piece in getattr(found, "chunks", [found])], kind
    )


def _whole(message: Any) -> Any:
    if isinstance(message, dict):
        return {name: _whole(part) for name, part in message.items()}
    return message.whole() if isinstance(message, Streamed) else message


def column_message(name: str, value: Any) -> Any:
    """What the same column in a Parquet file would give."""
    found = as_arrow(name, value)
    with Workspace(limit=1 << 62) as workspace:
        try:
            column = values.from_arrow(
                workspace, lambda: iter(found.chunks), found.type, len(found)
            )
            if isinstance(column, values.Texts):
                (column,) = values.coded(workspace, [column])
        except values.Unfit as error:
            way = "Round them, or give them as int64." if "time_unit" in str(error) else ""
            raise InvalidRequest(f"{name} {str(error).partition('. ')[0]}. {way}".strip()) from None
        return _whole(column.message(workspace))


def _as_text(name: str, values: Any) -> Any:
    column = as_arrow(name, values)
    return (
        cast(column, pa.string()) if pa.types.is_floating(column.type) else column.cast(pa.string())
    )


def number_ends(ends: Mapping[str, Any], keys: Any, has_data: bool) -> tuple[list[Any], Any]:
    """Ends that are text, as ids; and the keys, which by default are theirs in sorted order."""
    columns = {name: _as_text(name, each) for name, each in ends.items()}
    if keys is None:
        if has_data:
            raise InvalidRequest(
                "The ends are keys, so give keys= to say whose each row of node_data is."
            )
        every = pa.chunked_array([p for c in columns.values() for p in c.chunks], pa.string())
        keys = every.unique().drop_null().sort().to_pylist()
    known, ids = _as_text("keys", keys).combine_chunks(), []
    for name, column in columns.items():
        ids.append(pc.index_in(column, known))
        if ids[-1].null_count:
            at = pc.index(ids[-1].is_null(), True).as_py()
            raise InvalidRequest(
                f"{name}[{at}] is {column[at].as_py()!r}, which is none of the keys."
            )
    return [np.asarray(each) for each in ids], keys

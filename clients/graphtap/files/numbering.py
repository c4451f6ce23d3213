"""Numbering one node type's ids from 0, so that edges, node tables and rows of features agree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphtap.files.options import IdColumn
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.text import Coded

DENSE = 8  # Ids below this many times their count are looked up in a table, not searched for.


def _as_text(column: IdColumn) -> Coded:
    if isinstance(column, Coded):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return Coded(codes, list(map(str, values.tolist())))


def distinct(columns: Sequence[IdColumn]) -> tuple[AnyArray, list[AnyArray]]:
    """The sorted ids that occur, and each column as positions among them."""
    numbers = [column for column in columns if not isinstance(column, Coded)]
    filled = [column for column in numbers if len(column)]
    low = min((int(column.min()) for column in filled), default=0)
    high = max((int(column.max()) for column in filled), default=-1)
    if len(numbers) < len(columns) or (low < 0 and high >= 2**63):
        coded = [_as_text(column) for column in columns]
        if all(column.texts is coded[0].texts for column in coded):
            return np.array(coded[0].texts, object), [column.codes for column in coded]
        texts = sorted({text for column in coded for text in column.texts})
        place = {text: number for number, text in enumerate(texts)}
        positions = [np.array([place[t] for t in c.texts], np.int64)[c.codes] for c in coded]
        return np.array(texts, object), positions
    if low >= 0 and high < DENSE * sum(map(len, numbers)):
        occurs = np.zeros(high + 1, bool)
        for column in numbers:
            occurs[column] = True
        if occurs.all():
            return np.arange(high + 1), numbers
        places = occurs.cumsum() - 1
        return np.flatnonzero(occurs), [places[column] for column in numbers]
    dtype = np.uint64 if high >= 2**63 else np.int64
    ids, joined = np.unique(np.concatenate([c.astype(dtype) for c in numbers]), return_inverse=True)
    return ids, np.split(joined, np.cumsum([len(column) for column in numbers])[:-1])


def _row_range(ids: AnyArray, rows: int, first_id: int | None) -> range | None:
    """The ids of `rows` rows of features, if the ids are row numbers."""
    if first_id is not None:
        return range(first_id, first_id + rows)
    if ids.dtype == object or (len(ids) and (ids[0] < 0 or ids[-1] > rows)):
        return None
    if len(ids) and ids[0] > 0 and ids[-1] < rows:
        raise InvalidRequest(
            f"Ids run from {ids[0]} to {ids[-1]} and there are {rows} rows of features, so they "
            "could count from 0 or from 1. Say which with first_id=."
        )
    first = int(len(ids) > 0 and ids[0] > 0)
    return range(first, first + rows)


def number(
    ids: AnyArray,
    rows: int | None,
    declared: range | None,
    listed: AnyArray | None,
    first_id: int | None,
) -> tuple[Any, AnyArray | None, int]:
    """The keys (None if they are 0 to N-1), each id's node (None if in order), and N.

    `rows` counts the rows of feature files, and `listed` is the first node table's positions.
    """
    span = declared
    if span is None and rows is not None:
        span = _row_range(ids, rows, first_id)
        if span is None and listed is not None and len(listed) == len(ids) == rows:
            return ids[listed], np.argsort(listed), rows
        if span is None:
            raise InvalidRequest(
                f"Ids such as {ids[-1:].tolist()[0]!r} are not row numbers, so the {rows} rows of "
                "features "
                "cannot be matched to nodes. Give a node table that lists every id in that order."
            )
    if span is None and first_id is not None and ids.dtype != object:
        span = range(first_id, int(ids.max(initial=first_id - 1)) + 1)
    if span is None:
        is_plain = ids.dtype != object and np.array_equal(ids, np.arange(len(ids)))
        return None if is_plain else ids, None, len(ids)
    for stray in ids[[0, -1]].tolist() if len(ids) else ():
        if stray not in span:
            raise InvalidRequest(
                f"The id {stray!r} is outside the {len(span)} nodes, {span.start} to "
                f"{span.stop - 1}."
            )
    keys = np.arange(span.start, span.stop) if span.start else None
    return keys, None if len(ids) == len(span) else ids - span.start, len(span)

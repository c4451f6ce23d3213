"""A column as it is stored: numbers, vectors, dates or categories."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtap.ingest.keys import streamed_names
from graphtap.ingest.numbering import number
from graphtap.ingest.table import PIECE_ROWS, cast, numpy_dtype
from graphtap.ingest.workspace import Pieces, Workspace
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.frames import Message
from graphtap.protocol.streamed import Streamed
from graphtap.protocol.times import DATES, seconds_of

DROP_OR_KEEP = "Leave it out with drop=, or keep it as text with categories=."
EXACT_IN_FLOAT64 = 2**53


class Unfit(Exception):
    """What is wrong with a column, and the way out. Its caller knows what to call the column."""


@dataclass(frozen=True)
class Column:
    rows: Streamed
    categories: Any = None  # An Arrow array of what the rows' codes stand for.
    are_dates: bool = False

    def with_rows(self, rows: Streamed) -> "Column":
        return replace(self, rows=rows)

    def message(self, workspace: Workspace) -> Streamed | Message:
        if self.categories is not None:
            codes = self.rows.map(np.asarray, np.int64)
            return {"codes": codes, "categories": streamed_names(workspace, self.categories)}
        return {DATES: self.rows} if self.are_dates else self.rows


@dataclass(frozen=True)
class Texts:
    """Categories that are not yet numbered, since other tables may share them."""

    pieces: Pieces
    order: tuple[str, ...] | None = None


def _as_text(piece: Any) -> Any:
    if pa.types.is_nested(piece.type):
        rows = piece.to_pylist()
        return pa.array(
            [row if row is None else json.dumps(row, default=str) for row in rows], pa.string()
        )
    try:
        return cast(piece, pa.string())
    except pa.ArrowException:
        raise Unfit(
            f"holds {piece.type}, which cannot be stored. Leave it out with drop=."
        ) from None


def texts_of(pieces: Pieces, order: Iterable[str] | None = None) -> Texts:
    return Texts(
        lambda: map(_as_text, pieces()), None if order is None else tuple(dict.fromkeys(order))
    )


def coded(workspace: Workspace, columns: Sequence[Texts]) -> list[Column]:
    """With the same codes in them all: in their order if they have one, else sorted."""
    found = number(workspace, [column.pieces for column in columns], pa.string())
    if columns[0].order is None:
        return [Column(codes, found.values) for codes in found.codes]
    order = pa.array(columns[0].order, pa.string())
    places = pc.index_in(found.values, order)
    if places.null_count:
        strays = found.values.filter(places.is_null())[:5].to_pylist()
        raise Unfit(f"also holds {strays}, which its categories= leave out.")
    table = np.append(places, -1)
    return [Column(codes.map(table.take, np.int64), order) for codes in found.codes]


def _flattened(pieces: Pieces, kind: Any) -> tuple[Pieces, Any, tuple[int, ...]]:
    """Lists as their items, with the items' type and a row's shape. A null list is all nulls."""
    if not (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    ):
        return pieces, kind, ()
    distinct = (pc.list_value_length(piece).unique().drop_null() for piece in pieces())
    lengths = {length for own in distinct for length in own.to_pylist()}
    if len(lengths) > 1:
        span = f"from {min(lengths)} to {max(lengths)}"
        raise Unfit(f"holds lists that differ in length, {span}. {DROP_OR_KEEP}")
    width = lengths.pop() if lengths else getattr(kind, "list_size", 0)

    def items(piece: Any) -> Any:
        if not piece.null_count:
            return piece.flatten()
        is_given = piece.is_valid().to_numpy(zero_copy_only=False).repeat(width)
        return piece.flatten().take(pa.array(is_given.cumsum() - 1, mask=~is_given))

    inner, item_type, shape = _flattened(lambda: map(items, pieces()), kind.value_type)
    return inner, item_type, (width, *shape)


def _whole_or_nan(workspace: Workspace, pieces: Pieces, kind: Any) -> Streamed | None:
    """A missing value makes them floats. None if those would round any."""

    def exact(piece: Any) -> AnyArray:
        if piece.null_count:
            raise Unfit
        return np.asarray(piece.to_numpy(zero_copy_only=False))

    with suppress(Unfit):
        return workspace.stream(map(exact, pieces()), numpy_dtype(kind))
    with suppress(pa.ArrowInvalid):
        return workspace.stream((np.asarray(p.cast(pa.float64())) for p in pieces()), np.float64)
    return None


def _refuse_ties(workspace: Workspace, pieces: Pieces) -> None:
    """float64 seconds hold about a quarter of a microsecond."""

    def pairs() -> Iterator[Any]:
        for times in (np.asarray(piece.drop_null()) for piece in pieces()):
            yield pa.record_batch([times.view(np.int64), seconds_of(times).astype(float)], schema)

    schema = pa.schema([("exact", pa.int64()), ("seconds", pa.float64())])
    with workspace.sql() as database:
        database.register("times", pa.RecordBatchReader.from_batches(schema, pairs()))
        query = "SELECT 1 FROM times GROUP BY seconds HAVING min(exact) < max(exact) LIMIT 1"
        if database.execute(query).fetchone():
            raise Unfit(
                "has times only nanoseconds apart, which Unix seconds cannot keep in order. Pass "
                "time_unit='ns' to store plain nanoseconds, or time_unit='us' to round them down."
            )


def _times(workspace: Workspace, pieces: Pieces, kind: Any, unit: str | None) -> Column | None:
    is_duration = pa.types.is_duration(kind)
    if unit == "ns":
        fine = pa.duration("ns") if is_duration else pa.timestamp("ns")
        numbers = _whole_or_nan(
            workspace, lambda: (p.cast(fine).cast(pa.int64()) for p in pieces()), pa.int64()
        )
        if numbers is None:
            raise Unfit("has missing times, which nanoseconds cannot hold. Pass time_unit='us'.")
        return Column(numbers)
    kinds, has_nanoseconds = set[Any](), False

    def seconds() -> Iterator[AnyArray]:
        nonlocal has_nanoseconds
        for times in map(np.asarray, pieces()):
            micro = times.astype(f"{times.dtype.kind}8[us]")
            has_nanoseconds |= unit is None and bool((micro < times).any())
            kinds.add((found := seconds_of(micro if unit else times)).dtype)
            yield found

    rows = workspace.stream(seconds(), np.int64)
    if has_nanoseconds and not is_duration:
        _refuse_ties(workspace, pieces)
    return Column(rows.map(np.asarray, np.result_type(np.int64, *kinds)), are_dates=not is_duration)


def _scalars(workspace: Workspace, pieces: Pieces, kind: Any, unit: str | None) -> Column | None:
    """None for what can only be categories."""

    def as_type(other: Any) -> Pieces:
        return lambda: (piece.cast(other) for piece in pieces())

    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        return _times(workspace, pieces, kind, unit)
    if pa.types.is_decimal(kind) and kind.scale <= 0:
        for whole in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return _scalars(workspace, workspace.keep_all(as_type(whole)()), whole, unit)
    elif pa.types.is_decimal(kind):  # By way of text, which gives the nearest float.
        floats = (np.asarray(piece.cast(pa.float64())) for piece in as_type(pa.string())())
        return Column(workspace.stream(floats, np.float64))
    elif pa.types.is_null(kind):
        return _scalars(workspace, as_type(pa.float64()), pa.float64(), unit)
    elif pa.types.is_floating(kind):
        return Column(workspace.stream(map(np.asarray, pieces()), numpy_dtype(kind)))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        rows = _whole_or_nan(workspace, pieces, kind)
        return None if rows is None else Column(rows)
    return None


def _order(pieces: Pieces) -> list[str]:
    """Parts may each leave some of the ordered categories out."""
    orders = {tuple(piece.dictionary.to_pylist()) for piece in pieces()}
    longest = list(max(orders | {()}, key=lambda own: (len(own), own)))
    for own in orders:
        if list(filter(set(own).__contains__, longest)) != list(own):
            raise Unfit(
                f"is ordered as {longest[:9]} in one part and as {list(own[:9])} in another. Give "
                "the order as categories={COLUMN: [...]}."
            )
    return longest


def from_arrow(
    workspace: Workspace, pieces: Pieces, kind: Any, count: int, time_unit: str | None = None
) -> Column | Texts:
    """`count` is the number of rows."""
    if pa.types.is_dictionary(kind):
        return texts_of(pieces, _order(pieces))
    items, item_type, shape = _flattened(pieces, kind)
    if not (found := _scalars(workspace, items, item_type, time_unit)):
        if shape:
            raise Unfit(f"holds lists of {item_type}, which make no vector. {DROP_OR_KEEP}")
        return texts_of(pieces)
    if not shape:
        return found
    if 0 in shape:
        return found.with_rows(Streamed.of(np.empty((count, *shape), found.rows.dtype)))
    flat = found.rows.pieces
    rows = partial(map, lambda piece: piece.reshape(-1, *shape))
    return found.with_rows(Streamed((count, *shape), found.rows.dtype, lambda: rows(flat())))


def _narrowed(dtype: np.dtype[Any], piece: AnyArray) -> AnyArray:
    with np.errstate(all="ignore"):
        narrow = piece.astype(dtype)
        if piece.dtype.kind in "iub" or dtype.kind in "iub":
            lost = narrow.astype(piece.dtype) != piece
        else:
            lost = np.isinf(narrow) & np.isfinite(piece)
    if lost.any():
        raise Unfit(f"holds {piece[lost][0]}, which {dtype.name} cannot hold.")
    return narrow


def as_dtype(workspace: Workspace, rows: Streamed, dtype: np.dtype[Any]) -> Streamed:
    """Fractions may be rounded, but no whole number changes and nothing overflows."""
    if dtype.kind == "c":
        if rows.shape[1:][-1:] != (2,):
            raise Unfit(f"needs pairs of a real and an imaginary part to be {dtype.name}.")
        part, row = np.finfo(dtype).dtype, rows.shape[1:-1]
        return rows.map(lambda p: np.ascontiguousarray(p, part).view(dtype)[..., 0], dtype, row)
    if rows.dtype == dtype:
        return rows
    return workspace.stream(map(partial(_narrowed, dtype), rows.pieces()), dtype, rows.shape[1:])


def stacked(workspace: Workspace, columns: Sequence[Streamed], dtype: np.dtype[Any]) -> Streamed:
    """Side by side, as one matrix."""
    count, widths = columns[0].shape[0], [int(np.prod(each.shape[1:])) for each in columns]
    step = max((1 << 22) // max(sum(widths), 1), 1)

    def in_steps(column: Streamed) -> Streamed:
        cut = (p[at : at + step] for p in column.pieces() for at in range(0, len(p), step))
        return workspace.stream(cut, dtype, column.shape[1:])

    # A piece of each is held at once.
    if min(count, PIECE_ROWS) * len(columns) * dtype.itemsize > workspace.share:
        columns = list(map(in_steps, columns))

    def pieces() -> Iterator[AnyArray]:
        readers = [each.reader() for each in columns]
        for rows in (min(step, count - at) for at in range(0, count, step)):
            parts = [
                read(rows).reshape(rows, width) for read, width in zip(readers, widths, strict=True)
            ]
            yield np.concatenate(parts, 1)

    return Streamed((count, sum(widths)), dtype, pieces)

"""Numbering the values of some columns in sorted order, in bounded memory.

Each column is first coded on its own, in runs that end when their table is full. Only the runs'
distinct values are then sorted and joined, by DuckDB, which spills what does not fit.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtap.ingest.table import PIECE_ROWS
from graphtap.ingest.words import WordTable, as_words
from graphtap.ingest.workspace import Pieces, Workspace
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.streamed import Streamed

Result = TypeVar("Result")
THREADS = 2  # One for each end of an edge.
FIRST_BITS = 19
MAX_SORTED_BY_ARROW = 100_000
DENSE = 8  # Integers that span less than this many times their count are looked up in a table.


class Numbered(NamedTuple):
    values: Any  # An Arrow array, distinct and sorted.
    codes: list[Streamed]  # For each column, its rows' places in `values`; -1 for a null.


@dataclass
class _Run:
    codes: list[Callable[[], AnyArray]] = field(default_factory=list)
    values: list[Callable[[], Any]] = field(default_factory=list)
    rows: int = 0
    size: int = 0
    ranks: Callable[[], AnyArray] = field(init=False)


def side_by_side(work: Callable[[Any], Result], columns: Sequence[Any]) -> list[Result]:
    if len(columns) < 2:
        return list(map(work, columns))
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, columns))


def id_dtype(count: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if count < 2**31 else np.int64)


def _with_nulls(codes: AnyArray, piece: Any) -> AnyArray:
    if not piece.null_count:
        return codes
    spread = np.full(len(piece), -1, codes.dtype)
    spread[piece.is_valid().to_numpy(zero_copy_only=False)] = codes
    return spread


def _encode(workspace: Workspace, pieces: Pieces) -> list[_Run]:
    runs, table = list[_Run](), None
    for piece in pieces():
        keys = piece.drop_null() if piece.null_count else piece
        is_few = not runs and len(piece) < PIECE_ROWS // 4
        words = None if is_few else as_words(keys, table.width if table else 1)
        if words is None:
            runs.append(_Run())
            table, coded = None, keys.dictionary_encode()
            codes, new = coded.indices.to_numpy(), coded.dictionary
        else:
            if not (table and table.has_room(words)):
                most = (workspace.share // THREADS // 8 // words.shape[1]).bit_length() - 1
                bits = (
                    max(most, FIRST_BITS) if table and table.count > PIECE_ROWS // 2 else FIRST_BITS
                )
                table = None  # Before the next takes its memory.
                table = WordTable(words.shape[1], bits)
                runs.append(_Run())
            codes, places = table.encode(words)
            new = keys.take(places)
        runs[-1].codes.append(workspace.keep(_with_nulls(codes, piece)))
        runs[-1].values.append(workspace.keep(new))
        runs[-1].rows, runs[-1].size = runs[-1].rows + len(piece), runs[-1].size + len(new)
        workspace.advance(len(piece))
    return runs


def _rank(workspace: Workspace, runs: list[_Run], kind: Any) -> tuple[Any, Streamed]:
    """The distinct values in order, and the place among them of each run's values in turn."""
    total, pieces = sum(run.size for run in runs), (read() for run in runs for read in run.values)
    if total <= MAX_SORTED_BY_ARROW:
        found = pa.chunked_array(map(workspace.hold, pieces), kind).combine_chunks()
        values = found.unique().sort()
        return values, Streamed.of(pc.index_in(found, values).to_numpy())

    def numbered() -> Iterator[Any]:
        first = 0
        for piece in pieces:
            yield pa.record_batch([piece, np.arange(first, first := first + len(piece))], schema)

    schema = pa.schema([("value", kind), ("place", pa.int64())])
    with workspace.sql() as database:
        database.register("found", pa.RecordBatchReader.from_batches(schema, numbered()))
        database.execute("CREATE TEMP TABLE sorted AS FROM found ORDER BY value")
        # Equal values now lie together, so a rank is a count of changes.
        rows = database.sql("FROM sorted ORDER BY rowid").to_arrow_reader(8 * PIECE_ROWS)
        distinct, count, ranked = list[Any](), 0, []
        for batch in filter(len, rows):
            values, is_new = batch[0], np.ones(len(batch), bool)
            is_new[0] = not distinct or values[0] != distinct[-1][-1]
            is_new[1:] = pc.not_equal(values[1:], values[:-1]).to_numpy(zero_copy_only=False)
            ranked.append(
                workspace.keep(np.column_stack([batch[1], is_new.cumsum() + (count - 1)]))
            )
            distinct += [workspace.hold(values.filter(is_new))] if is_new.any() else []
            count += int(is_new.sum())
    pairs = Streamed((total, 2), np.dtype(np.int64), lambda: (piece() for piece in ranked))
    places = pairs.map(lambda p: p[:, 0], row=())
    ranks = scattered(
        workspace, pairs.map(lambda p: p[:, 1], id_dtype(count), ()), places, total, 0
    )
    return pa.chunked_array(distinct, kind), ranks


def scattered(
    workspace: Workspace, rows: Streamed, places: Streamed, count: int, fill: Any
) -> Streamed:
    """`count` rows, with row i of `rows` at `places[i]` and `fill` elsewhere."""
    row_bytes = int(np.prod(rows.shape[1:])) * rows.dtype.itemsize
    window = max(workspace.share // 2 // max(row_bytes, 1), 1)
    parts = [(rows, places)]
    if count > window:
        groups, windows = places.map(lambda own: own // window), -(-count // window)
        parts = list(
            zip(*(workspace.split(each, groups, windows) for each in (rows, places)), strict=True)
        )

    def pieces() -> Iterator[AnyArray]:
        for first, (values, where) in zip(range(0, count, window), parts, strict=False):
            out = np.full((min(window, count - first), *rows.shape[1:]), fill, rows.dtype)
            read = where.reader()
            for piece in values.pieces():
                out[read(len(piece)) - first] = piece
            yield from Streamed.of(out).pieces()

    return Streamed((count, *rows.shape[1:]), rows.dtype, pieces)


def _by_runs(workspace: Workspace, columns: Sequence[Pieces], kind: Any) -> Numbered:
    by_column = side_by_side(partial(_encode, workspace), columns)
    values, ranks = _rank(workspace, runs := [run for each in by_column for run in each], kind)
    read, dtype = ranks.reader(), id_dtype(len(values))
    for run in runs:  # The code -1 finds the -1 at the end.
        run.ranks, run.values = workspace.keep(np.append(read(run.size), -1).astype(dtype)), []

    def codes(own: list[_Run]) -> Iterator[AnyArray]:
        for run in own:
            table = run.ranks()
            yield from (table.take(piece()) for piece in run.codes)

    shapes = [(sum(run.rows for run in own),) for own in by_column]
    streams = [
        Streamed(s, dtype, partial(codes, own)) for s, own in zip(shapes, by_column, strict=True)
    ]
    return Numbered(values, streams)


def _span(pieces: Pieces) -> tuple[int, list[int]]:
    rows, ends = 0, []
    for piece in pieces():
        rows += len(piece)
        ends += [end for end in pc.min_max(piece).as_py().values() if end is not None]
    return rows, ends


def _by_table(workspace: Workspace, columns: Sequence[Pieces], kind: Any) -> Numbered | None:
    rows, ends = zip(*side_by_side(_span, columns), strict=True)
    low, high = (pick((end for each in ends for end in each), default=0) for pick in (min, max))
    if high - low >= min(DENSE * sum(rows), workspace.share // 8) or high >= 2**63:
        return None
    occurs = np.zeros(high - low + 1, bool)

    def mark(pieces: Pieces) -> None:
        for piece in pieces():
            occurs[piece.drop_null().to_numpy() - low] = True
            workspace.advance(len(piece))

    side_by_side(mark, columns)
    dtype, is_whole = id_dtype(len(occurs)), occurs.all()
    places = occurs.cumsum(dtype=dtype) - 1

    def codes(pieces: Pieces) -> Iterator[AnyArray]:
        for piece in pieces():
            own = piece.drop_null().to_numpy() - low
            yield _with_nulls(own.astype(dtype) if is_whole else places.take(own), piece)

    streams = [
        Streamed((n,), dtype, partial(codes, own)) for n, own in zip(rows, columns, strict=True)
    ]
    return Numbered(pa.array(np.flatnonzero(occurs) + low, kind), streams)


def number(workspace: Workspace, columns: Sequence[Pieces], kind: Any) -> Numbered:
    """`kind` is the type of them all: text, int64 or uint64."""
    found = _by_table(workspace, columns, kind) if kind == pa.int64() and columns else None
    return found or _by_runs(workspace, columns, kind)

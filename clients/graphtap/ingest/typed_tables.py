"""Parts whose format names their columns: Parquet, JSON Lines and frames."""

import glob
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from graphtap.ingest.faults import explained, fault
from graphtap.ingest.table import PIECE_BYTES, PIECE_ROWS, Part, plain_column, spooled
from graphtap.ingest.workspace import Pieces, Workspace

PROBED_ROWS = 64  # The file's own sizes say little: a dictionary hides long texts.
COLUMNS_AT_ONCE = 32  # Opening a file costs time for each column, and reading one costs a page.


def _own_fields(schema: Any) -> list[int]:
    """Without the row labels that pandas adds."""
    return [c for c, name in enumerate(schema.names) if not name.startswith("__index_level_")]


def _counted(index: dict[str, Any], rows: int) -> Iterator[Any]:
    for at in range(0, rows, PIECE_ROWS):
        yield pa.array(np.arange(at, min(at + PIECE_ROWS, rows)) * index["step"] + index["start"])


def _part(label: str, schema: Any, read: Any, rows: int, size: int = 0) -> Part:
    fields = [schema.field(c) for c in _own_fields(schema)]
    if not fields:
        raise fault(label, "there are no columns.")
    part = Part(label, [each.name for each in fields], [each.type for each in fields], read, size)
    # pandas writes a named index of evenly spaced integers as its range alone.
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        is_range = isinstance(index, dict) and index["name"] not in (None, *part.names)
        if is_range and len(range(index["start"], index["stop"], index["step"])) == rows:
            part.add(str(index["name"]), pa.int64(), partial(_counted, index))
    return part


def _from_pandas(frame: Any, dropped: Sequence[str]) -> Any:
    """A named index is a column. A dropped column is emptied, as Arrow may have no type for it."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    for name, column in list(frame.items()):
        if name in dropped:
            frame[name] = False
        elif (plain := plain_column(column)) is not column:
            frame[name] = plain
    return frame


def read_frame(workspace: Workspace, frame: Any, dropped: Sequence[str]) -> Part:
    label = f"The {type(frame).__module__.partition('.')[0].strip('_')} table"
    try:
        reader = pa.RecordBatchReader.from_stream(
            _from_pandas(frame, dropped) if hasattr(frame, "reset_index") else frame
        )
    except (pa.ArrowException, duckdb.Error, TypeError, ValueError, OverflowError) as error:
        raise fault(
            label, f"{error}. Give that column one type, or leave it out with drop=."
        ) from None
    schema, own = reader.schema, _own_fields(reader.schema)
    label += f" ({', '.join(schema.names[:3])}{', ...' * (len(schema) > 3)})"
    pieces = (b.slice(at, PIECE_ROWS) for b in reader for at in range(0, len(b), PIECE_ROWS))
    batches = (piece.select(own).columns for piece in pieces)
    with explained(label):  # At once: a connection's next query would end this one.
        content = spooled(workspace, batches, len(own))
    return _part(label, schema, lambda: content, content[0])


def read_parquet(workspace: Workspace, label: str, path: Path) -> Part:
    # Spark's dates reach past the year 2262, where nanoseconds end.
    options = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}
    open_file = partial(
        pyarrow.parquet.ParquetFile, path, buffer_size=1 << 18, pre_buffer=False, **options
    )
    with open_file() as file:
        metadata, schema, size = file.metadata, file.schema_arrow, path.stat().st_size
    own = [schema.names[c] for c in _own_fields(schema)]
    if len(set(own)) < len(own):
        raise fault(label, f"two of its columns have the same name: {own}.")

    def batches(names: list[str]) -> Iterator[Any]:
        with open_file(metadata=metadata) as file:
            for first in islice(file.iter_batches(PROBED_ROWS, None, names, False), 1):
                rows = min(PIECE_BYTES * len(first) // max(first.nbytes, 1) + 1, PIECE_ROWS)
                for group in range(metadata.num_row_groups):
                    yield from file.iter_batches(rows, [group], names, use_threads=False)

    def column(name: str) -> Iterator[Any]:
        return (batch[name] for batch in batches([name]))

    def together(names: list[str]) -> list[Pieces]:
        return spooled(
            workspace, (batch.select(names).columns for batch in batches(names)), len(names)
        )[1]

    def read() -> tuple[int, list[Pieces]]:
        workspace.advance(size)
        if len(own) <= COLUMNS_AT_ONCE:
            return metadata.num_rows, [partial(column, name) for name in own]
        groups = (own[at : at + COLUMNS_AT_ONCE] for at in range(0, len(own), COLUMNS_AT_ONCE))
        return metadata.num_rows, [pieces for names in groups for pieces in together(names)]

    return _part(label, schema, read, metadata.num_rows, size)


def read_json_lines(workspace: Workspace, label: str, path: Path) -> Part | None:
    """Every value as the text that the file has, since a typed reader would rewrite ids."""
    with path.open(encoding="utf-8-sig") as file:
        if not (line := next(filter(str.strip, file), None)):
            return None
    try:
        first = json.loads(line, parse_int=str, parse_float=str)
        order = {name: c for c, name in enumerate(first.keys())}
    except (AttributeError, ValueError):
        raise fault(label, "it must hold one JSON object a line.") from None
    source, pattern = "read_ndjson_objects($1)", glob.escape(str(path.absolute()))
    cells = "SELECT unnest(json_keys(json)) AS name, unnest(json_type(json, '$.*')) AS kind"
    is_quoted = "bool_and(kind IN ('VARCHAR', 'NULL'))"
    query = f"SELECT name, {is_quoted} FROM ({cells} FROM {source}) GROUP BY name"
    quoted = dict(workspace.sql().execute(query, [pattern]).fetchall())
    names = sorted(quoted, key=lambda name: (order.get(name, len(order)), name))
    if not names:
        raise fault(label, "there are no columns.")

    def batches() -> Iterator[list[Any]]:
        pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
        arguments = duckdb.ColumnExpression("json"), duckdb.ConstantExpression(pointers)
        extract = duckdb.FunctionExpression("json_extract_string", *arguments)
        # A plain scan keeps its order.
        found = workspace.sql().table_function("read_ndjson_objects", [pattern]).select(extract)
        for batch in found.to_arrow_reader(min(PIECE_BYTES // len(line) + 1, PIECE_ROWS)):
            yield [pa.compute.list_element(batch[0], c) for c in range(len(names))]
        workspace.advance(part.size)

    part = Part(
        label, names, [pa.string()] * len(names), lambda: spooled(workspace, batches(), len(names))
    )
    part.size, part.first_row = path.stat().st_size, [str(first.get(name)) for name in names]
    part.spellings = {c: "quoted" if quoted[name] else "bare" for c, name in enumerate(names)}
    return part

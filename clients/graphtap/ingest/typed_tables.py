"""Parts whose format names their columns: Parquet, JSON Lines and frames."""

import glob
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from graphtap.ingest.faults import explained, fault
from graphtap.ingest.table import PIECE_BYTES, PIECE_ROWS, Part, spooled
from graphtap.ingest.workspace import Pieces, Workspace

PROBED_ROWS = 64  # The file's own sizes say little: a dictionary hides long texts.
MAX_COLUMNS_READ_APART = 32  # Opening a file costs time for each of its columns.


def _own_fields(schema: Any) -> list[int]:
    """Without the row labels that pandas adds."""
    return [c for c, name in enumerate(schema.names) if not name.startswith("__index_level_")]


def _part(label: str, schema: Any, read: Any, size: int = 0) -> Part:
    fields = [schema.field(c) for c in _own_fields(schema)]
    if not fields:
        raise fault(label, "there are no columns.")
    return Part(label, [each.name for each in fields], [each.type for each in fields], read, size)


def _from_pandas(frame: Any, dropped: Sequence[str]) -> Any:
    """A named index is a column. A dropped column is emptied, as Arrow may have no type for it."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return frame.assign(**{name: False for name in dropped if name in frame.columns})


def read_frame(workspace: Workspace, frame: Any, dropped: Sequence[str]) -> Part:
    label = f"The {type(frame).__module__.partition('.')[0].strip('_')} table"
    try:
        reader = pa.RecordBatchReader.from_stream(
            _from_pandas(frame, dropped) if hasattr(frame, "reset_index") else frame
        )
    except (pa.ArrowException, duckdb.Error, ValueError, OverflowError) as error:
        raise fault(
            label, f"{error}. Give that column one type, or leave it out with drop=."
        ) from None
    schema, own = reader.schema, _own_fields(reader.schema)
    label += f" ({', '.join(schema.names[:3])}{', ...' * (len(schema) > 3)})"
    batches = (
        batch.slice(at, PIECE_ROWS).select(own).columns
        for batch in reader
        for at in range(0, len(batch), PIECE_ROWS)
    )
    with explained(label):  # At once: a connection's next query would end this one.
        content = spooled(workspace, batches, len(own))
    return _part(label, schema, lambda: content)


def read_parquet(workspace: Workspace, label: str, path: Path) -> Part:
    metadata = pyarrow.parquet.read_metadata(path)
    schema, size = metadata.schema.to_arrow_schema(), path.stat().st_size
    own = _own_fields(schema)

    def batches(chosen: list[int] | None) -> Iterator[Any]:
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        with pyarrow.parquet.ParquetFile(path, metadata=metadata, **options) as file:
            names = chosen and [schema.names[c] for c in chosen]
            for first in islice(file.iter_batches(PROBED_ROWS, None, names, False), 1):
                rows = min(PIECE_BYTES * len(first) // max(first.nbytes, 1) + 1, PIECE_ROWS)
                for group in range(metadata.num_row_groups):
                    yield from file.iter_batches(rows, [group], names, use_threads=False)

    def column(c: int) -> Iterator[Any]:
        return (batch[schema.names[c]] for batch in batches([c]))

    def read() -> tuple[int, list[Pieces]]:
        workspace.advance(size)
        if len(set(schema.names)) == len(schema) <= MAX_COLUMNS_READ_APART:
            return metadata.num_rows, [partial(column, c) for c in own]
        return spooled(workspace, (batch.select(own).columns for batch in batches(None)), len(own))

    return _part(label, schema, read, size)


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
        extract = duckdb.FunctionExpression(
            "json_extract_string",
            duckdb.ColumnExpression("json"),
            duckdb.ConstantExpression(pointers),
        )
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

"""Delimited text. Every cell is read as text."""

import csv
import re
from collections.abc import Iterator
from functools import cached_property, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphtap.ingest.declared import TableOptions
from graphtap.ingest.faults import fault
from graphtap.ingest.layout import WHITESPACE, Expected, find_delimiter, find_start, split_rows
from graphtap.ingest.quotes import COMMENT, QuotedText
from graphtap.ingest.table import Part, empty_as_null, spooled, unpadded
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.errors import InvalidRequest

PEEKED_LINES, PEEKED_CHARACTERS = 400, 1 << 18
BLOCK_BYTES = 8 << 20
NO_SEPARATOR = "\x1f"


def _holds(cells: Any, characters: bytes) -> bool:
    """A quick test, which spares most columns the passes that follow it."""
    data = cells.buffers()[2]
    return data is not None and any((np.frombuffer(data, np.uint8) == c).any() for c in characters)


def _trimmed(cells: Any) -> Any:
    return pc.ascii_trim(cells, " ") if _holds(cells, b" ") else cells


class _Rows:
    """The rows below a table's header, in batches."""

    def __init__(
        self, label: str, path: Path, offset: int, delimiter: str, width: int, options: TableOptions
    ) -> None:
        self._label, self._path, self._offset = label, path, offset
        self._delimiter, self._width = delimiter, width
        self._is_csv = len(delimiter.encode()) == 1 and delimiter != WHITESPACE
        self._quoted, self._may_comment = options.quoted, options.comments is not False
        self._comments = 0
        self.has_padding = False  # From within quotes. If so, cells come with no other.

    def _uneven(self, text: str) -> InvalidRequest:
        line = text.splitlines()[0].strip()
        with self._path.open(encoding="utf-8-sig", errors="replace") as file:
            number = next((n for n, each in enumerate(file, 1) if each.strip() == line), "?")
        problem = f'line {number}, "{line[:200]}" does not have {self._width} values.'
        if self._delimiter == WHITESPACE and '"' in line:
            problem += " Whitespace separates them even within quotes. Use commas or tabs."
        return fault(self._label, problem)

    @cached_property
    def _bare_comments(self) -> dict[str, int]:
        """The first cells of the lines that start like one, each with a line's number."""
        with self._path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = ((n, line) for n, line in enumerate(file, 1) if line[0] in "#%")
            return {line.split(self._delimiter)[0].strip(): n for n, line in lines}

    def _refuse_comments(self, first_cells: Any) -> None:
        """A row that was commented out still fits, and looks just like one of "# of users"."""
        if not (self._may_comment and _holds(first_cells, b"#%")):
            return
        odd = first_cells.filter(pc.match_substring_regex(first_cells, r"^[#%] +\S"))
        for cell in odd.unique().to_pylist():
            if number := self._bare_comments.get(cell.strip()):
                raise fault(
                    self._label,
                    f'line {number} starts with "{cell[:200]}" like a comment, but fits like a '
                    "row. Remove it; or if it is a row, pass comments=False.",
                )

    def _split(self, lines: Any) -> list[Any]:
        lines = pc.ascii_trim_whitespace(lines)
        lines = lines.filter(pc.not_equal(lines, ""))
        if self._may_comment and _holds(lines, b"#%"):
            is_comment = pc.match_substring_regex(lines, COMMENT)
            self._comments += is_comment.true_count
            lines = lines.filter(pc.invert(is_comment))
        if self._delimiter == WHITESPACE:
            rows = pc.ascii_split_whitespace(lines)
        else:
            rows = pc.split_pattern(lines, self._delimiter)
        is_uneven = pc.not_equal(pc.list_value_length(rows), self._width)
        if is_uneven.true_count:
            raise self._uneven(lines.filter(is_uneven)[0].as_py())
        cells = rows.flatten()
        if self._quoted is not False and _holds(cells, b'"'):
            cells = pc.replace_substring_regex(_trimmed(cells), '^"(.*)"$', r"\1")
            self.has_padding |= _holds(cells, b" ")
        elif self.has_padding:
            cells = _trimmed(cells)
        return [cells.take(np.arange(c, len(cells), self._width)) for c in range(self._width)]

    def _blocks(self, workspace: Workspace) -> Iterator[list[Any]]:
        names, uneven = [str(c) for c in range(self._width if self._is_csv else 1)], []

        def judge(row: Any) -> str:
            if self._may_comment and re.match(COMMENT, row.text):
                self._comments += 1
            elif row.text.strip(self._delimiter + " \t"):
                uneven.append(row.text)
                return "error"
            return "skip"

        parse = pyarrow.csv.ParseOptions(delimiter=NO_SEPARATOR, quote_char=False)
        if self._is_csv:
            parse = pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                quote_char=self._quoted is not False and '"',
                invalid_row_handler=judge,
            )
        read = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=BLOCK_BYTES, column_names=names
        )
        convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        path, offset = self._path, self._offset
        if self._is_csv and self._quoted is not False:
            text = QuotedText(self._label, path, offset, self._delimiter)
            if not (padding := text.padding()):
                path, offset = workspace.new_file("quoted.csv"), 0
                text.rewrite(path, self._width, self._may_comment)
            self.has_padding = padding != "bare"
        if not (left := path.stat().st_size - offset):
            return
        with pa.OSFile(str(path)) as file:
            file.seek(offset)
            try:
                for batch in pyarrow.csv.open_csv(file, read, parse, convert):
                    workspace.advance(step := min(left, BLOCK_BYTES))
                    left -= step
                    yield batch.columns if self._is_csv else self._split(batch[0])
            except pa.ArrowInvalid:
                if not uneven:
                    raise
                raise self._uneven(uneven[0]) from None
        if self._comments:
            workspace.notes.append(
                f"{self._label}: skipped {self._comments:,} comments among its rows"
            )

    def batches(self, workspace: Workspace, kept: int) -> Iterator[list[Any]]:
        """Of the first `kept` columns. Any other only follows a separator that ends each row."""
        for block in self._blocks(workspace):
            whole, rows = pa.concat_arrays(block), len(block[0])  # One pass for all columns.
            whole = empty_as_null(whole if self.has_padding else _trimmed(whole))
            is_open = self._delimiter == "\t" and self._quoted is None and _holds(whole, b"\t")
            if is_open and pc.match_substring_regex(whole, r"(?s)\t.*\n|\n.*\t").true_count:
                raise fault(
                    self._label,
                    "two quotes have whole rows between them. Pass quoted=False if quotes are "
                    "plain characters in this file, or quoted=True if that is one value.",
                )
            columns = [whole.slice(c * rows, rows) for c in range(len(block))]
            self._refuse_comments(columns[0])
            if columns[0].null_count:
                is_used = reduce(pc.or_, (cells.is_valid() for cells in columns))
                columns = [cells.filter(is_used) for cells in columns]
            for extra in map(unpadded, columns[kept:]):
                if extra.null_count < len(extra):
                    raise fault(self._label, f"{extra.drop_null()[0]} is in a column with no name.")
            yield columns[:kept]


def _peek(path: Path) -> tuple[list[str], bool]:
    """The first lines, and whether they are all."""
    with path.open(encoding="utf-8", newline="") as file:
        lines, size = [], 0
        for line in islice(file, PEEKED_LINES):
            lines.append(line)
            if (size := size + len(line)) > PEEKED_CHARACTERS and len(lines) > 10:
                break
        return lines, not file.read(1)


def read_text(
    workspace: Workspace, label: str, path: Path, options: TableOptions, expected: Expected
) -> Part | None:
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
    raw, is_whole = _peek(path)
    lines = [raw[0].removeprefix("\ufeff"), *raw[1:]]
    if not "".join(lines).strip():
        return None
    delimiter = (options.delimiter or find_delimiter(label, lines, expected)).replace("\\t", "\t")
    rows = split_rows(lines, delimiter, options.quoted is not False)
    rows = rows if is_whole or len(rows) < 2 else rows[:-1]  # It may be cut off within a quote.
    if not rows:
        return None
    start = find_start(label, rows, expected, options.header, options.comments is not False)
    if start.ignored:
        note = f"skipped {len(start.ignored)} lines, from {start.ignored[0][:60]!r}"
        workspace.notes.append(f"{Path(label).name}: {note}")
    data = [row.cells for row in rows if row.first_line >= start.skip]
    names = start.names or [""] * len(data[0])
    width = len(names)
    if data and all(len(cells) == width + 1 and not cells[-1] for cells in data):
        width += 1  # A separator ends each row, but not the header.
    elif width > 1 and not any(cells[-1] for cells in [names, *data]):
        names = names if len(options.columns or ()) == width else names[:-1]
    offset = len("".join(raw[: start.skip]).encode())
    reader = _Rows(label, path, offset, delimiter, width, options)
    return Part(
        label,
        [name or f"column{c}" for c, name in enumerate(names)],
        [pa.string()] * len(names),
        lambda: spooled(workspace, reader.batches(workspace, len(names)), len(names)),
        path.stat().st_size,
        dict.fromkeys(range(len(names)), "bare"),
        data[0][: len(names)] if data else [],
        start.header,
        start.ignored,
        delimiter,
        lambda: reader.has_padding,
    )

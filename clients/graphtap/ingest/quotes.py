"""Quotes in delimited text. Arrow cannot tell the spaces inside them from those outside."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TextIO

import numpy as np

from graphtap.ingest.faults import fault
from graphtap.protocol.arrays import AnyArray

SCANNED_BYTES = 8 << 20
QUOTE, SPACE = b'" '
COMMENT = r"^[#%](\s|$)"


class QuotedText:
    """A file's rows from the byte `offset` on. The delimiter is one byte."""

    def __init__(self, label: str, path: Path, offset: int, delimiter: str) -> None:
        self._label, self._path, self._offset, self._delimiter = label, path, offset, delimiter
        self._is_edge = np.zeros(256, bool)
        self._is_edge[list(b"\r\n" + delimiter.encode())] = True

    def _blocks(self, wanted: bytes) -> Iterator[tuple[AnyArray, AnyArray, int]]:
        """Of those that hold a wanted byte: the text with one more byte at each end, the places
        of its quotes, and the number of quotes before it.
        """
        count, last = 0, b"\n"
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while block := file.read(SCANNED_BYTES):
                if any(byte in block for byte in wanted):
                    text = np.frombuffer(last + block + (file.peek(1)[:1] or b"\n"), np.uint8)
                    quotes = np.flatnonzero(text[1:-1] == QUOTE) + 1
                    yield text, quotes, count
                    count += len(quotes)
                last = block[-1:]

    def _has_bare_padding(self) -> bool:
        for text, quotes, count in self._blocks(b'" '):
            spaces = np.flatnonzero(text[1:-1] == SPACE) + 1
            outer = spaces[self._is_edge[text[spaces - 1]] | self._is_edge[text[spaces + 1]]]
            if ((quotes.searchsorted(outer) + count) % 2 == 0).any():
                return True
        return False

    def padding(self) -> Literal["bare", "quoted"] | None:
        """Where all the spaces around values are. None if the file has to be rewritten: they are
        on both sides of quotes, or some quote neither opens a cell, closes it nor is doubled.
        """
        may_border, total, is_quoted = self._is_edge | (np.arange(256) == QUOTE), 0, False
        for text, quotes, count in self._blocks(b'"'):
            for places, outwards in (quotes[count % 2 :: 2], -1), (quotes[1 - count % 2 :: 2], 1):
                outside = text[places + outwards]
                if not may_border[outside].all():
                    return None
                is_quoted |= bool((outside[text[places - outwards] == SPACE] != QUOTE).any())
            total = count + len(quotes)
        if total % 2 or (is_quoted and self._has_bare_padding()):
            return None
        return "quoted" if is_quoted else "bare"

    def _rows(self, source: TextIO, width: int, may_comment: bool) -> Iterator[list[str]]:
        """Without the spaces that are outside quotes. The reader only drops those in front."""
        lines = list[str]()  # Of the row that is being read.

        def noted() -> Iterator[str]:
            for line in source:
                lines.append(line)
                yield line

        rows = csv.reader(noted(), delimiter=self._delimiter, skipinitialspace=True, strict=True)
        ends = [f" {end}" for end in (self._delimiter, "\r", "\n")]
        try:
            for cells in rows:
                text = "".join(lines) + "\n"
                lines.clear()
                if ends[0] in text or ends[1] in text or ends[2] in text:
                    _trim_bare_cells(cells, text)
                if may_comment and len(cells) != width and re.match(COMMENT, text):
                    # A stand-in that fits no better. The writer might put the text in quotes.
                    yield ["#"] if width > 1 else ["# ", ""]
                elif any(cells):
                    yield cells
        except csv.Error:
            raise fault(
                self._label,
                "a quote is left open, or closed in the middle of a value, at or before line "
                f"{rows.line_num} of the data. If quotes are plain characters in this "
                "file, pass quoted=False.",
            ) from None

    def rewrite(self, path: Path, width: int, may_comment: bool) -> None:
        """By Python's reader, which is slow but strict: Arrow lets an open quote swallow rows."""
        with (
            self._path.open(encoding="utf-8", newline="") as source,
            path.open("w", encoding="utf-8", newline="") as target,
        ):
            source.seek(self._offset)
            rows = self._rows(source, width, may_comment)
            csv.writer(target, delimiter=self._delimiter).writerows(rows)


def _trim_bare_cells(cells: list[str], text: str) -> None:
    """`text` is the row as it was written, which alone shows the cells that had quotes."""
    at = 0
    for c, cell in enumerate(cells):
        while text[at] == " ":
            at += 1
        if text[at] == '"':
            at += cell.count('"') + 2
        else:
            cells[c] = cell.rstrip(" ")
        at += len(cell) + 1

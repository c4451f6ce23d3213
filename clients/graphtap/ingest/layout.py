"""A text table's first lines: its separator, where it starts, and whether it has a header."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from graphtap.ingest.faults import fault

SAY_HEADER = "Say which with header=True or header=False."
WHITESPACE = " "
DELIMITERS = "\t", ",", ";", "|", "::"
MISSING = "", "na", "n/a", "#n/a", "null", "none", "nan", "-", "\\n"


class Row(NamedTuple):
    first_line: int  # Counted from 0.
    end_line: int
    cells: list[str]
    is_spaced: bool = False  # After its first character, as a comment is and a hashtag is not.


class Expected(NamedTuple):
    """What a table's use says of its header."""

    is_header: Callable[[list[str]], bool]
    is_needed: bool = False


class Start(NamedTuple):
    names: list[str] | None
    header: Literal["sure", "likely", "unlikely", "none"]
    skip: int  # Lines above the first row of data.
    ignored: list[str]  # Titles and comments.


def is_number(cell: str) -> bool:
    return re.fullmatch(r"(?i)[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)", cell) is not None


def is_date(cell: str) -> bool:
    return re.match(r"\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{4}", cell) is not None


def split_rows(lines: Sequence[str], delimiter: str, quoted: bool = True) -> list[Row]:
    """Those that are not empty."""
    if delimiter == WHITESPACE:
        found = (re.sub(r"^\s*([#%])\s+", r"\1", line).replace('"', "").split() for line in lines)
        rows = [Row(n, n + 1, cells) for n, cells in enumerate(found)]
    elif len(delimiter) > 1 or not quoted:
        rows = [Row(n, n + 1, line.split(delimiter)) for n, line in enumerate(lines)]
    else:
        reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), []
        for cells in reader:
            rows.append(Row(rows[-1].end_line if rows else 0, reader.line_num, cells))
    for number, (first, end, cells, _) in enumerate(rows):
        is_spaced = bool(re.match(r"\s*[#%]+\s", lines[first]))
        rows[number] = Row(first, end, [cell.strip() for cell in cells], is_spaced)
    return [row for row in rows if any(row.cells)]


def _marks(rows: Sequence[Row]) -> tuple[str, ...]:
    """What starts a comment. In a graph of hashtags, rows of data start so too."""
    found = []
    for mark in "#%":
        starts = [row.cells[0].startswith(mark) for row in rows]
        if not (all(starts[-20:]) or (False in starts and sum(starts[starts.index(False) :]) > 10)):
            found.append(mark)
    return tuple(found)


def _data(rows: Sequence[Row]) -> list[list[str]]:
    marks = _marks(rows)
    return [row.cells for row in rows if not row.cells[0].startswith(marks)]


def _width(data: Sequence[list[str]]) -> int:
    widths = [len(cells) for cells in data[-20:]] or [0]
    return max(reversed(widths), key=widths.count)


def find_delimiter(label: str, lines: Sequence[str], expected: Expected) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # As Excel reads it.
        return declared[1]
    marked = [each for each in DELIMITERS if any(each in line for line in lines)]
    rows = {each: split_rows(lines, each) for each in (*marked, WHITESPACE)}
    data = {each: _data(found) for each, found in rows.items()}
    even = [each for each, found in data.items() if len({len(cells) for cells in found}) == 1]
    if WHITESPACE in even and "\t" in marked and "\t" not in even:
        marked.remove("\t")
    for each in (*marked, WHITESPACE):
        if any(len(row.cells) > 1 and expected.is_header(row.cells) for row in rows[each][:50]):
            return each

    fitting = [each for each in marked if _width(data[each]) > 1]
    fitting = [each for each in fitting if each in even] or fitting
    if len(fitting) > 1:  # A decimal comma or a list lies further right than the ids.
        clean = [d for d in fitting if not any(m in "".join(data[d][-1][:2]) for m in fitting)]
        fitting = clean or fitting

    def hides_a_column(cell: str) -> bool:
        return len(words := cell.split()) > 1 and is_number(words[-1])

    could_be_spaces = len(fitting) == 1 and WHITESPACE in even
    if could_be_spaces and all(hides_a_column(cells[0]) for cells in data[fitting[0]]):
        fitting.append(WHITESPACE)
    if len(fitting) > 1:
        raise fault(
            label,
            f"its rows could be cut by any of {fitting}. Say which with delimiter=; a space stands "
            "for any whitespace.",
        )
    return fitting[0] if fitting else WHITESPACE


def _judge(
    label: str, first: list[str], later: list[list[str]]
) -> Literal["likely", "unlikely", "none"]:
    """Whether a first row of unknown names is a header: words above numbers or dates say so."""

    def is_quantity(cell: str) -> bool:
        return is_number(cell) or is_date(cell)

    above = False
    for name, *cells in zip(first, *later, strict=True):
        below = [cell for cell in cells if cell.lower() not in MISSING]
        is_word = name.lower() not in MISSING and not is_quantity(name)
        above |= is_word and bool(below) and all(map(is_quantity, below))
    if not any(map(is_quantity, first)):
        return "likely" if above else "unlikely"
    if above:
        raise fault(label, f"the first row, {first}, could be a header or data. {SAY_HEADER}")
    return "none"


def find_start(
    label: str, rows: Sequence[Row], expected: Expected, header: bool | None, may_comment: bool
) -> Start:
    """Only comments are skipped, and titles that cannot be a damaged row of the table."""
    marks, width, ignored = _marks(rows), _width(_data(rows)), list[str]()
    candidates = rows[:50] if header is not False else ()
    named = (n for n, row in enumerate(candidates) if expected.is_header(row.cells))
    known, title = next(named, None), None
    for number, (first_line, end_line, cells, is_spaced) in enumerate(rows):
        filled, is_comment = [cell for cell in cells if cell], cells[0].startswith(marks)
        if number == known and (len(cells) >= width or not is_comment):
            if header or not all(map(is_number, filled)):
                return Start(cells, "sure" if header else "likely", end_line, ignored)
            raise fault(
                label,
                f"the first row, {cells}, is all numbers. Pass header=True if it is the header, or "
                "else name the columns with columns=.",
            )
        is_numeric = all(map(is_number, rows[-1].cells[:2]))
        is_hashtag = not (is_spaced or is_numeric)  # Or so it may be, among names.
        if known is None and len(filled) == width and (is_hashtag or not may_comment):
            is_comment = False
        is_above = known is not None and number < known
        is_padded = len(filled) == 1 < width and not is_number(filled[0]) and header is not False
        if not (is_comment or is_above or is_padded or len(cells) != width):
            break
        # A title as wide as the table is known for one only above numbers.
        is_row = len(filled) == width > 1 and not is_numeric
        if not is_comment and (is_row or all(map(is_number, filled[:2]))):
            raise fault(
                label,
                f"line {end_line} has {len(cells)} values, and is not in the table below it. Start "
                "a title with #; or if no row is a header, pass header=False.",
            )
        is_set_apart = number + 1 < len(rows) and rows[number + 1].first_line > end_line
        title = title if is_comment or is_set_apart or filled[0].startswith("sep=") else first_line
        ignored.append(" ".join(filled))
    else:
        raise fault(label, "there is no table, only comments.")

    later = [row.cells for row in rows[number + 1 :] if len(row.cells) == width]
    verdict = ("sure" if header else "none") if header is not None else _judge(label, cells, later)
    if expected.is_needed and verdict == "unlikely":
        verdict = "likely"
    if verdict in ("sure", "likely"):
        return Start(cells, verdict, end_line, ignored)
    if title is not None and not all(map(is_number, cells[:2])):
        raise fault(label, f"line {title + 1} does not have {width} values. Start a title with #.")
    return Start(None, verdict, first_line, ignored)

"""Finding where a text table starts, and what its columns are called."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphtap.files.options import fault

Row = tuple[int, list[str]]  # The number of lines up to the row's end, and its cells.

SOURCES = {"source", "src", "from", "head", "subject", "start", "origin", "u", "i", "row", "1"}
TARGETS = {
    "target",
    "dst",
    "to",
    "tail",
    "object",
    "end",
    "destination",
    "dest",
    "v",
    "j",
    "col",
    "2",
}
RELATIONS = {"relation", "rel", "predicate"}
NODE_IDS = {"", "node", "key", "vertex"}


class Start(NamedTuple):
    names: list[str] | None  # None if there is no header.
    skip: int  # Lines above the first row of data.
    ignored: list[str]  # Titles and comments.
    unsure: bool = False  # The first row of data could also be a header.


def plain_name(name: str) -> str:
    """Without the marks of SNAP (`# a`), Gremlin (`~id`, `dist:int`) and Neo4j (`:START_ID`)."""
    name = re.sub(r"(?i):(int|long|float|double|string|bool|boolean|date)$", "", name.strip())
    return name.lstrip("#%~: ")


def role(name: str) -> str | None:
    """What a usual name says of its column, in any case: `FromNodeId` and `src_id` are sources."""
    squeezed = re.sub(r"[\s_.-]", "", plain_name(name).lower())
    if not re.search("[a-z]", squeezed):
        return None
    stem = re.sub("^(node|id)|(node)?(id)?$", "", squeezed)
    roles = {"source": SOURCES, "target": TARGETS, "relation": RELATIONS, "id": NODE_IDS}
    return next((found for found, stems in roles.items() if stem in stems), None)


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def find_start(
    path: object, rows: Sequence[Row], is_header: Callable[[list[str]], bool], header: bool | None
) -> Start:
    """From a file's first rows that are not empty. Only titles and comments are ever skipped."""
    if not rows:
        raise fault(path, "the file is empty.")
    marks = tuple(mark for mark in "#%" if not _rows_start_so(rows, mark))
    widths = [len(cells) for _, cells in rows if not cells[0].startswith(marks)][-20:] or [0]
    width = max(reversed(widths), key=widths.count)
    ignored: list[str] = []
    known = next((i for i, (_, cells) in enumerate(rows[:50]) if is_header(cells)), None)
    if header is False:
        known = None
    for number, (line, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell]
        is_comment = cells[0].startswith(marks)
        if number == known and (len(cells) >= width or not is_comment):
            return Start(cells, line, ignored)
        is_above = known is not None and number < known
        if not (is_comment or is_above or len(cells) != width):
            break
        if not is_comment and all(map(is_number, filled)):
            raise fault(
                path, f"line {line} has {len(cells)} values, unlike the rows of the table below it."
            )
        ignored.append(" ".join(filled))
    else:
        raise fault(path, "there is no table, only comments.")

    later = [other for _, other in rows[number + 1 :] if len(other) == width]
    numeric = [c for c in range(width) if later and all(is_number(other[c]) for other in later)]
    if header is None and any(cells[c] and not is_number(cells[c]) for c in numeric):
        header = True
    if header:
        return Start(cells, line, ignored)
    return Start(None, line - 1, ignored, header is None and not any(map(is_number, cells)))


def _rows_start_so(rows: Sequence[Row], mark: str) -> bool:
    """Whether the mark starts rows of data too, as in a graph of hashtags."""
    starts = [cells[0].startswith(mark) for _, cells in rows]
    return all(starts[-20:]) or (False in starts and sum(starts[starts.index(False) :]) > 10)

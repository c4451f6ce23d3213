"""A table in any format that DuckDB reads."""

import csv
import glob
import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from graphtap.files import headers
from graphtap.files.options import IdColumn, ReadOptions, fault
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.text import Coded

PEEKED_LINES = 400
WHITESPACE = " "
_TYPED_READERS = {
    "parquet": "read_parquet",
    "pq": "read_parquet",
    "jsonl": "read_json",
    "ndjson": "read_json",
}


def suffix_of(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").rpartition(".")[2]


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a library's complaint about a file into ours."""
    try:
        yield
    except UnicodeError:
        raise fault(path, "the file is not UTF-8 text. Save it as UTF-8.") from None
    except (duckdb.Error, csv.Error, OSError, EOFError) as error:
        reason = re.split("Possible|The search space|LINE 1", str(error))[0]
        if "when sniffing" in reason:
            reason = (
                "its rows cannot be told apart. Does it mix line endings, or leave a quote open?"
            )
        raise fault(path, " ".join(reason.split())[:600]) from None


class Table:
    """The rows of one or more files. In SQL the table is `t`, and its columns c0, c1 and so on."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        is_header: Callable[[list[str]], bool],
        header: bool | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.path, self.options = paths[0], options
        self.names: list[str] = []
        self.is_text, self.has_header, self.unsure = True, True, False
        self._db = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": ""}
        )
        self._db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        for path in paths:
            with explained(path):
                own, query, parameters = self._open(path, is_header, header)
                if self.names and [n.lower() for n in own] != [n.lower() for n in self.names]:
                    raise fault(
                        path, f"its columns {own} differ from the first file's {self.names}."
                    )
                verb = "INSERT INTO t" if self.names else "CREATE TABLE t AS"
                self._db.execute(
                    f"{verb} {query}", [glob.escape(str(path.absolute())), *parameters]
                )
                self.names = own
        if names and len(names) != len(self.names):
            raise fault(
                self.path, f"there are {len(self.names)} columns, but columns= names {len(names)}."
            )
        self.names = list(names or self.names)
        last = len(self.names) - 1
        if (
            last > 0
            and self.names[last] == f"column{last}"
            and not self.row(f"FROM t WHERE c{last} IS NOT NULL LIMIT 1")
        ):
            del self.names[last]  # A separator ends each row.
        self.types = [row[1] for row in self._db.execute("DESCRIBE t").fetchall()]

    def _open(
        self, path: Path, is_header: Callable[[list[str]], bool], header: bool | None
    ) -> tuple[list[str], str, list[Any]]:
        escaped = glob.escape(str(path.absolute()))
        if reader := _TYPED_READERS.get(suffix_of(path)):
            self.is_text = False
            whole = ", sample_size = -1" if "json" in reader else ""
            source = f"{reader}($1, hive_partitioning = false{whole})"
            names = [
                row[0] for row in self._db.execute(f"DESCRIBE FROM {source}", [escaped]).fetchall()
            ]
            return names, f"FROM {source} AS f({', '.join(f'c{i}' for i in range(len(names)))})", []

        opener = gzip.open if path.name.lower().endswith(".gz") else open
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, PEEKED_LINES))
        delimiter = self.options.delimiter or self._sniff(escaped, lines)
        delimiter = delimiter.replace("\\t", "\t")
        if len(delimiter) != 1:
            raise fault(path, f"delimiter= must be one character, got {delimiter!r}.")
        if delimiter == WHITESPACE:
            rows = [
                (n, re.sub(r"^\s*([#%])\s+", r"\1", line).split())
                for n, line in enumerate(lines, 1)
            ]
        else:
            parsed = csv.reader(lines, delimiter=delimiter)
            rows = [(parsed.line_num, [cell.strip() for cell in cells]) for cells in parsed]
        rows = [row for row in rows if any(row[1])]
        start = headers.find_start(path, rows, is_header, header)
        self.has_header, self.unsure = start.names is not None, start.unsure
        if start.ignored:
            self.options.notes.append(
                f"{path.name}: skipped {len(start.ignored)} lines, from {start.ignored[0][:60]!r}"
            )
        width = len(start.names or next(cells for line, cells in rows if line > start.skip))
        names = [headers.plain_name(name) for name in start.names or [""] * width]
        names = [name or f"column{i}" for i, name in enumerate(names)]
        return (
            names,
            _text_query(delimiter, width),
            [start.skip, "\x1f" if delimiter == WHITESPACE else delimiter],
        )

    def _sniff(self, path: str, lines: list[str]) -> str:
        """DuckDB knows the usual separators. Where it finds one column, it is whitespace."""
        if not "".join(lines).strip():
            return WHITESPACE
        query = "SELECT Delimiter, len(Columns), SkipRows FROM sniff_csv($1, header = false"
        filled = [n for n, line in enumerate(lines) if line.strip()]
        middle = filled[len(filled) // 2]
        with suppress(duckdb.InvalidInputException):
            (delimiter, count, skipped), *_ = self._db.execute(query + ")", [path]).fetchall()
            if count > 1 and skipped <= middle and delimiter in lines[middle]:
                return str(delimiter)
        # A title or an uneven row misled it, so look only below them.
        query += ", skip = $2, ignore_errors = true)"
        (delimiter, count, _), *_ = self._db.execute(query, [path, middle]).fetchall()
        return str(delimiter) if count > 1 else WHITESPACE

    def row(self, query: str, *parameters: Any) -> Any:
        with explained(self.path):
            return self._db.execute(query, parameters).fetchone()

    def array(self, expression: str, *parameters: Any) -> AnyArray:
        """A value for each row. Without the ORDER BY, threads may give them in any order."""
        query = f"SELECT {expression} AS v FROM t ORDER BY t.rowid"
        with explained(self.path):
            return self._db.execute(query, parameters).fetchnumpy()["v"]

    def coded(self, *columns: int) -> list[Coded]:
        """Columns as codes into their shared, sorted texts."""
        values = " UNION ALL ".join(f"SELECT c{c}::VARCHAR AS v FROM t" for c in columns)
        distinct = f"SELECT DISTINCT v FROM ({values}) WHERE v IS NOT NULL"
        with explained(self.path):
            self._db.execute(f"CREATE OR REPLACE TABLE texts AS FROM ({distinct}) ORDER BY v")
            texts = self._db.execute("FROM texts ORDER BY rowid").fetchnumpy()["v"].tolist()
            count, result = self.row("SELECT count(*) FROM t")[0], []
            for c in columns:  # A join does not keep the rows' order.
                query = (
                    f"SELECT t.rowid AS r, texts.rowid AS n FROM t JOIN texts ON c{c}::VARCHAR = v"
                )
                pairs, codes = self._db.execute(query).fetchnumpy(), np.full(count, -1, np.int64)
                codes[pairs["r"]] = pairs["n"]
                result.append(Coded(codes, texts))
        return result

    def ids(self, *columns: int, one_space: bool = True) -> Sequence[IdColumn]:
        """Columns of different node types are not `one_space`, and share none of their ids."""
        for c in columns:
            if found := self.row(f"SELECT rowid FROM t WHERE c{c} IS NULL LIMIT 1"):
                raise fault(self.path, f"row {found[0] + 1} of the data has no {self.names[c]}.")
        if self.is_text and len(columns) > 1:
            again = " AND ".join(f"c{c} = ?" for c in columns)
            if found := self.row(
                f"SELECT rowid FROM t WHERE {again}", *(self.names[c] for c in columns)
            ):
                raise fault(self.path, f"row {found[0] + 1} of the data repeats the header.")
        spaces = [columns] if one_space else [(c,) for c in columns]
        return [ids for space in spaces for ids in self._id_space(space)]

    def _id_space(self, columns: Sequence[int]) -> Sequence[IdColumn]:
        """Integers if every one is written as a plain integer; else text, exactly as written."""
        for kind in ("BIGINT", "UBIGINT"):
            if not any(self._strays(c, kind) for c in columns):
                return [self.array(f"c{c}::{kind}") for c in columns]
        coded = self.coded(*columns)
        floats = (text for text in coded[0].texts if text.endswith(".0"))
        known = set(coded[0].texts) if (first := next(floats, None)) else set()
        if twin := next(
            (t for t in (first, *floats) if t and t[:-2] in known and t[-3].isdigit()), None
        ):
            raise fault(
                self.path,
                f"{[self.names[c] for c in columns]} hold both {twin[:-2]} and {twin}, which would "
                "be two nodes. Write the ids as integers.",
            )
        return coded

    def _strays(self, c: int, kind: str) -> bool:
        same = f"TRY_CAST(c{c} AS {kind}){'::VARCHAR' * (self.types[c] == 'VARCHAR')} = c{c}"
        return self.row(f"SELECT 1 FROM t WHERE ({same}) IS NOT TRUE LIMIT 1") is not None

    def find(self, wanted: str, given: str | None) -> int | None:
        """The column that was named, or the one whose name gives it this role."""
        if given is None:
            matches = [c for c, name in enumerate(self.names) if headers.role(name) == wanted]
        else:
            exact, folded = headers.plain_name(given), headers.plain_name(given).lower()
            matches = [c for c, name in enumerate(self.names) if name == exact]
            matches = matches or [c for c, name in enumerate(self.names) if name.lower() == folded]
        option = "node_id" if wanted == "id" else wanted
        if len(matches) > 1 or (given is not None and not matches):
            raise fault(
                self.path, f"the columns are {self.names}. Name one of them with {option}=."
            )
        return matches[0] if matches else None


def _text_query(delimiter: str, width: int) -> str:
    """Every cell as text: DuckDB would guess types from a sample, and skip rows it dislikes."""
    by_spaces = delimiter == WHITESPACE
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(1 if by_spaces else width))
    quote = "" if by_spaces else '"'
    source = (
        f"read_csv($1, skip = $2, delim = $3, columns = {{{columns}}}, quote = '{quote}', "
        f"escape = '{quote}', header = false, auto_detect = false, hive_partitioning = false)"
    )
    if by_spaces:
        uneven = f"error('the line \"' || c0 || '\" does not have {width} values')"
        cells = f"SELECT c0, regexp_extract_all(c0, '\\S+') AS cells FROM {source}"
        picked = (
            f"if(len(cells) = {width}, cells[{i + 1}], {uneven}) AS c{i}" for i in range(width)
        )
        return f"SELECT {', '.join(picked)} FROM ({cells}) WHERE len(cells) > 0"
    trimmed = ", ".join(
        f"nullif(if(c{i} LIKE ' %' OR c{i} LIKE '% ', trim(c{i}), c{i}), '') AS c{i}"
        for i in range(width)
    )
    filled = " OR ".join(f"c{i} IS NOT NULL" for i in range(width))
    return f"FROM (SELECT {trimmed} FROM {source}) WHERE {filled}"

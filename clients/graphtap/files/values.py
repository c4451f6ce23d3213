"""What a table's column holds: numbers, booleans, times, vectors or categories."""

from typing import Any

import numpy as np

from graphtap.files.options import fault
from graphtap.files.table import Table
from graphtap.protocol.arrays import AnyArray

MISSING = "('', 'na', 'n/a', '#n/a', 'null', 'none', 'nan', '-')"
DAYS = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
]
DAYS += ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"]
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def columns_of(table: Table, skipped: set[int | None]) -> dict[str, Any]:
    chosen = [(c, name) for c, name in enumerate(table.names) if c not in skipped]
    if len({name for _, name in chosen}) < len(chosen):
        raise fault(table.path, f"two columns have the same name: {table.names}.")
    return {name: column(table, c) for c, name in chosen}


def column(table: Table, c: int) -> Any:
    kind = table.types[c]
    if table.names[c] in (table.options.categories or ()):
        return table.coded(c)[0]
    if kind.endswith("]"):
        rows = table.array(f"c{c}")
        if np.ma.is_masked(rows) or len({len(row) for row in rows}) != 1:
            raise fault(table.path, f"the lists in column {table.names[c]!r} differ in length.")
        return np.stack(list(rows))
    if kind.startswith(("DATE", "TIMESTAMP")):
        return _dates(table, f"c{c}::TIMESTAMPTZ")
    if kind == "VARCHAR" and table.is_text:
        return _from_text(table, c)
    values = (
        None
        if kind.startswith(("VARCHAR", "ENUM", "UUID", "JSON", "STRUCT"))
        else table.array(f"c{c}")
    )
    if values is None or values.dtype.kind not in "biuf":
        return table.coded(c)[0]
    return _filled(table, c, values)


def _filled(table: Table, c: int, values: AnyArray) -> Any:
    """Missing numbers become NaN. Integers that a float would round stay exact, as categories."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "iu" and np.abs(np.ma.compressed(values)).max(initial=0) > 2**53:
        return table.coded(c)[0]
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(np.float64), np.nan)


def _dates(table: Table, time: str, *parameters: str) -> AnyArray:
    micro = table.array(f"epoch_us({time})", *parameters)
    return np.asarray(np.ma.filled(micro, np.iinfo(np.int64).min)).view("M8[us]")  # That is NaT.


def _from_text(table: Table, c: int) -> Any:
    value = f"(CASE WHEN lower(c{c}) NOT IN {MISSING} THEN c{c} END)"
    name, options = table.names[c], table.options

    def stray(condition: str, *parameters: str) -> Any:
        """A value of which the condition is not true."""
        query = (
            f"SELECT c{c} FROM t WHERE {value} IS NOT NULL AND ({condition}) IS NOT TRUE LIMIT 1"
        )
        return table.row(query, *parameters)

    def all_match(pattern: str) -> bool:
        return not stray(f"regexp_full_match(c{c}, '{pattern}')")

    if not (sample := stray("false")):
        return (
            table.coded(c)[0]
            if table.row(f"FROM t WHERE c{c} IS NOT NULL")
            else table.array("'nan'::DOUBLE")
        )
    if all_match(r"[-+]?\d+"):  # Codes with leading zeros, and those too long for int64, are text.
        is_code = not all_match(r"[-+]?(0|[1-9]\d*)") or stray(
            f"TRY_CAST(c{c} AS BIGINT) IS NOT NULL"
        )
        return table.coded(c)[0] if is_code else _filled(table, c, table.array(f"{value}::BIGINT"))
    if all_match("(?i)true|false"):
        return _filled(table, c, table.array(f"{value}::BOOLEAN"))

    readings = {}
    for mark, other in ((".", ","), (",", ".")):
        whole = rf"(\d*|[1-9]\d{{0,2}}([{other} \x{{a0}}\x{{202f}}]\d{{3}})+)"
        number = f"replace(regexp_replace({value}, '[{other}\\pZ]', '', 'g'), '{mark}', '.')"
        shaped = all_match(rf"(?i)[-+]?({whole}([{mark}]\d*)?(e[-+]?\d+)?|inf(inity)?)")
        if (
            options.decimal in (None, mark)
            and shaped
            and not stray(f"TRY_CAST({number} AS DOUBLE) IS NOT NULL")
        ):
            readings[mark] = number
    if len(readings) == 2 and (comma := stray(f"NOT contains(c{c}, ',')")):
        raise fault(
            table.path,
            f"{comma[0]!r} in column {name!r} reads two ways. Say which mark is the decimal one "
            "with decimal=.",
        )
    if readings:
        return _filled(table, c, table.array(f"{next(iter(readings.values()))}::DOUBLE"))

    if all_match(r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?") and not stray(
        f"TRY_CAST(c{c} AS TIMESTAMPTZ) IS NOT NULL"
    ):
        return _dates(table, f"{value}::TIMESTAMPTZ")
    formats = (
        [options.date_format] if options.date_format else [d + t for d in DAYS for t in CLOCKS]
    )
    fits = "year(try_strptime(?, ?)) >= 1000"
    formats = [f for f in formats if table.row(f"SELECT {fits}", sample[0], f)[0]]
    formats = [f for f in formats if not stray(f"try_strptime(c{c}, ?) IS NOT NULL", f)]
    times = [_dates(table, f"strptime({value}, ?)", each) for each in formats]
    if any(not np.array_equal(times[0], other, equal_nan=True) for other in times):
        raise fault(
            table.path,
            f"dates such as {sample[0]!r} in column {name!r} fit {' and '.join(formats)}. Choose "
            "with date_format=.",
        )
    if times:
        return times[0]
    if table.row(f"SELECT avg((TRY_CAST(c{c} AS DOUBLE) IS NOT NULL)::INT) > 0.5 FROM t")[0]:
        odd = stray(f"TRY_CAST(c{c} AS DOUBLE) IS NOT NULL") or sample
        raise fault(
            table.path,
            f"column {name!r} holds mostly numbers, but also {odd[0]!r}. Mend that value, or keep "
            f"the column as text with categories={[*(options.categories or ()), name]}.",
        )
    return table.coded(c)[0]

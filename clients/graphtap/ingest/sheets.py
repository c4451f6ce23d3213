"""Excel workbooks, by way of delimited text."""

import csv
import datetime
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from graphtap.ingest.declared import TableOptions
from graphtap.ingest.faults import fault, optional
from graphtap.ingest.layout import Expected
from graphtap.ingest.table import Part
from graphtap.ingest.text_tables import read_text
from graphtap.ingest.workspace import Workspace


def _sheets(label: str, source: BinaryIO, data_only: bool = True) -> dict[str, Any]:
    openpyxl = optional("openpyxl", label)
    try:
        book = openpyxl.load_workbook(source, read_only=True, data_only=data_only)
    except KeyError:
        raise fault(label, "it is no Excel workbook.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs misstate a sheet's size, which would cut it short.
    return {sheet.title: sheet for sheet in book.worksheets}


def _as_text(label: str, cell: Any, written: Any) -> Any:
    value = cell.value
    # A formula that gave empty text has no value either, but it has another type.
    if value is None and written.data_type == "f" and cell.data_type == "n":
        raise fault(
            label,
            f"the formula in {cell.coordinate} was saved without its value. Open the workbook in "
            "a spreadsheet program, and save it again.",
        )
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.total_seconds() if isinstance(value, datetime.timedelta) else value


def read_sheet(
    workspace: Workspace, label: str, path: Path, options: TableOptions, expected: Expected
) -> Part | None:
    text = workspace.new_file("sheet.csv")
    with path.open("rb") as source, text.open("w", encoding="utf-8", newline="") as target:
        sheets = _sheets(label, source)
        used = [name for name, sheet in sheets.items() if any(map(any, sheet.values))]
        chosen = used if options.sheet is None else [name for name in used if name == options.sheet]
        if len(chosen) != 1:
            raise fault(label, f"its sheets with data are {used}. Name one with sheet=.")
        values, formulas = sheets[chosen[0]], _sheets(label, source, data_only=False)[chosen[0]]
        width = max(map(len, values.values))
        rows = zip(values.iter_rows(max_col=width), formulas.iter_rows(max_col=width), strict=True)
        plain, quoting = csv.writer(target), csv.writer(target, quoting=csv.QUOTE_ALL)
        for row in rows:
            cells = [_as_text(label, *cell) for cell in zip(*row, strict=True)]
            is_padded = any(isinstance(cell, str) and cell != cell.strip(" ") for cell in cells)
            # Only quotes keep those spaces. A row that has nothing else is empty.
            is_quoted = is_padded and any(c is not None and str(c).strip(" ") for c in cells)
            (quoting if is_quoted else plain).writerow(cells)
    return read_text(workspace, label, text, replace(options, delimiter=",", quoted=True), expected)

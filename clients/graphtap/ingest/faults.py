"""Refusals. Each names its table, the cause and the way out, and they are given all at once."""

import csv
import importlib
import lzma
import operator
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from graphtap.protocol.errors import InvalidRequest

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_FAULTS = 20
DAMAGE = EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile


def fault(table: object, problem: str) -> InvalidRequest:
    return InvalidRequest(f"{table}: {problem}")


@contextmanager
def explained(table: object) -> Iterator[None]:
    """Turn a library's complaint about a table into ours."""
    try:
        yield
    except (UnicodeError, duckdb.Error, pa.ArrowException, csv.Error, OSError, *DAMAGE) as error:
        reason = " ".join(re.split("Try auto|LINE 1", str(error))[0].split())[:600]
        if isinstance(error, UnicodeError) or "invalid UTF8" in reason:
            reason = "the file is not UTF-8 text. Save it as UTF-8."
        elif isinstance(error, DAMAGE) or (isinstance(error, OSError) and not error.errno):
            reason = f"the file is damaged ({reason})."
        raise fault(table, reason) from None


def for_each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `map`, but a refusal waits for the others, so that one correction settles them all."""
    results, refusals = [], []
    for item in items:
        try:
            results.append(work(item))
        except InvalidRequest as error:
            refusals.append(str(error))
            if len(refusals) == MAX_FAULTS:
                break
    if refusals:
        raise InvalidRequest("\n".join(dict.fromkeys(refusals)))
    return results


def run_all(steps: Iterable[Callable[[], object]]) -> None:
    """As `for_each`, of steps that differ."""
    for_each(operator.call, steps)


def optional(package: str, table: object) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError:
        raise fault(table, f"this format needs a package: pip install {package}") from None

"""From what a user names to a table's parts: files, folders, globs, archives and frames."""

import bz2
import glob
import gzip
import lzma
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from graphtap.ingest.declared import TableOptions
from graphtap.ingest.faults import explained, fault, for_each
from graphtap.ingest.layout import Expected
from graphtap.ingest.sheets import read_sheet
from graphtap.ingest.table import PIECE_ROWS, Part
from graphtap.ingest.text_tables import read_text
from graphtap.ingest.typed_tables import read_frame, read_json_lines, read_parquet
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.errors import InvalidRequest

UNPACKERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
PARQUET, JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
LOGS = "_delta_log", ".hoodie", "metadata/*.metadata.json"


class File(NamedTuple):
    path: Path
    partition: tuple[str, ...] = ()  # The folders above it that are named column=value.

    def __str__(self) -> str:
        return str(self.path)


def is_path(given: Any) -> bool:
    return isinstance(given, str | PathLike)


def is_parquet(file: IO[bytes]) -> bool:
    return file.read(5) == b"PAR1\x15"


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _by_name(path: Path) -> list[Any]:
    """With `part-2` before `part-10`."""
    pieces = re.split(r"(\d+)", path.as_posix())
    return [(int(piece), piece) if n % 2 else piece for n, piece in enumerate(pieces)]


def _under(root: Path, paths: Iterator[Path]) -> list[File]:
    files = []
    for path in sorted(paths, key=_by_name):
        *folders, name = path.relative_to(root).parts
        if path.is_file() and not any(map(_is_hidden, [*folders, name])):
            files.append(File(path, tuple(folder for folder in folders if "=" in folder)))
    for folder in {root, *(file.path.parent for file in files)}:
        if any(next(folder.glob(log), None) for log in LOGS):
            raise fault(
                folder,
                "this is a Delta, Hudi or Iceberg table, whose files also hold deleted rows. Read "
                "it with its own library, and pass the frame.",
            )
    return files


def files_of(given: Any, in_list: bool = False) -> list[File]:
    """In the order given, and within a folder or a glob by name."""
    path = Path(given).expanduser()
    if path.is_dir():
        files = _under(path, path.rglob("*"))
    elif path.exists():
        named = takewhile(lambda folder: "=" in folder and in_list, reversed(path.parent.parts))
        return [File(path, tuple(named)[::-1])]
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        found = (Path(each) for each in glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = _under(root, (p for each in found for p in (each, *each.rglob("*"))))
    if not files:
        raise fault(
            given, "this folder has no files." if path.is_dir() else "there is no such file."
        )
    return list(dict.fromkeys(files))


def items_of(given: Any) -> list[Any]:
    """Each file, and each frame."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not (is_path(item) or hasattr(item, "__arrow_c_stream__")):
            raise InvalidRequest(
                "A table is a path, a folder, a glob, a list of those, or a pandas, Polars, Arrow "
                f"or DuckDB table; got {type(item).__name__}."
            )
    if not items:
        raise InvalidRequest("Give at least one file.")
    many = len(items) > 1
    return [each for item in items for each in (files_of(item, many) if is_path(item) else [item])]


def suffix_of(path: Path) -> str:
    """Of the content, whatever it is packed in."""
    name = Path(path.name.lower())
    if name.suffix == ".zip":
        with explained(path), zipfile.ZipFile(path) as archive:
            return Path(_only_member(path, archive).lower()).suffix
    return Path(name.stem).suffix if name.suffix in UNPACKERS else name.suffix


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    names = [
        n for n in archive.namelist() if n[-1] != "/" and not any(map(_is_hidden, n.split("/")))
    ]
    if len(names) != 1:
        raise fault(path, f"the archive holds {names}. Unpack it, and name the files.")
    return names[0]


def unpacked(workspace: Workspace, path: Path) -> Path:
    """A packed file is copied out whole, so that its checksum is tested before anything is read."""
    packing = path.suffix.lower()
    if packing not in (*UNPACKERS, ".zip"):
        return path
    plain = workspace.new_file("unpacked" + suffix_of(path))
    with explained(path), plain.open("wb") as target:
        if packing == ".zip":
            with zipfile.ZipFile(path) as zipped, zipped.open(_only_member(path, zipped)) as source:
                shutil.copyfileobj(source, target, 1 << 20)
        else:
            with UNPACKERS[packing](str(path)) as source:
                shutil.copyfileobj(source, target, 1 << 20)
    return plain


def _repeated(value: str | None, rows: int) -> Iterator[Any]:
    scalar = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
    return (pa.repeat(scalar, min(PIECE_ROWS, rows - at)) for at in range(0, rows, PIECE_ROWS))


def _open(
    workspace: Workspace, options: TableOptions, expected: Expected, item: Any
) -> Part | None:
    if not isinstance(item, File):
        return read_frame(workspace, item, options.drop or ())
    label, suffix, path = str(item), suffix_of(item.path), unpacked(workspace, item.path)
    with explained(label):
        if not path.stat().st_size:
            return None
        with path.open("rb") as file:
            suffix = PARQUET[0] if is_parquet(file) else suffix  # Hive gives its parts none.
        if suffix in PARQUET:
            return read_parquet(workspace, label, path)
        if suffix in JSON_LINES:
            return read_json_lines(workspace, label, path)
        read = read_sheet if suffix == ".xlsx" else read_text
        return read(workspace, label, path, options, expected)


def open_parts(
    workspace: Workspace, given: Any, options: TableOptions, expected: Expected
) -> list[Part]:
    def open_one(item: Any) -> Part | None:
        if not (part := _open(workspace, options, expected, item)):
            # Spark writes empty parts of text. An empty Parquet file has been cut off.
            if len(items) > 1 and suffix_of(item.path) not in PARQUET:
                return None
            raise fault(item, "the file is empty.")
        if options.columns and len(options.columns) != len(part.names):
            raise fault(
                part.label,
                f"there are {len(part.names)} columns, but columns= names {len(options.columns)}."
                + " If it has a separator, give it with delimiter=." * (len(part.names) == 1),
            )
        part.names = list(options.columns or part.names)
        for folder in item.partition if isinstance(item, File) else ():
            name, value = map(unquote, folder.split("=", 1))
            if name not in part.names:
                part.add(name, pa.string(), partial(_repeated, value), "bare")
        return part

    items = items_of(given)
    if not (parts := list(filter(None, for_each(open_one, items)))):
        raise fault(items[0], "every file is empty.")
    for name in {name for part in parts for name in part.names}.intersection(options.drop or ()):
        for part in (part for part in parts if name not in part.names):
            part.add(name, pa.string(), partial(_repeated, None))
    return parts

"""A table in any format, as columns that are read piece by piece, always in the rows' order."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphtap.ingest.faults import explained, fault
from graphtap.ingest.workspace import Pieces, Workspace
from graphtap.protocol.errors import InvalidRequest

PIECE_ROWS, PIECE_BYTES = 1 << 17, 8 << 20

# A column's format gives its type; or it is text that may spell anything; or text in quotes, which
# may spell dates.
Spelling = Literal["typed", "quoted", "bare"]


@dataclass
class Part:
    """One file or frame. It is only read through when its rows are asked for."""

    label: str
    names: list[str]
    types: list[Any]
    read: Callable[[], tuple[int, list[Pieces]]]
    size: int = 0  # In bytes, for the progress bar.
    spellings: dict[int, Spelling] = field(default_factory=dict)
    first_row: list[str] = field(default_factory=list)
    header: Literal["sure", "likely", "unlikely", "none"] = "sure"
    comments: list[str] = field(default_factory=list)
    delimiter: str | None = None
    # Once it is read: whether quotes may have kept spaces around a value.
    has_padding: Callable[[], bool] = lambda: False

    def add(
        self,
        name: str,
        kind: Any,
        make: Callable[[int], Iterator[Any]],
        spelling: Spelling = "typed",
    ) -> None:
        """A column that is not in the file. `make` gives it for a number of rows."""
        read = self.read

        def with_column() -> tuple[int, list[Pieces]]:
            rows, columns = read()
            return rows, [*columns, partial(make, rows)]

        self.spellings[len(self.names)] = spelling
        self.names, self.types, self.read = [*self.names, name], [*self.types, kind], with_column

    @cached_property
    def content(self) -> tuple[int, list[Pieces]]:
        with explained(self.label):
            return self.read()


def plain_type(kind: Any) -> Any:
    """One type for all the ways in which Arrow holds text. Categories keep only a given order."""
    if pa.types.is_dictionary(kind):
        inner = plain_type(kind.value_type)
        is_ordered = kind.ordered and inner == pa.string()
        return pa.dictionary(pa.int32(), inner, True) if is_ordered else inner
    is_text = kind in (pa.large_string(), pa.string_view(), pa.uuid())
    return pa.string() if is_text else getattr(kind, "storage_type", kind)


def plain_column(column: Any) -> Any:
    """Of pandas. Arrow has no sparse columns, and would give a period as its ordinal number."""
    dtype = getattr(column, "dtype", None)
    dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    if str(dtype).startswith("period"):
        return getattr(column, "array", column).astype(dtype).to_timestamp()
    if str(dtype).startswith("Sparse"):
        return getattr(column, "array", column).to_dense()
    return column


def numpy_dtype(kind: Any) -> np.dtype[Any]:
    return np.asarray(pa.array([], kind)).dtype


def _floats_as_text(piece: Any) -> Any:
    """Whole ones as the integers that they were, where Arrow would write 1e+10."""
    wide = piece.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**53))
    whole = wide.cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(is_whole, whole, piece.cast(pa.string()))


def cast(piece: Any, kind: Any) -> Any:
    if piece.type == kind:
        return piece
    if kind == pa.string() and pa.types.is_floating(piece.type):
        return _floats_as_text(piece)
    if piece.type == pa.uuid():
        return pa.array(
            [key and str(uuid.UUID(bytes=key)) for key in piece.storage.to_pylist()], kind
        )
    if kind == pa.string() and pa.types.is_fixed_size_binary(piece.type):  # A hash, or a UUID.
        return pa.array([key and key.hex() for key in piece.to_pylist()], kind)
    if pa.types.is_dictionary(piece.type) and not pa.types.is_dictionary(kind):
        return cast(piece.dictionary, kind).take(piece.indices)
    try:
        return piece.cast(kind)
    except pa.ArrowInvalid:
        if kind != pa.string() or piece.type not in (pa.binary(), pa.large_binary()):
            raise
        decode = partial(bytes.decode, errors="backslashreplace")
        return pa.array([None if key is None else decode(key) for key in piece.to_pylist()], kind)


def empty_as_null(cells: Any) -> Any:
    is_empty = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells


def unpadded(cells: Any) -> Any:
    """Spaces around a value are part of text, but not of a number or a date."""
    return empty_as_null(pc.ascii_trim(cells, " "))


def spooled(
    workspace: Workspace, batches: Iterable[Sequence[Any]], width: int
) -> tuple[int, list[Pieces]]:
    """Columns from batches of rows, which can be read only once."""
    rows, kept = 0, [list[Callable[[], Any]]() for _ in range(width)]
    for batch in batches:
        rows += len(batch[0])
        for pieces, piece in zip(kept, batch, strict=True):
            is_coded = pa.types.is_dictionary(piece.type)  # Small, and not to be written alone.
            pieces.append(partial(piece.slice) if is_coded else workspace.keep(piece))
    return rows, [partial(lambda own: (piece() for piece in own), pieces) for pieces in kept]


def _regrouped(pieces: Iterable[Any]) -> Iterator[Any]:
    """Neither so small that Python's share grows, nor so large that they leave the cache."""
    waiting, rows, size = [], 0, 0
    for whole in pieces:
        step = max(min(PIECE_ROWS, PIECE_BYTES * len(whole) // max(whole.nbytes, 1)), 1)
        for piece in (whole.slice(at, step) for at in range(0, len(whole), step)):
            waiting.append(piece)
            rows, size = rows + len(piece), size + piece.nbytes
            is_enough = 4 * rows >= PIECE_ROWS or 4 * size >= PIECE_BYTES
            if is_enough or pa.types.is_dictionary(piece.type):
                yield piece if len(waiting) == 1 else pa.concat_arrays(waiting)
                waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.concat_arrays(waiting)


class Table:
    """Parts with the same columns, one after another."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.first = parts, parts[0]
        self.names = self.first.names
        self.label = self.first.label + (f" and {len(parts) - 1} more" if parts[1:] else "")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise fault(
                    self.label,
                    f"two columns have the same name, {name!r}. Give all {len(self.names)} new "
                    "names with columns= and header=True.",
                )
        self._places = [self._match(part) for part in parts]

    def _match(self, part: Part) -> dict[str, int]:
        if sorted(map(str.lower, part.names)) != sorted(map(str.lower, self.names)):
            raise fault(
                part.label,
                f"its columns {part.names} differ from the first file's {self.names}. "
                "Leave out those that only some parts have, with drop=.",
            )
        places = {name.lower(): c for c, name in enumerate(part.names)}
        exact = {name: c for c, name in enumerate(part.names)}
        return {name: exact.get(name, places[name.lower()]) for name in self.names}

    def _in_parts(self, name: str) -> Iterator[tuple[Part, int]]:
        return ((part, places[name]) for part, places in zip(self.parts, self._places, strict=True))

    @property
    def rows(self) -> int:
        return sum(part.content[0] for part in self.parts)

    @property
    def has_padding(self) -> bool:
        return any(part.content[0] and part.has_padding() for part in self.parts)

    def spelling(self, name: str) -> Spelling:
        found = {part.spellings.get(c, "typed") for part, c in self._in_parts(name)}
        return "bare" if "bare" in found else "quoted" if "quoted" in found else "typed"

    def type(self, name: str) -> Any:
        """One that holds the values of every part."""
        kinds = {plain_type(part.types[c]) for part, c in self._in_parts(name)}
        if pa.uint64() in kinds and all(map(pa.types.is_integer, kinds)):
            return pa.uint64()
        try:
            schemas = [pa.schema([(name, kind)]) for kind in kinds]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException:
            if all(pa.types.is_temporal(kind) and not pa.types.is_duration(kind) for kind in kinds):
                units = {getattr(kind, "unit", None) for kind in kinds}
                return pa.timestamp("ns" if "ns" in units else "us")
            return pa.string()

    def is_mixed(self, name: str) -> bool:
        kinds = {plain_type(part.types[c]) for part, c in self._in_parts(name)} - {pa.null()}
        return len(kinds) > 1 and self.type(name) == pa.string()

    def column(self, name: str) -> Pieces:
        kind = self.type(name)

        def cast_pieces() -> Iterator[Any]:
            for part, c in self._in_parts(name):
                with explained(f"{part.label}, column {name!r}"):
                    yield from (cast(piece, kind) for piece in part.content[1][c]())

        return lambda: _regrouped(cast_pieces())

    def fault_at(self, row: int, problem: str) -> InvalidRequest:
        for part in self.parts:
            if row < part.content[0]:
                break
            row -= part.content[0]
        return fault(part.label, f"row {row + 1:,} of the data {problem}")

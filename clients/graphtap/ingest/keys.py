"""One node type's keys: integers if every one is written as a plain integer, else exact text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from graphtap.ingest.faults import explained, fault
from graphtap.ingest.numbering import Numbered, number, side_by_side
from graphtap.ingest.table import PIECE_ROWS, Table, cast, numpy_dtype, unpadded
from graphtap.ingest.workspace import Pieces, Workspace
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.schema import KeyKind
from graphtap.protocol.streamed import Streamed

MAX_STRAY_SHARE = 0.01
# What stands for a missing key among integers.
NULLS = pa.array(["NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"])


class KeyColumn(NamedTuple):
    label: str
    type: Any
    rows: int
    pieces: Pieces
    is_text: bool = False  # Declared so, even if it spells integers.
    may_be_null: bool = False
    has_padding: bool = False

    @classmethod
    def of(
        cls, table: Table, name: str, is_text: bool = False, may_be_null: bool = False
    ) -> "KeyColumn":
        kind, column = table.type(name), table.column(name)
        label = f"{table.label}, column {name!r}"
        if pa.types.is_nested(kind):
            raise fault(table.label, f"column {name!r} holds {kind}, which cannot be keys.")

        def pieces() -> Iterator[Any]:
            row = 0
            for piece in column():
                if pa.types.is_floating(kind):
                    piece = pc.if_else(pc.is_nan(piece), None, piece)
                    most = pc.max(pc.abs(piece)).as_py() or 0
                    if most >= 2 ** (np.finfo(numpy_dtype(kind)).nmant + 1):
                        raise fault(label, f"{most} is a float too large to be an exact key.")
                if piece.null_count and not may_be_null:
                    at = pc.index(piece.is_null(), True).as_py()
                    raise table.fault_at(
                        row + at, f"has no {name}. on_missing='skip' leaves out such edges."
                    )
                row += len(piece)
                yield piece

        has_padding = kind == pa.string() and table.has_padding
        return cls(label, kind, table.rows, pieces, is_text, may_be_null, has_padding)

    @classmethod
    def of_array(cls, label: object, values: Any) -> "KeyColumn":
        def pieces() -> Iterator[Any]:
            return (
                pa.array(values[at : at + PIECE_ROWS]) for at in range(0, len(values), PIECE_ROWS)
            )

        return cls(str(label), pa.array(values[:1]).type, len(values), pieces)

    def unpadded(self) -> "KeyColumn":
        return (
            self._replace(pieces=lambda: map(unpadded, self.pieces())) if self.has_padding else self
        )

    def as_type(self, kind: Any) -> Iterator[Any]:
        with explained(self.label):
            yield from (cast(piece, kind) for piece in self.pieces())


def _spelled(piece: Any, kind: Any, ending: str) -> Any:
    piece = cast(piece, pa.string())
    with suppress(pa.ArrowInvalid):
        return _parsed(piece, kind, ending)
    return _parsed(pc.if_else(pc.is_in(piece, NULLS), None, piece), kind, ending)


def _parsed(piece: Any, kind: Any, ending: str) -> Any:
    digits = pc.utf8_slice_codeunits(piece, 0, -len(ending)) if ending else piece
    numbers = digits.cast(kind)
    spelled = numbers.cast(pa.string())
    spelled = pc.binary_join_element_wise(spelled, ending, "") if ending else spelled
    if pc.not_equal(spelled, piece).true_count:
        raise pa.ArrowInvalid
    return numbers


def _spelled_either_way(piece: Any, kind: Any) -> Any:
    plain = pc.replace_substring_regex(cast(piece, pa.string()), r"(\d)\.0$", r"\1")
    return _spelled(plain, kind, "")


def _integers(
    workspace: Workspace, kind: Any, are_known: bool, column: KeyColumn
) -> tuple[Pieces, bool] | None:
    """Also whether they are plain, and not `2.0` as pandas writes ids beside a missing one."""
    own = column.type
    if pa.types.is_signed_integer(own) and kind == pa.int64():
        return partial(column.as_type, kind), True
    readings: list[tuple[Callable[[Any], Any], bool]] = [
        (partial(_spelled, kind=kind, ending=ending), not ending) for ending in ("", ".0")
    ]
    if are_known:  # Otherwise 2 beside 2.0 may be two keys.
        readings[1] = partial(_spelled_either_way, kind=kind), True
    tests = pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    if any(test(own) for test in tests):
        readings = [(partial(cast, kind=kind), True)]
    for read, is_plain in readings:
        with suppress(pa.ArrowInvalid):
            return workspace.keep_all(map(read, column.unpadded().pieces())), is_plain
    return None


def _refuse_nulls(column: KeyColumn, numbers: Pieces) -> None:
    row = 0
    for piece in numbers() if column.type == pa.string() and not column.may_be_null else ():
        if piece.null_count:
            raise fault(
                column.label,
                f"row {row + pc.index(piece.is_null(), True).as_py() + 1:,} of the data has no "
                "key, among integers. If that word is a key, pass dtypes={COLUMN: 'text'}.",
            )
        row += len(piece)


def _refuse_twins(columns: Sequence[KeyColumn], keys: Any) -> None:
    floats = keys.filter(pc.ends_with(keys, ".0"))
    floats = floats.filter(pc.match_substring_regex(floats, r"^-?\d+\.0$"))
    if not len(floats):
        return
    if len(twins := keys.filter(pc.is_in(keys, pc.utf8_slice_codeunits(floats, 0, -2)))):
        raise InvalidRequest(
            f"{' and '.join(column.label for column in columns)}: they hold both {twins[0]} and "
            f"{twins[0]}.0, which would be two nodes. Write the ids as integers, or say that they "
            "are text with dtypes={COLUMN: 'text'}."
        )


def _refuse_strays(columns: Sequence[KeyColumn], keys: Any) -> None:
    """Among integers, a word is more likely a footer, a comment or R's `1e+05` than a key."""
    strays = keys.filter(pc.invert(pc.ascii_is_decimal(keys)))
    if 2 * len(strays) >= len(keys):
        return
    strays = strays.filter(pc.invert(pc.match_substring_regex(strays, r"^-\d+$")))
    if MAX_STRAY_SHARE * len(keys) < len(strays):
        strays = strays.filter(pc.match_substring_regex(strays, r"^([#%]|--|[\d.]+[eE]\+\d+$)"))
    if len(strays):
        raise InvalidRequest(
            f"{' and '.join(column.label for column in columns)}: they hold integers, but also "
            f"{strays[0].as_py()!r}. Mend that row; or if it is a key, pass "
            "dtypes={COLUMN: 'text'}."
        )


def _no_integers(columns: Sequence[KeyColumn], keys: Any) -> InvalidRequest:
    """It names a key that is not written as one, or else the longest, which is out of range."""
    is_plain = pc.match_substring_regex(keys, r"^(0|-?[1-9]\d*)(\.0)?$")
    odd = keys.filter(pc.invert(is_plain))[:1].to_pylist() or [max(keys.to_pylist(), key=len)]
    return InvalidRequest(
        f"{' and '.join(column.label for column in columns)}: the graph's keys are integers, so "
        f"the text {odd[0]!r} cannot be one. Write them as plain integers, or load the graph "
        "again with dtypes={COLUMN: 'text'}."
    )


def number_keys(
    workspace: Workspace, columns: Sequence[KeyColumn], known: KeyKind | None = None
) -> Numbered:
    """`known` is what a graph's keys are already, which a few more rows may not show."""
    is_text = known == "text" or any(column.is_text for column in columns)
    for kind in () if is_text else (pa.int64(), pa.uint64()):
        found = side_by_side(partial(_integers, workspace, kind, known == "integers"), columns)
        integers = list(filter(None, found))
        is_sure = not found or any(is_plain for _, is_plain in integers)
        if len(integers) == len(found) and is_sure:
            numbered = number(workspace, [pieces for pieces, _ in integers], kind)
            if known or len(numbered.values) or not any(column.rows for column in columns):
                for column, (pieces, _) in zip(columns, integers, strict=True):
                    _refuse_nulls(column, pieces)
                return numbered
    numbered = number(workspace, [partial(c.as_type, pa.string()) for c in columns], pa.string())
    keys = numbered.values
    if known == "integers" and len(keys):
        raise _no_integers(columns, keys)
    if not is_text:
        keys = unpadded(keys).drop_null() if any(c.has_padding for c in columns) else keys
        _refuse_twins(columns, keys)
        _refuse_strays(columns, keys)
    return numbered


def streamed_names(workspace: Workspace, names: Any) -> Any:
    """Keys or categories as they travel: integers, or the bytes of a JSON list."""
    if names.type != pa.string():
        return Streamed.of(np.asarray(names))

    def pieces() -> Iterator[AnyArray]:
        for at in range(0, max(len(names), 1), PIECE_ROWS):
            text = to_json(names[at : at + PIECE_ROWS].to_pylist())
            is_last = at + PIECE_ROWS >= len(names)
            yield np.frombuffer(text[bool(at) : -1] + (b"]" if is_last else b","), np.uint8)

    return {"json": workspace.stream(pieces(), np.uint8)}

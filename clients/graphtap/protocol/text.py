"""Text in a message: keys, and columns of categories.

Many strings travel as `{"json": bytes}`, the bytes of a JSON list, since a frame's header is small.
"""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainValidator
from pydantic_core import from_json, to_json

from graphtap.protocol.arrays import AnyArray, from_message
from graphtap.protocol.times import DATES, LIST_OR_OBJECT, dates_from_message


class Coded(NamedTuple):
    """Row i is `texts[codes[i]]`, or missing if its code is -1."""

    codes: AnyArray
    texts: list[str]

    @classmethod
    def of(cls, values: Iterable[str | None]) -> "Coded":
        values = list(values)
        texts = sorted({value for value in values if value is not None})
        numbers = {None: -1} | {text: number for number, text in enumerate(texts)}
        return cls(np.array([numbers[value] for value in values], np.int64), texts)

    def message(self) -> dict[str, Any]:
        return {"codes": self.codes, "categories": pack(self.texts)}


def pack(texts: list[str]) -> dict[str, AnyArray]:
    return {"json": np.frombuffer(to_json(texts), np.uint8)}


def to_message(names: AnyArray) -> AnyArray | dict[str, AnyArray]:
    """From integers, or from text as objects."""
    return pack(names.tolist()) if names.dtype == object else names


def to_array(names: AnyArray | dict[str, AnyArray]) -> AnyArray:
    """The reverse of `to_message`."""
    if isinstance(names, dict):
        return np.array(from_json(names["json"].tobytes()), object)
    return names


def from_reply(reply: dict[str, Any]) -> list[Any]:
    names = reply["values"]
    return list(from_json(names["json"].tobytes()) if isinstance(names, dict) else names.tolist())


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _names(value: Any) -> AnyArray:
    """In their stored form: 64-bit integers, or the bytes of a JSON list of strings."""
    if isinstance(value, dict) and isinstance(value.get("json"), np.ndarray):
        value = from_json(value["json"].tobytes())
    if _is_text(value):
        return pack(value)["json"]
    if isinstance(value, list) and any(isinstance(item, str) or item is None for item in value):
        raise ValueError("expected all strings or all integers, with none missing")
    if isinstance(value, list) and any(type(item) is int and item >= 2**63 for item in value):
        value = {"dtype": "uint64", "data": value}
    array = from_message(value)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError("expected a flat list of strings, or of integers")
    return array if array.dtype == np.uint64 else array.astype(np.int64)


def _column(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {DATES}:
        return dates_from_message(value)
    if isinstance(value, list):
        present = [item for item in value if item is not None]
        if _is_text(present) and set(present) - {"NaN", "Infinity", "-Infinity"}:
            value = Coded.of(value).message()
    if not isinstance(value, dict) or value.keys() != {"codes", "categories"}:
        return from_message(value)
    codes, names = from_message(value["codes"]), _names(value["categories"])
    count = len(from_json(names.tobytes())) if names.dtype == np.uint8 else -1
    if codes.ndim != 1 or codes.dtype.kind != "i" or ((codes < -1) | (codes >= count)).any():
        raise ValueError(
            "expected text categories, and flat codes that count them from 0, or are -1"
        )
    return codes.astype(np.int64, copy=False), names


NamesField = Annotated[AnyArray, PlainValidator(_names), LIST_OR_OBJECT]
ColumnField = Annotated[Any, PlainValidator(_column), LIST_OR_OBJECT]

"""Datetimes in a message. They travel, and are stored, as seconds since 1970 in UTC."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from graphtap.protocol.arrays import AnyArray, from_message

DATES = "unix_seconds"  # Dates are {DATES: array}, to tell them from plain numbers.


def _scalar(value: Any) -> Any:
    """A time as NumPy's datetime64 or timedelta64, and all else as it is. No zone means UTC."""
    if hasattr(value, "as_py"):  # Arrow's.
        value = value.as_py()
    if not isinstance(value, date | timedelta):
        return value
    if exact := getattr(value, "to_numpy", None):  # pandas', which has nanoseconds.
        return exact()
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(value) if isinstance(value, date) else np.timedelta64(value)


def is_missing(value: Any) -> bool:
    return str(value) in ("None", "nan", "NaT", "<NA>")


def as_numpy(values: Any) -> AnyArray:
    """`numpy.asarray`, which would leave the times of Python, pandas and Arrow as objects."""
    if getattr(getattr(values, "dtype", None), "tz", None):
        return np.asarray(values, values.dtype.base)
    array = np.asarray(values)
    if array.dtype != object:
        return array
    items = [_scalar(item) for item in array.flat]
    missing = [is_missing(item) for item in items]
    kinds = {type(item) for item, absent in zip(items, missing, strict=True) if not absent}
    if kinds not in ({np.datetime64}, {np.timedelta64}):
        return array
    given = np.array([item for item, absent in zip(items, missing, strict=True) if not absent])
    # In their own unit: NumPy 1 turns a missing timedelta of another unit into 0.
    filled = np.full(len(items), "NaT", given.dtype)
    filled[np.logical_not(missing)] = given
    return filled.reshape(array.shape)


def seconds_of(times: AnyArray) -> AnyArray:
    """int64 if they are all whole; else float64, with NaN for a missing one."""
    missing, whole = np.isnat(times), times.astype(f"{times.dtype.kind}8[s]")
    if not missing.any() and (whole == times).all():
        return whole.astype(np.int64)
    # By way of microseconds, so that one moment gives one float in whatever unit it comes.
    micro = times.astype(f"{times.dtype.kind}8[us]")
    rest = (times - micro) / np.timedelta64(1, "s")
    return np.where(missing, np.nan, micro.astype(np.int64) / 1e6 + rest)


def dates_from_message(value: dict[str, Any]) -> dict[str, AnyArray]:
    seconds = from_message(value[DATES])
    if seconds.dtype not in (np.int64, np.float64):
        raise ValueError(f"expected {DATES} as int64 or float64")
    return {DATES: seconds}


def _times(value: Any) -> AnyArray | dict[str, AnyArray] | None:
    if value is None:
        return None
    if isinstance(value, dict) and value.keys() == {DATES}:
        return dates_from_message(value)
    is_text = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if is_text and any(item[:1].isdigit() for item in value):
        return {DATES: seconds_of(as_numpy(list(map(datetime.fromisoformat, value))))}
    return from_message(value)


LIST_OR_OBJECT = WithJsonSchema({"anyOf": [{"type": "array", "items": {}}, {"type": "object"}]})
TimesField = Annotated[Any, PlainValidator(_times), LIST_OR_OBJECT]

"""Arrays as fields of a message: the dtypes that can travel, and their JSON form."""

import math
from functools import cache, lru_cache
from typing import Annotated, Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator, WithJsonSchema

AnyArray: TypeAlias = NDArray[Any]

# Their safetensors codes, but for C128, which that format lacks.
DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"{kind[0].upper()}{n}": f"{kind}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"F{n}": f"float{n}" for n in (16, 32, 64)},
    "BF16": "bfloat16",
    **{f"C{n}": f"complex{n}" for n in (64, 128)},
}
MAX_EMPTY_ITEMS = 2**22  # Such a shape costs no bytes to send, but work may follow it.
_BY_NAME = {name: code for code, name in DTYPE_NAMES.items()}


@cache
def dtype_of(code: str) -> np.dtype[Any]:
    if code == "BF16":
        import ml_dtypes  # Slower to import than all the rest of the SDK.

        return cast(np.dtype[Any], np.dtype(ml_dtypes.bfloat16))
    return np.dtype(DTYPE_NAMES[code])


def dtype_named(name: str) -> np.dtype[Any]:
    return dtype_of(_BY_NAME[name])


@lru_cache(64)
def code_of(dtype: Any) -> str | None:
    """None for a dtype that cannot travel."""
    return _BY_NAME.get(dtype.name) if isinstance(dtype, np.dtype) and dtype.isnative else None


def _texts(items: list[Any]) -> set[str]:
    kinds = set(map(type, items))
    found = {each for each in items if type(each) is str} if str in kinds else set()
    for row in items if list in kinds else ():
        found |= _texts(row) if type(row) is list else set()
    return found


def _numbers(lists: Any) -> AnyArray:
    # NumPy would give every item the room of the longest text.
    if (texts := _texts([lists])) - {"NaN", "Infinity", "-Infinity"}:
        raise ValueError("expected only numbers, and got text")
    try:
        array = np.asarray(lists)
        array = array.astype(np.float64) if texts and array.dtype.kind == "U" else array
    except ValueError:
        raise ValueError("expected numbers, in rows of equal length") from None
    if not code_of(array.dtype):
        raise ValueError("expected only numbers, and integers that fit in 64 bits")
    return array


def _untyped(lists: list[Any]) -> AnyArray:
    array = _numbers(lists)
    if array.dtype.kind == "f" and (np.abs(array) > 2**53).any():  # NumPy may have rounded an int.
        for value in np.array(lists, object).flat:
            if isinstance(value, int) and float(value) != value:
                raise ValueError(f"{value} fits neither int64 nor float64; name a dtype")
    return array


def _typed(fields: dict[str, Any]) -> AnyArray:
    code = _BY_NAME.get(str(fields.get("dtype")))
    if code is None or not {"data"} <= fields.keys() <= {"dtype", "shape", "data"}:
        raise ValueError(f"expected a list, or data, shape and a dtype of {', '.join(_BY_NAME)}")
    dtype, given = dtype_of(code), _numbers(fields["data"])
    if dtype == np.uint64 and given.dtype.kind == "f":  # NumPy reads [1, 2**63] as floats.
        given = np.array(fields["data"], object)
    try:
        if dtype.kind == "c":
            given = (
                given.astype(np.float64).reshape(*given.shape[:-1], 2).view(np.complex128)[..., 0]
            )
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        if dtype.kind in "biu" and not np.array_equal(array, given):
            raise OverflowError
        return array.reshape(fields.get("shape", array.shape))
    except OverflowError:
        raise ValueError(f"the data does not fit in {dtype}") from None
    except TypeError as error:
        raise ValueError(str(error)) from None


def from_message(value: Any) -> AnyArray:
    """An array from a frame, from nested lists, or from `{"dtype", "shape", "data"}`."""
    if not isinstance(value, np.ndarray | list | dict):
        raise ValueError("expected an array")
    array = _typed(value) if isinstance(value, dict) else value
    array = _untyped(array) if isinstance(array, list) else array
    if array.ndim == 0:
        raise ValueError("expected an array, not a single number")
    if not array.size and math.prod(n or 1 for n in array.shape) > MAX_EMPTY_ITEMS:
        raise ValueError(f"an empty array's other axes may span at most {MAX_EMPTY_ITEMS:,} items")
    return array


def to_lists(array: AnyArray) -> Any:
    """Nested lists for JSON; a complex number becomes `[real, imaginary]`."""
    return (np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array).tolist()


_LIST = {"type": "array", "items": {}}
_PARTS = {
    "dtype": {"enum": list(_BY_NAME), "description": "The type of the items."},
    "shape": {"type": "array", "items": {"type": "integer"}, "description": "Default: as nested."},
    "data": _LIST | {"description": "The items, flat or nested."},
}
_SCHEMA = {
    "anyOf": [_LIST, {"type": "object", "properties": _PARTS, "required": ["dtype", "data"]}]
}
ArrayField = Annotated[AnyArray, PlainValidator(from_message), WithJsonSchema(_SCHEMA)]

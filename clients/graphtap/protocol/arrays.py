"""Arrays as fields of a message: the dtypes that can travel, and their JSON form."""

import math
from typing import Annotated, Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator, WithJsonSchema

AnyArray: TypeAlias = NDArray[Any]

# By their safetensors names, but for C128, which that format lacks.
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"C{8 * n}": np.dtype(f"<c{n}") for n in (8, 16)},
}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
MOST_EMPTY_ITEMS = 2**22  # Such a shape costs no bytes to send, but work may follow it.
_BY_NAME = {dtype.name: dtype for dtype in DTYPES.values()}


def _numbers(lists: Any) -> AnyArray:
    try:
        array = np.asarray(lists)
        if array.dtype.kind == "U" and {"NaN", "Infinity", "-Infinity"} & set(array.flat):
            array = array.astype(np.float64)
    except ValueError:
        raise ValueError("expected numbers, in rows of equal length") from None
    if array.dtype not in DTYPE_CODES:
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
    dtype = _BY_NAME.get(str(fields.get("dtype")))
    if dtype is None or not {"data"} <= fields.keys() <= {"dtype", "shape", "data"}:
        raise ValueError(f"expected a list, or data, shape and a dtype of {', '.join(_BY_NAME)}")
    given = _numbers(fields["data"])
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
    if not array.size and math.prod(n or 1 for n in array.shape) > MOST_EMPTY_ITEMS:
        raise ValueError(f"an empty array's other axes may span at most {MOST_EMPTY_ITEMS:,} items")
    return array


def to_lists(array: AnyArray) -> Any:
    """Nested lists for JSON; a complex number becomes `[real, imaginary]`."""
    return (np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array).tolist()


_SCHEMA = {
    "anyOf": [
        {"type": "array", "items": {}},
        {
            "type": "object",
            "properties": {
                "dtype": {"enum": list(_BY_NAME)},
                "shape": {"type": "array", "items": {"type": "integer"}},
                "data": {"type": "array", "items": {}},
            },
            "required": ["dtype", "data"],
        },
    ]
}
ArrayField = Annotated[AnyArray, PlainValidator(from_message), WithJsonSchema(_SCHEMA)]

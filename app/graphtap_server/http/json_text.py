"""JSON from a message, whose arrays orjson writes without making lists of them."""

from typing import Any

import numpy as np
import orjson

from graphtap.protocol.arrays import AnyArray

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def _plain(array: AnyArray) -> Any:
    """For the arrays that orjson does not take."""
    return array.tolist()


def _floats(array: AnyArray) -> Any:
    """Each in full, as the float64 that it equals. JSON has no numbers for NaN and infinity."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    with np.errstate(invalid="ignore"):
        array = np.asarray(array, np.float64, order="C")
    if np.isfinite(array).all():
        return array
    spelled = array.astype(object)
    spelled[np.isnan(array)] = "NaN"
    spelled[array == np.inf], spelled[array == -np.inf] = "Infinity", "-Infinity"
    return spelled


def writable(array: AnyArray) -> Any:
    """It keeps its rows, so it can still be cut into batches."""
    return array if array.dtype.kind in "biuO" else _floats(array)


def dumps(message: Any) -> bytes:
    """Its arrays must have been made `writable`."""
    return orjson.dumps(message, _plain, _OPTIONS)

"""Checks on host arrays. Kernels trust their input, so these come first."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


def check_integers(name: str, values: HostArray) -> HostArray:
    """Return `values` as flat int32 or int64."""
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise InvalidInput(
            f"{name} must be a flat array of integers, got {values.dtype} with shape "
            f"{values.shape}."
        )
    if values.dtype == np.uint64 and values.size and values.max() >= 2**63:
        raise InvalidInput(f"{name} holds {values.max()}, which does not fit in int64.")
    return values if values.dtype == np.int32 else values.astype(np.int64, copy=False)


def whole_numbers(name: str, values: HostArray) -> HostArray:
    """As `check_integers`, but floats pass if they are whole."""
    if values.dtype.kind == "f":
        if not ((np.abs(values) < 2.0**53) & (values == np.floor(values))).all():
            raise InvalidInput(f"{name} must hold whole numbers.")
        values = values.astype(np.int64)
    return check_integers(name, values)


def check_ids(name: str, ids: HostArray, count: int, of: str = "nodes") -> HostArray:
    """Return `ids` as flat int32 or int64, each in [0, count)."""
    ids = check_integers(name, ids)
    if ids.size and (ids.min() < 0 or int(ids.max()) >= count):
        position = int(np.argmax((ids < 0) | (ids >= count)))
        allowed = f"ids run from 0 to {count - 1}" if count else "no id is valid"
        raise InvalidInput(
            f"{name}[{position}] is {ids[position]}, but there are {count} {of}: {allowed}."
        )
    return ids


def are_scalars(values: Any) -> bool:
    """Whether an array or a column has one real number for each row."""
    return bool(math.prod(values.shape[1:]) == 1 and values.dtype.kind != "c")


def check_scalars(name: str, values: Any) -> None:
    if not are_scalars(values):
        raise InvalidInput(
            f"{name} must hold one real number a row, got {values.dtype} with shape {values.shape}."
        )


def check_same_length(**arrays: HostArray) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise InvalidInput(f"Lengths must be equal, but {lengths}.")


def check_sizes(name: str, sizes: HostArray, total: int | None = None, of: str = "") -> HostArray:
    """Return the offsets of consecutive segments that cover `total` items, if it is given."""
    sizes = check_integers(name, sizes)
    if sizes.size and sizes.min() < 0:
        position = int(np.argmax(sizes < 0))
        raise InvalidInput(f"{name}[{position}] is {sizes[position]}, but none may be negative.")
    offsets = offsets_of(sizes)
    if offsets.min() < 0:
        raise InvalidInput(f"{name} adds up to more than 64 bits hold.")
    if total not in (None, offsets[-1]):
        raise InvalidInput(f"{name} adds up to {offsets[-1]}, but there are {total} {of}.")
    return offsets


def unknown(kind: str, name: object, known: Iterable[object]) -> InvalidInput:
    names = [repr(str(other)) for other in known]
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return InvalidInput(f"There is no {kind} {name!r}. Available: {listed or 'none'}.")

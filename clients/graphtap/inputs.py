"""Turning what users pass into the fields of a request."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphtap.protocol.arrays import AnyArray, code_of, dtype_of
from graphtap.protocol.errors import InvalidRequest

EdgeType: TypeAlias = str | tuple[str, str, str]  # A relation's name is enough if it is unique.
Ids: TypeAlias = ArrayLike | None
Nodes: TypeAlias = Ids | tuple[str, Ids]
Fanouts: TypeAlias = Sequence[int] | Mapping[Any, Sequence[int]]
ColumnNames: TypeAlias = Sequence[str] | Mapping[Any, Sequence[str]]


def as_array(name: str, value: Any) -> AnyArray:
    """Anything that `numpy.asarray` takes, or a torch tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # torch cannot hand this one to NumPy.
            return np.asarray(value.view(sys.modules["torch"].int16)).view(dtype_of("BF16"))
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"{name} is not an array of numbers: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if not code_of(array.dtype):
        raise InvalidRequest(f"{name} must hold numbers of at most 64 bits, got {array.dtype}.")
    return array


def as_ids(name: str, value: Ids, count: int) -> AnyArray:
    """Ids as given, those that a boolean mask selects, or all `count` for None."""
    if value is None:
        return np.arange(count)
    ids = as_array(name, value)
    if ids.dtype != bool or not ids.size:
        return ids
    if ids.shape != (count,):
        raise InvalidRequest(f"{name} is a mask of shape {ids.shape}, but it needs ({count},).")
    return np.flatnonzero(ids)


def split_type(nodes: Any) -> tuple[str | None, Any]:
    """The node type and the ids, from `ids`, `"type"` or `("type", ids)`."""
    if isinstance(nodes, str):
        return nodes, None
    if isinstance(nodes, tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
        return nodes
    return None, nodes


def as_arrays(**given: Any) -> dict[str, AnyArray]:
    """Request fields for the arrays that are not None."""
    return {name: as_array(name, value) for name, value in given.items() if value is not None}


def as_mapping(name: str, value: Any, example: str) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InvalidRequest(
            f"{name} must be a dict such as {example}, got {type(value).__name__}."
        )
    return value or {}


def type_name(kind: EdgeType) -> str:
    if isinstance(kind, str):
        return kind
    is_triple = isinstance(kind, tuple) and len(kind) == 3 and all(isinstance(k, str) for k in kind)
    if not is_triple or ":" in kind[0] + kind[2]:
        raise InvalidRequest(
            f"An edge type is (src, relation, dst), with no ':' in src or dst; got {kind!r}."
        )
    return ":".join(kind)


def as_lists(value: Any) -> Any:
    """A list of fan-outs or column names, or such lists by type, as plain JSON values."""
    if isinstance(value, Mapping):
        return {type_name(key): as_lists(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, Iterable) else value


def dtype_name(dtype: Any) -> str | None:
    """From a name, a NumPy dtype or a torch dtype."""
    return None if dtype is None else getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")

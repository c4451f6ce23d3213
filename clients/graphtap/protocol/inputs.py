"""Turning what users pass into the fields of a request."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphtap.protocol import times
from graphtap.protocol.arrays import AnyArray, code_of, dtype_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message


class Frame(Protocol):
    """A table of pandas, Polars, Arrow, DuckDB or the like."""

    def __arrow_c_stream__(self) -> object: ...


class SparseMatrix(Protocol):
    def tocsr(self) -> object: ...


class TorchDType(Protocol):
    is_floating_point: bool


T = TypeVar("T")
EdgeType: TypeAlias = str | tuple[str, str, str]  # A relation's name is enough if it is unique.
ByType: TypeAlias = Mapping[Any, T]  # Not by EdgeType, or a dict by str alone would not be one.
Ids: TypeAlias = ArrayLike | None
Nodes: TypeAlias = Ids | tuple[str, Ids]
Keys: TypeAlias = ArrayLike | tuple[str, ArrayLike]
Fanouts: TypeAlias = Sequence[int] | AnyArray | ByType[Sequence[int]]
Columns: TypeAlias = ByType[object] | Frame
Times: TypeAlias = ArrayLike | date | timedelta | Sequence[date | timedelta]
Window: TypeAlias = float | timedelta | np.number | np.timedelta64
DType: TypeAlias = DTypeLike | TorchDType | None
Values: TypeAlias = AnyArray | dict[str, AnyArray]  # Numbers, or dates.
Triple: TypeAlias = tuple[str, str, str]

# An ordinary graph is a typed one, with this node type and this edge type.
NODE = "node"
ORDINARY: Triple = NODE, "edge", NODE


def _as_numpy(name: str, value: Any) -> AnyArray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # torch cannot hand this one to NumPy.
            return np.asarray(value.view(sys.modules["torch"].int16)).view(dtype_of("BF16"))
    try:
        array = times.as_numpy(value)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind == "m" and np.datetime_data(array.dtype)[0] in "YM":
        raise InvalidRequest(f"{name} is in months or years, whose length varies. Give days.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_array(name: str, value: Any) -> AnyArray:
    """Anything that `numpy.asarray` takes, or a torch tensor on any device."""
    array = _as_numpy(name, value)
    if not code_of(array.dtype):
        is_keyed = array.dtype.kind == "U" and name in ("seeds", "pairs", "nodes", "starts")
        hint = " `graph.ids(keys)` gives the ids of keys." * is_keyed
        raise InvalidRequest(
            f"{name} must hold numbers of at most 64 bits, got {array.dtype}.{hint}"
        )
    return array


def as_values(name: str, value: Any) -> Values:
    """As `as_array`, but timedeltas become seconds, and datetimes marked Unix seconds."""
    array = _as_numpy(name, value)
    if array.dtype.kind == "M":
        return {times.DATES: times.seconds_of(array)}
    return times.seconds_of(array) if array.dtype.kind == "m" else as_array(name, array)


def as_times(name: str, value: Any) -> Values:
    """As `as_values`, with errors that speak of times."""
    array = _as_numpy(name, value)
    accepted = "Give numbers, or datetimes such as np.datetime64('2024-02-01')."
    for item in array.ravel().tolist() if array.dtype.kind in "OSTU" else ():
        if isinstance(item, str | bytes):
            raise InvalidRequest(f"{name} holds text, such as {item!r}. {accepted}")
        if times.is_missing(item):
            raise InvalidRequest(f"{name} has a missing time ({item}). {accepted}")
    return as_values(name, array)


def numbers_in(values: Values) -> AnyArray:
    return values[times.DATES] if isinstance(values, dict) else values


def rows_of(values: Values, positions: Any) -> Values:
    rows = numbers_in(values)[positions]
    return {times.DATES: rows} if isinstance(values, dict) else rows


def as_moment(name: str, value: Any) -> Values:
    """One time, in a list."""
    when = as_times(name, value)
    if not hasattr(value, "detach") and times.as_numpy(value).dtype.kind == "m":
        raise InvalidRequest(
            f"{name} is a duration, but it must be a time, such as datetime.now(UTC) minus "
            "that. For a column of durations, give seconds."
        )
    return when if numbers_in(when).ndim else rows_of(when, None)


def as_window(value: Any) -> Any:
    """A number as it is, and a timedelta as its seconds, marked as such."""
    array = _as_numpy("time_window", value)
    return {"seconds": times.seconds_of(array).tolist()} if array.dtype.kind == "m" else value


def split_type(nodes: Any) -> tuple[str | None, Any]:
    """The node type and the ids, from `ids`, `"type"` or `("type", ids)`."""
    if isinstance(nodes, str):
        return nodes, None
    if isinstance(nodes, tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
        return nodes
    return None, nodes


def as_arrays(**given: Any) -> Message:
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


def split_edge_type(name: str) -> Triple:
    src, _, rest = name.partition(":")
    relation, _, dst = rest.rpartition(":")
    return src, relation, dst


def as_lists(value: Any) -> Any:
    """A list of fan-outs or column names, or such lists by type, as plain JSON values."""
    if isinstance(value, Mapping):
        return {type_name(key): as_lists(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, Iterable) else value


def as_filter(name: str, value: Any) -> Any:
    """The value, or the values, that a column is to have."""
    is_time = not hasattr(value, "detach") and times.as_numpy(value).dtype.kind in "mM"
    return as_lists(numbers_in(as_values(name, value)) if is_time else value)


def type_names(kinds: Sequence[EdgeType] | str) -> list[str]:
    return [type_name(kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)]


def means(columns: Any) -> Any:
    """Reductions by column, where a list of columns asks for the mean of each."""
    return columns if isinstance(columns, Mapping) else dict.fromkeys(as_lists(columns), "mean")


def reverses(given: Any) -> dict[str, str | None]:
    pairs = as_mapping("reverse_of", given, "{'sold_to': 'buys'}").items()
    return {type_name(kind): of and type_name(of) for kind, of in pairs}


def dtype_name(dtype: Any) -> Any:
    """From a name, a NumPy dtype or a torch dtype; or those by column."""
    if isinstance(dtype, Mapping):
        return {column: dtype_name(each) for column, each in dtype.items()}
    return None if dtype is None else getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")


def some_of(names: Iterable[str]) -> str:
    """For a message. A knowledge graph has hundreds of types."""
    listed = list(names)
    return ", ".join(listed[:20]) + ", ..." * (len(listed) > 20)

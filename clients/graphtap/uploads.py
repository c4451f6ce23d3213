"""The message that creates a graph, from what users have."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from graphtap.inputs import EdgeType, as_array, as_mapping, as_values, type_name
from graphtap.protocol import text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Converted, Message
from graphtap.protocol.times import DATES


class GraphOptions(TypedDict, total=False):
    edges: Mapping[Any, Any] | None
    num_nodes: int | Mapping[str, int] | None
    node_data: Mapping[str, Any] | None
    edge_data: Mapping[Any, Any] | None
    keys: Any
    member_offsets: ArrayLike | None
    member_data: Mapping[str, Any] | None
    undirected: bool
    coalesce: bool
    add_reverse: bool
    reverse_of: Mapping[EdgeType, EdgeType | None] | None


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def _strings(value: Any) -> list[Any] | None:
    """The items of a flat sequence that holds only strings and None."""
    if (
        isinstance(value, list | tuple)
        or str(getattr(getattr(value, "dtype", ""), "kind", "-")) in "OUT"
    ):
        first = next((item for item in value if item is not None), None)
        if isinstance(first, str) and all(item is None or isinstance(item, str) for item in value):
            return [item and str(item) for item in value]
    return None


def names_message(name: str, value: Any) -> Any:
    if (strings := _strings([value] if isinstance(value, str) else value)) is not None:
        return text.pack(strings)
    is_huge = isinstance(value, list) and any(
        isinstance(key, int) and key >= 2**63 for key in value
    )
    return value if is_huge else as_array(name, value)


def _column(name: str, value: Any) -> Any:
    if isinstance(value, text.Coded):
        return value.message()
    if isinstance(value, dict) and value.keys() == {DATES}:
        return value
    if _is_sparse(value):
        return Converted(value.tocsr(), value.dtype)
    strings = _strings(value)
    return as_values(name, value) if strings is None else text.Coded.of(strings).message()


def as_columns(name: str, columns: Any) -> Message:
    given = as_mapping(name, columns, "{'x': array}")
    return {key: _column(f"{name}[{key!r}]", value) for key, value in given.items()}


def _ends(name: str, value: Any) -> AnyArray | Converted:
    """Sent in 32 bits where they fit."""
    ids = as_array(name, value)
    wide = ids.dtype.kind in "iu" and ids.dtype.itemsize == 8 and ids.ndim == 1 and ids.size
    return (
        Converted(ids, np.dtype(np.int32))
        if wide and 0 <= np.bitwise_or.reduce(ids) < 2**31
        else ids
    )


def matrix_edges(matrix: Any) -> tuple[AnyArray, AnyArray, dict[str, AnyArray]]:
    """Rows, columns and, unless they are all 1, the values as `weight`."""
    entries = matrix.tocoo()
    return entries.row, entries.col, {} if (entries.data == 1).all() else {"weight": entries.data}


def upload_message(src: Any = None, dst: Any = None, **options: Unpack[GraphOptions]) -> Message:
    fields: Message = {name: value for name, value in options.items() if value is not None}
    if _is_sparse(src) and dst is None:
        if src.shape[0] != src.shape[1]:
            raise InvalidRequest(f"A matrix of shape {src.shape} needs two node types: use edges=.")
        fields.setdefault("num_nodes", src.shape[0])
        src, dst, weights = matrix_edges(src)
        fields["edge_data"] = weights | dict(fields.get("edge_data", {}))
    typed = "edges" in fields
    if (src is None, dst is None) != (typed, typed):
        raise InvalidRequest("Give src and dst, or for a typed graph give edges alone.")
    if not typed and fields.pop("add_reverse", False):
        raise InvalidRequest("add_reverse adds edge types; for an ordinary graph use undirected.")
    if given := as_mapping("reverse_of", fields.get("reverse_of"), "{'sold_to': 'buys'}"):
        fields["reverse_of"] = {type_name(t): of and type_name(of) for t, of in given.items()}

    converters: dict[str, Any] = dict.fromkeys(
        ["node_data", "edge_data", "member_data"], as_columns
    )
    converters |= {"keys": names_message, "member_offsets": as_array}
    if typed:
        converters["edges"] = lambda name, ends: [_ends(name, each) for each in ends]
        converters["num_nodes"] = lambda _, count: count
    for field in converters.keys() & fields.keys():
        convert = converters[field]
        if typed and not field.startswith("member"):
            by_type = as_mapping(field, fields[field], "{type: ...}")
            fields[field] = {
                type_name(t): convert(f"{field}[{t!r}]", v) for t, v in by_type.items()
            }
        else:
            fields[field] = convert(field, fields[field])
    return fields if typed else fields | {"src": _ends("src", src), "dst": _ends("dst", dst)}

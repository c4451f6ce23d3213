"""The message that creates a graph, from what users have."""

import contextlib
import reprlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np
from pydantic_core import PydanticSerializationError

from graphtap.protocol import text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import (
    NODE,
    ORDINARY,
    as_array,
    as_mapping,
    as_values,
    split_edge_type,
    type_name,
)
from graphtap.protocol.options import GraphOptions
from graphtap.protocol.row_labels import are_rising, has_own_labels, labels_of, out_of_order
from graphtap.protocol.streamed import Streamed
from graphtap.protocol.times import DATES, as_numpy

# The fields that a typed graph gives by type, and the type that they stand for in any other.
ONLY_TYPE = dict.fromkeys(["edges", "edge_data"], type_name(ORDINARY))
ONLY_TYPE |= dict.fromkeys(["num_nodes", "node_data", "keys"], NODE)


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def _is_prepared(value: Any) -> bool:
    """Whether it is already as a message holds it."""
    forms = {DATES}, {"json"}, {"codes", "categories"}
    return isinstance(value, Streamed) or (isinstance(value, dict) and value.keys() in forms)


def _is_text(value: Any) -> bool:
    if _is_prepared(value) or hasattr(value, "detach") or not hasattr(value, "__len__"):
        return False
    first = next(iter(value), None)
    return isinstance(first.as_py() if hasattr(first, "as_py") else first, str)  # type: ignore[union-attr]


def names_message(name: str, value: Any) -> Any:
    if _is_prepared(value):
        return value
    if _is_text(value := [value] if isinstance(value, str) else value):
        texts = value.to_pylist() if hasattr(value, "to_pylist") else list(value)
        if not all(isinstance(each, str) for each in texts):
            raise InvalidRequest(f"{name} must be all text or all integers, with none missing.")
        return text.pack(list(map(str, texts)))
    is_huge = isinstance(value, list) and any(isinstance(k, int) and k >= 2**63 for k in value)
    return value if is_huge else as_array(name, value)


def key_array(name: str, value: Any) -> AnyArray:
    """Integers, or text as objects."""
    wrong = f"{name} must be all text or all integers that fit in 64 bits"
    try:
        keys = names_message(name, [value] if isinstance(value, int | np.integer) else value)
    except (InvalidRequest, PydanticSerializationError) as error:
        raise InvalidRequest(f"{wrong}, with none missing; got {reprlib.repr(value)}.") from error
    if not isinstance(keys, list):
        return text.to_array(keys)
    if not all(isinstance(key, int | np.integer) and 0 <= key < 2**64 for key in keys):
        raise InvalidRequest(f"{wrong}.")
    return np.array(keys, np.uint64)


def _is_plain(value: Any) -> bool:
    """Whether NumPy reads it exactly. Arrow, which is slow to import, reads the rest."""
    if hasattr(value, "detach"):
        return True
    if isinstance(value, list | tuple):
        with contextlib.suppress(ValueError):
            return as_numpy(value).dtype.kind not in "OUS"
        return False
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        is_fine = dtype.kind == "M" and np.datetime_data(dtype)[0] == "ns"
        return dtype.kind not in "OUTS" and not is_fine and not np.ma.is_masked(value)
    is_arrow = hasattr(value, "__arrow_c_array__") or hasattr(value, "__arrow_c_stream__")
    return dtype is None and not is_arrow


def _column(name: str, value: Any) -> Any:
    if isinstance(value, text.Coded):
        return value.message()
    if _is_prepared(value):
        return value
    if _is_sparse(value):
        return Streamed.of(value)
    if _is_plain(value) or _is_frame(value):
        return as_values(name, value)
    from graphtap.ingest.objects import column_message

    return column_message(name, value)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def _check_labels(name: str, value: Any, owners: Callable[[], Any] | None) -> None:
    """Of a column. `owners` gives the keys of its nodes, or the sources of its edges, or None."""
    if not has_own_labels(value):
        return
    labels, own = labels_of(value), owners() if owners else None
    if own is not None and (
        labels.equals(labels_of(own)) or np.array_equal(labels, np.asarray(own))
    ):
        return
    has_keys = own is not None and not name.startswith("edge_data")
    if has_keys or not are_rising(labels):
        raise out_of_order(name, labels)


def by_name(name: str, columns: Any) -> Mapping[str, Any]:
    if _is_frame(columns):
        names = getattr(columns, "column_names", None) or columns.columns
        return {str(key): columns[key] for key in names}
    return as_mapping(name, columns, "{'x': array}")


def as_columns(name: str, columns: Any, owners: Callable[[], Any] | None = None) -> Message:
    given = by_name(name, columns)
    for key, value in given.items():
        _check_labels(f"{name}[{key!r}]", value, owners)
    return {key: _column(f"{name}[{key!r}]", value) for key, value in given.items()}


def _ends(name: str, value: Any) -> AnyArray | Streamed:
    """Sent in 32 bits where they fit."""
    if isinstance(value, Streamed):
        return value
    ids = as_array(name, value)
    wide = ids.dtype.kind in "iu" and ids.dtype.itemsize == 8 and ids.ndim == 1 and ids.size
    return Streamed.of(ids, np.int32) if wide and 0 <= np.bitwise_or.reduce(ids) < 2**31 else ids


def matrix_edges(
    matrix: Any, name: str = "The matrix"
) -> tuple[AnyArray, AnyArray, dict[str, AnyArray]]:
    """Rows, columns and, unless they are all 1, the values as `weight`."""
    entries = matrix.tocoo()
    is_edge = entries.data != 0
    if matrix.format != "bsr" and not is_edge.all():  # In blocks, zeros are padding.
        raise InvalidRequest(
            f"{name} stores {(~is_edge).sum():,} zeros, which may or may not be edges. Drop them "
            "with eliminate_zeros(), or keep them by giving its row and col as src and dst."
        )
    kept = slice(None) if is_edge.all() else is_edge
    row, col, data = (each[kept] for each in (*entries.coords, entries.data))
    return row, col, {} if (data == 1).all() else {"weight": data}


def _number_text_ends(graph: Message) -> None:
    """Ends that are text become ids, and the texts their node type's keys."""
    ends = {kind: list(pair) for kind, pair in graph["edges"].items()}
    places_of: dict[str, list[tuple[str, int]]] = {}
    for kind, pair in ends.items():
        for side, node_type in enumerate(split_edge_type(kind)[::2][: len(pair)]):
            places_of.setdefault(node_type, []).append((kind, side))
    for node_type, places in places_of.items():
        if not any(_is_text(ends[kind][side]) for kind, side in places):
            continue
        from graphtap.ingest.objects import number_ends

        given = {f"{kind} {('src', 'dst')[side]}": ends[kind][side] for kind, side in places}
        has_data = len(graph["node_data"].get(node_type, ())) > 0
        ids, graph["keys"][node_type] = number_ends(given, graph["keys"].get(node_type), has_data)
        for (kind, side), own in zip(places, ids, strict=True):
            ends[kind][side] = own
    graph["edges"] = ends


def _convert(graph: Message, typed: bool) -> None:
    """Each of its fields is by type."""

    def label(name: str, kind: str) -> str:
        return f"{name}[{kind!r}]" if typed else name

    def sources(name: str) -> Any:
        found = (pair for kind, pair in given.items() if name in (kind, split_edge_type(kind)[1]))
        return next(found, [None])[0]

    given = graph["edges"]
    _number_text_ends(graph)
    for name, owners in (("node_data", graph["keys"].get), ("edge_data", sources)):
        graph[name] = {
            t: as_columns(label(name, t), own, partial(owners, t)) for t, own in graph[name].items()
        }
    graph["keys"] = {t: names_message(label("keys", t), own) for t, own in graph["keys"].items()}
    for kind, pair in graph["edges"].items():
        for side, end in enumerate(pair):
            pair[side] = _ends(label("edges", kind) if typed else ("src", "dst")[side], end)


def by_only_type(fields: Message) -> Message:
    """An ordinary graph's fields, as a typed graph gives them."""
    return {
        name: {kind: fields[name]} if name in fields else {} for name, kind in ONLY_TYPE.items()
    }


def upload_message(src: Any = None, dst: Any = None, **options: Unpack[GraphOptions]) -> Message:
    fields = request_fields(options | {"on_progress": None}, GraphOptions)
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

    if typed:
        given = {name: as_mapping(name, fields.get(name), "{type: ...}") for name in ONLY_TYPE}
        graph = {name: {type_name(t): v for t, v in own.items()} for name, own in given.items()}
    else:
        graph = by_only_type(fields | {"edges": (src, dst)})
    _convert(graph, typed)
    if "member_data" in fields:
        fields["member_data"] = as_columns("member_data", fields["member_data"])
    if typed:
        return fields | graph
    fields |= {name: only for name in ONLY_TYPE for only in graph[name].values()}
    fields["src"], fields["dst"] = fields.pop("edges")
    return fields

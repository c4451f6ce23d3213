"""One node type: its keys numbered, and its tables and features put in the order of its nodes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphtap.ingest import values
from graphtap.ingest.declared import LoadOptions
from graphtap.ingest.faults import fault
from graphtap.ingest.keys import KeyColumn, number_keys
from graphtap.ingest.numbering import id_dtype, scattered
from graphtap.ingest.values import EXACT_IN_FLOAT64, Column
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.schema import KeyKind
from graphtap.protocol.streamed import Streamed


class Keyed(NamedTuple):
    """Columns with a row for each of `keys`."""

    label: str
    keys: KeyColumn
    data: dict[str, Column]
    keeps_order: bool = False
    is_timed: bool = False
    fill: float = np.nan  # For a node with no row.


@dataclass
class NodeType:
    """All that a load says of it."""

    ends: list[KeyColumn] = field(default_factory=list)
    spans: set[range] = field(default_factory=set)  # The ids that matrices declare.
    tables: list[Keyed] = field(default_factory=list)
    by_row: dict[str, Any] = field(default_factory=dict)  # Arrays with a row for each node.
    key_kind: KeyKind | None = None  # Of the graph that it is appended to.


class NumberedNodes(NamedTuple):
    size: int
    keys: Any  # An Arrow array, or None if they are 0 to N-1.
    data: dict[str, Any]
    ends: list[Streamed]  # As nodes; -1 where an edge is to be left out.
    rows: list[Streamed]  # For each table, its rows' nodes.


def _row_range(ids: AnyArray, rows: int, first_id: int | None) -> range | None:
    """The ids of `rows` rows of features, if the ids are row numbers."""
    if first_id is not None:
        return range(first_id, first_id + rows)
    if len(ids) and (ids[0] < 0 or ids[-1] > rows):
        return None
    if len(ids) and ids[0] > 0 and ids[-1] < rows:
        raise InvalidRequest(
            f"Ids run from {ids[0]} to {ids[-1]} and there are {rows} rows of features, so they "
            "could count from 0 or from 1. Say which with first_id=."
        )
    first = int(len(ids) > 0 and ids[0] > 0)
    return range(first, first + rows)


def _in_order(keys: Any, first: AnyArray) -> tuple[Any, AnyArray]:
    """The keys with those at the places `first` in front, and each key's node."""
    is_later = np.ones(len(keys), bool)
    is_later[first] = False
    order, node_of = np.append(first, np.flatnonzero(is_later)), np.empty(len(keys), np.int64)
    node_of[order] = np.arange(len(keys))
    return keys.take(order), node_of


def _lay_out(
    keys: Any, own: NodeType, listed: list[AnyArray], first_id: int | None
) -> tuple[Any, AnyArray | None]:
    """Every node's key, and the node of each of `keys` unless those are the same."""
    rows = {name: array.shape[0] for name, array in own.by_row.items()}
    if len(own.spans) > 1:
        raise InvalidRequest(
            "A matrix that is not square, or matrices of unequal size, need node types of their "
            "own: give each file an edge type."
        )
    if len({*rows.values(), *map(len, own.spans)}) > 1:
        raise InvalidRequest(f"The features must have one row for each node, but they have {rows}.")
    if own.tables and own.tables[0].keeps_order:
        return _in_order(keys, listed[0])
    span, ids = next(iter(own.spans), None), None if keys.type == pa.string() else np.asarray(keys)
    if span is None and rows:
        count = next(iter(rows.values()))
        span = None if ids is None else _row_range(ids, count, first_id)
        if span is None and listed and len(listed[0]) == len(keys) == count:
            return _in_order(keys, listed[0])
        if span is None:
            raise InvalidRequest(
                f"Ids such as {keys[-1].as_py()!r} are not row numbers, so the {count} rows of "
                "features cannot be matched to nodes. Give a node table that lists every id in "
                "that order."
            )
    if span is None and first_id is not None and ids is not None:
        span = range(first_id, int(ids.max(initial=first_id - 1)) + 1)
    if span is None:
        return keys, None
    for stray in (keys[0].as_py(), keys[-1].as_py()) if len(keys) else ():
        if ids is None or stray not in span:
            raise InvalidRequest(
                f"The id {stray!r} is outside the {len(span)} nodes, "
                f"{span.start} to {span.stop - 1}."
            )
    return pa.array(np.arange(span.start, span.stop)), np.asarray(keys, np.int64) - span.start


def _with_gaps(workspace: Workspace, column: Column) -> Column:
    """In a type that can say that a value is missing."""
    rows = column.rows
    if column.categories is not None or rows.dtype.kind not in "biu":
        return column
    if not rows.shape[1:] and any(
        np.abs(piece).max(initial=0) > EXACT_IN_FLOAT64 for piece in rows.pieces()
    ):
        return values.coded(workspace, [values.texts_of(lambda: map(pa.array, rows.pieces()))])[0]
    return column.with_rows(rows.map(np.asarray, np.result_type(rows.dtype, np.float32)))


def _placed(workspace: Workspace, table: Keyed, nodes: AnyArray, count: int) -> dict[str, Column]:
    if len(nodes) == count and (nodes[1:] > nodes[:-1]).all():
        return table.data
    placed, is_whole = {}, len(nodes) == count
    for name, given in table.data.items():
        column = given if is_whole else _with_gaps(workspace, given)
        fill = 0 if is_whole else table.fill if column.categories is None else -1
        placed[name] = column.with_rows(
            scattered(workspace, column.rows, Streamed.of(nodes), count, fill)
        )
    return placed


def _refuse(table: Keyed, keys: Any, wrong: AnyArray, problem: str, way: str = "") -> None:
    if len(wrong):
        key = keys[int(wrong[0])].as_py()
        raise fault(table.label, f"the id {key!r} {problem} ({len(wrong):,} in all).{way}")


def _where(columns: list[KeyColumn], codes: list[Streamed], node: int) -> str:
    for column, own in zip(columns, codes, strict=True):
        row = 0
        for piece in own.pieces():
            if (is_it := piece == node).any():
                return f" It is in row {row + is_it.argmax() + 1:,} of {column.label}."
            row += len(piece)
    return ""


def number_nodes(workspace: Workspace, own: NodeType, options: LoadOptions) -> NumberedNodes:
    columns = [*own.ends, *(table.keys for table in own.tables)]
    keys, codes = number_keys(workspace, columns, own.key_kind)
    ends, listed = codes[: len(own.ends)], [each.whole() for each in codes[len(own.ends) :]]
    for table, places in zip(own.tables, listed, strict=True):
        _refuse(table, keys, np.flatnonzero(np.bincount(places) > 1), "has several rows")

    def renumber(node_of: AnyArray) -> None:
        table = np.append(node_of, -1).astype(id_dtype(len(keys)))
        ends[:] = [each.map(table.take, table.dtype) for each in ends]
        listed[:] = [table[places] for places in listed]

    if options.on_missing == "skip" and listed:
        is_known = np.zeros(len(keys), bool)
        is_known[np.concatenate(listed)] = True
        keys = keys.filter(is_known)
        renumber(np.where(is_known, is_known.cumsum() - 1, -1))
    keys, node_of = _lay_out(keys, own, listed, options.first_id)
    if node_of is not None:
        renumber(node_of)
    is_plain = not len(keys) or (
        keys.type != pa.string() and (np.asarray(keys) == np.arange(len(keys))).all()
    )
    if own.by_row:
        workspace.notes.append(
            f"{', '.join(own.by_row)}: rows matched to ids from {keys[:1].to_pylist()}"
        )

    data = dict(own.by_row)
    for table, nodes in zip(own.tables, listed, strict=True):
        may_add = options.allow_missing or options.on_missing == "add"
        if len(nodes) < len(keys) and (table.is_timed or not may_add):
            absent = np.flatnonzero(np.bincount(nodes, minlength=len(keys)) == 0)
            ways = ["on_missing='skip' to leave out their edges"] * (len(listed) == 1)
            ways += ["on_missing='add' to keep them with their values missing"] * (
                not table.is_timed
            )
            way = f" Pass {', or '.join(ways)}." if ways else " Each node needs a time."
            _refuse(table, keys, absent, "has no row", _where(own.ends, ends, int(absent[0])) + way)
        for name in table.data.keys() & data.keys():
            raise fault(
                table.label, f"another table also has a column {name!r}. Leave one out with drop=."
            )
        placed = _placed(workspace, table, nodes, len(keys))
        data |= {name: column.message(workspace) for name, column in placed.items()}
    return NumberedNodes(
        len(keys), None if is_plain else keys, data, ends, list(map(Streamed.of, listed))
    )

"""The options of `load_graph`, and what the readers share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.text import Coded

IdColumn = AnyArray | Coded  # 64-bit integers, or text.


@dataclass
class ReadOptions:
    """docs/loading.md explains each."""

    nodes: Any = None
    features: Any = None
    source: str | None = None
    target: str | None = None
    relation: str | None = None
    node_id: str | None = None
    columns: Sequence[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    first_id: int | None = None
    allow_missing: bool = False
    undirected: bool = False
    coalesce: bool = False
    add_reverse: bool = False
    reverse_of: Any = None
    categories: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list, init=False)  # What was read, for the summary.


class Edges(NamedTuple):
    src: IdColumn
    dst: IdColumn
    data: dict[str, Any]
    relation: Coded | None = None
    declared: tuple[range, range] | None = None  # The ids of all sources and targets, if known.
    node_data: dict[str, Any] | None = None  # By row.


def fault(path: object, problem: str) -> InvalidRequest:
    return InvalidRequest(f"{path}: {problem}")

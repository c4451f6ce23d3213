"""What users say about their tables. docs/loading.md explains each option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import ByteSize, TypeAdapter, ValidationError

from graphtap.protocol.errors import InvalidRequest

Declaration = TypeVar("Declaration", bound="TableOptions")
LISTS = "columns", "keep", "drop", "categories"


@dataclass(kw_only=True)
class TableOptions:
    """How a table is read, and which of its columns are stored."""

    columns: Sequence[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    quoted: bool | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    time_unit: Literal["us", "ns"] | None = None
    sheet: str | None = None
    allow_empty: bool | None = None
    time: str | None = None
    keep: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    categories: Mapping[str, Sequence[str] | None] | Sequence[str] | None = None
    dtypes: Mapping[str, str] | None = None


@dataclass(kw_only=True)
class EndOptions:
    source: str | None = None
    target: str | None = None
    relation: str | Literal[False] | None = None


@dataclass
class Declared(TableOptions):
    table: Any
    """A path, folder or glob, a list of those, or a pandas, Polars, Arrow or DuckDB table."""
    features: Mapping[str, Sequence[str]] | None = field(default=None, kw_only=True)


@dataclass(kw_only=True)
class Edges(Declared, EndOptions):
    """A table with a row for each edge."""

    foreign_key: bool | None = None


@dataclass(kw_only=True)
class Nodes(Declared):
    """A table with a row for each node. `links` maps its foreign keys to their node types."""

    key: str | None = None
    links: Mapping[str, str] | None = None
    keep_order: bool | None = None


@dataclass(kw_only=True)
class Members(Declared):
    """A table with a row for each graph of a collection, in the order of their nodes."""

    size: str = "size"


@dataclass(kw_only=True)
class LoadOptions(TableOptions, EndOptions):
    """The options of `load_graph`. Those of a table are the defaults of every table."""

    nodes: Any = None
    members: Any = None
    features: Any = None
    key: str | None = None
    node_id: str | None = None
    first_id: int | None = None
    on_missing: Literal["error", "skip", "add"] | None = None
    allow_missing: bool = False
    undirected: bool | None = None
    coalesce: bool = False
    add_reverse: bool = False
    reverse_of: Any = None
    memory_limit: ByteSize | None = None


_validator: Any = cache(TypeAdapter)


def checked(kind: type[Declaration], given: Mapping[str, Any]) -> Declaration:
    known = [each.name for each in fields(kind)]
    for name in given.keys() - set(known):
        raise InvalidRequest(f"{name}: there is no such option. Options: {', '.join(known)}.")
    values = {name: value for name, value in given.items() if value is not None}
    values |= {name: [values[name]] for name in LISTS if isinstance(values.get(name), str)}
    try:
        result: Declaration = _validator(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidRequest(f"{first['loc'][0]}: {first['msg']}.") from None
    if not isinstance(result.categories, Mapping | None):
        result.categories = dict.fromkeys(result.categories)
    return result

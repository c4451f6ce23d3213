"""What users say about their tables. `graphtap load` and the CSV query follow from this."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cache, partial
from os import PathLike
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

from pydantic import ByteSize, GetPydanticSchema, TypeAdapter, ValidationError

from graphtap.protocol.declaration import check_names, options_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import ByType, EdgeType, Frame, T
from graphtap.protocol.options import GraphOptions, IfExists

Declaration = TypeVar("Declaration", bound="TableOptions")
Source: TypeAlias = str | PathLike[str] | Frame
Unchecked: TypeAlias = Annotated[T, GetPydanticSchema(lambda _, schema_of: schema_of(Any))]
Size = Annotated[int | str, GetPydanticSchema(lambda _, schema_of: schema_of(ByteSize))]
LISTS = "columns", "keep", "drop", "categories"
UPLOAD = options_of(GraphOptions)


class TextOption(NamedTuple):
    """An option that can also be given as text, on the command line."""

    description: str
    type: Any
    names_no_file: bool  # Only then may a query, which anyone can send, give it too.


def _flag(description: str, type: Any = str, names_no_file: bool = False) -> Any:
    return field(default=None, metadata={"text": TextOption(description, type, names_no_file)})


_query = partial(_flag, names_no_file=True)


@dataclass(kw_only=True)
class TableOptions:
    """How a table is read, and which of its columns are stored."""

    columns: Sequence[str] | None = _query("Names for an edge table's columns: a,b,c.")
    header: bool | None = _query("Whether an edge table has a header.", bool)
    delimiter: str | None = _query("The separator; a space means any whitespace.")
    quoted: bool | None = _query("Whether quotes enclose values.", bool)
    comments: bool | None = _query("Whether a line among the rows may be a comment.", bool)
    decimal: Literal[".", ","] | None = _query("The decimal mark, . or ,")
    date_format: str | None = _query("Such as %d/%m/%Y.")
    time_unit: Literal["us", "ns"] | None = _query("For times with nanoseconds: us or ns.")
    sheet: str | None = _flag("The sheet of a workbook.")
    allow_empty: bool | None = _query("A table may have no rows.", bool)
    time: str | None = _query("The column to store as `time`.")
    keep: Sequence[str] | None = _query("Store only these columns.", list[str])
    drop: Sequence[str] | None = _query("A column to leave out.", list[str])
    categories: Mapping[str, Sequence[str] | None] | Sequence[str] | None = _query(
        "A column to keep as text.", list[str]
    )
    dtypes: Mapping[str, str] | None = None


@dataclass(kw_only=True)
class EndOptions:
    source: str | None = _query("The column of sources.")
    target: str | None = _query("The column of targets.")
    relation: str | Literal[False] | None = _query("The column that gives each edge's type.")


@dataclass
class Declared(TableOptions):
    table: Unchecked[Source | Sequence[Source]]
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


Tables: TypeAlias = Source | T | Sequence[Source | T]  # Bare, or declared as a T.


@dataclass(kw_only=True)
class LoadOptions(TableOptions, EndOptions):
    """The options of `load_graph`. Those of a table are the defaults of every table."""

    nodes: Unchecked[Tables[Nodes] | Mapping[str, Tables[Nodes]] | None] = _flag(
        "A node table: FILE, or TYPE=FILE.", list[str]
    )
    members: Unchecked[Tables[Members] | None] = None
    features: Unchecked[Mapping[str, object] | None] = _flag("[TYPE:]NAME=FILE.", list[str])
    key: str | None = None
    node_id: str | None = _flag("The column of ids in node tables.")
    first_id: int | None = _flag("Ids are row numbers, counted from this.", int)
    on_missing: Literal["error", "skip", "add"] | None = _flag(
        "For a key with no row: error, skip or add."
    )
    allow_missing: bool | None = _flag("Node tables may leave nodes out.", bool)
    undirected: bool | None = _query(UPLOAD["undirected"].description, bool)
    coalesce: bool | None = _query(UPLOAD["coalesce"].description, bool)
    add_reverse: bool | None = _query(UPLOAD["add_reverse"].description, bool)
    reverse_of: Unchecked[ByType[EdgeType | None] | None] = _query(
        "TYPE=TYPE, or TYPE= for none.", list[str]
    )
    memory_limit: Size | None = _flag("Such as 2GiB; the rest goes to TMPDIR.")


@dataclass
class LoadArguments(LoadOptions):
    """The signature of `load_graph`, for editors: a dataclass cannot be an `Unpack`."""

    name: str
    path: Tables[Edges] | ByType[Tables[Edges]] | None = None
    _: KW_ONLY
    if_exists: IfExists = "replace"
    verbose: bool = False
    timeout: float | None = None


@dataclass
class AppendArguments(LoadOptions):
    """Likewise, of `append`."""

    name: str
    path: Tables[Edges] | ByType[Tables[Edges]] | None = None
    _: KW_ONLY
    change_id: str | None = None
    timeout: float | None = None


TEXT_OPTIONS = {each.name: each.metadata["text"] for each in fields(LoadOptions) if each.metadata}


def from_text(given: Mapping[str, Any]) -> dict[str, Any]:
    """Options as a command line or a query gives them: `columns` as `a,b`, a reverse as `a=b`."""
    columns, pairs = given["columns"], [item.partition("=") for item in given["reverse_of"] or ()]
    reverses = {name: of or None for name, _, of in pairs}
    return {**given, "columns": columns and columns.split(","), "reverse_of": reverses or None}


_validator: Any = cache(TypeAdapter)


def checked(kind: type[Declaration], given: Mapping[str, Any]) -> Declaration:
    check_names(given, [each.name for each in fields(kind)])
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

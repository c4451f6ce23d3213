"""The body of each request. JSON and frames carry the same fields."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.text import ColumnField, NamesField
from graphtap.protocol.times import TimesField

MAX_HOPS = 32

Name = Annotated[str, Field(min_length=1, max_length=256)]
Count = Annotated[int, Field(ge=0, lt=2**39)]
Positive = Annotated[int, Field(ge=1, lt=2**39)]
RandomSeed = Annotated[int, Field(ge=0, lt=2**64)]
Fanouts = Annotated[list[Annotated[int, Field(ge=-1, lt=2**31)]], Field(max_length=MAX_HOPS)]
Columns = dict[Name, ColumnField]
Direction = Literal["in", "out", "both"]
Reduction = Literal["sum", "mean", "sqrt_n", "max", "min"]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]
IfExists = Literal["replace", "reuse", "error"]

# Tags choose a union's branch, so that an error speaks of that branch alone.
PLAIN, KEYED = "<plain>", "<keyed>"
_BY_SHAPE = Discriminator(lambda value: KEYED if isinstance(value, dict) else PLAIN)
_ONE_OR_LIST = Discriminator(lambda value: KEYED if isinstance(value, list) else PLAIN)


def check_graph_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name):
        raise InvalidRequest(
            f"{name!r} cannot name a graph. Use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit."
        )
    return name


def reverses_from_text(items: list[str]) -> dict[str, str | None] | None:
    """`reverse_of` from `a=b` or `a=`, as a command line or a query gives it."""
    return {item.partition("=")[0]: item.partition("=")[2] or None for item in items} or None


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class Upload(Model):
    if_exists: IfExists = "replace"
    undirected: bool = Field(False, description="Each edge also runs back, with the same id.")
    coalesce: bool = Field(False, description="Keep only the first of parallel edges.")
    reverse_of: dict[str, str | None] = Field(
        default_factory=dict, description="The type that each one holds backwards; null for none."
    )


class CreateGraph(Upload):
    """An ordinary graph. Edge i runs from `src[i]` to `dst[i]`."""

    src: ArrayField
    dst: ArrayField
    num_nodes: Count | None = Field(None, description="Default: as the data and the ids imply.")
    node_data: Columns = Field(default_factory=dict)
    edge_data: Columns = Field(default_factory=dict)
    keys: NamesField | None = Field(None, description="Each node's own id: text or an integer.")
    member_offsets: ArrayField | None = Field(None, description="Cuts the nodes into members.")
    member_data: Columns = Field(default_factory=dict)


class CreateTypedGraph(Upload):
    """A graph with node types and edge types. An edge type is written `src:relation:dst`."""

    edges: dict[str, Annotated[list[ArrayField], Field(min_length=2, max_length=2)]]
    num_nodes: dict[Name, Count] = Field(default_factory=dict)
    node_data: dict[Name, Columns] = Field(default_factory=dict)
    edge_data: dict[str, Columns] = Field(default_factory=dict)
    keys: dict[Name, NamesField] = Field(default_factory=dict)
    add_reverse: bool = Field(False, description="Add a type rev_<relation> for each edge type.")
    foreign_keys: list[str] = Field(
        default_factory=list,
        description="Types whose edges belong to their source. Each gets a reverse, by which a "
        "seed sees its own at its own time.",
    )


def _kind_of_graph(body: Any) -> str:
    return KEYED if isinstance(body, dict) and "edges" in body else PLAIN


AnyGraph = Annotated[
    Annotated[CreateGraph, Tag(PLAIN)] | Annotated[CreateTypedGraph, Tag(KEYED)],
    Discriminator(_kind_of_graph),
]
ColumnNames = Annotated[
    Annotated[list[str], Tag(PLAIN)] | Annotated[dict[str, list[str]], Tag(KEYED)], _BY_SHAPE
]


class OnGraph(Model):
    version: str | None = Field(None, description="Default: the current version.")
    view: str | None = Field(None, description="From `view`: work without its excluded edges.")
    exclude_edges: dict[str, ArrayField] | None = Field(None, description="Or those edges' ids.")


class WithColumns(OnGraph):
    return_e_id: bool = False
    node_data: ColumnNames = Field(default_factory=list)
    edge_data: ColumnNames = Field(default_factory=list)


class Timed(Model):
    time_attr: str | None = Field(None, description="A node or edge column of times.")
    seed_time: TimesField = Field(
        None, description="Numbers or ISO 8601 dates. Only what is strictly before is seen."
    )
    static: list[str] = Field(
        default_factory=list, description="Types with no time that may be seen at any time."
    )


Span = Annotated[int, Field(ge=0)] | Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Duration(Model):
    seconds: Span


class Sampling(WithColumns, Timed):
    num_neighbors: Annotated[
        Annotated[Fanouts, Tag(PLAIN)] | Annotated[dict[str, Fanouts], Tag(KEYED)], _BY_SHAPE
    ] = Field(description="Fan-outs from the seeds outwards; -1 takes every neighbour.")
    batch_size: Positive | None = Field(None, description="Cut the seeds into many batches.")
    random_seed: (
        Annotated[
            Annotated[RandomSeed, Tag(PLAIN)] | Annotated[list[RandomSeed], Tag(KEYED)],
            _ONE_OR_LIST,
        ]
        | None
    ) = Field(None, description="One for each batch. Default: fresh ones, given in the reply.")
    replace: bool = False
    direction: Direction = "in"
    expand: Literal["new", "all"] = "new"
    disjoint: bool = False
    weight_attr: str | None = Field(None, description="An edge column to draw in proportion to.")
    node_weight_attr: str | None = Field(None, description="Likewise, a column of the neighbours.")
    max_nodes: Positive | None = Field(None, description="The most nodes in a batch.")
    pre_aggregate: dict[str, Reduction] = Field(
        default_factory=dict, description="Node columns to reduce, in place of the last hop."
    )
    strategy: Literal["uniform", "last", "labor"] = "uniform"
    time_window: (
        Annotated[Annotated[Span, Tag(PLAIN)] | Annotated[Duration, Tag(KEYED)], _BY_SHAPE] | None
    ) = Field(None, description="Only so long before the seed's time is seen.")
    dtype: (
        Annotated[
            Annotated[FloatType, Tag(PLAIN)] | Annotated[dict[str, FloatType | None], Tag(KEYED)],
            _BY_SHAPE,
        ]
        | None
    ) = Field(None, description="Convert float features to this; or by column, `*` for the rest.")


class Sample(Sampling):
    seeds: ArrayField | None = None
    keys: NamesField | None = Field(None, description="The seeds by key, in place of `seeds`.")
    node_type: str | None = Field(None, description="The seeds' type, in a typed graph.")
    seed_data: list[str] = Field(default_factory=list)


class Subgraph(WithColumns):
    nodes: ArrayField
    node_type: str | None = None
    sizes: ArrayField | None = Field(None, description="Cut the nodes into many subgraphs.")
    return_e_id: bool = True


class Members(WithColumns):
    ids: ArrayField
    batch_size: Positive | None = Field(None, description="Cut the ids into many batches.")
    member_data: list[str] = Field(default_factory=list)


class OnColumn(OnGraph):
    name: str = Field(description="The column.")
    on: Literal["nodes", "edges"] = "nodes"
    type: str | None = Field(None, description="The node or edge type, in a typed graph.")


class Take(OnColumn):
    ids: ArrayField
    dtype: FloatType | None = None


class StoredSegmentReduce(OnColumn):
    indices: ArrayField
    segment_ids: ArrayField
    reduce: Reduction
    num_segments: Count | None = None


class Readout(OnColumn):
    reduce: Literal["sum", "mean", "max", "min", "topk", "softmax"]
    weight_attr: str | None = None
    members: ArrayField | None = Field(None, description="Default: all of them.")
    k: Positive | None = None
    by: int | None = Field(None, description="The column to rank rows by. Default: each apart.")
    descending: bool = True


class OnEdgeType(OnGraph):
    edge_type: str | None = None


class EdgeIds(OnEdgeType):
    src: ArrayField
    dst: ArrayField


class Degrees(OnEdgeType):
    nodes: ArrayField | None = Field(None, description="Default: all of them.")
    direction: Direction = "in"


class OnNodeType(OnGraph):
    node_type: str | None = None


class WithNodeData(OnNodeType):
    node_data: Columns


class Ids(OnNodeType):
    keys: NamesField


class Keys(OnNodeType):
    ids: ArrayField


Wanted = str | int | float | bool


class Nodes(OnNodeType):
    where: dict[str, Wanted | list[Wanted]] = Field(description="A value, or several, by column.")


class Categories(OnGraph):
    name: str
    on: Literal["nodes", "edges", "members"] = "nodes"
    type: str | None = None

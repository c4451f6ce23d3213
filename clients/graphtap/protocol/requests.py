"""The body of each request. JSON and frames carry the same fields."""

# mypy: disable-error-code="misc, valid-type"

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from graphtap.protocol import fields, options
from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.declaration import model_of, options_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.fields import ColumnsField, Count, Model, Name, Positive, RandomSeed, either
from graphtap.protocol.text import NamesField
from graphtap.protocol.times import TimesField

MAX_HOPS = 32
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"  # Of a graph or a tag.
VERSION_OR_TAG = "A version or a tag. Default: the current one."

Duration = fields.Duration
Fanouts = Annotated[list[Annotated[int, Field(ge=-1, lt=2**31)]], Field(max_length=MAX_HOPS)]

# Fields that several requests have.
RandomSeeds = Annotated[
    either(RandomSeed, list[RandomSeed], fields.is_list) | None,
    Field(description="One for each batch. Default: fresh ones, given in the reply."),
]
VersionOrTag = Annotated[str | None, Field(description=VERSION_OR_TAG)]
BatchSize = Annotated[Positive | None, Field(description="Give a batch for every so many.")]
Sources = Annotated[ArrayField, Field(description="The node id that each edge starts from.")]
Destinations = Annotated[ArrayField, Field(description="The node id that each edge leads to.")]
EdgeIdArray = Annotated[ArrayField, Field(description="Edge ids.")]
Reduce = Annotated[options.Reduction, Field(description="How a segment's rows become one.")]
TypeName = Annotated[str | None, Field(description="Which type, in a typed graph.")]


def check_graph_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise InvalidRequest(
            f"{name!r} cannot name a graph. Use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit."
        )
    return name


class CreateGraph(model_of(options.ContentOptions)):
    """An ordinary graph. Edge i runs from `src[i]` to `dst[i]`."""

    src: Sources
    dst: Destinations


def _by_type(name: str) -> Any:
    return options_of(options.ContentOptions)[name]._replace(default={}).field()


class CreateTypedGraph(model_of(options.TypedOptions)):
    """A graph with node types and edge types. An edge type is written `src:relation:dst`."""

    edges: dict[str, Annotated[list[ArrayField], Field(min_length=2, max_length=2)]] = Field(
        description="By edge type: the sources' ids, and the destinations'."
    )
    num_nodes: dict[Name, Count] = _by_type("num_nodes")
    node_data: dict[Name, ColumnsField] = _by_type("node_data")
    edge_data: dict[str, ColumnsField] = _by_type("edge_data")
    keys: dict[Name, NamesField] = _by_type("keys")


AnyGraph = either(CreateGraph, CreateTypedGraph, lambda v: isinstance(v, dict) and "edges" in v)


class Before(Model):
    time: TimesField = Field(description="One time, in a list. Only what is earlier stays.")
    time_attr: Name = Field(description="A node or edge column of times.")
    static: list[str] = Field([], description="Types with no time that are always seen.")


class OnGraph(Model):
    version: VersionOrTag = None
    after: str | None = Field(None, description="With no `version`: none older than this one.")
    view: str | None = Field(None, description="From `view`: work without its excluded edges.")
    exclude_edges: dict[str, ArrayField] | None = Field(
        None, description="Edge ids to work without, by edge type or under `edge`."
    )
    before: list[Before] | None = Field(
        None, description="Work only with edges before these times."
    )

    @property
    def describes_view(self) -> bool:
        return self.exclude_edges is not None or self.before is not None


class OnNodeType(OnGraph):
    node_type: TypeName = None


class OnEdgeType(OnGraph):
    edge_type: TypeName = None


class WithColumns(OnGraph, model_of(options.ColumnOptions)):
    packed: bool = Field(False, description="In a frame, one array for all the edge types.")
    narrow_ids: bool = Field(False, description="In a frame, ids as int32 where they fit.")
    without_rows: dict[str, list[str]] = Field(
        {}, description="By node type: columns of `node_data` to give empty, for their dtype alone."
    )


class Timed(model_of(options.TimeOptions)):
    pass


class Sampling(WithColumns, Timed, model_of(options.SamplingOptions)):
    num_neighbors: either(Fanouts, dict[str, Fanouts]) = Field(
        description="Fan-outs from the seeds outwards; -1 takes every neighbour."
    )
    batch_size: BatchSize = None
    random_seed: RandomSeeds = None


class Sample(Sampling, OnNodeType, model_of(options.SampleOptions)):
    seeds: ArrayField | None = Field(None, description="The nodes to sample around.")
    keys: NamesField | None = Field(None, description="The seeds by key, in place of `seeds`.")


class Subgraph(WithColumns, OnNodeType):
    nodes: ArrayField = Field(description="Distinct node ids, in the order to give them.")
    sizes: ArrayField | None = Field(None, description="Cut the nodes into many subgraphs.")
    return_e_id: bool = Field(True, description=WithColumns.model_fields["return_e_id"].description)


class Members(WithColumns, model_of(options.MemberOptions)):
    ids: ArrayField = Field(description="The members' ids.")
    batch_size: BatchSize = None


class OnColumn(OnGraph, model_of(options.OfColumn)):
    name: str = Field(description="The column.")


class Take(OnColumn):
    ids: ArrayField | None = Field(
        None, description="The rows to give. Default: every id ever used."
    )
    dtype: fields.FloatType | None = Field(None, description="Convert floats to this.")


class SortedSegments(Model):
    indices: ArrayField = Field(description="The rows to reduce.")
    segment_ids: ArrayField = Field(description="The segment of each of `indices`, sorted.")
    reduce: Reduce
    num_segments: Count | None = Field(
        None, description="The rows of the result. Default: the last segment id, plus one."
    )


class StoredSegmentReduce(SortedSegments, OnColumn):
    pass


class Readout(OnColumn, model_of(options.ReadoutOptions)):
    reduce: Literal["sum", "mean", "max", "min", "topk", "softmax"] = Field(
        description="What to compute within each member."
    )


class EdgeIds(OnEdgeType):
    src: Sources
    dst: Destinations


class Degrees(OnEdgeType):
    nodes: ArrayField | None = Field(None, description="Node ids. Default: all of them.")
    direction: options.Direction = Field("in", description="Which of a node's edges to count.")


class WithNodeData(OnNodeType):
    node_data: ColumnsField = Field(description="Columns to add or replace, a row for each node.")


class Ids(OnNodeType):
    keys: NamesField = Field(description="The nodes' keys: all text, or all integers.")


class Keys(OnNodeType):
    ids: ArrayField | None = Field(None, description="Node ids. Default: every id ever used.")


Wanted = str | int | float | bool


class Nodes(OnNodeType):
    where: dict[str, Wanted | list[Wanted]] = Field(description="A value, or several, by column.")


class Categories(OnGraph):
    name: str = Field(description="A column of text.")
    on: Literal["nodes", "edges", "members"] = Field("nodes", description="Whose column it is.")
    type: TypeName = None


class Untag(Model):
    tag: str = Field(pattern=f"^{NAME}$", description="The tag: letters, digits, '.', '_' and '-'.")


class Tag(Untag):
    version: VersionOrTag = None


class Restore(Model):
    version: str = Field(description="A version or a tag.")


class ChangedRows(Model):
    name: str = Field(description="The node column.")
    node_type: str = Field("node", description="Whose it is, in a typed graph.")
    version: str = Field(description="One version, and not a tag.")
    since: str = Field(description="Another, which may be earlier or later.")

"""Each keyword option, declared once for the SDK, the request models and the OpenAPI text."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, TypedDict, TypeVar, cast

from numpy.typing import ArrayLike
from pydantic import Field

from graphtap.protocol import fields, inputs
from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.declaration import Option, options_of
from graphtap.protocol.fields import Bias, Chance, ColumnsField, FloatType, Positive, either
from graphtap.protocol.frames import Progress
from graphtap.protocol.inputs import ByType, Columns, DType, EdgeType, as_lists, type_names
from graphtap.protocol.text import NamesField
from graphtap.protocol.times import TimesField

Direction = Literal["in", "out", "both"]
Reduction = Literal["sum", "mean", "sqrt_n", "max", "min"]
Activation = Literal["none", "relu", "elu", "leakyrelu", "tanh", "sigmoid"]
IfExists = Literal["replace", "reuse", "error"]
ColumnNames = Sequence[str] | ByType[Sequence[str]]
OptionalArray = ArrayLike | None
Options = TypeVar("Options", bound=Mapping[str, object])

_array = partial(Option, wire=ArrayField)
_names = partial(Option, default=[], wire=list[str], convert=as_lists)
_names_by_type = partial(_names, wire=either(list[str], dict[str, list[str]]))
_types = partial(_names, convert=type_names)


def defaults(declared: type[Options]) -> Options:
    return cast(Options, {name: option.default for name, option in options_of(declared).items()})


class Seeded(TypedDict, total=False):
    random_seed: Annotated[int | None, Option("Fixes every draw.", None, fields.RandomSeed)]


class ColumnOptions(TypedDict, total=False):
    return_e_id: Annotated[bool, Option("Give the edges' ids.", False)]
    return_keys: Annotated[bool, Option("Give the nodes' keys.", False)]
    node_data: Annotated[ColumnNames, _names_by_type("Node columns to give, or those by type.")]
    edge_data: Annotated[ColumnNames, _names_by_type("Edge columns to give, or those by type.")]


class TimeOptions(TypedDict, total=False):
    time_attr: Annotated[str | None, Option("A node or edge column of times.")]
    seed_time: Annotated[
        inputs.Times | None,
        Option(
            "Numbers or ISO 8601 dates. Only what is strictly before is seen.",
            wire=TimesField,
            convert=partial(inputs.as_times, "seed_time"),
        ),
    ]
    static: Annotated[Sequence[EdgeType], _types("Types with no time that are always seen.")]


class DrawOptions(TypedDict, total=False):
    replace: Annotated[bool, Option("Draw exactly the fan-out, with repeats.", False)]
    direction: Annotated[Direction, Option("Which of a node's edges to draw from.", "in")]
    expand: Annotated[Literal["new", "all"], Option("Which nodes draw at each hop.", "new")]
    disjoint: Annotated[bool, Option("Give each seed its own subgraph.", False)]
    strategy: Annotated[
        Literal["uniform", "last", "labor"],
        Option("`last` takes the latest edges; `labor` makes rows share neighbours.", "uniform"),
    ]
    weight_attr: Annotated[str | None, Option("An edge column to draw in proportion to.")]
    node_weight_attr: Annotated[str | None, Option("A node column to draw in proportion to.")]
    max_nodes: Annotated[int | None, Option("The most nodes in a batch.", None, Positive)]
    across_types: Annotated[bool, Option("A node's edge types share each fan-out.", False)]
    subgraph_type: Annotated[
        Literal["directional", "bidirectional", "induced"],
        Option("The edges drawn; those both ways; or all among the nodes.", "directional"),
    ]


class SamplingOptions(ColumnOptions, TimeOptions, DrawOptions, total=False):
    time_window: Annotated[
        inputs.Window | None,
        Option(
            "Only so long before the seed's time is seen.",
            wire=either(fields.Span, fields.Duration),
            convert=inputs.as_window,
        ),
    ]
    time_from: Annotated[
        Literal["seed", "edge"],
        Option("With `edge`, each hop looks before the edge that led to it.", "seed"),
    ]
    inclusive: Annotated[bool, Option("What ties with the seed's time is seen too.", False)]
    homogeneous: bool  # All edge types in one `edge_index`, with the column `edge_type`.
    pre_aggregate: Annotated[
        Sequence[str] | Mapping[str, Reduction],
        Option("Node columns to reduce over the last hop.", {}, dict[str, Reduction], inputs.means),
    ]
    dtype: Annotated[
        DType | Mapping[str, DType],
        Option(
            "Convert float features to this; or by column, `*` for the rest.",
            wire=either(FloatType, dict[str, FloatType | None]),
            convert=inputs.dtype_name,
        ),
    ]


class SampleOptions(SamplingOptions, total=False):
    seed_data: Annotated[Sequence[str], _names("Node columns to give for the seeds alone.")]
    on_missing: Annotated[
        Literal["error", "skip"],
        Option("`skip` leaves out unknown and removed seeds, and gives `found`.", "error"),
    ]


class NegativeDrawOptions(TypedDict, total=False):
    negative_weight_attr: Annotated[
        str | None, Option("A node column to draw negatives in proportion to.")
    ]
    negative_candidates: Annotated[
        inputs.Ids | ByType[inputs.Ids],
        Option("By node type, the nodes to draw negatives from.", wire=dict[str, ArrayField]),
    ]
    shared_negatives: Annotated[
        int | None, Option("So many nodes, as the negatives of a whole batch.", None, Positive)
    ]
    filtered: Annotated[
        bool, Option("For evaluation only: negatives also avoid held-out and future edges.", False)
    ]


class LinkOptions(SamplingOptions, NegativeDrawOptions, total=False):
    edge_type: Annotated[
        EdgeType | list[EdgeType] | list[str] | list[tuple[str, str, str]] | None,
        Option(
            "The links' type, in a typed graph. Or a list of their types, or `*`.",
            wire=either(str, Annotated[list[str], Field(min_length=1)], fields.is_list),
        ),
    ]
    edge_label_type: Annotated[
        OptionalArray, _array("Among many types, each link's, as its place in the graph's.")
    ]
    pairs: ArrayLike | Sequence[ArrayLike] | None  # Sent as `src` and `dst`.
    labels: Annotated[OptionalArray, _array("One for each link. With negatives, none may be 0.")]
    negatives: Annotated[
        float, Option("How many negatives for each link.", 0, Annotated[float, Field(ge=0, le=1e9)])
    ]
    mode: Annotated[Literal["binary", "triplet"], Option("A triplet keeps its source.", "binary")]
    hide_targets: Annotated[bool | None, Option("False lets the links pass messages.")]


class NegativeOptions(TimeOptions, NegativeDrawOptions, Seeded, total=False):
    edge_type: Annotated[EdgeType | None, Option("The links' type, in a typed graph.", None, str)]


class MemberOptions(ColumnOptions, total=False):
    member_data: Annotated[Sequence[str], _names("Member columns to give.")]


class WalkOptions(Seeded, total=False):
    p: Annotated[float, Option("node2vec's return parameter.", 1, Bias)]
    q: Annotated[float, Option("node2vec's in-out parameter.", 1, Bias)]
    restart_prob: Annotated[
        float, Option("The chance of a jump to the start.", 0, Annotated[float, Field(ge=0, le=1)])
    ]
    weight_attr: Annotated[str | None, Option("An edge column to step in proportion to.")]
    metapath: Annotated[
        Sequence[EdgeType] | None,
        Option("Edge types to take in turn.", None, Annotated[list[str], Field(max_length=256)]),
    ]


class OfColumn(TypedDict, total=False):
    on: Annotated[Literal["nodes", "edges"], Option("Whose column it is.", "nodes")]
    type: Annotated[EdgeType | None, Option("The node or edge type, in a typed graph.", None, str)]


class RankOptions(TypedDict, total=False):
    by: Annotated[int | None, Option("The column to rank rows by. Default: each apart.")]
    descending: Annotated[bool, Option("The largest come first.", True)]


class ReadoutOptions(OfColumn, RankOptions, total=False):
    members: Annotated[OptionalArray, _array("The members to reduce. Default: all of them.")]
    weight_attr: Annotated[str | None, Option("For `sum` and `mean`: a column of weights.")]
    k: Annotated[int | None, Option("For `topk`: how many to keep.", None, Positive)]


class MeanOptions(Seeded, total=False):
    w: Annotated[OptionalArray, _array("Weights, [out, in].")]
    b: Annotated[OptionalArray, _array("A bias, [out].")]
    activation: Annotated[Activation, Option("Applied before the mean.", "none")]
    dropout: Annotated[float, Option("The probability of dropping a value.", 0.0, Chance)]


class AttentionParameters(TypedDict, total=False):
    w: Annotated[ArrayLike, _array("Weights, [out, in]. Several heads add a leading axis.", ...)]
    a_row: Annotated[ArrayLike, _array("Scores the node that attends.", ...)]
    a_col: Annotated[ArrayLike, _array("Scores the node that is attended to.", ...)]
    b_row: Annotated[OptionalArray, _array("The bias of `a_row`.")]
    b_col: Annotated[OptionalArray, _array("The bias of `a_col`.")]
    b_out: Annotated[OptionalArray, _array("Added to the weighted sum.")]
    w_res: Annotated[OptionalArray, _array("Projects the residual, where the widths differ.")]
    b_res: Annotated[OptionalArray, _array("The bias of `w_res`.")]


class AttentionSettings(Seeded, total=False):
    activation: Annotated[Activation, Option("Applied to the output.", "elu")]
    residual: Annotated[bool, Option("Add the input to the output.", False)]
    output_transform: Annotated[Literal["concat", "sum"], Option("How heads are joined.", "concat")]
    in_dropout: Annotated[float, Option("The probability of dropping a feature.", 0.0, Chance)]
    coef_dropout: Annotated[
        float, Option("The probability of dropping a coefficient.", 0.0, Chance)
    ]


class AttentionOptions(AttentionParameters, AttentionSettings, total=False):
    bias_mat: Annotated[OptionalArray, _array("Added to the score of row from column.")]
    edge_index: Annotated[
        OptionalArray, _array("In place of `bias_mat`: [2, E] sources and destinations.")
    ]


class UploadOptions(TypedDict, total=False):
    on_progress: Progress | None
    if_exists: Annotated[
        IfExists, Option("If the name is in use: replace, reuse or error.", "replace")
    ]
    undirected: Annotated[bool, Option("Each edge also runs back, with the same id.", False)]
    coalesce: Annotated[bool, Option("Keep only the first of parallel edges.", False)]
    reverse_of: Annotated[
        ByType[EdgeType | None] | None,
        Option("The type that each holds backwards.", {}, dict[str, str | None], inputs.reverses),
    ]


class ContentOptions(UploadOptions, total=False):
    """`ingest.uploads` converts the columns and keys, since that depends on the edges."""

    num_nodes: Annotated[
        int | Mapping[str, int] | None,
        Option("How many nodes. Default: as data and ids imply.", None, fields.Count),
    ]
    node_data: Annotated[Columns | None, Option("Columns, a row for each node.", {}, ColumnsField)]
    edge_data: Annotated[Columns | None, Option("Columns, a row for each edge.", {}, ColumnsField)]
    keys: Annotated[
        ArrayLike | Mapping[str, ArrayLike] | None,
        Option("Each node's own id: text or an integer.", None, NamesField),
    ]
    member_offsets: Annotated[OptionalArray, _array("Cuts the nodes into members.")]
    member_data: Annotated[Columns | None, Option("Columns of the members.", {}, ColumnsField)]


class TypedOptions(UploadOptions, total=False):
    edges: ByType[ArrayLike | Sequence[ArrayLike]] | None  # In place of `src` and `dst`.
    add_reverse: Annotated[bool, Option("Add a type rev_<relation> for each edge type.", False)]
    foreign_keys: Annotated[
        Sequence[EdgeType],
        _types("Types whose edges are their source's own, which it sees even at its own time."),
    ]


class GraphOptions(ContentOptions, TypedOptions, total=False):
    pass

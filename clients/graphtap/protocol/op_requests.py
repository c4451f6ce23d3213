"""The bodies of the operations whose arrays travel with the request."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.requests import KEYED, PLAIN, Count, Model, Positive, RandomSeed, Reduction

Activation = Literal["none", "relu", "elu", "leakyrelu", "tanh", "sigmoid"]
Chance = Annotated[float, Field(ge=0, lt=1, description="The probability of dropping a value.")]


def _one_or_several(value: Any) -> str:
    is_flat = not isinstance(value, list) or not value or isinstance(value[0], int | float)
    return PLAIN if is_flat else KEYED


OneForEachType = Annotated[
    Annotated[ArrayField, Tag(PLAIN)] | Annotated[list[ArrayField], Tag(KEYED)],
    Discriminator(_one_or_several),
]


class Reindex(Model):
    x: ArrayField
    neighbors: OneForEachType
    count: OneForEachType


class Compact(Model):
    indptr: ArrayField
    indices: ArrayField
    vertices: ArrayField


class Segments(Model):
    values: ArrayField
    sizes: ArrayField


class SegmentReduce(Segments):
    reduce: Reduction
    weights: ArrayField | None = None


class SegmentTopk(Segments):
    k: Positive
    by: int | None = Field(None, description="The column to rank rows by. Default: each apart.")
    descending: bool = True


class SparseSegmentReduce(Model):
    data: ArrayField
    indices: ArrayField
    segment_ids: ArrayField
    reduce: Reduction
    num_segments: Count | None = None


class SparseSegmentShape(Model):
    data_shape: Annotated[list[Count], Field(min_length=1)]
    indices_shape: list[Count]
    segment_ids_shape: list[Count]
    indices: ArrayField | None = None
    segment_ids: ArrayField | None = None
    num_segments: Count | None = None


class MeanAggregate(Model):
    x: ArrayField
    w: ArrayField | None = None
    b: ArrayField | None = None
    activation: Activation = "none"
    dropout: Chance = 0.0
    random_seed: RandomSeed | None = None


class MeanAggregateBackward(MeanAggregate):
    grad_y: ArrayField


class AttentionParameters(Model):
    w: ArrayField
    a_row: ArrayField
    a_col: ArrayField
    b_row: ArrayField | None = None
    b_col: ArrayField | None = None
    b_out: ArrayField | None = None
    w_res: ArrayField | None = None
    b_res: ArrayField | None = None


class AttentionOptions(Model):
    activation: Activation = "elu"
    residual: bool = False
    output_transform: Literal["concat", "sum"] = "concat"
    in_dropout: Chance = 0.0
    coef_dropout: Chance = 0.0
    random_seed: RandomSeed | None = None


class AttentionAggregate(AttentionParameters, AttentionOptions):
    x: ArrayField
    bias_mat: ArrayField | None = Field(None, description="Added to the score of row from column.")
    edge_index: ArrayField | None = Field(None, description="Or [2, E]: sources, destinations.")


class AttentionAggregateBackward(AttentionAggregate):
    grad_y: ArrayField

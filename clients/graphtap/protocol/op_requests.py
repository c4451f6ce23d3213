"""The bodies of the operations whose arrays travel with the request."""

# mypy: disable-error-code="misc"

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from graphtap.protocol import options
from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.declaration import model_of
from graphtap.protocol.fields import KEYED, PLAIN, Count, Model, Positive
from graphtap.protocol.requests import SortedSegments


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
    reduce: options.Reduction
    weights: ArrayField | None = Field(None, description="One for each row of `values`.")


class SegmentTopk(Segments, model_of(options.RankOptions)):
    k: Positive


class SparseSegmentReduce(SortedSegments):
    data: ArrayField


class SparseSegmentShape(Model):
    data_shape: Annotated[list[Count], Field(min_length=1)]
    indices_shape: list[Count]
    segment_ids_shape: list[Count]
    indices: ArrayField | None = Field(None, description="To be checked, if they are known.")
    segment_ids: ArrayField | None = Field(None, description="Makes the shape exact.")
    num_segments: Count | None = Field(None, description="Makes the shape exact.")


class MeanAggregate(model_of(options.MeanOptions)):
    x: ArrayField


class MeanAggregateBackward(MeanAggregate):
    grad_y: ArrayField


AttentionParameters = model_of(options.AttentionParameters)
AttentionOptions = model_of(options.AttentionSettings)


class AttentionAggregate(model_of(options.AttentionOptions)):
    x: ArrayField


class AttentionAggregateBackward(AttentionAggregate):
    grad_y: ArrayField

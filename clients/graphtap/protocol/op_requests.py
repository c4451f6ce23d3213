"""The bodies of the operations whose arrays travel with the request."""

# mypy: disable-error-code="misc, valid-type"

from typing import Annotated, Any

from pydantic import Field

from graphtap.protocol import options
from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.declaration import model_of
from graphtap.protocol.fields import Count, Model, Positive, either
from graphtap.protocol.requests import SortedSegments


def _are_several(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], int | float)


OneForEachType = either(ArrayField, list[ArrayField], _are_several)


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

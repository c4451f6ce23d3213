"""The bodies of the operations whose arrays travel with the request."""

# mypy: disable-error-code="misc, valid-type"

from typing import Annotated, Any

from pydantic import Field

from graphtap.protocol import options
from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.declaration import model_of
from graphtap.protocol.fields import Count, Model, Positive, either
from graphtap.protocol.requests import Reduce, SortedSegments


def _are_several(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], int | float)


OneForEachType = either(ArrayField, list[ArrayField], _are_several)
OutputGradient = Annotated[
    ArrayField, Field(description="The gradient of the output, in its shape.")
]


class Reindex(Model):
    x: ArrayField = Field(description="Distinct node ids, which are numbered first.")
    neighbors: OneForEachType = Field(
        description="The neighbours of `x`, node after node; or an array for each edge type."
    )
    count: OneForEachType = Field(
        description="How many neighbours each of `x` has; or an array for each edge type."
    )


class Compact(Model):
    indptr: ArrayField = Field(description="Where each row of the CSR begins, and the last ends.")
    indices: ArrayField = Field(description="The CSR's columns, as node ids.")
    vertices: ArrayField = Field(description="The node ids, in their new order.")


class Segments(Model):
    values: ArrayField = Field(
        description="The rows, segment after segment. In `broadcast`, one for each."
    )
    sizes: ArrayField = Field(description="How many rows each segment has.")


class SegmentReduce(Segments):
    reduce: Reduce
    weights: ArrayField | None = Field(None, description="One for each row of `values`.")


class SegmentTopk(Segments, model_of(options.RankOptions)):
    k: Positive = Field(description="How many to keep of each segment.")


class SparseSegmentReduce(SortedSegments):
    data: ArrayField = Field(description="The table that `indices` picks rows from.")


class SparseSegmentShape(Model):
    data_shape: list[Count] = Field(min_length=1, description="The shape of `data`.")
    indices_shape: list[Count] = Field(description="The shape of `indices`.")
    segment_ids_shape: list[Count] = Field(description="The shape of `segment_ids`.")
    indices: ArrayField | None = Field(None, description="To be checked, if they are known.")
    segment_ids: ArrayField | None = Field(None, description="Makes the shape exact.")
    num_segments: Count | None = Field(None, description="Makes the shape exact.")


class MeanAggregate(model_of(options.MeanOptions)):
    x: ArrayField = Field(description="[N, K, F]: the features of K neighbours of each node.")


class MeanAggregateBackward(MeanAggregate):
    grad_y: OutputGradient


AttentionParameters = model_of(options.AttentionParameters)
AttentionOptions = model_of(options.AttentionSettings)


class AttentionAggregate(model_of(options.AttentionOptions)):
    x: ArrayField = Field(description="The nodes' features, [N, F] or [B, N, F].")


class AttentionAggregateBackward(AttentionAggregate):
    grad_y: OutputGradient

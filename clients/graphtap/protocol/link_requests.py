"""The bodies of the requests for links and walks."""

from typing import Annotated, Literal

from pydantic import Field

from graphtap.protocol.arrays import AnyArray, ArrayField
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.requests import (
    OnEdgeType,
    OnGraph,
    OnNodeType,
    Positive,
    RandomSeed,
    Sampling,
    Timed,
)

Bias = Annotated[float, Field(ge=1e-9, le=1e9)]
Filtered = Annotated[
    bool, Field(description="For evaluation only: negatives also avoid held-out and future edges.")
]


class SampleLinks(Sampling, OnEdgeType):
    edges: ArrayField | None = Field(None, description="The links, as edge ids.")
    src: ArrayField | None = Field(None, description="Or as pairs, with `dst`.")
    dst: ArrayField | None = None
    labels: ArrayField | None = Field(None, description="With negatives, none may be 0.")
    negatives: float = Field(0, ge=0, le=1e9, description="How many for each link.")
    mode: Literal["binary", "triplet"] = "binary"
    hide_targets: bool | None = Field(None, description="False lets the links pass messages.")
    filtered: Filtered = False


def check_labels(labels: AnyArray | None, negatives: float) -> None:
    if labels is None or not negatives or not labels.size:
        return
    if not (has_label := labels.reshape(len(labels), -1).any(1)).all():
        raise InvalidRequest(
            f"labels[{has_label.argmin()}] is 0, which is the label of negatives. If your classes "
            "count from 0, pass labels + 1. If 0 marks negatives of your own, pass negatives=0."
        )


class Negatives(OnEdgeType, Timed):
    sources: ArrayField
    amount: Positive = 1
    filtered: Filtered = False
    random_seed: RandomSeed | None = None


class EdgeEnds(OnEdgeType):
    ids: ArrayField


class SplitEdges(OnEdgeType):
    fractions: list[Annotated[float, Field(ge=0, le=1)]] = Field(min_length=1, max_length=100)
    by: str | None = Field(None, description="An edge column of times.")
    random_seed: RandomSeed | None = None


class View(OnGraph):
    exclude_edges: dict[str, ArrayField] = Field(description="Ids by edge type, or under `edge`.")


class Walking(OnNodeType):
    starts: ArrayField
    length: int = Field(ge=1, le=100_000, description="Steps, so a walk has one node more.")
    metapath: list[str] | None = Field(None, max_length=256, description="Edge types, in turn.")
    p: Bias = 1
    q: Bias = 1
    restart_prob: float = Field(0, ge=0, le=1)
    weight_attr: str | None = None
    random_seed: RandomSeed | None = None


class RandomWalk(Walking):
    return_e_id: bool = False


class TopNeighbors(Walking):
    k: Positive
    length: int = Field(2, ge=1, le=100_000)
    num_walks: Positive = 10

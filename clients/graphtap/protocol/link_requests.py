"""The bodies of the requests for links and walks."""

from typing import Annotated, Literal

from pydantic import Field

from graphtap.protocol.arrays import ArrayField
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


class SampleLinks(Sampling, OnEdgeType):
    edges: ArrayField | None = Field(None, description="The links, as edge ids.")
    src: ArrayField | None = Field(None, description="Or as pairs, with `dst`.")
    dst: ArrayField | None = None
    labels: ArrayField | None = None
    negatives: float = Field(0, ge=0, le=1e9, description="How many for each link.")
    mode: Literal["binary", "triplet"] = "binary"
    hide_targets: bool = True


class Negatives(OnEdgeType, Timed):
    sources: ArrayField
    amount: Positive = 1
    random_seed: RandomSeed | None = None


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

"""The bodies of the requests for links and walks."""

# mypy: disable-error-code="misc"

from typing import Annotated

from pydantic import Field

from graphtap.protocol import options
from graphtap.protocol.arrays import AnyArray, ArrayField
from graphtap.protocol.declaration import model_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.fields import Positive
from graphtap.protocol.requests import EdgeIdArray, OnEdgeType, OnGraph, OnNodeType, Sampling, Timed


class SampleLinks(Sampling, model_of(options.LinkOptions)):
    edges: ArrayField | None = Field(None, description="The links, as edge ids.")
    src: ArrayField | None = Field(None, description="The links as pairs of node ids, with `dst`.")
    dst: ArrayField | None = Field(None, description="The other end of each pair.")

    @property
    def has_many_types(self) -> bool:
        return are_many(self.edge_type)


def are_many(edge_type: object) -> bool:
    """Whether an `edge_type` gives each link a type of its own."""
    return isinstance(edge_type, list) or edge_type == "*"


def check_labels(labels: AnyArray | None, negatives: float) -> None:
    if labels is None or not negatives or not labels.size:
        return
    if not (has_label := labels.reshape(len(labels), -1).any(1)).all():
        raise InvalidRequest(
            f"labels[{has_label.argmin()}] is 0, which is the label of negatives. If your classes "
            "count from 0, pass labels + 1. If 0 marks negatives of your own, pass negatives=0."
        )


class Negatives(OnGraph, Timed, model_of(options.NegativeOptions)):
    sources: ArrayField = Field(description="The node ids to draw negatives for.")
    amount: Positive = Field(1, description="How many for each source.")


class EdgeEnds(OnEdgeType):
    ids: EdgeIdArray


class SplitEdges(OnEdgeType, model_of(options.Seeded)):
    fractions: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        min_length=1, max_length=100, description="Each set's share of the edges."
    )
    by: str | None = Field(None, description="An edge column of times.")


class View(OnGraph):
    """It needs `exclude_edges`, or `before`."""


class Walking(OnNodeType, model_of(options.WalkOptions)):
    starts: ArrayField = Field(description="The node ids to walk from.")
    length: int = Field(ge=1, le=100_000, description="Steps, so a walk has one node more.")


class RandomWalk(Walking):
    return_e_id: bool = Field(False, description="Also give the edges taken; a restart is -1.")


class TopNeighbors(Walking):
    k: Positive = Field(description="How many nodes to give for each start.")
    length: int = Field(2, ge=1, le=100_000, description="The steps of each walk.")
    num_walks: Positive = Field(10, description="How many from each start.")

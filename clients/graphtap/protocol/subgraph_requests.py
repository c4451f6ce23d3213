"""The options and request bodies of the methods that stand in for neighbour sampling."""

# mypy: disable-error-code="misc, valid-type"

from typing import Annotated, Literal

from pydantic import Field

from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.declaration import Option, model_of
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.fields import Count, Positive
from graphtap.protocol.inputs import EdgeType
from graphtap.protocol.options import ColumnOptions
from graphtap.protocol.requests import (
    MAX_HOPS,
    BatchSize,
    OnEdgeType,
    OnNodeType,
    RandomSeeds,
    WithColumns,
)

SaintSampler = Literal["node", "edge", "walk"]
Norm = Literal["sym", "mean", "sum"]
WALK_LENGTH = 2


class SaintOptions(ColumnOptions, total=False):
    walk_length: Annotated[
        int | None,
        Option(
            f"With `walk`: the steps of each. Default: {WALK_LENGTH}.",
            wire=Annotated[int, Field(ge=1, le=100_000)],
        ),
    ]
    coverage: Annotated[
        int,
        Option("About how often each node is drawn to estimate the norms; 0 for none.", 50, Count),
    ]
    edge_type: Annotated[EdgeType | None, Option("The edges, in a typed graph.", None, str)]


class ClusterOptions(ColumnOptions, total=False):
    type: str | None  # Sent as `node_type`.


class Saint(WithColumns, model_of(SaintOptions)):
    by: SaintSampler = Field("walk", description="What is drawn.")
    budget: Positive = Field(description="How many nodes, edges or walks for each subgraph.")
    num_steps: Positive | None = Field(None, description="Give so many batches.")
    random_seed: RandomSeeds = None


def saint_steps(by: str, walk_length: int | None) -> int:
    """From each node that is drawn first."""
    steps = {"node": 0, "edge": 1, "walk": walk_length or WALK_LENGTH}
    if by not in list(steps):
        raise InvalidRequest(f"by must be 'node', 'edge' or 'walk', got {by!r}.")
    if by != "walk" and walk_length is not None:
        raise InvalidRequest(f"walk_length has no meaning with by={by!r}.")
    return steps[by]


class ClusterIds(OnNodeType):
    column: str = Field(description="The node column of cluster ids.")


class Clusters(WithColumns, ClusterIds):
    ids: ArrayField = Field(description="The clusters' ids.")
    batch_size: BatchSize = None


class Propagate(OnEdgeType):
    column: str = Field(max_length=250, description="A node column of numbers.")
    hops: int = Field(ge=1, le=MAX_HOPS, description="How many hops. Each makes a new column.")
    norm: Norm = Field("sym", description="`sym` is GCN's, by the roots of both ends' degrees.")
    self_loops: bool = Field(True, description="Give each node exactly one self-loop.")
    overwrite: bool = Field(False, description="Also replace columns that were not propagated.")


class Ppr(OnEdgeType):
    seeds: ArrayField = Field(description="The node ids to rank from.")
    k: Positive = Field(description="How many nodes for each seed.")
    alpha: float = Field(0.15, gt=0, le=1, description="The chance of a restart at each step.")
    eps: float = Field(1e-4, ge=1e-9, le=1, description="The mass, for each edge, that may stay.")

"""What to sample, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from graphtap_kernels.graph.snapshot import Direction, EdgeType, Graph, by_type, check_column
from graphtap_kernels.runtime.errors import InvalidInput

if TYPE_CHECKING:
    from graphtap_kernels.sampling.frontier import Frontier
    from graphtap_kernels.sampling.hiding import Hidden
    from graphtap_kernels.sampling.temporal import Clock

ALL = -1  # As a fan-out: every neighbour.


@dataclass(frozen=True)
class Plan:
    fanouts: dict[EdgeType, Sequence[int]]  # For every edge type, from the seeds outwards.
    replace: bool = False
    direction: Direction = "in"
    expand: Literal["new", "all"] = "new"
    disjoint: bool = False
    edge_ids: bool = False
    strategy: Literal["uniform", "last", "labor", "induced"] = "uniform"
    weight_attr: str | None = None
    node_weight_attr: str | None = None
    clock: "Clock | None" = None
    hidden: "dict[EdgeType, Hidden]" = field(default_factory=dict)
    max_nodes: int | None = None
    pre_aggregate: bool = False  # The last hop's edges are drawn, but its nodes are not added.
    dtypes: dict[str, np.dtype[Any]] = field(default_factory=dict)  # For float columns, by name.
    max_edges: int = 2**30  # Over all the batches of a call.

    @property
    def hops(self) -> int:
        return len(next(iter(self.fanouts.values())))

    @property
    def kept_hops(self) -> int:
        return self.hops - self.pre_aggregate

    def active(self, frontiers: "Mapping[str, Frontier]") -> list[EdgeType]:
        """The edge types that these frontiers draw from."""
        return [
            edge_type
            for edge_type, fanouts in self.fanouts.items()
            if edge_type.dst in frontiers and fanouts[frontiers[edge_type.dst].hop]
        ]

    def _drawn_from(self, seed_types: list[str]) -> list[EdgeType]:
        """The edge types that some hop could draw from, whatever the seeds."""
        found, reached = [], set(seed_types)
        for hop in range(self.hops):
            active = [t for t, fanouts in self.fanouts.items() if t.dst in reached and fanouts[hop]]
            reached = {t.src for t in active} | (reached if self.expand == "all" else set())
            found += active
        return list(dict.fromkeys(found))

    def check(self, graph: Graph, seed_types: list[str]) -> None:
        given = {
            "replace": self.replace,
            "weights": self.weight_attr is not None or self.node_weight_attr is not None,
            "time_attr": self.clock is not None,
            "disjoint": self.disjoint,
        }
        meaningless = {"labor": list(given), "last": ["replace", "weights"]}.get(self.strategy, [])
        for option in meaningless:
            if given[option]:
                raise InvalidInput(f"strategy={self.strategy!r} has no meaning with {option}.")
        if self.strategy == "last" and not self.clock:
            raise InvalidInput("strategy='last' needs time_attr.")
        if self.clock:
            self.clock.check(graph, self._drawn_from(seed_types))
        is_reached = any(edge_type.dst in seed_types for edge_type in graph.edges)
        if self.hops and not is_reached and self.direction == "in" and self.strategy != "induced":
            raise InvalidInput(
                f"No edge type leads into {' or '.join(seed_types)}, so the seeds can have no "
                "neighbours. Create the graph with add_reverse=True."
            )
        if self.kept_hops < 0:
            raise InvalidInput("pre_aggregate needs at least one hop.")
        for name, kind, types in (
            (self.weight_attr, "edge", graph.edges),
            (self.node_weight_attr, "node", graph.nodes),
        ):
            if name is not None:
                check_column(types, name, kind)
        for edge_type, fanouts in self.fanouts.items():
            if self.direction != "in" and edge_type.src != edge_type.dst and any(fanouts):
                raise InvalidInput(
                    f"direction={self.direction!r} has no meaning for {edge_type}, which joins two "
                    "node types. Give the graph an edge type that runs the other way."
                )


def fanouts_by_type(
    graph: Graph, num_neighbors: Sequence[int] | Mapping[str, Sequence[int]]
) -> dict[EdgeType, Sequence[int]]:
    """Spread one list, or lists by edge type with `*` for the rest, over the edge types."""
    if not isinstance(num_neighbors, Mapping):
        return dict.fromkeys(graph.edges, num_neighbors)
    if len({len(fanouts) for fanouts in num_neighbors.values()}) > 1:
        raise InvalidInput("num_neighbors must give every edge type the same number of hops.")
    named = by_type({n: each for n, each in num_neighbors.items() if n != "*"}, graph.edge_type)
    missing = [str(edge_type) for edge_type in graph.edges if edge_type not in named]
    if missing and "*" not in num_neighbors:
        raise InvalidInput(
            f"num_neighbors leaves out {', '.join(missing)}. Add a '*' entry for the other edge "
            "types; zeros skip them."
        )
    return {each: named[each] if each in named else num_neighbors["*"] for each in graph.edges}

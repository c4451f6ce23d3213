"""What to sample, as data, and the groups of edge types that each hop then draws from."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol.options import DrawOptions, defaults
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES
from graphtap_kernels.graph.schema import EdgeType, Schema, by_type
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling.hiding import Hidden
from graphtap_kernels.sampling.temporal import TimeSpans


class Fanouts(NamedTuple):
    """From the seeds outwards."""

    rest: tuple[int, ...]
    named: frozenset[tuple[EdgeType, tuple[int, ...]]] = frozenset()

    @classmethod
    def of(cls, schema: Schema, given: Sequence[int] | Mapping[str, Sequence[int]]) -> "Fanouts":
        """From one list, or from lists by edge type with `*` for the rest."""
        if not isinstance(given, Mapping):
            return cls(tuple(given))
        lists = {name: tuple(fanouts) for name, fanouts in given.items()}
        return schema.remember(("fan-outs", *lists.items()), cls._by_type, schema, lists)

    @classmethod
    def _by_type(cls, schema: Schema, lists: dict[str, tuple[int, ...]]) -> "Fanouts":
        if len(set(map(len, lists.values()))) > 1:
            raise InvalidInput("num_neighbors must give every edge type the same number of hops.")
        named = by_type({n: each for n, each in lists.items() if n != "*"}, schema.edge_type)
        missing = [str(edge_type) for edge_type in schema.edges if edge_type not in named]
        if missing and "*" not in lists:
            raise InvalidInput(
                f"num_neighbors leaves out {', '.join(missing)}. Add a '*' entry for the other "
                "edge types; zeros skip them."
            )
        return cls(lists.get("*", next(iter(lists.values()))), frozenset(named.items()))


class Group(NamedTuple):
    """Edge types into one node type that a hop draws from in the same way, and so together."""

    node_type: str
    fanout: int
    is_weighted: bool
    is_timed: bool
    are_own_links: bool
    hidden: EdgeType | None  # A type with hidden edges is a group of its own.
    numbers: HostArray
    sources: frozenset[str]
    columns: slice | HostArray  # Picks `numbers` from an axis. A slice is far the quicker.


def _group_of(schema: Schema, traits: tuple[Any, ...], edge_types: list[EdgeType]) -> Group:
    numbers = [schema.edges[t].number for t in edge_types]
    is_run = numbers == list(range(numbers[0], numbers[-1] + 1))
    columns = slice(numbers[0], numbers[-1] + 1) if is_run else np.array(numbers)
    return Group._make([*traits, np.array(numbers), frozenset(t.src for t in edge_types), columns])


@dataclass(slots=True)
class Plan:
    fanouts: Fanouts
    options: DrawOptions = field(default_factory=lambda: defaults(DrawOptions))
    edge_ids: bool = False
    induced: bool = False  # One hop, to nothing but the seeds.
    time: TimeSpans | None = None
    hidden: dict[EdgeType, Hidden] = field(default_factory=dict)
    pre_aggregate: bool = False  # The last hop's edges are drawn, but its nodes are not added.
    dtypes: dict[str, np.dtype[Any]] = field(default_factory=dict)  # For float columns, by name.
    max_edges: int = 2**30  # Over all the batches of a call.

    @property
    def hops(self) -> int:
        return len(self.fanouts.rest)

    @property
    def kept_hops(self) -> int:
        return self.hops - self.pre_aggregate

    def moved(self, move: Callable[[Array], Array]) -> "Plan":
        hidden = {edge_type: each.moved(move) for edge_type, each in self.hidden.items()}
        return replace(self, time=self.time and self.time.moved(move), hidden=hidden)

    def groups(self, graph: Snapshot, seed_types: Sequence[str]) -> list[list[Group]]:
        """For each hop. The plan is checked first."""
        time = self.time and (self.time.column, self.time.static)
        flags = self.induced, self.pre_aggregate, tuple(self.hidden), tuple(seed_types)
        key = "groups", self.fanouts, *self.options.items(), time, flags
        return graph.schema.remember(key, self._group, graph, seed_types)

    def _group(self, graph: Snapshot, seed_types: Sequence[str]) -> list[list[Group]]:
        fanouts = dict.fromkeys(graph.schema.edges, self.fanouts.rest) | dict(self.fanouts.named)
        self._check(graph, seed_types, fanouts)
        by_hop, reached = [], set(seed_types)
        for hop in range(self.hops):
            by_hop.append(
                {t: own[hop] for t, own in fanouts.items() if own[hop] and t.dst in reached}
            )
            kept = reached if self.options["expand"] == "all" else set()
            reached = kept | {t.src for t in by_hop[-1]}
        if self.time:
            self.time.check(graph, {t: None for drawn in by_hop for t in drawn})
        return [self._group_hop(graph, hop, drawn) for hop, drawn in enumerate(by_hop)]

    def _group_hop(self, graph: Snapshot, hop: int, fanouts: dict[EdgeType, int]) -> list[Group]:
        schema, options, alike = graph.schema, self.options, defaultdict(list)
        # Only seeds have a target edge, and only `expand="all"` comes back to them.
        is_seen_again = hop == 0 or options["expand"] == "all"
        for t, fanout in fanouts.items():
            weighted = graph.has(t, options["weight_attr"]) or graph.has(
                t.src, options["node_weight_attr"]
            )
            timed = bool(self.time and self.time.governs(graph, t))
            read: list[Any] = [(t, options["weight_attr"]), (t.src, options["node_weight_attr"])]
            for owner, name in read + [
                (each, self.time and self.time.column) for each in (t, t.src)
            ]:
                if name and graph.has(owner, name):
                    graph.number_column(owner, name)  # A shard has no other kind to look at.
            hidden = t if is_seen_again and t in self.hidden else None
            alike[
                t.dst, fanout, weighted, timed, timed and schema.leads_to_own_links(t), hidden
            ].append(t)
        return [  # A few types are drawn one by one, which is quicker than sorting their rows.
            _group_of(schema, traits, own)
            for traits, types in alike.items()
            for own in ([types] if len(types) > MAX_FEW_TYPES else [[t] for t in types])
        ]

    def _check(
        self, graph: Snapshot, seed_types: Sequence[str], fanouts: dict[EdgeType, tuple[int, ...]]
    ) -> None:
        strategy, direction = self.options["strategy"], self.options["direction"]
        weights = {"edge": self.options["weight_attr"], "node": self.options["node_weight_attr"]}
        given = {
            "replace": self.options["replace"],
            "weights": any(name is not None for name in weights.values()),
            "time_attr": self.time is not None,
            "disjoint": self.options["disjoint"],
        }
        for option in {"labor": list(given), "last": ["replace", "weights"]}.get(strategy, []):
            if given[option]:
                raise InvalidInput(f"strategy={strategy!r} has no meaning with {option}.")
        if strategy == "last" and not self.time:
            raise InvalidInput("strategy='last' needs time_attr.")
        is_reached = any(edge_type.dst in seed_types for edge_type in fanouts)
        if self.hops and not is_reached and direction == "in" and not self.induced:
            raise InvalidInput(
                f"No edge type leads into {' or '.join(seed_types)}, so the seeds can have no "
                "neighbours. Create the graph with add_reverse=True."
            )
        if self.kept_hops < 0:
            raise InvalidInput("pre_aggregate needs at least one hop.")
        for kind, name in weights.items():
            if name is not None:
                graph.holders(name, kind)
        for edge_type, own in fanouts.items():
            if direction != "in" and edge_type.src != edge_type.dst and any(own):
                raise InvalidInput(
                    f"direction={direction!r} has no meaning for {edge_type}, which joins two "
                    "node types. Give the graph an edge type that runs the other way."
                )

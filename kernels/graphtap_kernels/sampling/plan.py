"""What to sample, as data, and the groups of edge types that each hop then draws from."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol.options import DrawOptions, defaults
from graphtap_kernels.graph import reverses
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES
from graphtap_kernels.graph.schema import EdgeType, Schema, by_type
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling.hiding import Hiding
from graphtap_kernels.sampling.node_sets import Among
from graphtap_kernels.sampling.rows import ALL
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
    hidden: frozenset[EdgeType] | None  # Its key in the plan's `hidden`.
    is_shared: bool  # Its fan-out is for all the edges into a node, in whichever groups.
    numbers: HostArray
    sources: frozenset[str]
    columns: slice | HostArray  # Picks `numbers` from an axis. A slice is far the quicker.


def _group_of(schema: Schema, traits: tuple[Any, ...], edge_types: list[EdgeType]) -> Group:
    numbers = [schema.edges[t].number for t in edge_types]
    is_run = numbers == list(range(numbers[0], numbers[-1] + 1))
    columns = slice(numbers[0], numbers[-1] + 1) if is_run else np.array(numbers)
    return Group._make([*traits, np.array(numbers), frozenset(t.src for t in edge_types), columns])


def way_back(graph: Snapshot, edge_type: EdgeType) -> EdgeType | None:
    """The type that an edge is of when it runs back: its reverse, or else its own if it can be."""
    schema = graph.schema
    others = [t for t, via in reverses.family(graph, edge_type).items() if via == edge_type != t]
    found = [t for t in others if schema.origin(t) == schema.origin(edge_type)]
    own = [edge_type] * (edge_type.src == edge_type.dst)
    found += own + others if schema.edges[edge_type].undirected else others + own
    return found[0] if found else None


@dataclass(slots=True)
class Plan:
    fanouts: Fanouts
    options: DrawOptions = field(default_factory=lambda: defaults(DrawOptions))
    edge_ids: bool = False
    induced: bool = False  # One hop, to nothing but the seeds.
    among: Among | None = None  # The loop sets it for the pass that finds induced edges.
    time: TimeSpans | None = None
    hidden: Hiding = field(default_factory=dict)
    pre_aggregate: bool = False  # The last hop's edges are drawn, but its nodes are not added.
    dtypes: dict[str, np.dtype[Any]] = field(default_factory=dict)  # For float columns, by name.
    max_edges: int = 2**30  # Over all the batches of a call.

    @property
    def hops(self) -> int:
        return len(self.fanouts.rest)

    @property
    def kept_hops(self) -> int:
        return self.hops - self.pre_aggregate

    @property
    def induces(self) -> bool:
        return self.induced or self.options["subgraph_type"] == "induced"

    @property
    def grows_trees(self) -> bool:
        return bool(self.time and self.time.follows_edges)

    def moved(self, move: Callable[[Array], Array]) -> "Plan":
        hidden = {edge_types: each.moved(move) for edge_types, each in self.hidden.items()}
        time, among = self.time and self.time.moved(move), self.among and self.among.moved(move)
        return replace(self, time=time, among=among, hidden=hidden)

    def groups(self, graph: Snapshot, seed_types: Sequence[str]) -> list[list[Group]]:
        """For each hop, and last for any induced edges. The plan is checked first."""
        time = self.time and (self.time.clock, self.time.static, self.time.follows_edges)
        flags = self.induced, self.pre_aggregate, self.edge_ids, *self.hidden, tuple(seed_types)
        key = "groups", self.fanouts, *self.options.items(), time, flags
        return graph.schema.remember(key, self._group, graph, seed_types)

    def _group(self, graph: Snapshot, seed_types: Sequence[str]) -> list[list[Group]]:
        fanouts = dict.fromkeys(graph.schema.edges, self.fanouts.rest) | dict(self.fanouts.named)
        self._check(graph, seed_types, fanouts)
        by_hop, reached = [], set(seed_types)
        for hop in range(0 if self.induced else self.hops):
            by_hop.append(
                {t: own[hop] for t, own in fanouts.items() if own[hop] and t.dst in reached}
            )
            kept = reached if self.options["expand"] == "all" else set()
            reached = kept | {t.src for t in by_hop[-1]}
        drawn = {t: None for own in by_hop for t in own}
        inner = self._induced_types(fanouts, {*seed_types, *(t.src for t in drawn)})
        if self.time:
            self.time.check(graph, drawn | inner)
        if self.options["subgraph_type"] == "bidirectional":
            self._check_ways_back(graph, list(drawn))
        # Only seeds have a target edge, and few hops come back to them.
        comes_back = self.options["expand"] == "all" or self.grows_trees
        groups = [self._group_hop(graph, own, comes_back or not h) for h, own in enumerate(by_hop)]
        return groups + [self._group_hop(graph, inner, True, is_induced=True)] * self.induces

    def _induced_types(
        self, fanouts: dict[EdgeType, tuple[int, ...]], reached: set[str]
    ) -> dict[EdgeType, int]:
        """Zeros leave a type out here too, unless there is nothing but zeros."""
        wanted = [t for t, own in fanouts.items() if any(own)]
        if not (wanted or self.induced):
            wanted = [t for t in fanouts if self.options["direction"] == "in" or t.src == t.dst]
        return {t: ALL for t in wanted if self.induces and reached.issuperset(t[::2])}

    def _group_hop(
        self,
        graph: Snapshot,
        fanouts: dict[EdgeType, int],
        has_seeds: bool,
        is_induced: bool = False,
    ) -> list[Group]:
        schema, options, alike = graph.schema, self.options, defaultdict(list)
        shared = self._shared(graph, fanouts) if options["across_types"] else set()
        for t, fanout in fanouts.items():
            weighted = self._weighs(graph, t) and not is_induced
            timed = bool(self.time and self.time.governs(graph, t))
            read: list[Any] = [(t, options["weight_attr"]), (t.src, options["node_weight_attr"])]
            for owner, name in read + [
                (each, self.time and self.time.column) for each in (t, t.src)
            ]:
                if name and graph.has(owner, name):
                    graph.number_column(owner, name)  # A shard has no other kind to look at.
            is_early = bool(timed and self.time and self.time.clock.is_early(graph, t))
            hidden = next((each for each in self.hidden if has_seeds and t in each), None)
            traits = t.dst, fanout, weighted, timed, is_early, hidden, t.dst in shared
            alike[traits, is_induced and t.src].append(t)
        return [  # A few types are drawn one by one, which is quicker than sorting their rows.
            _group_of(schema, traits, own)
            for (traits, _), types in alike.items()
            for own in ([types] if len(types) > MAX_FEW_TYPES else [[t] for t in types])
        ]

    def _weighs(self, graph: Snapshot, edge_type: EdgeType) -> bool:
        on_edges, on_nodes = self.options["weight_attr"], self.options["node_weight_attr"]
        return graph.has(edge_type, on_edges) or graph.has(edge_type.src, on_nodes)

    def _shared(self, graph: Snapshot, fanouts: dict[EdgeType, int]) -> set[str]:
        """The node types where several edge types compete for one fan-out."""
        first: dict[str, EdgeType] = {}
        time, shared = self.time if self.options["strategy"] == "last" else None, set()
        for t, fanout in fanouts.items():
            other, fault = first.setdefault(t.dst, t), None
            if fanout != fanouts[other]:
                fault = f"their fan-outs are {fanouts[other]} and {fanout}"
            elif fanout == ALL or other == t:
                continue
            elif self._weighs(graph, t) != self._weighs(graph, other):
                fault = "only one of them has weights"
            elif time and time.governs(graph, t) != time.governs(graph, other):
                fault = "only one of them has times for strategy='last' to go by"
            if fault:
                raise InvalidInput(
                    f"With across_types, {other} and {t} share a fan-out, but {fault}. A fan-out "
                    "of 0 leaves a type out."
                )
            shared.add(t.dst)
        return shared

    def _check_ways_back(self, graph: Snapshot, drawn: list[EdgeType]) -> None:
        schema, option = graph.schema, "subgraph_type='bidirectional'"
        for edge_type in drawn:
            if not (back := way_back(graph, edge_type)):
                raise InvalidInput(
                    f"{option} has no type for the edges of {edge_type} to run back in. Create "
                    "the graph with add_reverse=True, or give that type a fan-out of 0."
                )
            if self.edge_ids and schema.origin(back) != schema.origin(edge_type):
                raise InvalidInput(
                    f"With {option}, edges of {edge_type} run back in {back}, where they have no "
                    "id or row. Leave out return_e_id and edge_data, or use add_reverse=True."
                )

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
        if (added := self.options["subgraph_type"]) != "directional":
            if self.pre_aggregate:
                raise InvalidInput(f"subgraph_type={added!r} has no last hop for pre_aggregate.")
            if self.grows_trees:
                raise InvalidInput(
                    f"subgraph_type={added!r} has no meaning with time_from='edge': its further "
                    "edges would show a node what came after the edge that led to it."
                )
            hidden = (graph.schema.origin(t) for each in self.hidden for t in each)
            if any(graph.schema.edges[t].foreign_key for t in hidden):
                raise InvalidInput(
                    f"subgraph_type={added!r} cannot hide links that are a foreign key: its "
                    "further edges would show a negative's own key, while a link's is hidden."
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

"""The one hop loop. It samples many batches at once, each as if it were alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of, places_in
from graphtap_kernels.graph.schema import ID_BITS
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Padded, Ragged
from graphtap_kernels.sampling.cap import apply_cap
from graphtap_kernels.sampling.discovery import Draw, in_order
from graphtap_kernels.sampling.frontier import MAX_OWNERS, Frontier, add_owners, open_frontier
from graphtap_kernels.sampling.node_sets import Among
from graphtap_kernels.sampling.picks import Hop
from graphtap_kernels.sampling.plan import Group, Plan
from graphtap_kernels.sampling.rows import EdgeBudget
from graphtap_kernels.sampling.trees import Trees


class Seeds(NamedTuple):
    """One node type's seeds, checked and on the host."""

    ids: HostArray
    offsets: HostArray  # [batches + 1]
    owners: HostArray | None = None  # In disjoint batches; by default each seed is its own.


class Sample:
    """The nodes and edges that a plan reaches from its seeds."""

    def __init__(
        self, graph: Snapshot, plan: Plan, seeds: dict[str, Seeds], random_seeds: HostArray
    ) -> None:
        groups, schema = plan.groups(graph, list(seeds)), graph.schema
        self.graph, self.plan, self.device = graph, plan, graph.device
        self.batches, self.is_disjoint = len(random_seeds), plan.options["disjoint"]
        reserve(64 * self.batches * (plan.hops + 2) * (len(schema.nodes) + len(schema.edges)))
        self._random_seeds = self.device.upload(random_seeds.astype(np.uint64, copy=False))
        self.budget = EdgeBudget(plan.max_edges, plan.max_edges)
        self._key_dtype = np.dtype(np.int64) if self.is_disjoint else schema.id_dtype
        none = Ragged(self.device.empty(0, self._key_dtype), np.zeros(self.batches + 1, np.int64))
        self.keys = dict.fromkeys(schema.nodes, none)
        self._reached: dict[str, Padded] = {}  # `keys`, with the merges that are not yet settled.
        self.draws: list[Draw] = []
        self.outermost: list[Draw] = []  # For pre_aggregate.
        self.truncated = np.zeros(self.batches, bool)
        # before[type][h + 1]: the offsets that cut the nodes before hop h. Row 0 is zeros.
        shape = plan.kept_hops + 2, self.batches + 1
        self.before = {node_type: np.zeros(shape, np.int64) for node_type in schema.nodes}

        self.seed_positions = {t: self.device.empty(len(s.ids), np.int32) for t, s in seeds.items()}
        for node_type, own in seeds.items():
            self._merge(node_type, self._seed_keys(own), self.seed_positions[node_type])
        self._caps, self._trees = self._node_caps(), self._plant() if plan.grows_trees else None
        # Where edges are induced, the hops only choose the nodes.
        drawing = replace(plan, edge_ids=False) if plan.induces else plan
        for hop in range(0 if plan.induced else plan.hops):
            draws = self._pick(drawing, hop, groups[hop])
            if hop >= plan.kept_hops:
                self.outermost = draws
            elif draws:
                self.draws += self._admit(draws)
        if not plan.pre_aggregate:
            self._settle()
            for hop in range(0 if plan.induced else plan.hops, plan.hops + 1):
                self._record_offsets(hop)
        if plan.induces:
            self.draws = self._induce(groups[-1], self._count_owners(seeds))

    def _seed_keys(self, seeds: Seeds) -> Ragged:
        keys = seeds.ids.astype(self._key_dtype, copy=False)
        if self.is_disjoint:
            owners = places_in(seeds.offsets) if seeds.owners is None else seeds.owners
            if owners.max(initial=0) >= MAX_OWNERS:
                raise InvalidInput(f"A disjoint batch has at most {MAX_OWNERS:,} seeds.")
            keys = keys | owners << ID_BITS
        return Ragged(self.device.upload(keys), seeds.offsets)

    def _settle(self) -> None:
        fetched = self.device.fetch([reached.offsets for reached in self._reached.values()])
        for (node_type, reached), offsets in zip(self._reached.items(), fetched, strict=True):
            self.keys[node_type] = reached.settled(offsets)

    def _count_nodes(self) -> HostArray:
        self._settle()
        return np.asarray(sum(keys.sizes for keys in self.keys.values()))

    def _node_caps(self) -> HostArray | None:
        if (cap := self.plan.options["max_nodes"]) is None:
            return None
        if (most := self._count_nodes().max()) > cap:
            raise InvalidInput(f"max_nodes is {cap}, but there are {most} seeds.")
        return np.full(self.batches, cap)

    def _record_offsets(self, hop: int) -> None:
        for node_type in self._reached:
            self.before[node_type][hop + 1] = self.keys[node_type].offsets
        if hop == 0:
            self.seed_keys = dict(self.keys)

    def _merge(self, node_type: str, found: Ragged, positions: Array) -> None:
        bound = None if self.is_disjoint else self.graph.schema.nodes[node_type]
        self._reached[node_type] = self.device.merge(self.keys[node_type], found, bound, positions)

    def _plant(self) -> Trees:
        device, time, limits = self.device, self.plan.time, {}
        assert time
        self._settle()
        for node_type, (keys, offsets) in self.keys.items():
            own = time.of_owners(device, keys, device.upload(offsets), time.ends)
            limits[node_type] = Ragged(own, offsets)
            if node_type in self._reached:
                self._reached[node_type] = Padded(keys, device.upload(offsets))
        return Trees(device, limits)

    def _count_owners(self, seeds: dict[str, Seeds]) -> HostArray:
        """At least one in each batch, which is all that there is unless it is disjoint."""
        counts = np.ones(self.batches, np.int64)
        for _, offsets, owners in seeds.values() if self.is_disjoint else ():
            if owners is None:
                counts = np.maximum(counts, np.diff(offsets))
            else:
                np.maximum.at(counts, np.arange(self.batches).repeat(np.diff(offsets)), owners + 1)
        return counts

    def _induce(self, groups: list[Group], owners: HostArray) -> list[Draw]:
        """Every node is in the frontier, and no neighbour is new."""
        device, frontiers, none = self.device, {}, np.zeros(self.batches + 1, np.int64)
        for node_type in {t for group in groups for t in (group.node_type, *group.sources)}:
            keys, offsets = self.keys[node_type]
            nodes = Padded(keys, device.upload(offsets))
            frontiers[node_type] = open_frontier(device, nodes, none, self._random_seeds, 0)
        keys = {node_type: Padded(own.keys, own.batches) for node_type, own in frontiers.items()}
        among = Among(keys, device.upload(offsets_of(owners)), int(owners.sum()))
        draws = self._draw(replace(self.plan, among=among), groups, frontiers)
        return [Draw(*draw[:3], draw.picks.neighbors, draw.picks.offsets[:-1]) for draw in draws]

    def _draw(self, plan: Plan, groups: list[Group], frontiers: dict[str, Frontier]) -> list[Draw]:
        drawn = self.graph.topology.draw(Hop(self.graph, plan, groups, frontiers, self.budget))
        draws, edges = [], 0
        for group, picks in zip(groups, drawn, strict=True):
            if picks:
                draws.append(Draw(group, frontiers[group.node_type], picks))
                edges += len(picks.neighbors)
        self.budget = self.budget.less(edges)
        return draws

    def _pick(self, plan: Plan, hop: int, groups: list[Group]) -> list[Draw]:
        """The hop's wait for the device. It also tells how many nodes the last hop added."""
        since, frontiers = hop if self.plan.options["expand"] == "new" else 0, {}
        for node_type, reached in self._reached.items():
            skipped = self.before[node_type][since]
            frontiers[node_type] = open_frontier(
                self.device, reached, skipped, self._random_seeds, hop
            )
            if self._trees:
                self._trees.give_limits(node_type, frontiers[node_type])
        if len(frontiers) < len(self.keys):
            groups = [group for group in groups if group.node_type in frontiers]
        draws = self._draw(plan, groups, frontiers)
        for node_type, frontier in frontiers.items():
            reached = self._reached[node_type]
            keys = reached.settled(frontier.offsets + self.before[node_type][since])
            self.keys[node_type], self._reached[node_type] = (
                keys,
                Padded(keys.values, reached.offsets),
            )
        self._record_offsets(hop)
        return draws

    def _admit(self, draws: list[Draw]) -> list[Draw]:
        """One pass of the id map serves all edge types whose neighbours are of one node type."""
        keys_drawn = list(map(self._found, draws))
        found, starts = in_order(self.device, self.graph.schema, draws, keys_drawn)
        positions = rest = self.device.empty(sum(map(len, keys_drawn)), np.int32)
        before = dict(self.keys)
        if self._trees:
            limits = [draw.picks.limits for draw in draws]
            by_type = in_order(self.device, self.graph.schema, draws, limits)[0]
        for node_type, keys in found.items():
            own, rest = rest[: len(keys.values)], rest[len(keys.values) :]
            if self._trees:
                grown = before[node_type], keys, by_type[node_type], own
                self._reached[node_type] = self._trees.grow(node_type, *grown)
            else:
                self._merge(node_type, keys, own)
        draws = [Draw(*draw[:3], positions, own) for draw, own in zip(draws, starts, strict=True)]
        if self._caps is None or not (is_over := self._count_nodes() > self._caps).any():
            return draws
        self.truncated |= is_over
        room, known = (
            self._caps - sum(k.sizes for k in before.values()),
            {t: before[t].sizes for t in found},
        )
        admitted, draws = apply_cap(self.device, self.graph.schema, draws, self.keys, known, room)
        for node_type, keys in admitted.items():
            self.keys[node_type] = keys
            self._reached[node_type] = Padded(keys.values, self.device.upload(keys.offsets))
        return draws

    def _found(self, draw: Draw) -> Array:
        picks = draw.picks
        if not self.is_disjoint:
            return picks.neighbors
        keys = self.device.empty(len(picks.neighbors), np.int64)
        arguments = draw.frontier.keys, picks.places, picks.row_offsets, picks.neighbors, keys
        self.device.launch(add_owners, len(keys), *arguments)
        return keys

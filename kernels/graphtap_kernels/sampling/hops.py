"""The one hop loop. It samples many batches at once, each as if it were alone."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.checks import offsets_of, places_in
from graphtap_kernels.arrays.ragged import Padded, Ragged, interleave
from graphtap_kernels.graph.snapshot import EdgeType, Graph
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling.cap import apply_cap
from graphtap_kernels.sampling.frontier import (
    ID_BITS,
    MOST_OWNERS,
    Frontier,
    add_owners,
    open_frontier,
)
from graphtap_kernels.sampling.picks import pick_edges
from graphtap_kernels.sampling.plan import Plan
from graphtap_kernels.sampling.rows import Picks, Room


class Draw(NamedTuple):
    """The edges of one type that one hop drew."""

    hop: int
    frontier: Frontier
    picks: Picks
    positions: Array  # Each neighbour's position among its batch's nodes.
    starts: HostArray  # [batches]: where each batch's neighbours start in `positions`


class Seeds(NamedTuple):
    """One node type's seeds, checked and on the host."""

    ids: HostArray
    offsets: HostArray  # [batches + 1]
    owners: HostArray | None = None  # In disjoint batches; by default each seed is its own.


class Sample:
    """The nodes and edges that a plan reaches from its seeds."""

    def __init__(
        self, graph: Graph, plan: Plan, seeds: dict[str, Seeds], random_seeds: HostArray
    ) -> None:
        plan.check(graph, list(seeds))
        self.graph, self.plan, self.device = graph, plan, graph.device
        self.batches = len(random_seeds)
        reserve(64 * self.batches * (plan.hops + 2) * (len(graph.nodes) + len(graph.edges)))
        self._random_seeds = self.device.upload(random_seeds.astype(np.uint64, copy=False))
        self._room = Room(plan.max_edges, plan.max_edges)
        self._key_dtype = np.dtype(np.int64) if plan.disjoint else graph.id_dtype
        none = Ragged(self.device.empty(0, self._key_dtype), np.zeros(self.batches + 1, np.int64))
        self.keys = dict.fromkeys(graph.nodes, none)
        self._reached: dict[str, Padded] = {}  # `keys`, with the merges that are not yet settled.
        self.draws: dict[EdgeType, list[Draw]] = {edge_type: [] for edge_type in graph.edges}
        self.outermost: dict[EdgeType, list[tuple[Frontier, Picks]]] = {}  # For pre_aggregate.
        self.truncated = np.zeros(self.batches, bool)
        # totals[type][h + 1]: each batch's nodes before hop h. Row 0 is zeros.
        shape = plan.kept_hops + 2, self.batches
        self.totals = {node_type: np.zeros(shape, np.int64) for node_type in graph.nodes}

        self.seed_positions = {t: self._merge(t, self._seed_keys(s)) for t, s in seeds.items()}
        self._caps = self._node_caps()
        for hop in range(plan.hops):
            drawn = self._pick(hop)
            if hop < plan.kept_hops:
                self._admit(hop, drawn)
            else:
                self.outermost = {edge_type: [each] for edge_type, each in drawn.items()}
        if not plan.pre_aggregate:
            self._settle()
            self._record_totals(plan.hops)

    def _seed_keys(self, seeds: Seeds) -> Ragged:
        keys = seeds.ids.astype(self._key_dtype, copy=False)
        if self.plan.disjoint:
            owners = places_in(seeds.offsets) if seeds.owners is None else seeds.owners
            if owners.max(initial=0) >= MOST_OWNERS:
                raise InvalidInput(f"A disjoint batch has at most {MOST_OWNERS:,} seeds.")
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
        if self.plan.strategy == "induced":
            return self._count_nodes()
        if self.plan.max_nodes is None:
            return None
        if (most := self._count_nodes().max()) > self.plan.max_nodes:
            raise InvalidInput(f"max_nodes is {self.plan.max_nodes}, but there are {most} seeds.")
        return np.full(self.batches, self.plan.max_nodes)

    def _record_totals(self, hop: int) -> None:
        for node_type in self._reached:
            self.totals[node_type][hop + 1] = self.keys[node_type].sizes
        if hop == 0:
            self.seed_keys = dict(self.keys)

    def _merge(self, node_type: str, found: Ragged) -> Array:
        bound = None if self.plan.disjoint else self.graph.nodes[node_type].count
        self._reached[node_type], positions = self.device.merge(self.keys[node_type], found, bound)
        return positions

    def _pick(self, hop: int) -> dict[EdgeType, tuple[Frontier, Picks]]:
        """The hop's one wait for the device. It also tells how many nodes the last hop added."""
        since = hop if self.plan.expand == "new" else 0
        frontiers = {
            t: open_frontier(self.device, reached, self.totals[t][since], self._random_seeds, hop)
            for t, reached in self._reached.items()
        }
        drawn = pick_edges(self.graph, self.plan, frontiers, self._room)
        self._room = self._room.less(sum(len(picks.neighbors) for picks in drawn.values()))
        for node_type, frontier in frontiers.items():
            offsets = frontier.offsets + offsets_of(frontier.first_position)
            self.keys[node_type] = keys = self._reached[node_type].settled(offsets)
            self._reached[node_type] = self._reached[node_type]._replace(values=keys.values)
        self._record_totals(hop)
        return {t: (frontiers[t.dst], picks) for t, picks in drawn.items()}

    def _admit(self, hop: int, drawn: dict[EdgeType, tuple[Frontier, Picks]]) -> None:
        # One pass of the id map serves all edge types that lead to a node type. Under a cap they
        # take turns instead, since it cuts in their order.
        groups: dict[object, list[EdgeType]] = defaultdict(list)
        for edge_type in drawn:
            groups[edge_type.src if self._caps is None else edge_type].append(edge_type)
        for group in groups.values():
            found, starts = interleave(self.device, [self._found(*drawn[each]) for each in group])
            positions = self._merge(group[0].src, found)
            for edge_type, start in zip(group, starts, strict=True):
                draw = Draw(hop, *drawn[edge_type], positions, start)
                self.draws[edge_type].append(self._capped(edge_type.src, draw))

    def _capped(self, node_type: str, draw: Draw) -> Draw:
        if self._caps is None or (excess := self._count_nodes() - self._caps).max() <= 0:
            return draw
        self.truncated |= excess > 0
        keys = self.keys[node_type]
        keys, picks, positions = apply_cap(
            self.device, keys.sizes - excess, keys, draw.picks, draw.positions
        )
        self.keys[node_type] = keys
        self._reached[node_type] = Padded(keys.values, self.device.upload(keys.offsets))
        return Draw(draw.hop, draw.frontier, picks, positions, picks.batch_offsets[:-1])

    def _found(self, frontier: Frontier, picks: Picks) -> Ragged:
        keys = picks.neighbors
        if self.plan.disjoint:
            keys = self.device.empty(len(keys), np.int64)
            arguments = frontier.keys, picks.row_offsets, picks.neighbors, keys
            self.device.launch(add_owners, len(frontier.keys), *arguments)
        return Ragged(keys, picks.batch_offsets)

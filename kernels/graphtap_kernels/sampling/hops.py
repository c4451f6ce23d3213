"""The one hop loop. It samples many batches at once, each as if it were alone."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.portable import Array, HostArray
from graphtap_kernels.ragged import Ragged, interleave
from graphtap_kernels.sampling.frontier import (
    ID_BITS,
    MOST_OWNERS,
    Frontier,
    add_owners,
    open_frontier,
)
from graphtap_kernels.sampling.picks import Picks, pick_edges
from graphtap_kernels.sampling.plan import Plan


class Draw(NamedTuple):
    """The edges of one type that one hop drew."""

    hop: int
    frontier: Frontier
    picks: Picks
    positions: Array  # Each neighbour's position among its batch's nodes.
    starts: HostArray  # [batches]: where each batch's neighbours start in `positions`


class Sample:
    """The nodes and edges reached from `seeds`: checked host ids by node type, cut into batches."""

    def __init__(
        self, graph: Graph, plan: Plan, seeds: dict[str, Ragged], random_seeds: HostArray
    ) -> None:
        plan.check(graph)
        self.graph, self.plan, self.device = graph, plan, graph.device
        self.batches = len(random_seeds)
        self._random_seeds = self.device.upload(random_seeds.astype(np.uint64, copy=False))
        self._room = plan.max_edges
        self._key_dtype = np.dtype(np.int64) if plan.disjoint else graph.id_dtype
        nothing = Ragged(
            self.device.empty(0, self._key_dtype), np.zeros(self.batches + 1, np.int64)
        )
        self.keys = dict.fromkeys(graph.nodes, nothing)
        self.draws: dict[EdgeType, list[Draw]] = {edge_type: [] for edge_type in graph.edges}
        # totals[type][h]: how many nodes each batch had before hop h - 1; row 1 counts the seeds.
        self.totals = {t: np.zeros((plan.hops + 2, self.batches), np.int64) for t in graph.nodes}

        self.seed_positions = {t: self._merge(t, self._seed_keys(ids)) for t, ids in seeds.items()}
        self._record_totals(1)
        self.seed_keys = dict(self.keys)
        for hop in range(plan.hops):
            self._expand(hop)
            self._record_totals(hop + 2)

    def _seed_keys(self, seeds: Ragged) -> Ragged:
        keys = seeds.values.astype(self._key_dtype, copy=False)
        if self.plan.disjoint:
            if seeds.sizes.max() > MOST_OWNERS:
                raise InvalidInput(f"A disjoint batch has at most {MOST_OWNERS:,} seeds.")
            owners = np.arange(len(keys)) - np.repeat(seeds.offsets[:-1], seeds.sizes)
            keys = keys | owners << ID_BITS
        return Ragged(self.device.upload(keys), seeds.offsets)

    def _record_totals(self, row: int) -> None:
        for node_type, keys in self.keys.items():
            self.totals[node_type][row] = keys.sizes

    def _merge(self, node_type: str, found: Ragged) -> Array:
        bound = None if self.plan.disjoint else self.graph.nodes[node_type].count
        self.keys[node_type], positions = self.device.merge(self.keys[node_type], found, bound)
        return positions

    def _expand(self, hop: int) -> None:
        since = hop if self.plan.expand == "new" else 0
        frontiers = {
            t: open_frontier(self.device, keys, self.totals[t][since], self._random_seeds, hop)
            for t, keys in self.keys.items()
            if len(keys.values)
        }
        arrivals: dict[str, dict[EdgeType, Picks]] = defaultdict(dict)
        for edge_type, fanouts in self.plan.fanouts.items():
            frontier = frontiers.get(edge_type.dst)
            if fanouts[hop] and frontier and len(frontier.keys):
                picks = pick_edges(self.graph, self.plan, edge_type, hop, frontier, self._room)
                self._room -= len(picks.neighbors)
                arrivals[edge_type.src][edge_type] = picks

        # One pass of the id map for each node type, however many edge types lead to it.
        for node_type, group in arrivals.items():
            parts = [self._found(frontiers[each.dst], picks) for each, picks in group.items()]
            found, starts = interleave(self.device, parts)
            positions = self._merge(node_type, found)
            for (edge_type, picks), start in zip(group.items(), starts, strict=True):
                draw = Draw(hop, frontiers[edge_type.dst], picks, positions, start)
                self.draws[edge_type].append(draw)

    def _found(self, frontier: Frontier, picks: Picks) -> Ragged:
        keys = picks.neighbors
        if self.plan.disjoint:
            keys = self.device.empty(len(keys), np.int64)
            arguments = frontier.keys, picks.row_offsets, picks.neighbors, keys
            self.device.launch(add_owners, len(frontier.keys), *arguments)
        return Ragged(keys, picks.batch_offsets)

"""Negatives: uniform draws among the pairs of distinct nodes.

A negative avoids its own link, and the edges that its batch can see. To avoid held-out or future
edges would tell a model where they are. Edges with times are events, which repeat, so it avoids
none of those.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.ragged import pieces, places_in
from graphtap_kernels.graph import times
from graphtap_kernels.graph.lookups import edge_ids
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import NEGATIVES, below, branch
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel

# Tries in each round. After the last, so few pairs are free that listing them is quicker.
ROUNDS = range(0, 1), range(1, 4), range(4, 16), range(16, 64)
PAIRS_AT_ONCE = 1 << 16
ANY = -1  # As a source: draw that too.


@kernel
def propose_pairs(
    start: int,
    stop: int,
    random_seeds: Array,
    places: Array,
    limits: Array,
    first_try: int,
    src: Array,
    dst: Array,
) -> None:
    """Ranks below `limits[side, i]`, as [negatives, tries]."""
    for i in range(start + first_row(), stop, row_step()):
        stream = branch(branch(random_seeds[i], NEGATIVES), places[i])
        for turn in range(src.shape[1]):
            src[i, turn] = below(branch(stream, 2 * (first_try + turn)), limits[0, i])
            dst[i, turn] = below(branch(stream, 2 * (first_try + turn) + 1), limits[1, i])


class Births(NamedTuple):
    order: HostArray  # The nodes, from the first to exist to the last.
    keys: HostArray  # When, in that order.


def _by_birth(graph: Snapshot, node_type: str, column: str, as_floats: bool) -> Any:
    births = partial(_births, graph, node_type, column, as_floats)
    return graph.column(node_type, column).index(("births", as_floats), births)


def _births(graph: Snapshot, node_type: str, column: str, as_floats: bool) -> Births:
    nodes = graph.topology.removed(node_type).others(graph.schema.nodes[node_type])
    keys = times.keys(times.of(graph, node_type, column, nodes), as_floats)
    order = np.argsort(keys, kind="stable")
    return Births(nodes[order], keys[order])


class Wanted(NamedTuple):
    """Each array has an item for each negative. `offsets` cuts them into batches."""

    sources: HostArray  # A node, or ANY.
    offsets: HostArray
    links: tuple[HostArray, HostArray] | None = None  # The ends of the link that it goes with.
    time_column: str | None = None
    times: HostArray | None = None
    filtered: bool = False  # Avoid every stored edge, as only an evaluation may.


class _Search:
    """Negative i is drawn from the first `limits[side, i]` nodes of each side's order."""

    def __init__(
        self, graph: Snapshot, edge_type: EdgeType, wanted: Wanted, random_seeds: HostArray
    ) -> None:
        self._topology = graph.topology.whole if wanted.filtered else graph.topology
        self._edge_type, self.sources = edge_type, wanted.sources.astype(np.int64)
        self._seeds = np.repeat(random_seeds.astype(np.uint64), np.diff(wanted.offsets))
        self._places = places_in(wanted.offsets)
        stopping.check()  # With millions of negatives, every few of these arrays take a second.
        self._links = [] if wanted.links is None else [wanted.links]
        if wanted.links is not None and graph.schema.edges[edge_type].undirected:
            self._links.append(wanted.links[::-1])
        self._targets = np.full(len(self.sources), ANY)
        self.orders: list[HostArray | None] = [None, None]
        counts = [[graph.schema.nodes[node_type]] for node_type in edge_type[::2]]
        self.limits = np.repeat(counts, len(self.sources), 1)
        stopping.check()
        self.pairs = np.full((2, len(self.sources)), -1)
        are_events = graph.has(edge_type, wanted.time_column)
        self._avoids_edges = np.full(len(self.sources), not are_events)
        if wanted.time_column is not None and wanted.times is not None:
            self._keep_to_the_past(graph, wanted.time_column, wanted.times)
        self._avoids_edges |= wanted.filtered

    def _keep_to_the_past(self, graph: Snapshot, column: str, seed_times: HostArray) -> None:
        """Nodes with times of their own, and their edges, do not exist before them."""
        as_floats = times.are_floats(graph, column)
        now = times.keys(times.as_stored(graph, column, seed_times), as_floats)
        for side, node_type in enumerate(self._edge_type[::2]):
            if graph.has(node_type, column):
                self.orders[side], born = graph.using(_by_birth, node_type, column, as_floats)
                self.limits[side] = np.searchsorted(born, now)
        # An end that is as new as its link has no history. Drawn nodes do, so a negative keeps it.
        for side, ends in enumerate(self._links[0] if self._links else [self.sources]):
            if self.orders[side] is not None:
                own = times.of(graph, self._edge_type[2 * side], column, ends)
                is_new = (times.keys(own, as_floats) >= now) & ((self.sources == ANY) | (side == 0))
                (self._targets if side else self.sources)[is_new] = ends[is_new]
                self._avoids_edges[is_new] = False

    def _nodes(self, side: int, ranks: HostArray) -> HostArray:
        order = self.orders[side]
        return ranks if order is None else order[ranks]

    def _are_free(self, src: HostArray, dst: HostArray, avoids_edges: Any) -> HostArray:
        stopping.check()
        device, edge_type = self._topology.device, self._edge_type
        free: HostArray = (src != dst) | (edge_type.src != edge_type.dst)
        for node_type, nodes in ((edge_type.src, src), (edge_type.dst, dst)):
            if (removed := self._topology.removed(node_type)).size:
                free &= ~removed.has(nodes)
        if np.any(avoids_edges):
            ends = (device.upload(ids.flatten()) for ids in (src, dst))
            found = device.download(device.compute(edge_ids(self._topology, edge_type, *ends)))
            free &= (found.reshape(src.shape) < 0) | ~avoids_edges
        return free

    def _are_others(self, which: Any, src: Any, dst: HostArray) -> HostArray:
        """Whether pairs differ from the links of the negatives `which`."""
        differ = np.ones(dst.shape, bool)
        for own_src, own_dst in self._links:
            differ &= (src != own_src[which]) | (dst != own_dst[which])
        return differ

    def _may_take(self, which: Any, src: HostArray, dst: HostArray) -> HostArray:
        free = self._are_free(src, dst, self._avoids_edges[which])
        return free & self._are_others(which, src, dst)

    def _ranks(self, which: HostArray, limits: HostArray, tries: range) -> list[HostArray]:
        device = self._topology.device
        ranks = [device.empty((len(which), len(tries)), np.int64) for _ in range(2)]
        arguments = map(device.upload, (self._seeds[which], self._places[which], limits))
        device.launch(propose_pairs, len(which), *arguments, tries.start, *ranks, cost=len(tries))
        return [r.reshape(len(which), -1) for r in device.fetch([r.reshape(-1) for r in ranks])]

    def guess(self, tries: range) -> None:
        """Each negative that is still missing takes the first of these tries that is free."""
        # A target that no source has fitted by the last round is given up.
        targets = np.full_like(self._targets, ANY) if tries == ROUNDS[-1] else self._targets
        for piece in pieces(len(targets), (1 << 20) // len(tries)):
            given = np.stack([self.sources[piece], targets[piece]])
            can_draw = ((given != ANY) | (self.limits[:, piece] > 0)).all(0)
            if not len(left := np.flatnonzero((self.pairs[1, piece] < 0) & can_draw)):
                continue
            which, own = left + piece.start, given[:, left, None]
            ranks = self._ranks(which, self.limits[:, which], tries)
            src, dst = (np.where(own[s] == ANY, self._nodes(s, ranks[s]), own[s]) for s in range(2))
            free = self._may_take(which[:, None], src, dst)
            rows = np.flatnonzero(free.any(1))
            first = rows, free[rows].argmax(1)
            self.pairs[:, which[rows]] = src[first], dst[first]

    def _free_ranks(self, source: int, avoids_edges: np.bool_, limit: int) -> HostArray:
        dst = self._nodes(1, np.arange(limit))
        return np.flatnonzero(self._are_free(np.full(limit, source), dst, avoids_edges))

    def _first_source(self, i: int, turn: int) -> int:
        """The first from rank `turn` on, going round, that has a free pair; else ANY."""
        sources, limit = self.limits[:, i]
        dst, step = self._nodes(1, np.arange(limit)), PAIRS_AT_ONCE // max(limit, 1) + 1
        for begin in range(0, sources if limit else 0, step):
            src = self._nodes(0, (turn + np.arange(begin, min(begin + step, sources))) % sources)
            has_free = self._may_take(i, *np.broadcast_arrays(src[:, None], dst)).any(1)
            if has_free.any():
                return int(src[has_free.argmax()])
        return ANY

    def list_the_rest(self) -> int | None:
        """Draw from lists of the free pairs. Returns a negative that has none, if there is one."""
        left, last_try = np.flatnonzero(self.pairs[1] < 0), range(64, 65)
        if not len(left):
            return None
        stopping.may_take_long()
        free_ranks = lru_cache(8)(partial(self._free_ranks, limit=self.limits[1, left].max()))
        limits = np.array([self.limits[0, left], np.full(len(left), 2**62)])
        turns, chances = (ranks[:, 0].tolist() for ranks in self._ranks(left, limits, last_try))
        for at in np.argsort(self.sources[left], kind="stable"):
            stopping.check()
            i, source = left[at], self.sources[left[at]]
            if source == ANY:
                source = self._first_source(i, turns[at])
            if source == ANY:
                return int(i)
            ranks = free_ranks(source, self._avoids_edges[i])
            free = self._nodes(1, ranks[: np.searchsorted(ranks, self.limits[1, i])])
            if not len(free := free[self._are_others(i, source, free)]):
                return int(i)
            self.pairs[:, i] = source, free[chances[at] * len(free) >> 62]
        return None


def negatives(
    graph: Snapshot, edge_type: EdgeType, wanted: Wanted, random_seeds: HostArray
) -> HostArray:
    """[2, N] pairs."""
    search = _Search(graph, edge_type, wanted, random_seeds)
    for tries in ROUNDS:
        search.guess(tries)
    if (at := search.list_the_rest()) is not None:
        source = search.sources[at]
        whose = "No node has a" if source == ANY else f"Node {source} has no"
        if wanted.times is not None and any(order is not None for order in search.orders):
            raise InvalidInput(
                f"{whose} possible negative among the nodes that exist before "
                f"{wanted.times[at]}. Leave out the links that come so early."
            )
        raise InvalidInput(f"{whose} possible negative: every other node is already linked to.")
    return search.pairs

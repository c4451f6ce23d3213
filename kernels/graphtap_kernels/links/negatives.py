"""Negatives: uniform draws among the pairs of distinct nodes that no edge joins."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from graphtap_kernels import times
from graphtap_kernels.adjacency import in_pieces
from graphtap_kernels.checks import places_in
from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.hashing import NEGATIVES, below, branch
from graphtap_kernels.intrinsics import first_row, row_step
from graphtap_kernels.lookups import edge_ids
from graphtap_kernels.portable import Array, HostArray, kernel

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


def _births(graph: Graph, node_type: str, column: str) -> Births:
    """A node exists from its own time, else from its first timed edge; with neither, always."""
    nodes, as_floats = graph.nodes[node_type], times.are_floats(graph, column)
    timed = [t for t, edges in graph.edges.items() if column in edges.data and node_type in t[::2]]
    if column in nodes.data:
        keys = times.keys(times.of(graph, nodes, column, slice(None)), as_floats)
    else:
        keys = np.full(nodes.count, times.HIGHEST if timed else times.LOWEST)
        for edge_type in timed:
            edges = graph.edges[edge_type]
            for dst, src, ids in in_pieces(graph.device, edges.incoming):
                when = times.keys(times.of(graph, edges, column, ids), as_floats)
                for end_type, ends in zip(edge_type[::2], (src, dst), strict=True):
                    if end_type == node_type:
                        np.minimum.at(keys, ends, when)
    order = np.argsort(keys, kind="stable")
    return Births(order, keys[order])


class _Search:
    """Negative i is drawn from the first `limits[side, i]` nodes of each side's order."""

    def __init__(
        self,
        graph: Graph,
        edge_type: EdgeType,
        sources: HostArray,
        offsets: HostArray,
        random_seeds: HostArray,
    ) -> None:
        self._graph, self._edge_type, self._sources = graph, edge_type, sources
        self._seeds = np.repeat(random_seeds.astype(np.uint64), np.diff(offsets))
        self._places = places_in(offsets)
        self.orders: list[HostArray | None] = [None, None]
        counts = [[graph.nodes[node_type].count] for node_type in edge_type[::2]]
        self.limits = np.repeat(counts, len(sources), 1)
        self.pairs = np.full((2, len(sources)), -1)

    def _nodes(self, side: int, ranks: HostArray) -> HostArray:
        order = self.orders[side]
        return ranks if order is None else order[ranks]

    def _are_free(self, src: HostArray, dst: HostArray) -> HostArray:
        device, edge_type = self._graph.device, self._edge_type
        ends = (device.upload(ids.flatten()) for ids in (src, dst))
        found = device.download(device.compute(edge_ids(self._graph, edge_type, *ends)))
        is_loop = (src == dst) & (edge_type.src == edge_type.dst)
        return np.asarray((found.reshape(src.shape) < 0) & ~is_loop)

    def _ranks(self, which: HostArray, limits: HostArray, tries: range) -> list[HostArray]:
        device = self._graph.device
        ranks = [device.empty((len(which), len(tries)), np.int64) for _ in range(2)]
        arguments = map(device.upload, (self._seeds[which], self._places[which], limits))
        device.launch(propose_pairs, len(which), *arguments, tries.start, *ranks, cost=len(tries))
        return [r.reshape(len(which), -1) for r in device.fetch([r.reshape(-1) for r in ranks])]

    def guess(self, tries: range) -> None:
        """Each negative that is still missing takes the first of these tries that is free."""
        has_source = (self._sources != ANY) | (self.limits[0] > 0)
        which = np.flatnonzero((self.pairs[1] < 0) & has_source & (self.limits[1] > 0))
        if len(which):
            src, dst = self._ranks(which, self.limits[:, which], tries)
            given = self._sources[which, None]
            src, dst = np.where(given == ANY, self._nodes(0, src), given), self._nodes(1, dst)
            free = self._are_free(src, dst)
            rows = np.flatnonzero(free.any(1))
            first = rows, free[rows].argmax(1)
            self.pairs[:, which[rows]] = src[first], dst[first]

    def _free_ranks(self, source: int, limit: int) -> HostArray:
        dst = self._nodes(1, np.arange(limit))
        return np.flatnonzero(self._are_free(np.full(limit, source), dst))

    def _first_source(self, turn: int, sources: int, limit: int) -> int:
        """The first from rank `turn` on, going round, that has a free pair; else ANY."""
        dst, step = self._nodes(1, np.arange(limit)), PAIRS_AT_ONCE // max(limit, 1) + 1
        for begin in range(0, sources if limit else 0, step):
            src = self._nodes(0, (turn + np.arange(begin, min(begin + step, sources))) % sources)
            has_free = self._are_free(*np.broadcast_arrays(src[:, None], dst)).any(1)
            if has_free.any():
                return int(src[has_free.argmax()])
        return ANY

    def list_the_rest(self) -> int | None:
        """Draw from lists of the free pairs. Returns a negative that has none, if there is one."""
        left, last_try = np.flatnonzero(self.pairs[1] < 0), range(64, 65)
        if not len(left):
            return None
        free_ranks = lru_cache(8)(partial(self._free_ranks, limit=self.limits[1, left].max()))
        limits = np.array([self.limits[0, left], np.full(len(left), 2**62)])
        turns, chances = (ranks[:, 0].tolist() for ranks in self._ranks(left, limits, last_try))
        for at in np.argsort(self._sources[left], kind="stable"):
            i, source = left[at], self._sources[left[at]]
            if source == ANY:
                source = self._first_source(turns[at], *self.limits[:, i])
            free = free_ranks(source) if source != ANY else np.empty(0, np.int64)
            if not (count := int(np.searchsorted(free, self.limits[1, i]))):
                return int(i)
            self.pairs[:, i] = source, self._nodes(1, free[chances[at] * count >> 62])
        return None


def negatives(
    graph: Graph,
    edge_type: EdgeType,
    sources: HostArray,
    offsets: HostArray,
    random_seeds: HostArray,
    time_column: str | None = None,
    seed_times: HostArray | None = None,
) -> HostArray:
    """[2, N] pairs, one for each source or ANY. `offsets` cuts them into batches."""
    graph = graph.whole or graph  # A view's hidden edges are still edges.
    search = _Search(graph, edge_type, sources.astype(np.int64), offsets, random_seeds)
    if time_column is not None and seed_times is not None:
        now = times.keys(seed_times, times.are_floats(graph, time_column))
        for side, node_type in enumerate(edge_type[::2]):
            key = "births", node_type, time_column
            order, born = graph.index(key, _births, graph, node_type, time_column)
            search.orders[side], search.limits[side] = order, np.searchsorted(born, now)
    for tries in ROUNDS:
        search.guess(tries)
    if (at := search.list_the_rest()) is not None:
        whose = "No node has a" if sources[at] == ANY else f"Node {sources[at]} has no"
        when = "" if seed_times is None else f" among the nodes that exist before {seed_times[at]}"
        raise InvalidInput(
            f"{whose} possible negative{when}: every other node is already linked to."
        )
    return search.pairs

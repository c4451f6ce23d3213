"""Negatives: draws among the pairs of distinct nodes, uniform or in proportion to their weights.

A negative avoids its own link, and the edges that its batch can see. To avoid held-out or future
edges would tell a model where they are. Edges with times are events, which repeat, so it avoids
none of those.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.ragged import pieces, places_in
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.links.link_types import Ends, Some, by_ends, have_column, traits_of
from graphtap_kernels.links.pools import FRACTIONS, Choice, Pool, birth_keys, by_weight, pool_of
from graphtap_kernels.links.typed_lookups import are_edges
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import NEGATIVES, below, branch
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.temporal import limit_keys

# Tries in each round. After the last, so few pairs are free that listing them is quicker.
ROUNDS = range(0, 1), range(1, 4), range(4, 16), range(16, 64)
PAIRS_AT_ONCE = 1 << 16
ANY = -1  # As a source: draw that too.
CHANCES = 2**62  # A draw from a list is an integer below this.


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
    """Integers below `limits[side, i]`, as [negatives, tries]."""
    for i in range(start + first_row(), stop, row_step()):
        stream = branch(branch(random_seeds[i], NEGATIVES), places[i])
        for turn in range(src.shape[1]):
            src[i, turn] = below(branch(stream, 2 * (first_try + turn)), limits[0, i])
            dst[i, turn] = below(branch(stream, 2 * (first_try + turn) + 1), limits[1, i])


class Streams(NamedTuple):
    """Each negative draws by its batch's random seed and its place in that batch."""

    random_seeds: HostArray
    places: HostArray

    @classmethod
    def of(cls, random_seeds: HostArray, offsets: HostArray) -> "Streams":
        return cls(np.repeat(random_seeds.astype(np.uint64), np.diff(offsets)), places_in(offsets))

    def part(self, which: Some) -> "Streams":
        return Streams(self.random_seeds[which], self.places[which])

    def draws(self, device: Device, bounds: list[HostArray], tries: range) -> list[HostArray]:
        """For each side, [negatives, tries] integers below its `bounds`."""
        shape = len(self.places), len(tries)
        drawn = [device.empty(shape, np.int64) for _ in range(2)]
        arguments = map(device.upload, (*self, np.stack(bounds)))
        device.launch(propose_pairs, shape[0], *arguments, tries.start, *drawn, cost=len(tries))
        return [each.reshape(shape) for each in device.fetch([d.reshape(-1) for d in drawn])]


class Wanted(NamedTuple):
    """Each array has an item for each negative."""

    numbers: HostArray  # Its edge type.
    sources: HostArray  # A node, or ANY.
    links: tuple[HostArray, HostArray] | None = None  # The ends of the link that it goes with.
    time_column: str | None = None
    times: HostArray | None = None
    filtered: bool = False  # Avoid every stored edge, as only an evaluation may.
    choice: Choice = Choice()

    def part(self, which: Some) -> "Wanted":
        return self._replace(
            numbers=self.numbers[which],
            sources=self.sources[which],
            links=self.links and (self.links[0][which], self.links[1][which]),
            times=None if self.times is None else self.times[which],
        )


class Rules:
    """What some negatives may be. Their edge types join the same node types."""

    def __init__(self, graph: Snapshot, ends: Ends, wanted: Wanted) -> None:
        self.graph, self.ends, self.wanted, column = graph, ends, wanted, wanted.time_column
        self.topology: Topology = graph.topology.whole if wanted.filtered else graph.topology
        self.now: HostArray | None = None
        self._moments: list[tuple[str, Any]] = list(graph.time_limits)
        if column is not None and wanted.times is not None:
            self.now = limit_keys(graph, column, wanted.times)
            self._moments.append((column, self.now))
        self.avoids_edges: HostArray = ~have_column(graph, column)[wanted.numbers]
        self.sources = wanted.sources.astype(np.int64)
        self.targets = np.full(len(wanted.sources), ANY)
        # An end that is as new as its link has no history. Drawn nodes do, so a negative keeps it.
        for side, own in enumerate(wanted.links or [wanted.sources]) if self._moments else ():
            is_new = self._are_new(ends[side], own) & ((self.sources == ANY) | (side == 0))
            (self.targets if side else self.sources)[is_new] = own[is_new]
            self.avoids_edges[is_new] = False
        self.avoids_edges |= wanted.filtered

    def _are_new(self, node_type: str, nodes: HostArray) -> HostArray:
        """Nodes with times of their own, and their edges, do not exist before them."""
        found = np.zeros(len(nodes), bool)
        for column, now in self._moments:
            if self.graph.has(node_type, column):
                found |= birth_keys(self.graph, node_type, column, nodes) >= now
        return found

    def pool(self, side: int, exact: bool = False) -> Pool:
        wanted = self.wanted
        return pool_of(self.graph, self.ends[side], wanted.choice, wanted.time_column, exact)

    def none_possible(self, at: int, source: int) -> InvalidInput:
        wanted, (weight_attr, candidates) = self.wanted, self.wanted.choice
        whose = "No node has a" if source == ANY else f"Node {source} has no"
        nodes = "negative_candidates" if candidates else "nodes"
        nodes += "" if weight_attr is None else f" with a positive {weight_attr!r}"
        if wanted.times is not None and any(
            self.graph.has(t, wanted.time_column) for t in self.ends
        ):
            return InvalidInput(
                f"{whose} possible negative among the {nodes} that exist before "
                f"{wanted.times[at]}. Leave out the links that come so early."
            )
        if nodes != "nodes" or self.graph.time_limits:
            nodes += " that exist before the view's time" * bool(self.graph.time_limits)
            return InvalidInput(f"{whose} possible negative among the {nodes}.")
        return InvalidInput(f"{whose} possible negative: every other node is already linked to.")


class _Search:
    """Negative i is drawn from the first `limits[side, i]` nodes of each side's pool."""

    def __init__(self, rules: Rules, streams: Streams) -> None:
        self._rules, self._streams, self._numbers = rules, streams, rules.wanted.numbers
        stopping.check()  # With millions of negatives, every few of these arrays take a second.
        self._links = [links] if (links := rules.wanted.links) else []
        if links and (undirected := traits_of(rules.graph.schema).undirected[self._numbers]).any():
            self._links.append(tuple(np.where(undirected, links[::-1], links)))
        self._pools = [rules.pool(0) if (rules.sources == ANY).any() else Pool(0), rules.pool(1)]
        self._limits = np.stack(
            [each.limits(rules.now, len(self._numbers)) for each in self._pools]
        )
        stopping.check()
        self.pairs = np.full((2, len(self._numbers)), -1)

    def _are_free(self, numbers: Any, src: HostArray, dst: HostArray, avoids: Any) -> HostArray:
        stopping.check()
        graph, topology, ends = self._rules.graph, self._rules.topology, self._rules.ends
        free: HostArray = (src != dst) | (ends[0] != ends[1])
        for node_type, nodes in zip(ends, (src, dst), strict=True):
            if (removed := topology.removed(node_type)).size:
                free &= ~removed.has(nodes)
        if np.any(avoids):
            flat = (np.broadcast_to(each, src.shape).flatten() for each in (numbers, src, dst))
            free &= ~(are_edges(graph.schema, topology, *flat).reshape(src.shape) & avoids)
        return free

    def _are_others(self, which: Any, src: Any, dst: HostArray) -> HostArray:
        """Whether pairs differ from the links of the negatives `which`."""
        differ = np.ones(dst.shape, bool)
        for own_src, own_dst in self._links:
            differ &= (src != own_src[which]) | (dst != own_dst[which])
        return differ

    def _may_take(self, which: Any, src: HostArray, dst: HostArray) -> HostArray:
        free = self._are_free(self._numbers[which], src, dst, self._rules.avoids_edges[which])
        return free & self._are_others(which, src, dst)

    def _proposals(self, which: HostArray, tries: range) -> list[HostArray]:
        """For each side, [negatives, tries] nodes."""
        sides = list(zip(self._pools, self._limits.take(which, 1), strict=True))
        bounds = [pool.bounds(limits) for pool, limits in sides]
        draws = self._streams.part(which).draws(self._rules.graph.device, bounds, tries)
        return [
            pool.at(pool.ranks(own, limits[:, None]))
            for (pool, limits), own in zip(sides, draws, strict=True)
        ]

    def guess(self, tries: range) -> None:
        """Each negative that is still missing takes the first of these tries that is free."""
        # A target that no source has fitted by the last round is given up.
        sources, targets = self._rules.sources, self._rules.targets
        targets = np.full_like(targets, ANY) if tries == ROUNDS[-1] else targets
        for piece in pieces(len(targets), (1 << 20) // len(tries)):
            is_left = self.pairs[1, piece] < 0
            for own, limits in zip((sources, targets), self._limits, strict=True):
                is_left &= (own[piece] != ANY) | (limits[piece] > 0)
            if not len(which := np.flatnonzero(is_left) + piece.start):
                continue
            given = sources[which][:, None], targets[which][:, None]
            src, dst = (
                np.where(own == ANY, drawn, own)
                for own, drawn in zip(given, self._proposals(which, tries), strict=True)
            )
            free = np.flatnonzero(self._may_take(which[:, None], src, dst))
            first = free[np.diff(free // len(tries), prepend=-1) > 0]
            done = which[first // len(tries)]
            self.pairs[0][done], self.pairs[1][done] = src.take(first), dst.take(first)

    def _free_ranks(self, number: int, source: int, avoids: np.bool_, limit: int) -> HostArray:
        dst = self._pools[1].at(np.arange(limit))
        return np.flatnonzero(self._are_free(number, np.full(limit, source), dst, avoids))

    def _first_source(self, i: int, turn: int) -> int:
        """The first from rank `turn` on, going round, that has a free pair; else ANY."""
        sources, limit = self._limits[:, i]
        dst, step = self._pools[1].at(np.arange(limit)), PAIRS_AT_ONCE // max(limit, 1) + 1
        for begin in range(0, sources if limit else 0, step):
            src = self._pools[0].at((turn + np.arange(begin, min(begin + step, sources))) % sources)
            has_free = self._may_take(i, *np.broadcast_arrays(src[:, None], dst)).any(1)
            if has_free.any():
                return int(src[has_free.argmax()])
        return ANY

    def _one_of(self, ranks: HostArray, chance: int) -> int:
        if (weights := self._pools[1].weights) is None:
            return int(ranks[chance * len(ranks) // CHANCES])
        draw = chance * FRACTIONS // CHANCES
        return int(ranks[by_weight(np.cumsum(weights[ranks]), len(ranks), draw)])

    def list_the_rest(self) -> None:
        """Draw from lists of the free pairs."""
        rules, (first, second) = self._rules, self._pools
        left = np.flatnonzero(self.pairs[1] < 0)
        stopping.may_take_long()
        limits = self._limits[:, left]
        free_ranks = lru_cache(8)(partial(self._free_ranks, limit=limits[1].max()))
        bounds = [first.bounds(limits[0]), np.full(len(left), CHANCES)]
        draws = self._streams.part(left).draws(rules.graph.device, bounds, range(64, 65))
        turns, chances = first.ranks(draws[0][:, 0], limits[0]).tolist(), draws[1][:, 0].tolist()
        for at in np.argsort(rules.sources[left], kind="stable"):
            stopping.check()
            i, given = left[at], rules.sources[left[at]]
            source = self._first_source(i, turns[at]) if given == ANY else given
            if source == ANY:
                raise rules.none_possible(i, given)
            ranks = free_ranks(self._numbers[i], source, rules.avoids_edges[i])
            ranks = ranks[: np.searchsorted(ranks, limits[1, at])]
            if not len(ranks := ranks[self._are_others(i, source, second.at(ranks))]):
                raise rules.none_possible(i, given)
            self.pairs[:, i] = source, second.at(np.array(self._one_of(ranks, chances[at])))


def negatives(graph: Snapshot, wanted: Wanted, streams: Streams) -> HostArray:
    """[2, N] pairs."""
    pairs = np.empty((2, len(wanted.sources)), np.int64)
    for ends, which in by_ends(graph.schema, wanted.numbers):
        search = _Search(Rules(graph, ends, wanted.part(which)), streams.part(which))
        for tries in ROUNDS:
            search.guess(tries)
            if search.pairs[1].min() >= 0:
                break
        else:
            search.list_the_rest()
        pairs[:, which] = search.pairs
    return pairs

"""One set of negatives for a whole batch.

The set avoids nothing, or it would lose the popular nodes, which some source of every batch links
to. A mask says which pairs of a source and a member could have been drawn as negatives.
"""

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import offsets_of, places_in
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.links.link_types import Ends
from graphtap_kernels.links.negatives import ANY, Rules, Streams, Wanted
from graphtap_kernels.links.typed_lookups import neighbors_among
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Ragged


class SharedNegatives:
    """`wanted` has an item for each link, and `offsets` cuts those into batches."""

    def __init__(
        self,
        graph: Snapshot,
        ends: Ends,
        wanted: Wanted,
        offsets: HostArray,
        count: int,
        random_seeds: HostArray,
    ) -> None:
        sizes = np.diff(offsets)
        reserve(count * (int(offsets[-1]) + 200 * len(sizes)))
        self._rules, self._offsets = Rules(graph, ends, wanted), offsets
        self._width = graph.schema.nodes[ends[1]]
        self.batches, self.firsts = np.arange(len(sizes)).repeat(sizes), offsets[:-1]
        if (
            wanted.times is not None
            and (wanted.times != wanted.times[self.firsts.repeat(sizes)]).any()
        ):
            raise InvalidInput(
                "shared_negatives needs one seed_time for all of a batch, since a negative seen at "
                "one link's time would show another its future, or too little of its past."
            )
        self.members = self._draw(offsets_of(count * (sizes > 0)), random_seeds)
        self.mask = np.ones((offsets[-1], count), bool)
        links, nodes = self._no_negatives(self.members)
        keys = self._keys(self.members)
        order, sought = np.argsort(keys), self.batches[links] * self._width + nodes
        low, high = (np.searchsorted(keys[order], sought, side) for side in ("left", "right"))
        places = order[low.repeat(high - low) + places_in(offsets_of(high - low))]
        self.mask[links.repeat(high - low), places % count] = False

    def _draw(self, offsets: HostArray, random_seeds: HostArray) -> Ragged:
        rules, links = self._rules, self.firsts.repeat(np.diff(offsets))
        pool = rules.pool(1, exact=True)
        limits = pool.limits(None if rules.now is None else rules.now[links], len(links))
        if not limits.all():
            raise rules.none_possible(links[limits.argmin()], ANY)
        streams, bounds = Streams.of(random_seeds, offsets), [pool.bounds(limits)] * 2
        draws = streams.draws(rules.graph.device, bounds, range(1))[1][:, 0]
        return Ragged(pool.at(pool.ranks(draws, limits)), offsets)

    def _keys(self, sets: Ragged) -> HostArray:
        return np.asarray(np.arange(len(sets.sizes)).repeat(sets.sizes) * self._width + sets.values)

    def _joined(
        self,
        topology: Topology,
        direction: Direction,
        links: HostArray,
        numbers: HostArray,
        sets: Ragged,
    ) -> HostArray:
        """Keys of these links and the members of their sets that their sources have edges with."""
        schema, batches = self._rules.graph.schema, self.batches[links]
        places, nodes = neighbors_among(
            schema, topology, direction, self._rules.sources[links], numbers, sets, batches
        )
        is_member = np.isin(batches[places] * self._width + nodes, self._keys(sets))
        return np.asarray((links[places] * self._width + nodes)[is_member])

    def _no_negatives(self, sets: Ragged) -> tuple[HostArray, HostArray]:
        """Distinct pairs of a link and a node, with all the members that are no negative of it."""
        rules, firsts = self._rules, np.arange(len(self.batches)) * self._width
        links, wanted = np.flatnonzero(rules.avoids_edges), rules.wanted
        keys = [self._joined(rules.topology, "out", links, wanted.numbers[links], sets)]
        keys += [firsts + wanted.links[1]] if wanted.links else []
        keys += [firsts + rules.sources] if rules.ends[0] == rules.ends[1] else []
        return np.divmod(np.unique(np.concatenate(keys)), max(self._width, 1))

    def with_edges(
        self, searches: list[tuple[Direction, HostArray, HostArray]]
    ) -> tuple[HostArray, HostArray]:
        """The negatives, as links and nodes, that have edges with their source to hide.

        Each search has some links, and the edge type to look in for each. The batch's destinations
        count as members, or they alone would keep such edges, and that would give them away.
        """
        rules, members = self._rules, self.members
        assert rules.wanted.links
        keys = np.append(
            self._keys(Ragged(rules.wanted.links[1], self._offsets)), self._keys(members)
        )
        batches, nodes = np.divmod(np.unique(keys), max(self._width, 1))
        sets = Ragged(nodes, np.searchsorted(batches, np.arange(len(self._offsets))))
        found = [self._joined(rules.graph.topology, *search, sets) for search in searches]
        links, nodes = self._no_negatives(sets)
        keys = np.setdiff1d(np.concatenate(found), links * self._width + nodes)
        return np.divmod(keys, max(self._width, 1))

    def pairs(self, links: HostArray) -> tuple[HostArray, HostArray]:
        """The negatives of some links, as links and nodes."""
        at, places = self.places(links)
        return at, self.members.values[places]

    def places(self, links: HostArray) -> tuple[HostArray, HostArray]:
        """Likewise, as links and places in `members`."""
        rows, columns = np.nonzero(self.mask[links])
        return links[rows], self.members.offsets[self.batches[links[rows]]] + columns

"""One set of negatives for a whole batch.

The set avoids nothing, or it would lose the popular nodes, which some source of every batch links
to. A mask says which pairs of a source and a member could have been drawn as negatives.
"""

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import offsets_of, places_in
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.links.key_sets import KeySet
from graphtap_kernels.links.link_types import Ends
from graphtap_kernels.links.negatives import ANY, Rules, Streams, Wanted
from graphtap_kernels.links.typed_lookups import are_edges, neighbors_among
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Ragged

Search = tuple[Direction, HostArray, HostArray]  # In the rows of these links' sources, by type.


class SharedNegatives:
    """`wanted` has an item for each link, and `offsets` cuts those into batches.

    Pairs come as [2, N]: links, and nodes to set against their sources.
    """

    def __init__(
        self,
        graph: Snapshot,
        ends: Ends,
        wanted: Wanted,
        offsets: HostArray,
        count: int,
        random_seeds: HostArray,
    ) -> None:
        sizes, when = np.diff(offsets), wanted.times
        reserve(count * (int(offsets[-1]) + 200 * len(sizes)))
        if when is not None and (when != when[offsets[:-1].repeat(sizes)]).any():
            raise InvalidInput(
                "shared_negatives needs one seed_time for all of a batch, since a negative seen at "
                "one link's time would show another its future, or too little of its past."
            )
        self._rules, self._offsets = Rules(graph, ends, wanted), offsets
        self._batches = np.arange(len(sizes)).repeat(sizes)
        # A key is a number times this, and a node.
        self._width = max(graph.schema.nodes[ends[1]], 1)
        # The nodes that each link's negatives avoid, edges or not.
        self._own_ends = [*(wanted.links or ())[1:], *[wanted.sources] * (ends[0] == ends[1])]
        self.members = self._draw(offsets_of(count * (sizes > 0)), random_seeds)
        self.mask = self._mask(count)

    def _draw(self, offsets: HostArray, random_seeds: HostArray) -> Ragged:
        rules, links = self._rules, self._offsets[:-1].repeat(np.diff(offsets))
        pool = rules.pool(1, exact=True)
        limits = pool.limits(None if rules.now is None else rules.now[links], len(links))
        if not limits.all():
            raise rules.none_possible(links[limits.argmin()], ANY)
        streams, bounds = Streams.of(random_seeds, offsets), [pool.bounds(limits)] * 2
        draws = streams.draws(rules.graph.device, bounds, range(1))[1][:, 0]
        return Ragged(pool.at(pool.ranks(draws, limits)), offsets)

    def _keys(self, sets: Ragged) -> HostArray:
        return np.asarray(np.arange(len(sets.sizes)).repeat(sets.sizes) * self._width + sets.values)

    def _joined(self, topology: Topology, keys: HostArray, *searches: Search) -> HostArray:
        """The distinct pairs that have edges, among the nodes of each batch that `keys` names."""
        rules, keys, found = self._rules, np.unique(keys), []
        owners, nodes = np.divmod(keys, self._width)
        sets = Ragged(nodes, np.searchsorted(owners, np.arange(len(self._offsets))))
        for direction, links, numbers in searches:
            sources, batches = rules.sources[links], self._batches[links]
            places, others = neighbors_among(
                rules.graph.schema, topology, direction, sources, numbers, sets, batches
            )
            own = KeySet(keys).places_in((batches * self._width)[places] + others)
            found.append(links[places[own]] * self._width + others[own])
        return np.stack(np.divmod(np.unique(np.concatenate(found)), self._width))

    def _mask(self, count: int) -> HostArray:
        rules, keys, every = self._rules, self._keys(self.members), np.arange(len(self._batches))
        avoiding = every[rules.avoids_edges]
        edges = self._joined(
            rules.topology, keys, ("out", avoiding, rules.wanted.numbers[avoiding])
        )
        links, nodes = np.hstack([edges, *(np.stack([every, own]) for own in self._own_ends)])
        order, sought = np.argsort(keys), self._batches[links] * self._width + nodes
        low, high = (np.searchsorted(keys[order], sought, side) for side in ("left", "right"))
        reserve(40 * int((high - low).sum()))
        places = order[low.repeat(high - low) + places_in(offsets_of(high - low))]
        mask = np.ones((len(every), count), bool)
        mask[links.repeat(high - low), places % count] = False
        return mask

    def with_edges(self, searches: list[Search]) -> HostArray:
        """The negatives that have edges to hide, as far as these searches find them.

        The batch's destinations count as members, or they alone would keep such edges, and that
        would give them away.
        """
        rules, graph, wanted = self._rules, self._rules.graph, self._rules.wanted
        assert wanted.links
        keys = [self._keys(each) for each in (Ragged(wanted.links[1], self._offsets), self.members)]
        links, nodes = pairs = self._joined(graph.topology, np.concatenate(keys), *searches)
        asked = wanted.numbers[links], rules.sources[links], nodes
        avoided = [are_edges(graph.schema, rules.topology, *asked) & rules.avoids_edges[links]]
        avoided += [nodes == own[links] for own in self._own_ends]
        return pairs[:, ~np.any(avoided, 0)]

    def places(self, links: HostArray) -> tuple[HostArray, HostArray]:
        """All the negatives of some links, as links and places in `members`."""
        rows, columns = np.nonzero(self.mask[links])
        return links[rows], self.members.offsets[self._batches[links[rows]]] + columns

    def pairs(self, links: HostArray) -> HostArray:
        """Likewise, as pairs."""
        links, places = self.places(links)
        return np.stack([links, self.members.values[places]])

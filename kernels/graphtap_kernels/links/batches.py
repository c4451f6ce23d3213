"""Batches of links: their negatives, their seeds, and where those end up."""

from abc import ABC, abstractmethod
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import offsets_of, places_in
from graphtap_kernels.graph import times
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links.concealment import Concealment, Pairs
from graphtap_kernels.links.link_types import have_column, traits_of
from graphtap_kernels.links.negatives import ANY, Streams, Wanted, negatives
from graphtap_kernels.links.pools import Choice
from graphtap_kernels.links.shared import SharedNegatives
from graphtap_kernels.links.targets import Targets, either_way
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.hiding import Hiding
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.temporal import TimeSpans, limit_keys

BYTES_A_NEGATIVE = 200


class NegativePlan(NamedTuple):
    mode: Literal["binary", "triplet"] = "binary"
    amount: float = 0  # For each link,
    shared: int | None = None  # or for each batch.
    filtered: bool = False
    choice: Choice = Choice()


def _join(parts: list[tuple[HostArray, HostArray]]) -> tuple[HostArray, HostArray, list[HostArray]]:
    """Ragged (values, offsets) joined batch by batch, and where each part's values went."""
    offsets = np.sum([cuts for _, cuts in parts], 0)
    if len(offsets) == 2:  # One batch, whose caller may be waiting, needs no interleaving.
        spans = pairwise(accumulate((len(values) for values, _ in parts), initial=0))
        joined = np.concatenate([values for values, _ in parts])
        return joined, offsets, [np.arange(*span) for span in spans]
    joined = np.empty((offsets[-1], *parts[0][0].shape[1:]), parts[0][0].dtype)
    starts, places = offsets[:-1], []
    for values, cuts in parts:
        places.append(places_in(cuts) + np.repeat(starts, np.diff(cuts)))
        stopping.check()
        joined[places[-1]], starts = values, starts + np.diff(cuts)
    return joined, offsets, places


class _Nodes(NamedTuple):
    """One end of the links or of their negatives."""

    side: int  # 0 for sources, 1 for destinations.
    ids: HostArray
    owners: HostArray
    links: HostArray  # One that tells the node's type.
    offsets: HostArray


class LinkBatches(ABC):
    """The seeds are the links' sources, their negatives', and then the destinations likewise."""

    owner_offsets: HostArray  # Cuts the owners of disjoint subgraphs into batches.
    owner_times: HostArray | None

    def __init__(self, graph: Snapshot, targets: Targets, plan: NegativePlan) -> None:
        self._graph, self._targets, self._plan = graph, targets, plan
        self._is_binary = plan.mode == "binary"

    @staticmethod
    def of(
        graph: Snapshot, targets: Targets, plan: NegativePlan, random_seeds: HostArray
    ) -> "LinkBatches":
        kind = _WithSharedNegatives if plan.shared else _WithOwnNegatives
        return kind(graph, either_way(graph, targets, random_seeds), plan, random_seeds)

    def _wanted(self) -> Wanted:
        """One negative for each link, with its source."""
        targets, plan = self._targets, self._plan
        ends, time = (targets.src, targets.dst), (targets.time_column, targets.times)
        return Wanted(targets.numbers, targets.src, ends, *time, plan.filtered, plan.choice)

    def _reserve(self, count: int) -> None:
        labels = self._targets.labels
        reserve(count * (BYTES_A_NEGATIVE + (0 if labels is None else labels[:1].nbytes)))

    def _are_turned(self, src: HostArray, dst: HostArray, links: HostArray) -> HostArray:
        """Undirected pairs keep their order, so a binary negative must take its link's."""
        targets = self._targets
        undirected = traits_of(self._graph.schema).undirected[targets.numbers]
        return np.asarray(undirected[links] & ((src < dst) != (targets.src < targets.dst)[links]))

    def _lay_out(self, owners: HostArray, sources: _Nodes | None, destinations: _Nodes) -> None:
        """Make the seeds, from the links' `owners` and the ends that were drawn."""
        targets, names = self._targets, list(self._graph.schema.nodes)
        self._links = Pairs(targets.src, targets.dst, owners, np.arange(len(owners)))
        src, dst = (
            _Nodes(side, self._links[side], owners, self._links.links, targets.offsets)
            for side in range(2)
        )
        types, parts = traits_of(self._graph.schema).node_types, []
        for side, ids, of, links, offsets in filter(None, (src, sources, dst, destinations)):
            parts.append((np.column_stack([ids, of, types[side][targets.numbers[links]]]), offsets))
        rows, offsets, self._places = _join(parts)
        self._are_of = {t: rows[:, 2] == names.index(t) for t in targets.types.node_types}
        self.seeds = {
            t: Seeds(rows[:, 0][own], offsets_of(own)[offsets], rows[:, 1][own])
            for t, own in self._are_of.items()
        }

    @abstractmethod
    def _negatives_to_hide(self, concealment: Concealment) -> Pairs: ...

    def hidden(
        self, disjoint: bool, direction: Direction = "in", time: TimeSpans | None = None
    ) -> Hiding:
        concealment = Concealment(
            self._graph, self._targets, direction, time.clock if time else None
        )
        return concealment.hidden(self._links, self._negatives_to_hide(concealment), disjoint)

    @abstractmethod
    def _fields(self, *rows: HostArray, with_types: bool) -> dict[str, Any]:
        """From where each part of the seeds is among its batch's nodes."""

    def fields(self, sample: Sample, with_types: bool = False) -> dict[str, Any]:
        found = np.empty(sum(map(len, self._places)), np.int64)
        for node_type, own in self._are_of.items():
            found[own] = sample.device.download(sample.seed_positions[node_type])
        return self._fields(*(found[places] for places in self._places), with_types=with_types)

    def _as_triplets(self, src: HostArray, dst: HostArray, with_types: bool) -> dict[str, Any]:
        targets = self._targets
        fields = {"src_index": src, "dst_pos_index": dst}
        if with_types:
            fields |= {"edge_label_type": targets.numbers, "num_links": np.diff(targets.offsets)}
        return fields | ({} if targets.times is None else {"seed_time": targets.times})

    def _as_pairs(
        self, rows: tuple[HostArray, ...], links: HostArray, extra: HostArray, with_types: bool
    ) -> dict[str, Any]:
        """The negatives go with `links`, and `extra` cuts them into batches."""
        targets, cuts = self._targets, self._targets.offsets
        index = _join(list(zip(rows, [cuts, extra] * 2, strict=True)))[0]
        fields = {"edge_label_index": index, "num_links": np.diff(cuts + extra)}
        fields["num_positives"] = np.diff(cuts)
        if targets.labels is not None or self._plan.amount or self._plan.shared:
            labels = np.ones(cuts[-1], np.float32) if targets.labels is None else targets.labels
            zeros = np.zeros((extra[-1], *labels.shape[1:]), labels.dtype)
            fields["edge_label"] = _join([(labels, cuts), (zeros, extra)])[0]
        of_links = {"time": targets.times, "type": targets.numbers if with_types else None}
        for name, own in of_links.items():
            if own is not None:
                fields[f"edge_label_{name}"] = _join([(own, cuts), (own[links], extra)])[0]
        return fields


class _WithOwnNegatives(LinkBatches):
    """In disjoint batches a link is one owner, and so is a positive with its triplet negatives."""

    def __init__(
        self, graph: Snapshot, targets: Targets, plan: NegativePlan, random_seeds: HostArray
    ) -> None:
        super().__init__(graph, targets, plan)
        cuts, sizes = targets.offsets, np.diff(targets.offsets)
        counts = np.ceil(np.round(sizes * plan.amount, 6)).astype(np.int64)
        self._extra = extra = offsets_of(counts)
        self._reserve(int(extra[-1]))
        turn = places_in(extra)
        own = turn % sizes.repeat(counts) if self._is_binary else turn // max(int(plan.amount), 1)
        stopping.check()
        links = own + cuts[:-1].repeat(counts)  # The positive that each negative goes with.
        src, dst = self._draw(links, Streams.of(random_seeds, extra))

        stopping.check()
        self.owner_offsets, self.owner_times = cuts, targets.times
        if self._is_binary:
            self.owner_offsets, own = cuts + extra, turn + sizes.repeat(counts)
            if targets.times is not None:
                self.owner_times = _join([(targets.times, cuts), (targets.times[links], extra)])[0]
        self._negatives = Pairs(src, dst, own, links)
        sources = _Nodes(0, src, own, links, extra) if self._is_binary else None
        self._lay_out(places_in(cuts), sources, _Nodes(1, dst, own, links, extra))

    def _draw(self, links: HostArray, streams: Streams) -> HostArray:
        if not len(links):
            return np.empty((2, 0), np.int64)
        wanted = self._wanted().part(links)
        stopping.check()
        if not self._is_binary:
            return negatives(self._graph, wanted, streams)
        pairs = negatives(self._graph, wanted._replace(sources=np.full(len(links), ANY)), streams)
        return np.where(self._are_turned(pairs[0], pairs[1], links), pairs[::-1], pairs)

    def _negatives_to_hide(self, concealment: Concealment) -> Pairs:
        return self._negatives

    def _fields(self, *rows: HostArray, with_types: bool) -> dict[str, Any]:
        if self._is_binary:
            return self._as_pairs(rows, self._negatives.links, self._extra, with_types)
        (src, dst, others), amount = rows, int(self._plan.amount)
        others = others if amount == 1 else others.reshape(len(src), amount)
        return self._as_triplets(src, dst, with_types) | {"dst_neg_index": others}


class _WithSharedNegatives(LinkBatches):
    """Each batch is one subgraph, at one moment, and so has one owner."""

    def __init__(
        self, graph: Snapshot, targets: Targets, plan: NegativePlan, random_seeds: HostArray
    ) -> None:
        super().__init__(graph, targets, plan)
        (ends,), cuts, count = targets.types.ends, targets.offsets, plan.shared or 0
        self._reserve(int(cuts[-1]) * count * self._is_binary)
        self._shared = SharedNegatives(graph, ends, self._wanted(), cuts, count, random_seeds)
        has_links, members = np.diff(cuts) > 0, self._shared.members
        self.owner_offsets = offsets_of(has_links)
        self.owner_times = None if targets.times is None else targets.times[cuts[:-1][has_links]]
        links = cuts[:-1].repeat(members.sizes)
        drawn = _Nodes(1, members.values, np.zeros_like(links), links, members.offsets)
        self._lay_out(np.zeros(cuts[-1], np.int64), None, drawn)

    def _at_one_moment(self) -> Targets:
        """One subgraph can hide the edges of only one moment, which must then be its own."""
        graph, targets = self._graph, self._targets
        column, own = targets.time_column, targets.own_times
        if column is None or own is None or targets.times is None:
            return targets
        limits = limit_keys(graph, column, targets.times)
        is_past = times.keys(own, times.are_floats(graph, column)) < limits
        if (is_past := is_past & have_column(graph, column)[targets.numbers]).any():
            raise InvalidInput(
                f"A link happened at {own[is_past.argmax()]}, before its seed_time. With "
                "shared_negatives, give a seed_time that is no later than any link of its batch."
            )
        return targets._replace(own_times=None)

    def hidden(
        self, disjoint: bool, direction: Direction = "in", time: TimeSpans | None = None
    ) -> Hiding:
        self._targets = self._at_one_moment()
        return super().hidden(disjoint, direction, time)

    def _negatives_to_hide(self, concealment: Concealment) -> Pairs:
        links, nodes = concealment.among(self._shared)
        return Pairs(self._targets.src[links], nodes, np.zeros_like(links), links)

    def _fields(self, *rows: HostArray, with_types: bool) -> dict[str, Any]:
        (src, dst, members), shared = rows, self._shared
        if self._is_binary:
            links, places = shared.places(self._links.links)
            extra = np.searchsorted(links, self._targets.offsets)
            pairs, targets = np.stack([src[links], members[places]]), self._targets
            if not targets.are_edges:  # Edges come either way round.
                turned = self._are_turned(targets.src[links], shared.members.values[places], links)
                pairs = np.where(turned, pairs[::-1], pairs)
            return self._as_pairs((src, pairs[0], dst, pairs[1]), links, extra, with_types)
        fields = {"shared_neg_index": members, "num_shared": shared.members.sizes}
        return self._as_triplets(src, dst, with_types) | fields | {"shared_neg_mask": shared.mask}

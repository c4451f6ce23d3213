"""Batches of links: their negatives, their seeds, what to hide, and where they end up."""

from typing import Any, Literal, NamedTuple

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.ragged import offsets_of, places_in
from graphtap_kernels.graph import reverses
from graphtap_kernels.graph.schema import ID_BITS, EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.times import as_stored
from graphtap_kernels.links.negatives import ANY, Wanted, negatives
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.hashing import ENDS, below, branch
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.hiding import Hidden
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.temporal import TimeSpans, keys_of


class Targets(NamedTuple):
    """The positive links, checked and on the host."""

    edge_type: EdgeType
    src: HostArray
    dst: HostArray
    offsets: HostArray
    are_edges: bool = False  # Given by id, and not as pairs.
    labels: HostArray | None = None
    time_column: str | None = None
    times: HostArray | None = None  # What each sees up to.
    own_times: HostArray | None = None  # Its edge's time, where it sees up to another.


@kernel
def toss_coins(start: int, stop: int, random_seeds: Array, places: Array, heads: Array) -> None:
    for i in range(start + first_row(), stop, row_step()):
        heads[i] = below(branch(branch(random_seeds[i], ENDS), places[i]), 2)


def either_way(device: Device, targets: Targets, random_seeds: HostArray) -> Targets:
    """An undirected edge has no first end, and a fixed order would tell it from a negative."""
    seeds = np.repeat(random_seeds.astype(np.uint64), np.diff(targets.offsets))
    heads, places = device.empty(len(seeds), np.int8), places_in(targets.offsets)
    device.launch(toss_coins, len(seeds), device.upload(seeds), device.upload(places), heads)
    ends = np.stack([targets.src, targets.dst])
    src, dst = np.where(device.download(heads), ends[::-1], ends)
    return targets._replace(src=src, dst=dst)


def _join(parts: list[tuple[HostArray, HostArray]]) -> tuple[HostArray, HostArray, list[HostArray]]:
    """Ragged (values, offsets) joined batch by batch, and where each part's values went."""
    offsets = np.sum([cuts for _, cuts in parts], 0)
    joined = np.empty((offsets[-1], *parts[0][0].shape[1:]), parts[0][0].dtype)
    starts, places = offsets[:-1], []
    for values, cuts in parts:
        places.append(places_in(cuts) + np.repeat(starts, np.diff(cuts)))
        stopping.check()
        joined[places[-1]], starts = values, starts + np.diff(cuts)
    return joined, offsets, places


class _Pairs(NamedTuple):
    src: HostArray
    dst: HostArray
    owners: HostArray
    offsets: HostArray
    links: HostArray  # The link that each is, or goes with.

    def backwards(self) -> "_Pairs":
        return self._replace(src=self.dst, dst=self.src)


class LinkBatches:
    """In disjoint batches a link is one owner, and so is a positive with its triplet negatives."""

    def __init__(
        self,
        graph: Snapshot,
        targets: Targets,
        mode: Literal["binary", "triplet"],
        amount: float,
        random_seeds: HostArray,
        filtered: bool = False,
    ) -> None:
        undirected = graph.schema.edges[targets.edge_type].undirected
        if undirected and targets.are_edges:
            targets = either_way(graph.device, targets, random_seeds)
        self._graph, self._targets = graph, targets
        self._binary, self._amount = mode == "binary", amount
        cuts, sizes = targets.offsets, np.diff(targets.offsets)
        counts = np.ceil(np.round(sizes * amount, 6)).astype(np.int64)
        self._extra = extra = offsets_of(counts)
        reserve(
            int(extra[-1]) * (200 + (0 if targets.labels is None else targets.labels[:1].nbytes))
        )
        turn = places_in(extra)
        own = turn % sizes.repeat(counts) if self._binary else turn // max(int(amount), 1)
        stopping.check()
        positive = own + cuts[:-1].repeat(counts)  # The positive that each negative goes with.
        times = None if targets.times is None else targets.times[positive]
        pairs = np.empty((2, 0), np.int64)
        if len(positive):
            stopping.check()
            links = targets.src[positive], targets.dst[positive]
            sources = np.full(len(positive), ANY) if self._binary else links[0]
            wanted = Wanted(sources, extra, links, targets.time_column, times, filtered)
            pairs = negatives(graph, targets.edge_type, wanted, random_seeds)
            if undirected and self._binary:  # Pairs keep their order, so a negative takes it too.
                pairs = np.where((pairs[0] < pairs[1]) == (links[0] < links[1]), pairs, pairs[::-1])

        # Each end is a row of (id, owner): sources, then destinations.
        stopping.check()
        owners = places_in(cuts)
        self.owner_offsets, self.owner_times = cuts, targets.times
        if self._binary:
            self.owner_offsets, own = cuts + extra, turn + sizes.repeat(counts)
            if targets.times is not None and times is not None:
                self.owner_times = _join([(targets.times, cuts), (times, extra)])[0]
        self._links = _Pairs(targets.src, targets.dst, owners, cuts, np.arange(cuts[-1]))
        self._negatives = _Pairs(pairs[0], pairs[1], own, extra, positive)
        ends = [(0, targets.src, owners, cuts), (0, pairs[0], own, extra)]
        ends += [(2, targets.dst, owners, cuts), (2, pairs[1], own, extra)]
        self._ends = [end for number, end in enumerate(ends) if self._binary or number != 1]
        self.seeds: dict[str, Seeds] = {}
        self._places: dict[str, list[HostArray]] = {}
        for node_type in dict.fromkeys(targets.edge_type[::2]):
            parts = [
                (np.column_stack([ids, of]).astype(np.int64), offsets)
                for side, ids, of, offsets in self._ends
                if targets.edge_type[side] == node_type
            ]
            stopping.check()
            rows, offsets, self._places[node_type] = _join(parts)
            self.seeds[node_type] = Seeds(rows[:, 0], offsets, rows[:, 1])

    def _pairs_in(self, edge_type: EdgeType, direction: Direction) -> list[_Pairs]:
        """The links and negatives as that type would hold them, in every way that it could."""
        graph, kind = self._graph, self._targets.edge_type
        origin = graph.schema.origin(edge_type)
        # Without times a negative is known to be no edge, and its row need not be searched.
        is_known = self._targets.time_column is None and origin == graph.schema.origin(kind)
        if kind in (edge_type, origin) and graph.schema.leads_to_own_links(edge_type):
            # A positive's row loses its only link, so a negative's row must lose its own.
            rows = [
                each if kind == edge_type else each.backwards()
                for each in (self._links, self._negatives)
            ]
            return [each._replace(src=np.full(len(each.src), -1)) for each in rows]
        found = []
        for backwards, row_type in ((False, kind.dst), (True, kind.src)):
            is_checked = direction == "in" and backwards == (edge_type != kind)
            is_absent = is_known and (graph.schema.edges[kind].undirected or is_checked)
            if edge_type.dst == row_type:
                own = [self._links] if is_absent else [self._links, self._negatives]
                found += [each.backwards() if backwards else each for each in own]
        return found

    def hidden(
        self, disjoint: bool, direction: Direction = "in", time: TimeSpans | None = None
    ) -> dict[EdgeType, Hidden]:
        """The edges between the ends of each link and each negative, in its type and its reverses.

        Where edges have times, those of other moments than the link's are its history, and stay.
        """
        graph, targets, result = self._graph, self._targets, {}
        reverses.check_settled(graph, targets.edge_type)
        batches = np.arange(len(targets.offsets) - 1)
        for edge_type in reverses.family(graph, targets.edge_type):
            by_time = all(graph.has(t, targets.time_column) for t in (edge_type, targets.edge_type))
            moments = targets.own_times
            if moments is None and time and time.shows_ties(graph, edge_type):
                assert targets.times is not None
                moments = as_stored(graph, time.column, targets.times)
            if by_time and moments is None:
                continue  # At its own time a link is not yet visible.
            found = self._pairs_in(edge_type, direction)
            batch = np.concatenate([batches.repeat(np.diff(each.offsets)) for each in found])
            keys = np.concatenate(
                [(each.owners << ID_BITS) * disjoint | each.dst for each in found]
            )
            others, times = np.concatenate([each.src for each in found], dtype=np.int64), None
            if by_time and time and moments is not None:
                own = np.concatenate([moments[each.links] for each in found])
                times = keys_of(graph, time.clock, edge_type, own, others)
            result[edge_type] = Hidden.of(graph.device, len(batches), batch, keys, others, times)
        return result

    def fields(self, sample: Sample) -> dict[str, Any]:
        targets, cuts, extra = self._targets, self._targets.offsets, self._extra
        found = {
            t: sample.device.download(p).astype(np.int64) for t, p in sample.seed_positions.items()
        }
        places = {node_type: iter(each) for node_type, each in self._places.items()}
        types = [targets.edge_type[side] for side, *_ in self._ends]
        rows = [found[node_type][next(places[node_type])] for node_type in types]
        if not self._binary:
            negative = (
                rows[2] if self._amount == 1 else rows[2].reshape(len(rows[0]), int(self._amount))
            )
            fields = {"src_index": rows[0], "dst_pos_index": rows[1], "dst_neg_index": negative}
            return fields | ({} if targets.times is None else {"seed_time": targets.times})
        index = _join(list(zip(rows, [cuts, extra] * 2, strict=True)))[0]
        fields = {"edge_label_index": index, "num_links": np.diff(self.owner_offsets)}
        fields["num_positives"] = np.diff(cuts)
        if targets.labels is not None or self._amount:
            labels = np.ones(cuts[-1], np.float32) if targets.labels is None else targets.labels
            zeros = np.zeros((extra[-1], *labels.shape[1:]), labels.dtype)
            fields["edge_label"] = _join([(labels, cuts), (zeros, extra)])[0]
        return fields | ({} if self.owner_times is None else {"edge_label_time": self.owner_times})

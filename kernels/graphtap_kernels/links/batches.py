"""Batches of links: their negatives, their seeds, what to hide, and where they end up."""

from typing import Any, Literal, NamedTuple

import numpy as np

from graphtap_kernels.allowance import reserve
from graphtap_kernels.checks import offsets_of, places_in
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.links.negatives import ANY, negatives
from graphtap_kernels.links.splits import reverses
from graphtap_kernels.portable import HostArray
from graphtap_kernels.sampling.frontier import ID_BITS
from graphtap_kernels.sampling.hiding import Hidden
from graphtap_kernels.sampling.hops import Sample, Seeds


class Targets(NamedTuple):
    """The positive links, checked and on the host."""

    edge_type: EdgeType
    src: HostArray
    dst: HostArray
    offsets: HostArray
    edge_ids: HostArray | None
    labels: HostArray | None
    time_column: str | None
    times: HostArray | None


def _join(parts: list[tuple[HostArray, HostArray]]) -> tuple[HostArray, HostArray, list[HostArray]]:
    """Ragged (values, offsets) joined batch by batch, and where each part's values went."""
    offsets = np.sum([cuts for _, cuts in parts], 0)
    joined = np.empty((offsets[-1], *parts[0][0].shape[1:]), parts[0][0].dtype)
    starts, places = offsets[:-1], []
    for values, cuts in parts:
        places.append(places_in(cuts) + np.repeat(starts, np.diff(cuts)))
        joined[places[-1]], starts = values, starts + np.diff(cuts)
    return joined, offsets, places


class LinkBatches:
    """In disjoint batches a link is one owner, and so is a positive with its triplet negatives."""

    def __init__(
        self,
        graph: Graph,
        targets: Targets,
        mode: Literal["binary", "triplet"],
        amount: float,
        random_seeds: HostArray,
    ) -> None:
        self._graph, self._targets, self._binary, self._amount = (
            graph,
            targets,
            mode == "binary",
            amount,
        )
        cuts, sizes = targets.offsets, np.diff(targets.offsets)
        counts = np.ceil(np.round(sizes * amount, 6)).astype(np.int64)
        self._extra = extra = offsets_of(counts)
        reserve(
            int(extra[-1]) * (200 + (0 if targets.labels is None else targets.labels[:1].nbytes))
        )
        turn = places_in(extra)
        own = turn % sizes.repeat(counts) if self._binary else turn // max(int(amount), 1)
        positive = own + cuts[:-1].repeat(counts)  # The positive that each negative goes with.
        times = None if targets.times is None else targets.times[positive]
        pairs = np.empty((2, 0), np.int64)
        if len(positive):
            sources = np.full(len(positive), ANY) if self._binary else targets.src[positive]
            pairs = negatives(
                graph, targets.edge_type, sources, extra, random_seeds, targets.time_column, times
            )

        # Each end is a row of (id, owner): sources, then destinations.
        owners = places_in(cuts)
        self.owner_offsets, self.owner_times = cuts, targets.times
        if self._binary:
            self.owner_offsets, own = cuts + extra, turn + sizes.repeat(counts)
            if targets.times is not None and times is not None:
                self.owner_times = _join([(targets.times, cuts), (times, extra)])[0]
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
            rows, offsets, self._places[node_type] = _join(parts)
            self.seeds[node_type] = Seeds(rows[:, 0], offsets, rows[:, 1])

    def hidden(self, disjoint: bool) -> dict[EdgeType, Hidden]:
        """Every edge between a target's ends, both ways. Where edges have times, the others are
        history, so only the target itself is hidden.
        """
        graph, targets, kind = self._graph, self._targets, self._targets.edge_type
        by_id = targets.time_column in graph.edges[kind].data
        batches = len(targets.offsets) - 1
        batch = np.arange(batches).repeat(np.diff(targets.offsets))
        owners = (places_in(targets.offsets) << ID_BITS) * disjoint
        result = {}
        for edge_type in [kind, *reverses(graph, kind)]:
            shares_ids = (
                edge_type == kind
                or kind == graph.edges[edge_type].reverse_of
                or edge_type == graph.edges[kind].reverse_of
            )
            if by_id and (targets.edge_ids is None or not shares_ids):
                continue
            ways = [(targets.dst, targets.src)] * (edge_type.dst == kind.dst)
            ways += [(targets.src, targets.dst)] * (edge_type.dst == kind.src)
            keys = np.concatenate([owners | nodes for nodes, _ in ways])
            others: list[Any] = [targets.edge_ids if by_id else other for _, other in ways]
            pairs = keys, np.concatenate(others, dtype=np.int64)
            result[edge_type] = Hidden.of(
                graph.device, batches, np.tile(batch, len(ways)), *pairs, by_id
            )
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
        if targets.labels is not None or self._amount:
            labels = np.ones(cuts[-1], np.float32) if targets.labels is None else targets.labels
            zeros = np.zeros((extra[-1], *labels.shape[1:]), labels.dtype)
            fields["edge_label"] = _join([(labels, cuts), (zeros, extra)])[0]
        return fields | ({} if self.owner_times is None else {"edge_label_time": self.owner_times})

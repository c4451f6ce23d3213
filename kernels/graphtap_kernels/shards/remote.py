"""A topology and columns that are with their shards. The hop loop and the id map stay here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.gather import put
from graphtap_kernels.arrays.ragged import pack
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.changed_columns import ChangedColumn
from graphtap_kernels.graph.columns import Column
from graphtap_kernels.graph.schema import ID_MASK, EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import HeldOut, Result, Topology
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.rows import Picks
from graphtap_kernels.shards.partition import is_shared_out, node_cuts, row_cuts
from graphtap_kernels.shards.shard import ViewMissing, ViewName

Messages = list[tuple[int, tuple[Any, ...]]]  # Each has a shard's number, and arguments.
Send = Callable[[str, Messages], list[Any]]  # Calls a method of `Shard` many times at once.
MAX_REPLY_BYTES = 24 << 20  # A shard's allocator reuses arrays this small; fresh pages are slow.


@dataclass(frozen=True)
class Shards:
    """The way to one version's shards, or to one view's."""

    host: Device
    count: int
    send: Send
    have_changed: bool = False  # Since the graph was stored.
    view: ViewName = None

    def call(self, method: str, messages: Messages) -> list[Any]:
        def attempt(view: ViewName) -> list[Any]:
            return self.send(method, [(shard, (view, *own)) for shard, own in messages])

        replies = attempt(self.view and (self.view[0], None))  # At first by its name alone.
        return attempt(self.view) if any(isinstance(r, ViewMissing) for r in replies) else replies

    def route(self, cuts: HostArray, ids: HostArray) -> dict[int, HostArray]:
        """For each shard that has any of the ids, their rising positions."""
        offsets, order = self.host.group(np.searchsorted(cuts[1:-1], ids, "right"), self.count)
        return {s: own for s, own in enumerate(np.split(order, offsets[1:-1])) if len(own)}

    def by_row(
        self,
        method: str,
        cuts: HostArray,
        inputs: Sequence[HostArray],
        options: tuple[Any, ...],
        shape: tuple[int, ...] = (),
        dtype: Any = np.int64,
    ) -> Pending:
        """A row of `shape` for each input, from the shard that has the id in `inputs[0]`."""

        def fill(out: HostArray) -> None:
            step = max(MAX_REPLY_BYTES // max(out[:1].nbytes, 1), 1)
            places = [
                (shard, own[at : at + step])
                for shard, own in self.route(cuts, inputs[0]).items()
                for at in range(0, len(own), step)
            ]
            messages = [(s, ([each[own] for each in inputs], *options)) for s, own in places]
            for (_, own), rows in zip(places, self.call(method, messages), strict=True):
                put(self.host, rows, own, out)

        return Pending((len(inputs[0]), *shape), np.dtype(dtype), fill)


class RemoteTopology(Topology):
    """What its shards do not answer is read from `mapped`, which also keeps its indexes."""

    def __init__(
        self,
        mapped: Topology,
        shards: Shards,
        cuts: dict[str, HostArray],
        whole: "RemoteTopology | None" = None,
    ) -> None:
        shared = mapped.incoming, mapped.member_offsets, mapped.all_removed
        super().__init__(mapped.device, mapped.nodes, mapped.edges, *shared)
        self.share_indexes(mapped)
        self.uses, self.survey, self.cuts = mapped.uses, mapped.survey, cuts
        self._mapped, self._shards, self._whole = mapped, shards, whole

    @property
    def whole(self) -> Topology:
        return self._whole or self

    def visible_edges(self, edge_type: EdgeType) -> HostArray | None:
        return self._mapped.visible_edges(edge_type)

    def adjacency(self, node_type: str, direction: Direction) -> Adjacency:
        return self._mapped.adjacency(node_type, direction)

    def outgoing(self, edge_type: EdgeType) -> Adjacency:
        return self._mapped.outgoing(edge_type)

    def _view(self, name: str, held_out: HeldOut) -> Topology:
        shards = replace(self._shards, view=(name, held_out))
        return RemoteTopology(self._mapped.without(held_out), shards, self.cuts, self)

    def by_node(
        self,
        ask: Callable[..., Pending],
        node_type: str,
        inputs: Sequence[HostArray],
        *options: Any,
    ) -> Pending:
        return self._shards.by_row("by_node", self.cuts[node_type], inputs, (ask, *options))

    def by_part(self, ask: Callable[[Topology], Result]) -> list[Result]:
        return self._shards.call("by_part", [(s, (ask,)) for s in range(self._shards.count)])

    def ends_of(self, edge_type: EdgeType, ids: HostArray) -> list[HostArray]:
        if self._shards.have_changed:
            return self._mapped.ends_of(edge_type, ids)
        cuts = row_cuts(self.edges[edge_type].size, self._shards.count)
        dtype = self.incoming[edge_type.dst].neighbors.dtype
        pairs = self._shards.by_row("ends", cuts, [ids], (edge_type,), (2,), dtype)
        return list(self.device.compute(pairs).T)

    def draw(self, hop: Any) -> Any:
        """One message to each shard, with its rows of every frontier."""
        _, plan, groups, frontiers, budget = hop
        places: dict[str, dict[int, HostArray]] = {}
        shares: dict[int, dict[str, Frontier]] = {}
        for node_type, frontier in frontiers.items():
            frontier.settle(frontier.batches)
            if any(group.node_type == node_type for group in groups):
                nodes = frontier.keys & ID_MASK
                places[node_type] = self._shards.route(self.cuts[node_type], nodes)
                for shard, own in places[node_type].items():
                    shares.setdefault(shard, {})[node_type] = frontier.part(own)
        messages = [
            (shard, (plan, [each for each in groups if each.node_type in own], own, budget))
            for shard, own in shares.items()
        ]
        replies = self._shards.call("draw", messages)
        budget.check(sum(len(picks.neighbors) for each in replies for picks in each if picks))
        unread, drawn = dict(zip(shares, map(iter, replies), strict=True)), []
        for group in groups:
            owners = places[group.node_type].items()
            found = [(own, picks) for shard, own in owners if (picks := next(unread[shard]))]
            drawn.append(_join(self.device, frontiers[group.node_type], found) if found else None)
        return drawn


def _join(host: Device, frontier: Frontier, shares: list[tuple[HostArray, Picks]]) -> Picks:
    """Back in the frontier's order."""
    segments, places, rows = frontier.batches, host.or_empty(None), [own for own, _ in shares]
    if len(shares[0][1].places):  # Several types: each row is with one shard, in its segment.
        places = np.concatenate([own[picks.places] for own, picks in shares], dtype=np.int32)
        cuts = [picks.segments for _, picks in shares]
        segment = np.concatenate([np.repeat(np.arange(len(c) - 1), np.diff(c)) for c in cuts])
        order = np.argsort(segment * len(frontier.keys) + places, kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        segments, places = np.sum(cuts, 0), places[order]
        rows = np.split(ranks, np.cumsum([each[-1] for each in cuts[:-1]], dtype=int))
    counts, starts = (host.zeros(int(segments[-1]), np.int64) for _ in range(2))
    before = 0
    for own, (_, picks) in zip(rows, shares, strict=True):
        drawn = np.diff(picks.row_offsets)
        counts[own] += drawn
        starts[own] += (before + picks.row_offsets[:-1]) * (drawn > 0)
        before += len(picks.neighbors)
    offsets = host.prefix_sum(counts)
    by_entry = ((picks.neighbors, picks.edge_ids, picks.limits) for _, picks in shares)
    neighbors, edge_ids, limits = (
        None if pieces[0] is None else pack(host, np.concatenate(pieces), starts, offsets, before)
        for pieces in zip(*by_entry, strict=True)
    )
    return Picks(offsets, offsets[segments], neighbors, edge_ids, segments, places, limits)


class RemoteColumn(Column):
    def __init__(self, mapped: Column, shards: Shards, place: parts.Place) -> None:
        super().__init__(mapped.device, mapped.home, mapped.stored)
        self.share_indexes(mapped)
        self.lineage = mapped.lineage
        self._shards, self._place = shards, place

    def take(self, index: HostArray, dtype: np.dtype[Any]) -> Pending:
        cuts, options = row_cuts(self.shape[0], self._shards.count), (self._place, dtype)
        return self._shards.by_row("take", cuts, [index], options, self.shape[1:], dtype)


def _base_of(part: object) -> Any:
    return part.base if isinstance(part, ChangedColumn) else part


def in_shards(mapped: Snapshot, count: int, send: Send, before: Snapshot | None = None) -> Snapshot:
    """The same graph, from one that is served from its files. It may be a change to `before`."""
    topology, tables = mapped.topology, parts.table_parts(mapped)
    shards = Shards(mapped.device, count, send, have_changed=bool(before))
    known = parts.table_parts(before) if before else {}
    for place, part in tables.items():
        if isinstance(part, Column) and is_shared_out(place):
            earlier = _base_of(known.get(place))
            if not before or (isinstance(earlier, RemoteColumn) and earlier.stored is part.stored):
                remote = RemoteColumn(_base_of(part), shards, place)
                tables[place] = (
                    part.with_base(remote) if isinstance(part, ChangedColumn) else remote
                )
    if before and isinstance(before.topology, RemoteTopology):
        cuts = before.topology.cuts
    else:
        cuts = {t: node_cuts(topology.incoming.get(t), n, count) for t, n in topology.nodes.items()}
    return parts.put_together(mapped.schema, RemoteTopology(topology, shards, cuts), tables)

"""A graph whose edges and rows are with its shards. The hop loop and the id map stay here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import Pending, put
from graphtap_kernels.arrays.ragged import pack
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.columns import FarColumn
from graphtap_kernels.graph.snapshot import Direction, EdgeType, Graph
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.frontier import ID_MASK, Frontier
from graphtap_kernels.sampling.plan import Plan
from graphtap_kernels.sampling.rows import Picks, Room
from graphtap_kernels.shards.partition import is_shared_out, row_cuts, topology_cuts

# Calls a method of `Shard` many times at once: each shard and its arguments in, the results out.
Send = Callable[[str, list[tuple[int, tuple[Any, ...]]]], list[Any]]
LARGEST_REPLY = 24 << 20  # A shard's allocator reuses arrays this small; fresh pages are slow.
INT64 = np.dtype(np.int64)


class Shards:
    def __init__(self, stored: Graph, count: int, send: Send) -> None:
        self._host, self._id_dtype, self.count, self._send = (
            stored.device,
            stored.id_dtype,
            count,
            send,
        )
        self._cuts, self._edges = topology_cuts(stored, count), stored.edges

    def _route(self, cuts: HostArray, ids: HostArray) -> dict[int, HostArray]:
        """For each shard that has any of the ids, their rising positions."""
        offsets, order = self._host.group(np.searchsorted(cuts[1:-1], ids, "right"), self.count)
        return {s: own for s, own in enumerate(np.split(order, offsets[1:-1])) if len(own)}

    def by_row(
        self,
        method: str,
        cuts: HostArray,
        inputs: list[HostArray],
        options: tuple[Any, ...],
        shape: tuple[int, ...] = (),
        dtype: np.dtype[Any] = INT64,
    ) -> Pending:
        """A row of `shape` for each input, from the shard that has the id in `inputs[0]`."""

        def fill(out: HostArray) -> None:
            step = max(LARGEST_REPLY // max(out[:1].nbytes, 1), 1)
            places = [
                (shard, own[at : at + step])
                for shard, own in self._route(cuts, inputs[0]).items()
                for at in range(0, len(own), step)
            ]
            messages = [(s, (*(each[own] for each in inputs), *options)) for s, own in places]
            for (_, own), rows in zip(places, self._send(method, messages), strict=True):
                put(self._host, rows, own, out)

        return Pending((len(inputs[0]), *shape), dtype, fill)

    def degrees(self, edge_type: EdgeType, direction: Direction, nodes: HostArray) -> Pending:
        cuts = self._cuts[edge_type.src if direction == "out" else edge_type.dst]
        return self.by_row("degrees", cuts, [nodes], (edge_type, direction))

    def edge_ids(self, edge_type: EdgeType, src: HostArray, dst: HostArray) -> Pending:
        return self.by_row("edge_ids", self._cuts[edge_type.dst], [dst, src], (edge_type,))

    def ends(self, edge_type: EdgeType, ids: HostArray) -> list[HostArray]:
        cuts = row_cuts(self._edges[edge_type].count, self.count)
        pairs = self.by_row("ends", cuts, [ids], (edge_type,), (2,), self._id_dtype)
        return list(self._host.compute(pairs).T)

    def pick_edges(
        self, plan: Plan, frontiers: dict[str, Frontier], room: Room
    ) -> dict[EdgeType, Picks]:
        """One message to each shard, with its rows of every frontier."""
        active = plan.active(frontiers)
        places: dict[str, dict[int, HostArray]] = {}
        shares: dict[int, dict[str, Frontier]] = {}
        for node_type, frontier in frontiers.items():
            frontier.settle(frontier.batches)
            if any(edge_type.dst == node_type for edge_type in active):
                places[node_type] = self._route(self._cuts[node_type], frontier.keys & ID_MASK)
                if plan.strategy == "induced":  # Any of the nodes may be a neighbour.
                    places[node_type] = dict.fromkeys(
                        places[node_type], np.arange(len(frontier.keys))
                    )
                for shard, own in places[node_type].items():
                    shares.setdefault(shard, {})[node_type] = frontier.part(own)
        messages = [(shard, (plan, own, room)) for shard, own in shares.items()]
        replies = dict(zip(shares, self._send("pick_edges", messages), strict=True))
        room.check(
            sum(len(picks.neighbors) for each in replies.values() for picks in each.values())
        )
        return {
            kind: self._join(
                frontiers[kind.dst], [(own, replies[s][kind]) for s, own in owners.items()]
            )
            for kind in active
            if (owners := places[kind.dst])
        }

    def _join(self, frontier: Frontier, shares: list[tuple[HostArray, Picks]]) -> Picks:
        """Back in the frontier's order."""
        counts, starts = (self._host.zeros(len(frontier.keys), np.int64) for _ in range(2))
        before = 0
        for places, picks in shares:
            own = np.diff(picks.row_offsets)
            counts[places] += own
            starts[places] += (before + picks.row_offsets[:-1]) * (own > 0)
            before += len(picks.neighbors)
        offsets = self._host.prefix_sum(counts)
        neighbors, edge_ids = (
            None
            if pieces[0] is None
            else pack(self._host, np.concatenate(pieces), starts, offsets, before)
            for pieces in zip(*(picks[2:] for _, picks in shares), strict=True)
        )
        return Picks(offsets, offsets[frontier.offsets], neighbors, edge_ids)


class _Column(FarColumn):
    def __init__(
        self, host: CpuDevice, rows: HostArray, shards: Shards, place: parts.Place
    ) -> None:
        super().__init__(host, rows)
        self._shards, self._place = shards, place

    def take(self, index: HostArray, dtype: np.dtype[Any]) -> Pending:
        cuts, options = row_cuts(len(self), self._shards.count), (self._place, dtype)
        return self._shards.by_row("take", cuts, [index], options, self.shape[1:], dtype)


def sharded_graph(
    host: CpuDevice,
    outline: parts.Outline,
    mapped: dict[parts.Place, HostArray],
    count: int,
    send: Send,
) -> Graph:
    shards = Shards(parts.put_together(host, outline, mapped), count, send)
    columns = {at: _Column(host, mapped[at], shards, at) for at in filter(is_shared_out, mapped)}
    return replace(parts.put_together(host, outline, mapped | columns), shards=shards)

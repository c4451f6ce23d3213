"""One shard: the edges into its nodes, and its rows of each column. Host arrays in and out."""

import math
from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.floats import pending_as
from graphtap_kernels.arrays.gather import Pending, take
from graphtap_kernels.graph import lookups, parts
from graphtap_kernels.graph.adjacency import Adjacency, group_edges, in_pieces
from graphtap_kernels.graph.placement import SplitColumn, place_column
from graphtap_kernels.graph.snapshot import Direction, EdgeType, Graph
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.sampling.frontier import Frontier
from graphtap_kernels.sampling.picks import pick_edges
from graphtap_kernels.sampling.plan import Plan
from graphtap_kernels.sampling.rows import Picks, Room
from graphtap_kernels.shards.partition import is_shared_out, row_cuts, topology_cuts

Read = Callable[[], dict[parts.Place, HostArray]]  # Maps the stored graph's files.


@dataclass(frozen=True, eq=False, kw_only=True)
class _Part(Graph):
    """Adjacencies have rows for the shard's own nodes only. Ids stay those of the whole graph."""

    stored: Graph
    spans: dict[str, slice]

    def first_row(self, node_type: str) -> int:
        return int(self.spans[node_type].start)

    def adjacency(self, edge_type: EdgeType, direction: Direction) -> Adjacency:
        if direction == "in" or self.edges[edge_type].undirected:
            return self.edges[edge_type].incoming
        return self.index((edge_type, direction), self._collect, edge_type, direction)

    def _collect(self, edge_type: EdgeType, direction: Direction) -> Adjacency:
        """Edges that leave this shard's nodes lie all over the files."""
        device, span = self.device, self.spans[edge_type.src]
        incoming = self.stored.edges[edge_type].incoming
        found = [[incoming.neighbors[:0], incoming.neighbors[:0], incoming.edge_ids[:0]]]
        for dst, src, ids in in_pieces(self.stored.device, incoming):
            ways = [(src, dst, ids)]
            if direction == "both":  # A self-loop is listed once.
                apart = src != dst
                ways.append((dst[apart], src[apart], ids[apart]))
            for own, others, edges in ways:
                chosen = (own >= span.start) & (own < span.stop)
                found.append([own[chosen] - span.start, others[chosen], edges[chosen]])
        owners, others, ids = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(ids)
        owners, others, ids = (device.upload(each[order]) for each in (owners, others, ids))
        offsets, neighbors, places = group_edges(device, owners, others, span.stop - span.start)
        return Adjacency(offsets, neighbors, take(device, ids, places))


class Host(NamedTuple):
    """What a process's shards have in common, from one graph or version to the next."""

    number: int
    shards: int
    device: Device
    cpu: Device
    held: MutableMapping[Hashable, Array]  # Weak references, by content.


class Shard:
    def __init__(
        self, home: Host, outline: parts.Outline, checksums: dict[parts.Place, str], read: Read
    ) -> None:
        # What is copied has a mapping of its own, so that its pages leave the process with it.
        source, kept, device, host = read(), read(), home.device, home.cpu
        stored = parts.put_together(host, outline, kept)
        self._device, self._home = device, home
        spans = {t: self._span(cuts) for t, cuts in topology_cuts(stored, home.shards).items()}

        def hold(place: parts.Place, span: slice, room: float = math.inf) -> Array:
            key = checksums[place], source[place].dtype, source[place].shape, span.start, span.stop
            if (array := home.held.get(key)) is None:
                array = home.held[key] = place_column(
                    device, host, source[place][span].copy(), room
                )
            return array

        placed: dict[parts.Place, Array] = dict(kept)
        for edge_type in stored.edges:
            span, at = spans[edge_type.dst], ("edges", str(edge_type), "incoming")
            offsets = source[*at, "offsets"][span.start : span.stop + 1]
            placed[*at, "offsets"] = device.upload(offsets - offsets[0])
            for name in ("neighbors", "edge_ids"):
                placed[*at, name] = hold((*at, name), slice(offsets[0], offsets[-1]))

        self._columns: dict[parts.Place, tuple[int, Array]] = {}
        for place in filter(is_shared_out, kept):
            span = self._span(row_cuts(len(kept[place]), home.shards))
            room = math.inf if device is host else device.free_bytes() // 2
            self._columns[place] = span.start, hold(place, span, room)
            # Weights and times go with the adjacency's entries, whichever shard has their rows.
            placed[place] = SplitColumn(device, host, kept[place])
        own = parts.put_together(device, outline, placed)
        self._graph = _Part(
            device, own.nodes, own.edges, own.typed, own.id_dtype, stored=stored, spans=spans
        )

    def _span(self, cuts: HostArray) -> slice:
        return slice(*cuts[self._home.number : self._home.number + 2].tolist())

    def _upload(self, array: HostArray) -> Array:
        # A copy, since messages are read-only and Numba would compile for that type apart.
        return self._device.upload(np.array(array))

    def _deliver(self, pending: Pending) -> HostArray:
        out = np.empty(pending.shape, pending.dtype)
        self._device.deliver(pending, out)
        self._device.finish()
        return out

    def pick_edges(
        self, plan: Plan, frontiers: dict[str, Frontier], room: Room
    ) -> dict[EdgeType, Picks]:
        move, download = self._upload, self._device.download
        plan = replace(
            plan,
            clock=plan.clock and plan.clock.moved(move),
            hidden={kind: hidden.moved(move) for kind, hidden in plan.hidden.items()},
        )
        own = {node_type: frontier.moved(move) for node_type, frontier in frontiers.items()}
        return {
            kind: Picks(
                download(rows), batches, download(ends), None if ids is None else download(ids)
            )
            for kind, (rows, batches, ends, ids) in pick_edges(self._graph, plan, own, room).items()
        }

    def take(self, ids: HostArray, place: parts.Place, dtype: np.dtype[Any]) -> HostArray:
        first, rows = self._columns[place]
        return self._deliver(pending_as(self._device, rows, self._upload(ids - first), dtype))

    def degrees(self, nodes: HostArray, edge_type: EdgeType, direction: Direction) -> HostArray:
        first = self._graph.first_row(edge_type.src if direction == "out" else edge_type.dst)
        rows = self._upload(nodes - first)
        return self._deliver(lookups.degrees(self._graph, edge_type, direction, rows))

    def edge_ids(self, dst: HostArray, src: HostArray, edge_type: EdgeType) -> HostArray:
        rows = self._upload(dst - self._graph.first_row(edge_type.dst))
        return self._deliver(lookups.edge_ids(self._graph, edge_type, self._upload(src), rows))

    def ends(self, ids: HostArray, edge_type: EdgeType) -> HostArray:
        """[edges, 2]: as `Graph.ends`, for this shard's edge ids."""
        stored = self._graph.stored
        span = self._span(row_cuts(stored.edges[edge_type].count, self._home.shards))

        def collect() -> HostArray:
            edges = stored.edges[edge_type]
            ends = np.empty((span.stop - span.start, 2), stored.id_dtype)
            for dst, src, found in in_pieces(stored.device, edges.incoming):
                own = (found >= span.start) & (found < span.stop)
                own &= (src <= dst) | (not edges.undirected)
                ends[found[own] - span.start] = np.column_stack([src[own], dst[own]])
            return ends

        return np.asarray(self._graph.index(("ends", edge_type), collect)[ids - span.start])

"""GraphSAINT: the nodes of random subgraphs, and how often each node and edge is in one."""

from collections import deque
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import offsets_of, pieces
from graphtap_kernels.arrays.search import search_rows
from graphtap_kernels.graph import lookups
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput, LimitExceeded
from graphtap_kernels.runtime.hashing import WALKS, below, branch
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.memory import MemoryAccount, charging, reserve
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.assemble import SampledEdges
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.subgraphs import induced_on

MAX_TRIALS = 1 << 24  # So that a count is exact as a float32.
MAX_TRIAL_EDGES = 1 << 30  # The request's own limit is for its reply.
MAX_KEPT_COUNTS = 4  # On each topology. They take four bytes an edge.
BLOCK = 1024  # Edges. A search for one's source keeps within its block's nodes.
NODES_AT_ONCE = 1 << 16
FIRST_TRIAL_SEED = 1 << 63  # Above those of loaders.


@kernel
def draw_entries(
    start: int, stop: int, random_seeds: Array, turn: int, begins: Array, sizes: Array, out: Array
) -> None:
    """One entry of each row, or 0 for an empty one. Each batch has equally many rows."""
    each = len(out) // len(random_seeds)
    for i in range(start + first_row(), stop, row_step()):
        bits = branch(branch(branch(random_seeds[i // each], WALKS), turn), i % each)
        out[u64(i)] = 0
        if sizes[u64(i)] > 0:
            out[u64(i)] = begins[u64(i)] + below(bits, sizes[u64(i)])


def _degrees(topology: Topology, edge_type: EdgeType, direction: Direction) -> HostArray:
    nodes = (device := topology.device).upload(np.arange(topology.nodes[edge_type.src]))
    return device.download(device.compute(lookups.degrees(topology, edge_type, direction, nodes)))


def _last_edges(topology: Topology, edge_type: EdgeType) -> tuple[Array, HostArray, int]:
    """With the edges numbered by their source: each node's last one, the source of each block's
    first, and how many there are.
    """
    offsets = offsets_of(_degrees(topology, edge_type, "out"))
    lasts, count = offsets[1:] - 1, int(offsets[-1])
    firsts = lasts.searchsorted(np.arange(0, count + BLOCK, BLOCK))
    return topology.device.upload(lasts), firsts, count


def _with_edges(topology: Topology, edge_type: EdgeType) -> tuple[HostArray, int]:
    """The nodes that have an edge out and then those that have one in, and the former's number."""
    out, into = (np.flatnonzero(_degrees(topology, edge_type, way)) for way in ("out", "in"))
    return np.append(out, into), len(out)


class Counts(NamedTuple):
    """In how many of the trials each node and each edge was."""

    nodes: HostArray
    edges: HostArray


class _Kept:
    """Counts go when this does."""


def _ends_by_batch(edges: SampledEdges, device: Device) -> list[HostArray]:
    """On the host: each batch's `edge_index`."""
    ends = device.download(device.compute(edges.edge_index()))
    spans = pairwise(2 * offsets_of(edges.sizes.sum(1)))
    return [ends[start:stop].reshape(2, -1) for start, stop in spans]


def _ids_by_batch(
    drawn: Sample, edges: SampledEdges, node_type: str
) -> list[tuple[HostArray, HostArray]]:
    """On the host: each batch's nodes, and its edges' ids."""
    keys = drawn.keys[node_type]
    nodes, ids = map(drawn.device.download, (keys.values, edges.ids))
    spans = zip(pairwise(keys.offsets), pairwise(offsets_of(edges.sizes.sum(1))), strict=True)
    return [(nodes[a:b], ids[c:d]) for (a, b), (c, d) in spans]


@dataclass(frozen=True, eq=False)
class Saint:
    graph: Snapshot
    edge_type: EdgeType
    by: str
    budget: int
    steps: int  # From each of the `budget` nodes that are drawn first.
    max_edges: int
    nodes: HostArray | None = None  # Those that exist, unless they are all.

    def __post_init__(self) -> None:
        if self.edge_type.src != self.edge_type.dst:
            raise InvalidInput(
                f"GraphSAINT needs edges within one node type, not {self.edge_type}."
            )

    @property
    def has_trials(self) -> bool:
        """Whether its norms are counted, and so need a sample's edge ids."""
        return self.by != "node"

    @property
    def _num_nodes(self) -> int:
        return (
            self.graph.schema.nodes[self.edge_type.src] if self.nodes is None else len(self.nodes)
        )

    def _entries(self, seeds: Array, turn: int, begins: Array, sizes: Array) -> Array:
        out = self.graph.device.empty(len(sizes), np.int64)
        self.graph.device.launch(draw_entries, len(out), seeds, turn, begins, sizes, out, cost=8)
        return out

    def _below(self, seeds: Array, bound: int) -> Array:
        if not bound:
            what = "nodes" if self.by == "walk" else "edges"
            raise InvalidInput(f"by={self.by!r} has nothing to draw, as there are no {what}.")
        row = (np.full(len(seeds) * self.budget, each) for each in (0, bound))
        return self._entries(seeds, 0, *map(self.graph.device.upload, row))

    def _step(self, seeds: Array, turn: int, nodes: HostArray, direction: Direction) -> HostArray:
        """Along one of each node's edges. A node that has none stays."""
        device, topology = self.graph.device, self.graph.topology
        rows = topology.using(lookups.adjacency_of, self.edge_type.src, direction)
        if not rows.rows.size:
            return nodes
        begins, sizes = rows.find(topology.edges[self.edge_type].number, device.upload(nodes))
        reached = take(device, rows.neighbors, self._entries(seeds, turn, begins, sizes))
        return np.where(device.download(sizes) > 0, device.download(reached), nodes)

    def _edges_by_source(self) -> tuple[Array, HostArray, int]:
        topology, kind = self.graph.topology, self.edge_type
        return topology.index(("last edges", kind), _last_edges, topology, kind)

    def _by_node(self, seeds: Array) -> list[HostArray]:
        """In proportion to their edges out."""
        device, (lasts, firsts, count) = self.graph.device, self._edges_by_source()
        blocks = device.download(edges := self._below(seeds, count)) // BLOCK
        spans = map(device.upload, (begins := firsts[blocks], firsts[blocks + 1] - begins))
        return [device.download(search_rows(device, lasts, edges, *spans))]

    def _by_edge(self, seeds: Array) -> list[HostArray]:
        """Any edge of any end gives u -> v a chance that follows 1 / out(u) + 1 / in(v)."""
        topology, kind = self.graph.topology, self.edge_type
        ends, senders = topology.index(("with edges", kind), _with_edges, topology, kind)
        first = ends[picks := self.graph.device.download(self._below(seeds, len(ends)))]
        forward, backward = (self._step(seeds, 1, first, way) for way in ("out", "in"))
        return [first, np.where(picks < senders, forward, backward)]

    def _by_walk(self, seeds: Array) -> list[HostArray]:
        roots = self.graph.device.download(self._below(seeds, self._num_nodes))
        walks = [roots if self.nodes is None else self.nodes[roots]]
        for turn in range(1, self.steps + 1):
            walks.append(self._step(seeds, turn, walks[-1], "out"))
        return walks

    def sample(self, random_seeds: HostArray, edge_ids: bool) -> Sample:
        """A subgraph for each random seed."""
        each = self.budget * (self.steps + 1)
        if each * len(random_seeds) > self.max_edges:
            raise LimitExceeded(
                f"The subgraphs would take more than {self.max_edges:,} draws (the setting "
                "max_sampled_edges)."
            )
        reserve(48 * each * len(random_seeds))
        draw = {"node": self._by_node, "edge": self._by_edge, "walk": self._by_walk}[self.by]
        nodes = np.column_stack(draw(self.graph.device.upload(random_seeds))).reshape(-1)
        seeds, kind = Seeds(nodes, each * np.arange(len(random_seeds) + 1)), self.edge_type
        return induced_on(self.graph, kind.src, seeds, edge_ids, self.max_edges, only=kind)

    def _count(self, trials: int, owner: Indexed, kept: _Kept) -> Counts:
        graph, kind = self.graph, self.edge_type
        nodes, edges = (
            graph.device.host.zeros(graph.schema.count(t), np.int32) for t in (kind.src, kind)
        )
        at_once = max(NODES_AT_ONCE // (self.budget * (self.steps + 1)), 1)
        trying = replace(self, max_edges=MAX_TRIAL_EDGES)
        for piece in pieces(trials, at_once):
            if stopping.current.watch.is_stopped:  # Other indexes are short enough to finish.
                raise stopping.Stopped
            seeds = np.arange(piece.start, piece.stop, dtype=np.uint64) + FIRST_TRIAL_SEED
            with charging(MemoryAccount()):  # It is soon gone, so it is no part of the index.
                drawn = trying.sample(seeds, True)
                batches = _ids_by_batch(drawn, SampledEdges(drawn), kind.src)
                del drawn
            for own_nodes, own_edges in batches:
                nodes[own_nodes] += 1
                edges[own_edges] += 1  # Once, though an undirected edge is listed twice.
        owner.index("kept counts", deque[_Kept], (), MAX_KEPT_COUNTS).append(kept)
        return Counts(nodes, edges)

    def _exact_norms(self, drawn: Sample) -> tuple[HostArray, HostArray]:
        """Nodes that are drawn apart meet too rarely for trials, but their chances are known."""
        device, topology, kind = self.graph.device, self.graph.topology, self.edge_type
        keys, total = drawn.keys[kind.src], self._edges_by_source()[2]
        degrees = device.compute(lookups.degrees(topology, kind, "out", keys.values))
        shares, by_edge = device.download(degrees) / total, []

        def chance(of_one_draw: HostArray) -> HostArray:
            with np.errstate(divide="ignore"):
                return np.asarray(-np.expm1(self.budget * np.log1p(-of_one_draw.clip(max=1))))

        chances = chance(shares)
        by_batch = _ends_by_batch(SampledEdges(drawn), device)
        for first, ends in zip(keys.offsets[:-1], by_batch, strict=True):
            src, dst = first + ends
            either = chance(shares[src] + shares[dst] * (src != dst))
            by_edge.append((own := chances[dst]) / (chances[src] + own - either))
        by_node = 1 / (chances * self._num_nodes)
        return by_node.astype(np.float32), np.concatenate(by_edge, dtype=np.float32)

    def norms(self, drawn: Sample, coverage: int) -> tuple[HostArray, HostArray]:
        """For the nodes and the edges of `drawn`, from trials that draw each node so many times.

        The subgraph at hand counts as one more trial. So nothing is divided by zero, and the mean
        of a norm is the inverse of its chance, but for a term that falls exponentially.
        """
        if not self.has_trials:
            return self._exact_norms(drawn)
        count, kept = self._num_nodes, _Kept()
        trials = -(-coverage * count // min(self.budget * (self.steps + 1), count))
        if trials >= MAX_TRIALS:
            raise LimitExceeded(
                f"coverage={coverage} would take {trials:,} subgraphs. Lower it, or raise budget."
            )
        limits = self.graph.time_limits
        key = "counts", self.edge_type, self.by, self.budget, self.steps, trials
        # A view of the past may share its edges with one whose nodes have other times.
        owner = (
            self.graph.remember("trials", Indexed, self.graph.device)
            if limits
            else self.graph.topology
        )
        counts = owner.index(key, self._count, trials, owner, kept, also_from=[kept])
        host, by_node, by_edge = self.graph.device.host, [], []

        def with_this_one(table: Array, ids: HostArray) -> HostArray:
            return np.add(host.download(take(host, table, host.upload(ids))), 1, dtype=np.float32)

        batches = _ids_by_batch(drawn, edges := SampledEdges(drawn), self.edge_type.src)
        ends = _ends_by_batch(edges, drawn.device)
        for (nodes, ids), (_, destinations) in zip(batches, ends, strict=True):
            seen = with_this_one(counts.nodes, nodes)
            by_node.append(np.float32((trials + 1) / count) / seen)
            by_edge.append(seen[destinations] / with_this_one(counts.edges, ids))
        return np.concatenate(by_node), np.concatenate(by_edge)

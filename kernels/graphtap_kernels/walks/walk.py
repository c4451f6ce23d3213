"""Walks, and the nodes that they visit most."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.row_indexes import by_neighbor
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.intrinsics import first_row, row_step
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling import weighted
from graphtap_kernels.segments.topk import smallest
from graphtap_kernels.walks import hubs, steps

MAX_ROUNDS = 128  # In one launch.
LIKELY_ATTEMPTS = 8  # For a step of node2vec.


class _Leg(NamedTuple):
    bounds: Array
    directory: Array
    neighbors: Array
    edge_ids: Array
    ranked: Array  # These two are empty where there are no weights.
    sums: Array

    @classmethod
    def of(cls, device: Device, adjacency: Adjacency) -> "_Leg":
        rows = adjacency.rows
        none = {"ranked": device.or_empty(None), "sums": device.empty(0, np.float64)}
        return cls(rows.bounds, rows.directory, **none | rows.arrays)


def _rows(graph: Snapshot, edge_type: EdgeType, weight_attr: str | None) -> Adjacency:
    rows = graph.topology.outgoing(edge_type)
    if not graph.has(edge_type, weight_attr):
        return rows
    columns = weighted.columns_of(graph, edge_type.src, "out", weight_attr, None)
    return weighted.with_sums(weighted.positive_part(rows, columns), columns).whole()


def _sorted_rows(graph: Snapshot, edge_type: EdgeType) -> Adjacency:
    return by_neighbor(graph.topology.outgoing(edge_type)).whole()


def _hub_rows(graph: Snapshot, edge_type: EdgeType, weight_attr: str | None) -> Adjacency:
    if not graph.has(edge_type, weight_attr):
        return _sorted_rows(graph, edge_type)
    columns = weighted.columns_of(graph, edge_type.src, "out", weight_attr, None)
    rows = weighted.positive_part(graph.topology.outgoing(edge_type), columns)
    return hubs.sums_by_neighbor(rows, columns).whole()


@dataclass(frozen=True)
class Walks:
    graph: Snapshot
    metapath: Sequence[EdgeType]  # Taken in turn, again and again.
    length: int
    random_seed: int
    p: float = 1.0
    q: float = 1.0
    restart_prob: float = 0.0
    weight_attr: str | None = None

    def __post_init__(self) -> None:
        path = self.metapath
        for step in range(min(self.length - 1, len(path))):
            if path[step].dst != (following := path[(step + 1) % len(path)]).src:
                raise InvalidInput(f"In a metapath, {following} cannot follow {path[step]}.")
        leaves_type = len(path) > 1 or path[0].src != path[0].dst
        if leaves_type and (self.restart_prob or (self.p, self.q) != (1, 1)):
            raise InvalidInput("p, q and restart_prob have no meaning along a metapath.")
        if self.weight_attr is not None:
            self.graph.holders(self.weight_attr, "edge")

    def _leg(self, edge_type: EdgeType) -> _Leg:
        graph, name = self.graph, self.weight_attr
        if graph.has(edge_type, name):
            columns = weighted.columns_of(graph, edge_type.src, "out", name, None)
            columns.check([graph.schema.edges[edge_type].number])
        return _Leg.of(graph.device, graph.using(_rows, edge_type, name))

    def run(self, starts: Array, nodes: Array, edges: Array | None = None) -> None:
        """Fill [walks, length + 1] nodes and, if given, [walks, length] edge ids."""
        device, walkers, biased = self.graph.device, len(starts), (self.p, self.q) != (1, 1)
        edges = device.empty((0, 0), np.int64) if edges is None else edges
        seed = device.upload(np.array([self.random_seed], np.uint64))
        state = device.empty((len(steps.STATE), walkers), np.int64)
        device.launch(steps.begin_walks, walkers, starts, state, nodes)
        legs = near, *_ = list(map(self._leg, self.metapath))
        if biased:
            near = _Leg.of(device, self.graph.using(_sorted_rows, self.metapath[0]))
        likely = max(self.length, 1) * (LIKELY_ATTEMPTS if biased else 1)
        rounds = min(likely, MAX_ROUNDS) if len(legs) == 1 else 1
        for turn in count() if biased else range(0, self.length, rounds):
            options, flags = (seed, self.restart_prob, self.p, self.q), device.zeros(2, np.int8)
            arrays = *legs[turn % len(legs)], *near[:3], state, nodes, edges, flags
            device.launch(steps.walk_rounds, walkers, rounds, *options, *arrays, cost=12 * rounds)
            if biased:
                if not (flags := device.download(flags))[steps.WALKING]:
                    break
                if flags[steps.WAITING]:
                    self._step_at_hubs(near, state, nodes, edges)

    def _step_at_hubs(self, near: _Leg, state: Array, nodes: Array, edges: Array) -> None:
        graph, device, walkers = self.graph, self.graph.device, state.shape[1]
        leg = _Leg.of(device, graph.using(_hub_rows, self.metapath[0], self.weight_attr))
        most, tries = min(max(self.q, 1 / self.q), 2**40), device.empty(walkers, np.int64)
        device.launch(hubs.count_tries, walkers, most, *leg[:2], state, tries)
        arguments = self.p, self.q, *leg, *near[:3], state, nodes, edges
        device.launch(hubs.step_at_hubs, walkers, *arguments, scans=tries)

    def most_visited(
        self, starts: HostArray, walks_each: int, k: int, ids: Array, visits: Array
    ) -> None:
        """[starts, k] other nodes at the metapath's ends, the most visited first."""
        device, stride = self.graph.device, len(self.metapath)
        nodes = device.empty((len(starts) * walks_each, self.length + 1), np.int64)
        self.run(device.upload(starts.repeat(walks_each)), nodes)
        is_loop = self.metapath[0].src == self.metapath[-1].dst
        seen = device.empty((len(nodes), self.length // stride), np.int64)
        device.launch(list_visits, len(nodes), nodes, stride, is_loop, seen)
        seen, size = seen.reshape(-1), walks_each * seen.shape[1]
        offsets = np.arange(len(starts) + 1) * size
        order = device.sort_rows(device.upload(offsets), seen)
        keys = device.empty(len(seen), np.int64)
        device.launch(count_visits, len(starts), seen, order, size, keys, cost=size)
        best = smallest(device, keys, offsets, k)
        device.launch(
            write_visited, len(best), best, seen, order, keys, ids.reshape(-1), visits.reshape(-1)
        )


@kernel
def list_visits(
    start: int, stop: int, nodes: Array, stride: int, is_loop: bool, out: Array
) -> None:
    for w in range(start + first_row(), stop, row_step()):
        for visit in range(out.shape[1]):
            node = nodes[w, (visit + 1) * stride]
            out[w, visit] = -1 if is_loop and node == nodes[w, 0] else node


@kernel
def count_visits(start: int, stop: int, seen: Array, order: Array, size: int, keys: Array) -> None:
    """Minus the length of each run of one node, at the run's start; elsewhere 0."""
    for row in range(start + first_row(), stop, row_step()):
        first = row * size
        for i in range(row * size, (row + 1) * size):
            first = first if seen[order[i]] == seen[order[first]] else i
            keys[i] = 0
            keys[first] -= 1 if seen[order[i]] >= 0 else 0


@kernel
def write_visited(
    start: int,
    stop: int,
    best: Array,
    seen: Array,
    order: Array,
    keys: Array,
    ids: Array,
    visits: Array,
) -> None:
    for i in range(start + first_row(), stop, row_step()):
        visits[i] = -keys[best[i]] if best[i] >= 0 else 0
        ids[i] = seen[order[best[i]]] if visits[i] else -1

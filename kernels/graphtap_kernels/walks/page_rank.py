"""Personalised PageRank, by the pushes of Andersen, Chung and Lang.

A seed's pushes have one order, so its sums are the same on every device and thread count. A launch
takes each seed only so many steps further, so that none is long.
"""

import math
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.ragged import offsets_of, pack, pieces
from graphtap_kernels.arrays.rows import bounds_at, row_begin, row_end
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.errors import InvalidInput, LimitExceeded
from graphtap_kernels.runtime.hashing import slot_of
from graphtap_kernels.runtime.intrinsics import first_row, i64, prefetch, row_step, u64, width_of
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray, helper, kernel
from graphtap_kernels.segments.topk import topk_segments

STATUS, CLEARED, COUNT, HEAD, TAIL, ENTRY, END, EDGES = range(8)  # A seed's state.
RUNNING, DONE, FULL = range(3)
STRETCH = 64  # Entries whose degrees are fetched side by side.
SLOTS_A_STEP = 8  # To clear so many takes as long as to push along an edge.
MAX_FIRST_ROOM, MAX_ROOM_AT_ONCE = 1 << 14, 1 << 23  # Nodes: for one seed, and for all.


@helper
def place_of_node(
    slots: Array, nodes: Array, received: Array, pushed: Array, s: Any, count: Any, node: Any
) -> Any:
    """Among the nodes that a seed has reached: `count` if it is new."""
    size = i64(width_of(slots))
    slot = slot_of(node, size)
    while slots[u64(s), u64(slot)] >= 0:
        if nodes[u64(s), u64(slots[u64(s), u64(slot)])] == node:
            return i64(slots[u64(s), u64(slot)])
        slot = slot + 1 if slot + 1 < size else i64(0)
    slots[u64(s), u64(slot)] = count
    nodes[u64(s), u64(count)] = node
    received[u64(s), u64(count)] = 0.0
    pushed[u64(s), u64(count)] = 0.0
    return i64(count)


@kernel
def push_mass(
    start: int,
    stop: int,
    seeds: Array,
    bounds: Array,
    directory: Array,
    neighbors: Array,
    passed_on: float,
    eps: float,
    budget: int,
    state: Array,
    shares: Array,
    slots: Array,
    nodes: Array,
    received: Array,
    pushed: Array,
    queue: Array,
) -> None:
    """A node joins the queue when the mass that it has not pushed reaches `eps` for each edge."""
    room = i64(width_of(nodes))
    for s in range(start + first_row(), stop, row_step()):
        cleared = min(state[s, CLEARED] + SLOTS_A_STEP * budget, i64(width_of(slots)))
        for slot in range(state[s, CLEARED], cleared):
            slots[u64(s), u64(slot)] = -1
        steps = (cleared - state[s, CLEARED]) // SLOTS_A_STEP
        state[s, CLEARED] = cleared
        count = state[s, COUNT]
        tail = state[s, TAIL]
        entry = state[s, ENTRY]
        end = state[s, END]
        while steps < budget and state[s, STATUS] == RUNNING:
            if count == 0:
                queue[s, 0] = place_of_node(slots, nodes, received, pushed, s, count, seeds[s])
                received[s, 0] = 1.0
                count += 1
                tail += 1
            if entry == end and state[s, HEAD] == tail:
                state[s, STATUS] = DONE
            elif entry == end:
                at = i64(queue[s, state[s, HEAD] % room])
                state[s, HEAD] += 1
                entry = i64(row_begin(bounds, directory, nodes[s, at]))
                end = i64(row_end(bounds, directory, nodes[s, at]))
                rest = received[s, at] - pushed[s, at]
                shares[s] = passed_on * rest / max(end - entry, i64(1))
                pushed[s, at] = received[s, at]
                if state[s, HEAD] < tail:
                    soon = row_begin(bounds, directory, nodes[s, queue[s, state[s, HEAD] % room]])
                    prefetch(neighbors, soon)
                    prefetch(neighbors, soon + 16)
            last = min(end, entry + STRETCH)
            if count + last - entry > room:
                state[s, STATUS] = FULL
                last = entry
            for i in range(entry, last):
                prefetch(bounds, i64(bounds_at(bounds, directory, neighbors[u64(i)])))
            share = shares[s]
            for i in range(entry, last):
                node = neighbors[u64(i)]
                own = u64(place_of_node(slots, nodes, received, pushed, s, count, node))
                count += i64(i64(own) == count)
                before = received[u64(s), own]
                after = before + share
                received[u64(s), own] = after
                enough = eps * (
                    row_end(bounds, directory, node) - row_begin(bounds, directory, node)
                )
                gone = pushed[u64(s), own]
                if (after - gone >= enough) & (before - gone < enough):
                    queue[s, tail % room] = own
                    tail += 1
            steps += last - entry + 1
            state[s, EDGES] += last - entry
            entry = last
        state[s, COUNT] = count
        state[s, TAIL] = tail
        state[s, ENTRY] = entry
        state[s, END] = end


def _outgoing(topology: Topology, edge_type: EdgeType) -> Adjacency:
    return topology.outgoing(edge_type)


class PageRank:
    def __init__(
        self, graph: Snapshot, edge_type: EdgeType, alpha: float, eps: float, max_edges: int
    ) -> None:
        if edge_type.src != edge_type.dst:
            raise InvalidInput(f"ppr needs edges within one node type, not {edge_type}.")
        self._device, self._alpha, self._eps = graph.device, alpha, eps
        self._rows = graph.topology.using(_outgoing, edge_type)
        self._most_room = graph.schema.nodes[edge_type.src] + STRETCH
        self._max_edges, self._edges = max_edges, 0

    def top(self, seeds: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """[seeds, k] nodes and scores, the highest first, padded with -1 and 0."""
        reserve(48 * len(seeds) * k)
        ids, scores = np.empty((len(seeds), k), np.int64), np.empty((len(seeds), k), np.float32)
        left = np.arange(len(seeds))
        room = min(math.ceil(1 / self._eps) + STRETCH, MAX_FIRST_ROOM)
        while len(left):  # Seeds that reach more nodes than they had room for start again.
            room, is_full = min(room, self._most_room), np.empty(len(left), bool)
            at_once = max(min(self._device.slab_items, MAX_ROOM_AT_ONCE) // room, 1)
            for piece in pieces(len(left), at_once):
                own = left[piece]
                is_full[piece], ids[own], scores[own] = self._top_within(seeds[own], k, room)
            left, room = left[is_full], 4 * room
        return ids, scores

    def _top_within(self, seeds: HostArray, k: int, room: int) -> tuple[HostArray, ...]:
        device, shape = self._device, (len(seeds), room)
        nodes = device.empty(shape, self._rows.neighbors.dtype)
        mass = device.empty(shape, np.float64)
        state = self._push(seeds, nodes, mass)
        is_full = state[:, STATUS] == FULL
        starts, offsets = room * np.arange(len(seeds)), offsets_of(state[:, COUNT] * ~is_full)
        spans = device.upload(starts), device.upload(offsets), int(offsets[-1])
        best = topk_segments(device, pack(device, mass.reshape(-1), *spans), offsets, k, 0, True)
        received, places = (device.download(device.compute(each)) for each in best)
        flat = device.upload((starts[:, None] + np.maximum(places, 0)).reshape(-1))
        ids = device.download(take(device, nodes.reshape(-1), flat)).reshape(places.shape)
        return is_full, np.where(received > 0, ids, -1), self._alpha * received

    def _push(self, seeds: HostArray, nodes: Array, received: Array) -> HostArray:
        """Returns the seeds' states, once none is running."""
        device, rows, (count, room) = self._device, self._rows.rows, nodes.shape
        state, shares = device.zeros((count, 8), np.int64), device.zeros(count, np.float64)
        slots, queue = (device.empty((count, size), np.int32) for size in (2 * room, room))
        pushed = device.empty((count, room), np.float64)
        given = device.upload(seeds), rows.bounds, rows.directory, self._rows.neighbors
        options = 1 - self._alpha, self._eps, (budget := device.grain)
        tables = state, shares, slots, nodes, received, pushed, queue
        while True:
            device.launch(push_mass, count, *given, *options, *tables, cost=budget)
            found = device.download(state)
            if (edges := self._edges + int(found[:, EDGES].sum())) > self._max_edges:
                raise LimitExceeded(
                    f"ppr would push along more than {self._max_edges:,} edges (the setting "
                    "max_sampled_edges). Ask for fewer seeds at once, or raise eps."
                )
            if (found[:, STATUS] != RUNNING).all():
                self._edges = edges
                return found

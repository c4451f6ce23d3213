"""Negatives: uniform draws among the pairs of distinct nodes that no edge joins."""

from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels import times
from graphtap_kernels.checks import places_in
from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.hashing import NEGATIVES, below, branch
from graphtap_kernels.intrinsics import first_row, i64, row_step
from graphtap_kernels.lookups import find_entry, sorted_adjacency
from graphtap_kernels.portable import Array, HostArray, helper, kernel

TRIES = 64  # After this many, so few pairs are free that counting them is quicker.
ANY = -1  # As a source: draw that too.


@helper
def nth(order: Array, rank: Any) -> Any:
    return i64(order[rank]) if len(order) else i64(rank)


@helper
def is_free(offsets: Array, neighbors: Array, loops: bool, src: Any, dst: Any) -> Any:
    return (src != dst or not loops) and find_entry(offsets, neighbors, dst, src) < 0


@helper
def choose_free(
    offsets: Array, neighbors: Array, loops: bool, src: Any, order: Array, limit: Any, bits: Any
) -> Any:
    """One of the free destinations, by reservoir sampling; -1 if there is none."""
    chosen = -1
    free = 0
    for rank in range(limit):
        if is_free(offsets, neighbors, loops, src, nth(order, rank)):
            free += 1
            chosen = nth(order, rank) if below(branch(bits, rank), free) == 0 else chosen
    return chosen


@kernel
def draw_negatives(
    start: int,
    stop: int,
    offsets: Array,
    neighbors: Array,
    loops: bool,
    random_seeds: Array,
    places: Array,
    src_order: Array,
    dst_order: Array,
    limits: Array,
    pairs: Array,
    failed: Array,
) -> None:
    """Negative i is drawn from the first `limits[side, i]` nodes of each side's order."""
    for i in range(start + first_row(), stop, row_step()):
        stream = branch(branch(random_seeds[i], NEGATIVES), places[i])
        given = pairs[0, i]
        sources = limits[0, i] if given == ANY else 1
        pairs[1, i] = -1
        for attempt in range(TRIES if sources > 0 and limits[1, i] > 0 else 0):
            src = (
                nth(src_order, below(branch(stream, 2 * attempt), sources))
                if given == ANY
                else given
            )
            dst = nth(dst_order, below(branch(stream, 2 * attempt + 1), limits[1, i]))
            if is_free(offsets, neighbors, loops, src, dst):
                pairs[0, i] = src
                pairs[1, i] = dst
                break
        turn = 0
        while pairs[1, i] < 0 and turn < sources and not failed[0]:
            rank = below(branch(stream, 2 * TRIES), sources) + turn
            src = (
                nth(src_order, rank if rank < sources else rank - sources)
                if given == ANY
                else given
            )
            bits = branch(stream, 2 * TRIES + 1)
            pairs[0, i] = src
            pairs[1, i] = choose_free(offsets, neighbors, loops, src, dst_order, limits[1, i], bits)
            turn += 1
        if pairs[1, i] < 0:
            failed[0] = 1


class Births(NamedTuple):
    order: Array  # The nodes, from the first to exist to the last.
    keys: HostArray  # When, in that order.


def _births(graph: Graph, node_type: str, column: str) -> Births:
    """A node exists from its own time, else from its first timed edge; with neither, always."""
    nodes, as_floats = graph.nodes[node_type], times.are_floats(graph, column)
    timed = [t for t, edges in graph.edges.items() if column in edges.data and node_type in t[::2]]
    if column in nodes.data:
        keys = times.keys(times.stored(graph, nodes, column), as_floats)
    else:
        keys = np.full(nodes.count, times.HIGHEST if timed else times.LOWEST)
        for edge_type in timed:
            when = times.keys(times.stored(graph, graph.edges[edge_type], column), as_floats)
            for end_type, ends in zip(edge_type[::2], graph.ends(edge_type), strict=True):
                if end_type == node_type:
                    np.minimum.at(keys, graph.device.download(ends), when)
    order = np.argsort(keys, kind="stable")
    return Births(graph.device.upload(order), keys[order])


def negatives(
    graph: Graph,
    edge_type: EdgeType,
    sources: HostArray,
    offsets: HostArray,
    random_seeds: HostArray,
    time_column: str | None = None,
    seed_times: HostArray | None = None,
) -> HostArray:
    """[2, N] pairs, one for each source or ANY. `offsets` cuts them into batches."""
    graph, count = graph.whole or graph, len(sources)  # A view's hidden edges are still edges.
    device, orders, limits = graph.device, [], np.empty((2, count), np.int64)
    for side, node_type in enumerate(edge_type[::2]):
        order, limits[side] = device.empty(0, np.int64), graph.nodes[node_type].count
        if time_column is not None and seed_times is not None:
            order, born = graph.index(
                ("births", node_type, time_column), _births, graph, node_type, time_column
            )
            limits[side] = np.searchsorted(
                born, times.keys(seed_times, times.are_floats(graph, time_column))
            )
        orders.append(order)
    pairs, failed = device.upload(np.array([sources, sources], np.int64)), device.zeros(1, np.int8)
    seeds = device.upload(np.repeat(random_seeds.astype(np.uint64), np.diff(offsets)))
    rows = *sorted_adjacency(graph, edge_type, "in")[:2], edge_type.src == edge_type.dst
    choices = device.upload(places_in(offsets)), *orders, device.upload(limits)
    device.launch(draw_negatives, count, *rows, seeds, *choices, pairs, failed, cost=100)
    drawn = device.download(pairs)
    if (drawn[1] < 0).any():
        at = int(np.argmax(drawn[1] < 0))
        whose = "No node has" if sources[at] == ANY else f"Node {sources[at]} has no"
        when = "" if seed_times is None else f" among the nodes that exist before {seed_times[at]}"
        raise InvalidInput(
            f"{whose} possible negative{when}: every other node is already linked to."
        )
    return drawn

"""Picking edges for a frontier: find each node's row, count, prefix-sum, draw, look up."""

from typing import NamedTuple

from graphtap_kernels.errors import LimitExceeded
from graphtap_kernels.gather import take
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.intrinsics import AHEAD, first_row, prefetch, row_step, u64
from graphtap_kernels.portable import Array, HostArray, kernel
from graphtap_kernels.sampling import uniform
from graphtap_kernels.sampling.frontier import ID_MASK, Frontier
from graphtap_kernels.sampling.plan import ALL, Plan


class Picks(NamedTuple):
    row_offsets: Array  # [frontier rows + 1]
    batch_offsets: HostArray  # [batches + 1]
    neighbors: Array
    edge_ids: Array | None


@kernel
def count_picks(
    start: int,
    stop: int,
    offsets: Array,
    keys: Array,
    fanout: int,
    replace: bool,
    begins: Array,
    degrees: Array,
    counts: Array,
) -> None:
    for row in range(start + first_row(), stop, row_step()):
        prefetch(offsets, keys[u64(min(row + AHEAD, stop - 1))] & ID_MASK)
        node = keys[u64(row)] & ID_MASK
        begin = offsets[u64(node)]
        degree = offsets[u64(node + 1)] - begin
        count = degree if fanout == ALL else min(degree, fanout)
        begins[u64(row)] = begin
        degrees[u64(row)] = degree
        counts[u64(row)] = fanout if replace and degree > 0 else count


def pick_edges(
    graph: Graph, plan: Plan, edge_type: EdgeType, hop: int, frontier: Frontier, room: int
) -> Picks:
    """Draw one hop's edges of one type. Refuses, before allocating, to draw more than `room`."""
    device, rows = graph.device, len(frontier.keys)
    adjacency = graph.adjacency(edge_type, plan.direction)
    fanout = plan.fanouts[edge_type][hop]
    replace = plan.replace and fanout != ALL

    begins, degrees, counts = (device.empty(rows, adjacency.edge_ids.dtype) for _ in range(3))
    arguments = adjacency.offsets, frontier.keys, fanout, replace, begins, degrees, counts
    device.launch(count_picks, rows, *arguments, cost=3)
    offsets = device.prefix_sum(counts)
    batch_offsets = device.read(offsets, frontier.offsets)
    total = int(batch_offsets[-1])
    if total > room:
        raise LimitExceeded(
            f"Hop {hop + 1} would take this request past {plan.max_edges:,} sampled edges "
            "(the setting max_sampled_edges). Use fewer seeds or smaller fan-outs."
        )

    salt = graph.edges[edge_type].number
    picks = uniform.draw(
        device, frontier.streams, salt, begins, degrees, offsets, total, fanout, replace
    )
    edge_ids = take(device, adjacency.edge_ids, picks) if plan.edge_ids else None
    return Picks(offsets, batch_offsets, take(device, adjacency.neighbors, picks), edge_ids)

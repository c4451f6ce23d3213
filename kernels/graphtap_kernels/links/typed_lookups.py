"""Questions about edges in which each has an edge type of its own, at the cost of one type's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.checks import check_integers
from graphtap_kernels.arrays.gather import pending_ids, take
from graphtap_kernels.arrays.ragged import offsets_of, places_in, spans, subtract_items
from graphtap_kernels.graph import lookups
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES, Adjacency, row_in_run, rows_in
from graphtap_kernels.graph.schema import EdgeType, Schema
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.links.link_types import EVERY, by_value, traits_of
from graphtap_kernels.runtime.intrinsics import first_row, row_step, u64
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Pending, Ragged


@kernel
def find_each_in_runs(
    start: int, stop: int, types: Array, rows: Array, numbers: Array, begins: Array, sizes: Array
) -> None:
    """From each node's run to its row of its own type, or -1, in `begins`."""
    for i in range(start + first_row(), stop, row_step()):
        begins[u64(i)] = row_in_run(types, rows, begins[u64(i)], sizes[u64(i)], numbers[u64(i)])


def _find(adjacency: Adjacency, nodes: Array, numbers: Array) -> tuple[Array, Array]:
    """As `Adjacency.find`."""
    device = adjacency.device
    if runs := adjacency.runs:
        found = runs.find(nodes, shift=-adjacency.first)
        tables = runs.arrays["types"], rows_in(runs)
        device.launch(find_each_in_runs, len(nodes), *tables, numbers, *found, cost=4)
        return adjacency.rows.find(found[0])
    nodes, numbers = device.fetch([nodes, numbers])
    slots = np.searchsorted(adjacency.numbers, numbers)
    rows = (nodes - adjacency.first) * len(adjacency.numbers) + slots
    return adjacency.rows.find(device.upload(rows))


def _edge_ids(
    topology: Topology, dst: Array, numbers: Array, src: Array, node_type: str
) -> Pending:
    index = lookups.sorted_rows(topology, node_type)
    adjacency = index.at(index.adjacency.numbers, dst)
    return lookups.edges_in(adjacency, src, *_find(adjacency, dst, numbers))


def _degrees(
    topology: Topology, nodes: Array, numbers: Array, node_type: str, direction: Direction
) -> Pending:
    adjacency = topology.using(lookups.adjacency_of, node_type, direction)
    return pending_ids(topology.device, _find(adjacency, nodes, numbers)[1])


def _neighbors(
    topology: Topology,
    nodes: Array,
    numbers: Array,
    minus_ranks: Array,
    node_type: str,
    direction: Direction,
) -> Pending:
    device, adjacency = topology.device, topology.using(lookups.adjacency_of, node_type, direction)
    begins, entries = _find(adjacency, nodes, numbers)[0], device.empty(len(nodes), np.int64)
    device.launch(subtract_items, len(nodes), begins, minus_ranks, entries)
    return pending_ids(device, take(device, adjacency.neighbors, entries))


def _ask(
    topology: Topology,
    ask: Callable[..., Pending],
    node_type: str,
    inputs: Sequence[HostArray],
    *options: Any,
) -> HostArray:
    if not len(inputs[0]):
        return np.zeros(0, np.int64)
    device = topology.device
    given = [device.upload(each.astype(np.int64, copy=False)) for each in inputs]
    return device.download(
        device.compute(topology.by_node(ask, node_type, given, node_type, *options))
    )


def are_edges(
    schema: Schema, topology: Topology, numbers: HostArray, src: HostArray, dst: HostArray
) -> HostArray:
    """Whether each pair is an edge of its type. The types lead into one node type."""
    if not len(numbers):
        return np.zeros(0, bool)
    device, edge_type = topology.device, schema.edge_types[numbers[0]]
    if numbers.min() < numbers.max():
        return _ask(topology, _edge_ids, edge_type.dst, [dst, numbers, src]) >= 0
    found = lookups.edge_ids(topology, edge_type, device.upload(src), device.upload(dst))
    return device.download(device.compute(found)) >= 0


def neighbors_among(
    schema: Schema,
    topology: Topology,
    direction: Direction,
    nodes: HostArray,
    numbers: HostArray,
    sets: Ragged,
    set_of: HostArray,
) -> tuple[HostArray, HostArray]:
    """Pairs of a place in `nodes` and a neighbour of that node, "in" or "out" by the edge type
    `numbers[place]`. They include all those whose neighbour is in the set `set_of[place]`.

    A node costs its degree or the size of its set, whichever is less.
    """
    if not len(nodes):
        return nodes, nodes
    edge_type, sizes = schema.edge_types[numbers[0]], sets.sizes[set_of]
    node_type = edge_type.src if direction == "out" else edge_type.dst
    degrees = _ask(topology, _degrees, node_type, [nodes, numbers], direction)
    reserve(100 * int(np.minimum(degrees, sizes).sum()))
    is_hub = degrees > sizes

    counts = np.where(is_hub, 0, degrees)
    listed = np.arange(len(nodes)).repeat(counts)
    entries = [nodes[listed], numbers[listed], -places_in(offsets_of(counts))]
    neighbors = _ask(topology, _neighbors, node_type, entries, direction)

    tried = np.flatnonzero(is_hub).repeat(sizes[is_hub])
    members = sets.values[spans(sets.offsets, set_of[is_hub])[0]]
    src, dst = (nodes[tried], members) if direction == "out" else (members, nodes[tried])
    found = are_edges(schema, topology, numbers[tried], src, dst)
    return np.append(listed, tried[found]), np.append(neighbors, members[found])


def _all_ends(schema: Schema, topology: Topology) -> tuple[HostArray, HostArray, HostArray]:
    """[edges, 2] for all types end to end, and each type's first row and size."""
    own = [t for t in schema.edges if schema.origin(t) == t]
    offsets = offsets_of(np.array([schema.count(t) for t in own]))
    ends, firsts = np.empty((offsets[-1], 2), schema.id_dtype), dict[EdgeType, int]()
    for edge_type, first, end in zip(own, offsets, offsets[1:], strict=False):
        ends[first:end] = np.column_stack(topology.device.fetch(topology.ends(edge_type)))
        firsts[edge_type] = first
    sizes = np.array(list(map(schema.count, schema.edges)))
    return ends, np.array([firsts[schema.origin(t)] for t in schema.edges]), sizes


def checked_ends(graph: Snapshot, numbers: HostArray, ids: HostArray) -> HostArray:
    """[2, N]: the sources and destinations of some edges, each of its own type."""
    schema, whole, ids = graph.schema, graph.topology.whole, check_integers("edges", ids)
    # One table serves many types, but would have to be made again after every change.
    if not schema.loaded and np.count_nonzero(np.bincount(numbers)) > MAX_FEW_TYPES:
        table, firsts, sizes = whole.index("all ends", _all_ends, schema, whole)
        if ((ids >= 0) & (ids < sizes[numbers])).all():
            ends: HostArray = table[firsts[numbers] + ids].T
            return np.where(traits_of(schema).made[numbers], ends[::-1], ends)
    ends = np.empty((2, len(ids)), schema.id_dtype)
    for number, places in by_value(numbers):
        edge_type = schema.edge_types[number]
        name = "edges" if places is EVERY else f"edges[{str(edge_type)!r}]"
        own = graph.check_ids(name, ids[places], edge_type)
        ends[:, places] = graph.topology.ends_of(edge_type, own)
    return ends

"""Products of a normalised adjacency and a column, a slab of nodes at a time.

Rows are scaled before and after they are summed, and never while: a GPU would fuse the two steps,
and round otherwise than a CPU.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from graphtap_kernels.arrays.floats import FLOAT32, is_float
from graphtap_kernels.arrays.gather import as_rows
from graphtap_kernels.arrays.ragged import offsets_of, pack
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.graph.withheld import refuse_withheld, visible_ids
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import Allocator
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.segments.reduce import reduce_segments


def _loops(topology: Topology, edge_type: EdgeType) -> HostArray:
    """Each self-loop's node."""
    found = []
    for piece in topology.entries(edge_type):
        owners, neighbors = topology.device.fetch([piece.owners, piece.neighbors])
        found.append(owners[owners == neighbors])
    return np.concatenate(found)


class Propagation:
    def __init__(
        self, graph: Snapshot, edge_type: EdgeType, name: str, norm: str, self_loops: bool
    ) -> None:
        if (node_type := edge_type.dst) != edge_type.src:
            raise InvalidInput(f"propagate needs edges within one node type, not {edge_type}.")
        self._column, table = graph.column(node_type, name), graph.columns[node_type]
        dtype, is_date = self._column.dtype, graph.schema.is_datetime(node_type, name)
        if name in table.categories or is_date or dtype.kind == "c":
            raise InvalidInput(
                f"The column {name!r} does not hold real numbers. To propagate labels, store them "
                "one-hot."
            )
        refuse_withheld(graph, name)
        self._graph, self._edge_type, self._norm = graph, edge_type, norm
        self._self_loops, self._earlier = self_loops, table.derived.get(name)
        self.dtype: np.dtype[Any] = dtype if is_float(dtype) else FLOAT32
        self._working = np.dtype(np.float64) if dtype == np.float64 else FLOAT32
        self.bytes_each = math.prod(self._column.shape) * self.dtype.itemsize

    def derivation(self) -> Derivation:
        """What the column itself had read of this edge type is visible, or it would be withheld."""
        own = {self._edge_type: visible_ids(self._graph.topology, self._edge_type)}
        return Derivation.of((self._earlier.edges if self._earlier else {}) | own)

    def hops(self, count: int, allocator: Allocator) -> Iterator[HostArray]:
        """`allocator` gives the results, and one more array of their shape."""
        graph, device, kind = self._graph, self._graph.device, self._edge_type
        shape, topology = self._column.shape, graph.topology
        rows = _Rows(topology, kind, self._self_loops)
        before, after = self._scales(rows.degrees + self._self_loops)
        scaled = as_rows(allocator(shape, self._working))
        worker = device if scaled.nbytes <= device.room() else device.host
        slabs, out = rows.slabs(worker.slab_items, scaled.shape[1]), None
        for _ in range(count):
            for own in slabs:
                stopping.check()
                source = as_rows(self._column.read(own) if out is None else out[own])
                with np.errstate(all="ignore"):
                    np.multiply(source, before[own], out=scaled[own], dtype=self._working)
            table, out = worker.upload(scaled), allocator(shape, self.dtype)
            for own in slabs:
                index, offsets = rows.neighbors(own)
                index = index if worker is device else device.download(index)
                if len(index):
                    sums = reduce_segments(worker, table, offsets, "sum", index)
                    found = worker.download(worker.compute(sums))
                else:
                    found = np.zeros_like(scaled[own])
                with np.errstate(all="ignore"):
                    if self._self_loops:
                        found += scaled[own]
                    found *= after[own]
                    as_rows(out)[own] = found
            del table
            yield out

    def _scales(self, degrees: HostArray) -> list[HostArray]:
        """For each node as a source, and as a destination."""
        inverse = np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees > 0)
        ones, root = np.ones(len(degrees)), np.sqrt(inverse)
        both = {"sym": (root, root), "mean": (ones, inverse), "sum": (ones, ones)}[self._norm]
        return [each.astype(self._working)[:, None] for each in both]


class _Rows:
    """The sources of each node's edges of one type, perhaps without its self-loops."""

    def __init__(self, topology: Topology, edge_type: EdgeType, skips_loops: bool) -> None:
        self._device, count = topology.device, topology.nodes[edge_type.dst]
        self._adjacency = topology.adjacency(edge_type.dst, "in")
        nodes, number = self._device.upload(np.arange(count)), topology.edges[edge_type].number
        self._begins, sizes = self._adjacency.find(number, nodes)
        self._sizes, self._loops = self._device.download(sizes), np.zeros(count, np.int64)
        if skips_loops:
            loops = topology.index(("self-loops", edge_type), _loops, topology, edge_type)
            self._loops = np.bincount(loops, minlength=count)
        self.degrees = self._sizes - self._loops

    def slabs(self, items: int, width: int) -> list[slice]:
        """Of about so many edges, or values of the result."""
        costs = offsets_of(self._sizes + np.int64(width // 4 + 1))
        cuts = np.unique(costs.searchsorted([*range(0, costs[-1], items), costs[-1]]))
        return [slice(*span) for span in pairwise(cuts.tolist())]

    def neighbors(self, nodes: slice) -> tuple[Array, HostArray]:
        device, offsets = self._device, offsets_of(self._sizes[nodes])
        spans = self._begins[nodes], device.upload(offsets), int(offsets[-1])
        found = pack(device, self._adjacency.neighbors, *spans)
        if not self._loops[nodes].any():
            return found, offsets
        found = device.download(found)
        owners = np.arange(nodes.start, nodes.stop, dtype=found.dtype).repeat(self._sizes[nodes])
        return device.upload(found[found != owners]), offsets_of(self.degrees[nodes])

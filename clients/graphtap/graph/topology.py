"""A graph's methods that read its edges."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graphtap.batch import Index
from graphtap.graph.handle import Handle
from graphtap.protocol import inputs
from graphtap.protocol.calls import Call, results
from graphtap.protocol.inputs import EdgeType, Ids, split_edge_type
from graphtap.protocol.methods import (
    call_of,
    remote,
)
from graphtap.protocol.options import (
    Direction,
)
from graphtap.protocol.schema import Summary
from graphtap.protocol.selection import as_ids

if TYPE_CHECKING:
    import scipy.sparse


class Topology(Handle):
    @remote
    def edges(
        self, *, edge_type: EdgeType | None = None, timeout: float | None = None
    ) -> Call[Index]:
        """The ids of the edges that are not held out."""
        return self._values("edges", edge_type=self.full_type("edges", edge_type))

    @remote
    def edge_ends(
        self, ids: Ids = None, *, edge_type: EdgeType | None = None, timeout: float | None = None
    ) -> Call[tuple[Index, Index]]:
        """The sources and targets of edges; by default of those that are not held out."""
        kind = self.full_type("edges", edge_type)
        if ids is None:
            chosen = yield from call_of(self.edges, edge_type=kind)
        else:
            chosen = as_ids("ids", ids, self._count("edges", kind))
        reply = yield from self._send("edge_ends", {"ids": chosen, "edge_type": kind})
        return reply.message["src"], reply.message["dst"]

    @remote
    def edge_ids(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        *,
        edge_type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[Index]:
        """The id of the first edge from each `src` to its `dst`, or -1."""
        kind = self.full_type("edges", edge_type)
        return self._values("edge_ids", edge_type=kind, **inputs.as_arrays(src=src, dst=dst))

    @remote
    def degrees(
        self,
        nodes: Ids = None,
        *,
        direction: Direction = "in",
        edge_type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[Index]:
        """Each node's degree: how many edges it can draw from. By default, its incoming ones.

        With `direction="both"`, a self-loop counts once.
        """
        kind = self.full_type("edges", edge_type)
        count = self._count("nodes", split_edge_type(kind)[0 if direction == "out" else 2])
        ids = None if nodes is None else as_ids("nodes", nodes, count)
        return self._values("degrees", nodes=ids, direction=direction, edge_type=kind)

    @remote
    def adjacency(
        self, *, edge_type: EdgeType | None = None, timeout: float | None = None
    ) -> Call["scipy.sparse.csr_array"]:
        """The adjacency matrix, as SciPy's CSR array with a row for each source.

        Each edge is a float32 one. Nothing is sorted or merged.
        """
        import scipy.sparse

        call = self._send("adjacency", {"edge_type": self.full_type("edges", edge_type)})
        indices, indptr, shape = yield from results(call, "indices", "indptr", "shape")
        ones = np.ones(len(indices), np.float32)
        return scipy.sparse.csr_array((ones, indices, indptr), tuple(shape))

    @remote
    def summary(self, *, timeout: float | None = None) -> Call[Summary]:
        """Statistics of the graph: self-loops, duplicate edges, isolated nodes and in-degrees."""
        return Summary(**(yield from self._send("summary", {})).message)

"""A graph's methods that give arrays."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from graphtap.batch import Index
from graphtap.graph.handle import On
from graphtap.graph.link_inputs import LinkInputs
from graphtap.ingest import uploads
from graphtap.protocol import inputs, text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, results
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import EdgeType, Ids, Nodes, as_ids, split_edge_type
from graphtap.protocol.methods import (
    Async,
    Later,
    Sync,
    call_of,
    remote,
    remote_overloads,
)
from graphtap.protocol.options import (
    Direction,
    NegativeOptions,
    ReadoutOptions,
    Reduction,
    WalkOptions,
)
from graphtap.protocol.schema import Summary

if TYPE_CHECKING:
    import scipy.sparse


Pooling = Literal["sum", "mean", "max", "min", "softmax"]


class Queries(LinkInputs):
    # Walks, negatives and splits

    @overload
    def random_walk(
        self: Sync,
        starts: Nodes,
        length: int,
        *,
        return_e_id: Literal[True],
        timeout: float | None = None,
        **options: Unpack[WalkOptions],
    ) -> tuple[Index, Index]: ...
    @overload
    def random_walk(
        self: Sync,
        starts: Nodes,
        length: int,
        *,
        timeout: float | None = None,
        **options: Unpack[WalkOptions],
    ) -> Index: ...
    @overload
    def random_walk(
        self: Async,
        starts: Nodes,
        length: int,
        *,
        return_e_id: Literal[True],
        timeout: float | None = None,
        **options: Unpack[WalkOptions],
    ) -> Later[tuple[Index, Index]]: ...
    @overload
    def random_walk(
        self: Async,
        starts: Nodes,
        length: int,
        *,
        timeout: float | None = None,
        **options: Unpack[WalkOptions],
    ) -> Later[Index]: ...
    @remote_overloads
    def random_walk(
        self,
        starts: Nodes,
        length: int,
        *,
        return_e_id: bool = False,
        timeout: float | None = None,
        **options: Unpack[WalkOptions],
    ) -> Call[Index | tuple[Index, Index]]:
        """[starts, length + 1] nodes along outgoing edges; -1 pads a dead end.

        With `return_e_id`, also the [starts, length] edges taken, where a restart is -1.
        """
        fields = yield from self._walk_fields(starts, options)
        fields |= {"length": length, "return_e_id": return_e_id}
        names = ("values", "e_id") if return_e_id else ()
        found: Index = yield from results(self._send("random_walk", fields), *names)
        return found

    @remote
    def top_neighbors(
        self,
        starts: Nodes,
        k: int,
        *,
        length: int = 2,
        num_walks: int = 10,
        timeout: float | None = None,
        **options: Unpack[WalkOptions],
    ) -> Call[tuple[Index, Index]]:
        """As in PinSAGE: the k other nodes that walks from each start visit most, and how often."""
        fields = yield from self._walk_fields(starts, options)
        fields |= {"k": k, "length": length, "num_walks": num_walks}
        ids, visits = yield from results(self._send("top_neighbors", fields), "values", "visits")
        return ids, visits

    @remote
    def ppr(
        self,
        seeds: Ids,
        k: int,
        alpha: float = 0.15,
        eps: float = 1e-4,
        *,
        edge_type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[tuple[Index, AnyArray]]:
        """[seeds, k] top nodes by personalised PageRank along outgoing edges, and their scores.

        `alpha` is the chance of a restart. A smaller `eps` looks further, and is more exact. The
        seed is among the nodes, and -1 and 0 pad a row that has reached fewer than k.
        """
        kind = self.full_type("edges", edge_type)
        chosen = yield from self._select("seeds", seeds, "nodes", split_edge_type(kind)[0])
        fields = {"seeds": chosen.ids, "k": k, "alpha": alpha, "eps": eps, "edge_type": kind}
        ids, scores = yield from results(self._send("ppr", fields), "values", "scores")
        return ids, scores

    @remote
    def negatives(
        self,
        sources: Ids,
        amount: int = 1,
        *,
        timeout: float | None = None,
        **options: Unpack[NegativeOptions],
    ) -> Call[Index]:
        """[sources, amount] other nodes for each source, by default drawn uniformly.

        They avoid the edges that a batch could see, or with `filtered` every stored edge. With
        `shared_negatives`, each row is the same set, with -1 for what its source must avoid.
        """
        kind = self.full_type("edges", options.get("edge_type"))
        chosen = yield from self._select("sources", sources, "nodes", split_edge_type(kind)[0])
        fields = chosen.align(request_fields(options, NegativeOptions)) | {"edge_type": kind}
        fields |= yield from self._candidates(fields, [kind])
        found: Index = yield from self._values(
            "negatives", sources=chosen.ids, amount=amount, **fields
        )
        return found

    @remote
    def split_edges(
        self,
        fractions: Sequence[float] | AnyArray,
        *,
        random_seed: int | None = None,
        by: str | None = None,
        edge_type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[list[Index]]:
        """Sets of edge ids: at random, or from early to late `by` a column of times."""
        fields = {"fractions": inputs.as_lists(fractions), "random_seed": random_seed, "by": by}
        return self._values("split_edges", edge_type=self.full_type("edges", edge_type), **fields)

    # Topology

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
        """How many edges each node can draw from, so with `both` a self-loop counts once."""
        kind = self.full_type("edges", edge_type)
        count = self._count("nodes", split_edge_type(kind)[0 if direction == "out" else 2])
        ids = None if nodes is None else as_ids("nodes", nodes, count)
        return self._values("degrees", nodes=ids, direction=direction, edge_type=kind)

    @remote
    def adjacency(
        self, *, edge_type: EdgeType | None = None, timeout: float | None = None
    ) -> Call["scipy.sparse.csr_array"]:
        """A float32 one for each edge, in the row of its source. Nothing is sorted or merged."""
        import scipy.sparse

        call = self._send("adjacency", {"edge_type": self.full_type("edges", edge_type)})
        indices, indptr, shape = yield from results(call, "indices", "indptr", "shape")
        ones = np.ones(len(indices), np.float32)
        return scipy.sparse.csr_array((ones, indices, indptr), tuple(shape))

    @remote
    def summary(self, *, timeout: float | None = None) -> Call[Summary]:
        """Self-loops, duplicates, isolated nodes and in-degrees."""
        return Summary(**(yield from self._send("summary", {})).message)

    # Columns and keys

    @remote
    def take(
        self,
        name: str,
        ids: Ids = None,
        *,
        on: On = "nodes",
        type: EdgeType | None = None,
        dtype: inputs.DType = None,
        timeout: float | None = None,
    ) -> Call[AnyArray]:
        """Rows of a node or an edge column. By default row i is id i's, or 0 if that is removed."""
        column = self._column(name, on, type)
        rows = None if ids is None else as_ids("ids", ids, self._count(on, type))
        return self._values("take", ids=rows, dtype=inputs.dtype_name(dtype), **column)

    @remote
    def nodes(
        self,
        where: Mapping[str, object] | None = None,
        *,
        type: str | None = None,
        timeout: float | None = None,
    ) -> Call[Index]:
        """The ids of the nodes whose columns have the given value, or one of a list of values."""
        wanted = {name: inputs.as_filter(name, value) for name, value in (where or {}).items()}
        return self._values("nodes", where=wanted, node_type=type)

    @remote
    def ids(
        self, keys: ArrayLike, *, type: str | None = None, timeout: float | None = None
    ) -> Call[Index]:
        """The ids of the nodes with these keys. In a graph without keys, a key is an id."""
        return self._values("ids", keys=uploads.names_message("keys", keys), node_type=type)

    @remote
    def keys(
        self, ids: Ids = None, *, type: str | None = None, timeout: float | None = None
    ) -> Call[list[Any]]:
        """The nodes' own ids, as they were given: strings or integers. By default key i is id i's,
        or None if that is removed.
        """
        chosen = None if ids is None else as_ids("ids", ids, self._count("nodes", type))
        reply = yield from self._send("keys", {"ids": chosen, "node_type": type})
        return text.from_reply(reply.message)

    @remote
    def categories(
        self,
        name: str,
        *,
        on: Literal[On, "members"] = "nodes",
        type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[list[str]]:
        """What the codes of a text column stand for. The code -1 is a missing value."""
        fields = {"name": name, "on": on, "type": type and inputs.type_name(type)}
        return text.from_reply((yield from self._send("categories", fields)).message)

    @remote
    def segment_reduce(
        self,
        name: str,
        indices: ArrayLike,
        segment_ids: ArrayLike,
        reduce: Reduction,
        *,
        num_segments: int | None = None,
        on: On = "nodes",
        type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[AnyArray]:
        """Reduce a column's rows `indices`, by their sorted `segment_ids`."""
        fields = inputs.as_arrays(indices=indices, segment_ids=segment_ids)
        fields |= self._column(name, on, type)
        return self._values("segment_reduce", reduce=reduce, num_segments=num_segments, **fields)

    @overload
    def readout(
        self: Sync,
        name: str,
        reduce: Literal["topk"],
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> tuple[AnyArray, Index]: ...
    @overload
    def readout(
        self: Sync,
        name: str,
        reduce: Pooling,
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> AnyArray: ...
    @overload
    def readout(
        self: Async,
        name: str,
        reduce: Literal["topk"],
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> Later[tuple[AnyArray, Index]]: ...
    @overload
    def readout(
        self: Async,
        name: str,
        reduce: Pooling,
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> Later[AnyArray]: ...
    @remote_overloads
    def readout(
        self,
        name: str,
        reduce: str,
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> Call[AnyArray | tuple[AnyArray, Index]]:
        """Reduce a column within each member; a graph that is no collection is one member.

        `sum` and `mean` take `weight_attr`. `topk` takes `k`, `by` and `descending`, and gives
        values and indices as `ops.segment_topk` does. `softmax` gives the members' rows in turn.
        """
        fields = request_fields(options, ReadoutOptions)
        fields |= self._column(name, options.get("on", "nodes"), options.get("type"))
        if "members" in fields:
            fields["members"] = as_ids("members", fields["members"], self.num_members)
        names = ("values", "indices") if reduce == "topk" else ()
        return results(self._send("readout", fields | {"reduce": reduce}), *names)

    def _walk_fields(self, starts: Nodes, options: WalkOptions) -> Call[Message]:
        fields, (node_type, ids) = request_fields(options, WalkOptions), inputs.split_type(starts)
        metapath = [self.full_type("edges", each) for each in fields.get("metapath") or [None]]
        chosen = yield from self._select("starts", ids, "nodes", split_edge_type(metapath[0])[0])
        return fields | {"starts": chosen.ids, "node_type": node_type, "metapath": metapath}

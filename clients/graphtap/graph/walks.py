"""A graph's methods that follow edges from nodes: random walks and PageRank."""

from typing import Literal, Unpack, overload

from graphtap.batch import Index
from graphtap.graph.handle import Handle
from graphtap.protocol import inputs
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, results
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import EdgeType, Ids, Nodes, split_edge_type
from graphtap.protocol.methods import (
    Async,
    Later,
    Sync,
    remote,
    remote_overloads,
)
from graphtap.protocol.options import (
    WalkOptions,
)


class Walks(Handle):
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
        """Walk along outgoing edges. Returns [starts, length + 1] node ids; -1 pads a dead end.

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
        """Each seed's top k nodes by personalised PageRank along outgoing edges. Returns their
        ids and their scores, both [seeds, k].

        `alpha` is the chance of a restart. A smaller `eps` looks further, and is more exact. The
        seed is among the nodes, and -1 and 0 pad a row that has reached fewer than k.
        """
        kind = self.full_type("edges", edge_type)
        chosen = yield from self._select("seeds", seeds, "nodes", split_edge_type(kind)[0])
        fields = {"seeds": chosen.ids, "k": k, "alpha": alpha, "eps": eps, "edge_type": kind}
        ids, scores = yield from results(self._send("ppr", fields), "values", "scores")
        return ids, scores

    def _walk_fields(self, starts: Nodes, options: WalkOptions) -> Call[Message]:
        fields, (node_type, ids) = request_fields(options, WalkOptions), inputs.split_type(starts)
        metapath = [self.full_type("edges", each) for each in fields.get("metapath") or [None]]
        chosen = yield from self._select("starts", ids, "nodes", split_edge_type(metapath[0])[0])
        return fields | {"starts": chosen.ids, "node_type": node_type, "metapath": metapath}

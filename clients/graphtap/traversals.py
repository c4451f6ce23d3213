"""The calls on a graph that draw at random and give arrays: walks, negatives and splits."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from graphtap.batch import Index, split_edge_type
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import EdgeType, Ids, Nodes, as_ids, as_lists, select, split_type
from graphtap.protocol.options import NegativeOptions, aligned, request_fields
from graphtap.stored import StoredGraph


class WalkOptions(TypedDict, total=False):
    p: float
    q: float
    restart_prob: float
    weight_attr: str | None
    metapath: Sequence[EdgeType] | None
    random_seed: int | None


class Traversals(StoredGraph):
    def _walk(self, method: str, starts: Nodes, options: WalkOptions, **more: Any) -> Message:
        node_type, ids = split_type(starts)
        given: Sequence[EdgeType | None] = options.get("metapath") or [None]
        metapath = [self.full_type("edges", each) for each in given]
        chosen = as_ids("starts", ids, self._count("nodes", split_edge_type(metapath[0])[0]))
        fields = {"starts": chosen, "node_type": node_type, "metapath": metapath}
        return self._call(method, {**options, **more, **fields}).message

    @overload
    def random_walk(
        self,
        starts: Nodes,
        length: int,
        *,
        return_e_id: Literal[True],
        **options: Unpack[WalkOptions],
    ) -> tuple[Index, Index]: ...
    @overload
    def random_walk(self, starts: Nodes, length: int, **options: Unpack[WalkOptions]) -> Index: ...
    def random_walk(
        self,
        starts: Nodes,
        length: int,
        *,
        return_e_id: bool = False,
        **options: Unpack[WalkOptions],
    ) -> Any:
        """[starts, length + 1] nodes along outgoing edges; -1 pads a dead end.

        With `return_e_id`, also the [starts, length] edges taken, where a restart is -1.
        """
        reply = self._walk("random_walk", starts, options, length=length, return_e_id=return_e_id)
        return (reply["values"], reply["e_id"]) if return_e_id else reply["values"]

    def top_neighbors(
        self,
        starts: Nodes,
        k: int,
        *,
        length: int = 2,
        num_walks: int = 10,
        **options: Unpack[WalkOptions],
    ) -> tuple[Index, Index]:
        """As in PinSAGE: the k other nodes that walks from each start visit most, and how often."""
        reply = self._walk(
            "top_neighbors", starts, options, k=k, length=length, num_walks=num_walks
        )
        return reply["values"], reply["visits"]

    def negatives(self, sources: Ids, amount: int = 1, **options: Unpack[NegativeOptions]) -> Index:
        """[sources, amount] other nodes for each source, drawn uniformly.

        They avoid the edges that a batch could see, or with `filtered` every stored edge.
        """
        kind = self.full_type("edges", options.get("edge_type"))
        chosen = select("sources", sources, self._count("nodes", split_edge_type(kind)[0]))
        fields = request_fields(options, NegativeOptions, amount=amount, edge_type=kind)
        return self._values("negatives", sources=chosen.ids, **aligned(fields, chosen))

    def split_edges(
        self,
        fractions: Sequence[float],
        *,
        random_seed: int | None = None,
        by: str | None = None,
        edge_type: EdgeType | None = None,
    ) -> list[Index]:
        """Sets of edge ids: at random, or from early to late `by` a column of times."""
        fields = {"fractions": as_lists(fractions), "random_seed": random_seed, "by": by}
        return list(
            self._values("split_edges", edge_type=self.full_type("edges", edge_type), **fields)
        )

"""A graph's methods that prepare link prediction: negatives and splits."""

from collections.abc import Sequence
from typing import Unpack

from graphtap.batch import Index
from graphtap.graph.link_inputs import LinkInputs
from graphtap.protocol import inputs
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.inputs import EdgeType, Ids, split_edge_type
from graphtap.protocol.methods import (
    remote,
)
from graphtap.protocol.options import (
    NegativeOptions,
)


class LinkQueries(LinkInputs):
    @remote
    def negatives(
        self,
        sources: Ids,
        amount: int = 1,
        *,
        timeout: float | None = None,
        **options: Unpack[NegativeOptions],
    ) -> Call[Index]:
        """Draw negative destinations, uniformly by default. Returns [sources, amount] node ids.

        They avoid the edges that a batch could see, or with `filtered` every stored edge. With
        `shared_negatives`, each row is the same set, with -1 for what its source must avoid.
        """
        kind = self.full_type("edges", options.get("edge_type"))
        chosen = yield from self._select("sources", sources, "nodes", split_edge_type(kind)[0])
        chosen.check_order(options)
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
        """Split the edge ids into sets: at random, or from early to late `by` a column of times."""
        fields = {"fractions": inputs.as_lists(fractions), "random_seed": random_seed, "by": by}
        return self._values("split_edges", edge_type=self.full_type("edges", edge_type), **fields)

"""A graph's loaders of induced subgraphs."""

from typing import Unpack, overload

import numpy as np

from graphtap.batch import Batch
from graphtap.epochs import at_least
from graphtap.graph.loader_options import (
    ClusterLoaderOptions,
    ClusterOutputOptions,
    SaintLoaderOptions,
    SaintOutputOptions,
)
from graphtap.graph.loaders import Loaders
from graphtap.layers import NO_LAYERS
from graphtap.loader import BaseLoader, Item, Loader, NewLoader, makes_loader
from graphtap.padding import Padding
from graphtap.protocol.calls import Call
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import split_edge_type
from graphtap.protocol.methods import Async, Sync
from graphtap.protocol.selection import Selection
from graphtap.protocol.subgraph_requests import SaintSampler, saint_steps


def _refuse_hops(fields: Message) -> None:
    if "layers" in fields:
        raise InvalidRequest(NO_LAYERS["whole"])
    if "pad_to" in fields and Padding(fields["pad_to"], 1).is_by_hop:
        raise InvalidRequest("An induced subgraph has no hops: give pad_to two totals.")


class SubgraphLoaders(Loaders):
    @overload
    def cluster_loader(
        self: Sync, column: str, **options: Unpack[ClusterLoaderOptions]
    ) -> Loader[Batch]: ...
    @overload
    def cluster_loader(
        self: Sync, column: str, **options: Unpack[ClusterOutputOptions[Item]]
    ) -> Loader[Item]: ...
    @overload
    def cluster_loader(
        self: Async, column: str, **options: Unpack[ClusterLoaderOptions]
    ) -> NewLoader[Batch]: ...
    @overload
    def cluster_loader(
        self: Async, column: str, **options: Unpack[ClusterOutputOptions[Item]]
    ) -> NewLoader[Item]: ...
    @makes_loader
    def cluster_loader(self, column: str, **options: object) -> Call[BaseLoader]:
        """A loader for Cluster-GCN: each batch is the subgraph induced on `batch_size` clusters.

        `column` has each node's cluster, as an integer or as text. A node whose id is negative or
        missing is in none. A batch's `input_id` has the ids of its clusters.
        """
        _refuse_hops(fields := request_fields(options, ClusterOutputOptions))
        which = {"column": column, "node_type": fields.pop("type", None)}
        ids = yield from self._values("cluster_ids", **which)
        return self._loader("clusters", fields | which | {"ids": ids}, Selection(ids, len(ids)))

    @overload
    def saint_loader(
        self: Sync,
        by: SaintSampler = "walk",
        *,
        budget: int,
        num_steps: int | None = None,
        **options: Unpack[SaintLoaderOptions],
    ) -> Loader[Batch]: ...
    @overload
    def saint_loader(
        self: Sync,
        by: SaintSampler = "walk",
        *,
        budget: int,
        num_steps: int | None = None,
        **options: Unpack[SaintOutputOptions[Item]],
    ) -> Loader[Item]: ...
    @overload
    def saint_loader(
        self: Async,
        by: SaintSampler = "walk",
        *,
        budget: int,
        num_steps: int | None = None,
        **options: Unpack[SaintLoaderOptions],
    ) -> NewLoader[Batch]: ...
    @overload
    def saint_loader(
        self: Async,
        by: SaintSampler = "walk",
        *,
        budget: int,
        num_steps: int | None = None,
        **options: Unpack[SaintOutputOptions[Item]],
    ) -> NewLoader[Item]: ...
    @makes_loader
    def saint_loader(
        self,
        by: SaintSampler = "walk",
        *,
        budget: int,
        num_steps: int | None = None,
        **options: object,
    ) -> Call[BaseLoader]:
        """A loader for GraphSAINT: subgraphs induced on `budget` random nodes, edges or walks.

        An epoch has `num_steps` of them, which ranks divide; by default it draws as many nodes as
        there are. Each has `node_norm` and `edge_norm`, unless `coverage` is 0.
        """
        _refuse_hops(fields := request_fields(options, SaintOutputOptions))
        for name in sorted(fields.keys() & {"batch_size", "shuffle", "drop_last"}):
            raise InvalidRequest(
                f"{name} has no meaning for saint_loader, which draws each batch afresh. "
                "budget sets their size."
            )
        if "walk_length" in fields:
            fields["walk_length"] = at_least("walk_length", fields["walk_length"], 1)
        kind = self.full_type("edges", fields.get("edge_type"))
        fields |= {"by": by, "budget": at_least("budget", budget, 1), "edge_type": kind}
        draws = fields["budget"] * (saint_steps(by, fields.get("walk_length")) + 1)
        if num_steps is None:
            nodes = self.info.nodes[split_edge_type(kind)[0]]
            num_steps = -(-(nodes.count - nodes.removed) // draws)
        yield from ()  # A call, though it asks nothing.
        return self._loader(
            "saint", fields, Selection(np.arange(at_least("num_steps", num_steps, 0)))
        )

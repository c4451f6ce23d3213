"""A handle on one version of a graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from graphtap.batch import Batch, Index
from graphtap.inputs import ColumnNames, Fanouts, Ids, Nodes, as_ids, as_lists, split_type
from graphtap.loader import Loader, LoaderOptions
from graphtap.protocol import batches
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.requests import Direction, Reduction
from graphtap.stored import StoredGraph


class ColumnOptions(TypedDict, total=False):
    return_e_id: bool
    node_data: ColumnNames
    edge_data: ColumnNames


class SampleOptions(ColumnOptions, total=False):
    replace: bool
    direction: Direction
    expand: Literal["new", "all"]
    disjoint: bool
    seed_data: Sequence[str]
    weight_attr: str | None
    node_weight_attr: str | None
    max_nodes: int | None
    pre_aggregate: Sequence[str] | Mapping[str, Reduction]


class MemberOptions(ColumnOptions, total=False):
    member_data: Sequence[str]


class NodeLoaderOptions(SampleOptions, LoaderOptions, total=False):
    pass


class MemberLoaderOptions(MemberOptions, LoaderOptions, total=False):
    pass


class Graph(StoredGraph):
    """One version of a graph. Here are the calls that give batches; `StoredGraph` has the rest."""

    def _batches(self, method: str, fields: Message) -> tuple[list[Batch], int]:
        reply = self._call(method, fields)
        expand = fields.get("expand", "new")
        return [Batch(one, expand) for one in batches.split(reply.message, reply.keep)], reply.size

    def sample(
        self,
        seeds: Nodes,
        num_neighbors: Fanouts,
        *,
        random_seed: int | None = None,
        **options: Unpack[SampleOptions],
    ) -> Batch:
        """Sample the seeds' neighbourhoods, with one fan-out for each hop from the seeds outwards.

        By default each node that is new to the batch draws up to that many of its incoming edges,
        uniformly and without replacement; -1 takes them all. The same request with the same
        `random_seed` gives the same batch, on any device.
        """
        node_type, ids = self._nodes("seeds", seeds)
        fields = _fields(options, SampleOptions, num_neighbors=num_neighbors)
        fields |= {"seeds": ids, "node_type": node_type, "random_seed": random_seed}
        return self._batches("sample", fields)[0][0]

    def loader(
        self, seeds: Nodes, num_neighbors: Fanouts, **options: Unpack[NodeLoaderOptions]
    ) -> Loader:
        """Batches of `sample` over all of `seeds`, an epoch for each pass."""
        node_type, ids = self._nodes("seeds", seeds)
        fields = _fields(
            options, NodeLoaderOptions, num_neighbors=num_neighbors, node_type=node_type
        )
        return self._loader("sample", {"seeds": ids}, fields)

    def _loader(self, method: str, inputs: dict[str, AnyArray], fields: Message) -> Loader:
        (name, first), *_ = inputs.items()
        if first.ndim != 1:
            raise InvalidRequest(
                f"{name} must be a flat array of integers, got shape {first.shape}."
            )
        own = {name: fields.pop(name) for name in LoaderOptions.__annotations__ if name in fields}
        copies = {name: array.copy() for name, array in inputs.items()}
        return Loader(partial(self._fetch, method, fields, copies), len(first), **own)

    def _fetch(
        self,
        method: str,
        fields: Message,
        inputs: dict[str, AnyArray],
        positions: Index,
        batch_size: int,
        random_seeds: list[int],
    ) -> tuple[list[Batch], int]:
        chosen = {name: array[positions] for name, array in inputs.items()}
        cuts: Message = {"batch_size": batch_size}
        if method != "members":
            cuts["random_seed"] = random_seeds
        return self._batches(method, fields | chosen | cuts)

    @overload
    def subgraph(  # type: ignore[overload-overlap]
        self, nodes: Sequence[Sequence[int] | AnyArray], **options: Unpack[ColumnOptions]
    ) -> list[Batch]: ...
    @overload
    def subgraph(self, nodes: Nodes, **options: Unpack[ColumnOptions]) -> Batch: ...
    def subgraph(self, nodes: Any, **options: Unpack[ColumnOptions]) -> Batch | list[Batch]:
        """The subgraph induced on distinct nodes, in the order given. Many lists give many."""
        node_type, nodes = split_type(nodes)
        many = isinstance(nodes, list | tuple) and len(nodes) > 0 and np.ndim(nodes[0]) > 0
        count = self._count("nodes", node_type)
        sets = [as_ids("nodes", each, count) for each in (nodes if many else [nodes])]
        filled = [ids for ids in sets if ids.size] or sets
        fields = _fields(options, ColumnOptions, nodes=np.concatenate(filled), node_type=node_type)
        batches = self._batches("subgraph", fields | {"sizes": np.array(list(map(len, sets)))})[0]
        return batches if many else batches[0]

    def members(self, ids: Ids = None, **options: Unpack[MemberOptions]) -> Batch:
        """Members of a collection as one graph, with `batch` and `ptr` to tell them apart."""
        chosen = {"ids": as_ids("ids", ids, self.num_members)}
        return self._batches("members", _fields(options, MemberOptions, **chosen))[0][0]

    def member_loader(self, ids: Ids = None, **options: Unpack[MemberLoaderOptions]) -> Loader:
        """Batches of `members` over all of `ids`, an epoch for each pass."""
        chosen = {"ids": as_ids("ids", ids, self.num_members)}
        return self._loader("members", chosen, _fields(options, MemberLoaderOptions))


def _fields(options: Any, allowed: type, **more: Any) -> Message:
    """Options as request fields. Only lists and dicts need any care."""
    known = allowed.__annotations__
    for name in options.keys() - known.keys():
        raise InvalidRequest(f"{name}: there is no such option. Options: {', '.join(known)}.")
    fields = {**options, **more}
    for name in ("node_data", "edge_data", "seed_data", "member_data", "num_neighbors"):
        if name in fields:
            fields[name] = as_lists(fields[name])
    if not isinstance(fields.get("pre_aggregate", {}), Mapping):
        fields["pre_aggregate"] = dict.fromkeys(as_lists(fields["pre_aggregate"]), "mean")
    return fields

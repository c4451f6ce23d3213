"""A handle on one version of a graph."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from graphtap.batch import Batch, Index
from graphtap.connection import Reply
from graphtap.inputs import (
    ColumnNames,
    EdgeType,
    Fanouts,
    Ids,
    Nodes,
    as_ids,
    as_lists,
    type_name,
)
from graphtap.loader import Loader, LoaderOptions
from graphtap.protocol import batches
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.schema import GraphInfo, Schema

if TYPE_CHECKING:
    from graphtap.client import Client


class SampleOptions(TypedDict, total=False):
    replace: bool
    direction: Literal["in", "out", "both"]
    expand: Literal["new", "all"]
    disjoint: bool
    return_e_id: bool
    node_data: ColumnNames
    edge_data: ColumnNames
    seed_data: Sequence[str]


class NodeLoaderOptions(SampleOptions, LoaderOptions, total=False):
    pass


class Graph:
    def __init__(self, client: "Client", info: GraphInfo) -> None:
        self.client, self.info = client, info
        self.name, self.version = info.name, info.version
        self.num_nodes, self.num_edges = info.num_nodes, info.num_edges

    @property
    def schema(self) -> Schema:
        """The node types and edge types, with their counts and columns."""
        return Schema(typed=self.info.typed, nodes=self.info.nodes, edges=self.info.edges)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def _call(self, method: str, fields: Message) -> Reply:
        path = f"/v1/graphs/{self.name}/{method}"
        return self.client.connection.call(path, fields | {"version": self.version})

    def _count(self, on: str, name: str | None) -> int:
        """How many nodes or edges a type has. The server explains a name that fits no one type."""
        types = self.info.nodes if on == "nodes" else self.info.edges
        counts = [
            schema.count
            for full, schema in types.items()
            if name in (None, full, full.partition(":")[2].rpartition(":")[0])
        ]
        if len(counts) != 1:
            given = "no type was named" if name is None else f"got {name!r}"
            raise InvalidRequest(f"Name one type of {on}, of: {', '.join(types)}; {given}.")
        return counts[0]

    def _nodes(self, name: str, nodes: Nodes) -> tuple[str | None, AnyArray]:
        """Split `ids`, `"type"` or `("type", ids)`."""
        node_type: str | None = None
        ids: Any
        if isinstance(nodes, str):
            node_type, ids = nodes, None
        elif isinstance(nodes, tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
            node_type, ids = nodes
        else:
            ids = nodes
        return node_type, as_ids(name, ids, self._count("nodes", node_type))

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
        fields = _sample_fields(num_neighbors, options)
        fields |= {"seeds": ids, "node_type": node_type, "random_seed": random_seed}
        return self._batches("sample", fields)[0][0]

    def loader(
        self, seeds: Nodes, num_neighbors: Fanouts, **options: Unpack[NodeLoaderOptions]
    ) -> Loader:
        """Batches of `sample` over all of `seeds`, an epoch for each pass."""
        node_type, ids = self._nodes("seeds", seeds)
        if ids.ndim != 1:
            raise InvalidRequest(f"seeds must be a flat array of integers, got shape {ids.shape}.")
        rest: dict[str, Any] = dict(options)
        own = {name: rest.pop(name) for name in LoaderOptions.__annotations__ if name in rest}
        fields = _sample_fields(num_neighbors, rest) | {"node_type": node_type}
        fetch = partial(self._fetch, "sample", fields, {"seeds": ids.copy()})
        return Loader(fetch, len(ids), **own)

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
        cuts = {"batch_size": batch_size, "random_seed": random_seeds}
        return self._batches(method, fields | chosen | cuts)

    def take(
        self,
        name: str,
        ids: Ids = None,
        *,
        on: Literal["nodes", "edges"] = "nodes",
        type: EdgeType | None = None,
    ) -> AnyArray:
        """Rows of a node column or an edge column."""
        kind = None if type is None else type_name(type)
        rows = as_ids("ids", ids, self._count(on, kind))
        reply = self._call("take", {"name": name, "ids": rows, "on": on, "type": kind})
        values: AnyArray = reply.message["values"]
        return values


def _sample_fields(num_neighbors: Fanouts, options: Any) -> Message:
    lists = {name: as_lists(value) for name, value in options.items() if name.endswith("_data")}
    return {**options, **lists, "num_neighbors": as_lists(num_neighbors)}

"""A handle on one version of a graph."""

import copy
import zlib
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from graphtap.batch import Batch, Index, split_edge_type
from graphtap.loader import PREFETCH, Loader, LoaderOptions
from graphtap.protocol import batches
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import (
    Fanouts,
    Ids,
    Nodes,
    Selection,
    Values,
    as_array,
    as_ids,
    numbers_in,
    rows_of,
    select,
    split_type,
)
from graphtap.protocol.link_requests import check_labels
from graphtap.protocol.options import (
    PER_INPUT,
    ColumnOptions,
    LinkLoaderOptions,
    LinkOptions,
    MemberLoaderOptions,
    MemberOptions,
    NodeLoaderOptions,
    SampleOptions,
    aligned,
    request_fields,
)
from graphtap.traversals import Traversals


class Graph(Traversals):
    """One version of a graph. Here are the calls that give batches; its bases have the rest."""

    def _batches(self, method: str, fields: Message) -> tuple[list[Batch], float]:
        reply = self._call(method, fields)
        expand = fields.get("expand", "new")
        found = [Batch(one, expand) for one in batches.split(reply.message, reply.keep)]
        for batch in found if "edge_type" in fields else ():
            batch.edge_type = split_edge_type(fields["edge_type"])
        return found, reply.size / reply.advice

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
        node_type, chosen = self._nodes("seeds", seeds)
        fields = request_fields(options, SampleOptions, num_neighbors=num_neighbors)
        fields |= {"seeds": chosen.ids, "node_type": node_type, "random_seed": random_seed}
        return self._batches("sample", aligned(fields, chosen))[0][0]

    def loader(
        self, seeds: Nodes, num_neighbors: Fanouts, **options: Unpack[NodeLoaderOptions]
    ) -> Loader:
        """Batches of `sample` over all of `seeds`, an epoch for each pass."""
        node_type, chosen = self._nodes("seeds", seeds)
        fields = request_fields(
            options, NodeLoaderOptions, num_neighbors=num_neighbors, node_type=node_type
        )
        return self._loader("sample", {"seeds": chosen.ids}, chosen, fields)

    def _links(self, edges: Ids, fields: Message) -> tuple[dict[str, AnyArray], Selection]:
        """Take the links out of the options, as edge ids or as pairs."""
        kind = fields["edge_type"] = self.full_type("edges", fields.get("edge_type"))
        pairs, count = fields.pop("pairs", None), self._count("edges", kind)
        if pairs is None:
            is_rest = edges is None and self._view is not None
            chosen = (
                Selection(self.edges(edge_type=kind), count)
                if is_rest
                else select("edges", edges, count)
            )
            return {"edges": chosen.ids}, chosen
        if edges is not None or len(pairs) != 2:
            raise InvalidRequest("Give edge ids, or pairs of shape [2, N], but not both.")
        src, dst = (as_array("pairs", pairs[side]) for side in range(2))
        return {"src": src, "dst": dst}, Selection(src)

    def sample_links(
        self,
        edges: Ids = None,
        num_neighbors: Fanouts = (),
        *,
        random_seed: int | None = None,
        **options: Unpack[LinkOptions],
    ) -> Batch:
        """Sample around links, given as edge ids or `pairs=`, and around their `negatives`.

        The edges between the ends of each are hidden before the draw, unless `hide_targets` is
        False. With no links given, they are all the edges that are not held out.
        """
        fields = request_fields(
            options, LinkOptions, num_neighbors=num_neighbors, random_seed=random_seed
        )
        links, chosen = self._links(edges, fields)
        return self._batches("sample_links", aligned(fields, chosen) | links)[0][0]

    def link_loader(
        self, edges: Ids = None, num_neighbors: Fanouts = (), **options: Unpack[LinkLoaderOptions]
    ) -> Loader:
        """Batches of `sample_links` over all the links, an epoch for each pass."""
        fields = request_fields(options, LinkLoaderOptions, num_neighbors=num_neighbors)
        return self._loader("sample_links", *self._links(edges, fields), fields)

    def _loader(
        self, method: str, ids: dict[str, AnyArray], chosen: Selection, fields: Message
    ) -> Loader:
        fields, ((name, first), *_) = aligned(fields, chosen), ids.items()
        inputs: dict[str, Values] = ids | {n: fields.pop(n) for n in PER_INPUT if n in fields}
        if len({numbers_in(values).shape[:1] for values in inputs.values()}) > 1:
            raise InvalidRequest(f"{' and '.join(inputs)} must be equally long.")
        if "labels" in inputs:  # Now, and not in the middle of an epoch.
            check_labels(numbers_in(inputs["labels"]), fields.get("negatives", 0))
        if first.ndim != 1:
            raise InvalidRequest(
                f"{name} must be a flat array of integers, got shape {first.shape}."
            )
        own = {name: fields.pop(name) for name in LoaderOptions.__annotations__ if name in fields}
        own.setdefault("prefetch", PREFETCH * len(self.client.urls))
        copies = copy.deepcopy(inputs)
        if own.get("output") == "pyg":
            from graphtap.pyg_data import resolve_device

            fields.setdefault("return_e_id", method != "members")
            own |= {"device": resolve_device(own["device"])} if "device" in own else {}
        checksum = zlib.crc32(b"".join(numbers_in(each).tobytes() for each in copies.values()))
        fetch = partial(self._fetch, method, fields, copies)
        places = None if chosen.among is None else chosen.ids
        return Loader(fetch, len(first), checksum, places, **own)

    def _fetch(
        self,
        method: str,
        fields: Message,
        inputs: dict[str, Values],
        positions: Index,
        batch_size: int,
        random_seeds: list[int],
    ) -> tuple[list[Batch], float]:
        chosen = {name: rows_of(values, positions) for name, values in inputs.items()}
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
        fields = request_fields(
            options, ColumnOptions, nodes=np.concatenate(filled), node_type=node_type
        )
        batches = self._batches("subgraph", fields | {"sizes": np.array(list(map(len, sets)))})[0]
        return batches if many else batches[0]

    def export(self, folder: str | PathLike[str]) -> Path:
        """Write Parquet tables into a new folder. Returns the `graph.toml` that loads them."""
        from graphtap.ingest.export import export

        return export(self, Path(folder).expanduser())

    def members(self, ids: Ids = None, **options: Unpack[MemberOptions]) -> Batch:
        """Members of a collection as one graph, with `batch` and `ptr` to tell them apart."""
        chosen = {"ids": as_ids("ids", ids, self.num_members)}
        return self._batches("members", request_fields(options, MemberOptions, **chosen))[0][0]

    def member_loader(self, ids: Ids = None, **options: Unpack[MemberLoaderOptions]) -> Loader:
        """Batches of `members` over all of `ids`, an epoch for each pass."""
        chosen = select("ids", ids, self.num_members)
        fields = request_fields(options, MemberLoaderOptions)
        return self._loader("members", {"ids": chosen.ids}, chosen, fields)

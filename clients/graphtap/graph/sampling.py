"""A graph's methods that give batches."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, Unpack, overload

import numpy as np

from graphtap.batch import Batch
from graphtap.graph.cached_rows import CachedRows
from graphtap.graph.link_inputs import LinkInputs, Links
from graphtap.homogeneous import as_homogeneous, check_homogeneous
from graphtap.ingest import uploads
from graphtap.layers import layering_of
from graphtap.loader import Fetched
from graphtap.protocol import batches, inputs, text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, LocalWork
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import Fanouts, Ids, Nodes, split_edge_type
from graphtap.protocol.link_requests import are_many
from graphtap.protocol.methods import (
    Async,
    Later,
    Sync,
    remote,
    remote_overloads,
)
from graphtap.protocol.options import (
    ColumnOptions,
    LinkOptions,
    MemberOptions,
    SampleOptions,
)
from graphtap.protocol.row_labels import labels_of
from graphtap.protocol.selection import Selection, as_ids, select

NOT_GIVEN: Any = ...  # None would mean every node.
Selected = tuple[Message, Selection]  # A request's fields, and the inputs that it is for.


class Sampling(LinkInputs):
    @remote
    def sample(
        self,
        seeds: Nodes = NOT_GIVEN,
        num_neighbors: Fanouts = NOT_GIVEN,
        *,
        keys: inputs.Keys | None = None,
        random_seed: int | None = None,
        timeout: float | None = None,
        **options: Unpack[SampleOptions],
    ) -> Call[Batch]:
        """Sample the seeds' neighbourhoods, with one fan-out for each hop from the seeds outwards.

        By default each node that is new to the batch draws up to that many of its incoming edges,
        uniformly and without replacement; -1 takes them all. The same request with the same
        `random_seed` gives the same batch, on any device. `keys` names the seeds by key instead.
        """
        fields = request_fields(options, SampleOptions) | {"random_seed": random_seed}
        fields, chosen = yield from self._with_seeds(seeds, keys, num_neighbors, fields)
        chosen.check_order(options)
        return (yield from self._batch("sample", fields))

    @remote
    def sample_links(
        self,
        edges: Links = None,
        num_neighbors: Fanouts = (),
        *,
        random_seed: int | None = None,
        timeout: float | None = None,
        **options: Unpack[LinkOptions],
    ) -> Call[Batch]:
        """Sample around links, given as edge ids or `pairs=`, and around their `negatives`.

        The edges between the ends of each are hidden before the draw, unless `hide_targets` is
        False. With no links given, they are all the edges that are not held out. Links of many
        types are ids by type, or have an `edge_label_type` each.
        """
        fields = request_fields(options, LinkOptions) | {"random_seed": random_seed}
        fields, chosen = yield from self._with_links(edges, num_neighbors, fields)
        chosen.check_order(options)
        return (yield from self._batch("sample_links", fields))

    @overload
    def subgraph(  # type: ignore[overload-overlap]
        self: Sync,
        nodes: Sequence[Sequence[int] | AnyArray],
        *,
        timeout: float | None = None,
        **options: Unpack[ColumnOptions],
    ) -> list[Batch]: ...
    @overload
    def subgraph(
        self: Sync, nodes: Nodes, *, timeout: float | None = None, **options: Unpack[ColumnOptions]
    ) -> Batch: ...
    @overload
    def subgraph(  # type: ignore[overload-overlap]
        self: Async,
        nodes: Sequence[Sequence[int] | AnyArray],
        *,
        timeout: float | None = None,
        **options: Unpack[ColumnOptions],
    ) -> Later[list[Batch]]: ...
    @overload
    def subgraph(
        self: Async, nodes: Nodes, *, timeout: float | None = None, **options: Unpack[ColumnOptions]
    ) -> Later[Batch]: ...
    @remote_overloads
    def subgraph(
        self, nodes: Any, *, timeout: float | None = None, **options: Unpack[ColumnOptions]
    ) -> Call[Batch | list[Batch]]:
        """The subgraph induced on these distinct nodes, which keep their order. A list of node
        lists gives a list of subgraphs.
        """
        node_type, given = inputs.split_type(nodes)
        many = isinstance(given, list | tuple) and len(given) > 0 and np.ndim(given[0]) > 0
        sets = []
        for each in given if many else [given]:
            sets.append((yield from self._select("nodes", each, "nodes", node_type)).ids)
        joined = np.concatenate([ids for ids in sets if ids.size] or sets)
        fields = {"nodes": joined, "node_type": node_type, "sizes": np.array(list(map(len, sets)))}
        fields |= request_fields(options, ColumnOptions)
        found, _ = yield from self._batches("subgraph", fields)
        return list(found) if many else next(found)

    @remote
    def members(
        self, ids: Ids = None, *, timeout: float | None = None, **options: Unpack[MemberOptions]
    ) -> Call[Batch]:
        """Some of a collection's graphs as one batch, with `batch` and `ptr` to tell them apart."""
        chosen = as_ids("ids", ids, self.num_members)
        return self._batch("members", request_fields(options, MemberOptions) | {"ids": chosen})

    def _batches(
        self, method: str, fields: Message, cached: CachedRows | None = None
    ) -> Call[Fetched]:
        servers, fields = self.client.servers, fields | {"packed": True}
        if is_homogeneous := fields.pop("homogeneous", False):
            check_homogeneous(fields, list(self.info.nodes))
        if "keys" in fields:
            fields["keys"] = text.to_message(fields["keys"])
        if servers.are_by_socket:
            fields["narrow_ids"] = True
        message, size, advice = yield from self._send(method, fields)
        if "narrow_ids" in fields and batches.has_large_batches(message, size):
            yield LocalWork(partial(batches.widen_ids, message, servers.cache.buffers.array))
        parts: Iterable[Message]
        if cached and (columns := fields.get("without_rows")):
            parts, size = yield from cached.batches(self, message, size, columns)
        else:
            parts = batches.each_batch(message, size)
        if is_homogeneous:
            parts = yield LocalWork(partial(list, map(as_homogeneous, parts)))
        if method == "saint":  # It has an edge type, but no links and no hops.
            return map(Batch, parts, repeat("whole")), size / advice
        if not are_many(kind := fields.get("edge_type", "*")):
            parts = (part | {"edge_type": split_edge_type(kind)} for part in parts)
        return map(Batch, parts, repeat(layering_of(fields))), size / advice

    def _batch(self, method: str, fields: Message) -> Call[Batch]:
        found, _ = yield from self._batches(method, fields)
        return next(found)

    def _with_seeds(
        self, seeds: Nodes, keys: inputs.Keys | None, fanouts: Fanouts, fields: Message
    ) -> Call[Selected]:
        if (seeds is NOT_GIVEN) == (keys is None):
            raise InvalidRequest("Give either seeds or keys, and with keys name num_neighbors.")
        if fanouts is NOT_GIVEN:
            raise InvalidRequest("Give num_neighbors: a fan-out for each hop, such as [10, 10].")
        if keys is None:
            node_type, ids = inputs.split_type(seeds)
            if ids is not None and fields.get("on_missing") == "skip":  # So `found` covers a mask.
                chosen = select("seeds", ids, self._count("nodes", node_type))
            else:
                chosen = yield from self._select("seeds", ids, "nodes", node_type)
        else:
            node_type, given = (None, keys) if isinstance(keys, str) else inputs.split_type(keys)
            if (
                node_type is not None
                and isinstance(given, str)
                and node_type not in self.info.nodes
            ):
                raise InvalidRequest(
                    f"keys={keys!r} is read as (node type, keys), but there is no node type "
                    f"{node_type!r}. Several keys go in a list: {[node_type, given]!r}."
                )
            chosen = Selection(uploads.key_array("keys", given), labels=labels_of(given))
        fields |= {"node_type": node_type, "num_neighbors": inputs.as_lists(fanouts)}
        return chosen.align(fields) | {"seeds" if keys is None else "keys": chosen.ids}, chosen

    def _with_links(self, edges: Links, fanouts: Fanouts, fields: Message) -> Call[Selected]:
        fields, chosen = yield from self._links_of(edges, fields)
        return fields | {"num_neighbors": inputs.as_lists(fanouts)}, chosen

"""A graph's methods that give loaders."""

import copy
import zlib
from functools import partial
from typing import Unpack, overload

from pydantic_core import to_json

from graphtap.batch import Batch, Index
from graphtap.graph.cached_rows import CachedRows
from graphtap.graph.link_inputs import Links
from graphtap.graph.loader_options import (
    LinkLoaderOptions,
    LinkOutputOptions,
    MemberLoaderOptions,
    MemberOutputOptions,
    NodeLoaderOptions,
    NodeOutputOptions,
    OutputOptions,
)
from graphtap.graph.sampling import NOT_GIVEN, Sampling
from graphtap.layers import NO_LAYERS, layering_of
from graphtap.loader import (
    PREFETCH,
    AsyncLoader,
    BaseLoader,
    Fetched,
    Item,
    Loader,
    NewLoader,
    Source,
    makes_loader,
)
from graphtap.protocol import inputs
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.batches import MAX_PINNED_RATIO
from graphtap.protocol.calls import Call
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import Fanouts, Ids, Nodes
from graphtap.protocol.link_requests import check_labels
from graphtap.protocol.methods import (
    Async,
    Sync,
)
from graphtap.protocol.selection import PER_INPUT, Selection, select

ID_FIELDS = "seeds", "keys", "edges", "src", "dst", "ids"  # What a loader cuts into batches.


def _content(values: AnyArray) -> bytes:
    return to_json(values.tolist()) if values.dtype == object else values.tobytes()


class Loaders(Sampling):
    @overload
    def loader(
        self: Sync,
        seeds: Nodes = ...,
        num_neighbors: Fanouts = ...,
        **options: Unpack[NodeLoaderOptions],
    ) -> Loader[Batch]: ...
    @overload
    def loader(
        self: Sync,
        seeds: Nodes = ...,
        num_neighbors: Fanouts = ...,
        **options: Unpack[NodeOutputOptions[Item]],
    ) -> Loader[Item]: ...
    @overload
    def loader(
        self: Async,
        seeds: Nodes = ...,
        num_neighbors: Fanouts = ...,
        **options: Unpack[NodeLoaderOptions],
    ) -> NewLoader[Batch]: ...
    @overload
    def loader(
        self: Async,
        seeds: Nodes = ...,
        num_neighbors: Fanouts = ...,
        **options: Unpack[NodeOutputOptions[Item]],
    ) -> NewLoader[Item]: ...
    @makes_loader
    def loader(
        self, seeds: Nodes = NOT_GIVEN, num_neighbors: Fanouts = NOT_GIVEN, **options: object
    ) -> Call[BaseLoader]:
        """A loader of `sample` batches. Each pass is one epoch over `seeds` or `keys`."""
        fields = request_fields(options, NodeOutputOptions)
        keys = fields.pop("keys", None)
        fields, chosen = yield from self._with_seeds(seeds, keys, num_neighbors, fields)
        chosen.check_order(options)
        return self._loader("sample", fields, chosen)

    @overload
    def link_loader(
        self: Sync,
        edges: Links = None,
        num_neighbors: Fanouts = (),
        **options: Unpack[LinkLoaderOptions],
    ) -> Loader[Batch]: ...
    @overload
    def link_loader(
        self: Sync,
        edges: Links = None,
        num_neighbors: Fanouts = (),
        **options: Unpack[LinkOutputOptions[Item]],
    ) -> Loader[Item]: ...
    @overload
    def link_loader(
        self: Async,
        edges: Links = None,
        num_neighbors: Fanouts = (),
        **options: Unpack[LinkLoaderOptions],
    ) -> NewLoader[Batch]: ...
    @overload
    def link_loader(
        self: Async,
        edges: Links = None,
        num_neighbors: Fanouts = (),
        **options: Unpack[LinkOutputOptions[Item]],
    ) -> NewLoader[Item]: ...
    @makes_loader
    def link_loader(
        self, edges: Links = None, num_neighbors: Fanouts = (), **options: object
    ) -> Call[BaseLoader]:
        """A loader of `sample_links` batches. Each pass is one epoch over the links."""
        fields = request_fields(options, LinkOutputOptions)
        fields, chosen = yield from self._with_links(edges, num_neighbors, fields)
        chosen.check_order(options)
        return self._loader("sample_links", fields, chosen)

    @overload
    def member_loader(
        self: Sync, ids: Ids = None, **options: Unpack[MemberLoaderOptions]
    ) -> Loader[Batch]: ...
    @overload
    def member_loader(
        self: Sync, ids: Ids = None, **options: Unpack[MemberOutputOptions[Item]]
    ) -> Loader[Item]: ...
    @overload
    def member_loader(
        self: Async, ids: Ids = None, **options: Unpack[MemberLoaderOptions]
    ) -> NewLoader[Batch]: ...
    @overload
    def member_loader(
        self: Async, ids: Ids = None, **options: Unpack[MemberOutputOptions[Item]]
    ) -> NewLoader[Item]: ...
    @makes_loader
    def member_loader(self, ids: Ids = None, **options: object) -> Call[BaseLoader]:
        """A loader of `members` batches. Each pass is one epoch over a collection's graphs."""
        chosen = select("ids", ids, self.num_members)
        fields = request_fields(options, MemberOutputOptions) | {"ids": chosen.ids}
        yield from ()  # A call, though it asks nothing.
        return self._loader("members", fields, chosen)

    def _loader(self, method: str, fields: Message, chosen: Selection) -> BaseLoader:
        names = [name for name in (*ID_FIELDS, *PER_INPUT) if name in fields]
        given = {name: copy.deepcopy(fields.pop(name)) for name in names}
        numbers = {name: inputs.numbers_in(values) for name, values in given.items()}
        if len({each.shape[:1] for each in numbers.values()}) > 1:
            raise InvalidRequest(f"{' and '.join(names)} must be equally long.")
        negatives = fields.get("negatives") or fields.get("shared_negatives", 0)
        check_labels(numbers.get("labels"), negatives)  # Not in mid-epoch.
        if len(shape := chosen.ids.shape) != 1:
            raise InvalidRequest(f"{names[0]} must be a flat array of integers, got shape {shape}.")
        own = {name: fields.pop(name) for name in OutputOptions.__annotations__ if name in fields}
        own.setdefault("prefetch", PREFETCH * len(self.client.urls))
        if own.get("output") == "pyg":
            # As in PyG: an edge that is turned round may have no id in its new type.
            has_ids = not (self.info.typed and fields.get("subgraph_type") == "bidirectional")
            fields.setdefault("return_e_id", has_ids and method != "members")
        if own.get("layers") and layering_of(fields) in NO_LAYERS:
            raise InvalidRequest(NO_LAYERS[layering_of(fields)])
        checksum = zlib.crc32(b"".join(map(_content, numbers.values())))
        places = None if chosen.among is None else chosen.ids
        fetch = partial(self._fetch, method, fields, given, cached := CachedRows(shape[0]))
        source = Source(fetch, shape[0], checksum, places, self.version)
        loader: BaseLoader = (AsyncLoader if self._is_async else Loader)(self._run, source, **own)
        cached.device = loader._output.device
        return loader

    def _fetch(
        self,
        method: str,
        fields: Message,
        given: Message,
        cached: CachedRows,
        rows: Index,
        size: int,
        seeds: list[int],
    ) -> Call[Fetched]:
        chosen = {name: inputs.rows_of(values, rows) for name, values in given.items()}
        fields = fields | chosen | {"batch_size": size}
        if columns := cached.columns(self, fields, len(rows)):
            fields["without_rows"] = columns
        if len(seeds) > MAX_PINNED_RATIO:  # Their ids will be copied out, and can widen meanwhile.
            fields["narrow_ids"] = True
        if method == "saint":  # It has no inputs to cut: each step is a batch.
            fields["num_steps"] = len(seeds)
            del fields["batch_size"]
        if method not in ("members", "clusters"):
            fields["random_seed"] = seeds
        return self._batches(method, fields, cached)

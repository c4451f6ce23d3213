"""A handle on one version of a graph."""

import contextlib
import copy
import inspect
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_json

from graphtap.batch import Batch, Index
from graphtap.changes import Changes, gives_ids
from graphtap.ingest import uploads
from graphtap.loader import (
    PREFETCH,
    Item,
    LinkLoaderOptions,
    LinkOutputOptions,
    Loader,
    MemberLoaderOptions,
    MemberOutputOptions,
    NodeLoaderOptions,
    NodeOutputOptions,
    OutputOptions,
    Source,
)
from graphtap.protocol import batches, calls, inputs, text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, Operation, P, blocking, call_of, results, send
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.errors import InvalidRequest, ViewGone
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.inputs import EdgeType, Fanouts, Ids, Nodes, as_ids, select, split_edge_type
from graphtap.protocol.link_requests import check_labels
from graphtap.protocol.options import (
    ColumnOptions,
    Direction,
    LinkOptions,
    MemberOptions,
    NegativeOptions,
    ReadoutOptions,
    Reduction,
    SampleOptions,
    WalkOptions,
)
from graphtap.protocol.schema import GraphInfo, Schema, Summary
from graphtap.protocol.versions import note_seen

if TYPE_CHECKING:
    import scipy.sparse

VIEW_RESENDS = 8  # Requests that carry a lost view whole. Each may go to another replica.
NOT_GIVEN: Any = ...  # None would mean every node.
ID_FIELDS = "seeds", "keys", "edges", "src", "dst", "ids"  # What a loader cuts into batches.
On = Literal["nodes", "edges"]
Pooling = Literal["sum", "mean", "max", "min", "softmax"]
Selected = tuple[Message, inputs.Selection]  # A request's fields, and the inputs that it is for.


def _alone(
    change: Callable[Concatenate[Changes[Any], P], None],
) -> Callable[Concatenate["Graph", P], "Graph"]:
    """A method of `Changes` as one of `Graph`, which makes just that change."""

    @wraps(change, ("__name__", "__doc__"))
    def make(self: "Graph", /, *args: P.args, **kwargs: P.kwargs) -> Call["Graph"]:
        change(changes := Changes[Any](self._count), *args, **kwargs)
        return self._commit(changes.messages)

    vars(make)["__signature__"] = inspect.signature(change).replace(return_annotation=Call["Graph"])
    return blocking(make)


def _content(values: AnyArray) -> bytes:
    return to_json(values.tolist()) if values.dtype == object else values.tobytes()


class Graph:
    """One version of a graph, or a view of one."""

    def __init__(self, client: calls.Shell, info: GraphInfo) -> None:
        self.client, self.info, self._run = client, info, client._run
        self.name, self.version = info.name, info.version
        self.num_nodes, self.num_edges = info.num_nodes, info.num_edges
        self.num_members = info.members.count if info.members else 1
        self._path = f"/v1/graphs/{info.name}"
        self._view: str | None = None
        self._resends = 0
        self._excluded: dict[str, AnyArray] = {}
        self._twins: dict[str, AnyArray] = {}  # What goes with those, in the user's own reverses.

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    @property
    def schema(self) -> Schema:
        """The node types, edge types and members, with their counts and columns."""
        return Schema(**{name: getattr(self.info, name) for name in Schema.model_fields})

    def full_type(self, on: On, kind: EdgeType | None) -> str:
        """A node type's or an edge type's full name. None stands for the only one."""
        name, types = kind and inputs.type_name(kind), getattr(self.info, on)
        if name in types:
            return str(name)
        matches = [full for full in types if name in (None, split_edge_type(full)[1])]
        if len(matches) != 1:
            given = "none was named" if name is None else f"got {name!r}"
            raise InvalidRequest(f"Name one {on[:-1]} type, of: {inputs.some_of(types)}; {given}.")
        return str(matches[0])

    # Batches

    @blocking
    def sample(
        self,
        seeds: Nodes = NOT_GIVEN,
        num_neighbors: Fanouts = NOT_GIVEN,
        *,
        keys: inputs.Keys | None = None,
        random_seed: int | None = None,
        **options: Unpack[SampleOptions],
    ) -> Call[Batch]:
        """Sample the seeds' neighbourhoods, with one fan-out for each hop from the seeds outwards.

        By default each node that is new to the batch draws up to that many of its incoming edges,
        uniformly and without replacement; -1 takes them all. The same request with the same
        `random_seed` gives the same batch, on any device. `keys` names the seeds by key instead.
        """
        fields = request_fields(options, SampleOptions) | {"random_seed": random_seed}
        fields, _ = yield from self._with_seeds(seeds, keys, num_neighbors, fields)
        return (yield from self._batch("sample", fields))

    @blocking
    def sample_links(
        self,
        edges: Ids = None,
        num_neighbors: Fanouts = (),
        *,
        random_seed: int | None = None,
        **options: Unpack[LinkOptions],
    ) -> Call[Batch]:
        """Sample around links, given as edge ids or `pairs=`, and around their `negatives`.

        The edges between the ends of each are hidden before the draw, unless `hide_targets` is
        False. With no links given, they are all the edges that are not held out.
        """
        fields = request_fields(options, LinkOptions) | {"random_seed": random_seed}
        fields, _ = yield from self._with_links(edges, num_neighbors, fields)
        return (yield from self._batch("sample_links", fields))

    @overload
    def subgraph(  # type: ignore[overload-overlap]
        self, nodes: Sequence[Sequence[int] | AnyArray], **options: Unpack[ColumnOptions]
    ) -> list[Batch]: ...
    @overload
    def subgraph(self, nodes: Nodes, **options: Unpack[ColumnOptions]) -> Batch: ...
    @blocking
    def subgraph(self, nodes: Any, **options: Unpack[ColumnOptions]) -> Call[Batch | list[Batch]]:
        """The subgraph induced on distinct nodes, in the order given. Many lists give many."""
        node_type, given = inputs.split_type(nodes)
        many = isinstance(given, list | tuple) and len(given) > 0 and np.ndim(given[0]) > 0
        sets = []
        for each in given if many else [given]:
            sets.append((yield from self._select("nodes", each, "nodes", node_type)).ids)
        joined = np.concatenate([ids for ids in sets if ids.size] or sets)
        fields = {"nodes": joined, "node_type": node_type, "sizes": np.array(list(map(len, sets)))}
        fields |= request_fields(options, ColumnOptions)
        found, _ = yield from self._batches("subgraph", fields)
        return found if many else found[0]

    @blocking
    def members(self, ids: Ids = None, **options: Unpack[MemberOptions]) -> Call[Batch]:
        """Members of a collection as one graph, with `batch` and `ptr` to tell them apart."""
        chosen = as_ids("ids", ids, self.num_members)
        return self._batch("members", request_fields(options, MemberOptions) | {"ids": chosen})

    # Loaders

    @overload
    def loader(
        self, seeds: Nodes = ..., num_neighbors: Fanouts = ..., **options: Unpack[NodeLoaderOptions]
    ) -> Loader[Batch]: ...
    @overload
    def loader(
        self,
        seeds: Nodes = ...,
        num_neighbors: Fanouts = ...,
        **options: Unpack[NodeOutputOptions[Item]],
    ) -> Loader[Item]: ...
    @blocking
    def loader(
        self, seeds: Nodes = NOT_GIVEN, num_neighbors: Fanouts = NOT_GIVEN, **options: object
    ) -> Call[Loader]:
        """Batches of `sample` over all of `seeds` or `keys`, an epoch for each pass."""
        fields = request_fields(options, NodeOutputOptions)
        selected = yield from self._with_seeds(
            seeds, fields.pop("keys", None), num_neighbors, fields
        )
        return self._loader("sample", *selected)

    @overload
    def link_loader(
        self, edges: Ids = None, num_neighbors: Fanouts = (), **options: Unpack[LinkLoaderOptions]
    ) -> Loader[Batch]: ...
    @overload
    def link_loader(
        self,
        edges: Ids = None,
        num_neighbors: Fanouts = (),
        **options: Unpack[LinkOutputOptions[Item]],
    ) -> Loader[Item]: ...
    @blocking
    def link_loader(
        self, edges: Ids = None, num_neighbors: Fanouts = (), **options: object
    ) -> Call[Loader]:
        """Batches of `sample_links` over all the links, an epoch for each pass."""
        fields = request_fields(options, LinkOutputOptions)
        fields, chosen = yield from self._with_links(edges, num_neighbors, fields)
        return self._loader("sample_links", fields, chosen)

    @overload
    def member_loader(
        self, ids: Ids = None, **options: Unpack[MemberLoaderOptions]
    ) -> Loader[Batch]: ...
    @overload
    def member_loader(
        self, ids: Ids = None, **options: Unpack[MemberOutputOptions[Item]]
    ) -> Loader[Item]: ...
    def member_loader(self, ids: Ids = None, **options: object) -> Loader:
        """Batches of `members` over all of `ids`, an epoch for each pass."""
        chosen = select("ids", ids, self.num_members)
        fields = request_fields(options, MemberOutputOptions) | {"ids": chosen.ids}
        return self._loader("members", fields, chosen)

    # Walks, negatives and splits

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
    @blocking
    def random_walk(
        self,
        starts: Nodes,
        length: int,
        *,
        return_e_id: bool = False,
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

    @blocking
    def top_neighbors(
        self,
        starts: Nodes,
        k: int,
        *,
        length: int = 2,
        num_walks: int = 10,
        **options: Unpack[WalkOptions],
    ) -> Call[tuple[Index, Index]]:
        """As in PinSAGE: the k other nodes that walks from each start visit most, and how often."""
        fields = yield from self._walk_fields(starts, options)
        fields |= {"k": k, "length": length, "num_walks": num_walks}
        ids, visits = yield from results(self._send("top_neighbors", fields), "values", "visits")
        return ids, visits

    @blocking
    def negatives(
        self, sources: Ids, amount: int = 1, **options: Unpack[NegativeOptions]
    ) -> Call[Index]:
        """[sources, amount] other nodes for each source, drawn uniformly.

        They avoid the edges that a batch could see, or with `filtered` every stored edge.
        """
        kind = self.full_type("edges", options.get("edge_type"))
        chosen = yield from self._select("sources", sources, "nodes", split_edge_type(kind)[0])
        fields = chosen.align(request_fields(options, NegativeOptions)) | {"edge_type": kind}
        found: Index = yield from self._values(
            "negatives", sources=chosen.ids, amount=amount, **fields
        )
        return found

    @blocking
    def split_edges(
        self,
        fractions: Sequence[float] | AnyArray,
        *,
        random_seed: int | None = None,
        by: str | None = None,
        edge_type: EdgeType | None = None,
    ) -> Call[list[Index]]:
        """Sets of edge ids: at random, or from early to late `by` a column of times."""
        fields = {"fractions": inputs.as_lists(fractions), "random_seed": random_seed, "by": by}
        return self._values("split_edges", edge_type=self.full_type("edges", edge_type), **fields)

    # Topology

    @blocking
    def edges(self, *, edge_type: EdgeType | None = None) -> Call[Index]:
        """The ids of the edges that are not held out."""
        return self._values("edges", edge_type=self.full_type("edges", edge_type))

    @blocking
    def edge_ends(
        self, ids: Ids = None, *, edge_type: EdgeType | None = None
    ) -> Call[tuple[Index, Index]]:
        """The sources and targets of edges; by default of those that are not held out."""
        kind = self.full_type("edges", edge_type)
        if ids is None:
            chosen = yield from call_of(self.edges, edge_type=kind)
        else:
            chosen = as_ids("ids", ids, self._count("edges", kind))
        reply = yield from self._send("edge_ends", {"ids": chosen, "edge_type": kind})
        return reply.message["src"], reply.message["dst"]

    @blocking
    def edge_ids(
        self, src: ArrayLike, dst: ArrayLike, *, edge_type: EdgeType | None = None
    ) -> Call[Index]:
        """The id of the first edge from each `src` to its `dst`, or -1."""
        kind = self.full_type("edges", edge_type)
        return self._values("edge_ids", edge_type=kind, **inputs.as_arrays(src=src, dst=dst))

    @blocking
    def degrees(
        self, nodes: Ids = None, *, direction: Direction = "in", edge_type: EdgeType | None = None
    ) -> Call[Index]:
        """How many edges each node can draw from, so with `both` a self-loop counts once."""
        kind = self.full_type("edges", edge_type)
        count = self._count("nodes", split_edge_type(kind)[0 if direction == "out" else 2])
        ids = None if nodes is None else as_ids("nodes", nodes, count)
        return self._values("degrees", nodes=ids, direction=direction, edge_type=kind)

    @blocking
    def adjacency(self, *, edge_type: EdgeType | None = None) -> Call["scipy.sparse.csr_array"]:
        """A float32 one for each edge, in the row of its source. Nothing is sorted or merged."""
        import scipy.sparse

        call = self._send("adjacency", {"edge_type": self.full_type("edges", edge_type)})
        indices, indptr, shape = yield from results(call, "indices", "indptr", "shape")
        ones = np.ones(len(indices), np.float32)
        return scipy.sparse.csr_array((ones, indices, indptr), tuple(shape))

    @blocking
    def summary(self) -> Call[Summary]:
        """Self-loops, duplicates, isolated nodes and in-degrees."""
        return Summary(**(yield from self._send("summary", {})).message)

    # Columns and keys

    @blocking
    def take(
        self,
        name: str,
        ids: Ids = None,
        *,
        on: On = "nodes",
        type: EdgeType | None = None,
        dtype: inputs.DType = None,
    ) -> Call[AnyArray]:
        """Rows of a node or an edge column. By default row i is id i's, or 0 if that is removed."""
        column = self._column(name, on, type)
        rows = None if ids is None else as_ids("ids", ids, self._count(on, type))
        return self._values("take", ids=rows, dtype=inputs.dtype_name(dtype), **column)

    @blocking
    def nodes(
        self, where: Mapping[str, object] | None = None, *, type: str | None = None
    ) -> Call[Index]:
        """The ids of the nodes whose columns have the given value, or one of a list of values."""
        wanted = {name: inputs.as_filter(name, value) for name, value in (where or {}).items()}
        return self._values("nodes", where=wanted, node_type=type)

    @blocking
    def ids(self, keys: ArrayLike, *, type: str | None = None) -> Call[Index]:
        """The ids of the nodes with these keys. In a graph without keys, a key is an id."""
        return self._values("ids", keys=uploads.names_message("keys", keys), node_type=type)

    @blocking
    def keys(self, ids: Ids = None, *, type: str | None = None) -> Call[list[Any]]:
        """The nodes' own ids, as they were given: strings or integers. By default key i is id i's,
        or None if that is removed.
        """
        chosen = None if ids is None else as_ids("ids", ids, self._count("nodes", type))
        reply = yield from self._send("keys", {"ids": chosen, "node_type": type})
        return text.from_reply(reply.message)

    @blocking
    def categories(
        self, name: str, *, on: Literal[On, "members"] = "nodes", type: EdgeType | None = None
    ) -> Call[list[str]]:
        """What the codes of a text column stand for. The code -1 is a missing value."""
        fields = {"name": name, "on": on, "type": type and inputs.type_name(type)}
        return text.from_reply((yield from self._send("categories", fields)).message)

    @blocking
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
    ) -> Call[AnyArray]:
        """Reduce a column's rows `indices`, by their sorted `segment_ids`."""
        fields = inputs.as_arrays(indices=indices, segment_ids=segment_ids)
        fields |= self._column(name, on, type)
        return self._values("segment_reduce", reduce=reduce, num_segments=num_segments, **fields)

    @overload
    def readout(
        self, name: str, reduce: Literal["topk"], **options: Unpack[ReadoutOptions]
    ) -> tuple[AnyArray, Index]: ...
    @overload
    def readout(
        self, name: str, reduce: Pooling, **options: Unpack[ReadoutOptions]
    ) -> AnyArray: ...
    @blocking
    def readout(
        self, name: str, reduce: str, **options: Unpack[ReadoutOptions]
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

    # Other graphs from this one

    @blocking
    def view(self, *, exclude_edges: Ids | inputs.ByType[Ids]) -> Call[Self]:
        """The graph without some edges, given as ids or as ids by edge type.

        Edge ids stay the same. The edges' reverses go too.
        """
        made = copy.copy(self)
        made._excluded = excluded = dict(self._excluded)
        by_type = exclude_edges if isinstance(exclude_edges, Mapping) else {None: exclude_edges}
        for kind, given in by_type.items():
            name = self.full_type("edges", kind)
            ids = as_ids("exclude_edges", given, self._count("edges", name))
            parts = [part for part in (excluded.get(name, ids[:0]), ids) if part.size]
            excluded[name] = np.concatenate(parts or [ids])
        fields = {"exclude_edges": excluded, "version": self.version}
        reply = yield Operation(f"{self._path}/view", fields)
        made._view, made.num_edges = reply.message["view"], reply.message["num_edges"]
        made._twins = {name: ids.copy() for name, ids in reply.message["twins"].items()}
        return made

    @blocking
    def with_node_data(self, columns: inputs.Columns, *, type: str | None = None) -> Call[Self]:
        """Store a new version with these columns added or replaced. It shares all the rest.

        A view gives the same view of the new version.
        """
        schema, keys = self.info.nodes[self.full_type("nodes", type)], None
        given = uploads.by_name("columns", columns)
        if schema.has_keys and any(uploads.index_of(own) is not None for own in given.values()):
            keys = yield from call_of(self.keys, type=type)
        data = uploads.as_columns("columns", given, lambda: keys)
        body = Layout({"node_data": data, "node_type": type, "version": self.version})
        path = f"{self._path}/with_node_data"
        info = yield calls.Change("POST", path, body, self._path, builds_on_version=True)
        return (yield from self._moved_to(info))

    def changes(
        self, *, if_version: str | None = None, change_id: str | None = None
    ) -> Changes[Self]:
        """For a `with` block that makes several changes to the newest version, all or none.

        They raise `Conflict` unless `if_version` is the newest. Those that come again with the
        same `change_id` are made once.
        """
        return Changes(self._count, lambda own: self._run(self._commit(own, if_version, change_id)))

    add_nodes = _alone(Changes.add_nodes)
    add_edges = _alone(Changes.add_edges)
    set_node_data = _alone(Changes.set_node_data)
    set_edge_data = _alone(Changes.set_edge_data)
    remove_edges = _alone(Changes.remove_edges)
    remove_nodes = _alone(Changes.remove_nodes)
    expire = _alone(Changes.expire)

    @blocking
    def tag(self, tag: str) -> Call[None]:
        """Name this version, for `client.graph(name, version=tag)`. It is kept until untagged."""
        body = Layout({"tag": tag, "version": self.version})
        yield calls.Broadcast("POST", f"{self._path}/tag", body, is_repeatable=True)

    def export(self, folder: str | PathLike[str]) -> Path:
        """Write Parquet tables into a new folder. Returns the `graph.toml` that loads them."""
        from graphtap.ingest.export import export

        return export(self, Path(folder).expanduser())

    # Requests

    def _commit(
        self,
        changes: list[Message],
        if_version: str | None = None,
        change_id: str | None = None,
        ids_from: str | None = None,
    ) -> Call[Self]:
        fields: Message = {"changes": changes, "if_version": if_version}
        if self._view is not None or any(map(gives_ids, changes)):
            fields["version"] = ids_from or self.version
        fields["change_id"] = secrets.token_hex(12) if change_id is None else change_id
        return (yield from self._moved_to((yield calls.Commit(f"{self._path}/changes", fields))))

    def _moved_to(self, info: GraphInfo) -> Call[Self]:
        note_seen(self.client.seen, self.name, info.version)
        made, excluded = self.__class__(self.client, info), dict(self._excluded)
        if self._view is None:
            return made
        if any(info.edges[t].removed > self.info.edges[t].removed for t in excluded):
            for name, ids in self._twins.items():  # They can no longer be found from theirs.
                excluded[name] = np.union1d(excluded.get(name, ids).astype(np.int64), ids)
        return (yield from call_of(made.view, exclude_edges=excluded))

    def _which_version(self) -> Message:
        return {"version": self.version}

    def _send(self, method: str, fields: Message) -> Call[calls.Reply]:
        path, fields = f"{self._path}/{method}", fields | self._which_version()
        if self._view is not None:
            if self._resends <= 0:
                with contextlib.suppress(ViewGone):
                    return (yield from send(Operation(path, fields | {"view": self._view})))
                self._resends = VIEW_RESENDS
            self._resends -= 1
            fields["exclude_edges"] = self._excluded
        return (yield from send(Operation(path, fields)))

    def _values(self, method: str, **fields: object) -> Call[Any]:
        return results(self._send(method, fields))

    def _batches(self, method: str, fields: Message) -> Call[tuple[list[Batch], float]]:
        if "keys" in fields:
            fields = fields | {"keys": text.to_message(fields["keys"])}
        reply = yield from self._send(
            method, fields | {"packed": True} if self.info.typed else fields
        )
        expand = fields.get("expand", "new")
        found = [Batch(one, expand) for one in batches.split(reply.message, reply.size)]
        for batch in found if "edge_type" in fields else ():
            batch.edge_type = split_edge_type(fields["edge_type"])
        return found, reply.size / reply.advice

    def _batch(self, method: str, fields: Message) -> Call[Batch]:
        return (yield from self._batches(method, fields))[0][0]

    def _count(self, on: On, kind: EdgeType | None) -> int:
        return int(getattr(self.info, on)[self.full_type(on, kind)].count)

    def _column(self, name: str, on: On, kind: EdgeType | None) -> Message:
        return {"name": name, "on": on, "type": self.full_type(on, kind)}

    def _select(self, name: str, ids: Ids, on: On, kind: EdgeType | None) -> Call[inputs.Selection]:
        """Neither None nor a mask selects what has been removed."""
        schema = getattr(self.info, on)[kind := self.full_type(on, kind)]
        chosen = None if ids is None and schema.removed else select(name, ids, schema.count)
        if chosen and not (schema.removed and chosen.among):
            return chosen
        whole = Graph(self.client, self.info)
        call = (
            call_of(whole.nodes, type=kind)
            if on == "nodes"
            else call_of(whole.edges, edge_type=kind)
        )
        live = yield from call
        return inputs.Selection(np.intersect1d(chosen.ids, live) if chosen else live, schema.count)

    def _walk_fields(self, starts: Nodes, options: WalkOptions) -> Call[Message]:
        fields, (node_type, ids) = request_fields(options, WalkOptions), inputs.split_type(starts)
        metapath = [self.full_type("edges", each) for each in fields.get("metapath") or [None]]
        chosen = yield from self._select("starts", ids, "nodes", split_edge_type(metapath[0])[0])
        return fields | {"starts": chosen.ids, "node_type": node_type, "metapath": metapath}

    def _with_seeds(
        self, seeds: Nodes, keys: inputs.Keys | None, fanouts: Fanouts, fields: Message
    ) -> Call[Selected]:
        if (seeds is NOT_GIVEN) == (keys is None):
            raise InvalidRequest("Give either seeds or keys, and with keys name num_neighbors.")
        if fanouts is NOT_GIVEN:
            raise InvalidRequest("Give num_neighbors: a fan-out for each hop, such as [10, 10].")
        if keys is None:
            node_type, ids = inputs.split_type(seeds)
            chosen = yield from self._select("seeds", ids, "nodes", node_type)
        else:
            node_type, given = (None, keys) if isinstance(keys, str) else inputs.split_type(keys)
            chosen = inputs.Selection(uploads.key_array("keys", given))
        fields |= {"node_type": node_type, "num_neighbors": inputs.as_lists(fanouts)}
        return chosen.align(fields) | {"seeds" if keys is None else "keys": chosen.ids}, chosen

    def _with_links(self, edges: Ids, fanouts: Fanouts, fields: Message) -> Call[Selected]:
        kind = self.full_type("edges", fields.get("edge_type"))
        fields |= {"edge_type": kind, "num_neighbors": inputs.as_lists(fanouts)}
        pairs, count = fields.pop("pairs", None), self._count("edges", kind)
        if pairs is not None:
            if edges is not None or len(pairs) != 2:
                raise InvalidRequest("Give edge ids, or pairs of shape [2, N], but not both.")
            src, dst = (inputs.as_array("pairs", pairs[side]) for side in range(2))
            chosen = inputs.Selection(src)
            return chosen.align(fields) | {"src": src, "dst": dst}, chosen
        if edges is None and self._view is not None:
            chosen = inputs.Selection((yield from call_of(self.edges, edge_type=kind)), count)
        else:
            chosen = yield from self._select("edges", edges, "edges", kind)
        return chosen.align(fields) | {"edges": chosen.ids}, chosen

    def _loader(self, method: str, fields: Message, chosen: inputs.Selection) -> Loader:
        names = [name for name in (*ID_FIELDS, *inputs.PER_INPUT) if name in fields]
        given = {name: copy.deepcopy(fields.pop(name)) for name in names}
        numbers = {name: inputs.numbers_in(values) for name, values in given.items()}
        if len({each.shape[:1] for each in numbers.values()}) > 1:
            raise InvalidRequest(f"{' and '.join(names)} must be equally long.")
        check_labels(numbers.get("labels"), fields.get("negatives", 0))  # Not in mid-epoch.
        if len(shape := chosen.ids.shape) != 1:
            raise InvalidRequest(f"{names[0]} must be a flat array of integers, got shape {shape}.")
        own = {name: fields.pop(name) for name in OutputOptions.__annotations__ if name in fields}
        own.setdefault("prefetch", PREFETCH * len(self.client.urls))
        if own.get("output") == "pyg":
            fields.setdefault("return_e_id", method != "members")
        checksum = zlib.crc32(b"".join(map(_content, numbers.values())))
        places = None if chosen.among is None else chosen.ids
        fetch = partial(self._fetch, method, fields, given)
        return Loader(Source(fetch, shape[0], checksum, places, self.version), **own)

    @blocking
    def _fetch(
        self, method: str, fields: Message, given: Message, rows: Index, size: int, seeds: list[int]
    ) -> Call[tuple[list[Batch], float]]:
        chosen = {name: inputs.rows_of(values, rows) for name, values in given.items()}
        random = {} if method == "members" else {"random_seed": seeds}
        return self._batches(method, fields | chosen | random | {"batch_size": size})

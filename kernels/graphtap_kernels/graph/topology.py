"""A graph's edges. This class keeps them on one device, and `shards` has one that does not."""

import copy
import hashlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.arrays.id_sets import NONE, IdSet
from graphtap_kernels.graph.adjacency import Adjacency, Entries
from graphtap_kernels.graph.changed_columns import ChangedColumn
from graphtap_kernels.graph.columns import LocalColumn
from graphtap_kernels.graph.edits import Action, edited, listed
from graphtap_kernels.graph.grouping import EdgeList, group_edges, list_edges
from graphtap_kernels.graph.indexes import Indexed, Use, Uses
from graphtap_kernels.graph.schema import EdgeSchema, EdgeType, Owner, Schema
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending

Result = TypeVar("Result")
Drawn = TypeVar("Drawn", covariant=True)
HeldOut = Mapping[EdgeType, HostArray]  # Edge ids.
MAX_CHANGED_SHARE = 16  # A survey is made anew once one edge in so many has changed.


class Hop(Protocol[Drawn]):
    def draw_here(self) -> Drawn: ...


def node_type_at(edge_type: EdgeType, direction: Direction) -> str:
    """Whose rows list the type's edges, in that direction."""
    return edge_type.src if direction == "out" else edge_type.dst


class EdgeEdit(NamedTuple):
    action: Action = "add"
    edges: Mapping[EdgeType, tuple[HostArray, HostArray, HostArray]] = {}  # Both ends, and the ids.


class Topology(Indexed):
    """`draw`, `by_node`, `by_part` and `ends_of` run wherever the edges are. All else reads them
    in this process, which for shards means from their mapped files.
    """

    def __init__(
        self,
        device: Device,
        nodes: dict[str, int],
        edges: dict[EdgeType, EdgeSchema],
        incoming: dict[str, Adjacency],
        member_offsets: HostArray | None = None,
        removed: Mapping[Owner, IdSet] | None = None,
    ) -> None:
        super().__init__(device)
        self.nodes, self.edges, self.incoming = nodes, edges, incoming
        self.member_offsets = member_offsets  # Member m is the nodes offsets[m]:offsets[m + 1].
        self.all_removed, self.uses = dict(removed or {}), Uses()
        self.survey = Survey(device, sum(each.rows.size for each in incoming.values()))
        self._views: WeakValueDictionary[str, Topology] = WeakValueDictionary()
        self._before: tuple[weakref.ref[Topology], EdgeEdit] | None = None

    @property
    def whole(self) -> "Topology":
        """With nothing held out."""
        return self

    def removed(self, owner: Owner) -> IdSet:
        return self.all_removed.get(owner, NONE)

    def span(self, node_type: str) -> range:
        """The nodes that it has rows for."""
        return range(self.nodes[node_type])

    def visible_edges(self, edge_type: EdgeType) -> HostArray | None:
        """The ids that are neither removed nor held out, unless those are all."""
        removed = self.removed(edge_type)
        return removed.others(self.edges[edge_type].size) if removed.size else None

    def without(self, held_out: HeldOut) -> "Topology":
        """A view, with the same edge ids. Equal views are one object, so they share indexes."""
        name = digest_of(held_out)
        return self._views.get(name) or self._views.setdefault(name, self._view(name, held_out))

    def _view(self, name: str, held_out: HeldOut) -> "Topology":
        return View(self, held_out)

    def using(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """`function(self, *arguments)`, whose indexes later versions will then have ready."""
        self.uses.note(Use(function, arguments, takes_snapshot=False))
        return function(self, *arguments)

    def draw(self, hop: Hop[Result]) -> Result:
        return hop.draw_here()

    def by_node(
        self, ask: Callable[..., Pending], node_type: str, inputs: Sequence[Array], *options: Any
    ) -> Pending:
        """`ask(topology, *inputs, *options)`: an int64 from the rows of each of `inputs[0]`."""
        return ask(self, *inputs, *options)

    def by_part(self, ask: Callable[["Topology"], Result]) -> list[Result]:
        """An answer from each part that the nodes are divided into."""
        return [ask(self)]

    def ends_of(self, edge_type: EdgeType, ids: HostArray) -> list[HostArray]:
        """The sources and destinations of some edges, also of those that are held out."""
        columns, index = self.whole.using(Topology._end_columns, edge_type), self.device.upload(ids)
        return self.device.fetch([self.device.compute(c.take(index, c.dtype)) for c in columns])

    def _end_columns(self, edge_type: EdgeType) -> list[ChangedColumn]:
        first, edges = self.removed(edge_type).first, self.edges[edge_type]

        def build() -> list[ChangedColumn]:
            old, (action, changed) = self._earlier(("ends", edge_type))
            if old and action == "add" and edge_type in changed:
                ends = np.stack(changed[edge_type][:2]).astype(old[0].dtype)
                old = list(
                    map(ChangedColumn.appended, old, np.sort(ends, 0) if edges.undirected else ends)
                )
            if old and old[0].shape[0] == edges.size:
                return [each.without(first) for each in old]
            listed = map(self.device.download, self.ends(edge_type, first))
            return [ChangedColumn(LocalColumn(self.device, each), first) for each in listed]

        return self.index(("ends", edge_type), build)

    def ends(self, edge_type: EdgeType, first: int = 0) -> tuple[Array, Array]:
        """By id, from `first` on. An undirected edge starts at its lower end."""
        number, count, undirected, *_ = self.edges[edge_type]
        listed = list_edges(self.incoming[edge_type.dst], number, count, undirected, first)
        return listed.others, listed.owners

    def entries(self, edge_type: EdgeType) -> Iterator[Entries]:
        """Its incoming entries, in pieces."""
        return self.adjacency(edge_type.dst, "in").entries(self.edges[edge_type].number)

    def adjacency(self, node_type: str, direction: Direction) -> Adjacency:
        if direction == "in":
            return self.incoming[node_type]
        return self.index((node_type, direction), self._regroup, node_type, direction)

    def outgoing(self, edge_type: EdgeType) -> Adjacency:
        """Of one type alone."""
        rows, edges = self.adjacency(edge_type.src, "out"), self.edges[edge_type]

        def build() -> Adjacency:
            old, edit = self._earlier(("outgoing", edge_type))
            if old:
                return self._edited(old, edit, {edge_type: edges.undirected}, "out")
            return rows.of_type(edges.number, self.nodes[edge_type.src])

        return self.index(("outgoing", edge_type), build) if len(rows.numbers) > 1 else rows

    def _regroup(self, node_type: str, direction: Direction) -> Adjacency:
        edge_types = [
            t for t in self.edges if t.src == node_type and (direction == "out" or t.dst == t.src)
        ]
        if all(self.edges[t].undirected for t in edge_types):
            return self.incoming[node_type]
        ways = {t: direction == "both" or self.edges[t].undirected for t in edge_types}
        old, edit = self._earlier((node_type, direction))
        if old:
            return self._edited(old, edit, ways, "out")
        lists = [self._by_source(t, both) for t, both in ways.items()]
        return group_edges(self.device, lists, self.span(node_type))

    def _by_source(self, edge_type: EdgeType, both_ways: bool) -> EdgeList:
        device, first = self.device, self.removed(edge_type).first
        ids = self.visible_edges(edge_type)
        src, dst = self.ends(edge_type, first)
        if ids is not None:
            src, dst = (take(device, each, device.upload(ids - first)) for each in (src, dst))
            ids = device.upload(ids.astype(index_dtype(self.edges[edge_type].size)))
        return EdgeList(self.edges[edge_type].number, src, dst, both_ways, ids)

    # Changes

    def changed(self, schema: Schema, edit: EdgeEdit, removed: Mapping[Owner, IdSet]) -> Self:
        """What `edit` leaves alone is shared. An index is brought up to date when asked for."""
        made = copy.copy(self)
        Indexed.__init__(made, self.device)
        made._views, made._before = WeakValueDictionary(), (weakref.ref(self), edit)
        made.nodes, made.edges = schema.nodes, schema.edges
        made.all_removed = self.all_removed | dict(removed)
        made.survey = self.survey.after(sum(len(ids) for *_, ids in edit.edges.values()))
        made.incoming = dict(self.incoming)
        for node_type, old in self.incoming.items():
            if old.neighbors.dtype != schema.id_dtype:  # There are now 2^31 nodes.
                wide = (old := old.packed()).neighbors.astype(schema.id_dtype)
                made.incoming[node_type] = old = old.with_arrays(neighbors=wide)
                made._before = None
            if ways := {t: self.edges[t].undirected for t in edit.edges if t.dst == node_type}:
                made.incoming[node_type] = made._edited(old, edit, ways, "in")
        return made

    def _earlier(self, key: Hashable) -> tuple[Any, EdgeEdit]:
        """The index of the topology before this one, if it has it, and what has changed since."""
        if self._before and (before := self._before[0]()):
            return before.built(key), self._before[1]
        return None, EdgeEdit()

    def _edited(
        self, old: Adjacency, edit: EdgeEdit, ways: Mapping[EdgeType, bool], direction: Direction
    ) -> Adjacency:
        """`ways` has its types, and whether each is listed under its other end too."""
        lists = []
        for edge_type in sorted(edit.edges.keys() & ways.keys()):
            src, dst, ids = edit.edges[edge_type]
            owners, others = (dst, src) if direction == "in" else (src, dst)
            span = self.span(node_type_at(edge_type, direction))
            number = self.edges[edge_type].number
            lists.append(listed(number, owners, others, ids, ways[edge_type], span))
        return edited(old, edit.action, lists)


class Survey(Indexed):
    """For what takes a pass over all the edges, and stays about true while few of them change."""

    def __init__(self, device: Device, edges: int, changed: int = 0) -> None:
        super().__init__(device)
        self._edges, self._changed = edges, changed

    def after(self, changed: int) -> "Survey":
        if (self._changed + changed) * MAX_CHANGED_SHARE > self._edges:
            return Survey(self.device, self._edges + self._changed + changed)
        made = Survey(self.device, self._edges, self._changed + changed)
        made.share_indexes(self)
        return made


class View(Topology):
    def __init__(self, whole: Topology, held_out: HeldOut) -> None:
        shared = whole.incoming, whole.member_offsets, whole.all_removed
        super().__init__(whole.device, whole.nodes, whole.edges, *shared)
        self._whole, self._visible = whole, {}
        for edge_type, ids in held_out.items():
            flags = np.ones(self.edges[edge_type].size, np.int8)
            flags[ids] = 0
            self._visible[self.edges[edge_type].number] = self.device.upload(flags)
        self.device.finish()

    @property
    def whole(self) -> Topology:
        return self._whole

    def span(self, node_type: str) -> range:
        return self._whole.span(node_type)

    def visible_edges(self, edge_type: EdgeType) -> HostArray | None:
        live = self._whole.visible_edges(edge_type)
        if (flags := self._visible.get(self.edges[edge_type].number)) is None:
            return live
        flags = self.device.download(flags)
        return np.flatnonzero(flags) if live is None else live[flags[live] > 0]

    def adjacency(self, node_type: str, direction: Direction) -> Adjacency:
        whole = self._whole.adjacency(node_type, direction)
        return self.index(id(whole), self._visible_part, whole)

    def _visible_part(self, whole: Adjacency) -> Adjacency:
        def flags_of(number: int, neighbors: Array, ids: Array) -> Array:
            if number in self._visible:
                return take(self.device, self._visible[number], ids)
            return whole.flag_all(number, neighbors, ids)

        if self._visible.keys().isdisjoint(whole.numbers):
            return whole
        whole = whole.packed()
        return whole.where(whole.by_entry(whole.numbers, np.int8, flags_of))


def digest_of(held_out: HeldOut) -> str:
    digest = hashlib.sha256()
    for edge_type, ids in sorted(held_out.items(), key=lambda item: item[0]):
        digest.update(f"{edge_type} {len(ids)} ".encode() + ids.astype(np.int64).tobytes())
    return digest.hexdigest()[:16]

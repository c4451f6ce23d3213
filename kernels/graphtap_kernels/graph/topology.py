"""A graph's edges. This class keeps them on one device, and `shards` has one that does not."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.adjacency import Adjacency, Entries
from graphtap_kernels.graph.grouping import EdgeList, group_edges, list_edges
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.schema import EdgeSchema, EdgeType
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending

Result = TypeVar("Result")
Drawn = TypeVar("Drawn", covariant=True)
HeldOut = Mapping[EdgeType, HostArray]  # Edge ids.


class Hop(Protocol[Drawn]):
    def draw_here(self) -> Drawn: ...


def node_type_at(edge_type: EdgeType, direction: Direction) -> str:
    """Whose rows list the type's edges, in that direction."""
    return edge_type.src if direction == "out" else edge_type.dst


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
    ) -> None:
        super().__init__(device)
        self.nodes, self.edges, self.incoming = nodes, edges, incoming
        self.member_offsets = member_offsets  # Member m is the nodes offsets[m]:offsets[m + 1].
        self._views: WeakValueDictionary[str, Topology] = WeakValueDictionary()

    @property
    def whole(self) -> "Topology":
        """With nothing held out."""
        return self

    def visible_edges(self, edge_type: EdgeType) -> HostArray | None:
        """The ids that are not held out, unless those are all."""
        return None

    def without(self, held_out: HeldOut) -> "Topology":
        """A view, with the same edge ids. Equal views are one object, so they share indexes."""
        name = digest_of(held_out)
        return self._views.get(name) or self._views.setdefault(name, self._view(name, held_out))

    def _view(self, name: str, held_out: HeldOut) -> "Topology":
        return View(self, held_out)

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
        listed = self.whole.index(("ends", edge_type), self.ends, edge_type)
        index = self.device.upload(ids)
        return self.device.fetch([each[index] for each in listed])

    def ends(self, edge_type: EdgeType) -> tuple[Array, Array]:
        """Of every edge, by id. An undirected edge starts at its lower end."""
        number, count, undirected, *_ = self.edges[edge_type]
        _, dst, src, _ = list_edges(self.incoming[edge_type.dst], number, count, undirected)
        return src, dst

    def entries(self, edge_type: EdgeType) -> Iterator[Entries]:
        """Its incoming entries, in pieces."""
        return self.adjacency(edge_type.dst, "in").entries(self.edges[edge_type].number)

    def adjacency(self, node_type: str, direction: Direction) -> Adjacency:
        if direction == "in":
            return self.incoming[node_type]
        return self.index((node_type, direction), self._regroup, node_type, direction)

    def outgoing(self, edge_type: EdgeType) -> Adjacency:
        """Of one type alone, with a row for every source."""
        number, count = self.edges[edge_type].number, self.nodes[edge_type.src]
        return self.adjacency(edge_type.src, "out").of_type(number, count)

    def _regroup(self, node_type: str, direction: Direction) -> Adjacency:
        edge_types = [
            t for t in self.edges if t.src == node_type and (direction == "out" or t.dst == t.src)
        ]
        sets = [self.edges[t] for t in edge_types]
        if all(each.undirected for each in sets):
            return self.incoming[node_type]
        ways = [direction == "both" or each.undirected for each in sets]
        return self._group(node_type, edge_types, ways)

    def _group(self, node_type: str, edge_types: list[EdgeType], ways: list[bool]) -> Adjacency:
        """Under their sources, and where `ways` says so under their destinations too."""
        lists = [
            EdgeList(self.edges[t].number, *self.ends(t), both)
            for t, both in zip(edge_types, ways, strict=True)
        ]
        return group_edges(self.device, lists, range(self.nodes[node_type]))


class View(Topology):
    def __init__(self, whole: Topology, held_out: HeldOut) -> None:
        super().__init__(
            whole.device, whole.nodes, whole.edges, whole.incoming, whole.member_offsets
        )
        self._whole, self._visible = whole, {}
        for edge_type, ids in held_out.items():
            flags = np.ones(self.edges[edge_type].size, np.int8)
            flags[ids] = 0
            self._visible[self.edges[edge_type].number] = self.device.upload(flags)
        self.device.finish()

    @property
    def whole(self) -> Topology:
        return self._whole

    def visible_edges(self, edge_type: EdgeType) -> HostArray | None:
        flags = self._visible.get(self.edges[edge_type].number)
        return None if flags is None else np.flatnonzero(self.device.download(flags))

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
        return whole.where(whole.by_entry(whole.numbers, np.int8, flags_of))


def digest_of(held_out: HeldOut) -> str:
    digest = hashlib.sha256()
    for edge_type, ids in sorted(held_out.items(), key=lambda item: item[0]):
        digest.update(f"{edge_type} {len(ids)} ".encode() + ids.astype(np.int64).tobytes())
    return digest.hexdigest()[:16]

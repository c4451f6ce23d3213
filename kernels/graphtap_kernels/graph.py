"""A graph on a device. It never changes; further indexes are built when first needed."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from graphtap_kernels.adjacency import Adjacency, edge_list, group_both_ways, group_edges
from graphtap_kernels.checks import unknown
from graphtap_kernels.devices.base import Device
from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.portable import Array, HostArray

Direction = Literal["in", "out", "both"]
Index = TypeVar("Index")
Type = TypeVar("Type")
Value = TypeVar("Value")


class EdgeType(NamedTuple):
    src: str
    relation: str
    dst: str

    def __str__(self) -> str:
        return ":".join(self)


# The types of an ordinary graph, which never has to mention them.
NODE = "node"
EDGE = EdgeType(NODE, "edge", NODE)


@dataclass(frozen=True, eq=False)
class NodeSet:
    count: int
    data: dict[str, Array]


@dataclass(frozen=True, eq=False)
class EdgeSet:
    number: int  # The type's place among the graph's edge types.
    count: int
    incoming: Adjacency
    data: dict[str, Array]  # Rows in edge id order.


@dataclass(frozen=True, eq=False)
class Members:
    count: int
    offsets: HostArray  # Member m is the nodes offsets[m]:offsets[m + 1].
    data: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Graph:
    device: Device
    nodes: dict[str, NodeSet]
    edges: dict[EdgeType, EdgeSet]
    typed: bool
    id_dtype: np.dtype[Any]
    members: Members | None = None
    _indexes: dict[Hashable, Any] = field(default_factory=dict, init=False)
    _building: dict[Hashable, threading.Lock] = field(default_factory=dict, init=False)

    def node_type(self, name: str | None) -> str:
        if name is None and len(self.nodes) > 1:
            raise InvalidInput(f"Name a node type, one of: {', '.join(self.nodes)}.")
        if name is not None and name not in self.nodes:
            raise unknown("node type", name, self.nodes)
        return name or next(iter(self.nodes))

    def edge_type(self, name: str | None) -> EdgeType:
        return find_edge_type(list(self.edges), name)

    def items(self, on: str, name: str | None) -> NodeSet | EdgeSet:
        """The `nodes` or the `edges` of one type."""
        return (
            self.nodes[self.node_type(name)] if on == "nodes" else self.edges[self.edge_type(name)]
        )

    def arrays(self) -> Iterator[tuple[tuple[str, ...], Array]]:
        """Every array that makes up the graph, under a path that says what it is."""
        for node_type, nodes in self.nodes.items():
            for name, values in nodes.data.items():
                yield ("node_data", node_type, name), values
        for edge_type, edges in self.edges.items():
            for name, values in edges.incoming._asdict().items():
                yield ("adjacency", str(edge_type), name), values
            for name, values in edges.data.items():
                yield ("edge_data", str(edge_type), name), values
        if self.members:
            yield ("members", "", "offsets"), self.members.offsets
            for name, values in self.members.data.items():
                yield ("member_data", "", name), values

    def to(self, device: Device) -> "Graph":
        """This graph, which must be in host memory, on another device."""

        def move(columns: dict[str, Array]) -> dict[str, Array]:
            return {name: device.upload(values) for name, values in columns.items()}

        nodes = {t: replace(each, data=move(each.data)) for t, each in self.nodes.items()}
        edges = {
            t: replace(
                each, incoming=Adjacency(**move(each.incoming._asdict())), data=move(each.data)
            )
            for t, each in self.edges.items()
        }
        members = self.members and replace(self.members, data=move(self.members.data))
        return replace(self, device=device, nodes=nodes, edges=edges, members=members)

    def index(self, key: Hashable, build: Callable[..., Index], *arguments: Any) -> Index:
        """Build an index once. Only those who need this very index wait for it."""
        if key not in self._indexes:
            with self._building.setdefault(key, threading.Lock()):
                if key not in self._indexes:
                    self._indexes[key] = build(*arguments)
        return cast(Index, self._indexes[key])

    def adjacency(self, edge_type: EdgeType, direction: Direction) -> Adjacency:
        incoming = self.edges[edge_type].incoming
        if direction == "in":
            return incoming

        def build() -> Adjacency:
            dst, src = edge_list(self.device, incoming, self.edges[edge_type].count)
            group = group_edges if direction == "out" else group_both_ways
            return group(self.device, src, dst, self.nodes[edge_type.src].count)

        return self.index((edge_type, direction), build)


def find_edge_type(edge_types: list[EdgeType], name: str | None) -> EdgeType:
    """Look up `src:relation:dst`, or a relation alone. None stands for the only edge type."""
    matches = [each for each in edge_types if name in (None, each.relation, str(each))]
    if len(matches) > 1:
        raise InvalidInput(f"Name one edge type in full, of: {', '.join(map(str, matches))}.")
    if not matches:
        raise unknown("edge type", name, edge_types)
    return matches[0]


def by_type(given: Mapping[str, Value], find: Callable[[str], Type]) -> dict[Type, Value]:
    """Key by the types that the names stand for."""
    found: dict[Type, Value] = {}
    for name, value in given.items():
        if find(name) in found:
            raise InvalidInput(f"{find(name)} is named twice, the second time as {name!r}.")
        found[find(name)] = value
    return found


def column(columns: dict[str, Array], name: str, kind: str) -> Array:
    if name not in columns:
        raise unknown(f"{kind} column", name, columns)
    return columns[name]


def check_column(types: Mapping[Any, NodeSet | EdgeSet], name: str, kind: str) -> None:
    """At least one type must have the column."""
    column({key: None for items in types.values() for key in items.data}, name, kind)

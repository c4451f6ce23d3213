"""A graph on a device. It never changes; further indexes are built when first needed."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from graphtap_kernels.arrays.checks import check_scalars, unknown
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.adjacency import (
    Adjacency,
    edge_list,
    group_both_ways,
    group_edges,
    keep_entries,
)
from graphtap_kernels.graph.columns import FarColumn
from graphtap_kernels.graph.vocabulary import Names
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.memory import charging
from graphtap_kernels.runtime.portable import Array, HostArray

if TYPE_CHECKING:
    from graphtap_kernels.shards.sharded import Shards

Direction = Literal["in", "out", "both"]
MOST_VIEWS = 8

# A thread may set `before_waiting`, to be called before it builds an index or waits for one.
this_thread = threading.local()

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
    categories: dict[str, Names] = field(default_factory=dict)  # For the columns that hold codes.
    keys: Names | None = None
    datetimes: frozenset[str] = frozenset()  # The columns that hold dates, as Unix seconds.


@dataclass(frozen=True, eq=False)
class EdgeSet:
    number: int  # The type's place among the graph's edge types.
    count: int
    incoming: Adjacency
    data: dict[str, Array]  # Rows in edge id order.
    categories: dict[str, Names] = field(default_factory=dict)
    undirected: bool = False  # Each edge is listed under both of its ends, with one id.
    made_from: EdgeType | None = None  # By `add_reverse`: it shares that type's ids and data.
    foreign_key: bool = False  # Each edge belongs to its source, and comes to be with it.
    datetimes: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Members:
    count: int
    offsets: HostArray  # Member m is the nodes offsets[m]:offsets[m + 1].
    data: dict[str, Array]
    categories: dict[str, Names] = field(default_factory=dict)
    datetimes: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Graph:
    device: Device
    nodes: dict[str, NodeSet]
    edges: dict[EdgeType, EdgeSet]
    typed: bool
    id_dtype: np.dtype[Any]
    members: Members | None = None
    reverse_of: dict[EdgeType, EdgeType | None] = field(default_factory=dict)  # As declared.
    whole: "Graph | None" = None  # In a view: the graph that it is a view of,
    visible: dict[EdgeType, Array] = field(default_factory=dict)  # and a flag for each edge id.
    view_name: str = ""
    shards: "Shards | None" = None  # They hold the edges and columns; only files are mapped here.
    views: dict[str, "Graph"] = field(default_factory=dict, init=False)  # The latest used last.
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

    def first_row(self, node_type: str) -> int:
        """The node that the adjacencies' row 0 belongs to."""
        return 0

    def index(self, key: Hashable, build: Callable[..., Index], *arguments: Any) -> Index:
        """Build an index once. Only those who need this very index wait for it."""
        if key not in self._indexes:
            getattr(this_thread, "before_waiting", lambda: None)()
            with self._building.setdefault(key, threading.Lock()), charging(self.device.indexes):
                if key not in self._indexes:
                    built = build(*arguments)
                    self.device.finish()
                    self._indexes[key] = built
        return cast(Index, self._indexes[key])

    def ends(self, edge_type: EdgeType) -> tuple[Array, Array]:
        """Sources and destinations by edge id. An undirected edge starts at its lower end."""
        edges = self.edges[edge_type]
        dst, src = edge_list(self.device, edges.incoming, edges.count, edges.undirected)
        return src, dst

    def origin(self, edge_type: EdgeType) -> EdgeType:
        """The type whose ids and data it has: itself, or the one that it was made from."""
        return self.edges[edge_type].made_from or edge_type

    def leads_to_own_links(self, edge_type: EdgeType) -> bool:
        """Whether it is the reverse of a foreign key, which a seed sees at its own time."""
        forward = self.edges[edge_type].made_from
        return forward is not None and self.edges[forward].foreign_key

    def visible_edges(self, edge_type: EdgeType) -> HostArray:
        """The ids that a view does not hold out."""
        if edge_type not in self.visible:
            return np.arange(self.edges[edge_type].count)
        return np.flatnonzero(self.device.download(self.visible[edge_type]))

    def keep_view(self, view: "Graph") -> None:
        self.views.pop(view.view_name, None)
        self.views[view.view_name] = view
        for oldest in list(self.views)[:-MOST_VIEWS]:
            self.views.pop(oldest, None)

    def _visible_part(self, edge_type: EdgeType, adjacency: Adjacency) -> Adjacency:
        flags = take(self.device, self.visible[edge_type], adjacency.edge_ids)
        return keep_entries(self.device, adjacency, flags)

    def adjacency(self, edge_type: EdgeType, direction: Direction) -> Adjacency:
        if self.whole:
            adjacency = self.whole.adjacency(edge_type, direction)
            if edge_type not in self.visible:
                return adjacency
            return self.index(("visible", id(adjacency)), self._visible_part, edge_type, adjacency)
        if direction == "in" or self.edges[edge_type].undirected:
            return self.edges[edge_type].incoming

        def build() -> Adjacency:
            group = group_edges if direction == "out" else group_both_ways
            return group(self.device, *self.ends(edge_type), self.nodes[edge_type.src].count)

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


def number_column(items: NodeSet | EdgeSet, name: str) -> Array:
    """A column of quantities, one for each row."""
    if name in items.categories:
        raise InvalidInput(f"The column {name!r} holds text, not numbers.")
    values = column(items.data, name, "node" if isinstance(items, NodeSet) else "edge")
    if isinstance(values, FarColumn):
        check_scalars(name, values.rows)
        return values
    return check_scalars(name, values)

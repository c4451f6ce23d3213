"""What a graph's types are, and what they mean. A schema holds no arrays."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from graphtap_kernels.arrays.checks import unknown
from graphtap_kernels.arrays.rows import KEY_MASK
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.records import KEY_BITS

ID_BITS, ID_MASK = KEY_BITS, KEY_MASK  # A sampler's key keeps more above a node's id.
ROW_TIME = "time"  # What loading calls the time of a table's rows, and of their links.
MAX_NODES = ID_MASK
MAX_REMEMBERED = 256

Type = TypeVar("Type")
Value = TypeVar("Value")


class EdgeType(NamedTuple):
    src: str
    relation: str
    dst: str

    def __str__(self) -> str:
        return ":".join(self)

    @classmethod
    def parse(cls, name: str) -> "EdgeType":
        src, _, rest = name.partition(":")
        relation, _, dst = rest.rpartition(":")
        if not (src and relation and dst):
            raise InvalidInput(f"An edge type is written src:relation:dst, got {name!r}.")
        return cls(src, relation, dst)


# The types of an ordinary graph, which never has to mention them.
NODE = "node"
EDGE = EdgeType(NODE, "edge", NODE)
MEMBERS = ""  # No node type has this name.
Owner: TypeAlias = str | EdgeType  # What has columns: a node type, an edge type, or MEMBERS.


class EdgeSchema(NamedTuple):
    number: int  # The type's place among the graph's edge types.
    size: int
    undirected: bool = False  # Each edge is listed under both of its ends, with one id.
    made_from: EdgeType | None = None  # By `add_reverse`: it shares that type's ids and columns.
    foreign_key: bool = False  # Each edge belongs to its source, and comes to be with it.


class Loaded(NamedTuple):
    """What held when a graph was loaded. Changes leave it as it is."""

    digest: str  # Of its edges. Graphs with the same one have their ids in common.
    reverses: tuple[tuple[EdgeType, EdgeType], ...]  # Each with the type that it reverses.
    symmetric: tuple[EdgeType, ...]  # These listed each edge both ways.


class EdgeTypeNames:
    """Looks up `src:relation:dst`, or a relation alone. None stands for the only edge type."""

    def __init__(self, edge_types: Iterable[EdgeType]) -> None:
        self._matches: dict[str | None, list[EdgeType]] = defaultdict(list)
        for each in edge_types:
            for name in (None, each.relation, str(each)):
                self._matches[name].append(each)

    def __call__(self, name: str | None) -> EdgeType:
        if not (matches := self._matches.get(name)):
            raise unknown("edge type", name, self._matches[None])
        if len(matches) > 1:
            raise InvalidInput(f"Name one edge type in full, of: {', '.join(map(str, matches))}.")
        return matches[0]


class Memo:
    """What follows from a request's options, so that no request loops over the edge types."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, derive: Callable[..., Value], *arguments: Any) -> Value:
        try:
            found: Value = self._found[key]
            return found
        except KeyError:
            if len(self._found) >= MAX_REMEMBERED:
                self._found.clear()
        found = self._found[key] = derive(*arguments)
        return found


@dataclass(frozen=True, eq=False)
class Schema:
    nodes: dict[str, int]  # How many of each type.
    edges: dict[EdgeType, EdgeSchema]
    typed: bool
    id_dtype: np.dtype[Any]
    members: int | None = None
    reverse_of: dict[EdgeType, EdgeType | None] = field(default_factory=dict)  # As declared.
    datetimes: frozenset[tuple[Owner, str]] = frozenset()  # These columns hold Unix seconds.
    loaded: Loaded | None = None  # Once it has been changed.
    # It may depend on the columns' names and dtypes, since a change to those makes a new schema.
    remember: Memo = field(default_factory=Memo, init=False)

    @cached_property
    def edge_type(self) -> EdgeTypeNames:
        return EdgeTypeNames(self.edges)

    @cached_property
    def edge_types(self) -> list[EdgeType]:
        """By number."""
        return list(self.edges)

    def node_type(self, name: str | None) -> str:
        if name is None and len(self.nodes) > 1:
            raise InvalidInput(f"Name a node type, one of: {', '.join(self.nodes)}.")
        if name is not None and name not in self.nodes:
            raise unknown("node type", name, self.nodes)
        return name or next(iter(self.nodes))

    def owner(self, on: str, name: str | None) -> Owner:
        """One type of the `nodes` or the `edges`, or the `members`."""
        if on == "members":
            return MEMBERS
        return self.node_type(name) if on == "nodes" else self.edge_type(name)

    def count(self, owner: Owner) -> int:
        if isinstance(owner, EdgeType):
            return self.edges[owner].size
        return self.members or 0 if owner == MEMBERS else self.nodes[owner]

    def origin(self, edge_type: EdgeType) -> EdgeType:
        """The type whose ids and columns it has: itself, or the one that it was made from."""
        return self.edges[edge_type].made_from or edge_type

    def own_types(self) -> list[Owner]:
        """The node types and edge types, without the reverses that were made from others."""
        return [*self.nodes, *(t for t, own in self.edges.items() if not own.made_from)]

    def sharing_ids(self, owner: Owner) -> list[Any]:
        """The type, and a reverse that was made from it."""
        if not isinstance(owner, EdgeType):
            return [owner]
        made = EdgeType(owner.dst, f"rev_{owner.relation}", owner.src)
        return [owner, *[made] * (made in self.edges and self.edges[made].made_from == owner)]

    def leads_to_own_links(self, edge_type: EdgeType) -> bool:
        """Whether it is the reverse of a foreign key, which a seed sees at its own time."""
        forward = self.edges[edge_type].made_from
        return forward is not None and self.edges[forward].foreign_key

    def is_datetime(self, owner: Owner, name: str) -> bool:
        origin = self.origin(owner) if isinstance(owner, EdgeType) else owner
        return (origin, name) in self.datetimes

    def with_counts(self, **counts: Any) -> "Schema":
        """The same types and columns, and so all that has been remembered of them."""
        made = replace(self, **counts)
        vars(made).update(
            remember=self.remember, edge_type=self.edge_type, edge_types=self.edge_types
        )
        return made


def kind_of(owner: Owner) -> str:
    return "edge" if isinstance(owner, EdgeType) else "member" if owner == MEMBERS else "node"


def by_type(given: Mapping[str, Value], find: Callable[[str], Type]) -> dict[Type, Value]:
    """Key by the types that the names stand for."""
    found: dict[Type, Value] = {}
    for name, value in given.items():
        if find(name) in found:
            raise InvalidInput(f"{find(name)} is named twice, the second time as {name!r}.")
        found[find(name)] = value
    return found

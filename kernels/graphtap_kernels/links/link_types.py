"""The edge type of each link. What depends on it is read from tables, not found in a loop."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graphtap_kernels.graph.schema import EdgeType, Schema
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.portable import HostArray

Ends = tuple[str, str]  # The node types of a source and a destination.
Some = slice | HostArray  # Chooses from an array.
EVERY = slice(None)


class Traits(NamedTuple):
    """By edge type number."""

    node_types: HostArray  # [2, types]: the places of both ends' types in `schema.nodes`.
    undirected: HostArray
    made: HostArray  # By `add_reverse`.


def traits_of(schema: Schema) -> Traits:
    def tabulate() -> Traits:
        places = {node_type: place for place, node_type in enumerate(schema.nodes)}
        return Traits(
            np.array([[places[t[side]] for t in schema.edges] for side in (0, 2)]),
            np.array([each.undirected for each in schema.edges.values()]),
            np.array([each.made_from is not None for each in schema.edges.values()]),
        )

    return schema.remember("link traits", tabulate)


def have_column(graph: Snapshot, name: str | None) -> HostArray:
    """By edge type number."""
    flags = (graph.has(t, name) for t in graph.schema.edges)
    return graph.schema.remember(("edge types with", name), np.fromiter, flags, bool)


def by_value(values: HostArray) -> Iterator[tuple[int, Some]]:
    """Each distinct one of some small integers, with its rising positions."""
    if len(values) and values.min() == values.max():
        yield int(values[0]), EVERY
    elif len(values):
        order = np.argsort(values, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
            stopping.check()
            yield int(values[places[0]]), places


def by_ends(schema: Schema, numbers: HostArray) -> Iterator[tuple[Ends, Some]]:
    """Links of these edge types, grouped by the node types that they join."""
    names, (src, dst) = list(schema.nodes), traits_of(schema).node_types
    for code, places in by_value((src * len(names) + dst)[numbers]):
        yield (names[code // len(names)], names[code % len(names)]), places


class LinkTypes:
    """The edge types that a request names. They, and not those of its links, shape its batches.

    There is one for each list of types, so it can stand for that list in a memo's key.
    """

    def __init__(self, schema: Schema, edge_types: tuple[EdgeType, ...]) -> None:
        self.edge_types, self.ends = edge_types, list(dict.fromkeys(t[::2] for t in edge_types))
        self.node_types = list(dict.fromkeys(name for ends in self.ends for name in ends))
        self.numbers = np.array([schema.edges[t].number for t in edge_types])
        self.are_named = np.zeros(len(schema.edges), bool)
        self.are_named[self.numbers] = True

    @classmethod
    def of(cls, schema: Schema, names: str | list[str] | None) -> "LinkTypes":
        """`*` is every type but the reverses that `add_reverse` made."""

        def look_up() -> "LinkTypes":
            if names == "*":
                return cls(schema, tuple(t for t in schema.edges if schema.origin(t) == t))
            listed = names if isinstance(names, list) else [names]
            return cls(schema, tuple(dict.fromkeys(map(schema.edge_type, listed))))

        key = tuple(names) if isinstance(names, list) else names
        return schema.remember(("link types", key), look_up)

    def gather(self, numbers: HostArray, of: Callable[[EdgeType, Some], HostArray]) -> HostArray:
        """A value for each link, from those of each named type, whose dtypes all count."""
        if len(self.edge_types) == 1:
            return of(self.edge_types[0], EVERY)
        places = dict(by_value(numbers))
        chosen = [places.get(number, slice(0)) for number in self.numbers.tolist()]
        parts = list(map(of, self.edge_types, chosen))
        values = np.empty(len(numbers), np.result_type(*{part.dtype for part in parts}))
        for own, part in zip(chosen, parts, strict=True):
            values[own] = part
        return values

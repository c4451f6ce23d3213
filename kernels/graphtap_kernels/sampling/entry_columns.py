"""The columns that give an adjacency's entries their weights or their times."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from graphtap.protocol.options import Direction
from graphtap_kernels.graph.columns import Column, Lineage
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import node_type_at
from graphtap_kernels.runtime.errors import InvalidInput

Check = Callable[[Snapshot, Owner, str], Any]


class EntryColumns(NamedTuple):
    by_type: dict[int, tuple[Column | None, Column | None]]  # The edges' own, and the neighbours'.
    faults: dict[int, str]  # One index serves all types, but a bad column fails only its own.
    lineages: list[Lineage]
    key: frozenset[tuple[int, ...]]  # The same in every snapshot whose columns have those.

    def check(self, numbers: Iterable[int]) -> None:
        if self.faults and (bad := self.faults.keys() & set(numbers)):
            raise InvalidInput(self.faults[min(bad)])


def entry_columns(
    graph: Snapshot,
    node_type: str,
    direction: Direction,
    names: tuple[str | None, str | None],
    check: Check,
) -> EntryColumns:
    """`names` are those of an edge column and a node column."""

    def checked(owner: Owner, name: str | None) -> Column | None:
        if name is None or not graph.has(owner, name):
            return None
        check(graph, owner, name)
        return graph.column(owner, name)

    def collect() -> EntryColumns:
        by_type, faults = {}, {}
        for number, edge_type in enumerate(graph.schema.edges):
            if node_type_at(edge_type, direction) == node_type:
                neighbors = edge_type.dst if direction == "out" else edge_type.src
                try:
                    if any(own := (checked(edge_type, names[0]), checked(neighbors, names[1]))):
                        by_type[number] = own
                except InvalidInput as error:
                    faults[number] = str(error)
        columns = list({each.lineage for own in by_type.values() for each in own if each})
        key = frozenset(
            (number, *(id(c and c.lineage) for c in own)) for number, own in by_type.items()
        )
        return EntryColumns(by_type, faults, columns, key)

    return graph.remember((check, node_type, direction, names), collect)

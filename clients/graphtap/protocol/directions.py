"""Which edge types of an upload are undirected, and which get a reverse type.

The server builds a graph by this, and `graphtap load --dry-run` foretells it.
"""

from collections.abc import Collection, Container
from typing import NamedTuple

from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import Triple


class Directions(NamedTuple):
    undirected: set[Triple]
    reverses: dict[Triple, Triple]  # The types to make, by the type that each holds backwards.


def directions_of(
    kinds: Collection[Triple], foreign_keys: Container[Triple], undirected: bool, add_reverse: bool
) -> Directions:
    found = Directions(set(), {})
    for kind in kinds:
        (src, relation, dst), is_key = kind, kind in foreign_keys
        if undirected and src == dst and not is_key:
            found.undirected.add(kind)
        elif add_reverse or is_key:
            found.reverses[kind] = dst, f"rev_{relation}", src
        elif undirected:
            raise InvalidRequest(
                f"{':'.join(kind)} joins two node types, so undirected needs add_reverse."
            )
    for reverse in found.reverses.values():
        if reverse in kinds:
            raise InvalidRequest(
                f"add_reverse would add {':'.join(reverse)}, which the graph already has."
            )
    return found

"""From a node type's keys to its ids. In a type without keys, a key is an id."""

import numpy as np

from graphtap_kernels.graph.indexes import Use
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


def _prepare(graph: Snapshot, node_type: str, to_find: bool) -> None:
    if own := graph.columns[node_type].keys:
        own.prepare(to_find)


def _in_use(graph: Snapshot, node_type: str, to_find: bool) -> Vocabulary | None:
    """The type's keys, whose tables later versions will then have ready. Views share them."""
    if own := graph.columns[node_type].keys:
        graph.topology.whole.uses.note(Use(_prepare, (node_type, to_find), takes_snapshot=True))
    return own


def find_keys(graph: Snapshot, node_type: str, keys: HostArray) -> HostArray:
    """Each key's node, or -1. Text is given as objects."""
    if own := _in_use(graph, node_type, to_find=True):
        return _unless_removed(graph, node_type, own.find(keys))
    return np.full(len(keys), -1) if keys.dtype == object else find_ids(graph, node_type, keys)


def find_ids(graph: Snapshot, node_type: str, ids: HostArray) -> HostArray:
    """Each id, or -1 if no node has it."""
    is_id = (ids >= 0) & (ids < graph.schema.nodes[node_type])
    return _unless_removed(graph, node_type, np.where(is_id, ids.astype(np.int64), -1))


def _unless_removed(graph: Snapshot, node_type: str, found: HostArray) -> HostArray:
    if (removed := graph.topology.removed(node_type)).size:
        found[removed.has(found)] = -1
    return found


def no_such_key(graph: Snapshot, node_type: str, keys: HostArray, found: HostArray) -> InvalidInput:
    own, missing = graph.columns[node_type].keys, keys[found < 0]
    first, of = missing[:1].tolist()[0], f"{node_type} " if graph.schema.typed else ""
    more = len(np.unique(missing)) - 1
    others = f", nor {more:,} more of those given" * (more > 0)
    kind = "text" if own and own.is_text else "integers"
    hint = f" Its keys are {kind}." * (isinstance(first, str) != (kind == "text"))
    return InvalidInput(f"There is no {of}key {first!r}{others}.{hint}")


def find_stored(graph: Snapshot, node_type: str, stored: HostArray) -> HostArray:
    """As `find_keys`, from their stored form. Keys of the wrong kind are a mistake, not missing."""
    keys, own = Vocabulary(stored).values, graph.columns[node_type].keys
    found = find_keys(graph, node_type, keys)
    if len(keys) and (keys.dtype == object) != bool(own and own.is_text):
        raise no_such_key(graph, node_type, keys, found)
    return found


def keys_of(graph: Snapshot, node_type: str, ids: HostArray) -> HostArray:
    """Text comes as objects."""
    own = _in_use(graph, node_type, to_find=False)
    return own.names(ids) if own else ids


def ids_of(graph: Snapshot, node_type: str, stored: HostArray) -> HostArray:
    """From keys in their stored form, which must all be there."""
    keys = Vocabulary(stored).values
    if not graph.columns[node_type].keys and len(keys):
        if keys.dtype == object:
            raise InvalidInput("This graph has no keys but its ids, which are integers.")
        return graph.check_ids("keys", keys, node_type)
    if ((found := find_keys(graph, node_type, keys)) < 0).any():
        raise no_such_key(graph, node_type, keys, found)
    return found

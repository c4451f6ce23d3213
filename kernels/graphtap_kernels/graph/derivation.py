"""Which edges a column was computed from."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.runtime.portable import HostArray


class Derivation:
    """`stored` is a line of JSON and then each edge type's bits, as docs/storage.md has it."""

    def __init__(self, stored: HostArray) -> None:
        self.stored = stored

    @classmethod
    def of(cls, edges: Mapping[EdgeType, IdSet]) -> "Derivation":
        types = sorted(edges)
        listed = [[list(t), edges[t].first, edges[t].size, len(edges[t].bits)] for t in types]
        line = np.frombuffer(f"{json.dumps(listed)}\n".encode(), np.uint8)
        return cls(np.concatenate([line, *(edges[t].bits for t in types)]))

    @cached_property
    def edges(self) -> dict[EdgeType, IdSet]:
        end, found = int((self.stored == ord("\n")).argmax()) + 1, {}
        for edge_type, first, size, length in json.loads(self.stored[:end].tobytes()):
            found[EdgeType(*edge_type)] = IdSet(first, self.stored[end : end + length], size)
            end += length
        return found

    def meets(self, ids_of: Callable[[EdgeType], IdSet]) -> bool:
        return any(ids.meets(ids_of(t)) for t, ids in self.edges.items())

    def arrays(self) -> list[HostArray]:
        return [self.stored]

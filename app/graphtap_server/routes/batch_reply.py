"""What the routes that give batches share: choosing columns, and laying out the reply."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from graphtap.protocol import batches, requests
from graphtap.protocol.frames import Message
from graphtap_kernels.graph.snapshot import EdgeSet, Graph, NodeSet, by_type, check_column, column
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.assemble import edge_fields, node_fields
from graphtap_kernels.sampling.hops import Sample

Type = TypeVar("Type")


def _columns(
    wanted: list[str] | dict[str, list[str]],
    types: Mapping[Type, NodeSet | EdgeSet],
    find_type: Callable[[str], Type],
    kind: str,
) -> dict[Type, list[str]]:
    """A plain list names columns in whichever types have them."""
    if isinstance(wanted, dict):
        chosen = by_type(wanted, find_type)
        for each, names in chosen.items():
            for name in names:
                column(types[each].data, name, f"{each} {kind}")
        return {each: chosen.get(each, []) for each in types}
    for name in wanted:
        check_column(types, name, kind)
    return {each: [name for name in wanted if name in types[each].data] for each in types}


class BatchReply:
    def __init__(self, graph: Graph, request: requests.WithColumns) -> None:
        self._typed, self._return_e_id = graph.typed, request.return_e_id
        self._node_data = _columns(request.node_data, graph.nodes, graph.node_type, "node")
        self._edge_data = _columns(request.edge_data, graph.edges, graph.edge_type, "edge")
        self.needs_edge_ids = request.return_e_id or any(self._edge_data.values())

    def fill(self, drawn: Sample) -> None:
        self.nodes = {t: node_fields(drawn, t, names) for t, names in self._node_data.items()}
        self.edges = {
            t: edge_fields(drawn, t, names, self._return_e_id)
            for t, names in self._edge_data.items()
        }

    def message(self, offsets: HostArray, **fields: Any) -> Message:
        """An ordinary graph's one node type and one edge type are merged into the top level."""
        fields["num_seeds"] = offsets[1:] - offsets[:-1]
        if self._typed:
            return fields | {
                "nodes": self.nodes,
                "edges": {str(t): e for t, e in self.edges.items()},
            }
        (nodes,), (edges,) = self.nodes.values(), self.edges.values()
        return fields | nodes | edges


def batch_offsets(count: int, batch_size: int | None) -> HostArray:
    if batch_size is None:
        return np.array([0, count])
    return np.append(np.arange(0, max(count, 1), batch_size), count)


def as_json(request: Any, reply: Message) -> Message:
    parts = batches.split(reply)
    cut_by = request.sizes if isinstance(request, requests.Subgraph) else request.batch_size
    return parts[0] if cut_by is None else {"batches": parts}

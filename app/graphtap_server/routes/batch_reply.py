"""What the routes that give batches share: choosing columns, and laying out the reply."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from graphtap.protocol import requests, text
from graphtap.protocol.frames import Message
from graphtap_kernels.arrays.gather import pending_ids
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES
from graphtap_kernels.graph.keys import keys_of
from graphtap_kernels.graph.schema import EdgeType, Owner, by_type
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.device import index_dtype
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.sampling.assemble import node_fields
from graphtap_kernels.sampling.both_ways import edges_of
from graphtap_kernels.sampling.hops import Sample
from graphtap_server.http.operations import each_as_json

BYTES_A_KEY = 200  # Roughly, while they are Python's objects.
Wanted = list[str] | dict[str, list[str]]


class Chosen:
    """The columns that a request asks for, by the types that have them."""

    def __init__(self, names: dict[Any, list[str]], graph: Snapshot) -> None:
        self.names, found = names, defaultdict(list)
        for number, edge_type in enumerate(graph.schema.edges):
            for place, name in enumerate(names.get(edge_type, ())):
                column = graph.column(edge_type, name)
                found[place, name, column.dtype, column.shape[1:]].append(number)
        # Each edge column, with the types whose rows travel as one array, in the order asked for.
        self.packed = [
            (name, own)
            for (_, name, *_), numbers in sorted(found.items(), key=lambda item: item[0][0])
            for own in ([numbers] if len(numbers) > MAX_FEW_TYPES else [[n] for n in numbers])
        ]


def _columns(graph: Snapshot, wanted: Wanted, kind: str) -> Chosen:
    """By the types that give any. A plain list names columns in whichever types have them."""
    if not wanted:
        return graph.schema.remember("no columns", Chosen, {}, graph)
    lists = wanted.items() if isinstance(wanted, dict) else [(None, wanted)]
    distinct = {of: tuple(dict.fromkeys(names)) for of, names in lists}

    def choose() -> Chosen:
        chosen: dict[Owner, list[str]] = defaultdict(list)
        if isinstance(wanted, dict):
            for owner, names in by_type(wanted, partial(graph.schema.owner, f"{kind}s")).items():
                chosen[owner] = [name for name in dict.fromkeys(names) if graph.column(owner, name)]
        for name in distinct.get(None, ()):
            for owner in graph.holders(name, kind):
                chosen[owner].append(name)
        return Chosen({owner: names for owner, names in chosen.items() if names}, graph)

    return graph.schema.remember(("columns", kind, *distinct.items()), choose)


class BatchReply:
    def __init__(self, graph: Snapshot, request: requests.WithColumns) -> None:
        self._graph, self._request = graph, request
        self._node_data = _columns(graph, request.node_data, "node").names
        self._edge_data = _columns(graph, request.edge_data, "edge")
        self.needs_edge_ids = bool(request.return_e_id or self._edge_data.names)
        self.neighbor_data: Mapping[EdgeType, Message] = {}

    def fill(self, drawn: Sample) -> None:
        self.nodes = {t: node_fields(drawn, t, self._node_data.get(t, ())) for t in drawn.keys}
        self._edges = edges_of(drawn)
        if self._request.return_keys:
            for node_type, fields in self.nodes.items():
                fields["keys"] = self._keys(node_type, fields["n_id"])
        if self._request.narrow_ids:
            for node_type, fields in self.nodes.items():
                fields["n_id"] = self._narrow(fields["n_id"], self._graph.schema.nodes[node_type])
                if "batch" in fields:
                    fields["batch"] = self._narrow(fields["batch"])
        for node_type, names in self._request.without_rows.items():
            data = self.nodes[self._graph.schema.node_type(node_type)]["node_data"]
            for name in data.keys() & names:
                data[name] = np.empty((0, *data[name].shape[1:]), data[name].dtype)

    def _narrow(self, ids: Pending, bound: int = 0) -> Pending:
        """They lie below `bound`. Places within a batch always fit."""
        return ids._replace(dtype=index_dtype(bound)) if self._request.narrow_ids else ids

    def _edge_ids(self, ids: Array) -> Pending:
        fits = self._request.narrow_ids and ids.dtype == np.int32
        return pending_ids(self._graph.device, ids, np.int32 if fits else np.int64)

    def _keys(self, node_type: str, n_id: Pending) -> Any:
        """A row for each of `n_id`. Text is one JSON list for all the batches."""
        device = self._graph.device
        reserve(BYTES_A_KEY * n_id.shape[0])
        ids = device.download(device.compute(n_id))
        return text.to_message(keys_of(self._graph, node_type, ids))

    def _of_type(self, edge_type: EdgeType, edge_index: Pending) -> Message:
        edges, number = self._edges, self._graph.schema.edges[edge_type].number
        shape = (2, edge_index.shape[0] // 2) if len(edges.counts) == 1 else edge_index.shape
        fields: Message = {
            "edge_index": self._narrow(edge_index)._replace(
                shape=shape, fill=lambda out: edge_index.fill(out.reshape(-1))
            ),
            "num_sampled_edges": edges.counts[:, number],
        }
        if self._request.return_e_id:
            fields["e_id"] = self._edge_ids(edges.of_types(edges.ids, [number]))
        fields["edge_data"] = {
            n: edges.rows(n, [number]) for n in self._edge_data.names.get(edge_type, ())
        }
        if self.neighbor_data:
            fields["neighbor_data"] = self.neighbor_data[edge_type]
        return fields

    def _by_type(self) -> Message:
        device, edges = self._graph.device, self._edges
        whole: Array = device.compute(edges.edge_index())
        return {
            str(t): self._of_type(t, pending_ids(device, edges.of_types(whole, [number], 2)))
            for number, t in enumerate(self._graph.schema.edges)
        }

    def _packed(self) -> Message:
        """A few arrays for all edge types. `graphtap.protocol.batches` cuts them."""
        graph, edges, remember = self._graph, self._edges, self._graph.schema.remember
        fields: Message = {
            "types": remember("names", lambda: text.pack(list(map(str, graph.schema.edges)))),
            "num_sampled_edges": edges.counts,
            "edge_index": self._narrow(edges.edge_index()),
            "edge_data": [
                {"name": name, "types": np.array(numbers), "rows": edges.rows(name, numbers)}
                for name, numbers in self._edge_data.packed
            ],
        }
        if self._request.return_e_id:
            fields["e_id"] = self._edge_ids(edges.ids)
        if self.neighbor_data:
            fields["neighbor_data"] = {str(t): own for t, own in self.neighbor_data.items()}
        return fields

    def message(self, offsets: HostArray, **fields: Any) -> Message:
        """An ordinary graph's one node type and one edge type are merged into the top level."""
        fields["num_seeds"], schema = offsets[1:] - offsets[:-1], self._graph.schema
        if schema.typed:
            edges = self._packed() if self._request.packed else self._by_type()
            return fields | {"nodes": self.nodes, "edges": edges}
        (nodes,), (edge_type,) = self.nodes.values(), schema.edges
        return fields | nodes | self._of_type(edge_type, self._edges.edge_index())


def batch_offsets(count: int, batch_size: int | None, cuts: HostArray | None = None) -> HostArray:
    """A request that was joined from many comes with its `cuts`."""
    if cuts is not None:
        return cuts
    if batch_size is None:
        return np.array([0, count])
    return np.append(np.arange(0, max(count, 1), batch_size), count)


def as_json(request: Any, reply: Message) -> Message:
    parts = each_as_json(reply)
    cut_by = request.sizes if isinstance(request, requests.Subgraph) else request.batch_size
    return parts[0] if cut_by is None else {"batches": parts}

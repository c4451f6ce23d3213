"""A graph on the server as PyG's remote backend, for its stock loaders."""

from typing import Any, Unpack

import numpy as np
import torch
from torch_geometric import data as pyg_data
from torch_geometric import sampler as pyg_sampler

from graphtap.batch import Batch
from graphtap.graph import Graph
from graphtap.layers import SUBGRAPH_TYPES
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import (
    NODE,
    ORDINARY,
    Fanouts,
    as_array,
    split_edge_type,
    type_name,
)
from graphtap.protocol.options import LinkOptions, SampleOptions
from graphtap.pyg_data import batch_vector
from graphtap.tensors import tensor


def _read_only(*_: Any) -> bool:
    raise InvalidRequest("A store stays on its version. Use graph.set_node_data or add_edges.")


class FeatureStore(pyg_data.FeatureStore):  # type: ignore[misc]
    """A graph's columns, as PyG's remote `FeatureStore`.

    PyG fetches every listed column for each batch; `columns` lists only some. A propagated one must
    be named: rows come by id, whatever links or times the batch hides.
    """

    _put_tensor = _remove_tensor = _read_only

    def __init__(self, graph: Graph, columns: list[str] | None = None) -> None:
        super().__init__()
        self.graph, self._columns = graph, columns

    def get_all_tensor_attrs(self) -> list[Any]:
        return [
            pyg_data.TensorAttr(node_type if self.graph.info.typed else None, name)
            for node_type, schema in self.graph.info.nodes.items()
            for name, column in schema.columns.items()
            if (not column.derived if self._columns is None else name in self._columns)
        ]

    def _get_tensor_size(self, attr: Any) -> tuple[int, ...]:
        schema = self.graph.info.nodes[attr.group_name or NODE]
        return schema.count, *schema.columns[attr.attr_name].shape

    def _get_tensor(self, attr: Any) -> Any:
        index = attr.index
        if isinstance(index, slice):
            index = range(self._get_tensor_size(attr)[0])[index]
        ids = [index] if isinstance(index, int) else index
        rows = tensor(self.graph.take(attr.attr_name, ids, type=attr.group_name))
        return rows[0] if isinstance(index, int) else rows


class GraphStore(pyg_data.GraphStore):  # type: ignore[misc]
    """A graph's edges, as PyG's remote `GraphStore`. It is read-only."""

    _put_edge_index = _remove_edge_index = _read_only

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def get_all_edge_attrs(self) -> list[Any]:
        info = self.graph.info
        kinds = map(split_edge_type, info.edges)
        sizes = {kind: tuple(info.nodes[t].count for t in kind[::2]) for kind in kinds}
        return [pyg_data.EdgeAttr(k if info.typed else None, "coo", size=sizes[k]) for k in sizes]

    def _get_edge_index(self, attr: Any) -> Any:
        """In edge id order. An undirected edge comes both ways, one after the other."""
        if attr.layout.value != "coo":
            return None
        name = type_name(attr.edge_type or ORDINARY)
        kind = split_edge_type(name)
        batch = self.graph.sample(kind[2], {"*": [0], name: [-1]}, return_e_id=True)
        src, edges, dst = (
            (batch[kind[0]], batch[kind], batch[kind[2]]) if batch.node_types else [batch] * 3
        )
        rows = edges.edge_index[:, np.argsort(np.asarray(edges.e_id), kind="stable")]
        return tensor(src.n_id[rows[0]]), tensor(dst.n_id[rows[1]])


class SamplerOptions(SampleOptions, LinkOptions):
    pass


class Sampler(pyg_sampler.BaseSampler):  # type: ignore[misc]
    """A sampler for PyG's `NodeLoader` and `LinkLoader`, which draws on the server.

    It takes the options of `graph.sample`. Its random seeds come from torch's generator.
    """

    def __init__(
        self, graph: Graph, num_neighbors: Fanouts, **options: Unpack[SamplerOptions]
    ) -> None:
        if options.get("homogeneous"):
            raise InvalidRequest("PyG's loaders take their types from the stores: no homogeneous.")
        self.graph, self._fanouts, self._options = graph, num_neighbors, options

    def _request(self, index: Any) -> dict[str, Any]:
        fresh = {"random_seed": int(torch.randint(2**53, ())), "seed_time": index.time}
        return {**self._options, **fresh, "return_e_id": True}

    def sample_from_nodes(self, index: Any, **_: Any) -> Any:
        seeds, options = as_array("seeds", index.node), self._request(index)
        if len(np.unique(seeds)) < len(seeds):  # PyG counts on a row for each seed as given.
            options["disjoint"] = True
        batch = self.graph.sample(
            (index.input_type, seeds) if index.input_type else seeds, self._fanouts, **options
        )
        return _output(batch, (index.input_id, index.time))

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        options = self._request(index)
        options.update(pairs=(index.row, index.col), labels=index.label)
        names = ["edge_label_index", "edge_label", "edge_label_time"]
        if neg_sampling is not None:
            if neg_sampling.src_weight is not None or neg_sampling.dst_weight is not None:
                raise InvalidRequest("Negatives are drawn uniformly, and take no weights.")
            options |= {"negatives": neg_sampling.amount, "mode": neg_sampling.mode.value}
            if neg_sampling.is_triplet():
                names = ["src_index", "dst_pos_index", "dst_neg_index", "seed_time"]
        batch = self.graph.sample_links(None, self._fanouts, edge_type=index.input_type, **options)
        found = [vars(batch).get(name) for name in names]
        return _output(
            batch, (index.input_id, *(None if each is None else tensor(each) for each in found))
        )


def _output(batch: Batch, metadata: Any) -> Any:
    def collect(types: list[Any], read: Any) -> Any:
        values = {kind: read(batch[kind]) for kind in types} if types else {None: read(batch)}
        values = {kind: value for kind, value in values.items() if value is not None}
        values |= {kind: tensor(v) for kind, v in values.items() if isinstance(v, np.ndarray)}
        return values or None if types else values.get(None)

    nodes, edges = batch.node_types, batch.edge_types
    by_hop = collect(edges, lambda part: part.num_sampled_edges)
    return (pyg_sampler.HeteroSamplerOutput if nodes else pyg_sampler.SamplerOutput)(
        node=collect(nodes, lambda part: part.n_id),
        row=collect(edges, lambda part: part.edge_index[0]),
        col=collect(edges, lambda part: part.edge_index[1]),
        edge=collect(edges, lambda part: part.e_id),
        batch=collect(nodes, lambda part: batch_vector(vars(part), vars(batch), batch._layering)),
        num_sampled_nodes=collect(nodes, lambda part: part.num_sampled_nodes),
        num_sampled_edges=None if batch._layering in SUBGRAPH_TYPES else by_hop,
        metadata=metadata,
    )

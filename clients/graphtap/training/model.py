"""A GNN of PyG's layers. An ordinary graph is a typed one with a single type."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GATConv, GINConv, SAGEConv

from graphtap.graph import Graph
from graphtap.layers import Block, LayerFormat, TypedLayer, by_type
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import NODE, ORDINARY, Triple, split_edge_type
from graphtap.training.config import Config

GAT_HEADS = 8
Rows = dict[str, Any]  # A tensor for each node type.


class Stores(NamedTuple):
    nodes: dict[str, Any]
    edges: dict[Triple, Any]

    @classmethod
    def of(cls, data: Any) -> "Stores":
        if hasattr(data, "node_types"):
            return cls(dict(data.node_items()), dict(data.edge_items()))
        return cls({NODE: data}, {ORDINARY: data})


def _whole(stores: Stores) -> TypedLayer:
    counts = {node_type: store.num_nodes for node_type, store in stores.nodes.items()}
    blocks = {
        kind: Block(store.edge_index, counts[kind[0]], counts[kind[2]], None, {})
        for kind, store in stores.edges.items()
    }
    return TypedLayer.of(blocks, counts, counts)


def layers_of(data: Any, depth: int) -> list[TypedLayer]:
    """One for each layer of a model. Those that no hop was drawn for compute every node."""
    drawn = [] if "ptr" in data else list(map(by_type, data.layers()))
    return [_whole(Stores.of(data)) for _ in range(depth - len(drawn))] + drawn


class _BatchNorm(nn.BatchNorm1d):  # type: ignore[misc]
    """A lone row, as an epoch's last batch may have, is scaled by the running statistics."""

    def forward(self, rows: Any) -> Any:
        if len(rows) != 1:
            return super().forward(rows)
        statistics = self.running_mean.clone(), self.running_var.clone()
        return functional.batch_norm(rows, *statistics, self.weight, self.bias, eps=self.eps)


def layer_format(config: Config, device: Any) -> LayerFormat:
    """CSR is known to be faster on a CPU. GAT gains nothing, and would merge parallel edges."""
    return "csr" if config.model != "gat" and torch.device(device).type == "cpu" else "edge_index"


def _conv(kind: str, inputs: int, outputs: int, is_last: bool, one_type: bool) -> Any:
    if kind == "sage":
        return SAGEConv(inputs, outputs)
    if kind == "gat":
        heads = 1 if is_last or outputs % GAT_HEADS else GAT_HEADS
        return GATConv(inputs, outputs // heads, heads, dropout=0.6, add_self_loops=one_type)
    hidden = nn.Linear(inputs, outputs), _BatchNorm(outputs), nn.ReLU()
    return GINConv(nn.Sequential(*hidden, nn.Linear(outputs, outputs)))


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, graph: Graph, config: Config, classes: int | None) -> None:
        super().__init__()
        info, self._config = graph.info, config
        self._edge_types = [split_edge_type(name) for name in info.edges]
        self._sources = [t for t in info.nodes if all(kind[2] != t for kind in self._edge_types)]
        self._widths, self._one_hot = {}, set()
        for node_type, schema in info.nodes.items():
            if column := schema.columns.get(config.features):
                self._widths[node_type] = int(torch.tensor(column.shape).prod())
                if not column.shape and "int" in column.dtype:
                    self._one_hot.add(node_type)  # One more for -1, a missing category.
                    codes = graph.take(config.features, type=node_type)
                    self._widths[node_type] = int(codes.max()) + 2
        if not self._widths:
            raise InvalidRequest(
                f"No node has the column {config.features!r}. Name one with --features."
            )

        # Types of different widths, and the wide inputs of link models, are first made alike.
        encodes = info.typed or config.task == "link"
        self.encoders = nn.ModuleList(
            nn.Linear(w, config.hidden) for w in self._widths.values() if encodes
        )
        has_head = classes is not None and (
            info.typed or config.task == "graph" or config.model == "gin"
        )
        self.head = nn.Linear(config.hidden, classes) if has_head else None
        widths = [config.hidden if encodes else self._widths[NODE]]
        widths += [config.hidden] * len(config.fanouts)
        widths[-1] = config.hidden if has_head or classes is None else classes
        self.layers = nn.ModuleList()
        for depth, sizes in enumerate(pairwise(widths), 1):
            is_last = depth == len(config.fanouts)
            convs = [_conv(config.model, *sizes, is_last, t[0] == t[2]) for t in self._edge_types]
            self.layers.append(nn.ModuleList([*convs, *(nn.Linear(*sizes) for _ in self._sources)]))

    def encode(self, stores: Stores) -> Rows:
        """A type without features starts as zeros."""
        rows = {
            t: torch.zeros(s.num_nodes, self._config.hidden, device=s.n_id.device)
            for t, s in stores.nodes.items()
            if t not in self._widths
        }
        for number, (node_type, width) in enumerate(self._widths.items()):
            x = stores.nodes[node_type][self._config.features]
            x = functional.one_hot(x.long() % width, width) if node_type in self._one_hot else x
            rows[node_type] = x.reshape(len(x), width).float()
            if self.encoders:
                encoded = self.encoders[number](rows[node_type])
                rows[node_type] = encoded if self._config.task == "link" else encoded.relu()
        return rows

    def layer(self, depth: int, rows: Rows, stores: Stores, layer: TypedLayer) -> Rows:
        """Only for the layer's destinations: later layers read no others."""
        own = {t: rows[t][:count] for t, count in layer.num_dst.items()}
        modules, count = self.layers[depth], len(self._edge_types)
        out = {t: linear(own[t]) for t, linear in zip(self._sources, modules[count:], strict=True)}
        for kind, conv in zip(self._edge_types, modules[:count], strict=True):
            means = stores.edges[kind].get(f"neighbor_{self._config.features}")
            if depth == 0 and means is not None:
                result = conv.lin_l(means.flatten(1).float()) + conv.lin_r(own[kind[2]])
            else:
                result = conv((rows[kind[0]], own[kind[2]]), layer[kind].edge_index)
            out[kind[2]] = out[kind[2]] + result if kind[2] in out else result
        if depth + 1 == len(self.layers) and self.head is None:
            return out
        activate = functional.elu if self._config.model == "gat" else functional.relu
        rate = self._config.dropout
        return {t: functional.dropout(activate(h), rate, self.training) for t, h in out.items()}

    def forward(self, data: Any, read: Any) -> Any:
        """`read` turns the last layer's rows into the task's rows, before any head."""
        stores = Stores.of(data)
        rows = self.encode(stores)
        for depth, layer in enumerate(layers_of(data, len(self.layers))):
            rows = self.layer(depth, rows, stores, layer)
        result = read(rows, stores)
        return result if self.head is None else self.head(result)

"""Every node's embedding, a layer at a time, so that no neighbourhood grows past one hop."""

from typing import Any

import torch

from graphtap.graph import Graph
from graphtap.protocol.inputs import split_edge_type
from graphtap.training.model import Model, Rows, Stores

BATCH_SIZE = 4096


def embed(model: Model, graph: Graph, features: str, device: Any) -> Rows:
    reached = {split_edge_type(name)[2] for name in graph.info.edges}
    options: Any = {"batch_size": BATCH_SIZE, "world_size": 1, "output": "pyg", "device": device}
    options["return_e_id"] = False
    model.eval()
    rows: Rows = {}
    with torch.no_grad():
        for depth in range(len(model.layers)):
            below, rows = rows, {}
            for node_type in graph.info.nodes:
                fanouts, columns = [-1] * (node_type in reached), [features] * (depth == 0)
                parts = []
                for data in graph.loader(node_type, fanouts, node_data=columns, **options):
                    stores = Stores.of(data)
                    inputs = {t: h[stores.nodes[t].n_id.cpu()].to(device) for t, h in below.items()}
                    outputs = model.layer(depth, inputs or model.encode(stores), stores, 1)
                    parts.append(outputs[node_type].cpu())
                rows[node_type] = torch.cat(parts)
    return rows

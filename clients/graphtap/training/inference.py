"""Every node's embedding, a layer at a time, so that no neighbourhood grows past one hop."""

from typing import Any

import numpy as np
import torch

from graphtap.client import Client
from graphtap.graph import Graph
from graphtap.protocol.inputs import split_edge_type
from graphtap.training.model import Model, Rows, Stores

BATCH_SIZE = 4096
PIECE_BYTES = 64 << 20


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
                parts, ids = [], []
                for data in graph.loader(node_type, fanouts, node_data=columns, **options):
                    stores = Stores.of(data)
                    inputs = {t: h[stores.nodes[t].n_id.cpu()].to(device) for t, h in below.items()}
                    outputs = model.layer(depth, inputs or model.encode(stores), stores, 1)
                    parts.append(outputs[node_type].cpu())
                    ids.append(stores.nodes[node_type].n_id[: len(parts[-1])].cpu())
                found = torch.cat(parts)  # Removed nodes leave gaps.
                rows[node_type] = found.new_zeros(graph.info.nodes[node_type].count, found.shape[1])
                rows[node_type][torch.cat(ids)] = found
    return rows


def store(client: Client, graph: Graph, name: str, embeddings: Rows) -> Graph:
    """In the newest version, whatever has been added to it or removed from it meanwhile."""
    for node_type, rows in embeddings.items():
        newest = client.graph(graph.name)
        schema = newest.info.nodes[node_type]
        ids = np.intersect1d(graph.nodes(type=node_type), newest.nodes(type=node_type))
        old = schema.columns.get(name)
        if old and (old.dtype, old.shape) != ("float32", rows.shape[1:]):
            newest.with_node_data(
                {name: rows.new_zeros(schema.count, rows.shape[1])}, type=node_type
            )
        for piece in np.array_split(ids, rows.nbytes // PIECE_BYTES + 1):
            made = graph.set_node_data(piece, {name: rows[piece]}, node_type=node_type)
    return made

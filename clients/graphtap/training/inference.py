"""Every node's embedding, a layer at a time, so that no neighbourhood grows past one hop."""

from typing import Any

import numpy as np
import torch

from graphtap.batch import Index
from graphtap.client import Client
from graphtap.graph import Graph
from graphtap.protocol.errors import InvalidRequest, VersionGone
from graphtap.protocol.inputs import split_edge_type
from graphtap.training.config import Config
from graphtap.training.model import Model, Rows, Stores, layer_format, layers_of

BATCH_SIZE = 4096
PIECE_BYTES = 64 << 20


def embed(model: Model, graph: Graph, config: Config, device: Any) -> Rows:
    reached = {split_edge_type(name)[2] for name in graph.info.edges}
    options: Any = {"batch_size": BATCH_SIZE, "world_size": 1, "output": "pyg", "device": device}
    options |= {"return_e_id": False, "layers": layer_format(config, device)}
    model.eval()
    rows: Rows = {}
    with torch.no_grad():
        for depth in range(len(model.layers)):
            below, rows = rows, {}
            for node_type in graph.info.nodes:
                fanouts, columns = (
                    [-1] * (node_type in reached),
                    [config.features] * (depth == 0),
                )
                parts, ids = [], []
                for data in graph.loader(node_type, fanouts, node_data=columns, **options):
                    stores, (layer,) = Stores.of(data), layers_of(data, 1)
                    inputs = {t: h[stores.nodes[t].n_id.cpu()].to(device) for t, h in below.items()}
                    outputs = model.layer(depth, inputs or model.encode(stores), stores, layer)
                    parts.append(outputs[node_type].cpu())
                    ids.append(stores.nodes[node_type].n_id[: len(parts[-1])].cpu())
                found = torch.cat(parts)  # Removed nodes leave gaps.
                rows[node_type] = found.new_zeros(graph.info.nodes[node_type].count, found.shape[1])
                rows[node_type][torch.cat(ids)] = found
    return rows


def _store_piece(
    client: Client, graph: Graph, name: str, node_type: str, ids: Index, rows: torch.Tensor
) -> Graph:
    while True:
        newest = client._look_up(graph.name, ids_from=graph.version)
        schema = newest.info.nodes[node_type]
        own = np.intersect1d(ids, newest.nodes(type=node_type)) if schema.removed else ids
        try:
            old = schema.columns.get(name)
            if old and (old.dtype, old.shape) != ("float32", rows.shape[1:]):
                zeros = rows.new_zeros(schema.count, rows.shape[1])
                newest.with_node_data({name: zeros}, type=node_type)
            return newest.set_node_data(own, {name: rows[own]}, node_type=node_type)
        except (InvalidRequest, VersionGone) as error:
            now = client.graph(graph.name).info
            was_overtaken = isinstance(error, VersionGone) and now.version != newest.version
            if not was_overtaken and now.nodes[node_type].removed == schema.removed:
                raise


def store(client: Client, graph: Graph, name: str, embeddings: Rows) -> Graph:
    """In the newest version, whatever has been added to it or removed from it meanwhile."""
    for node_type, rows in embeddings.items():
        for ids in np.array_split(graph.nodes(type=node_type), rows.nbytes // PIECE_BYTES + 1):
            made = _store_piece(client, graph, name, node_type, ids, rows)
    return made

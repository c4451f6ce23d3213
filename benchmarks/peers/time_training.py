"""One GraphSAGE of PyG's layers, from graphtap and from NeighborLoader, with the same torch."""

import json
from functools import partial
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import trim_to_layer
from training_epoch import FANOUTS, GRAPH, SEEDS, SIZE, seconds, served

from graphtap.tensors import sparse_csr


def by_layers(convs: Any, batch: Any) -> Any:
    x, layers = batch.x, batch.layers()
    if "neighbor_x" in batch:
        x = (convs[0].lin_l(batch.neighbor_x) + convs[0].lin_r(x)).relu()
    for conv, layer in zip(convs[-len(layers) :], layers, strict=True):
        x = conv(layer.pair(x), layer.edge_index)
        x = x if conv is convs[-1] else x.relu()
    return x, batch.y


def trimmed(convs: Any, batch: Any) -> Any:
    x, edge_index = batch.x, batch.edge_index
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    for depth, conv in enumerate(convs):
        x, edge_index, _ = trim_to_layer(depth, *counts, x, edge_index)
        x = conv(x, edge_index)
        x = x if conv is convs[-1] else x.relu()
    return x[: batch.batch_size], batch.y[: batch.batch_size]


def sliced(convs: Any, batch: Any, as_csr: bool = False) -> Any:
    """What `layers()` does, written by hand for PyG's batches."""
    x = batch.x
    for conv, hops in zip(convs, range(len(convs), 0, -1), strict=True):
        own = x[: sum(batch.num_sampled_nodes[:hops])]
        edges = batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])]
        x = conv((x, own), sparse_csr(edges, len(x), len(own)) if as_csr else edges)
        x = x if conv is convs[-1] else x.relu()
    return x, batch.y[: batch.batch_size]


OURS = {
    "csr": {"layers": "csr"},
    "edge_index": {"layers": "edge_index"},
    "pre_aggregate": {"layers": "csr", "pre_aggregate": ["x"]},
    "expand_all": {"layers": "csr", "expand": "all"},
}
THEIRS = {"trimmed": trimmed, "sliced": sliced, "sliced_csr": partial(sliced, as_csr=True)}


def main() -> None:
    results: dict[str, Any] = {
        name: seconds(served(output="pyg", **options), SAGEConv, by_layers)
        for name, options in OURS.items()
    }
    dst = torch.arange(GRAPH.n).repeat_interleave(torch.from_numpy(GRAPH.indptr).diff())
    edge_index = torch.stack([torch.from_numpy(GRAPH.csc("src")).long(), dst])
    x, y = (torch.from_numpy(GRAPH.load(name)) for name in ("feat", "label"))
    for workers in (0, 1, 2):
        options = {"batch_size": SIZE, "shuffle": True, "is_sorted": True}
        options |= {"num_workers": workers, "persistent_workers": bool(workers)}
        loader = NeighborLoader(Data(x, edge_index, y=y), list(FANOUTS), SEEDS, **options)
        for name, forward in THEIRS.items():
            results.setdefault(name, {})[f"{workers} workers"] = seconds(loader, SAGEConv, forward)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

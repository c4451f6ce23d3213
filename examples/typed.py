"""A typed graph: a paper's topic shows only in its authors' features."""

import numpy as np
import torch
from torch_geometric.nn import SAGEConv

import graphtap

rng = np.random.default_rng(0)
paper, author = np.arange(2000).repeat(3), rng.integers(0, 100, 6000) * 4
author += paper % 4
node_data = {
    "paper": {"x": rng.random((2000, 8), np.float32), "y": np.arange(2000) % 4},
    "author": {"x": np.eye(4, dtype=np.float32)[np.arange(400) % 4]},
}
with graphtap.local() as client:
    edges = {("paper", "by", "author"): (paper, author)}
    graph = client.create_graph("papers", edges=edges, node_data=node_data, add_reverse=True)
    conv = SAGEConv((4, 8), 4)
    optimizer = torch.optim.Adam(conv.parameters(), lr=0.1)

    options = {"batch_size": 100, "shuffle": True, "node_data": ["x"], "seed_data": ["y"]}
    for batch in graph.loader("paper", {"rev_by": [3], "*": [0]}, output="pyg", **options):
        optimizer.zero_grad()
        (layer,), kind = batch.layers(), ("author", "rev_by", "paper")
        out = conv(layer.pair(batch.x_dict)[kind], layer[kind].edge_index)
        torch.nn.functional.cross_entropy(out, batch["paper"].y).backward()
        optimizer.step()
    print(f"Accuracy on the last batch: {(out.argmax(1) == batch['paper'].y).float().mean():.3f}")

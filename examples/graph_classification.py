"""Graph classification over a collection: is a member a ring or a path?"""

import numpy as np
import torch
from torch_geometric.nn import GIN, global_mean_pool

import graphtap

sizes, is_ring = np.random.default_rng(0).integers(4, 9, 400), np.arange(400) % 2
offsets = np.append(0, sizes.cumsum())
steps = np.setdiff1d(np.arange(offsets[-1]), offsets[1:] - 1)
src = np.append(steps, offsets[:-1][is_ring == 1])
dst = np.append(steps + 1, offsets[1:][is_ring == 1] - 1)
with graphtap.local() as client:
    graph = client.create_graph(
        "shapes",
        src,
        dst,
        undirected=True,
        node_data={"x": np.ones((offsets[-1], 1), np.float32)},
        member_offsets=offsets,
        member_data={"y": is_ring},
    )
    torch.manual_seed(0)
    model = GIN(1, 32, num_layers=2, out_channels=2, norm="batch_norm")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    options = {"batch_size": 100, "shuffle": True, "node_data": ["x"], "member_data": ["y"]}
    loader = graph.member_loader(output="pyg", random_seed=0, **options)
    for _ in range(20):
        for batch in loader:
            optimizer.zero_grad()
            out = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
            torch.nn.functional.cross_entropy(out, batch.y).backward()
            optimizer.step()
    print(f"Accuracy on the last batch: {(out.argmax(1) == batch.y).float().mean():.3f}")

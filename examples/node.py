"""Node classification. Only the loader differs from a plain PyG script."""

import torch
from torch_geometric.nn import GraphSAGE

import graphtap
from graphtap.demo.communities import planted

src, dst, x, y = planted(5000)
with graphtap.local() as client:
    graph = client.create_graph("communities", src, dst, node_data={"x": x, "y": y})
    options = {"batch_size": 256, "node_data": ["x"], "seed_data": ["y"], "output": "pyg"}
    model = GraphSAGE(x.shape[1], 64, num_layers=2, out_channels=8)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    loader = graph.loader(range(4000), [10, 10], shuffle=True, **options)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            torch.nn.functional.cross_entropy(out, batch.y).backward()
            optimizer.step()

    hits = [
        model(batch.x, batch.edge_index)[: batch.batch_size].argmax(1) == batch.y
        for batch in graph.loader(range(4000, 5000), [-1, -1], **options)
    ]
    print(f"Test accuracy: {torch.cat(hits).float().mean():.3f}")

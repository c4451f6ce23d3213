"""Node classification. Each of PyG's layers computes only the rows that the next one reads."""

import torch
from torch_geometric.nn import SAGEConv

import graphtap
from graphtap.demo.communities import planted

src, dst, x, y = planted(5000)
with graphtap.local() as client:
    graph = client.create_graph("communities", src, dst, node_data={"x": x, "y": y})
    options = {"batch_size": 256, "node_data": ["x"], "seed_data": ["y"], "output": "pyg"}
    options["layers"] = "csr"
    convs = torch.nn.ModuleList([SAGEConv(x.shape[1], 64), SAGEConv(64, 8)])
    optimizer = torch.optim.Adam(convs.parameters(), lr=0.01)

    def logits(batch):
        far, near = batch.layers()
        h = convs[0](far.pair(batch.x), far.edge_index).relu()
        return convs[1](near.pair(h), near.edge_index)

    loader = graph.loader(range(4000), [10, 10], shuffle=True, **options)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits(batch), batch.y).backward()
            optimizer.step()

    hits = [
        logits(batch).argmax(1) == batch.y
        for batch in graph.loader(range(4000, 5000), [-1, -1], **options)
    ]
    print(f"Test accuracy: {torch.cat(hits).float().mean():.3f}")

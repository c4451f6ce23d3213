"""Link prediction, with held-out links that pass no messages."""

import torch
from torch_geometric.nn import SAGEConv

import graphtap
from graphtap.demo.communities import planted

src, dst, x, _ = planted(2000)
with graphtap.local() as client:
    graph = client.create_graph(
        "social", src, dst, node_data={"x": x}, undirected=True, coalesce=True
    )
    train, test = graph.split_edges([0.9, 0.1], random_seed=0)
    seen = graph.view(exclude_edges=test)
    options = {"batch_size": 512, "negatives": 1, "node_data": ["x"], "output": "pyg"}
    options["layers"] = "csr"
    convs = torch.nn.ModuleList([SAGEConv(x.shape[1], 32), SAGEConv(32, 32)])
    optimizer = torch.optim.Adam(convs.parameters(), lr=0.01)

    def scores(batch):
        far, near = batch.layers()
        h = convs[0](far.pair(batch.x), far.edge_index).relu()
        one, other = convs[1](near.pair(h), near.edge_index)[batch.edge_label_index]
        return (one * other).sum(1)

    loader = seen.link_loader(train, [10, 10], shuffle=True, **options)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                scores(batch), batch.edge_label
            ).backward()
            optimizer.step()

    loader = seen.link_loader(test, [-1, -1], filtered=True, **options)
    wins = [torch.gt(*scores(batch).chunk(2)) for batch in loader]
    print(f"Test links that outscore a negative: {torch.cat(wins).float().mean():.3f}")

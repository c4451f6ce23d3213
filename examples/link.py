"""Link prediction, with held-out links that pass no messages."""

import torch
from torch_geometric.nn import GraphSAGE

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
    model = GraphSAGE(x.shape[1], 32, num_layers=2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def scores(batch):
        one, other = model(batch.x, batch.edge_index)[batch.edge_label_index]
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

"""GraphSAINT: a whole model runs on each small subgraph, and norms take out the sampler's bias."""

import torch
from torch_geometric.nn import GraphConv


class Model(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first, self.second = GraphConv(features, 64), GraphConv(64, classes)

    def forward(self, data, edge_norm=1):
        weights = edge_norm / data.degree[data.edge_index[1]]  # A mean over all of a node's edges.
        h = self.first(data.x, data.edge_index, weights).relu()
        return self.second(torch.dropout(h, 0.5, self.training), data.edge_index, weights)


def accuracy(loader, whole, epochs=10):
    model = Model(whole.x.shape[1], int(whole.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            logits = model(batch, batch.edge_norm)
            losses = torch.nn.functional.cross_entropy(logits, batch.y, reduction="none")
            (losses * batch.node_norm)[batch.is_train].sum().backward()
            optimizer.step()
    return (model.eval()(whole).argmax(1) == whole.y)[~whole.is_train].float().mean().item()


def batches(graph, **options):
    """Of a graph with the node columns x, y and is_train. Also gives the whole of it."""
    graph = graph.with_node_data({"degree": graph.degrees()})
    columns = ["x", "y", "is_train", "degree"]
    loader = graph.saint_loader("walk", node_data=columns, output="pyg", **options)
    return loader, graph.subgraph(None, node_data=columns).to_pyg()


if __name__ == "__main__":
    import graphtap
    from graphtap.demo.communities import planted

    src, dst, x, y = planted(5000)
    with graphtap.local() as client:
        columns = {"x": x, "y": y, "is_train": torch.arange(5000) < 4000}
        graph = client.create_graph("communities", src, dst, node_data=columns)
        print(f"Test accuracy: {accuracy(*batches(graph, budget=700, num_steps=10)):.3f}")

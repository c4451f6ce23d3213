"""SIGN: features are propagated once, on the server, and the model then needs no graph."""

import torch

HOPS = 2
COLUMNS = ["x", *(f"x_{hop}" for hop in range(1, HOPS + 1))]


class Model(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.hops = torch.nn.ModuleList(torch.nn.Linear(features, 64) for _ in COLUMNS)
        self.head = torch.nn.Linear(64 * len(COLUMNS), classes)

    def forward(self, batch):
        h = torch.cat([layer(batch[n]) for layer, n in zip(self.hops, COLUMNS, strict=True)], 1)
        return self.head(torch.dropout(h.relu(), 0.5, self.training))


def accuracy(train, test, epochs=10):
    model = Model(test["x"].shape[1], int(test["y"].max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch["y"]).backward()
            optimizer.step()
    return (model.eval()(test).argmax(1) == test["y"]).float().mean().item()


def batches(graph):
    """Of a graph with the node columns x, y and is_train. Also gives all the other nodes."""
    graph, columns = graph.propagate("x", HOPS, self_loops=False), [*COLUMNS, "y"]
    train, test = (graph.nodes({"is_train": flag}) for flag in (True, False))
    loader = graph.loader(train, [], batch_size=256, shuffle=True, node_data=columns, output="pyg")
    return loader, graph.sample(test, [], node_data=columns).to_pyg()


if __name__ == "__main__":
    import graphtap
    from graphtap.demo.communities import planted

    src, dst, x, y = planted(5000)
    with graphtap.local() as client:
        columns = {"x": x, "y": y, "is_train": torch.arange(5000) < 4000}
        graph = client.create_graph("communities", src, dst, node_data=columns)
        print(f"Test accuracy: {accuracy(*batches(graph)):.3f}")

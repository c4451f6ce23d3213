"""SEAL: a link is scored by the shape of the subgraph around it, with no features.

Pass a table of undirected edges, such as Cora's.
"""

import sys

import torch
from torch_geometric.nn import GCN, global_mean_pool

import graphtap

FAR, WIDTH = 5, 32


def distances(batch, start, avoided):
    """In each subgraph, from one end of its link, by paths that avoid the other."""
    (src, dst), found = batch.edge_index, torch.full([batch.num_nodes], FAR)
    for _ in range(FAR):
        found[avoided], found[start] = FAR, 0
        found = found.scatter_reduce(0, dst, found[src] + 1, "amin")
    return found


class Seal(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.labels = torch.nn.Embedding((FAR + 1) ** 2, WIDTH)
        self.gnn, self.head = GCN(WIDTH, WIDTH, 2), torch.nn.Linear(2 * WIDTH, 1)

    def forward(self, batch):
        one, other = batch.edge_label_index
        both = torch.stack([distances(batch, one, other), distances(batch, other, one)])
        h = self.gnn(self.labels(both.amin(0) * (FAR + 1) + both.amax(0)), batch.edge_index)
        return self.head(torch.cat([h[one] * h[other], global_mean_pool(h, batch.batch)], 1))[:, 0]


def area_under_curve(train, test, epochs=2):
    model = Seal()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for batch in (batch for _ in range(epochs) for batch in train):
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch.edge_label)
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        scores, labels = torch.cat([torch.stack([model(b), b.edge_label]) for b in test], 1)
    return (scores[labels == 1, None] - scores[labels == 0]).sign().mean().item() / 2 + 0.5


def loaders(graph, train, test):
    seen = graph.view(exclude_edges=test)
    options = {"subgraph_type": "induced", "disjoint": True, "negatives": 1, "batch_size": 32}
    return (
        seen.link_loader(train, [-1, -1], shuffle=True, output="pyg", **options),
        seen.link_loader(test, [-1, -1], filtered=True, output="pyg", **options),
    )


if __name__ == "__main__":
    with graphtap.local() as client:
        graph = client.load_graph("links", sys.argv[1], undirected=True, coalesce=True)
        split = graph.split_edges([0.9, 0.1], random_seed=0)
        print(f"Test AUC: {area_under_curve(*loaders(graph, *split)):.3f}")

"""An R-GCN that completes a knowledge graph: python rgcn.py FOLDER_OF_WN18RR [EPOCHS]"""

import sys
from collections import Counter
from pathlib import Path

import torch
from torch_geometric.nn import RGCNConv

WIDTH, FANOUT, BATCH_SIZE, NEGATIVES = 64, 10, 2048, 512


class Model(torch.nn.Module):
    def __init__(self, entities, relations):
        super().__init__()
        self.entities = torch.nn.Parameter(0.1 * torch.randn(entities, WIDTH))
        self.relations = torch.nn.Parameter(torch.ones(relations, WIDTH))
        self.conv = RGCNConv(WIDTH, WIDTH, relations)

    def forward(self, batch):
        """DistMult's score for each link's own tail, and then for each negative."""
        x = self.entities[batch.n_id]
        seeds = x[: batch.num_sampled_nodes[0]]
        h = seeds + self.conv((x, seeds), batch.edge_index, batch.edge_type)
        heads = h[batch.src_index] * self.relations[batch.edge_label_type]
        wrong = (heads @ h[batch.shared_neg_index].T).where(batch.shared_neg_mask, -torch.inf)
        return torch.cat([(heads * h[batch.dst_pos_index]).sum(1, keepdim=True), wrong], 1)


def fit(model, loader, epochs):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            (-model(batch).log_softmax(1)[:, 0]).mean().backward()
            optimizer.step()
    return model


@torch.no_grad()
def mean_reciprocal_rank(model, loader):
    ranks = torch.cat([(scores >= scores[:, :1]).sum(1) for scores in map(model, loader)])
    return (1 / ranks).mean().item()


def load(client, folder):
    """The graph without its test triples, and loaders for training and for those."""
    files = [folder / "train.txt", folder / "test.txt"]
    graph = client.load_graph(
        "facts", files, columns=["head", "relation", "tail"], add_reverse=True
    )
    test = {}
    for name, count in Counter(files[1].read_text().split()[1::3]).items():
        test[name] = test[f"rev_{name}"] = graph.edges(edge_type=name)[-count:]
    seen = graph.view(exclude_edges=test)

    # With the reverse types as links too, heads are predicted as well as tails.
    options = {"edge_type": list(graph.schema.edges), "mode": "triplet", "batch_size": BATCH_SIZE}
    options |= {"across_types": True, "homogeneous": True, "output": "pyg", "random_seed": 0}
    training = seen.link_loader(None, [FANOUT], shared_negatives=NEGATIVES, shuffle=True, **options)
    options |= {"filtered": True, "hide_targets": False}
    return seen, training, seen.link_loader(test, [-1], shared_negatives=1000, **options)


if __name__ == "__main__":
    import graphtap

    with graphtap.local() as client:
        graph, training, testing = load(client, Path(sys.argv[1]))
        model = Model(graph.num_nodes, len(graph.schema.edges))
        fit(model, training, epochs=int(sys.argv[2]) if sys.argv[2:] else 3)
        print(f"Test MRR among 1,000 negatives: {mean_reciprocal_rank(model, testing):.3f}")

"""A temporal link model under Lightning, on two ranks. Each link sees only what came before it.

Give it SNAP's soc-sign-bitcoinotc.csv.gz, or any table of source, target, rating and Unix time.
"""

import sys

import lightning
import torch
from torch_geometric.nn import GINEConv

import graphtap

WIDTH = 32


class Model(lightning.LightningModule):
    """Nodes have no features: all that it knows of one is its latest ratings, and their ages."""

    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            GINEConv(self.mlp(WIDTH, WIDTH), edge_dim=2) for _ in range(2)
        )
        self.score, self.links = self.mlp(2 * WIDTH, 1), []

    @staticmethod
    def mlp(inputs, outputs):
        hidden = torch.nn.Linear(inputs, WIDTH), torch.nn.LayerNorm(WIDTH), torch.nn.ReLU()
        return torch.nn.Sequential(*hidden, torch.nn.Linear(WIDTH, outputs))

    def forward(self, batch):
        rows = torch.zeros(batch.num_nodes, WIDTH)
        for conv, layer in zip(self.convs, batch.layers(), strict=True):
            age = batch.edge_label_time[batch.batch[layer.edge_index[1]]] - layer.edge_data["time"]
            assert (age > 0).all()
            edges = torch.stack([age.log1p() / 10, layer.edge_data["rating"] / 10], 1).float()
            rows = conv(layer.pair(rows), layer.edge_index, edges)
        return self.score(torch.cat([*rows[batch.edge_label_index]], 1)).squeeze(1)

    def training_step(self, batch):
        self.links += batch.input_id[~batch.is_padding].tolist()
        return torch.nn.functional.binary_cross_entropy_with_logits(self(batch), batch.edge_label)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


with graphtap.local() as client:
    graph = client.load_graph("otc", sys.argv[1], columns=["source", "target", "rating", "time"])
    train, test = graph.split_edges([0.85, 0.15], by="time")
    options = {"time_attr": "time", "strategy": "last", "direction": "both", "negatives": 1}
    options |= {"edge_data": ["time", "rating"], "batch_size": 256, "output": "pyg"}
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
    model = Model()
    trainer.fit(model, graph.link_loader(train, [10, 5], shuffle=True, **options))

    links = model.all_gather(torch.bincount(torch.tensor(model.links), minlength=len(train))).sum(0)
    if trainer.is_global_zero:
        print(f"Trained on {links.sum():,} links, {links.count_nonzero():,} of them distinct")
        loader = graph.link_loader(test, [10, 5], filtered=True, world_size=1, **options)
        with torch.no_grad():
            wins = torch.cat([torch.gt(*model(batch).chunk(2)) for batch in loader])
        print(f"Test links that outscore a negative: {wins.float().mean():.3f}")

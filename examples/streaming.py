"""Ratings arrive in time order while a link model trains on the newest of them.

Give it SNAP's soc-sign-bitcoinotc.csv.gz, or any table of source, target, rating and Unix time.
Each link is scored before the model learns from it, so the score is of links that it has not seen.
"""

import sys
import threading
import time

import numpy as np
import pandas as pd
import torch
from torch_geometric.nn import GINEConv

import graphtap

WIDTH, CHANGE, YEAR = 32, 50, 365 * 86400


def mlp(inputs, outputs):
    hidden = torch.nn.Linear(inputs, WIDTH), torch.nn.LayerNorm(WIDTH), torch.nn.ReLU()
    return torch.nn.Sequential(*hidden, torch.nn.Linear(WIDTH, outputs))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.score = GINEConv(mlp(WIDTH, WIDTH), edge_dim=2), mlp(2 * WIDTH, 1)

    def forward(self, batch):
        age = batch.edge_label_time[batch.batch[batch.edge_index[1]]] - batch.time
        edges = torch.stack([age.log1p() / 10, batch.rating / 10], 1).float()
        (layer,) = batch.layers()
        rows = self.conv(layer.pair(torch.zeros(batch.num_nodes, WIDTH)), layer.edge_index, edges)
        return self.score(torch.cat([*rows[batch.edge_label_index]], 1)).squeeze(1)


def replay(graph, ratings):
    """New users and their ratings arrive together, and ratings are kept for a year."""
    for at in range(0, len(ratings), CHANGE):
        new = ratings[at : at + CHANGE]
        with graph.changes() as change:
            change.add_nodes(keys=np.union1d(new.source, new.target), if_exists="keep")
            change.add_edges(new.source, new.target, by_key=True, edge_data=new[["rating", "time"]])
            change.expire(before=new.time.max() - YEAR, time_attr="time")
        time.sleep(0.01)


ratings = pd.read_csv(sys.argv[1], names=["source", "target", "rating", "time"])
ratings = ratings.sort_values("time", kind="stable", ignore_index=True)
model, wins, seen = Model(), [], 0
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
options = {"time_attr": "time", "strategy": "last", "direction": "both", "negatives": 1}
options |= {"edge_data": ["time", "rating"], "batch_size": 128, "output": "pyg"}

with graphtap.local() as client:
    first = client.load_graph("otc", ratings[:1000])
    writer = threading.Thread(target=replay, args=[first, ratings[1000:]])
    writer.start()
    while seen < len(ratings):
        graph = client.graph("otc")  # It stays on this version while the writer goes on.
        ids = graph.edges()
        for batch in graph.link_loader(ids[ids >= seen], [10], **options):
            scores = model(batch)
            wins += torch.gt(*scores.chunk(2)).tolist()
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(
                scores, batch.edge_label
            ).backward()
            optimizer.step()
        seen = ids[-1] + 1
    writer.join()
    print(f"{len(client.history('otc')):,} versions; the last has {graph.num_edges:,} ratings")
    print(f"Of {len(wins):,} links, those that outscored a negative: {np.mean(wins):.3f}")

"""Temporal links: each sees only what came before it. This one needs no torch."""

import numpy as np

import graphtap

rng = np.random.default_rng(0)
src, dst = rng.integers(0, 500, (2, 20_000))
with graphtap.local() as client:
    graph = client.create_graph("payments", src, dst, edge_data={"t": rng.random(20_000)})
    _, recent = graph.split_edges([0.9, 0.1], by="t")
    options = {"time_attr": "t", "strategy": "last", "edge_data": ["t"], "negatives": 1}
    ages = []
    for batch in graph.link_loader(recent, [5, 5], batch_size=200, **options):
        link_of_edge = batch.batch[batch.edge_index[1]]
        ages.append(batch.edge_label_time[link_of_edge] - batch.edge_data["t"])
    print(f"Share of sampled edges that are in the past: {(np.concatenate(ages) > 0).mean():.3f}")

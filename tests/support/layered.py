"""Graphs and requests on which to try a batch's layers and padding."""

import numpy as np

from support.graphs import create, skewed_edges

SRC, DST = skewed_edges(120, 900)
X = np.random.default_rng(0).standard_normal((120, 4), np.float32)
EDGE_DATA = {"t": np.arange(900) % 50, "w": np.arange(900, dtype=np.float32) + 1}
COLUMNS = {"node_data": ["x"], "edge_data": ["w"], "return_e_id": True}
SEEDS = [3, 0, 77, 3, 40, 9, 119]
DRAWS = {
    "plain": {},
    "all": {"expand": "all"},
    "disjoint": {"disjoint": True},
    "replace": {"replace": True},
    "weighted": {"weight_attr": "w"},
    "labor": {"strategy": "labor"},
    "temporal": {"time_attr": "t", "seed_time": 40},
    "capped": {"max_nodes": 30},
    "capped all": {"max_nodes": 30, "expand": "all"},
    "pre_aggregate": {"pre_aggregate": ["x"]},
}


def ordinary(client):
    node_data = {"x": X, "y": np.arange(120)}
    return create(client, SRC, DST, node_data=node_data, edge_data=EDGE_DATA)


def typed(client, relations=2):
    """Type `far` is never reached. `a` has edges of its own, and to and from `b`."""
    ends = [("a", "a"), ("a", "b"), ("far", "far"), *[("b", "a")] * relations]
    edges = {
        (src, f"r{number}", dst): (np.roll(SRC, number), DST)
        for number, (src, dst) in enumerate(ends)
    }
    return create(
        client,
        edges=edges,
        node_data={
            t: {"x": X * k, "y": np.arange(120)} for k, t in enumerate(["a", "b", "far"], 1)
        },
        edge_data=dict.fromkeys(edges, EDGE_DATA),
    )


def edge_parts(batch):
    """Each edge type's key in a layer, with its sources, its edges and its destinations."""
    if not batch.node_types:
        return [(None, batch, batch, batch)]
    return [(kind, batch[kind[0]], batch[kind], batch[kind[2]]) for kind in batch.edge_types]

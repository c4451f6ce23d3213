"""Train one 3-layer GraphSAGE from either loader, and print the seconds that each took as JSON.

Usage: time_training.py GRAPH_DIR STEPS URL. It runs in PyG's environment, so both share one torch.
"""

import json
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from workloads import SAMPLING, Graph

import graphtap

HIDDEN = 128
SIZE, FANOUTS = SAMPLING["sample"]


def seconds(loader: Any, graph: Graph, steps: int) -> float:
    """Each layer computes only the rows that the next one reads, with either loader."""
    widths = [graph.meta["num_features"], HIDDEN, HIDDEN, graph.meta["num_classes"]]
    convs = torch.nn.ModuleList(SAGEConv(*widths[i : i + 2]) for i in range(3))
    optimizer = torch.optim.Adam(convs.parameters())

    def step(batch: Any) -> None:
        x = batch.x
        for conv, hops in zip(convs, (3, 2, 1), strict=True):
            own = x[: sum(batch.num_sampled_nodes[:hops])]
            if hops == 3 and "neighbor_x" in batch:
                x = conv.lin_l(batch.neighbor_x) + conv.lin_r(own)
            else:
                x = conv((x, own), batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])])
            x = x.relu() if hops > 1 else x
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(x, batch.y[: batch.batch_size]).backward()
        optimizer.step()

    for batch in islice(loader, 5):
        step(batch)
    started = time.perf_counter()
    for batch in islice(loader, steps):
        step(batch)
    return time.perf_counter() - started


def main() -> None:
    graph, steps = Graph(Path(sys.argv[1])), int(sys.argv[2])
    seeds, results = torch.from_numpy(graph.load("seeds")), {}
    served = graphtap.connect(sys.argv[3]).graph("bench")
    options = {"batch_size": SIZE, "shuffle": True, "node_data": ["x"], "seed_data": ["y"]}
    for name, reduced in (("plain", []), ("pre_aggregate", ["x"])):
        loader = served.loader(seeds, FANOUTS, pre_aggregate=reduced, output="pyg", **options)
        results[name] = seconds(loader, graph, steps)

    dst = torch.arange(graph.n).repeat_interleave(torch.from_numpy(graph.indptr).diff())
    edge_index = torch.stack([torch.from_numpy(graph.csc("src")).long(), dst])
    x, y = (torch.from_numpy(graph.load(name)) for name in ("feat", "label"))
    for workers in (0, 1):
        options = {"batch_size": SIZE, "shuffle": True, "is_sorted": True}
        options |= {"num_workers": workers, "persistent_workers": bool(workers)}
        loader = NeighborLoader(Data(x, edge_index, y=y), list(FANOUTS), seeds, **options)
        results[f"{workers} workers"] = seconds(loader, graph, steps)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

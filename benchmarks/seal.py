"""The SEAL example on Cora, from the folder GRAPHTAP_TEST_DATA, fed by graphtap and by PyG."""

import os
import runpy
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import k_hop_subgraph, negative_sampling, to_undirected

from benchmarks.harness import Bench

RUNS = 8


def _enclosing(links: Any, known: Any, edges: Any, nodes: int) -> list[Data]:
    """As PyG's own SEAL example makes them, for links and as many pairs that are not `known`."""
    pairs, found = torch.cat([links, negative_sampling(known, nodes, links.shape[1])], 1), []
    for number, pair in enumerate(pairs.T):
        ids, own, ends, _ = k_hop_subgraph(pair, 2, edges, relabel_nodes=True, num_nodes=nodes)
        label = torch.tensor([float(number < links.shape[1])])
        link = {"edge_label_index": ends[:, None], "edge_label": label}
        found.append(Data(edge_index=own[:, ~torch.isin(own, ends).all(0)], **link))
        found[-1].num_nodes = len(ids)
    return found


def _pyg_loaders(ends: Any, train: Any, test: Any, nodes: int) -> tuple[DataLoader, DataLoader]:
    seen, every = to_undirected(ends[:, train]), to_undirected(ends)
    return (
        DataLoader(_enclosing(ends[:, train], seen, seen, nodes), 64, shuffle=True),
        DataLoader(_enclosing(ends[:, test], every, seen, nodes), 64),
    )


def run(bench: Bench) -> None:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/seal.py"))
    file, scores = Path(os.environ["GRAPHTAP_TEST_DATA"], "cora/edges.csv"), []
    with bench.server() as client:
        graph = client.load_graph("cora", file, undirected=True, coalesce=True)
        ends = torch.from_numpy(np.stack(graph.edge_ends()))
        for seed in range(RUNS):
            torch.manual_seed(seed)
            split = graph.split_edges([0.9, 0.1], random_seed=seed)
            feeds = example["loaders"](graph, *split), _pyg_loaders(ends, *split, graph.num_nodes)
            scores.append([example["area_under_curve"](*feed) for feed in feeds])
    ours, theirs = (f"{fmean(own):.3f} ± {stdev(own):.3f}" for own in zip(*scores, strict=True))
    print(f"| SEAL on Cora: AUC over {RUNS} splits | {ours} | PyG: {theirs} | |", flush=True)

"""The R-GCN example on WN18RR, fed by graphtap and by PyG. One loader scores them all.

GRAPHTAP_TEST_DATA names the folder of public graphs.
"""

import os
import runpy
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

import graphtap
from benchmarks.harness import PEERS, Bench

RUNS, EPOCHS = 3, 2
EXAMPLE = Path(__file__).parents[1] / "examples/rgcn.py"


def _weights_by_pyg(bench: Bench, graph: graphtap.Graph) -> Any:
    ends = [
        np.stack(graph.edge_ends(graph.edges(edge_type=name), edge_type=name))
        for name in graph.schema.edges
    ]
    relations = np.arange(len(ends)).repeat([own.shape[1] for own in ends])
    with tempfile.TemporaryDirectory() as folder:
        triples, weights = Path(folder, "triples.npz"), Path(folder, "weights.pt")
        np.savez(triples, pairs=np.hstack(ends), relations=relations, entities=graph.num_nodes)
        command = [bench.python_of("pyg"), PEERS / "rgcn_by_pyg.py", triples, weights]
        subprocess.run([*command, str(RUNS), str(EPOCHS)], check=True)
        return torch.load(weights)


def run(bench: Bench) -> None:
    example, ours, theirs = runpy.run_path(str(EXAMPLE)), [], []
    with bench.server(warm=False) as client:
        folder = Path(os.environ["GRAPHTAP_TEST_DATA"], "wn18rr")
        graph, training, testing = example["load"](client, folder)
        batches = list(testing)
        for seed, weights in enumerate(_weights_by_pyg(bench, graph)):
            torch.manual_seed(seed)
            model = example["Model"](graph.num_nodes, len(graph.schema.edges))
            example["fit"](model, training, EPOCHS)
            ours.append(example["mean_reciprocal_rank"](model, batches))
            model.load_state_dict(weights)
            theirs.append(example["mean_reciprocal_rank"](model, batches))
    both = [f"{fmean(own):.3f} ± {stdev(own):.3f}" for own in (ours, theirs)]
    print(f"| rgcn.py on WN18RR, MRR of {RUNS} runs | {both[0]} | PyG: {both[1]} | |", flush=True)

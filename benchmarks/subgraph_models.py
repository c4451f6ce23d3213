"""The SAINT and SIGN examples on Cora, fed by graphtap and by PyG.

GRAPHTAP_TEST_DATA names the folder of public graphs.
"""

import json
import os
import runpy
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch

import graphtap
from benchmarks.accuracy import JOBS
from benchmarks.harness import PEERS, Bench

RUNS, BUDGET, STEPS = 8, 300, 10
EXAMPLES = Path(__file__).parents[1] / "examples"
OPTIONS = {"saint": {"budget": BUDGET, "num_steps": STEPS}, "sign": {}}


def _fed_by_pyg(bench: Bench, graph: graphtap.Graph) -> dict[str, list[float]]:
    columns = {name: graph.take(name) for name in ("x", "y", "is_train")}
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, edge_index=np.stack(graph.edge_ends()), **columns)
        command = [bench.python_of("sparse"), PEERS / "train_by_pyg.py", file.name]
        return json.loads(subprocess.check_output([*command, *map(str, (RUNS, BUDGET, STEPS))]))


def run(bench: Bench) -> None:
    with bench.server(warm=False) as client:
        graph = JOBS["Cora, GraphSAGE"].load(client, Path(os.environ["GRAPHTAP_TEST_DATA"]))
        is_train = ~np.isin(np.arange(graph.num_nodes), graph.nodes({"split": "test"}))
        columns = {"x": graph.take("x", dtype="float32"), "y": graph.take("label").astype(np.int64)}
        theirs = _fed_by_pyg(bench, graph.with_node_data(columns | {"is_train": is_train}))
        for name, options in OPTIONS.items():
            example, ours = runpy.run_path(str(EXAMPLES / f"{name}.py")), []
            batches = example["batches"](client.graph(graph.name), **options)
            for seed in range(RUNS):
                torch.manual_seed(seed)
                ours.append(example["accuracy"](*batches))
            both = [f"{fmean(own):.3f} ± {stdev(own):.3f}" for own in (ours, theirs[name])]
            print(f"| {name}.py on Cora, {RUNS} runs | {both[0]} | PyG: {both[1]} | |", flush=True)

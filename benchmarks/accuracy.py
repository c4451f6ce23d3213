"""The training workers on public graphs, in the folder that GRAPHTAP_TEST_DATA names.

Each mark is a floor under what PyG's own loaders reach with the same recipe.
"""

import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import graphtap
from benchmarks.harness import Bench
from graphtap.training.config import Config
from graphtap.training.trainer import Trainer

RUNS = 3


class Job(NamedTuple):
    load: Callable[[graphtap.Client, Path], graphtap.Graph]
    options: dict[str, Any]
    mark: float


def _cora(client: graphtap.Client, data: Path) -> graphtap.Graph:
    nodes, x = [data / "cora/labels.csv", data / "cora/split.csv"], data / "cora/features.npz"
    return client.load_graph(
        "cora", data / "cora/edges.csv", nodes=nodes, features={"x": x}, coalesce=True
    )


def _acm(client: graphtap.Client, data: Path) -> graphtap.Graph:
    folder = data / "acm"
    files = {
        ("paper", "by", "author"): folder / "pa.txt",
        ("paper", "on", "subject"): folder / "ps.txt",
    }
    labels = np.load(folder / "labels.npy")
    split = np.full(len(labels), None)
    for name in ("train", "val", "test"):
        split[np.load(folder / f"{name}_20.npy")] = name
    columns = {"x": scipy.sparse.load_npz(folder / "p_feat.npz") > 0, "y": labels, "split": split}
    return client.load_graph("acm", files, add_reverse=True).with_node_data(columns, type="paper")


def _mutag(client: graphtap.Client, data: Path) -> graphtap.Graph:
    return client.load_graph("mutag", data / "mutag")


def _facebook(client: graphtap.Client, data: Path) -> graphtap.Graph:
    files = data / "facebook-pages/facebook"
    graph = client.load_graph(
        "facebook", f"{files}_edges.csv", features={"x": f"{files}.json"}, undirected=True
    )
    x = graph.take("x")
    return graph.with_node_data({"x": x / x.sum(1, keepdims=True)})


CORA = {"labels": "label", "batch_size": 64, "epochs": 20}
PLAIN = {"hidden": 32, "dropout": 0, "weight_decay": 0}
GIN = {"task": "graph", "model": "gin", "features": "label", "fanouts": [-1] * 3, "folds": 10}
JOBS = {
    "Cora, GraphSAGE": Job(_cora, CORA, 0.78),
    "Cora, GAT": Job(_cora, CORA | {"model": "gat"}, 0.76),
    "ACM, typed GraphSAGE": Job(
        _acm, {"type": "paper", "batch_size": 32, "epochs": 40, "lr": 0.005}, 0.79
    ),
    "MUTAG, GIN": Job(
        _mutag, PLAIN | GIN | {"batch_size": 32, "epochs": 30, "halve_lr_every": 10}, 0.80
    ),
    "facebook-pages, links": Job(
        _facebook,
        PLAIN | {"task": "link", "fanouts": [10, 5], "batch_size": 1024, "epochs": 2},
        0.945,
    ),
}


def mean_score(client: graphtap.Client, data: Path, name: str) -> float:
    job = JOBS[name]
    options = job.options | {"graph": job.load(client, data).name, "url": client.url}
    runs = [(seed, fold) for seed in range(RUNS) for fold in range(options.get("folds", 1))]
    return fmean(
        Trainer(Config(**options, seed=seed, fold=fold), quiet=True).run() for seed, fold in runs
    )


def run(bench: Bench) -> None:
    with bench.server() as client:
        for name, job in JOBS.items():
            score = mean_score(client, Path(os.environ["GRAPHTAP_TEST_DATA"]), name)
            print(f"| {name} | {score:.3f} | mark: {job.mark} | |", flush=True)

"""Cluster-GCN's and GraphSAINT's batches through the SDK."""

import json
import subprocess
import time

import numpy as np

from benchmarks.harness import FOR_PEERS, PEERS, Bench, Timing, epochs, report
from benchmarks.peers.workloads import CLUSTERS, SAINT, SAINT_WALK_LENGTH


def _theirs(bench: Bench) -> dict[str, Timing]:
    best: dict[str, Timing] = {}
    for peer in ("dgl", "pyg") if bench.with_peers else ():
        command = [bench.python_of(peer), PEERS / "time_subgraph_methods.py", peer]
        command += [bench.data().path, str(bench.threads), str(bench.seconds / 4)]
        said = subprocess.check_output(command, env=FOR_PEERS, text=True)
        for method, run in json.loads(said.splitlines()[-1]).items():
            timing = Timing(peer, run["batches_per_s"], run["nodes"], run["edges"])
            best[method] = max(timing, best.get(method, timing), key=lambda t: t.per_second)
    return best


def run(bench: Bench) -> None:
    data, theirs, (size, count) = bench.data(), _theirs(bench), CLUSTERS
    with bench.server() as client:
        columns = {"part": np.arange(data.n) // size}
        graph = client.create_graph("bench", data.load("src"), data.load("dst"), node_data=columns)
        loader = graph.cluster_loader("part", batch_size=count, shuffle=True)
        report("Cluster-GCN", bench.stream(epochs(loader)), theirs.get("clusters"))
        for by, budget in SAINT.items():
            options = {"budget": budget, "walk_length": SAINT_WALK_LENGTH if by == "walk" else None}
            next(iter(graph.saint_loader(by, num_steps=1, coverage=0, **options)))  # Its indexes.
            started = time.perf_counter()
            next(iter(graph.saint_loader(by, num_steps=1, coverage=1, **options)))
            trials = f"{time.perf_counter() - started:.1f} s for each unit of `coverage`"
            loader = graph.saint_loader(by, coverage=1, **options)
            report(f"GraphSAINT by {by}; {trials}", bench.stream(epochs(loader)), theirs.get(by))

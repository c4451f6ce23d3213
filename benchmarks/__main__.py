"""Time graphtap and its peers in one run, and print the ratios as a Markdown table.

The first run makes the graph and installs the peers (Linux x86-64, micromamba, about 12 GB).
"""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.harness import FOLDER, Bench

SUITES = [
    "sampling",
    "operations",
    "samplers",
    "shadow",
    "subgraph_methods",
    "diffusion",
    "subgraph_models",
    "loading",
    "training",
    "accuracy",
    "seal",
    "clients",
    "online",
    "network",
    "shards",
    "width",
    "relations",
    "links",
    "rgcn",
    "changes",
    "stream",
    "startup",
    "stopping",
    "soak",
]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: the first")
parser.add_argument("--graph", choices=["small", "large", "dense"], default="large")
parser.add_argument("--folder", type=Path, default=FOLDER)
parser.add_argument("--seconds", type=float, default=6, help="for each measurement")
parser.add_argument("--no-peers", action="store_true", help="time graphtap alone")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()!r}")

cores = len(os.sched_getaffinity(0))
bench = Bench(arguments.folder, arguments.graph, arguments.seconds, cores, not arguments.no_peers)
bench.data()
for suite in arguments.suites or SUITES[:1]:
    print(f"\n{suite} on `{arguments.graph}`, {cores} cores\n")
    print("| Workload | Ours | Against | Ratio |\n|---|---|---|--:|", flush=True)
    importlib.import_module(f"benchmarks.{suite}").run(bench)

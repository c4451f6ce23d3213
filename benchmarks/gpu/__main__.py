"""Test and time graphtap on a GPU. It downloads nothing, and needs the extras test and torch."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu import timings
from benchmarks.harness import FOLDER, Bench
from benchmarks.peers.make_graph import SHAPES

parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
parser.add_argument("--device", default="cuda", help="cuda or cuda:N; cpu only rehearses the run")
parser.add_argument("--graph", choices=SHAPES, default="large")
parser.add_argument("--folder", type=Path, default=FOLDER)
parser.add_argument("--seconds", type=float, default=2, help="for each measurement")
parser.add_argument("--no-tests", action="store_true")
arguments = parser.parse_args()

cores = len(os.sched_getaffinity(0))
bench = Bench(arguments.folder, arguments.graph, arguments.seconds, cores, with_peers=False)
with ThreadPoolExecutor() as threads:
    threads.submit(bench.data)  # Making the graph takes one core, while the tests take the rest.
    tests = [sys.executable, "-m", "pytest", "-q", "--gpu", "-k", "cuda", "--numprocesses=4"]
    if not arguments.no_tests and subprocess.run(tests, cwd=Path(__file__).parents[2]).returncode:
        sys.exit("Tests fail on this GPU, so its timings would mean nothing.")
timings.run(bench, arguments.device)

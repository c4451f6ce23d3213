"""Whole training steps, from graphtap and from PyG's NeighborLoader."""

import json
import os
import subprocess
import sys

from benchmarks.harness import PEERS, Bench
from benchmarks.peers.workloads import MALLOC
from benchmarks.sampling import upload

RUNS = {"small": (89, "an epoch"), "large": (20, "20 steps")}


def run(bench: Bench) -> None:
    python, libraries = bench.python_of("pyg"), bench.folder / "sdk-libraries"
    if not libraries.exists():
        install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--target"]
        subprocess.run(
            [*install, libraries, "httpx", "httptools", "ml-dtypes", "pydantic"], check=True
        )
    paths = os.pathsep.join([str(PEERS.parents[1] / "clients"), str(libraries)])
    environment = os.environ | {"PYTHONPATH": paths, "GLIBC_TUNABLES": MALLOC}
    for name, (steps, title) in RUNS.items():
        with bench.server() as client:
            data = bench.data(name)
            upload(client, data)
            command = [python, PEERS / "time_training.py", data.path, str(steps), client.url]
            took = json.loads(subprocess.check_output(command, env=environment))
        best = min(["0 workers", "1 workers"], key=took.get)
        for ours in ("plain", "pre_aggregate"):
            sides = f"{took[ours]:.1f} s | PyG, {best}: {took[best]:.1f} s"
            print(
                f"| `{name}`, {title}, {ours} | {sides} | **{took[best] / took[ours]:.2f}x** |",
                flush=True,
            )

"""GraphSAGE end to end, from graphtap and from the loaders of PyG and DGL at their best settings.

DGL draws afresh for every node at each hop, which is more work: `expand="all"` does the same.
"""

import json
import os
import subprocess
import sys
from typing import Any

from benchmarks.harness import FOR_PEERS, PEERS, Bench
from benchmarks.peers.workloads import SAMPLING
from benchmarks.sampling import upload

MAX_STEPS = {"small": 89}  # The whole of its epoch.
STEPS = 20
# Each peer's script, and what its environment lacks for the SDK.
SCRIPTS = {
    "pyg": ("time_training.py", ["httpx", "httptools", "ml-dtypes", "pydantic"]),
    "dgl": ("time_dgl_training.py", ["httpx", "httptools"]),
}
OURS = {
    "csr": "CSR layers",
    "edge_index": "layers as edge lists",
    "pre_aggregate": "CSR layers, `pre_aggregate`",
    "expand_all": 'CSR layers, `expand="all"`',
    "to_dgl": '`output="dgl"`, `expand="all"`, DGL\'s layers',
}
THEIRS = {
    "trimmed": "PyG with `trim_to_layer`",
    "sliced": "PyG with bipartite slices",
    "sliced_csr": "PyG with bipartite slices as CSR",
    "dgl": "DGL",
}
ROWS = [
    ("csr", "trimmed"),
    ("pre_aggregate", "trimmed"),
    ("csr", "sliced"),
    ("edge_index", "sliced"),
    ("csr", "sliced_csr"),
    ("csr", "dgl"),
    ("expand_all", "dgl"),
    ("to_dgl", "dgl"),
]


def _timed_in(bench: Bench, peer: str, steps: int, url: str) -> dict[str, Any]:
    python, libraries = bench.python_of(peer), bench.folder / f"sdk-libraries-{peer}"
    script, needed = SCRIPTS[peer]
    if not libraries.exists():
        install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--target"]
        subprocess.run([*install, libraries, *needed], check=True)
    paths = os.pathsep.join([str(PEERS.parents[1] / "clients"), str(libraries)])
    settings = {"PYTHONPATH": paths}
    command = [python, PEERS / script, bench.data().path, str(steps), url]
    return json.loads(subprocess.check_output(command, env=FOR_PEERS | settings).splitlines()[-1])


def run(bench: Bench) -> None:
    data, took = bench.data(), {}
    whole = data.meta["num_seeds"] // SAMPLING["sample"][0]
    steps = min(MAX_STEPS.get(bench.graph_name, STEPS), whole)
    with bench.server() as client:
        upload(client, data)
        for peer in SCRIPTS:
            took |= _timed_in(bench, peer, steps, client.url)
    for ours, theirs in ROWS:
        setting, best = min(took[theirs].items(), key=lambda item: item[1])
        sides = f"{took[ours]:.1f} s | {THEIRS[theirs]}, {setting}: {best:.1f} s"
        print(f"| {steps} steps, {OURS[ours]} | {sides} | **{best / took[ours]:.2f}x** |")

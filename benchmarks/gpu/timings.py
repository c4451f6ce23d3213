"""One part of the GPU report's timings."""

import argparse
import os
import sys
from pathlib import Path

import torch

from benchmarks.gpu import ceilings, operations, shapes, training
from benchmarks.harness import FOLDER, Bench
from benchmarks.peers.make_graph import SHAPES
from graphtap_kernels.runtime.devices import DeviceUnavailable, open_device

PARTS = {
    each.__name__.rpartition(".")[2]: each for each in (ceilings, training, operations, shapes)
}

parser = argparse.ArgumentParser("python -m benchmarks.gpu.timings", description=__doc__)
parser.add_argument("part", choices=["card", "prepare", *PARTS])
parser.add_argument("--device", default="cuda", help="or cuda:N")
parser.add_argument(
    "--graph", choices=SHAPES, default="large", help="default: large, of 124M edges"
)
parser.add_argument("--folder", type=Path, default=FOLDER)
parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")
arguments = parser.parse_args()

cores = len(os.sched_getaffinity(0))
bench = Bench(arguments.folder, arguments.graph, arguments.seconds, cores, with_peers=False)
if arguments.part == "card":
    try:
        open_device(arguments.device, 1)
    except DeviceUnavailable as error:
        sys.exit(str(error))
elif arguments.part == "prepare":
    bench.data()
else:
    has_card = torch.cuda.is_available()
    card = torch.device(arguments.device if has_card else "cpu")  # PyTorch's.
    label = (
        torch.cuda.get_device_name(card)
        if has_card
        else f"{arguments.device}, with torch on the CPU"
    )
    print(f"\n`{bench.graph_name}` on {label}, with {cores} cores\n")
    print("| Workload | Ours | Against | Ratio |\n|---|---|---|--:|")
    PARTS[arguments.part].run(bench, arguments.device, card)

"""What the scripts that time training share: the model's sizes, the seeds and the clock.

Each takes GRAPH_DIR STEPS URL, and prints the seconds of each way of training as JSON. An epoch is
over the first STEPS batches of the graph's seeds.
"""

import gc
import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import torch
from workloads import SAMPLING, Graph

import graphtap

HIDDEN = 128
WARM_UP_STEPS = 3
SIZE, FANOUTS = SAMPLING["sample"]
GRAPH = Graph(Path(sys.argv[1]))
SEEDS = torch.from_numpy(GRAPH.load("seeds")[: int(sys.argv[2]) * SIZE])

Forward = Callable[[Any, Any], tuple[torch.Tensor, torch.Tensor]]  # Gives outputs and labels.


def served(**options: Any) -> graphtap.Loader:
    graph = graphtap.connect(sys.argv[3]).graph("bench")
    columns = {"node_data": ["x"], "seed_data": ["y"]}
    return graph.loader(SEEDS, FANOUTS, batch_size=SIZE, shuffle=True, **columns, **options)


def seconds(loader: Iterable[Any], conv: Callable[[int, int], Any], forward: Forward) -> float:
    widths = GRAPH.meta["num_features"], HIDDEN, HIDDEN, GRAPH.meta["num_classes"]
    convs = torch.nn.ModuleList(conv(*each) for each in pairwise(widths))
    optimizer = torch.optim.Adam(convs.parameters())

    def train(batches: Iterable[Any]) -> None:
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(*forward(convs, batch)).backward()
            optimizer.step()

    gc.collect()  # Ends the last loader's workers, before these fork.
    train(islice(loader, WARM_UP_STEPS))
    time.sleep(1)  # For what that pass had fetched ahead, which the next does not use.
    started = time.perf_counter()
    train(loader)
    return time.perf_counter() - started

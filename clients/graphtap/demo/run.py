"""The demo, step by step."""

import time
from itertools import chain, repeat
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

import graphtap
from graphtap.demo.communities import planted
from graphtap.demo.sage import Sage

FANOUTS = [10, 10]
BATCH_SIZE = 256


def run(console: Console, nodes: int, epochs: int) -> None:
    with console.status("Starting a local server (the first start compiles its kernels)"):
        client = graphtap.local()
    with client:
        src, dst, x, y = planted(nodes)
        graph = client.create_graph("communities", src, dst, node_data={"x": x, "y": y})
        console.print(
            f"Serving {graph.num_nodes:,} nodes and {graph.num_edges:,} edges on "
            f"{client.status().device}, at {client.url}"
        )
        train, test = np.split(np.random.default_rng(0).permutation(nodes), [nodes * 4 // 5])
        options: Any = {"node_data": ["x"], "seed_data": ["y"], "batch_size": BATCH_SIZE}
        loader = graph.loader(train, FANOUTS, shuffle=True, random_seed=0, **options)
        model = Sage(x.shape[1], classes=y.max() + 1)

        steps, started = epochs * len(loader), time.perf_counter()
        batches = chain.from_iterable(repeat(loader, epochs))
        for batch in track(batches, "Training GraphSAGE", steps, console=console):
            model.train(batch)
        training = steps / (time.perf_counter() - started)
        started = time.perf_counter()
        serving = sum(1 for _ in chain.from_iterable(repeat(loader, epochs)))
        serving_rate = serving / (time.perf_counter() - started)

        accuracy = model.accuracy(graph.loader(test, [-1, -1], **options))
        console.print(f"Test accuracy: {accuracy:.3f} (guessing gives {1 / (y.max() + 1):.3f})")
        console.print(
            f"{training:,.0f} batches/s with training, {serving_rate:,.0f} batches/s served alone "
            f"({BATCH_SIZE} seeds, fan-outs {FANOUTS}, with features)"
        )

"""Print the seconds that DGL takes to add 10,000 edges and draw a batch. Use its interpreter."""

import statistics
import sys
import time
from pathlib import Path

import dgl
import torch
from workloads import Graph

data = Graph(Path(sys.argv[1]))
src, dst = (torch.from_numpy(data.load(end)).int() for end in ("src", "dst"))
graph, took = dgl.graph((src, dst), num_nodes=data.n), []
for _ in range(3):
    some, started = torch.randint(len(src), (10_000,)), time.perf_counter()
    graph.add_edges(src[some], dst[some])
    graph.sample_neighbors(dst[some[:1]], 10)
    took.append(time.perf_counter() - started)
print(statistics.median(took))

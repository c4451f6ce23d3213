"""Print one peer's best rate at each of the subgraph methods. Use its interpreter.

Its own SAINT samplers pass over all nodes or edges for each batch, so here it draws in a quicker
way to the same distribution. The norms are looked up, in tables that are not timed.
"""

import importlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from time_peer import measure
from workloads import CLUSTERS, SAINT, SAINT_WALK_LENGTH, Batch, Graph

name, folder, threads, seconds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
peer, graph = importlib.import_module(f"peer_{name}"), Graph(folder)
peer.set_threads(1)  # No thread pool may exist before the fork.
ptr, src = torch.from_numpy(graph.indptr), torch.from_numpy(graph.csc("src"))
node_norm, edge_norm = torch.ones(graph.n), torch.ones(len(src))
if name == "dgl":
    rows = torch.from_numpy(np.arange(graph.n, dtype=np.int32).repeat(np.diff(graph.indptr)))
    whole = peer.dgl.graph((rows, src), num_nodes=graph.n, row_sorted=True, col_sorted=True)
    (whole := whole.formats("csr")).create_formats_()


def walks(count: int, length: int) -> Any:
    roots = torch.randint(graph.n, (count,), dtype=torch.int32)
    if name == "dgl":
        found = peer.dgl.sampling.random_walk(whole, roots, length=length)[0]
        return found[found >= 0]
    return peer.pyg_lib.sampler.random_walk(ptr, src, roots, length)


def induced(nodes: Any, with_ids: bool) -> tuple[int, Any]:
    if name == "dgl":
        found = whole.subgraph(nodes, store_ids=with_ids)
        return found.num_edges(), found.edata.get(peer.dgl.EID)
    _, columns, ids = peer.pyg_lib.sampler.subgraph(ptr, src, nodes, return_edge_id=with_ids)
    return len(columns), ids


def saint(draw: Callable[[], Any], _: int) -> Batch:
    nodes = torch.from_numpy(np.sort(draw().numpy(), axis=None)).unique_consecutive()
    edges, ids = induced(nodes, True)
    norms = node_norm.index_select(0, nodes), edge_norm.index_select(0, ids)
    return Batch(len(nodes), edges, norms)


def clusters(_: int) -> Batch:
    size, count = CLUSTERS
    chosen = np.random.default_rng().choice(graph.n // size, count, replace=False)
    nodes = torch.from_numpy((size * chosen[:, None] + np.arange(size)).ravel()).int()
    return Batch(len(nodes), induced(nodes, False)[0], nodes)


STEPS = {
    "clusters": clusters,
    "node": partial(saint, lambda: src[torch.randint(len(src), (SAINT["node"],))]),
    "edge": partial(saint, partial(walks, SAINT["edge"], 1)),  # The graph is symmetric.
    "walk": partial(saint, partial(walks, SAINT["walk"], SAINT_WALK_LENGTH)),
}
layouts, best = {(1, threads), (threads, 1)}, {}
for method, step in STEPS.items():
    runs = [measure(peer, step, *layout, float(seconds)) for layout in layouts]
    best[method] = max(runs, key=lambda run: run["batches_per_s"])
print(json.dumps(best))

"""One GraphSAGE of DGL's layers, from graphtap and from DGL's two loaders, with the same torch."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import dgl
import dgl.graphbolt as gb
import torch
from dgl.dataloading import DataLoader, NeighborSampler
from dgl.nn import SAGEConv
from training_epoch import FANOUTS, GRAPH, SEEDS, SIZE, seconds, served

CONV = partial(SAGEConv, aggregator_type="mean")
FARTHEST_FIRST = list(FANOUTS[::-1])
T = torch.from_numpy


def through(convs: Any, blocks: Any, x: torch.Tensor) -> torch.Tensor:
    for conv, block in zip(convs, blocks, strict=True):
        x = conv(block, x)
        x = x if conv is convs[-1] else x.relu()
    return x


def from_blocks(convs: Any, batch: Any) -> Any:
    blocks = batch[2]
    return through(convs, blocks, blocks[0].srcdata["x"]), blocks[-1].dstdata["y"]


def their_ways() -> Iterator[tuple[str, float]]:
    offsets, sources = T(GRAPH.indptr), T(GRAPH.csc("src"))
    x, y = T(GRAPH.load("feat")), T(GRAPH.load("label"))

    def gathering(convs: Any, batch: Any) -> Any:
        """torch's gather is several times faster than GraphBolt's own on the CPU."""
        return through(convs, batch.blocks, x.index_select(0, batch.input_nodes)), y[batch.seeds]

    items = gb.ItemSampler(gb.ItemSet(SEEDS.int(), names="seeds"), SIZE, shuffle=True)
    pipe = items.sample_neighbor(gb.fused_csc_sampling_graph(offsets, sources), FARTHEST_FIRST)
    yield "GraphBolt", seconds(gb.DataLoader(pipe), CONV, gathering)

    # The fused sampler, which is the default and the fastest, needs int64 ids.
    csc = offsets.long(), sources.long(), torch.empty(0, dtype=torch.int64)
    graph = dgl.graph(("csc", csc), num_nodes=GRAPH.n).formats("csc")
    graph.ndata.update({"x": x, "y": y})
    for workers in (0, 1, 2):
        sampler = NeighborSampler(FARTHEST_FIRST, prefetch_node_feats=["x"], prefetch_labels=["y"])
        options = {"num_workers": workers, "persistent_workers": bool(workers)}
        loader = DataLoader(graph, SEEDS, sampler, batch_size=SIZE, shuffle=True, **options)
        yield f"{workers} workers", seconds(loader, CONV, from_blocks)


if __name__ == "__main__":
    ours = seconds(served(output="dgl", expand="all"), CONV, from_blocks)
    print(json.dumps({"to_dgl": ours, "dgl": dict(their_ways())}))

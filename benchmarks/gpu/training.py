"""Epochs through the SDK: delivery against the host link, and training against plain PyTorch."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
from torch_geometric.nn import SAGEConv

from benchmarks.gpu.measuring import link_bandwidth, rate, seconds, waiting_for
from benchmarks.gpu.operations import FANOUTS, SIZE
from benchmarks.gpu.plain_torch import Sampler
from benchmarks.harness import Bench, compare, result_bytes
from benchmarks.peers.workloads import Graph
from benchmarks.sampling import FEATURES, upload
from graphtap.layers import as_given, cut_layers
from graphtap.protocol.inputs import ORDINARY
from graphtap.tensors import sparse_csr

HIDDEN = 128
FORMATS = "edge_index", "csr"  # Each side is timed with both, and its faster one counts.


class PlainLoader:
    """With the graph and its features in the trainer's own GPU."""

    def __init__(self, data: Graph, card: torch.device) -> None:
        self._sampler = Sampler.of(data, card)
        arrays = data.ids("sample"), data.load("feat"), data.load("label")
        self._seeds, self._x, self._y = (torch.from_numpy(each).to(card) for each in arrays)

    def batches(self, format: str) -> Iterator[Any]:
        for seeds in self._seeds:
            drawn = self._sampler.sample(seeds, FANOUTS)
            counts = {ORDINARY[0]: drawn.num_sampled_nodes}
            edges = {ORDINARY: drawn._asdict() | {"edge_data": {}}}
            layers = cut_layers(counts, edges, "new", sparse_csr if format == "csr" else None)
            x, y = self._x[drawn.n_id], self._y[seeds]
            yield SimpleNamespace(layers=as_given(layers, False).copy, x=x, y=y)


class Sage:
    """Each layer computes only the rows that the next one reads."""

    def __init__(self, data: Graph, card: torch.device) -> None:
        widths = data.meta["num_features"], HIDDEN, HIDDEN, data.meta["num_classes"]
        self._convs = torch.nn.ModuleList(SAGEConv(*each) for each in pairwise(widths)).to(card)
        self._optimizer = torch.optim.Adam(self._convs.parameters())

    def train(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            x, layers, convs = batch.x, batch.layers(), self._convs
            if hasattr(batch, "neighbor_x"):
                x = (convs[0].lin_l(batch.neighbor_x) + convs[0].lin_r(x)).relu()
            for conv, layer in zip(convs[-len(layers) :], layers, strict=True):
                x = conv(layer.pair(x), layer.edge_index)
                x = x if conv is convs[-1] else x.relu()
            self._optimizer.zero_grad()
            torch.nn.functional.cross_entropy(x, batch.y).backward()
            self._optimizer.step()


def run(bench: Bench, name: str, card: torch.device) -> None:
    data, wait, link = bench.data(), waiting_for(card), link_bandwidth(bench, card)
    model, plain = Sage(data, card), PlainLoader(data, card)

    def fastest(epoch: Callable[[str], Iterable[Any]]) -> tuple[float, str]:
        return min(
            (seconds(bench, lambda own=format: model.train(epoch(own)), wait), format)
            for format in FORMATS
        )

    theirs, their_format = fastest(plain.batches)
    ready = {each: [next(plain.batches(each))] * len(data.ids("sample")) for each in FORMATS}
    alone, _ = fastest(ready.__getitem__)
    with bench.server(device=name) as client:
        graph = upload(client, data)
        loader = partial(graph.loader, data.ids("sample").ravel(), FANOUTS, batch_size=SIZE)
        for title, options in (("ids", {}), ("features", FEATURES)):
            to_host = loader(**options)
            served = rate(bench, lambda own=to_host: sum(map(result_bytes, own)), wait)
            compare(f"Delivering {title} to the host", served, "the link", link, "GB/s")
        for title, more in (("", {}), (" with `pre_aggregate`", {"pre_aggregate": ["x"]})):
            options = {"output": "pyg", "device": card, **FEATURES, **more}
            loaders = {each: loader(layers=each, **options) for each in FORMATS}
            ours, format = fastest(loaders.__getitem__)
            against = f"plain PyTorch ({their_format})"
            compare(f"A training epoch{title} ({format})", ours, against, theirs, "s")
            compare("The same", ours, "the model alone, on whole batches", alone, "s")

"""Epochs through the SDK: delivery against the host link, and training against plain PyTorch."""

from collections.abc import Iterable, Iterator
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

HIDDEN = 128


class PlainLoader:
    """With the graph and its features in the trainer's own GPU."""

    def __init__(self, data: Graph, card: torch.device) -> None:
        self._sampler = Sampler.of(data, card)
        arrays = data.ids("sample"), data.load("feat"), data.load("label")
        self._seeds, self._x, self._y = (torch.from_numpy(each).to(card) for each in arrays)

    def __iter__(self) -> Iterator[Any]:
        for seeds in self._seeds:
            drawn = self._sampler.sample(seeds, FANOUTS)
            yield SimpleNamespace(**drawn._asdict(), x=self._x[drawn.n_id], y=self._y[seeds])


class Sage:
    """Each layer computes only the rows that the next one reads."""

    def __init__(self, data: Graph, card: torch.device) -> None:
        widths = data.meta["num_features"], HIDDEN, HIDDEN, data.meta["num_classes"]
        self._convs = torch.nn.ModuleList(SAGEConv(*each) for each in pairwise(widths)).to(card)
        self._optimizer = torch.optim.Adam(self._convs.parameters())

    def train(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            x = batch.x
            for conv, hops in zip(self._convs, (3, 2, 1), strict=True):
                own = x[: sum(batch.num_sampled_nodes[:hops])]
                if hops == 3 and hasattr(batch, "neighbor_x"):
                    x = conv.lin_l(batch.neighbor_x) + conv.lin_r(own)
                else:
                    x = conv((x, own), batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])])
                x = x.relu() if hops > 1 else x
            self._optimizer.zero_grad()
            torch.nn.functional.cross_entropy(x, batch.y).backward()
            self._optimizer.step()


def run(bench: Bench, name: str, card: torch.device) -> None:
    data, wait, link = bench.data(), waiting_for(card), link_bandwidth(bench, card)
    model, plain = Sage(data, card), PlainLoader(data, card)
    theirs = seconds(bench, partial(model.train, plain), wait)
    ready = [next(iter(plain))] * len(data.ids("sample"))
    alone = seconds(bench, partial(model.train, ready), wait)
    with bench.server(device=name) as client:
        graph = upload(client, data)
        loader = partial(graph.loader, data.ids("sample").ravel(), FANOUTS, batch_size=SIZE)
        for title, options in (("ids", {}), ("features", FEATURES)):
            to_host = loader(**options)
            served = rate(bench, lambda own=to_host: sum(map(result_bytes, own)), wait)
            compare(f"Delivering {title} to the host", served, "the link", link, "GB/s")
        for title, more in (("", {}), (" with `pre_aggregate`", {"pre_aggregate": ["x"]})):
            batches = loader(output="pyg", device=card, **FEATURES, **more)
            ours = seconds(bench, partial(model.train, batches), wait)
            compare(f"A training epoch{title}", ours, "plain PyTorch", theirs, "s")
            compare("The same", ours, "the model alone, on whole batches", alone, "s")

"""The three tasks: what each loads, predicts and is scored by."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy.stats
import torch
from torch.nn import functional
from torch_geometric.nn import global_add_pool

from graphtap.graph import Graph
from graphtap.loader import Loader
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import split_edge_type
from graphtap.training.config import Config
from graphtap.training.model import Rows, Stores, layer_format
from graphtap.training.splits import NAMES, Items, Split, split_labelled, stored_split

MAX_FRACTIONS = 32  # Labels such as 3.5 are classes only if there are this few.
MAX_EDGES_TO_EVALUATE_WHOLE = 1_000_000  # Past this, evaluation samples as training does.


def _items(graph: Graph, on: Literal["nodes", "edges"], kind: str) -> Items:
    calls: list[Any] = [partial(call, on=on, type=kind) for call in (graph.take, graph.categories)]
    schema, is_live = getattr(graph.info, on)[kind], None
    if schema.removed:
        is_live = np.zeros(schema.count, bool)
        is_live[graph.nodes(type=kind) if on == "nodes" else graph.edges(edge_type=kind)] = True
    return Items(schema.columns, calls[0], calls[1], is_live)


class Task(ABC):
    metric: str
    split: Split
    unlabelled = 0
    classes: list[Any] | None = None  # What each output stands for.

    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        self.graph, self.config, self._device = graph, config, device

    @property
    def sets(self) -> dict[str, AnyArray]:
        return self.split.sets

    def loader(self, name: str) -> Loader:
        config, is_training = self.config, name == "train"
        whole = not is_training and self.graph.num_edges <= MAX_EDGES_TO_EVALUATE_WHOLE
        return self._loader(
            name,
            [-1] * len(config.fanouts) if whole else config.fanouts,
            node_data=[config.features],
            batch_size=8192 if whole else config.batch_size,
            shuffle=is_training,
            even="pad" if is_training else "none",
            random_seed=config.seed,
            output="pyg",
            device=self._device,
        )

    @abstractmethod
    def _loader(self, name: str, fanouts: list[int], **options: Any) -> Loader: ...

    @abstractmethod
    def read(self, rows: Rows, stores: Stores) -> Any: ...

    @abstractmethod
    def losses(self, name: str, output: Any, stores: Stores) -> tuple[Any, Any]:
        """Each item's loss, with padding left out, and what it should have been."""

    @abstractmethod
    def score(self, outputs: AnyArray, targets: AnyArray) -> float: ...


class Classification(Task):
    metric = "accuracy"

    def _prepare(self, items: Items) -> None:
        name, labels = self.config.labels, items.take(self.config.labels)
        is_measured = (labels[labels >= 0] % 1).any() and len(np.unique(labels)) > MAX_FRACTIONS
        if labels.size != len(labels) or is_measured:
            raise InvalidRequest(f"{name!r} must hold one class a row, and not a measurement.")
        labels, is_text = labels.ravel(), items.columns[name].categorical
        is_live = np.ones(len(labels), bool) if items.is_live is None else items.is_live
        is_signed = not is_text and set(np.unique(labels[np.isfinite(labels) & is_live])) == {-1, 1}
        known, targets = (labels >= (-1 if is_signed else 0)) & is_live, np.full(len(labels), -1)
        values, targets[known] = np.unique(labels[known], return_inverse=True)
        self.unlabelled = int((is_live & ~known).sum())
        texts = items.categories(name) if is_text else []
        self.classes = [texts[code] for code in values] if is_text else values.tolist()
        self.split = split_labelled(items, self.config, targets)
        self._targets = torch.from_numpy(targets)

    def losses(self, name: str, output: Any, stores: Stores) -> tuple[Any, Any]:
        store = next(store for store in stores.nodes.values() if "input_id" in store)
        targets = self._targets[self.sets[name][store.input_id.cpu().numpy()]].to(output.device)
        losses = functional.cross_entropy(output, targets, reduction="none")
        return losses[~store.is_padding], targets

    def score(self, outputs: AnyArray, targets: AnyArray) -> float:
        return float((outputs.argmax(1) == targets).mean())


class NodeTask(Classification):
    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        super().__init__(graph, config, device)
        self._type = graph.full_type("nodes", config.type)
        self._prepare(_items(graph, "nodes", self._type))

    def _loader(self, name: str, fanouts: list[int], **options: Any) -> Loader:
        reduced = [self.config.features] if self.config.pre_aggregate else []
        options |= {"pre_aggregate": reduced, "return_e_id": False}
        options["layers"] = layer_format(self.config, self._device)
        return self.graph.loader((self._type, self.sets[name]), fanouts, **options)

    def read(self, rows: Rows, stores: Stores) -> Any:
        return rows[self._type]


class GraphTask(Classification):
    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        super().__init__(graph, config, device)
        columns = graph.info.members.columns if graph.info.members else {}
        self._prepare(Items(columns, self._column, partial(graph.categories, on="members")))

    def _column(self, name: str) -> AnyArray:
        return self.graph.members(member_data=[name]).member_data[name]

    def _loader(self, name: str, fanouts: list[int], **options: Any) -> Loader:
        return self.graph.member_loader(self.sets[name], **options)

    def read(self, rows: Rows, stores: Stores) -> Any:
        store = stores.nodes["node"]
        return global_add_pool(rows["node"], store.batch, len(store.ptr) - 1)


class LinkTask(Task):
    """Held-out links pass no messages, in training or after it."""

    metric = "ROC AUC"

    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        super().__init__(graph, config, device)
        kind = graph.full_type("edges", config.type)
        self._type = split_edge_type(kind)
        if split := stored_split(_items(graph, "edges", kind), config):
            self.split = split
        else:
            sets = graph.split_edges([0.85, 0.05, 0.1], random_seed=0, edge_type=kind)
            self.split = Split("random draw", dict(zip(NAMES, sets, strict=True)))
        held = np.setdiff1d(graph.edges(edge_type=kind), self.sets["train"])
        self.graph = graph.view(exclude_edges={kind: held})
        # An edge whose way back is held out has left the view too.
        self.sets["train"] = np.intersect1d(self.sets["train"], self.graph.edges(edge_type=kind))
        if self._type[0] == self._type[2]:  # A self-loop is nothing to predict.
            for name, ids in self.sets.items():
                self.sets[name] = ids[np.not_equal(*graph.edge_ends(ids, edge_type=kind))]

    def _loader(self, name: str, fanouts: list[int], **options: Any) -> Loader:
        options |= {"negatives": 1, "filtered": name != "train", "return_e_id": False}
        options["layers"] = layer_format(self.config, self._device)
        return self.graph.link_loader(self.sets[name], fanouts, edge_type=self._type, **options)

    def read(self, rows: Rows, stores: Stores) -> Any:
        src, dst = stores.edges[self._type].edge_label_index
        sources, targets = rows[self._type[0]], rows[self._type[2]]
        return (sources.index_select(0, src) * targets.index_select(0, dst)).sum(1)

    def losses(self, name: str, output: Any, stores: Stores) -> tuple[Any, Any]:
        store = stores.edges[self._type]
        losses = functional.binary_cross_entropy_with_logits(
            output, store.edge_label, reduction="none"
        )
        return losses[~store.is_padding.repeat(2)], store.edge_label

    def score(self, outputs: AnyArray, targets: AnyArray) -> float:
        ranks, positives = scipy.stats.rankdata(outputs)[targets > 0], int((targets > 0).sum())
        return float((ranks.mean() - (positives + 1) / 2) / (len(targets) - positives))


TASKS: dict[str, Any] = {"node": NodeTask, "link": LinkTask, "graph": GraphTask}

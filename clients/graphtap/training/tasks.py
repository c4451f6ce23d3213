"""The three tasks: what each loads, predicts and is scored by."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np
import scipy.stats
import torch
from torch.nn import functional
from torch_geometric.nn import global_add_pool

from graphtap.batch import split_edge_type
from graphtap.graph import Graph
from graphtap.loader import Loader
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.training.config import Config
from graphtap.training.model import Rows, Stores

SPLIT_NAMES = {"train": ["train"], "val": ["val", "valid", "validation"], "test": ["test"]}
MOST_EDGES_TO_EVALUATE_WHOLE = 1_000_000  # Past this, evaluation samples as training does.


class Task(ABC):
    metric: str
    sets: dict[str, AnyArray]
    classes: int | None = None

    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        self.graph, self.config, self._device = graph, config, device

    def loader(self, name: str) -> Loader:
        config, is_training = self.config, name == "train"
        whole = not is_training and self.graph.num_edges <= MOST_EDGES_TO_EVALUATE_WHOLE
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

    def _prepare(self, on: Literal["nodes", "members"], columns: Any, take: Any) -> None:
        config, labels = self.config, take(self.config.labels)
        if labels.size != len(labels):
            raise InvalidRequest(f"{config.labels!r} must hold one class a row.")
        labels = labels.ravel()
        is_known = labels >= 0 if columns[config.labels].categorical else ~np.isnan(labels)
        known, targets = np.flatnonzero(is_known), np.full(len(labels), -1)
        values, targets[known] = np.unique(labels[known], return_inverse=True)
        self.classes, self._targets = len(values), torch.from_numpy(targets)
        if config.folds:
            ordered = known[np.argsort(targets[known], kind="stable")]
            held = np.arange(len(known)) % config.folds == config.fold
            self.sets = {"train": ordered[~held], "test": ordered[held]}
        elif config.split in columns:
            names, codes = (
                self.graph.categories(config.split, on=on, type=config.type),
                take(config.split),
            )
            wanted = {
                s: [i for i, n in enumerate(names) if n.lower() in SPLIT_NAMES[s]]
                for s in SPLIT_NAMES
            }
            self.sets = {
                s: np.flatnonzero(np.isin(codes, own) & is_known) for s, own in wanted.items()
            }
        else:
            shuffled = np.random.default_rng(config.seed).permutation(known)
            parts = np.split(shuffled, [len(known) * 8 // 10, len(known) * 9 // 10])
            self.sets = dict(zip(SPLIT_NAMES, parts, strict=True))

    def losses(self, name: str, output: Any, stores: Stores) -> tuple[Any, Any]:
        store = next(store for store in stores.nodes.values() if "input_id" in store)
        targets = self._targets[self.sets[name][store.input_id.cpu().numpy()]].to(output.device)
        return functional.cross_entropy(output, targets, reduction="none")[
            ~store.is_padding
        ], targets

    def score(self, outputs: AnyArray, targets: AnyArray) -> float:
        return float((outputs.argmax(1) == targets).mean())


class NodeTask(Classification):
    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        super().__init__(graph, config, device)
        self._type = graph.full_type("nodes", config.type)
        self._prepare(
            "nodes",
            graph.info.nodes[self._type].columns,
            lambda name: graph.take(name, type=self._type),
        )

    def _loader(self, name: str, fanouts: list[int], **options: Any) -> Loader:
        reduced = [self.config.features] if self.config.pre_aggregate else []
        return self.graph.loader(
            (self._type, self.sets[name]),
            fanouts,
            pre_aggregate=reduced,
            return_e_id=False,
            **options,
        )

    def read(self, rows: Rows, stores: Stores) -> Any:
        return rows[self._type]


class GraphTask(Classification):
    def __init__(self, graph: Graph, config: Config, device: Any) -> None:
        super().__init__(graph, config, device)
        columns = graph.info.members.columns if graph.info.members else {}
        self._prepare(
            "members", columns, lambda name: graph.members(member_data=[name]).member_data[name]
        )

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
        self._type = split_edge_type(graph.full_type("edges", config.type))
        sets = graph.split_edges([0.85, 0.05, 0.1], random_seed=0, edge_type=self._type)
        self.sets = dict(zip(SPLIT_NAMES, sets, strict=True))
        self._seen = graph.view(exclude_edges={self._type: np.concatenate(sets[1:])})

    def _loader(self, name: str, fanouts: list[int], **options: Any) -> Loader:
        options |= {
            "edge_type": self._type,
            "negatives": 1,
            "return_e_id": False,
            "hide_targets": name == "train",
        }
        return self._seen.link_loader(self.sets[name], fanouts, **options)

    def read(self, rows: Rows, stores: Stores) -> Any:
        src, dst = stores.edges[self._type].edge_label_index
        return (
            rows[self._type[0]].index_select(0, src) * rows[self._type[2]].index_select(0, dst)
        ).sum(1)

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

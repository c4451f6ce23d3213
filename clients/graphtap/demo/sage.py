"""A two-layer GraphSAGE with mean aggregation, trained by Adam, in NumPy."""

from typing import Any

import numpy as np
import scipy.sparse

from graphtap.batch import Batch
from graphtap.protocol.arrays import AnyArray


def _mean_matrix(batch: Batch, hops: int) -> Any:
    """Averages neighbours, for the nodes that the first `hops` hops expanded."""
    layer = batch.layers()[-hops]
    neighbor, node = layer.edge_index
    weights = 1 / np.bincount(node)[node].astype(np.float32)
    return scipy.sparse.csr_array((weights, (node, neighbor)), (layer.num_dst, layer.num_src))


def _layer_input(rows: AnyArray, means: AnyArray) -> AnyArray:
    return np.hstack([rows[: len(means)], means, np.ones((len(means), 1), np.float32)])


def _first_input(batch: Batch) -> AnyArray:
    x = batch.node_data["x"]
    if hasattr(batch, "neighbor_data"):
        return _layer_input(x, batch.neighbor_data["x"])
    return _layer_input(x, _mean_matrix(batch, 2) @ x)


class Sage:
    """Takes two-hop batches with `node_data["x"]` and, to train, `seed_data["y"]`."""

    learning_rate, weight_decay, dropout = 0.01, 5e-4, 0.5

    def __init__(self, features: int, classes: int, hidden: int = 64, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self.weights = [
            self._rng.uniform(-1, 1, (2 * inputs + 1, outputs)).astype(np.float32) / inputs**0.5
            for inputs, outputs in ((features, hidden), (hidden, classes))
        ]
        self._moments = [np.zeros((2, *w.shape), np.float32) for w in self.weights]
        self._steps = 0

    def logits(self, batch: Batch) -> AnyArray:
        hidden = np.maximum(_first_input(batch) @ self.weights[0], 0)
        logits: AnyArray = _layer_input(hidden, _mean_matrix(batch, 1) @ hidden) @ self.weights[1]
        return logits

    def train(self, batch: Batch) -> float:
        """Take one step, and return the loss."""
        first, mean = _first_input(batch), _mean_matrix(batch, 1)
        hidden = first @ self.weights[0]
        kept = self._rng.random(hidden.shape, np.float32) >= self.dropout
        gate = ((hidden > 0) & kept) / np.float32(1 - self.dropout)
        second = _layer_input(hidden * gate, mean @ (hidden * gate))
        logits = second @ self.weights[1]

        right = np.arange(len(logits)), batch.seed_data["y"]
        chances = np.exp(logits - logits.max(1, keepdims=True))
        chances /= chances.sum(1, keepdims=True)
        loss = -np.log(chances[right] + 1e-12).mean()
        chances[right] -= 1
        by_logits = chances / len(logits)
        by_own, by_mean = np.hsplit(by_logits @ self.weights[1][:-1].T, 2)
        by_hidden = mean.T @ by_mean
        by_hidden[: len(by_own)] += by_own
        self._step([first.T @ (by_hidden * gate), second.T @ by_logits])
        return float(loss)

    def _step(self, gradients: list[AnyArray]) -> None:
        self._steps += 1
        for weights, gradient, moments in zip(self.weights, gradients, self._moments, strict=True):
            gradient += self.weight_decay * weights
            moments[0] += 0.1 * (gradient - moments[0])
            moments[1] += 0.001 * (gradient**2 - moments[1])
            spread = np.sqrt(moments[1] / (1 - 0.999**self._steps)) + 1e-8
            weights -= self.learning_rate / (1 - 0.9**self._steps) * moments[0] / spread

    def accuracy(self, batches: Any) -> float:
        hits = [self.logits(batch).argmax(1) == batch.seed_data["y"] for batch in batches]
        return float(np.concatenate(hits).mean())

"""The nodes that one end of a negative is drawn from, and how likely each is."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.graph import times
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links.time_limits import exist
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.weighted import check_weights

FRACTIONS = 2**53  # A weighted draw is an integer below this, and so exact as a float.


class Choice(NamedTuple):
    """A user's say in where negatives come from."""

    weight_attr: str | None = None
    candidates: Mapping[str, HostArray] = {}  # By node type: distinct and rising.


def by_weight(sums: HostArray, counts: Any, draws: Any) -> Any:
    """Places below `counts`, from the running sums of weights and draws below `FRACTIONS`."""
    last = np.maximum(counts - 1, 0)
    return np.minimum(np.searchsorted(sums, draws / FRACTIONS * sums[last], "right"), last)


class Pool(NamedTuple):
    """Nodes by rank. With times they run from early to late, so each moment has the first few."""

    size: int
    nodes: HostArray | None = None  # Else a rank is an id, perhaps of a node that was removed.
    births: HostArray | None = None
    weights: HostArray | None = None  # All positive.
    sums: HostArray | None = None

    def limits(self, now: HostArray | None, count: int) -> HostArray:
        """How many exist before each of `count` moments."""
        if self.births is None or now is None:
            return np.full(count, self.size)
        return np.searchsorted(self.births, now)

    def bounds(self, limits: HostArray) -> HostArray:
        """What draws must lie below."""
        return limits if self.sums is None else np.full_like(limits, FRACTIONS)

    def ranks(self, draws: HostArray, limits: HostArray) -> Any:
        return draws if self.sums is None else by_weight(self.sums, limits, draws)

    def at(self, ranks: HostArray) -> HostArray:
        return ranks if self.nodes is None or not self.size else self.nodes[ranks]


def birth_keys(graph: Snapshot, node_type: str, column: str, nodes: HostArray) -> HostArray:
    return times.keys(times.of(graph, node_type, column, nodes), times.are_floats(graph, column))


def _live(graph: Snapshot, node_type: str) -> HostArray:
    return graph.topology.removed(node_type).others(graph.schema.nodes[node_type])


def _in_order(graph: Snapshot, node_type: str, column: str | None, nodes: HostArray | None) -> Pool:
    nodes = _live(graph, node_type) if nodes is None else nodes
    if column is None:
        return Pool(len(nodes), nodes)
    keys = birth_keys(graph, node_type, column, nodes)
    order = np.argsort(keys, kind="stable")
    return Pool(len(nodes), nodes[order], keys[order])


def _by_birth(graph: Snapshot, node_type: str, column: str, as_floats: bool) -> Pool:
    births = partial(_in_order, graph, node_type, column, None)
    return graph.column(node_type, column).index(("births", as_floats), births)


def _narrowed(graph: Snapshot, node_type: str, pool: Pool, weight_attr: str | None) -> Pool:
    """Without the nodes that are removed, later than the view, or of weight zero."""
    assert pool.nodes is not None
    stays = exist(graph, node_type, pool.nodes)
    weights = sums = None
    if weight_attr is not None and stays.any():
        check_weights(graph, node_type, weight_attr)
        given = graph.column(node_type, weight_attr).read(pool.nodes[stays])
        given = given.reshape(-1).astype(np.float64)
        stays[stays] = given > 0
        if stays.any():
            with np.errstate(over="ignore"):
                sums = np.cumsum(weights := given[given > 0])
            if np.isinf(sums[-1]):
                raise InvalidInput(f"{weight_attr!r} adds up to more than a float64 holds.")
    births = None if pool.births is None else pool.births[stays]
    return Pool(int(stays.sum()), pool.nodes[stays], births, weights, sums)


def pool_of(
    graph: Snapshot, node_type: str, choice: Choice, time_column: str | None, exact: bool = False
) -> Pool:
    """Unless it is `exact`, it may hold removed nodes, for the caller to turn away."""
    column = time_column if graph.has(node_type, time_column) else None
    weight_attr = choice.weight_attr if graph.has(node_type, choice.weight_attr) else None
    if (nodes := choice.candidates.get(node_type)) is not None:
        return _narrowed(graph, node_type, _in_order(graph, node_type, column, nodes), weight_attr)
    as_floats = column is not None and times.are_floats(graph, column)
    timed = None if column is None else graph.using(_by_birth, node_type, column, as_floats)
    limits = tuple(each for each in graph.time_limits if graph.has(node_type, each[0]))
    if (
        weight_attr is None
        and not limits
        and not (exact and graph.topology.removed(node_type).size)
    ):
        return timed or Pool(graph.schema.nodes[node_type])

    def build() -> Pool:
        every = timed or _in_order(graph, node_type, None, None)
        return _narrowed(graph, node_type, every, weight_attr)

    names = column, weight_attr, *(name for name, _ in limits)
    read = [None if name is None else graph.column(node_type, name) for name in names]
    key = "negatives", node_type, as_floats, limits, *map(id, read)
    return graph.topology.index(key, build, also_from=filter(None, read))

"""Pairs of random graphs that differ only in what a batch may not see."""

from typing import NamedTuple

import numpy as np

NOW = 10  # No seed is later, and no secret earlier.
REVERSES = ["none", "made", "named", "mirror", "declared"]


class Shape(NamedTuple):
    seed: int
    secret: str  # "held out" or "future"
    times: str  # "", "edges", "nodes" or "both"
    typed: bool
    undirected: bool
    reverse: str
    nodes: int = 7
    edges: int = 25

    @property
    def target(self):
        """The type of the links, and of the secrets."""
        return ("a", "r", "b" if self.seed % 2 else "a") if self.typed else ("node", "edge", "node")

    @property
    def past_nodes(self):
        """With times, the nodes from this id on do not yet exist."""
        return self.nodes * 2 // 3 if self.times in ("nodes", "both") else self.nodes


def _edges(shape, rng, count, is_secret):
    """Rows of src, dst, time and weight. Few nodes, so there are parallel edges and loops."""
    is_future = is_secret and shape.secret == "future"
    ends = rng.integers(0, shape.nodes, (count, 2))
    if is_future and shape.times == "nodes":
        ends[np.arange(count), rng.integers(0, 2, count)] = rng.integers(
            shape.past_nodes, shape.nodes, count
        )
    times = rng.integers(NOW, NOW + 3, count) if is_future else rng.integers(2, NOW, count)
    return np.column_stack([ends, times, rng.integers(1, 10**9, count)])


def world(shape, variant):
    """The arguments of `create_graph`, and the ids of the open edges and of the secret ones."""
    same, own = np.random.default_rng(shape.seed), np.random.default_rng([shape.seed, variant])
    rows, is_secret = _edges(shape, same, shape.edges, False), same.random(shape.edges) < 0.3
    is_secret[0] = False
    rows[is_secret] = _edges(shape, own, is_secret.sum(), True)
    order = same.permutation(shape.edges)
    rows = np.concatenate([rows, _edges(shape, own, variant * 3, True)])
    secret = np.append(np.flatnonzero(is_secret), np.arange(shape.edges, len(rows)))

    src, _, dst = shape.target
    tables, options = {shape.target: rows}, {}
    if shape.typed:
        tables[dst, "other", src] = _edges(shape, same, shape.edges, False)
        options = {"reverse_of": {"other": None}, "add_reverse": shape.reverse == "made"}
        if shape.reverse not in ("none", "made"):
            back = np.concatenate([rows[order], rows[shape.edges :]])[:, [1, 0, 2, 3]]
            tables[dst, "rev_r" if shape.reverse == "named" else "back", src] = back
            options["reverse_of"] |= {"back": "r"} if shape.reverse == "declared" else {}
    options["undirected"] = shape.undirected and (src == dst or shape.reverse == "made")

    node_data, has_births = {}, shape.times in ("nodes", "both")
    for node_type in dict.fromkeys([src, dst]):
        x, born = same.random((shape.nodes, 2)), same.integers(0, 2, shape.nodes)
        later = slice(shape.past_nodes, None)
        born[later] = NOW
        if shape.secret == "future":
            x[later], born[later] = (
                own.random(x[later].shape),
                own.integers(NOW, NOW + 3, len(x[later])),
            )
        node_data[node_type] = {"x": x, "pull": x[:, 0] if has_births else np.arange(shape.nodes)}
        node_data[node_type] |= {"t": born} if has_births else {}
    edge_data = {
        kind: {"w": table[:, 3]} | ({"t": table[:, 2]} if shape.times in ("edges", "both") else {})
        for kind, table in tables.items()
    }
    if shape.typed:
        options |= {"edges": {kind: table.T[:2] for kind, table in tables.items()}}
        options |= {"node_data": node_data, "edge_data": edge_data}
    else:
        options |= {"src": rows[:, 0], "dst": rows[:, 1]}
        options |= {"node_data": node_data[src], "edge_data": edge_data[shape.target]}
    is_open = ~is_secret & (rows[: shape.edges, :2] < shape.past_nodes).all(1)
    return options, np.flatnonzero(is_open), secret

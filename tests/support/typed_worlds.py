"""Random graphs with times and weights, beside the plain edge lists that oracles read."""

from typing import NamedTuple

import numpy as np

import graphtap
from support.graphs import create, skewed_edges
from support.oracle import ORDINARY

NODES = 12
SHAPES = {"ordinary": (0, ""), "few types": (4, "ab"), "many types": (20, "ab"), "one": (9, "a")}


class World(NamedTuple):
    graph: graphtap.Graph
    edges: dict  # By type: sources and destinations.
    columns: dict  # By type: `t` and `w`.

    @property
    def target(self):
        return next(iter(self.edges))

    def seeds(self, ids):
        return self.target[2], ids


def world(client, shape, seed=0):
    """Few nodes and few times, so there are parallel edges, loops and ties."""
    (count, names), rng = SHAPES[shape], np.random.default_rng(seed)
    kinds = [(names[i % len(names)], f"r{i}", names[i // 2 % len(names)]) for i in range(count)]
    edges, columns = {}, {}
    for kind in kinds or [ORDINARY]:
        size = 14 if edges else 50
        edges[kind] = skewed_edges(NODES, size, rng.integers(10**9))
        columns[kind] = {"t": rng.integers(0, 8, size), "w": rng.integers(0, 4, size) / 2}
    if not kinds:
        graph = create(client, *edges[ORDINARY], edge_data=columns[ORDINARY], num_nodes=NODES)
    else:
        sizes, unrelated = dict.fromkeys(names, NODES), dict.fromkeys(kinds)
        graph = create(
            client, edges=edges, edge_data=columns, num_nodes=sizes, reverse_of=unrelated
        )
    return World(graph, edges, columns)


def part(batch, kind):
    return batch[kind] if batch.node_types else batch


def keys_of(batch, node_type):
    """Each row's owner and node."""
    nodes = part(batch, node_type)
    owners = 0 * nodes.n_id if nodes.batch is None else nodes.batch
    return list(zip(owners.tolist(), nodes.n_id.tolist(), strict=True))


def edges_in(batch, kind):
    """Each edge's id, its source's row and its destination's."""
    own = part(batch, kind)
    return list(zip(own.e_id.tolist(), *own.edge_index.tolist(), strict=True))

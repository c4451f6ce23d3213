"""Small graphs for tests."""

import numpy as np

from support.servers import fresh_name


def create(client, *arguments, **options):
    return client.create_graph(fresh_name(), *arguments, **options)


def from_pairs(client, pairs, **options):
    return create(client, [src for src, _ in pairs], [dst for _, dst in pairs], **options)


def skewed_edges(nodes, edges, seed=0):
    """Some hubs, some nodes with no edges, parallel edges and self-loops."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, nodes, edges), (nodes * rng.random(edges) ** 3).astype(np.int64)


def stars(client, count, degree, **options):
    """Centre c has `degree` leaves of its own; its edge ids start at `c * degree`."""
    return create(
        client, count + np.arange(count * degree), np.arange(count).repeat(degree), **options
    )


# On `loops`, every proposal falls, so this takes far longer than any test waits.
ENDLESS = {"starts": [0] * 100, "k": 1, "length": 100_000, "num_walks": 1, "p": 1e9}


def loops(client, name):
    graph = client.create_graph(name, [0] * 60, [0] * 60)
    graph.top_neighbors([0], 1, p=2)
    return graph

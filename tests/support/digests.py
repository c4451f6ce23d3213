"""A digest of what every sampler and option gives, on graphs of one edge type and of many.

`python -m support.digests`, in `tests`, prints the contents of `stored/digests.json`.
"""

import hashlib
import json
from functools import partial
from pathlib import Path

import numpy as np

import graphtap

RECORDED = json.loads((Path(__file__).parents[1] / "stored/digests.json").read_text())
NODES, EDGES = 300, 4000
SEEDS = np.arange(0, NODES, 7)
SEED_TIMES = SEEDS * 3 + 50
SAMPLERS = {
    "uniform": {},
    "large fan-outs": {"num_neighbors": [60, -1]},
    "replace": {"replace": True},
    "blocks": {"expand": "all"},
    "disjoint": {"disjoint": True},
    "capped": {"max_nodes": 70},
    "capped blocks": {"max_nodes": 90, "expand": "all", "disjoint": True},
    "labor": {"strategy": "labor"},
    "weights": {"weight_attr": "w"},
    "weights, replace": {"weight_attr": "w", "replace": True, "num_neighbors": [3, -1]},
    "node weights": {"node_weight_attr": "pull"},
    "both weights": {"weight_attr": "w", "node_weight_attr": "pull"},
    "time": {"time_attr": "t", "seed_time": SEED_TIMES},
    "last": {"time_attr": "t", "seed_time": SEED_TIMES, "time_window": 300, "strategy": "last"},
    "node time": {"time_attr": "born"},
    "time, weights": {"time_attr": "t", "seed_time": SEED_TIMES, "weight_attr": "w"},
    "pre_aggregate": {"pre_aggregate": {"x": "sum", "pull": "max"}},
    "pre_aggregate blocks": {"pre_aggregate": {"x": "sum"}, "expand": "all", "max_nodes": 80},
    "float16": {"dtype": "float16"},
    "no hops": {"num_neighbors": []},
}
WAYS = {
    "out": {"direction": "out"},
    "both": {"direction": "both", "weight_attr": "w"},
    "both in time": {"direction": "both", "time_attr": "t", "seed_time": SEED_TIMES},
}
LINKS = {
    "binary": {"negatives": 1.5},
    "shown": {"hide_targets": False, "disjoint": True},
    "triplet": {"negatives": 2, "mode": "triplet", "expand": "all", "weight_attr": "w"},
    "labor": {"negatives": 1, "strategy": "labor", "filtered": True},
    "time": {"negatives": 1, "time_attr": "t"},
    "later": {"negatives": 1, "time_attr": "t", "seed_time": 1000, "weight_attr": "w"},
    "node time": {"negatives": 1, "time_attr": "born", "seed_time": 800},
}


def _ends(rng, edges):
    return rng.randint(0, NODES, edges), (NODES * rng.random_sample(edges) ** 3).astype(np.int64)


def _node_data(rng):
    return {
        "x": rng.randint(0, 99, (NODES, 5)).astype(np.float32),
        "pull": rng.randint(0, 5, NODES) / 4,
        "born": rng.randint(0, 1000, NODES).astype(np.float32),
    }


def _edge_data(rng, edges):
    return {"w": rng.randint(0, 9, edges) / 8, "t": rng.randint(0, 1000, edges)}


def _plain(rng):
    columns = {"node_data": _node_data(rng), "edge_data": _edge_data(rng, EDGES)}
    return dict(zip(("src", "dst"), _ends(rng, EDGES), strict=True)) | columns


def _typed(rng, node_types, relations):
    """Of very different sizes. Some have no weights, and some no times."""
    edges, data = {}, {}
    for i in range(relations):
        kind = node_types[i // 2 % len(node_types)], f"r{i}", node_types[i // 3 % len(node_types)]
        count = 0 if i == 7 else EDGES // (2 + i)
        edges[kind], data[kind] = _ends(rng, count), _edge_data(rng, count)
        if i % 4 == 2:
            del data[kind]["w"]
        if i % 5 == 3:
            del data[kind]["t"]
        if i == 1:
            data[kind]["w"] = data[kind]["w"].astype(np.float32)
    nodes = {name: _node_data(rng) for name in node_types}
    del nodes[node_types[-1]]["pull" if len(node_types) > 1 else "x"]
    nodes[node_types[0]].setdefault("x", np.ones((NODES, 2)))
    return {"edges": edges, "edge_data": data, "node_data": nodes}


def uploads():
    rng = np.random.RandomState(0)
    mirrored = _typed(rng, "a", 6)
    for relation, name in (("r0", "back"), ("r1", "rev_r1")):
        mirrored["edges"]["a", name, "a"] = mirrored["edges"]["a", relation, "a"][::-1]
        mirrored["edge_data"]["a", name, "a"] = mirrored["edge_data"]["a", relation, "a"]
    return {
        "directed": _plain(rng),
        "undirected": _plain(rng) | {"undirected": True},
        "few": _typed(rng, "ab", 3) | {"add_reverse": True},
        "knowledge": _typed(rng, "a", 20) | {"add_reverse": True},
        "many": _typed(rng, "abc", 24),
        "many-undirected": _typed(rng, "ab", 14) | {"undirected": True, "add_reverse": True},
        "relational": _typed(rng, "ab", 12) | {"foreign_keys": ["r0", "r4", "r6"]},
        "mirrored": mirrored,
    }


def _calls(graph):
    typed, kinds = graph.schema.typed, list(graph.schema.edges)
    seeds, first = ("a", SEEDS) if typed else SEEDS, kinds[0]
    within = [kind for kind in kinds if len(set(kind.split(":")[::2])) == 1]
    timeless = [kind for kind, each in graph.schema.edges.items() if "t" not in each.columns]
    links = np.flatnonzero(graph.take("t", on="edges", type=first) > 300)[:30]

    def epoch(loader, inputs, **options):
        common = {"num_neighbors": [3, 2], "random_seed": 3, "batch_size": 16, "prefetch": 2}
        common |= {"node_data": ["x"], "edge_data": ["t", "w"], "return_e_id": True}
        static = {"static": timeless} if options.get("time_attr") == "t" else {}
        return list(loader(inputs, **common | static | options))

    for name, options in SAMPLERS.items():
        yield name, partial(epoch, graph.loader, seeds, seed_data=["born"], **options)
    fanouts = {"*": [0, 0]} | {kind: [2, 2] for kind in within}
    for name, options in WAYS.items():
        yield name, partial(epoch, graph.loader, seeds, num_neighbors=fanouts, **options)
    uneven = {kind: [i % 3, (-1, 1, 1, 0, 1)[i % 5]] for i, kind in enumerate(kinds, 1)}
    yield "uneven", partial(epoch, graph.loader, seeds, num_neighbors=uneven, max_nodes=150)
    for name, options in LINKS.items():
        yield f"links: {name}", partial(epoch, graph.link_loader, links, edge_type=first, **options)
    yield "one seed", partial(graph.sample, ("a", [1]) if typed else [1], [4, 4], random_seed=0)
    yield "no seeds", partial(graph.sample, ("a", []) if typed else [], [2], random_seed=0)
    sets = [range(0, NODES, 3), [], [5, 1]]
    yield "subgraph", partial(graph.subgraph, ("a", sets) if typed else sets, edge_data=["t"])
    yield "summary", lambda: dict(graph.summary()) | {"edges": graph.num_edges}

    def by_type(kind):
        own, (src, dst) = {"edge_type": kind}, graph.edge_ends(edge_type=kind)
        ways = ["in", "out"] + ["both"] * (kind in within)
        return [
            src,
            dst,
            *(graph.degrees(direction=way, **own) for way in ways),
            graph.edge_ids(np.roll(src, 1) // 2, dst, **own),
            graph.negatives(SEEDS[5:], 2, random_seed=1, **own),
            graph.split_edges([0.7, 0.3], random_seed=1, **own),
            (matrix := graph.adjacency(**own)).indptr,
            matrix.indices,
        ]

    yield "look-ups", lambda: [by_type(kind) for kind in kinds[:4] + kinds[-1:]]
    walk = {"metapath": [first], "random_seed": 2}
    for name, options in {"plain": {}, "node2vec": {"p": 0.3, "q": 2, "weight_attr": "w"}}.items():
        yield (
            f"walks: {name}",
            partial(graph.random_walk, SEEDS, 6, return_e_id=True, **walk, **options),
        )
    yield "top neighbours", partial(graph.top_neighbors, SEEDS, 3, **walk)
    yield "readout", partial(graph.readout, "t", "max", on="edges", type=first)


def _plain_values(value):
    if isinstance(value, graphtap.Batch):
        return _plain_values({k: v for k, v in value.to_dict().items() if k != "version"})
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.shape, value.tobytes().hex()]
    if isinstance(value, dict):
        return {key: _plain_values(item) for key, item in value.items()}
    return list(map(_plain_values, value)) if isinstance(value, list | tuple) else value


def of_calls(graph, left_out=()):
    calls = {name: call for name, call in _calls(graph) if name not in left_out}
    texts = {name: json.dumps(_plain_values(c()), sort_keys=True) for name, c in calls.items()}
    return {name: hashlib.sha256(text.encode()).hexdigest()[:10] for name, text in texts.items()}


def digests(graph):
    """By call, for the graph and for a view of it."""
    held_out = {
        kind: np.arange(0, each.count, 5)
        for kind, each in list(graph.schema.edges.items())[:5]
        if not each.reverse_of
    }
    view = of_calls(graph.view(exclude_edges=held_out))
    return of_calls(graph) | {f"view: {name}": digest for name, digest in view.items()}


if __name__ == "__main__":
    with graphtap.local(device="cpu") as client:
        graphs = [client.create_graph(name, **upload) for name, upload in uploads().items()]
        print(json.dumps({graph.name: digests(graph) for graph in graphs}, indent=1))

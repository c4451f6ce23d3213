"""On a GPU no thread owns a hub: the longest thread's steps are counted on a star."""

import json

import numpy as np
import pytest

import graphtap
from graphtap_kernels.graph.adjacency import MAX_FEW_TYPES
from support import servers
from support.graphs import create
from support.oracle import assert_same

LEAVES = 1 + np.arange(100_000)
# A running sum of floats has one order, so that every device draws the same.
IN_ORDER = {"accumulate_rows", "add_up_rows"}
TIMED = {"time_attr": "t", "seed_time": [len(LEAVES)]}
SAMPLERS = {
    "uniform": {},
    "weighted": {"weight_attr": "w"},
    "labor": {"strategy": "labor"},
    "disjoint": {"disjoint": True},
    "capped": {"max_nodes": len(LEAVES) // 2},
    "temporal": TIMED,
    "last": {"strategy": "last", **TIMED},
    "weighted in time": {"weight_attr": "w", **TIMED},
    "induced": {"subgraph_type": "induced"},
    "bidirectional": {"subgraph_type": "bidirectional"},
    "time from edges": {"time_from": "edge", **TIMED},
    "pre_aggregate": {"pre_aggregate": ["x"]},
}


def star(client):
    rng = np.random.default_rng(0)
    columns = {
        "node_data": {"x": rng.integers(0, 9, (len(LEAVES) + 1, 2)).astype(np.float32)},
        "edge_data": {"w": rng.random(len(LEAVES), np.float32), "t": LEAVES - 1},
    }
    return create(client, LEAVES, 0 * LEAVES, undirected=True, **columns)


def _sample(fanout, options):
    shared = {"random_seed": 1, "return_e_id": True, "node_data": ["x"]}
    return lambda graph: graph.sample([0], [fanout], **shared, **options)


def _changed(graph):
    graph = star(graph.client)
    graph.add_edges([1], [0], edge_data={"w": [0.5], "t": [0]})
    graph.remove_edges([7])
    return graph.sample([0], [10], random_seed=1)


def _of_many_types(graph, fanout=-1, **options):
    edges = {("leaf", f"r{i}", "hub"): (LEAVES, 0 * LEAVES) for i in range(MAX_FEW_TYPES + 1)}
    return create(graph.client, edges=edges).sample(
        ("hub", [0]), [fanout], random_seed=1, **options
    )


CASES = {f"{name}, 10": _sample(10, options) for name, options in SAMPLERS.items()}
CASES |= {f"{name}, all": _sample(-1, options) for name, options in SAMPLERS.items()}
CASES |= {
    "subgraph of a few": lambda graph: graph.subgraph(range(100)),
    "subgraph of all": lambda graph: graph.subgraph(range(len(LEAVES))),
    "links": lambda graph: graph.sample_links([3, 4], [10, 10], negatives=2, random_seed=1),
    "links, all": lambda graph: graph.sample_links([3, 4], [-1], random_seed=1),
    "node2vec": lambda graph: graph.random_walk([0, 1], 9, p=1e3, weight_attr="w", random_seed=1),
    "top neighbours": lambda graph: graph.top_neighbors([0], 3, random_seed=1),
    "edge ids": lambda graph: graph.edge_ids([5, 0], [0, 5]),
    "split": lambda graph: graph.split_edges([0.5, 0.5], random_seed=1),
    "view": lambda graph: graph.view(exclude_edges=[3]).sample([0], [10], random_seed=1),
    "summary": lambda graph: np.array(graph.summary().in_degree_histogram),
    "segments": lambda graph: graph.segment_reduce("x", LEAVES, 0 * LEAVES, "sum"),
    "top-k": lambda graph: graph.readout("x", "topk", k=5),
    "softmax": lambda graph: graph.readout("x", "softmax").argmax(0),
    "ppr": lambda graph: graph.ppr([0, 1], 3),
    "propagate": lambda graph: star(graph.client).propagate("x", 1).take("x_1"),
    "saint": lambda graph: next(iter(graph.saint_loader(budget=9999, coverage=1, random_seed=1))),
    "changes": _changed,
    "many types": _of_many_types,
    "across types": lambda graph: _of_many_types(graph, 10, across_types=True, strategy="labor"),
}


@pytest.fixture(scope="module")
def stars(server, tmp_path_factory):
    log = tmp_path_factory.mktemp("hubs") / "threads"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LONGEST_THREADS", str(log))
        with servers.start("emulated", threads=1) as client:
            yield star(server("cpu")), star(client), log


def _as_batch(result):
    if isinstance(result, graphtap.Batch):
        return result
    parts = result if isinstance(result, list | tuple) else [result]
    return graphtap.Batch({str(number): part for number, part in enumerate(parts)})


@pytest.mark.parametrize("case", CASES)
def test_no_thread_walks_the_hubs_row(stars, case):
    *graphs, log = stars
    assert_same(*(_as_batch(CASES[case](graph)) for graph in graphs))
    launches = [json.loads(line) for line in log.read_text().splitlines()]
    log.write_text("")
    assert launches
    assert {name for name, steps in launches if steps > len(LEAVES) // 8} <= IN_ORDER

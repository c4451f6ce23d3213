"""Negatives with a say in them, links of many types, and a view of the past.

PyG checks no negative and hides no link, and has no batch of links of many types.
"""

import time
from typing import Any

import numpy as np

import graphtap
from benchmarks.harness import Bench, compare, epochs, report
from benchmarks.peers import workloads
from benchmarks.relations import GRAPHS, RELATIONS, milliseconds, random_relations


def _negatives(bench: Bench, graph: graphtap.Graph) -> None:
    (size, fanouts), links = workloads.LINKS, bench.data().ids("link").ravel()
    for name, options in {
        "popular_link": {"negatives": 1, "negative_weight_attr": "pull"},
        "shared_link": {"shared_negatives": workloads.SHARED_NEGATIVES, "mode": "triplet"},
    }.items():
        graph.sample_links(links[:size], fanouts, **options)  # It builds the indexes.
        loader = graph.link_loader(links, fanouts, batch_size=size, **options)
        report(f"`{name}`", bench.stream(epochs(loader)), bench.best(["pyg"], name))


def _view(graph: graphtap.Graph, before: float) -> None:
    started = time.perf_counter()
    edges = graph.view(before=before, time_attr="t").num_edges
    took = time.perf_counter() - started
    print(f"| A view of the {edges:,} edges before a time | {took:.1f} s | | |", flush=True)


def _many_types(bench: Bench, client: graphtap.Client) -> None:
    nodes, count = next(iter(GRAPHS.values()))
    lists, size = random_relations(nodes, count), workloads.LINKS[0]
    sizes = [each.shape[1] for each in lists]
    types, ids = np.arange(RELATIONS).repeat(sizes), np.concatenate(list(map(np.arange, sizes)))
    one, many = (
        client.create_graph(name, edges=edges, num_nodes={"entity": nodes}, add_reverse=True)
        for name, edges in {
            "one": {("entity", "r", "entity"): np.concatenate(lists, 1)},
            "many": {("entity", f"r{i}", "entity"): ends for i, ends in enumerate(lists)},
        }.items()
    )
    chosen = np.random.default_rng(0).integers(0, count, (64, size))
    for fanouts in ([], [10]):
        options = {"num_neighbors": fanouts, "negatives": 1, "across_types": True}

        def of_one(turn: int, options: Any = options) -> Any:
            return one.sample_links(chosen[turn % 64], edge_type="r", **options)

        def of_many(turn: int, options: Any = options) -> Any:
            own = chosen[turn % 64]
            return many.sample_links(ids[own], edge_type="*", edge_label_type=types[own], **options)

        of_one(0), of_many(0)
        single, ours = milliseconds(bench, [of_one, of_many])
        compare(f"{size:,} links of {RELATIONS} types, {fanouts}", ours, "of one", single, "ms")


def run(bench: Bench) -> None:
    data = bench.data()
    ends, times = (data.load("src"), data.load("dst")), data.load("time")
    with bench.server() as client:
        columns = {"node_data": {"pull": data.popularity()}, "edge_data": {"t": times}}
        graph = client.create_graph("bench", *ends, **columns)
        _negatives(bench, graph)
        _view(graph, float(times.mean()))
        client.delete_graph("bench")
        _many_types(bench, client)

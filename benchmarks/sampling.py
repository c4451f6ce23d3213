"""Uniform neighbour sampling through the SDK."""

from typing import Any

import psutil

import graphtap
from benchmarks import floors
from benchmarks.harness import Bench, Timing, epochs, report, sizes_of
from benchmarks.peers.workloads import SAMPLING, Graph

IN_PROCESS = ("dgl", "graphbolt", "pyg")
OVER_A_NETWORK = ("glt", "deepgnn")
FEATURES: dict[str, Any] = {"node_data": ["x"], "seed_data": ["y"]}


def upload(client: graphtap.Client, data: Graph, **more: Any) -> graphtap.Graph:
    columns = {"x": data.load("feat"), "y": data.load("label")}
    return client.create_graph(
        "bench", data.load("src"), data.load("dst"), node_data=columns, **more
    )


def time_loader(bench: Bench, graph: graphtap.Graph, workload: str, **options: Any) -> Timing:
    size, fanouts = SAMPLING[workload]
    seeds = bench.data().ids(workload).ravel()
    return bench.stream(epochs(graph.loader(seeds, fanouts, batch_size=size, **options)))


def run(bench: Bench) -> None:
    with bench.server() as client:
        graph = upload(client, bench.data())
        by_socket = graphtap.connect(client.url, shared_memory=False, cache_bytes=0).graph(
            graph.name
        )
        rows = [
            ("`sample`", graph, "sample", {}, IN_PROCESS),
            (
                '`sample`, `expand="all"`, edge ids',
                graph,
                "sample",
                {"expand": "all", "return_e_id": True},
                ["dgl"],
            ),
            ("`sample_features`", graph, "sample_features", FEATURES, IN_PROCESS),
            ("`sample_small`", graph, "sample_small", {}, IN_PROCESS),
            (
                "`sample_features`, socket only",
                by_socket,
                "sample_features",
                FEATURES,
                OVER_A_NETWORK,
            ),
            (
                "Socket only, float16 and `pre_aggregate`",
                by_socket,
                "sample_features",
                FEATURES | {"dtype": "float16", "pre_aggregate": ["x"]},
                OVER_A_NETWORK,
            ),
        ]
        pooled = 0
        for title, handle, workload, options, peers in rows:
            ours = time_loader(bench, handle, workload, **options)
            pooled = max(pooled, client.status().reply_pool.held_bytes)
            report(title, ours, bench.best(peers, workload))
            if options is FEATURES:
                size = int(ours.nodes * (graph.take("x", [0]).nbytes + 8) + ours.edges * 16)
                floor = floors.copies(bench, size) if handle is graph else floors.transfers(size)
                report("The same, against its bytes alone", ours, floor)
        _latency(bench, graph)

        status = client.status()
        memory = psutil.Process(status.pid).memory_info()
        own, pool = memory.rss - memory.shared, status.reply_pool
        print(
            f"| Server memory, less reply buffers | {own / 1e6:,.0f} MB | the graph's arrays: "
            f"{graph.info.bytes / 1e6:,.0f} MB | **{own / graph.info.bytes:.2f}x** |\n"
            f"| Reply buffers, at most | {pooled / 1e6:,.0f} MB | budget: "
            f"{pool.budget_bytes / 1e6:,.0f} MB | |"
        )


def _latency(bench: Bench, graph: graphtap.Graph) -> None:
    seeds, fanouts = bench.data().ids("sample_small"), SAMPLING["sample_small"][1]
    ours = (
        1e3
        / bench.calls(lambda i: sizes_of(graph.sample(seeds[i % len(seeds)], fanouts))).per_second
    )
    theirs = "|"
    if bench.with_peers:
        runs = bench.run_peer("deepgnn", "sample_small")["runs"]
        fastest = min(run["ms_median"] for run in runs)
        theirs = f"deepgnn: {fastest:.2f} ms | **{ours / fastest:.2f}x**"
    print(f"| One `sample_small` request, median latency | graphtap: {ours:.2f} ms | {theirs} |")

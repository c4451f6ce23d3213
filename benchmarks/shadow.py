"""ShaDow batches and single subgraphs through the SDK."""

from benchmarks.harness import Bench, epochs, report, sizes_of
from benchmarks.peers import workloads

WORKLOADS = {  # DGL's ShaDow sampler has no way to keep the seeds' subgraphs apart.
    "shadow": ("ShaDow, a subgraph for each seed", {"disjoint": True}, ["sparse"]),
    "shadow_merged": ("ShaDow as in DGL, one for the batch", {"expand": "all"}, ["dgl", "pyg"]),
}


def run(bench: Bench) -> None:
    data, (size, fanouts) = bench.data(), workloads.SHADOW
    with bench.server() as client:
        graph = client.create_graph("bench", data.load("src"), data.load("dst"))
        for name, (title, options, peers) in WORKLOADS.items():
            seeds = data.ids(name).ravel()
            loader = graph.loader(
                seeds, fanouts, batch_size=size, subgraph_type="induced", **options
            )
            next(iter(loader))  # It may build an index.
            report(title, bench.stream(epochs(loader)), bench.best(peers, name))
        sets = data.ids("subgraph")
        ours = bench.best_layout(lambda i: sizes_of(graph.subgraph(sets[i % len(sets)])))
        report("`subgraph`, one a request", ours, bench.best(["dgl", "pyg"], "subgraph"))

"""Two shards on a local Ray cluster: their rate, their memory and what they exchange."""

import time

import psutil

import graphtap
from benchmarks import ray_cluster
from benchmarks.harness import Bench, compare, report
from benchmarks.metrics import metric
from benchmarks.peers.workloads import SAMPLING
from benchmarks.sampling import FEATURES, OVER_A_NETWORK, time_loader, upload

SHARDS = 2


def _own_bytes(process: psutil.Process) -> int:
    """Without the object store and mapped files, which are not the process's own."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def _traffic(bench: Bench, graph: graphtap.Graph, workload: str, **options: object) -> None:
    def counts() -> list[float]:
        url = graph.client.url
        ways = [metric(url, "shard_bytes_total", way=way) for way in ("sent", "received")]
        return [metric(url, "shard_messages_total"), *ways]

    while metric(graph.client.url, "queued_requests"):  # A loader's last prefetches.
        time.sleep(0.1)
    before = counts()
    graph.sample(bench.data().ids(workload)[0], SAMPLING[workload][1], **options)
    messages, sent, received = (now - then for now, then in zip(counts(), before, strict=True))
    amounts = (
        f"{messages:.0f} messages, {sent / 1e6:.1f} MB to shards, {received / 1e6:.1f} MB back"
    )
    print(f"| One batch of `{workload}` | {amounts} | | |", flush=True)


def run(bench: Bench) -> None:
    with (
        ray_cluster.running() as cluster,
        bench.server(ray=cluster.address, shards=SHARDS) as client,
    ):
        graph = upload(client, bench.data())
        by_socket = graphtap.connect(client.url, shared_memory=False, cache_bytes=0).graph(
            graph.name
        )
        for workload, options in (("sample", {}), ("sample_features", FEATURES)):
            for title, handle in (("", graph), (", socket only", by_socket)):
                ours = time_loader(bench, handle, workload, **options)
                report(f"`{workload}`{title}", ours, bench.best(OVER_A_NETWORK, workload))
            _traffic(bench, graph, workload, **options)
        share = graph.info.bytes / SHARDS / 1e6
        for shard in cluster.shards():
            compare("A shard's memory", _own_bytes(shard) / 1e6, "its share", share, "MB")
        server = _own_bytes(psutil.Process(client.status().pid)) / 1e6
        compare("The server's memory", server, "the graph", graph.info.bytes / 1e6, "MB")

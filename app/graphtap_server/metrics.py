"""Prometheus metrics. Label values are route templates and graph names, never raw paths."""

from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from graphtap.protocol.schema import GraphInfo


class _GraphSizes(Collector):
    def __init__(self, graphs: Callable[[], list[GraphInfo]]) -> None:
        self._graphs = graphs

    def collect(self) -> Iterator[GaugeMetricFamily]:
        sizes = GaugeMetricFamily(
            "graphtap_graph_bytes", "A graph's arrays", labels=["graph", "placement"]
        )
        for info in self._graphs():
            sizes.add_metric([info.name, info.placement], info.bytes)
        yield sizes


class Metrics:
    def __init__(self, graphs: Callable[[], list[GraphInfo]]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        own.register(_GraphSizes(graphs))
        requests = Counter("graphtap_requests", "Requests", ["route", "status"], registry=own)
        buckets = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
        seconds = Histogram(
            "graphtap_request_seconds", "Latency", ["route"], buckets=buckets, registry=own
        )
        self.edges = Counter("graphtap_edges", "Edges served in batches", registry=own)
        sent = Counter("graphtap_reply_bytes", "Bytes served", ["transport"], registry=own)
        self.dropped = Counter("graphtap_dropped", "Requests whose client had gone", registry=own)
        self._shard_messages = Counter("graphtap_shard_messages", "Calls to shards", registry=own)
        self._shard_bytes = Counter("graphtap_shard_bytes", "Their arrays", ["way"], registry=own)
        # Looking labels up costs more than counting.
        self._of_route = cache(lambda r, status: (requests.labels(r, status), seconds.labels(r)))
        self.bytes = cache(sent.labels)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        count, latency = self._of_route(route, status)
        count.inc()
        latency.observe(seconds)

    def count_shard_messages(self, messages: int, sent: int, received: int) -> None:
        self._shard_messages.inc(messages)
        self._shard_bytes.labels("sent").inc(sent)
        self._shard_bytes.labels("received").inc(received)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"graphtap_{name}", meaning, registry=self.registry).set_function(read)

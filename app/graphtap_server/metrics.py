"""Prometheus metrics. Label values are route templates and names, never raw paths."""

from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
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


class _Part(Collector):
    def __init__(self, whole: Collector, is_own: Callable[[dict[str, str]], bool]) -> None:
        self._whole, self._is_own = whole, is_own

    def collect(self) -> Iterator[Metric]:
        for family in self._whole.collect():
            family.samples = [each for each in family.samples if self._is_own(each.labels)]
            if family.samples:
                yield family


class Metrics:
    def __init__(self, graphs: Callable[[], list[GraphInfo]]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        own.register(_GraphSizes(graphs))
        requests = Counter(
            "graphtap_requests", "Requests", ["route", "status", "token"], registry=own
        )
        buckets = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
        seconds = Histogram(
            "graphtap_request_seconds", "Latency", ["route", "token"], buckets=buckets, registry=own
        )
        edges = Counter("graphtap_edges", "Edges served in batches", ["token"], registry=own)
        sent = Counter("graphtap_reply_bytes", "Bytes served", ["token", "transport"], registry=own)
        self.dropped = Counter("graphtap_dropped", "Requests that were stopped early", registry=own)
        self._merged = Counter("graphtap_merged_requests", "That shared a call", registry=own)
        self._merged_calls = Counter("graphtap_merged_calls", "Those calls", registry=own)
        self.failed_checkpoints = Counter("graphtap_failed_checkpoints", "Attempts", registry=own)
        self._shard_messages = Counter("graphtap_shard_messages", "Calls to shards", registry=own)
        self._shard_bytes = Counter("graphtap_shard_bytes", "Their arrays", ["way"], registry=own)
        # Looking labels up costs more than counting.
        self._of_route = cache(
            lambda route, status, token: (
                requests.labels(route, status, token),
                seconds.labels(route, token),
            )
        )
        self.bytes, self.edges = cache(sent.labels), cache(edges.labels)

    def of(self, token: str, sees: Callable[[str], bool]) -> Collector:
        def is_own(labels: dict[str, str]) -> bool:
            return sees(labels["graph"]) if "graph" in labels else labels.get("token") == token

        return _Part(self.registry, is_own)

    def count_request(self, route: str, status: int, seconds: float, token: str) -> None:
        count, latency = self._of_route(route, status, token)
        count.inc()
        latency.observe(seconds)

    def count_merged(self, requests: int) -> None:
        self._merged.inc(requests)
        self._merged_calls.inc()

    def count_shard_messages(self, messages: int, sent: int, received: int) -> None:
        self._shard_messages.inc(messages)
        self._shard_bytes.labels("sent").inc(sent)
        self._shard_bytes.labels("received").inc(received)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"graphtap_{name}", meaning, registry=self.registry).set_function(read)

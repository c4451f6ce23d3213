"""Changes through the SDK, each synced to a data folder on disk before it is acknowledged.

New edges fall on hubs as often as the old ones did. Times are medians; a mean also has the pauses
for laying rows out anew.
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import graphtap
from benchmarks import floors
from benchmarks.harness import FOR_PEERS, PEERS, Bench, compare, report
from benchmarks.sampling import time_loader

SIZE, TIMES = 10_000, 60
RNG = np.random.default_rng(0)


@contextmanager
def durable(bench: Bench, **settings: Any) -> Iterator[graphtap.Client]:
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        bench.server(data_dir=folder, **settings) as client,
    ):
        yield client


def _milliseconds(call: Callable[[], Any], times: int = TIMES) -> list[float]:
    took = []
    for _ in range(times + 1):
        started = time.perf_counter()
        call()
        took.append(1e3 * (time.perf_counter() - started))
    return took[1:]


class _Stream:
    """A graph, and more edges like its own. Their times go on from its last."""

    def __init__(self, client: graphtap.Client, src: Any, dst: Any, **columns: Any) -> None:
        self._ends, self._columns, self.now = (src, dst), columns, 10**7
        self.graph = client.create_graph("bench", src, dst, edge_data=columns)

    def like(self, size: int) -> tuple[Any, Any, dict[str, Any]]:
        some, self.now = RNG.integers(0, len(self._ends[0]), size), self.now + 1
        data = {
            n: np.full(size, self.now) if n == "t" else c[some] for n, c in self._columns.items()
        }
        return self._ends[0][some], self._ends[1][some], data

    def time(self, size: int, *uses: Callable[["_Stream"], Any], times: int = TIMES) -> list[float]:
        """Each change, and then a small request for each of `uses`."""
        for use in uses:
            use(self)
        changes = [self.like(size) for _ in range(times + 1)][::-1]

        def change() -> None:
            src, dst, data = changes.pop()
            self.graph = self.graph.add_edges(src, dst, edge_data=data)
            for use in uses:
                use(self)

        return _milliseconds(change, times)

    def plain(self) -> Any:
        return self.graph.sample([0], [10, 10])

    def timed(self) -> Any:
        return self.graph.sample([0], [10, 10], time_attr="t", seed_time=self.now)

    def weighted(self) -> Any:
        return self.graph.sample([0], [10, 10], weight_attr="w")

    def weighted_batch(self) -> Any:
        return self.graph.sample(
            RNG.integers(0, self.graph.num_nodes, 1024), [15, 10, 5], weight_attr="w"
        )

    def membership(self) -> Any:
        return self.graph.edge_ids([1], [0])


def _plain(bench: Bench, src: Any, dst: Any) -> None:
    median, data = statistics.median, bench.data()
    with durable(bench) as client:
        stream = _Stream(client, src, dst)
        started = time.perf_counter()
        stream.graph.add_edges([0], [0])
        print(f"| The first change after a load | {time.perf_counter() - started:.2f} s | | |")
        one, request = (
            median(t)
            for t in (stream.time(1, _Stream.plain, times=400), _milliseconds(stream.plain, 400))
        )
        sync = 1e3 * floors.sync_seconds(bench.folder)
        compare(
            "One edge, until a sample sees it",
            one,
            f"2 x {request:.2f} ms and a sync",
            2 * request + sync,
            "ms",
        )
        took, append = stream.time(SIZE), floors.appender(np.bincount(dst), SIZE * (TIMES + 1))
        changes = [stream.like(SIZE)[:2] for _ in range(TIMES + 1)]
        floor = median(_milliseconds(lambda: append(*changes.pop())))  # noqa: F821
        del append
        compare(f"{SIZE:,} edges", median(took), "one compiled loop, in process", floor, "ms")
        if bench.with_peers:
            command = [bench.python_of("dgl"), PEERS / "time_dgl_changes.py", data.path]
            seconds = float(subprocess.check_output(command, env=FOR_PEERS))
            compare(
                "The same and a sample",
                1e3 / median(stream.time(SIZE, _Stream.plain)),
                "DGL",
                1 / seconds,
                "a second",
            )
        steady = stream.time(SIZE, times=(len(src) * 11 // 10 - stream.graph.num_edges) // SIZE)
        compare(
            "The same, a tenth of the edges: the mean",
            statistics.mean(steady),
            "median",
            median(steady),
            "ms",
        )
        compare("The same: the longest", max(steady), "median", median(steady), "ms")
        changed = time_loader(bench, stream.graph, "sample")
        ends = stream.graph.edge_ends(np.arange(len(src), stream.graph.num_edges))
        client.delete_graph("bench")
        whole = client.create_graph(
            "bench",
            *(np.append(a, b.astype(a.dtype)) for a, b in zip((src, dst), ends, strict=True)),
        )
        fresh = time_loader(bench, whole, "sample")
        report("`sample` after that", changed, fresh._replace(who="the same graph, fresh"))
        step = (src % 10 == 0) & (dst % 10 == 0)
        small = _Stream(client, src[step] // 100, dst[step] // 100)
        on_small = median(small.time(SIZE))
        for title, own in (("the first", took), ("the later ones", steady)):
            against = "on a graph a hundredth the size"
            compare(f"{SIZE:,} edges, {title}", median(own), against, on_small, "ms")


def _indexed(bench: Bench, title: str, stream: _Stream, *uses: Callable[[_Stream], Any]) -> None:
    without = statistics.median(stream.time(SIZE, *[_Stream.plain] * len(uses)))
    compare(title, statistics.median(stream.time(SIZE, *uses)), "without", without, "ms")


def run(bench: Bench) -> None:
    data = bench.data()
    src, dst = (data.load(end).astype(np.int32) for end in ("src", "dst"))
    _plain(bench, src, dst)
    with durable(bench) as client:
        stream = _Stream(client, src, dst, t=data.load("time"), w=data.load("weight"))
        uses = _Stream.timed, _Stream.weighted, _Stream.membership
        _indexed(
            bench, f"{SIZE:,} edges, with the time, weight and membership indexes", stream, *uses
        )
        after = statistics.median(stream.time(SIZE, _Stream.weighted_batch, times=20))
        quiet = statistics.median(_milliseconds(stream.weighted_batch, 200)[-20:])
        compare("The same and a full weighted batch", after, "the batch alone", quiet, "ms")
    with durable(bench) as client:
        leaves = np.arange(1, 10**7 + 1)
        stream = _Stream(client, leaves, np.zeros_like(leaves), t=leaves - 1)
        _indexed(
            bench, "The same at a hub of ten million, with the time index", stream, _Stream.timed
        )

"""Timing graphtap, running the peers, and printing the ratios."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import graphtap
from benchmarks.peers.workloads import MALLOC, Graph

PEERS = Path(__file__).parent / "peers"
FOLDER = Path.home() / ".cache/graphtap-bench"
ENVIRONMENTS = {"graphbolt": "dgl"}
WINDOW_SECONDS = 1.0
FOR_PEERS = os.environ | {"GLIBC_TUNABLES": MALLOC, "DGLBACKEND": "pytorch"}


class Timing(NamedTuple):
    who: str
    per_second: float
    nodes: float = 0
    edges: float = 0

    def __str__(self) -> str:
        sizes = f" ({self.nodes:,.0f} nodes, {self.edges:,.0f} edges)" if self.nodes else ""
        return f"{self.who}: {self.per_second:,.1f}/s{sizes}"


@dataclass
class Bench:
    folder: Path
    graph_name: str
    seconds: float
    threads: int
    with_peers: bool
    _results: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)

    def data(self, name: str | None = None) -> Graph:
        path = self.folder / (name or self.graph_name)
        if not (path / "meta.json").exists():
            subprocess.run([sys.executable, PEERS / "make_graph.py", path.name, path], check=True)
        return Graph(path)

    def scaled(self, count: int) -> int:
        """A size of input that does not come from the graph. A rehearsal gets a fraction."""
        return max(count // 1000, 10) if self.graph_name == "tiny" else count

    def server(self, warm: bool = True, device: str = "cpu", **settings: Any) -> graphtap.Client:
        client = graphtap.local(device=device, threads=self.threads, **settings)
        while warm and not client.status().warm:
            time.sleep(0.1)
        return client

    def python_of(self, peer: str) -> Path:
        environment = ENVIRONMENTS.get(peer, peer)
        install = ["bash", PEERS / "install_peers.sh", self.folder / "envs", environment]
        subprocess.run(install, check=True)
        return self.folder / "envs" / environment / "bin/python"

    def run_peer(self, peer: str, workload: str) -> dict[str, Any]:
        """The peer's JSON line, as peers/time_peer.py describes it."""
        if (peer, workload) not in self._results:
            seconds = 10 if peer == "glt" else self.seconds / 2
            command = [self.python_of(peer), PEERS / "time_peer.py", peer, workload]
            command += [self.data().path, f"--threads={self.threads}", f"--seconds={seconds}"]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{peer} failed on {workload}:\n{done.stderr}")
            self._results[peer, workload] = json.loads(done.stdout.splitlines()[-1])
        return self._results[peer, workload]

    def best(self, peers: Iterable[str], workload: str) -> Timing | None:
        if not self.with_peers:
            return None
        results = [self.run_peer(peer, workload) for peer in peers]
        best = max(results, key=lambda result: result.get("batches_per_s", 0))
        return Timing(best["peer"], best["batches_per_s"], best["nodes"], best["edges"])

    def stream(self, sizes: Iterator[tuple[int, int]]) -> Timing:
        """Wall-clock rate of a stream of (nodes, edges): the median of one-second windows."""
        rates, seen = [], []
        for _ in range(2 * round(self.seconds / WINDOW_SECONDS)):
            count, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < WINDOW_SECONDS:
                seen.append(next(sizes))
                count += 1
            rates.append(count / elapsed)
        nodes, edges = map(statistics.fmean, zip(*seen, strict=True))
        return Timing("graphtap", statistics.median(rates[len(rates) // 2 :]), nodes, edges)

    def calls(self, call: Callable[[int], Any], callers: int = 1) -> Timing:
        """Calls from some threads. The first third warms up.

        A lone caller's median duration counts, as the peers' does. Several callers wait for each
        other, which a median could hide, so their mean counts.
        """
        times, seen, stop = [], [], time.perf_counter() + self.seconds / 2

        def work(_: int) -> None:
            while (started := time.perf_counter()) < stop or len(times) < 12:
                seen.append(call(len(times)) or (0, 0))
                times.append(time.perf_counter() - started)

        with ThreadPoolExecutor(callers) as threads:
            list(threads.map(work, range(callers)))
        nodes, edges = map(statistics.fmean, zip(*seen, strict=True))
        usual = statistics.median if callers == 1 else statistics.fmean
        return Timing("graphtap", callers / usual(times[len(times) // 3 :]), nodes, edges)

    def best_layout(self, call: Callable[[int], Any]) -> Timing:
        """As for the peers: one caller with every core, or one caller for each core."""
        return max((self.calls(call, n) for n in {1, self.threads}), key=lambda t: t.per_second)


def epochs(loader: graphtap.Loader) -> Iterator[tuple[int, int]]:
    """The sizes of a loader's batches, for ever."""
    while True:
        for batch in loader:
            yield sizes_of(batch)


def sizes_of(batch: graphtap.Batch) -> tuple[int, int]:
    if not batch.node_types:
        return len(batch.n_id), batch.edge_index.shape[1]
    nodes = sum(len(batch[each].n_id) for each in batch.node_types)
    return nodes, sum(batch[each].edge_index.shape[1] for each in batch.edge_types)


def result_bytes(result: Any) -> int:
    if isinstance(result, graphtap.Batch):
        result = result.to_dict()
    if isinstance(result, dict | list | tuple):
        return sum(map(result_bytes, result.values() if isinstance(result, dict) else result))
    return getattr(result, "nbytes", 0)


def report(title: str, ours: Timing, theirs: Timing | None) -> None:
    ratio = f"**{ours.per_second / theirs.per_second:.2f}x**" if theirs else ""
    print(f"| {title} | {ours} | {theirs or ''} | {ratio} |", flush=True)


def compare(title: str, ours: float, against: str, theirs: float, unit: str) -> None:
    """Two amounts in one unit. For times and sizes, a lower ratio is better."""
    sides = f"{ours:,.2f} {unit} | {against}: {theirs:,.2f} {unit}"
    print(f"| {title} | {sides} | **{ours / theirs:.2f}x** |", flush=True)

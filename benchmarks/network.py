"""A trainer whose batches come by socket, with its row cache and without.

The shaped link lies between two network namespaces, so it needs root and iproute2.
"""

import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import graphtap
from benchmarks.harness import Bench, compare, epochs, report, result_bytes
from benchmarks.metrics import metric
from benchmarks.peers.workloads import SAMPLING, Graph
from benchmarks.sampling import FEATURES, upload

SIZE, FANOUTS = SAMPLING["sample_features"]
SERVER, TRAINER = "10.0.0.1", "10.0.0.2"  # Within the namespaces alone.
SHAPE = "tbf rate 1gbit burst 1m latency 20ms"
LINK_URL = f"http://{SERVER}:8470"


def _loader_of(client: graphtap.Client, data: Graph, batches: int | None = None) -> Any:
    seeds = data.ids("sample_features")[:batches].ravel()
    return client.graph("bench").loader(seeds, FANOUTS, batch_size=SIZE, **FEATURES)


def _loader(url: str, data: Graph, cache_bytes: int | None, batches: int | None = None) -> Any:
    """Of a new client."""
    client = graphtap.connect(url, shared_memory=False, cache_bytes=cache_bytes)
    return _loader_of(client, data, batches)


def _seconds(batches: Any, rest: float = 0) -> float:
    time.sleep(rest)  # For the prefetching of a pass that was left.
    started = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - started


def _on_loopback(bench: Bench, data: Graph) -> None:
    with bench.server() as client:
        upload(client, data)
        whole = result_bytes(next(iter(_loader(client.url, data, 0, 1))))
        _seconds(_loader(client.url, data, 0, 20))  # The server touches its buffers.
        for title, batches in (
            ("A pass of ten batches, left alone", 10),
            ("Ten of a long pass", None),
        ):
            loaders = (_loader(client.url, data, n, batches) for n in [None, 0] * 3)
            took = [_seconds(islice(each, 10), rest=1) for each in loaders]
            cached, plain = statistics.median(took[::2]), statistics.median(took[1::2])
            compare(f"{title} (at most 1x)", cached, "without the cache", plain, "s")
        took = [
            _seconds(loader := _loader(client.url, data, n), rest=1) for n in (None, 0, 0, None)
        ]
        cached, plain = (took[0] + took[3]) / 2, (took[1] + took[2]) / 2
        compare("The first epoch (at most 1x)", cached, "without the cache", plain, "s")
        before = metric(client.url, "reply_bytes_total")
        _seconds(loader)
        sent = (metric(client.url, "reply_bytes_total") - before) / len(loader)
        compare("A batch of the second epoch (0.05x)", sent / 1e6, "its arrays", whole / 1e6, "MB")
        later = bench.stream(epochs(loader))
        time.sleep(1)
    report("Later epochs (2x)", later, bench.best(["dgl", "graphbolt"], "sample_features"))


def _ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


@contextmanager
def _two_hosts() -> Iterator[tuple[str, str]]:
    with ExitStack() as stack:
        names = f"graphtap-{os.getpid()}-server", f"graphtap-{os.getpid()}-trainer"
        for name in names:
            _ip(f"netns add {name}")
            stack.callback(_ip, f"netns delete {name}")
        _ip(f"-n {names[0]} link add wire type veth peer wire netns {names[1]}")
        for name, address in zip(names, (SERVER, TRAINER), strict=True):
            _ip(f"-n {name} address add {address}/24 dev wire")
            _ip(f"-n {name} link set wire up")
        yield names


def _on_a_slow_link(bench: Bench, data: Graph) -> None:
    environment = os.environ | {"GRAPHTAP_TOKEN": secrets.token_hex(16)}
    with _two_hosts() as hosts, tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        on_server, on_trainer = (
            ["ip", "netns", "exec", each, sys.executable, "-m"] for each in hosts
        )

        def train(job: str, cache_bytes: int | None = None) -> Any:
            command = [*on_trainer, __name__, job, data.path, json.dumps(cache_bytes)]
            return json.loads(subprocess.check_output(command, env=environment))

        options = f"--host={SERVER}", f"--data-dir={folder}", "--device=cpu", "--log-level=error"
        with subprocess.Popen([*on_server, "graphtap_server", *options], env=environment) as server:
            try:
                train("upload")
                for host in hosts:
                    _ip(f"netns exec {host} tc qdisc add dev wire root {SHAPE}")
                quarter = data.n * data.meta["num_features"] + 4 * data.n  # With its look-up table.
                (plain, _), (few, share) = train("few", 0), train("few", quarter)
                every, _ = train("second epoch")
            finally:
                server.terminate()
    compare("At 1 Gbit/s, with room for all rows (15x)", every, "without the cache", plain, "/s")
    compare(
        f"For a quarter of them, which serve {share:.0%} (1.7x)",
        few,
        "without the cache",
        plain,
        "/s",
    )


def _as_the_trainer(job: str, data: Graph, cache_bytes: int | None) -> Any:
    """Batches a second once it is under way, and the share of their rows that were cached."""
    client = graphtap.connect(LINK_URL, shared_memory=False, cache_bytes=cache_bytes)
    if job == "upload":
        return upload(client, data).version
    loader = _loader_of(client, data)
    if job == "second epoch":
        _seconds(loader)
        batches = iter(loader)
    else:
        _seconds(islice(endless := iter(loader), 12))
        batches = islice(endless, 20)
    before, started = client.replies["cached_rows"], time.perf_counter()
    rows = [len(batch.n_id) for batch in batches]
    rate = len(rows) / (time.perf_counter() - started)
    return rate, (client.replies["cached_rows"] - before) / sum(rows)


def run(bench: Bench) -> None:
    _on_loopback(bench, bench.data())
    _on_a_slow_link(bench, bench.data())


if __name__ == "__main__":
    print(
        json.dumps(_as_the_trainer(sys.argv[1], Graph(Path(sys.argv[2])), json.loads(sys.argv[3])))
    )

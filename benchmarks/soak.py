"""A bounded soak on loopback: clients and the server are killed, and the graph is replaced.

It lasts a hundred times `--seconds`. Every batch is checked against arithmetic: in generation g,
node v's neighbours are (v + 1 ... v + 20) * 7, modulo the nodes, and its features are all v + g.
Writers meanwhile add numbered edges to a second graph, which must hold each of them exactly once.
Readers and writers are two teams, with a token each. In every other span of five seconds, the
writers' team also sends heavy requests and abandons them, while a reader times short ones.
"""

import logging
import multiprocessing
import os
import random
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import Any

import httpx
import numpy as np
import psutil

import graphtap
from benchmarks.harness import Bench, compare
from graphtap.embedded import SERVER_COMMAND

FORK = multiprocessing.get_context("fork")
NODES, DEGREE, WIDTH, CLIENTS, SERVER_KILLS = 50_000, 20, 64, 64, 5
WRITERS = 8  # Of the clients.
ABANDONERS, SPAN_SECONDS, ROOT = 4, 5, secrets.token_hex(16)
HEAVY = {"starts": [0] * 100, "k": 1, "length": 100_000, "num_walks": 1, "p": 1e9}
DST = np.arange(NODES).repeat(DEGREE)
SRC = (DST + 1 + np.arange(len(DST)) % DEGREE) * 7 % NODES


def _upload(url: str, generation: int) -> str:
    x = np.broadcast_to(np.arange(NODES, dtype=np.float32)[:, None] + generation, (NODES, WIDTH))
    return graphtap.connect(url, token=ROOT).create_graph("g", SRC, DST, node_data={"x": x}).version


def _is_right(batch: graphtap.Batch, generation: float) -> bool:
    ends = batch.n_id[batch.edge_index]
    return bool(
        np.array_equal(ends, [SRC[batch.e_id], DST[batch.e_id]])
        and (batch.node_data["x"] == batch.n_id[:, None] + generation).all()
        and batch.num_sampled_edges[0] == 10 * batch.batch_size
    )


def _client(url: str, token: str, slot: int, right: Any, wrong: Any) -> None:
    client, kept = graphtap.connect(url, token=token, shared_memory=slot % 4 > 0), None
    while True:
        try:
            graph = client.graph("g")
            generation = graph.take("x", [0]).item(0)
            options = {"batch_size": 64, "shuffle": True, "node_data": ["x"], "return_e_id": True}
            for batch in graph.loader(range(0, NODES, 50), [10, 10], **options):
                is_right = _is_right(batch, generation) and (kept is None or _is_right(*kept))
                (right if is_right else wrong)[slot] += 1
                kept = (batch, generation) if random.random() < 0.1 else kept
        except (graphtap.VersionGone, graphtap.Unavailable):
            time.sleep(0.5)
        except Exception:
            wrong[slot] += 1
            raise


def _writer(url: str, token: str, slot: int, acknowledged: Any, wrong: Any) -> None:
    """Node `slot` gets the edges 0, 1, 2 and so on, and keeps the last thousand.

    After a kill it sends the first change that it has no answer to again.
    """
    client, graph = graphtap.connect(url, token=token), None
    while True:
        number = acknowledged[slot]
        try:
            graph = graph or client.graph("live")
            with graph.changes(change_id=f"{slot} {number}") as change:
                change.add_edges([0], [slot], edge_data={"n": [number]}, edge_type=f"r{slot}")
                change.expire(before=number - 999, time_attr="n", edge_type=f"r{slot}")
            acknowledged[slot] = number + 1
            batch = client.graph("live").sample([slot], [-1], edge_data=["n"])
            found = batch["node", f"r{slot}", "node"].edge_data["n"].tolist()
            wrong[slot] += found != list(range(max(number - 999, 0), number + 1))
            time.sleep(0.01)
        except graphtap.Unavailable:
            time.sleep(0.5)
        except Exception:
            wrong[slot] += 1
            raise


def _is_abandoning() -> bool:
    return time.time() // SPAN_SECONDS % 2 == 0


def _abandoner(url: str, token: str, abandoned: Any) -> None:
    """By hanging up, or by a timeout. Each request would take minutes."""
    headers = {"authorization": f"Bearer {token}"}
    while True:
        patience = random.uniform(0.2, 1)
        if not _is_abandoning() or time.time() % SPAN_SECONDS + patience > SPAN_SECONDS:
            time.sleep(0.05)
            continue
        timeout = {"graphtap-timeout": str(patience / 2)} if random.random() < 0.5 else {}
        path = f"{url}/v1/graphs/loops/top_neighbors"
        try:
            with suppress(httpx.ReadTimeout), httpx.Client(verify=False, trust_env=False) as http:
                http.post(path, json=HEAVY, headers=headers | timeout, timeout=patience)
            abandoned.value += 1
        except httpx.TransportError:  # The server is being restarted.
            time.sleep(0.5)


def _time_short_requests(url: str, token: str, seconds: float, results: Any) -> None:
    live = graphtap.connect(url, token=token).graph("g", follow=True)
    stop, took = time.monotonic() + seconds, {True: [], False: []}
    while (started := time.monotonic()) < stop:
        own = took[_is_abandoning()]
        live.sample([random.randrange(NODES)], [10, 10])
        own.append(1e3 * (time.monotonic() - started))
        time.sleep(0.01)
    results[:] = [np.percentile(took[flag], 99) for flag in (True, False)]


def _start(url: str, folder: str) -> subprocess.Popen[bytes]:
    options = [f"--port={url.rpartition(':')[2]}", f"--data-dir={folder}", "--log-level=error"]
    server = subprocess.Popen(
        [*SERVER_COMMAND, *options, "--device=cpu", "--replaced-seconds=10"],
        env=os.environ | {"GRAPHTAP_TOKEN": ROOT},
    )
    while server.poll() is None:
        try:
            graphtap.connect(url, token=ROOT, retry_seconds=0).graphs()
            return server
        except graphtap.Unavailable:
            time.sleep(0.2)
    raise RuntimeError("the server did not start")


def run(bench: Bench) -> None:
    logging.getLogger("graphtap").setLevel(
        logging.ERROR
    )  # Every client would tell of each restart.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    right, wrong = (FORK.Array("q", CLIENTS, lock=False) for _ in range(2))

    abandoned, p99 = FORK.Value("q", 0, lock=False), FORK.Array("d", 2, lock=False)

    def begin(target: Any, *arguments: Any) -> Any:
        (job := FORK.Process(target=target, args=[url, *arguments], daemon=True)).start()
        return job

    def spawn(slot: int) -> Any:
        own = (_writer, writers) if slot < WRITERS else (_client, readers)
        return begin(*own, slot, right, wrong)

    with tempfile.TemporaryDirectory() as folder:
        server, generation, lost, memory = _start(url, folder), 0, 0, []
        admin = graphtap.connect(url, token=ROOT)
        readers = admin.create_token("readers", graphs="g")
        writers = admin.create_token("writers", graphs="l*", role="write")
        admin.create_graph("loops", [0] * 60, [0] * 60)
        kinds = [("node", f"r{slot}", "node") for slot in range(WRITERS)]
        admin.create_graph(
            "live",
            edges=dict.fromkeys(kinds, ([], [])),
            edge_data={kind: {"n": np.zeros(0, int)} for kind in kinds},
            num_nodes={"node": WRITERS},
        )
        version, jobs = _upload(url, generation), [spawn(slot) for slot in range(CLIENTS)]
        jobs += [begin(_abandoner, writers, abandoned) for _ in range(ABANDONERS)]
        try:
            # Five short lives that end in a kill, then a long one in which memory could grow.
            for life, share in enumerate([0.08] * SERVER_KILLS + [0.6]):
                stop, memory = time.monotonic() + share * 100 * bench.seconds, []
                if life == SERVER_KILLS:
                    jobs.append(begin(_time_short_requests, readers, 59 * bench.seconds, p99))
                while time.monotonic() < stop:
                    time.sleep(2)
                    jobs[slot := random.randrange(CLIENTS)].kill()
                    jobs[slot].join()
                    jobs[slot] = spawn(slot)
                    if len(memory) % 10 == 5:
                        version = _upload(url, generation := generation + 1)
                    process = psutil.Process(server.pid)
                    memory.append((process.memory_info().rss / 1e6, process.num_fds()))
                if life < SERVER_KILLS:
                    server.kill()
                    server.wait()
                    server = _start(url, folder)
                    lost += admin.graph("g").version != version
            jobs[-1].join()
        finally:
            for job in [*jobs, server]:
                job.kill()
    print(
        f"| Batches | {sum(right[WRITERS:]):,} right, {sum(wrong)} wrong | "
        f"{sum(right[:WRITERS]):,} changes, {generation} replacements, {lost} lost graphs | |"
    )
    quarters = [np.max(part, 0) for part in np.array_split(memory, 4)]
    print(
        "| Peaks by quarter of the last life |",
        "; ".join(f"{mb:,.0f} MB, {fds:.0f} files" for mb, fds in quarters),
        "| | |",
    )
    title = f"Short requests' p99, beside {abandoned.value:,} abandoned ones"
    compare(title, p99[0], "without them", p99[1], "ms")
    if sum(wrong) or lost or not min(right[:WRITERS]) or not sum(right[WRITERS:]):
        raise SystemExit("The soak failed.")

"""A bounded soak on loopback: clients and the server are killed, and the graph is replaced.

It lasts a hundred times `--seconds`. Every batch is checked against arithmetic: in generation g,
node v's neighbours are (v + 1 ... v + 20) * 7, modulo the nodes, and its features are all v + g.
Writers meanwhile add numbered edges to a second graph, which must hold each of them exactly once.
"""

import multiprocessing
import random
import socket
import subprocess
import tempfile
import time
from typing import Any

import numpy as np
import psutil

import graphtap
from benchmarks.harness import Bench
from graphtap.embedded import SERVER_COMMAND

FORK = multiprocessing.get_context("fork")
NODES, DEGREE, WIDTH, CLIENTS, SERVER_KILLS = 50_000, 20, 64, 64, 5
WRITERS = 8  # Of the clients.
DST = np.arange(NODES).repeat(DEGREE)
SRC = (DST + 1 + np.arange(len(DST)) % DEGREE) * 7 % NODES


def _upload(url: str, generation: int) -> str:
    x = np.broadcast_to(np.arange(NODES, dtype=np.float32)[:, None] + generation, (NODES, WIDTH))
    return graphtap.connect(url).create_graph("g", SRC, DST, node_data={"x": x}).version


def _is_right(batch: graphtap.Batch, generation: float) -> bool:
    ends = batch.n_id[batch.edge_index]
    return bool(
        np.array_equal(ends, [SRC[batch.e_id], DST[batch.e_id]])
        and (batch.node_data["x"] == batch.n_id[:, None] + generation).all()
        and batch.num_sampled_edges[0] == 10 * batch.batch_size
    )


def _client(url: str, slot: int, right: Any, wrong: Any) -> None:
    client, kept = graphtap.connect(url, shared_memory=slot % 4 > 0), None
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


def _writer(url: str, slot: int, acknowledged: Any, wrong: Any) -> None:
    """Node `slot` gets the edges 0, 1, 2 and so on, and keeps the last thousand.

    After a kill it sends the first change that it has no answer to again.
    """
    client, graph = graphtap.connect(url), None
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


def _start(url: str, folder: str) -> subprocess.Popen[bytes]:
    options = [f"--port={url.rpartition(':')[2]}", f"--data-dir={folder}", "--log-level=error"]
    server = subprocess.Popen([*SERVER_COMMAND, *options, "--device=cpu", "--replaced-seconds=10"])
    while server.poll() is None:
        try:
            graphtap.connect(url).graphs()
            return server
        except graphtap.Unavailable:
            time.sleep(0.2)
    raise RuntimeError("the server did not start")


def run(bench: Bench) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    right, wrong = (FORK.Array("q", CLIENTS, lock=False) for _ in range(2))

    def spawn(slot: int) -> Any:
        job = FORK.Process(
            target=_writer if slot < WRITERS else _client,
            args=[url, slot, right, wrong],
            daemon=True,
        )
        job.start()
        return job

    with tempfile.TemporaryDirectory() as folder:
        server, generation, lost, memory = _start(url, folder), 0, 0, []
        kinds = [("node", f"r{slot}", "node") for slot in range(WRITERS)]
        graphtap.connect(url).create_graph(
            "live",
            edges=dict.fromkeys(kinds, ([], [])),
            edge_data={kind: {"n": np.zeros(0, int)} for kind in kinds},
            num_nodes={"node": WRITERS},
        )
        version, jobs = _upload(url, generation), [spawn(slot) for slot in range(CLIENTS)]
        try:
            # Five short lives that end in a kill, then a long one in which memory could grow.
            for life, share in enumerate([0.08] * SERVER_KILLS + [0.6]):
                stop, memory = time.monotonic() + share * 100 * bench.seconds, []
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
                    lost += graphtap.connect(url).graph("g").version != version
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
    if sum(wrong) or lost or not min(right[:WRITERS]) or not sum(right[WRITERS:]):
        raise SystemExit("The soak failed.")

"""The promises of docs/operations.md, each tested by causing its failure."""

import json
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from benchmarks.metrics import metric
from graphtap.protocol.frames import Layout
from graphtap.protocol.wire import FRAME
from graphtap_kernels.runtime.errors import MemoryBusy
from graphtap_kernels.runtime.memory import MemoryBudget, reserve
from support import certificates, servers
from support.graphs import create, skewed_edges, stars
from support.oracle import assert_same
from support.servers import begin, eventually, serving

MB = 1 << 20


def test_a_cut_off_reply_is_an_error_and_never_a_batch():
    frame = b"".join(Layout({"values": np.arange(1000)}))
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as connection:
                connection.recv(1 << 16)
                head = f"HTTP/1.1 200 OK\r\ncontent-type: {FRAME}\r\n"
                head += f"content-length: {len(frame)}\r\n\r\n"
                connection.sendall(head.encode() + frame[:-8])

        threading.Thread(target=answer).start()
        with pytest.raises(graphtap.Unavailable, match="cut off"):
            graphtap.connect(
                f"127.0.0.1:{listener.getsockname()[1]}", retry_seconds=0
            ).ops.broadcast([1], [1])


@pytest.mark.slow
def test_a_loader_rides_out_a_restart():
    with serving() as (server, url):
        x = np.random.default_rng(0).random((2000, 512), np.float32)
        graph = graphtap.connect(url).create_graph(
            "g", *skewed_edges(2000, 20_000), node_data={"x": x}
        )
        seen, options = (
            graph.view(exclude_edges=range(99)),
            {"batch_size": 100, "random_seed": 0, "node_data": ["x"]},
        )
        expected, batches = (
            list(seen.loader(None, [5, 5], **options)),
            iter(seen.loader(None, [5, 5], prefetch=1, **options)),
        )
        got = [next(batches)]
        server.kill()
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(list, batches)
        with serving(port=httpx.URL(url).port):
            for one, other in zip(expected, got + rest.result(), strict=True):
                assert_same(one, other)


def test_overload_is_refused_with_retry_after_and_stalled_senders_are_cut_off():
    with servers.start(max_queued_requests=2, max_queued_bytes="1MiB", stall_seconds=2) as client:
        path, small, large = (
            "/v1/ops/broadcast",
            {"values": [1], "sizes": [1]},
            {"values": [1] * 300_000, "sizes": []},
        )
        stalled = [begin(client.url, path, body, held_back=1) for body in (small, small, large)]
        eventually(lambda: metric(client.url, "queued_requests") == 3)
        for body, setting in ((small, "max_queued_requests"), (large, "max_queued_bytes")):
            refusal = httpx.post(client.url + path, json=body, trust_env=False)
            assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
            assert setting in refusal.json()["message"]
        assert client.ops.broadcast([1], [2]).tolist() == [1, 1]  # The SDK waits for room.
        assert all(b" 422 " in connection.recv(99) for connection in stalled)


@pytest.mark.slow
def test_long_work_does_not_starve_short_and_work_for_a_client_that_has_gone_is_dropped():
    with servers.start(threads=1) as client:
        graph = create(client, [0, 0], [0, 0])
        path = f"/v1/graphs/{graph.name}/top_neighbors"
        long = {"starts": [0] * 100_000, "length": 100, "p": 2, "k": 1, "num_walks": 1}
        graph.top_neighbors([0], 1, p=2)
        graph.sample([0], [1])
        running, gone = (
            [begin(client.url, path, long) for _ in range(4)],
            begin(client.url, path, long),
        )
        eventually(lambda: metric(client.url, "queued_requests") >= 4)
        gone.close()
        assert graphtap.connect(client.url).graph(graph.name).sample([0], [1]).batch_size == 1
        assert metric(client.url, "queued_requests") >= 2
        assert all(b" 200 " in connection.recv(99) for connection in running)
        eventually(lambda: metric(client.url, "dropped_total") == 1)


def test_tiny_requests_for_huge_things_are_refused_under_a_memory_cap():
    limits = {"max_request_bytes": "200MiB", "reply_pool_bytes": "200MiB", "max_graph_nodes": 10**7}
    with servers.start(threads=2, **limits) as client:
        eventually(lambda: client.status().warm, 200)
        server = psutil.Process(client.status().pid)
        cap = server.memory_info().data + (600 << 20)
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))
        graph = create(
            client,
            *skewed_edges(1000, 100_000),
            member_offsets=[0, 1000],
            node_data={"x": np.ones((1000, 999))},
        )
        one = np.ones((1, 1))
        for setting, call in [
            ("max_request_bytes", lambda: graph.sample(None, [-1] * 5, disjoint=True)),
            ("max_request_bytes", lambda: graph.members(np.zeros(10**6, int))),
            ("max_request_bytes", lambda: graph.negatives([0], 10**10)),
            ("max_request_bytes", lambda: graph.sample_links([0], negatives=10**9)),
            (
                "max_request_bytes",
                lambda: client.ops.attention_aggregate(
                    one,
                    w=np.ones((10**5, 1, 1)),
                    a_row=np.ones((10**5, 1)),
                    a_col=np.ones((10**5, 1)),
                    bias_mat=one,
                ),
            ),
            ("max_sampled_edges", lambda: graph.top_neighbors([0], 10**10)),
            ("reply_pool_bytes", lambda: graph.readout("x", "topk", k=10**9)),
            ("reply_pool_bytes", lambda: graph.take("x", np.zeros(10**6, int))),
            ("max_graph_nodes", lambda: create(client, [], [], num_nodes=10**9)),
        ]:
            with pytest.raises(graphtap.TooLarge, match=setting):
                call()
        with pytest.raises(graphtap.InvalidRequest, match="empty array"):
            client.ops.mean_aggregate(np.empty((10**12, 0, 1)))
        nested = httpx.post(
            f"{client.url}/v1/ops/broadcast",
            content="[" * 10**5,
            headers={"content-type": "application/json"},
            trust_env=False,
        )
        assert "recursion limit" in nested.json()["message"]
        assert graph.sample([0], [1]).batch_size == 1


@pytest.mark.slow
def test_dead_trainers_leak_nothing():
    script = (
        "import graphtap, sys; g = graphtap.connect(sys.argv[1]).graph('g')\n"
        "for batch in g.loader(None, [], batch_size=500, node_data=['x']): print(flush=True); "
        "input()"
    )
    with servers.start(lease_seconds=0.5) as client:
        client.create_graph("g", [], [], node_data={"x": np.ones((4000, 1000))})
        server = psutil.Process(client.status().pid)
        eventually(lambda: client.status().warm, 200)
        before = server.num_fds()
        for _ in range(4):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen([sys.executable, "-c", script, client.url], **pipes) as trainer:
                trainer.stdout.readline()
                assert client.status().reply_pool.leased_bytes
                trainer.kill()
        eventually(
            lambda: client.status().reply_pool.held_bytes == 0 and server.num_fds() <= before
        )


@pytest.mark.slow
def test_sigterm_finishes_the_requests_in_flight_and_logs_are_json_without_tokens():
    with serving("--log-level=debug", "--shutdown-seconds=60") as (server, url):  # It may compile.
        with pytest.raises(graphtap.NotFound):
            graphtap.connect(url, token="hush").graph("absent")
        connection = begin(url, "/v1/ops/broadcast", {"values": [7], "sizes": [2]}, held_back=1)
        eventually(lambda: metric(url, "queued_requests") == 1)
        server.send_signal(signal.SIGTERM)
        eventually(
            lambda: (
                not any(c.status == "LISTEN" for c in psutil.Process(server.pid).net_connections())
            )
        )
        connection.sendall(b"}")
        reply, lines = connection.makefile("rb").read().decode(), server.stderr.read()
        assert (reply.endswith('{"values":[7,7]}'), server.wait()) == (True, 0)
    logged = {line.get("request_id"): line for line in map(json.loads, lines.splitlines())}
    assert logged[re.search(r"x-request-id: (\w+)", reply)[1]]["route"] == "/v1/ops/broadcast"
    assert "hush" not in lines


@pytest.mark.slow
def test_tls(tmp_path, monkeypatch):
    own, authority = certificates.issue(tmp_path)
    with serving(f"--tls-cert={own}") as (_, url):
        with pytest.raises(graphtap.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            graphtap.connect(url).graphs()
        monkeypatch.setenv("SSL_CERT_FILE", authority)
        assert (
            graphtap.connect(url, shared_memory=False).ops.broadcast([3], [10**6]).sum()
            == 3 * 10**6
        )


def test_metrics_count_what_is_served(cpu):
    graph = stars(cpu, 1, 200_000)
    names = [
        ("edges_total", {}),
        ("requests_total", {"route": "/v1/graphs/{name}/sample", "status": "200"}),
    ]
    before = [metric(cpu.url, name, **labels) for name, labels in names]
    graph.sample([0], [-1])
    eventually(
        lambda: (
            [metric(cpu.url, name, **labels) for name, labels in names]
            == [before[0] + 200_000, before[1] + 1]
        )
    )
    assert metric(cpu.url, "graph_bytes", graph=graph.name) == graph.info.bytes
    assert metric(cpu.url, "reply_bytes_total", transport="shared_memory") > 24 * 200_000


def test_requests_that_fit_one_at_a_time_take_turns():
    budget, holding, done = MemoryBudget(each=MB), threading.Semaphore(0), threading.Event()

    def hold():
        with budget.request():
            reserve(0.8 * MB)
            holding.release()
            done.wait()

    with ThreadPoolExecutor() as threads:
        for _ in range(2):
            threads.submit(hold)
            holding.acquire()
        try:
            with pytest.raises(MemoryBusy), budget.request():
                reserve(0.6 * MB)
        finally:
            done.set()
    with budget.request():
        reserve(0.6 * MB)


def test_indexes_count_against_the_memory_budget():
    edges = skewed_edges(1000, 1_000_000)  # 8 MB stored, and as much for each index.
    with servers.start(memory_bytes="30MB") as client:
        server, graph = psutil.Process(client.status().pid), create(client, *edges)

        def spilled():
            return sum("/staging/" in each.path for each in server.memory_maps(grouped=False))

        assert (graph.info.placement, spilled()) == ("cpu", 0)
        assert graph.degrees(direction="out").tolist() == np.bincount(edges[0]).tolist()
        assert spilled() == 0
        assert graph.degrees(direction="both").sum() == 2_000_000 - (edges[0] == edges[1]).sum()
        assert graph.edge_ids(*(ends[:1] for ends in edges)).tolist() == [0]
        assert spilled() > 0
        assert create(client, *edges).info.placement == "mapped"


def test_loaders_ask_for_less_when_many_share_the_pool():
    with servers.start(reply_pool_bytes="128MiB") as client:
        graph = create(client, [], [], node_data={"x": np.ones((100, 256), np.float32)})
        seeds, options = np.zeros(128 * 1024, int), {"batch_size": 1024, "disjoint": True}

        def requests_for_an_epoch():
            before = sum(client.replies.values())
            assert sum(1 for _ in graph.loader(seeds, [], node_data=["x"], **options)) == 128
            return sum(client.replies.values()) - before

        alone = requests_for_an_epoch()
        others = [graph.take("x", seeds[:1024]) for _ in range(40)]
        assert requests_for_an_epoch() > 2 * alone
        del others


@pytest.mark.slow
def test_a_follower_waits_out_a_restart():
    with ThreadPoolExecutor() as threads:
        with serving() as (_, url):
            graphtap.connect(url).create_graph("g", [0], [1], keys=["a", "b"])
            live = graphtap.connect(url).graph("g", follow=True)
        asked = threads.submit(live.keys)
        with serving(port=httpx.URL(url).port):
            assert asked.result() == ["a", "b"]


def test_every_metric_that_an_alert_reads_is_served(cpu):
    rules = (Path(__file__).parents[3] / "examples/alerts.yml").read_text()
    cpu.graphs()
    served = httpx.get(f"{cpu.url}/metrics", trust_env=False).text
    assert set(re.findall(r"graphtap_\w+", rules)) <= set(
        re.findall(r"^graphtap_\w+", served, re.M)
    )
    assert (metric(cpu.url, "ready"), metric(cpu.url, "damaged_graphs")) == (1, 0)

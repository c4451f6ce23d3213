"""Work that nobody waits for stops. Left alone, each request here would take minutes."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from benchmarks.metrics import metric
from graphtap_kernels.runtime import stopping
from graphtap_server.execution.reply_pool import ReplyPool
from support import servers
from support.graphs import ENDLESS, loops
from support.servers import begin, eventually, serving

PATH = "/v1/graphs/loops/top_neighbors"
LEAVES = 2_000_000


@pytest.fixture(scope="module")
def client():
    with servers.start(threads=2) as client:
        eventually(lambda: client.status().warm, 300)
        loops(client, "loops")
        star = client.create_graph("star", np.arange(LEAVES), np.zeros(LEAVES, int))
        star.sample([0], [1], strategy="labor")
        yield client


def is_idle(client):
    return servers.is_idle(psutil.Process(client.status().pid))


HEAVY = {
    "many launches": lambda c: c.graph("loops").top_neighbors(**ENDLESS),
    "one long launch": lambda c: c.servers.call(
        "/v1/graphs/star/sample",
        {
            "seeds": np.zeros(100_000, int),
            "num_neighbors": [1],
            "strategy": "labor",
            "batch_size": 1,
        },
    ),
}


@pytest.mark.parametrize("kind", HEAVY)
def test_a_timeout_stops_the_work_and_it_is_not_sent_again(client, kind):
    before = metric(client.url, "dropped_total")
    with pytest.raises(graphtap.DeadlineExceeded, match="took too long"):
        HEAVY[kind](graphtap.connect(client.url, timeout=1))
    eventually(lambda: is_idle(client))
    assert metric(client.url, "dropped_total") == before + 1


def test_short_requests_are_answered_and_a_hang_up_stops_running_and_waiting_work(client):
    before, heavy = (
        metric(client.url, "dropped_total"),
        [begin(client.url, PATH, ENDLESS) for _ in range(8)],
    )
    eventually(lambda: metric(client.url, "queued_requests") == 8)
    graph = graphtap.connect(client.url, timeout=30).graph("loops")
    assert all(graph.sample([0], [1]).batch_size for _ in range(20))
    assert not is_idle(client)
    for connection in heavy:
        connection.close()
    eventually(lambda: is_idle(client))
    assert (metric(client.url, "dropped_total"), metric(client.url, "queued_requests")) == (
        before + 8,
        0,
    )


@pytest.mark.parametrize("given", ["0", "-1", "nan", "soon"])
def test_a_timeout_that_is_none_is_refused(client, given):
    reply = httpx.post(
        client.url + PATH, json={}, headers={"graphtap-timeout": given}, trust_env=False
    )
    assert "Graphtap-Timeout must be" in reply.json()["message"]


@pytest.mark.slow
def test_sigterm_ends_long_work_with_an_error_that_is_retried():
    with serving() as (server, url):
        loops(graphtap.connect(url), "loops")
        waiting, stalled = begin(url, PATH, ENDLESS), begin(url, PATH, ENDLESS, held_back=1)
        eventually(lambda: metric(url, "queued_requests") == 2)
        server.send_signal(signal.SIGTERM)
        assert all(b" 503 " in connection.recv(99) for connection in (waiting, stalled))
        assert server.wait(20) == 0
        assert "Traceback" not in server.stderr.read()


def test_the_wait_for_a_reply_buffer_can_be_stopped():
    class Gone(stopping.Watch):
        def check(self):
            raise stopping.Stopped

    pool = ReplyPool(1 << 20, 60, lambda _: None)
    loan = pool.borrow(1 << 20)
    with stopping.heeding(Gone()), pytest.raises(stopping.Stopped):
        pool.borrow(1 << 20)
    del loan
    assert len(pool.borrow(1 << 20).frame) == 1 << 20


@pytest.mark.slow
def test_a_csv_body_arrives_beside_other_graphs_changes(client):
    def body():
        yield b"src,dst,what\n"
        yield "".join(f'n{i},n{i + 1},5" disk\n' for i in range(300_000)).encode()
        other.with_node_data({"y": [1]}, timeout=20)  # It would wait for the body's end.

    headers, other = {"content-type": "text/csv"}, client.create_graph("other", [0], [0])
    put = partial(httpx.put, content=body(), headers=headers, timeout=120, trust_env=False)
    with ThreadPoolExecutor() as threads:
        upload, busy = (
            threads.submit(put, f"{client.url}/v1/graphs/csv"),
            client.create_graph("busy", [0], [0]),
        )
        while not upload.done():
            busy = busy.with_node_data({"x": [time.time()]})
    assert upload.result().json()["num_edges"] == 300_000

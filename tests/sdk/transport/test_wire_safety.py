"""One test for each rule that keeps a reply's memory from being reused too soon, or for ever."""

import json
import logging
import multiprocessing
import os
import resource
import socket
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from graphtap.protocol import frames
from graphtap.protocol.wire import FRAME, LEASE, RELEASE_HEADER
from graphtap.transport import buffers
from support import servers
from support.graphs import create
from support.servers import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shared memory needs Linux")
MB = 1 << 20
X = np.arange(64, dtype=np.int32).repeat(1024).reshape(64, 1024)  # Row i is 4 KB of i.


def serve(**settings):
    with servers.start(**settings) as client:
        yield create(client, [], [], node_data={"x": X})


@pytest.fixture(scope="module")
def roomy():
    yield from serve()


@pytest.fixture(scope="module")
def tight():
    yield from serve(reply_pool_bytes="64MiB", lease_seconds=1.5, stall_seconds=2)


def reconnect(graph, **options):
    return graphtap.connect(graph.client.url, **options).graph(graph.name)


@pytest.fixture
def graph(roomy):
    graph = reconnect(roomy)
    with graph.client:
        yield graph


def rows_of(graph, value, megabytes=4):
    return graph.take("x", np.full(256 * megabytes, value))


def churn(graph, times=10):
    for value in range(50, 50 + times):
        assert (rows_of(graph, value) == value).all()


def pool(graph):
    return graph.client.status().reply_pool


def mapped():
    return Path("/proc/self/maps").read_text().count("/memfd:graphtap-")


def post(graph, value, accept, **headers):
    url = f"{graph.client.url}/v1/graphs/{graph.name}/take"
    body = {"name": "x", "ids": [value] * 1024}
    return httpx.post(url, json=body, headers={"accept": accept, **headers}, trust_env=False)


def test_large_replies_are_shared_and_small_ones_are_not(graph):
    graph.take("x", [1])
    assert graph.client.replies == {"socket": 1}
    churn(graph, 5)
    assert graph.client.replies == {"socket": 1, "shared_memory": 5}


def test_released_buffers_are_reused(graph):
    churn(graph, 3)
    held = pool(graph).held_bytes
    churn(graph)
    assert pool(graph).held_bytes == held


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a[5:7].T[1:], memoryview, np.from_dlpack, lambda a: a.view("u4")[0]],
)
def test_any_view_keeps_its_reply_valid(graph, view, shared_memory):
    graph = reconnect(graph, shared_memory=shared_memory)
    kept = view(rows_of(graph, 1))
    churn(graph)
    graph.client.close()
    assert (np.asarray(kept) == 1).all()


def test_a_batch_can_be_written_to(graph):
    rows = rows_of(graph, 1)
    rows += 1
    assert (rows == 2).all()
    assert (rows_of(graph, 1) == 1).all()


def test_small_arrays_do_not_pin_their_reply(graph):
    leased = pool(graph).leased_bytes
    batch = graph.sample([3] * 1024, [], disjoint=True, node_data=["x"])
    assert pool(graph).leased_bytes > leased
    kept = batch.n_id[:10]
    del batch
    eventually(lambda: pool(graph).leased_bytes <= leased)  # With no further large request.
    assert kept.tolist() == [3] * 10


def test_only_the_owner_can_open_a_buffer_and_nobody_can_shrink_it(graph):
    lease = post(graph, 1, f"{LEASE}, {FRAME}").json()
    path = Path(f"/proc/{lease['pid']}/fd/{lease['fd']}")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.stat().st_blocks * 512 >= lease["size"]
    with pytest.raises(PermissionError):
        os.truncate(path, 0)


def test_a_repeated_release_does_not_free_the_next_lease(graph):
    first = post(graph, 1, f"{LEASE}, {FRAME}").json()
    second = post(graph, 2, f"{LEASE}, {FRAME}", **{RELEASE_HEADER: first["id"]}).json()
    third = post(graph, 3, f"{LEASE}, {FRAME}", **{RELEASE_HEADER: f"{first['id']},junk"}).json()
    assert first["buffer"] == second["buffer"] != third["buffer"]


def test_a_file_that_is_not_the_buffer_is_never_mapped(graph, monkeypatch, caplog):
    # As a server on another host would look: its process id and descriptor mean something else.
    original = buffers._map
    monkeypatch.setattr(
        buffers, "_map", lambda lease: original(lease._replace(pid=os.getpid(), fd=1))
    )
    with caplog.at_level(logging.WARNING, "graphtap"):
        churn(graph, 3)
    assert graph.client.replies == {"socket": 3, "fallback": 3}
    assert len(caplog.records) == 1
    assert "shared memory cannot be opened" in caplog.text


@pytest.mark.parametrize("dropped_in", ["parent", "child"])
def test_a_batch_survives_a_fork_on_both_sides(graph, dropped_in):
    kept = [rows_of(graph, 1)]
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2, timeout=30)

    def side(name):
        if name == dropped_in:
            kept.clear()
        churn(graph)
        barrier.wait()
        churn(graph)
        barrier.wait()
        assert all((rows == 1).all() for rows in kept)

    child = context.Process(target=side, args=["child"])
    child.start()
    side("parent")
    child.join()
    assert child.exitcode == 0


def test_a_client_caps_its_mappings(graph):
    before = psutil.Process().num_fds()
    kept = [rows_of(graph, i % 64, 1) for i in range(buffers.MAX_MAPPINGS + 20)]
    assert graph.client.replies["shared_memory"] == buffers.MAX_MAPPINGS
    assert psutil.Process().num_fds() <= before + buffers.MAX_MAPPINGS + 2
    assert all((rows == i % 64).all() for i, rows in enumerate(kept))


def test_a_client_caps_its_mapped_bytes(graph, monkeypatch):
    monkeypatch.setattr(buffers, "MAX_MAPPED_BYTES", 40 * MB)
    kept = [rows_of(graph, i, 16) for i in range(5)]
    assert graph.client.replies["shared_memory"] <= 3 < len(kept)


@pytest.mark.slow
def test_a_silent_client_keeps_its_batch_and_the_server_lets_go(tight):
    with (graph := reconnect(tight)).client:
        kept = rows_of(graph, 1)
        eventually(lambda: pool(graph).held_bytes == 0)
        churn(graph)
        assert (kept == 1).all()
        before = mapped()
        del kept
        eventually(lambda: mapped() <= before - 2)


def test_a_full_pool_falls_back_to_the_socket(tight):
    with (graph := reconnect(tight)).client:
        refused = pool(graph).refused_leases
        kept = [rows_of(graph, i, 8) for i in range(8)]
        assert 0 < graph.client.replies["fallback"] == pool(graph).refused_leases - refused
        assert pool(graph).held_bytes <= 64 * MB
        assert all((rows == i).all() for i, rows in enumerate(kept))
        with pytest.raises(graphtap.TooLarge, match="reply_pool_bytes"):
            rows_of(graph, 1, 65)


def test_a_thousand_batches_through_64_megabytes(tight):
    eventually(lambda: pool(tight).leased_bytes == 0)
    server, graphs = psutil.Process(tight.client.status().pid), [reconnect(tight), reconnect(tight)]

    def work(graph):
        for i in range(500):
            assert (rows_of(graph, i % 64)[::100, -1] == i % 64).all()
        assert pool(graph).held_bytes <= 64 * MB
        assert server.num_fds() < 80
        return graph.client.replies["shared_memory"]

    with ThreadPoolExecutor(2) as workers:
        assert min(workers.map(work, graphs)) > 250


def test_many_clients_share_one_pool(tight):
    eventually(lambda: pool(tight).leased_bytes == 0)
    for value in range(64):
        with (graph := reconnect(tight)).client:
            assert (rows_of(graph, value) == value).all()
        assert graph.client.replies == {"shared_memory": 1}


def test_memory_that_cannot_be_reserved_is_never_written():
    with servers.start() as client:
        graph = create(client, [], [], node_data={"x": X})
        resource.prlimit(client.status().pid, resource.RLIMIT_FSIZE, (MB, MB))
        churn(graph, 2)
        assert client.replies["fallback"] == 2


def slow_reader(graph, value, megabytes):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.connect(("127.0.0.1", httpx.URL(graph.client.url).port))
    body = json.dumps({"name": "x", "ids": [value] * 256 * megabytes})
    connection.sendall(
        f"POST /v1/graphs/{graph.name}/take HTTP/1.1\r\nhost: localhost\r\naccept: {FRAME}\r\n"
        f"connection: close\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n"
        f"\r\n{body}".encode()
    )
    connection.recv(1, socket.MSG_PEEK)
    return connection


@pytest.mark.parametrize("megabytes", [3, 4, 7, 16])
def test_a_socket_reply_is_not_reused_while_it_is_being_sent(graph, megabytes):
    with slow_reader(graph, 1, megabytes) as connection:
        time.sleep(0.1)
        others = [rows_of(graph, 2, megabytes) for _ in range(8)]
        reply = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert (frames.decode(np.frombuffer(reply, np.uint8))["values"] == 1).all()
    assert all((rows == 2).all() for rows in others)


@pytest.mark.slow
def test_stalled_readers_are_cut_off_and_free_their_buffers(tight):
    stalled = [slow_reader(tight, 1, 18) for _ in range(3)]
    assert (rows_of(tight, 2, 30) == 2).all()
    eventually(lambda: pool(tight).held_bytes == 0)
    for connection in stalled:
        connection.close()


def test_a_kill_leaves_no_files_and_batches_stay_valid():
    before = set(Path("/dev/shm").iterdir())
    with servers.start() as client:
        kept = rows_of(create(client, [], [], node_data={"x": X}), 1)
        assert client.replies["shared_memory"] == 1
        psutil.Process(client.status().pid).kill()
    assert (kept == 1).all()
    assert set(Path("/dev/shm").iterdir()) <= before

"""A call's own `timeout`, on both kinds of client. Without it, each of these would wait minutes."""

import asyncio
import re
import socket
from contextlib import contextmanager

import numpy as np
import pytest

import graphtap
from benchmarks.metrics import metric
from graphtap.transport import event_loop
from support import servers
from support.graphs import ENDLESS, create, loops
from support.servers import eventually, free_port, fresh_name


@contextmanager
def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as hung:
        yield hung, f"127.0.0.1:{hung.getsockname()[1]}"


def moved(graph, connect, url):
    """The same graph, as if it had been looked up at `url`."""
    own = connect(graph.client.url).graph(graph.name)
    client = getattr(own.client, "_target", own.client)
    client.urls, client._servers = [f"http://{url}"], None
    return own


def test_the_server_stops_the_work_and_the_client_goes_on(cpu, connect):
    graph, before = (
        connect(cpu.url).graph(loops(cpu, fresh_name()).name),
        metric(cpu.url, "dropped_total"),
    )
    with pytest.raises(graphtap.DeadlineExceeded, match="took too long"):
        graph.top_neighbors(**ENDLESS, timeout=0.5)
    eventually(lambda: metric(cpu.url, "dropped_total") == before + 1)
    assert graph.sample([0], [0], timeout=60).n_id.tolist() == [0]


def test_the_server_is_told_the_time_that_is_left(cpu, connect):
    with silent_server() as (hung, url):
        with pytest.raises(graphtap.DeadlineExceeded, match="had not answered"):
            moved(create(cpu, [0], [0]), connect, url).sample([0], [1], timeout=0.5)
        with hung.accept()[0] as accepted:
            assert 0 < float(re.search(rb"graphtap-timeout: (\S+)", accepted.recv(999))[1]) < 0.5


def test_it_may_be_longer_than_the_clients(cpu, connect):
    graph = connect(cpu.url, timeout=0.3).graph(loops(cpu, fresh_name()).name)
    with pytest.raises(graphtap.DeadlineExceeded, match=r"timeout of 1\."):
        graph.top_neighbors(**ENDLESS, timeout=1.5)


def test_an_endless_one_also_replaces_the_clients(connect):
    with silent_server() as (hung, url):
        with pytest.raises(graphtap.Unavailable):
            connect(url, timeout=0.1, retry_seconds=0).graphs(timeout=float("inf"))
        with hung.accept()[0] as accepted:
            assert float(re.search(rb"graphtap-timeout: (\S+)", accepted.recv(999))[1]) > 86400


def test_retries_count(connect):
    client = connect(f"127.0.0.1:{free_port()}", retry_seconds=1000)
    with pytest.raises(graphtap.DeadlineExceeded, match=r"timeout of 0\.3 s"):
        client.graph("g", timeout=0.3)


def test_a_change_says_that_it_is_in_doubt(cpu, connect):
    with silent_server() as (_, url):
        graph = moved(create(cpu, [0], [0]), connect, url)
        with pytest.raises(graphtap.DeadlineExceeded, match="may still be made"):
            graph.add_edges([0], [0], timeout=0.3)
        with pytest.raises(graphtap.DeadlineExceeded):  # More than the socket's buffers take.
            graph.with_node_data({"x": np.ones((1, 10**7))}, timeout=0.3)


def test_a_loader_keeps_it_for_each_request(cpu, connect):
    with silent_server() as (_, url), pytest.raises(graphtap.DeadlineExceeded):
        list(moved(create(cpu, [0], [0]), connect, url).loader([0], [1], timeout=0.3))


def test_a_replica_that_was_late_goes_last(cpu, connect):
    graph = create(cpu, [0], [0])
    with silent_server() as (_, url):
        client = connect([url, cpu.url])
        with pytest.raises(graphtap.DeadlineExceeded):
            client.graph(graph.name, timeout=1)
        own = client.graph(graph.name, timeout=5)
        assert [own.degrees(timeout=5).item() for _ in range(4)] == [1] * 4


def test_a_replica_with_slow_work_is_not_taken_for_gone(cpu):
    """Or a change would go to the other alone, though they have folders of their own."""
    with servers.start() as other, graphtap.connect([cpu.url, other.url]) as client:
        graph = loops(client, fresh_name())
        with pytest.raises(graphtap.DeadlineExceeded):
            graph.top_neighbors(**ENDLESS, timeout=0.2)
        with pytest.raises(graphtap.InvalidRequest, match="share a data folder"):
            graph.add_edges([0], [0])


def test_waiting_for_a_connection_counts(monkeypatch):
    async def queue_up(client):
        first = asyncio.create_task(client.graphs())
        await asyncio.sleep(0)
        with pytest.raises(graphtap.DeadlineExceeded, match="waiting behind"):
            await client.graphs(timeout=0.1)
        first.cancel()

    monkeypatch.setattr(event_loop, "MAX_REQUESTS", 1)
    with silent_server() as (_, url):
        asyncio.run(queue_up(graphtap.connect_async(url)))


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1"])
def test_a_timeout_must_be_a_positive_number(cpu, connect, timeout):
    with pytest.raises(graphtap.InvalidRequest, match="timeout must be above 0"):
        connect(cpu.url).status(timeout=timeout)

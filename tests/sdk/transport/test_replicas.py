"""Several servers, through the SDK's own list and through a real nginx."""

import logging
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from benchmarks.metrics import metric
from support import servers
from support.graphs import create, skewed_edges
from support.oracle import assert_same

EDGES = skewed_edges(2000, 20_000)
DATA = {"node_data": {"x": np.random.default_rng(0).random((2000, 512), np.float32)}}
OPTIONS = {"batch_size": 50, "random_seed": 0, "shuffle": True, "node_data": ["x"]}


@pytest.fixture
def pair(tmp_path):
    """Starts two servers, on one folder or on two."""
    with ExitStack() as stack:
        yield lambda shared: [
            stack.enter_context(servers.start(data_dir=tmp_path / str(shared or i)))
            for i in range(2)
        ]


def served(replica, route="sample"):
    return metric(replica.url, "requests_total", route=f"/v1/graphs/{{name}}/{route}", status="200")


def check_an_epoch_with_a_kill(cpu, client, replicas):
    loaders = [
        create(each, *EDGES, **DATA)
        .view(exclude_edges=range(999))
        .loader(None, [5, 5], prefetch=0, **OPTIONS)
        for each in (cpu, client)
    ]
    for number, (one, other) in enumerate(zip(*loaders, strict=True)):
        assert_same(one, other)
        if number == 20:  # With the row cache a batch is two requests, which a balancer alternates.
            assert min(served(each) + served(each, "take") for each in replicas) >= 5
            psutil.Process(replicas[0].status().pid).kill()
    for loader in loaders:
        loader.prefetch = 4
    for one, other in zip(*loaders, strict=True):
        assert_same(one, other)


@pytest.mark.parametrize("shared", [True, False])
def test_requests_are_spread_and_killing_a_replica_changes_no_batch(cpu, pair, shared, caplog):
    replicas = pair(shared)
    client = graphtap.connect([each.url for each in replicas])

    graph = client.create_graph("g", *EDGES).with_node_data({"y": np.arange(2000)})
    assert {each.graph("g").version for each in replicas} == {graph.version}
    assert sum(served(each, "with_node_data") for each in replicas) == (1 if shared else 2)
    if not shared:
        replicas[0].delete_graph("g")
        assert [graph.take("y", [i]).item() for i in range(4)] == [0, 1, 2, 3]
        client.create_graph("g", *EDGES, node_data={"y": np.arange(2000)}, if_exists="reuse")
        assert replicas[0].graph("g").version == graph.version
        replicas[0].create_graph("g", [0], [0])
        for call in (lambda: client.graph("g"), lambda: graph.with_node_data({"y": np.ones(2000)})):
            with pytest.raises(graphtap.GraphtapError, match="different versions"):
                call()
        assert replicas[1].graph("g").version == graph.version
    client.delete_graph("g")
    assert client.graphs() == []

    client = graphtap.connect(client.url)  # The first would avoid a replica that had failed.
    check_an_epoch_with_a_kill(cpu, client, replicas)
    assert set(client.replies) <= {"socket", "shared_memory"}
    with caplog.at_level(logging.WARNING, "graphtap"):
        assert client.create_graph("g", [1], [0]).sample([0], [1]).n_id.tolist() == [0, 1]
    assert replicas[0].url in caplog.text


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_a_stock_load_balancer(cpu, pair, tmp_path):
    replicas = pair(True)
    with servers.behind_nginx(tmp_path, [each.url for each in replicas]) as port:
        url = f"http://127.0.0.1:{port}/v1/graphs/new"
        for count in range(1, 6):  # Each request goes to the other server.
            edges = {"src": [0] * count, "dst": [0] * count}
            version = httpx.put(url, json=edges, trust_env=False).json()["version"]
            reply = httpx.post(f"{url}/degrees", json={"version": version}, trust_env=False)
            assert reply.json() == {"values": [count]}
        client = graphtap.connect(f"127.0.0.1:{port}")
        check_an_epoch_with_a_kill(cpu, client, replicas)
        assert client.replies["shared_memory"] <= 3  # Releases would go astray.


def test_urls_may_be_joined_by_commas(monkeypatch):
    monkeypatch.setenv("GRAPHTAP_URL", "127.0.0.1:1, https://localhost:2/")
    assert graphtap.connect().urls == ["http://127.0.0.1:1", "https://localhost:2"]
    for urls in ([], "127.0.0.1:1,"):
        with pytest.raises(graphtap.InvalidRequest, match="URL"):
            graphtap.connect(urls)


def test_a_hung_replica_is_left_alone_and_hides_no_error(cpu):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        urls = [f"127.0.0.1:{hung.getsockname()[1]}", cpu.url]
        client, name = (
            graphtap.connect(urls, timeout=1, retry_seconds=0),
            create(cpu, [0], [0]).name,
        )
        for _ in range(20):
            graph = client.graph(name)
            assert graph.degrees().tolist() == [1]
        hung.setblocking(False)
        hung.accept()[0].close()
        with pytest.raises(BlockingIOError):  # It was tried once.
            hung.accept()
    cpu.delete_graph(name)
    with pytest.raises(graphtap.Unavailable, match="There is no graph"):
        graph.degrees()


def test_reads_go_on_while_other_graphs_are_deleted():
    def read():
        while not done.is_set():
            assert client.graph(name).num_edges == 1

    with servers.start() as client, ThreadPoolExecutor() as threads:
        name, done = create(client, [0], [0]).name, threading.Event()
        readers = [threads.submit(read) for _ in range(3)]
        try:
            for _ in range(40):
                client.delete_graph(create(client, [0], [0]).name)
        finally:
            done.set()
    for reader in readers:
        reader.result()

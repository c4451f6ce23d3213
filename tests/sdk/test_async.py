"""The async client: its calls, its loaders, and many tasks at once."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from benchmarks.metrics import metric
from graphtap.epochs import Schedule
from graphtap.ingest import load, uploads
from graphtap.transport.event_loop import MAX_REQUESTS
from support import servers
from support.graphs import ENDLESS, create, loops, skewed_edges
from support.oracle import assert_same
from support.servers import eventually, fresh_name

X = np.random.default_rng(0).random((3000, 1000), np.float32)


def run(url, work, **options):
    async def main():
        async with graphtap.connect_async(url, **options) as client:
            return await work(client)

    return asyncio.run(main(), debug=True)


@pytest.fixture(scope="module")
def graph(server):
    return create(server("cpu"), *skewed_edges(200, 5000))


def test_a_graphs_life(cpu, tmp_path):
    name, table = fresh_name(), pd.DataFrame({"src": ["b", "c"], "dst": ["a", "a"], "t": [1, 2]})

    async def live_it(client):
        first = await client.load_graph(name, table, verbose=True)
        live = await client.graph(name, follow=True)
        async with live.changes() as change:
            change.add_nodes(keys=["d"])
            change.add_edges(["d"], ["a"], by_key=True, edge_data={"t": [3]})
        await client.append(name, table[:1])
        batch = await live.sample(keys=["a"], num_neighbors=[-1], return_keys=True)
        assert (batch.keys.tolist(), batch.num_sampled_edges) == (["a", "b", "c", "d"], [4])
        assert await live.remove_edges([3]) is live
        assert (await live.degrees()).tolist() == [3, 0, 0, 0]
        assert (first.num_edges, change.graph.num_edges, live.num_edges) == (2, 3, 3)
        await (await change.graph.view(exclude_edges=[0])).export(tmp_path / "out")
        assert (await client.ops.broadcast([7], [2])).tolist() == [7, 7]
        with pytest.warns(UserWarning, match="lacks the columns") as warned:
            await client.create_graph(name, [0], [0])
        assert warned[0].filename == __file__
        await client.delete_graph(name)
        with pytest.raises(graphtap.NotFound):
            await client.graph(name)

    run(cpu.url, live_it)
    assert cpu.load_graph(fresh_name(), tmp_path / "out").take("t", on="edges").tolist() == [2, 3]


def test_the_wrong_kind_of_block_is_refused(graph):
    async def mix_up(client):
        with (
            pytest.raises(TypeError, match="async with"),
            (await client.graph(graph.name)).changes(),
        ):
            pass
        with pytest.raises(TypeError, match="connect_async"):
            async with graph.changes():
                pass

    run(graph.client.url, mix_up)


@given(
    seeds=st.lists(st.integers(0, 199), max_size=30),
    batch_size=st.integers(1, 8),
    prefetch=st.integers(0, 3),
    follow=st.booleans(),
)
def test_loaders_give_the_sync_clients_epochs(graph, seeds, batch_size, prefetch, follow):
    options = {"batch_size": batch_size, "shuffle": True, "random_seed": 1}

    async def load(client):
        own = await client.graph(graph.name, follow=follow)
        loader = await own.loader(seeds, [2, 2], prefetch=prefetch, **options)
        first = [batch async for batch in own.loader(seeds, [2, 2], **options)]
        loader.set_epoch(1)
        return first + [batch async for batch in loader]

    loader = graph.loader(seeds, [2, 2], **options)
    for expected, got in zip([*loader, *loader], run(graph.client.url, load), strict=True):
        assert_same(expected, got)


def test_a_loader_that_is_left_stops_its_tasks_and_can_be_resumed(graph):
    options = {"batch_size": 10, "random_seed": 0, "shuffle": True}

    async def leave(client):
        own = await client.graph(graph.name)
        batches = aiter(loader := await own.loader(None, [2], **options))
        await anext(batches)
        await batches.aclose()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        await (resumed := await own.loader(None, [2], **options)).load_state_dict(
            loader.state_dict()
        )
        return [batch async for batch in resumed]

    expected = list(graph.loader(None, [2], **options))[1:]
    for pair in zip(expected, run(graph.client.url, leave), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("route", ["shared_memory", "socket"])
def test_large_arrays_go_both_ways(cpu, route):
    async def round_trip(client):
        graph = await client.create_graph(fresh_name(), [], [], node_data={"x": X})
        parts = await asyncio.gather(
            *(graph.take("x", ids) for ids in np.arange(3000).reshape(6, -1))
        )
        return np.concatenate(parts), client.replies[route]

    rows, count = run(cpu.url, round_trip, shared_memory=route == "shared_memory")
    assert np.array_equal(rows, X)
    assert count == 6


def test_many_tasks_get_their_own_replies_while_others_are_cancelled(graph):
    port = httpx.URL(graph.client.url).port

    def open_connections():
        return sum(
            (c.raddr and c.raddr.port == port) or 0 for c in psutil.Process().net_connections()
        )

    async def crowd(client):
        own = await client.graph(graph.name)
        tasks = [asyncio.create_task(own.sample([i % 200], [3])) for i in range(900)]
        for task in tasks[::3]:
            task.cancel()
            await asyncio.sleep(0)
        found = await asyncio.gather(*tasks, return_exceptions=True)
        assert open_connections() <= before + MAX_REQUESTS
        assert any(task.cancelled() for task in tasks)
        kept = [i for i, task in enumerate(tasks) if not task.cancelled()]
        assert len(kept) >= 600
        assert [found[i].n_id[0] for i in kept] == [i % 200 for i in kept]

    before = open_connections()
    run(graph.client.url, crowd)
    assert open_connections() <= before


def test_the_server_sees_a_cancelled_task_go():
    async def cancel(client):
        graph = await client.graph("loops")
        task = asyncio.create_task(graph.top_neighbors(**ENDLESS))
        await asyncio.to_thread(eventually, lambda: metric(client.url, "queued_requests") == 1)
        task.cancel()
        await asyncio.to_thread(eventually, lambda: metric(client.url, "dropped_total") == 1)
        assert (await graph.sample([0], [0])).n_id.tolist() == [0]

    with servers.start() as direct:
        loops(direct, "loops")
        run(direct.url, cancel)


def test_the_loop_runs_on_while_a_server_is_silent_or_an_upload_is_read(cpu):
    async def wait(client):
        asking = asyncio.create_task(client.graphs())
        connection, _ = await asyncio.get_running_loop().sock_accept(hung)
        with connection:
            assert b"GET /v1/graphs" in await asyncio.get_running_loop().sock_recv(connection, 99)
            assert not asking.done()
            asking.cancel()

    with socket.create_server(("127.0.0.1", 0)) as hung:
        hung.setblocking(False)
        run(f"127.0.0.1:{hung.getsockname()[1]}", wait)
    threads = set()
    options = {"node_data": {"x": X}, "on_progress": lambda *_: threads.add(threading.get_ident())}
    run(cpu.url, lambda client: client.create_graph(fresh_name(), [], [], **options))
    assert threads
    assert threading.get_ident() not in threads


@pytest.mark.parametrize(("owner", "name"), [(uploads, "as_columns"), (Schedule, "plan")])
def test_work_that_grows_with_the_graph_is_off_the_loop(cpu, monkeypatch, owner, name):
    async def work(client):
        own = await (await client.graph(graph.name)).with_node_data({"kind": ["a"]})
        return [batch async for batch in own.loader(None, [1], shuffle=True)]

    def noting(*args):
        threads.add(threading.get_ident())
        return real(*args)

    graph, threads, real = create(cpu, [0], [0]), set(), getattr(owner, name)
    monkeypatch.setattr(owner, name, noting)
    run(cpu.url, work)
    assert threads
    assert threading.get_ident() not in threads


def test_a_load_that_is_cancelled_while_it_reads_removes_its_files(cpu, monkeypatch):
    @contextmanager
    def reading(*_):
        begun.set()
        cancelled.wait(60)
        yield
        removed.set()

    async def cancel(client):
        task = asyncio.create_task(client.load_graph("g", "edges.csv"))
        await asyncio.to_thread(begun.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    begun, cancelled, removed = (threading.Event() for _ in range(3))
    monkeypatch.setattr(load, "reading", reading)
    run(cpu.url, cancel)
    assert removed.is_set()


def test_the_first_tasks_read_the_certificates_once(monkeypatch):
    async def crowd(client):
        await asyncio.gather(*(client.graphs() for _ in range(9)), return_exceptions=True)

    made, real = [], httpx.create_ssl_context
    monkeypatch.setattr(httpx, "create_ssl_context", lambda: made.append(1) or real())
    run(f"https://127.0.0.1:{servers.free_port()}", crowd, retry_seconds=0)
    assert made == [1]


def test_one_client_serves_one_loop_after_another(graph):
    client = graphtap.connect_async(graph.client.url)
    assert [asyncio.run(client.graph(graph.name)).version for _ in range(2)] == [graph.version] * 2


def test_tokens_and_a_replica_that_dies(tmp_path):
    async def go_on(client):
        graph = await client.create_graph("g", [1], [0])
        for number in range(8):
            assert (await graph.sample([0], [1])).n_id.tolist() == [0, 1]
            if number == 3:
                psutil.Process(one.status().pid).kill()

    settings = {"data_dir": tmp_path, "token": "t"}
    with servers.start(**settings) as one, servers.start(**settings) as other:
        run([one.url, other.url], go_on, token="t")
        with pytest.raises(graphtap.Unauthorized):
            run(other.url, lambda client: client.graphs())

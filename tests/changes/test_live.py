"""Many writers, readers and replicas at once; restarts; and what stays on disk."""

import hashlib
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphtap
from support import servers
from support.effort import slow_but
from support.servers import eventually, fresh_name, stored_bytes


def add_spoke(graph, number):
    """A node, its row and two edges, which a reader must find together or not at all."""
    with graph.changes() as change:
        change.add_nodes(keys=[number], node_data={"x": [number]})
        change.add_edges([number], [0], by_key=True, edge_data={"t": [number]})
        change.add_edges([0], [number], by_key=True, edge_data={"t": [number]})
    return change.graph


def hub(client, name="g"):
    columns = {"node_data": {"x": [0]}, "edge_data": {"t": np.zeros(0, int)}}
    return client.create_graph(name, [], [], keys=[0], **columns)


def spokes(graph):
    batch = graph.sample([0], [-1, -1], node_data=["x"], edge_data=["t"])
    found = batch.node_data["x"][1:].tolist()
    assert batch.edge_data["t"].tolist() == 2 * found
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", slow_but([{}, {"memory_bytes": 1}], {}), ids=["memory", "mapped"]
)
def test_writers_and_followers_on_two_replicas(tmp_path, settings):
    settings |= {"data_dir": tmp_path, "checkpoint_seconds": 0.05}
    with servers.start(**settings) as one, servers.start(**settings) as other:
        client = graphtap.connect([one.url, other.url])
        first = hub(client)

        def write(numbers):
            live = client.graph("g", follow=True)
            for number in numbers:
                assert number in spokes(add_spoke(first, number))
                assert number in spokes(live)

        def read():
            live, seen = graphtap.connect([other.url, one.url]).graph("g", follow=True), []
            while not all(each.done() for each in writers):
                before, seen = seen, spokes(live)
                assert seen[: len(before)] == before

        with ThreadPoolExecutor(5) as threads:
            writers = [threads.submit(write, range(at, 121, 4)) for at in range(1, 5)]
            for each in [threads.submit(read), *writers]:
                each.result()
        assert sorted(spokes(one.graph("g"))) == list(range(1, 121))
        history = other.history("g")
        assert len(history) == 121
        assert len(list(tmp_path.glob("graphs/*/*/manifest.json"))) > 2
    with servers.start(**settings) as client:
        for count in (0, 1, 60, 120):
            assert len(spokes(client.graph("g", version=history[-1 - count].version))) == count


def test_replicas_on_separate_folders_refuse_changes():
    with servers.start() as one, servers.start() as other:
        graph = hub(graphtap.connect([one.url, other.url]))
        with pytest.raises(graphtap.InvalidRequest, match="share a data folder"):
            add_spoke(graph, 1)


def test_a_loader_stays_on_its_version_unless_it_follows(cpu):
    graph = add_spoke(hub(cpu, name := fresh_name()), 1)
    live = pickle.loads(pickle.dumps(cpu.graph(name, follow=True)))
    pinned, following, chosen = (
        graph.loader(None, [-1]),
        live.loader(None, [-1]),
        live.loader([0], [-1]),
    )
    epoch = iter(following)
    next(epoch)
    state = following.state_dict()
    for number in range(2, 200):
        newest = add_spoke(graph, number)
    assert {batch.version for batch in [*epoch, *pinned]} == {graph.version}
    assert [batch.version for batch in following] == [newest.version] * 200
    assert len(next(iter(chosen)).n_id) == live.num_nodes == 200

    (resumed := live.loader(None, [-1])).load_state_dict(state)
    assert [(batch.n_id[0], batch.version) for batch in resumed] == [(1, graph.version)]
    assert len(list(resumed)) == 200
    assert add_spoke(live, 200).num_nodes == live.remove_nodes([5]).num_nodes == 201
    assert len(list(following)) == 200


def test_a_retry_is_made_once_whatever_came_between(tmp_path):
    def attempt(client):
        with client.graph("g").changes(change_id="only once") as change:
            change.add_edges([0], [0], by_key=True, edge_data={"t": [1]})
        return change.graph

    with servers.start(data_dir=tmp_path, checkpoint_seconds=1e-6) as client:
        hub(client)
        with ThreadPoolExecutor(4) as threads:
            assert len({each.version for each in threads.map(attempt, [client] * 8)}) == 1
        add_spoke(client.graph("g"), 1)
        client.purge("g")
    with servers.start(data_dir=tmp_path) as client:
        assert attempt(client).num_edges == client.graph("g").num_edges == 3


@pytest.mark.slow
def test_a_stream_that_expires_levels_off_on_disk(tmp_path):
    settings = {"history_seconds": 0.2, "replaced_seconds": 0.2, "checkpoint_seconds": 0.02}
    with servers.start(data_dir=tmp_path, **settings) as client:
        graph, ends = (
            hub(client).add_nodes(keys=range(1, 100), node_data={"x": range(1, 100)}),
            np.arange(2000) % 100,
        )
        for step in range(150):
            graph = graph.add_edges(ends, ends[::-1], edge_data={"t": np.full(2000, step)})
            graph = graph.expire(before=step - 4, time_attr="t")
            if step == 70:
                graph.tag("kept")
        assert (graph.num_edges, graph.info.edges["node:edge:node"].count) == (10_000, 300_000)
        eventually(lambda: len(stored_bytes(tmp_path)) < 5 * graph.info.bytes < 1_000_000)
        assert client.graph("g", version="kept").edges()[[0, -1]].tolist() == [132_000, 141_999]
        assert [each.tags for each in client.history("g", limit=1)] == [[], ["kept"]]


def test_an_unfinished_change_is_dropped_and_a_damaged_log_is_not(tmp_path):
    with servers.start(data_dir=(whole := tmp_path / "whole")) as client:
        graph, sizes = hub(client), []
        for number in (1, 2, 3):
            add_spoke(graph, number)
            (log,) = whole.glob("graphs/*/*/log/*")
            sizes.append(log.stat().st_size)
    data, folder = log.read_bytes(), tmp_path / "data"
    torn = [data[: sizes[1] + 5], data[:-1], data[: sizes[1]] + bytes(900)]
    for number, content in enumerate([*torn, data[:100] + b"?" + data[101:]]):
        copied = shutil.copytree(log.parents[2], folder / "graphs" / f"g{number}")
        (copied / log.relative_to(log.parents[2])).write_bytes(content)
        copied.rename(
            copied.with_name(f"g{number}@{hashlib.sha256(f'g{number}'.encode()).hexdigest()[:8]}")
        )
    for more in ([], [4]):
        with servers.start(data_dir=folder) as client:
            assert "log of changes is damaged" in client.damaged_graphs()["g3"]
            for name in ("g0", "g1", "g2"):
                assert spokes(client.graph(name)) == [1, 2, *more]
                add_spoke(client.graph(name), 4 + len(more))


def test_lost_files_show_and_what_came_before_them_can_be_restored(tmp_path):
    names = "cut", "no-log", "no-history"
    with servers.start(data_dir=tmp_path) as client:
        versions = [hub(client, name).version for name in names][:1]
        for number in (1, 2, 3):
            versions += [add_spoke(client.graph(name), number).version for name in names][:1]
    cut, no_log, no_history = (next(tmp_path.glob(f"graphs/{name}@*/*/log/*")) for name in names)
    data = cut.read_bytes()
    cut.write_bytes(data[: len(data) * 6 // 10] + b"?" + data[len(data) * 6 // 10 + 1 :])
    no_log.unlink()
    history = (no_history.parents[2] / "history.json").rename(tmp_path / "history.json")
    with servers.start(data_dir=tmp_path) as client:
        assert client.damaged_graphs().keys() == set(names)
        assert [each.version for each in client.history("cut")] == versions[1::-1]
        assert spokes(client.restore("cut", versions[1])) == [1]
        assert spokes(client.restore("no-log", versions[0])) == []
        assert len(client.history("cut")) == 3
        history.rename(no_history.parents[2] / "history.json")
        eventually(lambda: not client.damaged_graphs())
        assert spokes(client.graph("no-history")) == [1, 2, 3]

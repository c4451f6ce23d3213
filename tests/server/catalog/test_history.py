"""Earlier versions: they stay on disk, open again on demand, and go when they should."""

import fcntl
import json
import shutil
import time
from datetime import UTC, datetime
from functools import partial

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from support import servers
from support.cli import run
from support.graphs import skewed_edges
from support.oracle import assert_same
from support.servers import eventually, fresh_name, stored_bytes

EDGES = skewed_edges(200, 2000)
MEGABYTE = 1 << 17  # Of float64.


def upload(client, name, value, size=1):
    return client.create_graph(name, [], [], node_data={"x": np.full((1, size), float(value))})


def value_of(graph):
    return graph.take("x")[0, 0]


def versions(client, name="g"):
    return [entry.version for entry in client.history(name)]


def test_tags_history_and_restore(client):
    name, began = fresh_name(), datetime.now(UTC)
    first = client.create_graph(name, *EDGES)
    first.tag("january")
    second = first.with_node_data({"h": np.arange(200)})
    with pytest.warns(UserWarning, match="lacks the columns h.*restore") as caught:
        third = client.create_graph(name, [1], [0])
    assert caught[0].filename == __file__
    client.create_graph(name, [1], [0])  # It changes nothing.

    assert client.graph(name, version="january").version == first.version
    assert client.restore(name, second.version).take("h", [7]).tolist() == [7]
    assert client.graph(name).info == second.info
    history = client.history(name)
    assert [(each.version, each.change, each.tags) for each in history] == [
        (second.version, f"restored {second.version}", []),
        (third.version, "loaded, without h", []),
        (second.version, "set h", []),
        (first.version, "loaded", ["january"]),
    ]
    assert began <= history[3].time < history[0].time <= datetime.now(UTC)
    assert third.num_edges == third.sample([0], [-1]).edge_index.shape[1] == 1
    with pytest.raises(graphtap.VersionGone, match="would undo"):
        third.with_node_data({"y": [1, 2]})
    client.untag(name, "january")
    with pytest.raises(graphtap.VersionGone, match="no version or tag 'january'"):
        client.graph(name, version="january")


def test_bad_tags_and_versions_are_refused_by_name(cpu):
    first = upload(cpu, name := fresh_name(), 1)
    second = upload(cpu, name, 2)
    first.tag("kept")
    first.tag("kept")
    for error, cause, call in [
        (graphtap.AlreadyExists, f"on version {first.version}", lambda: second.tag("kept")),
        (graphtap.InvalidRequest, "taken for a version", lambda: first.tag(second.version)),
        (graphtap.InvalidRequest, "tag: String should match", lambda: first.tag("../x")),
        (graphtap.NotFound, "Its tags: kept", lambda: cpu.untag(name, "other")),
        (graphtap.VersionGone, "no version or tag", lambda: cpu.restore(name, "../x")),
        (graphtap.NotFound, "no graph", lambda: cpu.history("nothing")),
        (graphtap.NotFound, "no graph", lambda: cpu.purge("nothing")),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert versions(cpu, name) == [second.version, first.version]


@pytest.mark.parametrize("pause", ["idle", "restart"])
def test_an_epoch_outlives_a_replacement(tmp_path, pause):
    options = {"batch_size": 25, "random_seed": 0, "prefetch": 0}
    with servers.start(data_dir=tmp_path, replaced_seconds=0.2, history_bytes=1 << 20) as client:
        graph = client.create_graph("g", *EDGES)
        expected, epoch = (
            list(graph.loader(None, [3], **options)),
            iter(graph.loader(None, [3], **options)),
        )
        found = [next(epoch)]
        client.create_graph("g", *EDGES[::-1])
        with servers.start(data_dir=tmp_path) as later:
            if pause == "restart":
                psutil.Process(client.status().pid).kill()
                client.urls, client._servers = later.urls, None
            time.sleep(0.6)
            for one, other in zip(expected, [*found, *epoch], strict=True):
                assert_same(one, other)
                assert other.version == graph.version


def test_earlier_versions_give_way_in_memory_and_still_serve():
    with servers.start(memory_bytes="50MiB") as client:
        graphs = []
        for value in range(8):
            graphs.append(upload(client, "g", value, 16 * MEGABYTE))
            assert graphs[-1].info.placement == "cpu"
            assert value_of(graphs[-1]) == value  # So it counts as in use.
        assert [value_of(graph) for graph in graphs] == list(range(8))


@pytest.mark.slow
def test_a_version_that_nobody_reads_leaves_memory_at_once():
    with servers.start() as client:
        eventually(lambda: client.status().warm, 300)
        server = psutil.Process(client.status().pid)
        before = server.memory_info().rss
        for value in range(8):
            upload(client, "g", value, 64 * MEGABYTE)
        assert server.memory_info().rss - before < 3 * 64 << 20


def test_old_versions_expire_but_not_tagged_ones_or_those_in_use():
    with servers.start(history_seconds=1, replaced_seconds=1) as client:
        old, tagged, read, current = (upload(client, "g", value) for value in range(4))
        tagged.tag("kept")

        def is_gone():
            assert value_of(read) == 2
            return old.version not in versions(client)

        eventually(is_gone)
        assert versions(client) == [current.version, read.version, tagged.version]
        with pytest.raises(graphtap.VersionGone, match=old.version):
            value_of(old)
        assert value_of(tagged) == 1


def test_the_budget_takes_the_oldest_first_and_counts_shared_arrays_once(tmp_path):
    with servers.start(data_dir=tmp_path, history_bytes="5MiB") as client:
        graphs = [upload(client, "g", 0, 8 * MEGABYTE)]
        graphs[0].tag("kept")
        for value in range(5):
            graphs.append(
                graphs[-1].with_node_data({"h": np.full((1, 2 * MEGABYTE), float(value))})
            )
        assert versions(client) == [graphs[i].version for i in (5, 4, 3, 0)]
        assert len(stored_bytes(tmp_path)) >> 20 == 8 + 3 * 2


@pytest.mark.parametrize("size", [1, MEGABYTE], ids=["small", "large"])
def test_purge_erases_from_every_file_and_every_replica(tmp_path, size):
    secret = np.full((2, size), 1234.5678)
    with (
        servers.start(data_dir=tmp_path) as one,
        servers.start(data_dir=tmp_path, memory_bytes=1) as two,
    ):
        tagged = one.create_graph("g", [1], [0], node_data={"x": [1, 2]})
        tagged.tag("kept")
        old = tagged.with_node_data({"secret": secret, "y": [3, 4]})
        elsewhere = two.graph("g")
        assert elsewhere.take("secret")[0, 0] == secret[0, 0]
        new = old.with_node_data({"secret": secret * 0})
        assert secret[0, 0].tobytes() in stored_bytes(tmp_path)
        one.purge("g")

        assert secret[0, 0].tobytes() not in stored_bytes(tmp_path)
        maps = psutil.Process(two.status().pid).memory_maps()
        assert not [each for each in maps if "segments" in each.path and "deleted" in each.path]
        for handle in (old, elsewhere):
            with pytest.raises(graphtap.VersionGone):
                handle.take("secret")
        assert versions(two) == [new.version, tagged.version]
        assert two.graph("g").take("y").tolist() == [3, 4]
        assert two.graph("g", version="kept").take("x").tolist() == [1, 2]


def test_a_deleted_graphs_files_stay_until_every_server_has_let_go(tmp_path):
    with servers.start(data_dir=tmp_path) as one, servers.start(data_dir=tmp_path) as two:
        upload(one, "g", 1).tag("kept")
        assert value_of(two.graph("g")) == 1
        paused = psutil.Process(two.status().pid)
        with (tmp_path / "lock").open() as lock:  # So that it is not stopped while it has this.
            fcntl.flock(lock, fcntl.LOCK_EX)
            paused.suspend()
        try:
            one.delete_graph("g")
            assert list(tmp_path.rglob("*.npy"))
        finally:
            paused.resume()
        eventually(lambda: not list(tmp_path.rglob("*.npy")))
        upload(one, "g", 2)
        assert [entry.tags for entry in two.history("g")] == [[]]


def test_replicas_on_their_own_folders_keep_one_history_and_say_where_they_differ():
    with servers.start() as one, servers.start() as two:
        both = graphtap.connect([one.url, two.url], retry_seconds=0)
        upload(both, "g", 1).tag("first")
        upload(both, "g", 2)
        both.restore("g", "first")
        assert [value_of(each.graph("g")) for each in (one, two)] == [1, 1]
        newest = upload(two, "g", 3)
        upload(one, "lonely", 0)
        for urls in ([one.url, two.url], [two.url, one.url]):
            with pytest.warns(UserWarning, match="disagree") as caught:
                assert graphtap.connect(urls).graphs()[0].version == newest.version
            assert "'lonely': 1 of 2 have it" in str(caught[1].message)
        two.close()
        with pytest.raises(graphtap.Unavailable):
            both.purge("g")


@pytest.mark.slow
def test_the_commands_and_who():
    with servers.start(token="secret") as client, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHTAP_TOKEN", "secret")
        patch.setenv("GRAPHTAP_URL", client.url)
        first, second = upload(client, "g", 1), upload(client, "g", 2)
        run("tag", "g", "one", "--version", first.version)
        assert first.version in run("restore", "g", "one")
        assert second.version in run("history", "g")
        run("purge", "g")
        run("untag", "g", "one")
        listed = json.loads(run("history", "g", "--json"))
        assert [(each["version"], each["who"], each["tags"]) for each in listed] == [
            (first.version, "admin", [])
        ] * 2


def test_a_damaged_graph_can_go_back_to_an_earlier_version(tmp_path):
    with servers.start(data_dir=tmp_path) as client:
        first = upload(client, "g", 1)
        before = set(tmp_path.rglob("*.npy"))
        upload(client, "g", 2)
    (segment,) = set(tmp_path.rglob("*.npy")) - before
    segment.unlink()
    with servers.start(data_dir=tmp_path) as client:
        for call in (client.graph, client.purge):
            with pytest.raises(graphtap.Damaged, match="missing or damaged"):
                call("g")
        assert versions(client)[1] == first.version
        assert value_of(client.restore("g", first.version)) == 1
        assert client.damaged_graphs() == {}


def test_a_delete_that_a_kill_interrupted_is_ended_by_its_retry(tmp_path):
    with servers.start(data_dir=tmp_path) as client:
        delete = partial(httpx.delete, f"{client.url}/v1/graphs/g?change_id=one", trust_env=False)
        upload(client, "g", 1)
        (folder,) = tmp_path.glob("graphs/*")
        copied = shutil.copytree(folder, tmp_path / "copy")
        assert delete().status_code == 204
        (receipt,) = tmp_path.glob("deleted/*")
        (copied / receipt.name).touch()
        copied.rename(folder)  # As if the last step had not been taken.
        assert value_of(client.graph("g")) == 1
        assert (delete().status_code, client.graphs()) == (204, [])

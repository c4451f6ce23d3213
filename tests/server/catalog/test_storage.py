import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest

import graphtap
from graphtap_server.catalog.files import Store
from support import servers
from support.graphs import skewed_edges
from support.oracle import assert_same
from support.servers import eventually


def kill(client):
    psutil.Process(client.status().pid).kill()


def files(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def create_samples(client):
    """The graphs of tests/stored/format-1. Between them they use every part of the format."""
    node_data = {
        "x": np.arange(8).reshape(4, 2).astype(ml_dtypes.bfloat16),
        "kind": ["b", None, "a", "b"],
    }
    members = {"member_offsets": [0, 2, 4], "member_data": {"y": [0.5, 1.5]}}
    client.create_graph(
        "plain",
        [0, 2, 3],
        [1, 3, 3],
        node_data=node_data,
        keys=["w", "x", "y", "é"],
        undirected=True,
        **members,
    )
    edges, data = {("a", "r", "b"): ([0, 1], [2, 2])}, {"r": {"w": np.float32([5, 6])}}
    client.create_graph(
        "typed", edges=edges, edge_data=data, keys={"a": [70, -1]}, add_reverse=True
    )


def check_samples(client):
    plain, typed = client.graph("plain"), client.graph("typed")
    batch = plain.members([1], node_data=["x", "kind"], member_data=["y"], return_e_id=True)
    assert (batch.edge_index.tolist(), batch.e_id.tolist()) == ([[1, 0, 1], [0, 1, 1]], [1, 1, 2])
    assert batch.node_data["x"].dtype == ml_dtypes.bfloat16
    assert (batch.node_data["x"].tolist(), batch.member_data["y"].tolist()) == (
        [[4, 5], [6, 7]],
        [1.5],
    )
    assert plain.keys(plain.nodes(where={"kind": "b"})) == ["w", "é"]
    batch = typed.sample(("a", typed.ids([-1], type="a")), [-1, -1], edge_data=["w"])
    assert (batch["rev_r"].edge_data["w"].tolist(), batch["r"].edge_data["w"].tolist()) == (
        [6],
        [5, 6],
    )


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).parents[2] / "stored/format-1", tmp_path / "data"))


def test_format_1_opens_and_equal_content_keeps_its_version(stored):
    with servers.start(data_dir=stored) as client:
        check_samples(client)
        versions = [graph.version for graph in client.graphs()]
        create_samples(client)
        assert [graph.version for graph in client.graphs()] == versions


def test_acknowledged_changes_survive_a_kill(tmp_path):
    with servers.start(data_dir=tmp_path) as client:
        create_samples(client)
        client.create_graph("gone", [0], [0])
        client.delete_graph("gone")
        first = client.graph("plain")
        inodes = {file.stat().st_ino for file in tmp_path.glob("graphs/plain*/*/*.npy")}
        second = first.with_node_data({"h": [1, 2, 3, 4]})
        assert inodes < {file.stat().st_ino for file in tmp_path.glob("graphs/plain*/*/*.npy")}
        assert "h" not in client.graph("plain", version=first.version).schema.nodes["node"].columns
        with pytest.raises(graphtap.VersionGone, match="would undo"):
            first.with_node_data({"g": [1, 2, 3, 4]})
        last = second.with_node_data({"h": list("abab")}).with_node_data({"h": [4, 3, 2, 1]})
        kill(client)
    with servers.start(data_dir=tmp_path) as client:
        check_samples(client)
        assert [graph.name for graph in client.graphs()] == ["plain", "typed"]
        assert client.graph("plain").info == last.info
        assert client.graph("plain").take("h").tolist() == [4, 3, 2, 1]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("before", [None, 1, 2])
def test_a_kill_at_any_step_of_a_write_leaves_one_whole_version(tmp_path, monkeypatch, before):
    place, outcomes = ("nodes", "node", "data", "x"), []
    while not outcomes or outcomes[-1][0]:
        root = tmp_path / str(len(outcomes))
        store, steps = Store(root, durable=True), iter(range(len(outcomes)))
        if before:
            store.write("g", {}, {place: np.full(3, before)})

        def or_die(function, steps=steps):
            def step(*arguments):
                if next(steps, None) is None:
                    raise Killed
                return function(*arguments)

            return step

        with monkeypatch.context() as patch:
            for owner, name in (
                (Store, "_sync"),
                (Store, "tidy"),
                (Path, "rename"),
                (Path, "replace"),
            ):
                patch.setattr(owner, name, or_die(getattr(owner, name)))
            try:
                killed = not store.write("g", {}, {place: np.full(3, 2)})
            except Killed:
                killed = True
        (store := Store(root, durable=True)).tidy()
        version = store.current_versions().get("g")
        value = version and store.read("g", store.manifest("g", version), False)[place][0]
        assert len(files(root)) == (4 if version else 1)  # The lock, and one version's files.
        outcomes.append((killed, value))
    assert len(outcomes) > 6
    assert [value for _, value in outcomes] == sorted(
        (v for _, v in outcomes), key=lambda v: v == 2
    )
    assert {value for _, value in outcomes} == {before, 2}


def test_a_kill_during_an_upload_leaves_the_earlier_version_and_no_debris(stored):
    with servers.start(data_dir=stored) as client, ThreadPoolExecutor() as threads:
        server, before = psutil.Process(client.status().pid), files(stored)
        upload = threads.submit(
            client.create_graph, "plain", [], [], node_data={"x": np.zeros(2**25)}
        )
        while not list(stored.glob("staging/*/new/*")):
            assert not upload.done()
        server.kill()
        assert isinstance(upload.exception(), graphtap.Unavailable)
    with servers.start(data_dir=stored) as client:
        check_samples(client)
    assert files(stored) == before


def test_a_full_disk_changes_nothing(stored):
    with servers.start(data_dir=stored) as client:
        before = files(stored)
        resource.prlimit(client.status().pid, resource.RLIMIT_FSIZE, (2**22, 2**22))
        with pytest.raises(graphtap.TooLarge, match="disk has no room"):
            client.create_graph("plain", [], [], node_data={"x": np.zeros(2**20)})
        check_samples(client)
        assert files(stored) == before


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


DAMAGES = {
    "flipped": (
        lambda f: (f / "1.npy").write_bytes((f / "1.npy").read_bytes()[:-1] + b"\x07"),
        "damaged",
    ),
    "cut": (lambda f: (f / "1.npy").write_bytes((f / "1.npy").read_bytes()[:20]), "damaged"),
    "lost": (lambda f: (f / "1.npy").unlink(), "missing"),
    "edited": (lambda f: edit_manifest(f, arrays=[]), "manifest is damaged"),
    "pointer": (lambda f: (f.parent / "current").write_text("junk"), "manifest is missing"),
    "newer": (lambda f: edit_manifest(f, format=2), "format 2.*upgrade graphtap"),
}


def test_damaged_graphs_are_named_while_the_others_serve(stored):
    with servers.start(data_dir=stored) as client:
        for name in DAMAGES:
            client.create_graph(name, [0], [1])
    for name, (damage, _) in DAMAGES.items():
        damage(next(stored.glob(f"graphs/{name}@*/*/")))
    before = files(stored)
    with servers.start(data_dir=stored) as client:
        check_samples(client)
        assert client.damaged_graphs().keys() == DAMAGES.keys()
        assert files(stored) == before
        for name, (_, cause) in DAMAGES.items():
            with pytest.raises(graphtap.Damaged, match=f"'{name}'.*{cause}") as caught:
                client.graph(name)
            assert str(stored) not in str(caught.value)
            client.create_graph(name, [0], [1])
    with servers.start(data_dir=stored) as client:
        assert client.damaged_graphs() == {}


def test_two_servers_share_a_folder_without_harm(tmp_path):
    with servers.start(data_dir=tmp_path) as one, servers.start(data_dir=tmp_path) as two:

        def upload(client):
            for value in range(15):
                client.create_graph("g", [0], [0], node_data={"x": [value + 100 * (client is two)]})

        with ThreadPoolExecutor() as threads:
            list(threads.map(upload, (one, two)))
        eventually(lambda: one.graph("g").version == two.graph("g").version)
        assert one.graph("g").take("x").tolist() in ([14], [114])
        assert len(list(tmp_path.glob("graphs/*/*/"))) == 1
        two.delete_graph("g")
        eventually(lambda: one.graphs() == [])


def test_a_graph_past_the_memory_budget_is_served_from_its_files(cpu):
    edges, x = skewed_edges(50_000, 1_000_000), np.random.default_rng(0).random((50_000, 8))
    options = {"random_seed": 0, "node_data": ["x"], "return_e_id": True}
    expected = cpu.create_graph("resident", *edges, node_data={"x": x})
    with servers.start(memory_bytes="4MiB") as client:
        graph = client.create_graph("g", *edges, node_data={"x": x})
        assert (graph.info.placement, client.create_graph("h", [0], [0]).info.placement) == (
            "mapped",
            "cpu",
        )
        graph = graph.with_node_data({"y": x[:, 0]})
        assert_same(
            graph.sample(range(99), [5, 5], **options),
            expected.sample(range(99), [5, 5], **options),
        )


def test_a_local_server_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with servers.start() as client:
        client.create_graph("g", [0], [0])
        assert files(tmp_path)
    assert list(tmp_path.iterdir()) == []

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
from support import servers
from support.digests import RECORDED, digests, uploads
from support.effort import slow_but
from support.graphs import skewed_edges
from support.oracle import assert_same
from support.servers import eventually

HINTS = "holds", "indexes.json"  # Files that come and go with readers.


def kill(client):
    psutil.Process(client.status().pid).kill()


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name not in HINTS)
    return sorted(path.relative_to(folder) for path in found)


def create_samples(client):
    """With `many-undirected`, the graphs of tests/stored. They use every part of the format."""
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


SAMPLES = Path(__file__).parents[2] / "stored"
MANY = "many-undirected"
VERSIONS = {MANY: "34bad5b4306eb4ff", "plain": "858932db93862b94", "typed": "0e0dc2326f38bfb8"}


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(SAMPLES / "format-2", tmp_path / "data"))


def formats(folder):
    return {json.loads(path.read_text())["format"] for path in folder.rglob("manifest.json")}


@pytest.mark.parametrize(
    "settings", slow_but([{}, {"memory_bytes": 1}], {}), ids=["in memory", "mapped"]
)
@pytest.mark.parametrize("sample", slow_but(["format-1", "format-2"], "format-1"))
def test_each_format_opens_whole_and_pinned_versions_resolve(tmp_path, sample, settings):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "data")
    with servers.start(data_dir=folder, **settings) as client:
        check_samples(client)
        assert {graph.name: graph.version for graph in client.graphs()} == VERSIONS
        pinned = client.graph(MANY, version=VERSIONS[MANY])
        assert digests(pinned) == RECORDED[MANY]
        assert {path.parent.name for path in folder.rglob("*.npy")} == {"segments"}
        assert formats(folder) == {2}

        create_samples(client)  # As a start-up script would.
        client.create_graph(MANY, **uploads()[MANY])
    with servers.start(data_dir=folder, **settings) as client, servers.start() as fresh:
        assert all(client.graph(name, version=version) for name, version in VERSIONS.items())
        assert client.graph(MANY).version == fresh.create_graph(MANY, **uploads()[MANY]).version
        assert client.graph("plain").version == VERSIONS["plain"]


def test_the_history_and_tags_of_format_2_open(stored):
    with servers.start(data_dir=stored) as client:
        history = client.history("plain")
        assert [(each.change, each.tags) for each in history] == [
            (f"restored {VERSIONS['plain']}", []),
            ("set h", ["with-h"]),
            ("loaded", []),
        ]
        assert client.graph("plain", version="with-h").take("h").tolist() == [5, 6, 7, 8]


@pytest.mark.slow
def test_format_1_is_served_from_a_full_disk_and_converted_by_a_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(SAMPLES / "format-1", tmp_path / "data")
    (many,) = folder.glob(f"graphs/{MANY}@*")
    before = files(many)
    with servers.start("cpu-full-disk", data_dir=folder) as client:
        assert digests(client.graph(MANY, version=VERSIONS[MANY])) == RECORDED[MANY]
        assert files(many) == before
        (tmp_path / "room").touch()
        client.graph(MANY).with_node_data({"h": np.ones(300)}, type="b")
    with servers.start(data_dir=folder) as client:
        assert digests(client.graph(MANY)) == RECORDED[MANY]
        assert client.graph(MANY).take("h", type="b").sum() == 300


def test_a_damaged_graph_of_format_1_is_left_as_it_is(tmp_path):
    folder = shutil.copytree(SAMPLES / "format-1", tmp_path / "data")
    (damaged,) = folder.glob(f"graphs/{MANY}@*")
    file = damaged / VERSIONS[MANY] / "0.npy"
    file.write_bytes(file.read_bytes()[:-1] + b"\x07")
    before = files(damaged)
    with servers.start(data_dir=folder) as client:
        check_samples(client)
        assert list(client.damaged_graphs()) == [MANY]
    assert files(damaged) == before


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


def test_a_kill_during_an_upload_leaves_the_earlier_version_and_no_debris(stored):
    with servers.start(data_dir=stored) as client, ThreadPoolExecutor() as threads:
        server, before = psutil.Process(client.status().pid), files(stored)
        upload = threads.submit(
            client.create_graph, "plain", [], [], node_data={"x": np.zeros(2**25)}
        )
        while not list(stored.glob("staging/*/*.npy")):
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
    (path,) = folder.glob("*/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_segment(folder, edit):
    (path,) = folder.glob("segments/*")
    path.write_bytes(edit(path.read_bytes()))


DAMAGES = {
    "flipped": (lambda f: edit_segment(f, lambda b: b[:-64] + b"\x07" + b[-63:]), "damaged"),
    "cut": (lambda f: edit_segment(f, lambda b: b[:20]), "damaged"),
    "short": (lambda f: edit_segment(f, lambda b: b[:-64]), "damaged"),
    "lost": (lambda f: shutil.rmtree(f / "segments"), "missing"),
    "edited": (lambda f: edit_manifest(f, arrays=[]), "manifest is damaged"),
    "pointer": (lambda f: (f / "current").write_text("junk"), "manifest is missing"),
    "history": (lambda f: (f / "history.json").write_text("{"), "history is damaged"),
    "newer": (lambda f: edit_manifest(f, format=3), "format 3.*upgrade graphtap"),
}


def test_damaged_graphs_are_named_while_the_others_serve(stored):
    with servers.start(data_dir=stored) as client:
        for name in DAMAGES:
            client.create_graph(name, [0], [1])
    for name, (damage, _) in DAMAGES.items():
        damage(next(stored.glob(f"graphs/{name}@*")))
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


def test_a_graph_whose_files_come_back_serves_again(stored, tmp_path):
    (segment, *_) = stored.glob("graphs/plain@*/segments/*")
    segment.rename(tmp_path / "away")
    with servers.start(data_dir=stored) as client:
        assert list(client.damaged_graphs()) == ["plain"]
        (tmp_path / "away").rename(segment)
        eventually(lambda: not client.damaged_graphs())
        check_samples(client)


def test_an_upload_mends_a_mapped_graph_and_leaves_its_good_files_in_place(tmp_path):
    x = np.arange(200_000.0)
    with servers.start(data_dir=tmp_path, memory_bytes=1) as client:
        client.create_graph("g", [], [], node_data={"x": x, "y": -x})
        inodes = {path: path.stat().st_ino for path in tmp_path.rglob("*.npy")}
        (damaged,) = [path for path in inodes if path.read_bytes().endswith(x[-1].tobytes())]
        with damaged.open("r+b") as file:
            file.seek(-8, 2)
            file.write(bytes(8))
        graph = client.create_graph("g", [], [], node_data={"x": x, "y": -x})
        assert graph.take("x", [len(x) - 1]) == x[-1]
        assert [path for path, inode in inodes.items() if path.stat().st_ino != inode] == [damaged]


def test_a_change_builds_on_the_files_that_another_server_wrote_anew(tmp_path):
    with servers.start(data_dir=tmp_path) as one, servers.start(data_dir=tmp_path) as two:
        version = one.create_graph("g", [1], [0]).with_node_data({"x": [1, 2]}).version
        graph = two.graph("g")
        assert one.create_graph("g", [1], [0], node_data={"x": [1, 2]}).version == version
        one.purge("g")
        graph.with_node_data({"y": [3, 4]})
    with servers.start(data_dir=tmp_path) as client:
        assert client.graph("g").take("x").tolist() == [1, 2]


def test_two_servers_share_a_folder_without_harm(tmp_path):
    with servers.start(data_dir=tmp_path) as one, servers.start(data_dir=tmp_path) as two:

        def upload(client):
            for value in range(15):
                client.create_graph("g", [0], [0], node_data={"x": [value + 100 * (client is two)]})

        with ThreadPoolExecutor() as threads:
            list(threads.map(upload, (one, two)))
        eventually(lambda: one.graph("g").version == two.graph("g").version)
        assert one.graph("g").take("x").tolist() in ([14], [114])
        assert len(one.history("g")) == 30
        one.purge("g")
        assert len(files(tmp_path / "graphs")) == 4  # A pointer, a history, a manifest, a segment.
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


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"memory_bytes": 1}], ids=["in memory", "mapped"])
def test_memory_and_open_files_follow_the_edges_and_not_the_types(tmp_path, settings):
    nodes, relations = 1_000_000, 600
    edges = {("a", f"r{i}", "a"): ([i], [nodes - 1 - i]) for i in range(relations)}
    wide = {f"x{i}": np.full(nodes * 2, i, np.int8).reshape(nodes, 2) for i in range(40)}
    with servers.start(data_dir=tmp_path, **settings) as client:
        server = psutil.Process(client.status().pid)
        before = server.num_fds()
        graph = client.create_graph(
            "g", edges=edges, edge_data={t: {"w": [1.0]} for t in edges}, add_reverse=True
        )
        assert graph.info.bytes < 9 * nodes
        assert len(files(tmp_path)) < 10
        graph = graph.with_node_data(wide)
        batch = graph.sample(("a", [nodes - 8]), [1], edge_data=["w"], node_data=["x39"])
        assert batch["a"].n_id.tolist() == [nodes - 8, 7]
        assert (batch["r7"].edge_data["w"].tolist(), batch["a"].node_data["x39"][0, 0]) == ([1], 39)
        assert server.num_fds() < before + 10


def test_a_local_server_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with graphtap.local(device="cpu") as client:
        client.create_graph("g", [0], [0])
        assert files(tmp_path)
    assert list(tmp_path.iterdir()) == []

"""After a restart or a new version, no request builds an index that was in use before.

Real servers write the record. The folder is then opened in this process, as a server opens it,
where a watch is told of every index that a request builds.
"""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pytest

import graphtap
from graphtap.protocol import link_requests, requests
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices import open_device
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.manifest import digest
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.store import GraphStore
from graphtap_server.routes import links, sampling, walks
from graphtap_server.settings import Settings
from support import servers
from support.graphs import skewed_edges
from support.servers import eventually, stored_bytes

NODES, EDGES = 20_000, 30_000  # Enough keys that their tables count as indexes.
ONE = {"seeds": [0], "num_neighbors": [2]}
SAMPLE = sampling.sample, requests.Sample
REQUESTS = {
    "time": (*SAMPLE, ONE | {"time_attr": "t", "seed_time": [9]}),
    "weights": (*SAMPLE, ONE | {"weight_attr": "riskiness"}),
    "reverse": (*SAMPLE, ONE | {"direction": "out"}),
    "labor": (*SAMPLE, ONE | {"strategy": "labor"}),
    "keys in": (*SAMPLE, {"keys": ["n7"], "num_neighbors": [2]}),
    "keys out": (*SAMPLE, ONE | {"return_keys": True}),
    "links": (
        links.sample_links,
        link_requests.SampleLinks,
        {"edges": [0], "num_neighbors": [2], "negatives": 1},
    ),
    "negatives in time": (
        links.sample_links,
        link_requests.SampleLinks,
        {"edges": [0], "num_neighbors": [2], "negatives": 1, "time_attr": "born", "seed_time": [9]},
    ),
    "walks": (
        walks.random_walk,
        link_requests.RandomWalk,
        {"starts": [0], "length": 3, "p": 2, "return_e_id": True},
    ),
}


class Builds(stopping.Watch):
    count = 0

    def indexing(self):
        self.count += 1
        return nullcontext()


def upload(client, columns=("t", "riskiness")):
    data = dict.fromkeys(columns, np.arange(EDGES) + 1)
    keys = [f"n{number}" for number in range(NODES)]
    columns = {"node_data": {"born": np.arange(NODES) % 9}, "edge_data": data}
    return client.create_graph("g", *skewed_edges(NODES, EDGES), keys=keys, **columns)


def ask(client, *kinds):
    for handler, _, fields in map(REQUESTS.get, kinds):
        client.servers.call(f"/v1/graphs/g/{handler.__name__}", fields)


def opened(folder):
    settings = Settings(data_dir=folder)
    files = DataFolder(folder, durable=False)
    store = GraphStore(
        settings, files, Placement(settings, open_device("cpu", 1), None, files.staging)
    )
    store.refresh()
    return store


def builds(store, kind):
    (handler, model, fields), graph = REQUESTS[kind], store.get("g").graph
    with stopping.heeding(watch := Builds()):
        handler(graph, model(**fields), Settings())
    return watch.count


def cold(folder, *kinds):
    return [kind for kind in kinds if builds(opened(folder), kind)]


def record_of(folder):
    return next(folder.glob("graphs/g@*")) / "indexes.json"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    with servers.start(data_dir=(folder := tmp_path_factory.mktemp("used"))) as client:
        upload(client)
        ask(client, *REQUESTS)
        eventually(lambda: b"_sorted_rows" in stored_bytes(folder))
    return folder


@pytest.fixture
def folder(used, tmp_path):
    return shutil.copytree(used, tmp_path / "data")


def test_a_start_builds_what_was_in_use_and_without_the_record_it_does_not(folder):
    assert cold(folder, *REQUESTS) == []
    record_of(folder).unlink()
    assert cold(folder, *REQUESTS) == list(REQUESTS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The new version")
def test_it_lasts_through_changes_uploads_and_restarts_that_ask_for_nothing(folder):
    replica = opened(folder)
    with servers.start(data_dir=folder) as client:
        upload(client, ("t", "riskiness", "more"))
        replica.refresh()
        assert [kind for kind in REQUESTS if builds(replica, kind)] == []
        client.graph("g").add_nodes(keys=["new"], node_data={"born": [0]}).tag("stored-whole")
    assert cold(folder, "time", "reverse", "keys in", "keys out") == []


def test_replicas_share_one_record(tmp_path):
    with servers.start(data_dir=tmp_path) as one, servers.start(data_dir=tmp_path) as other:
        upload(one)
        ask(one, "time")
        ask(other, "weights")
        eventually(lambda: not cold(tmp_path, "time", "weights"))
    assert cold(tmp_path, "reverse") == ["reverse"]


def signed(*lines):
    lines = list(map(json.dumps, lines))
    return json.dumps({"uses": lines, "checksum": digest(lines)})


DAMAGE = {
    "empty": lambda text: "",
    "cut off": lambda text: text[:-9],
    "one letter": lambda text: text.replace("riskiness", "riskyness"),
    "a list": lambda text: "[1]",
    "another release's": lambda text: signed(
        ["graphtap_kernels.gone:build", {"tuple": []}, True],
        ["graphtap_kernels.graph.keys:_prepare", {"tuple": []}, True],
        ["graphtap_kernels.graph.keys:np.save", {"tuple": []}, True],
        ["sys:exit", {"tuple": []}, True],
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_costs_one_cold_start(folder, damage):
    record_of(folder).write_text(DAMAGE[damage](record_of(folder).read_text()))
    store = opened(folder)
    assert builds(store, "time")
    store.sweep()
    assert cold(folder, "time") == []


def test_a_record_that_cannot_be_written_is_told_of_once(folder, caplog):
    record_of(folder).unlink()
    record_of(folder).symlink_to("indexes.json")  # Unlike a mode, a loop stops root too.
    store = opened(folder)
    assert builds(store, "time")
    store.sweep()
    store.sweep()
    assert caplog.text.count("cannot be written") == 1


def test_what_is_no_longer_used_leaves_the_record(folder, monkeypatch):
    store = opened(folder)
    with monkeypatch.context() as patch:
        patch.setattr("graphtap_kernels.graph.indexes.IN_USE_SECONDS", -1)
        store.sweep()
    assert cold(folder, "time") == ["time"]


@pytest.mark.filterwarnings("ignore:The new version")
def test_a_purge_and_a_delete_leave_no_name_behind(folder):
    with servers.start(data_dir=folder) as client:
        upload(client, ["t"])
        client.purge("g")
        assert b"riskiness" not in record_of(folder).read_bytes()
        assert cold(folder, "time") == []
        client.delete_graph("g")
        eventually(lambda: not list(folder.rglob("indexes.json")))


@pytest.mark.slow
def test_a_server_whose_graphs_have_readers_has_every_kernel_when_it_is_ready(folder):
    with graphtap.local(device="cpu", data_dir=folder) as client:
        assert client.status().warm

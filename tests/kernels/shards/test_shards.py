"""Shards on a real Ray cluster give the single server's batches, bit for bit."""

import resource

import numpy as np
import psutil
import pytest

import graphtap
from benchmarks import ray_cluster
from benchmarks.metrics import metric
from support import servers
from support.cli import run
from support.digests import RECORDED, digests, uploads
from support.graphs import create, skewed_edges
from support.oracle import assert_same
from support.servers import eventually
from support.typed_worlds import world

pytest.importorskip("ray", reason="shards need the ray extra")
NODES, EDGES = 600, 9000
RNG = np.random.default_rng(0)
SRC, DST = skewed_edges(NODES, EDGES)
X, TIMES = RNG.random((NODES, 20), np.float32), RNG.integers(0, 1000, EDGES)
NODE_DATA = {"x": X, "pull": X[:, 0].round(1), "born": TIMES[:NODES].astype(np.float32)}
EDGE_DATA = {"w": RNG.random(EDGES).round(1), "t": TIMES}
OPTIONS = [
    {},
    {"replace": True, "direction": "out", "dtype": "bfloat16"},
    {"expand": "all", "direction": "both", "max_nodes": 150},
    {"disjoint": True, "pre_aggregate": ["x"]},
    {"weight_attr": "w"},
    {"weight_attr": "w", "node_weight_attr": "pull", "direction": "both"},
    {"strategy": "labor"},
    {"time_attr": "born"},
    {"subgraph_type": "induced", "disjoint": True},
    {"subgraph_type": "bidirectional"},
    {"time_attr": "t", "seed_time": TIMES[:60], "time_from": "edge", "inclusive": True},
    {"time_attr": "t", "seed_time": TIMES[:60], "time_window": 400, "strategy": "last"},
    {"time_attr": "t", "seed_time": TIMES[:60], "weight_attr": "w"},
]
LINK_OPTIONS = [
    {"negatives": 1.5},
    {"negatives": 2, "mode": "triplet", "expand": "all", "weight_attr": "w"},
    {"negatives": 1, "time_attr": "t"},
    {"negatives": 1, "time_attr": "t", "seed_time": 1000, "filtered": True},
    {"negatives": 1, "time_attr": "born", "seed_time": 800, "mode": "triplet"},
    {"negatives": 1, "strategy": "labor"},
    {"negatives": 1, "subgraph_type": "induced"},
    {"negatives": 1, "negative_weight_attr": "pull", "negative_candidates": range(0, NODES, 2)},
    {"shared_negatives": 9, "mode": "triplet"},
]


def results(client):
    common = {"random_seed": 3, "batch_size": 16, "node_data": ["x"], "edge_data": ["t"]}
    found, arrays, links = [], {}, np.flatnonzero(TIMES > 300)[:40]
    for undirected in (False, True):
        graph = create(
            client, SRC, DST, node_data=NODE_DATA, edge_data=EDGE_DATA, undirected=undirected
        )
        for each in OPTIONS:
            found += graph.loader(
                range(0, NODES, 10), [4, -1 if each else 60], seed_data=["pull"], **common, **each
            )
        for each in LINK_OPTIONS:
            found += graph.link_loader(links, [3, 3], return_e_id=True, **common, **each)
        found += graph.subgraph([range(0, NODES, 3), [], [5, 1]], node_data=["x"])
        found.append(graph.sample([], [2, 2], random_seed=0))
        found.append(graph.view(before=500, time_attr="t").sample([0, 1], [9, 2], random_seed=0))
        arrays[str(undirected)] = [
            *(graph.degrees(direction=way) for way in ("in", "out", "both")),
            graph.edge_ids(np.roll(SRC, 2) // 2, DST),
            graph.take("w", [EDGES - 1, 0, 7], on="edges"),
            graph.with_node_data({"h": X[:, :3]}).take("h"),
        ]
    typed = create(
        client,
        edges={("a", "to", "b"): (SRC, DST % 3), ("a", "own", "a"): (DST, SRC)},
        node_data={"a": {"x": X}},
        edge_data={"to": EDGE_DATA},
        add_reverse=True,
    )
    found += typed.loader(("a", range(40)), [3, 3], **common)
    found += typed.loader(("b", None), {"to": [9, 0], "*": [2, 2]}, weight_attr="w", **common)
    found += typed.link_loader(links, [2, 2], edge_type="own", negatives=1, **common)
    found += typed.loader(("a", range(40)), [3, 3], across_types=True, **common)
    many = world(client, "many types").graph
    for each in ({"subgraph_type": "induced"}, {"time_from": "edge", "weight_attr": "w"}):
        each |= {"edge_type": "r0", "time_attr": "t", "across_types": True, "random_seed": 0}
        found += many.link_loader(None, [3, 3], batch_size=20, return_e_id=True, **each)
    relations = {("a", f"r{i}", "a"): (SRC[i::5], DST[i::5]) for i in range(5)}
    for more in ({"negatives": 2}, {"shared_negatives": 9}):
        found += create(client, edges=relations, add_reverse=True).link_loader(
            dict.fromkeys(relations, range(8)), [2, 2], batch_size=16, random_seed=0, **more
        )
    mirrored = create(client, edges={("a", "to", "b"): (SRC, DST), ("b", "fro", "a"): (DST, SRC)})
    found += mirrored.link_loader(links, [-1], edge_type="to", negatives=1, random_seed=0)
    keyed = create(
        client,
        edges={("a", "of", "b"): (SRC, DST)},
        edge_data={"of": EDGE_DATA},
        foreign_keys=["of"],
    )
    found += keyed.link_loader(
        links, [3, 3], edge_type="of", negatives=1, time_attr="t", random_seed=0
    )
    hubs = create(client, SRC, SRC % 2 * (NODES - 1), edge_data=EDGE_DATA)
    timed = {"time_attr": "t", "seed_time": 900, "weight_attr": "w", "random_seed": 0}
    found.append(hubs.sample([0, 1, NODES - 1], [5, 2], **timed))
    return [*found, graphtap.Batch(arrays)]


@pytest.fixture(scope="module")
def expected(server):
    return results(server("cpu"))


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster.running() as cluster:
        yield cluster


def start(cluster, shards):
    return servers.start(ray=cluster.address, shards=shards, threads=2)


@pytest.mark.parametrize("shards", [1, 5])
def test_any_number_of_shards_gives_the_single_servers_results(cluster, expected, shards):
    with start(cluster, shards) as client:
        assert len(cluster.shards()) == shards
        for one, other in zip(expected, results(client), strict=True):
            assert_same(one, other)
    eventually(lambda: not cluster.shards())


@pytest.fixture(scope="module")
def two(cluster):
    with start(cluster, 2) as client:
        yield client


def test_two_shards_give_the_single_servers_results(two, expected):
    for one, other in zip(expected, results(two), strict=True):
        assert_same(one, other)


def test_shards_on_a_gpu_give_them_too(expected):
    with servers.start("cpu-emulated-shards", ray="in this process", shards=2) as client:
        for one, other in zip(expected, results(client), strict=True):
            assert_same(one, other)


def test_shards_serve_the_subgraph_methods(two, cpu):
    found = []
    for client in (two, cpu):
        graph = create(client, SRC, DST, node_data=NODE_DATA | {"part": TIMES[:NODES] % 5})
        graph = graph.add_edges([1], [2]).view(exclude_edges=range(99)).propagate("pull", 2)
        options = {"node_data": ["pull_2"], "return_e_id": True, "random_seed": 0}
        loaders = [graph.saint_loader(by, budget=99, **options) for by in ("node", "edge", "walk")]
        loaders.append(graph.cluster_loader("part", batch_size=2, **options))
        found.append([graph.ppr(range(9), 5), *(b.to_dict() for own in loaders for b in own)])
        with pytest.raises(graphtap.InvalidRequest, match="this view holds out"):
            graph.view(exclude_edges=[100]).sample([0], [2], node_weight_attr="pull_1")
    np.testing.assert_equal(*found)


def test_shards_load_tables_and_export_them(two, cpu, tmp_path):
    graph = create(cpu, SRC, DST, node_data=NODE_DATA, edge_data=EDGE_DATA)
    sharded = two.load_graph(graph.name, graph.export(tmp_path / "one"))
    assert cpu.load_graph(graph.name, sharded.export(tmp_path / "two")).version == graph.version


def test_the_cluster_stays_on_loopback(cluster, two):
    sockets = [c for p in cluster.head.children(recursive=True) for c in p.net_connections("tcp")]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} <= {"127.0.0.1", "::1"}
    assert sockets


def test_killing_a_shard_mid_epoch_changes_no_batch(cluster, two, cpu):
    options = {
        "batch_size": 20,
        "random_seed": 0,
        "node_data": ["x"],
        "weight_attr": "w",
        "prefetch": 0,
    }
    loaders = [
        create(client, SRC, DST, node_data=NODE_DATA, edge_data=EDGE_DATA).loader(
            None, [4, 4], **options
        )
        for client in (cpu, two)
    ]
    before = {process.pid for process in cluster.shards()}
    for number, (one, other) in enumerate(zip(*loaders, strict=True)):
        assert_same(one, other)
        if number in (5, 20):
            min(cluster.shards(), key=lambda process: process.create_time()).kill()
    assert not before & {process.pid for process in cluster.shards()}


def test_a_timeout_stops_the_shards_work(cluster, two):
    """It would take minutes."""
    star = create(two, np.arange(2_000_000), np.zeros(2_000_000, int))
    star.sample([0], [1], strategy="labor")
    fields = {"seeds": np.zeros(100_000, int), "num_neighbors": [1], "strategy": "labor"}
    with pytest.raises(graphtap.DeadlineExceeded):
        graphtap.connect(two.url, timeout=2).servers.call(
            f"/v1/graphs/{star.name}/sample", fields | {"batch_size": 1}
        )
    eventually(lambda: all(map(servers.is_idle, cluster.shards())))
    assert star.sample([0], [1], strategy="labor").batch_size == 1


def test_a_hop_is_one_message_to_each_shard_for_all_its_batches_and_types(two):
    edges = {("a", f"r{i}", "a"): (SRC, DST) for i in range(3)}
    graph, before = create(two, edges=edges), metric(two.url, "shard_messages_total")
    fields = {"seeds": np.arange(NODES), "batch_size": 10, "num_neighbors": [2, 2, 2]}
    two.servers.call(f"/v1/graphs/{graph.name}/sample", fields)
    assert metric(two.url, "shard_messages_total") - before == 3 * 2


@pytest.mark.parametrize("name", RECORDED)
def test_shards_give_the_recorded_batches(two, name):
    assert digests(two.create_graph(name, **uploads()[name])) == RECORDED[name]


def test_collections_and_reductions_work_on_shards(two, cpu):
    def results(client):
        members = {"member_offsets": [0, 200, NODES], "member_data": {"y": [7, 8]}}
        inside = (SRC < 200) == (DST < 200)
        graph = create(client, SRC[inside], DST[inside], node_data=NODE_DATA, **members)
        arrays = {
            "readout": graph.readout("x", "sum", weight_attr="pull"),
            "segments": graph.segment_reduce("x", [599, 0, 5], [0, 0, 2], "max"),
        }
        return graph.members([1, 0], node_data=["x"], member_data=["y"]), graphtap.Batch(arrays)

    for one, other in zip(results(cpu), results(two), strict=True):
        assert_same(one, other)


def test_a_view_outlives_its_shards(cluster, two, cpu):
    views = [
        create(client, SRC, DST).view(exclude_edges=range(0, EDGES, 2)) for client in (cpu, two)
    ]
    for process in cluster.shards():
        process.kill()
    assert_same(*(view.sample(range(50), [-1], random_seed=0) for view in views))


def test_a_replaced_version_outlives_its_shards(cluster, two, cpu):
    graphs = [create(client, SRC, DST) for client in (cpu, two)]
    two.create_graph(graphs[1].name, DST, SRC)
    for _ in range(2):
        assert_same(*(graph.sample(range(50), [3], random_seed=0) for graph in graphs))
        for process in cluster.shards():
            process.kill()


def test_coalesce_is_refused_by_name_and_errors_cross_from_a_shard(two):
    graph = create(two, SRC, DST, node_data=NODE_DATA, edge_data={"w": -EDGE_DATA["w"]})
    with pytest.raises(graphtap.InvalidRequest, match="coalesce is not available on a sharded"):
        create(two, SRC, DST, coalesce=True)
    with pytest.raises(graphtap.InvalidRequest, match=r"^w\[0\] is -"):
        graph.sample([0], [1], weight_attr="w")
    assert "in the shards" in run("info", graph.name, "--url", two.url)
    assert "give --ray" in run("serve", "--shards", "2", fails=True)


def test_no_process_has_room_for_the_whole_graph_and_deleting_frees_the_shards(cluster, two):
    x, size = np.ones((150_000, 1000), np.float32), 600_000_000
    eventually(lambda: two.status().warm, 300)
    shards = cluster.shards()
    before = [shard.memory_info().rss for shard in shards]
    caps = {psutil.Process(two.status().pid): size // 4} | dict.fromkeys(shards, size * 3 // 4)
    for process, room in caps.items():  # Mapped files do not count as data.
        cap = process.memory_info().data + room
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
    graph = create(two, SRC, DST, node_data={"x": x})
    assert graph.take("x", [0, len(x) - 1]).sum() == 2000

    def grown():
        return [shard.memory_info().rss - rss for shard, rss in zip(shards, before, strict=True)]

    assert min(grown()) > size // 3
    graph = graph.with_node_data({"y": x[:, 0]})  # There is no room for a second copy of x.
    with pytest.raises(graphtap.TooLarge, match="has no room for graph"):
        two.create_graph(graph.name, SRC, DST, node_data={"x": x.view(np.int32)})
    assert two.graph(graph.name).take("y", [0]).tolist() == [1]
    two.delete_graph(graph.name)
    eventually(lambda: max(grown()) < size // 6)


def test_a_wrong_token_is_named(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    assert "token" in run("serve", "--port", "0", "--ray", cluster.address, fails=True)


def test_shards_take_changes_and_read_them_again_after_a_kill(cluster, two, cpu):
    options = {"random_seed": 0, "node_data": ["x"], "weight_attr": "w", "direction": "both"}
    graphs = [create(c, SRC, DST, node_data=NODE_DATA, edge_data=EDGE_DATA) for c in (cpu, two)]
    for step in range(4):
        for at, graph in enumerate(graphs):
            with graph.changes() as change:
                change.add_nodes(node_data={name: own[:50] for name, own in NODE_DATA.items()})
                new = graph.num_nodes + np.arange(50)
                change.add_edges(
                    new, new[::-1], edge_data={n: c[:50] for n, c in EDGE_DATA.items()}
                )
                change.set_node_data([9], {"x": X[[step]]})
                change.remove_nodes([step])
            graphs[at] = change.graph
        if step == 1:
            min(cluster.shards(), key=lambda process: process.create_time()).kill()
        if step == 2:
            two.purge(graphs[1].name)
        assert_same(*(graph.sample(None, [3, 3], **options) for graph in graphs))
    assert graphs[1].info.placement == "shards"

"""A batch is the same with the trainer's cache and without, whatever has happened to its graph."""

import gc
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import psutil
import pytest

import graphtap
from benchmarks.metrics import metric
from graphtap.graph.cached_rows import CachedRows
from graphtap.transport import row_cache, row_table
from graphtap_server.catalog.files import DataFolder
from support import servers
from support.effort import slow_but
from support.graphs import create, skewed_edges
from support.oracle import assert_same

NODES, WIDTH = 200, 16
ROW = 4 * WIDTH
SRC, DST = skewed_edges(NODES, 1500)
X = np.random.default_rng(0).random((NODES, WIDTH), np.float32)


@pytest.fixture(autouse=True)
def _short_passes_are_cached_too(monkeypatch):
    monkeypatch.setattr(row_cache, "REPAYING_BATCHES", 0)


def by_socket(server, **options):
    return graphtap.connect(server.url, shared_memory=False, **options)


def assert_epochs_equal(cached, plain):
    cached, plain = list(cached), list(plain)
    for one, other in zip(cached, plain, strict=True):
        assert_same(one, other)
        for mine, theirs in (
            ((one[t], other[t]) for t in one.node_types) if one.node_types else [(one, other)]
        ):
            assert mine.n_id.dtype == np.int64
            assert [(name, rows.dtype) for name, rows in mine.node_data.items()] == [
                (name, rows.dtype) for name, rows in theirs.node_data.items()
            ]
    return cached


def every_row(graph, **options):
    """Also how many of them came from the server."""
    before = graph.client.replies["cached_rows"]
    batches = list(graph.loader(None, [], batch_size=10**6, node_data=["x"], **options))
    rows = batches[0].node_data["x"]
    return rows, len(rows) - (graph.client.replies["cached_rows"] - before)


class Story:
    """Everything that can happen to a graph's columns, at random."""

    def __init__(self, server, seed):
        self.server, self.rng, self.name = server, np.random.default_rng(seed), servers.fresh_name()
        self.versions = []
        self.load()

    @property
    def graph(self):
        return self.server.graph(self.name)

    def rows(self, count):
        return self.rng.integers(0, 99, (count, WIDTH)).astype(np.float32)

    def some(self):
        return self.rng.choice(self.graph.nodes(), 5, replace=False)

    def load(self):
        x = X if self.rng.random() < 0.5 else self.rows(NODES)
        self.server.create_graph(self.name, SRC, DST, node_data={"x": x, "h": X, "y": X[:, 0]})

    def load_again(self):
        """Removed nodes return, with rows of zeros."""
        columns = {name: self.graph.take(name) for name in ("x", "h", "y")}
        self.server.create_graph(self.name, SRC, DST, node_data=columns)

    def set_rows(self):
        self.graph.set_node_data(self.some(), {self.rng.choice(["x", "x", "h"]): self.rows(5)})

    def add_nodes(self):
        count = self.rng.choice([1, 60])
        data = {"x": self.rows(count), "h": self.rows(count), "y": np.zeros(count, np.float32)}
        self.graph.add_nodes(count, node_data=data)

    def add_edges(self):
        self.graph.add_edges(self.some(), self.some())

    def remove_nodes(self):
        self.graph.remove_nodes(self.some())

    def replace_column(self):
        rows = self.rows(self.graph.schema.nodes["node"].count)
        dtype = self.rng.choice(["float32", "float64"])
        self.graph.with_node_data({self.rng.choice(["x", "h"]): rows.astype(dtype)})

    def restore(self):
        self.server.restore(self.name, self.rng.choice(self.versions))

    def tag(self):
        self.graph.tag(f"t{len(self.versions)}")

    def go_on(self):
        self.versions.append(self.graph.version)
        often = [self.set_rows, self.add_nodes, self.add_edges, self.remove_nodes] * 2
        self.rng.choice(
            [*often, self.load, self.load_again, self.replace_column, self.restore, self.tag]
        )()


@pytest.fixture(
    scope="module",
    params=slow_but([{}, {"checkpoint_seconds": 0.001}], {}),
    ids=["", "checkpoints"],
)
def changing(request):
    with servers.start(**request.param) as client:
        yield client


@pytest.mark.parametrize("seed", slow_but(range(6), 5))
def test_no_history_makes_a_row_stale(changing, seed):
    story, limit = Story(changing, seed), [None, None, 300 * ROW][seed % 3]
    options = {"batch_size": 40, "node_data": ["y", "x", "h"], "random_seed": seed}
    options |= {"dtype": "float16"} if seed % 2 else {}
    with by_socket(changing, cache_bytes=limit) as client:
        for _ in range(25):
            for _ in range(story.rng.integers(1, 4)):
                story.go_on()
            version = story.rng.choice(story.versions) if story.rng.random() < 0.3 else None
            graphs = (each.graph(story.name, version=version) for each in (client, changing))
            assert_epochs_equal(*(graph.loader(None, [3], **options) for graph in graphs))
        assert client.replies["cached_rows"] > 25 * NODES / 4


def test_a_change_drops_only_the_rows_that_it_touched(changing):
    client = by_socket(changing)
    first = graph = create(client, SRC, DST, node_data={"x": X, "h": X})
    assert [every_row(graph)[1] for _ in range(2)] == [NODES, 0]
    assert client.replies["cached_bytes"] == NODES * ROW
    changes = [
        (lambda: graph.add_edges([1], [2]), 0),
        (lambda: graph.set_node_data([3, 9], {"x": -X[:2], "h": X[:2]}), 2),
        (lambda: graph.set_node_data([4], {"h": X[:1]}), 0),
        (lambda: graph.add_nodes(70, node_data={"x": X[:70], "h": X[:70]}), 70),
        (lambda: graph.with_node_data({"h": np.ones((NODES + 70, 3))}), 0),
        (lambda: graph.remove_nodes([5]), 0),
        (lambda: graph.set_node_data([6], {"x": X[:1]}).set_node_data([7], {"x": X[:1]}), 2),
    ]
    for change, dropped in changes:
        rows, sent = every_row(graph := change())
        assert (sent, rows.tolist()) == (dropped, graph.take("x", graph.nodes()).tolist())
    rows, sent = every_row(client.graph(graph.name, version=first.version))
    assert (sent, rows.tolist()) == (5, X.tolist())
    again = client.create_graph(graph.name, DST, SRC, node_data={"x": X, "h": X})
    assert every_row(again)[1] == 0  # The same content, in another graph.


def test_a_removed_nodes_row_is_not_taken_for_the_zeros_that_are_stored(cpu):
    first = create(by_socket(cpu), SRC, DST, node_data={"x": X})
    every_row(first)
    x = first.remove_nodes([5]).with_node_data({"y": X[:, 0]}).take("x")
    again = first.client.create_graph(first.name, SRC, DST, node_data={"x": x})
    for graph, expected in ((again, x), (first, X)):
        np.testing.assert_array_equal(every_row(graph)[0], expected)


def test_it_does_not_wait_for_a_writer(tmp_path):
    with servers.start(data_dir=tmp_path) as server:
        every_row(graph := create(by_socket(server), SRC, DST, node_data={"x": X}))
        graph = graph.set_node_data([0], {"x": -X[:1]})
        with DataFolder(tmp_path, durable=False).locked():
            assert every_row(graph, timeout=30)[1] == 1


def test_two_versions_read_in_turn_move_it_once_a_pass(cpu):
    old = create(by_socket(cpu), SRC, DST, node_data={"x": X})
    graphs = old, old.set_node_data([0], {"x": -X[:1]})
    options = {"batch_size": 10, "node_data": ["x"], "prefetch": 0}
    assert len(list(zip(*(g.loader(None, [], **options) for g in graphs), strict=True))) == 20
    assert old.client.replies["socket"] <= 2 * 2 * 20 + 2  # Ids and rows, and two moves.


def test_odd_arguments_fare_as_they_do_without_it(cpu):
    empty = {"a": {"x": X}, "none": {"x": X[:0]}}
    client = by_socket(cpu, cache_bytes=float("inf"))
    graph = create(client, edges={("a", "r", "a"): (SRC, DST)}, node_data=empty)
    batches = list(graph.loader("a", [2], batch_size=20, node_data=["x"]))
    assert [batch["none"].node_data["x"].shape for batch in batches] == [(0, WIDTH)] * 10
    assert client.replies["cached_rows"]
    for wrong in (5, {"a": None}):
        with pytest.raises(graphtap.InvalidRequest, match="node_data"):
            list(graph.loader("a", [2], node_data=wrong))


def test_it_holds_across_replicas_and_a_purge(tmp_path):
    with servers.start(data_dir=tmp_path) as first, servers.start(data_dir=tmp_path) as other:
        client = graphtap.connect([first.url, other.url], shared_memory=False)
        every_row(graph := client.create_graph("g", SRC, DST, node_data={"x": X}))
        graph = graph.set_node_data([0], {"x": -X[:1]})
        psutil.Process(first.status().pid).kill()
        assert every_row(graph)[1] == 1
        graph.set_node_data([1], {"x": -X[1:2]})
        other.purge("g")
        np.testing.assert_array_equal(every_row(client.graph("g"))[0], [*-X[:2], *X[2:]])


TYPED = {
    "edges": {("a", "r", "b"): (SRC, DST)},
    "add_reverse": True,
    "node_data": {
        "a": {"x": X, "kind": ["p", "q"] * (NODES // 2), "flags": X.repeat(2, 1) > 0.5},
        "b": {"x": X.astype(ml_dtypes.bfloat16).reshape(NODES, 4, 4), "t": np.arange(NODES)},
    },
}
LOADERS = {
    "typed": lambda g, **o: g.loader("b", [3, 3], node_data=["flags", "x", "kind"], **o),
    "by type": lambda g, **o: g.loader("a", [3], node_data={"b": ["t", "x"]}, dtype="float64", **o),
    "disjoint": lambda g, **o: g.loader("a", [3, 3], node_data=["x"], disjoint=True, **o),
    "no hop": lambda g, **o: g.loader(
        "a", [], node_data=["x"], seed_data=["x"], dtype="float16", **o
    ),
    "reduced": lambda g, **o: g.loader("a", [3, 3], node_data=["x"], pre_aggregate=["x"], **o),
    "links": lambda g, **o: g.link_loader(
        range(99), [3], edge_type="r", negatives=1, node_data=["x"], return_e_id=True, **o
    ),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_every_loader_gives_the_same_through_either_client(client, connect, kind):
    graph, options = create(client, **TYPED), {"batch_size": 7, "random_seed": 1}
    cached = connect(client.url, shared_memory=False)
    for _ in range(2):
        found = assert_epochs_equal(
            *(LOADERS[kind](each, **options) for each in (cached.graph(graph.name), graph))
        )
    assert cached.replies["cached_rows"] >= 99
    assert found[0]["r"].edge_index.dtype == np.int64


def test_members_may_repeat(cpu):
    graph = create(cpu, [0, 3], [1, 2], node_data={"x": X[:4]}, member_offsets=[0, 2, 4])
    graphs, options = (
        (by_socket(cpu).graph(graph.name), graph),
        {"batch_size": 3, "node_data": ["x"]},
    )
    assert_epochs_equal(*(each.member_loader([1, 0, 1, 1, 0], **options) for each in graphs))


def test_it_is_off_for_shared_memory_and_on_request(cpu):
    name = create(cpu, SRC, DST, node_data={"x": X}).name
    for client in (graphtap.connect(cpu.url), by_socket(cpu, cache_bytes=0)):
        assert [every_row(client.graph(name))[1] for _ in range(2)] == [NODES, NODES]
    with pytest.raises(graphtap.InvalidRequest, match="cache_bytes must be a number"):
        by_socket(cpu, cache_bytes="1GB")


def test_a_write_to_a_batch_does_not_reach_it(cpu):
    graph = create(by_socket(cpu), SRC, DST, node_data={"x": X})
    for _ in range(3):
        np.testing.assert_array_equal(rows := every_row(graph)[0], X)
        rows[:] = -1


def _read_elsewhere(graph):
    graph = graph.set_node_data([0], {"x": -X[:1]})
    return every_row(graph)[0].tolist() == [(-X[0]).tolist(), *X[1:].tolist()]


def test_a_fork_and_a_pickle_have_a_cache_of_their_own(cpu):
    graph = create(by_socket(cpu), SRC, DST, node_data={"x": X})
    loader = graph.loader(None, [2], batch_size=50, node_data=["x"], random_seed=0)
    expected = list(loader)
    loader.set_epoch(0)
    assert_epochs_equal(pickle.loads(pickle.dumps(loader)), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not _read_elsewhere(graph))
    )
    child.start()
    child.join()
    rows, sent = every_row(graph)
    assert (child.exitcode, sent, rows.tolist()) == (0, 0, X.tolist())


def test_loaders_on_two_versions_run_side_by_side(cpu):
    old = create(by_socket(cpu), SRC, DST, node_data={"x": X})
    new = old.set_node_data(range(0, NODES, 2), {"x": -X[::2]})

    def check(graph):
        x = graph.take("x")
        for _ in range(8):
            for batch in graph.loader(None, [5], batch_size=20, node_data=["x"], prefetch=3):
                np.testing.assert_array_equal(batch.node_data["x"], x[batch.n_id])

    with ThreadPoolExecutor() as threads:
        list(threads.map(check, [old, new, old, new]))
    assert old.client.replies["cached_rows"]


@pytest.mark.parametrize(("ranks", "held"), [("", 100), ("4", 15)])
def test_ranks_share_a_quarter_of_the_free_memory(cpu, monkeypatch, ranks, held):
    client, total = by_socket(cpu), 4 * (4 * NODES + 100 * ROW)
    cache = client.servers.cache
    used = lambda: sum(table.occupied_bytes for table in cache._tables.values())  # noqa: E731
    monkeypatch.setattr(row_table, "free_memory", lambda: total - used())
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    graph = create(client, SRC, DST, node_data={"x": X})
    assert [every_row(graph)[1] for _ in range(5)] == [NODES] * 3 + [NODES - held] * 2
    assert used() <= row_cache.SHARE_OF_FREE_MEMORY * total / int(ranks or 1)


def test_a_table_without_room_for_all_keeps_the_rows_that_are_met_most(cpu):
    hubs = np.arange(NODES - 10, NODES)  # Every other node has them all as its neighbours.
    client = by_socket(cpu, cache_bytes=4 * NODES + 10 * ROW)
    graph = create(client, hubs.repeat(190), np.tile(range(190), 10), node_data={"x": X})
    list(graph.loader(range(190), [-1], batch_size=19, node_data=["x"], prefetch=0))
    assert client.replies["cached_rows"] == 10 * (10 - row_table.MEETINGS)


def test_a_short_pass_is_left_alone_until_it_is_repeated(cpu, monkeypatch):
    monkeypatch.setattr(row_cache, "REPAYING_BATCHES", 32)
    short, long = (create(by_socket(cpu), SRC, DST, node_data={"x": X}) for _ in range(2))
    assert [every_row(short)[1] for _ in range(3)] == [NODES, NODES, 0]
    list(long.loader(None, [], batch_size=6, node_data=["x"]))
    assert every_row(long)[1] == 0


def test_it_stops_growing_when_others_take_the_memory(cpu, monkeypatch):
    graph = create(by_socket(cpu), SRC, DST, node_data={"x": X})
    list(graph.loader(range(10), [], batch_size=10, node_data=["x"]))
    monkeypatch.setattr(row_table, "free_memory", lambda: 0)
    assert [every_row(graph)[1] for _ in range(2)] == [NODES - 10] * 2


def test_a_table_makes_way_only_once_its_loaders_have_gone(cpu):
    graph = create(by_socket(cpu, cache_bytes=NODES * (ROW + 4)), SRC, DST, node_data={"x": X})
    list(loader := graph.loader(None, [], batch_size=NODES, node_data=["x"]))
    assert [every_row(graph, dtype="float16")[1] for _ in range(2)] == [NODES, NODES]
    del loader
    gc.collect()
    assert [every_row(graph, dtype="float16")[1] for _ in range(2)] == [NODES, 0]


def test_ids_cross_a_socket_in_32_bits(cpu):
    def sent(client):
        before = metric(cpu.url, "reply_bytes_total")
        batch = client.graph(name).sample(
            None, [-1], return_e_id=True, disjoint=True, random_seed=0
        )
        return batch, metric(cpu.url, "reply_bytes_total") - before

    name = create(cpu, SRC, DST).name
    (narrow, fewer), (wide, more) = sent(by_socket(cpu)), sent(cpu)
    assert_same(narrow, wide)
    assert {
        each.dtype.name for each in (narrow.n_id, narrow.e_id, narrow.edge_index, narrow.batch)
    } == {"int64"}
    assert 0.5 < fewer / more < 0.55


def test_rows_are_kept_as_tensors_for_a_card(cpu, torch_device, monkeypatch):
    torch = pytest.importorskip("torch")
    from graphtap.card_memory import CardMemory

    if torch_device == "cpu":  # All but the calls for streams and free memory.
        monkeypatch.setattr(CachedRows, "_is_on_a_card", property(lambda own: own.device))
        monkeypatch.setattr(CardMemory, "working", lambda _: nullcontext())
        monkeypatch.setattr(CardMemory, "free_bytes", lambda _: 1 << 30)
    client = graphtap.connect(cpu.url)
    graph = create(client, **TYPED)
    options = {"batch_size": 3, "random_seed": 1, "output": "pyg"}
    for epoch in range(3):
        for kind in ("typed", "disjoint", "links"):
            cached = list(LOADERS[kind](graph, device=torch_device, **options))
            for one, other in zip(cached, LOADERS[kind](graph, **options), strict=True):
                for node_type, store in other.node_items():
                    for name in {"x", "flags"} & set(store.keys()):
                        assert one[node_type][name].device.type == torch_device
                        assert torch.equal(one[node_type][name].cpu(), store[name])
                        one[node_type][name].zero_()
        graph = graph.set_node_data(range(50), {"x": X[50:100] + epoch}, node_type="a")
    assert client.replies["cached_rows"] > 9 * NODES

"""The GPU's schedule and memory: what a request costs, and graphs that do not fit."""

import contextlib
import functools
import gc
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from graphtap.protocol import frames
from graphtap.protocol.wire import FRAME
from graphtap_kernels.graph.build import EdgeLists
from graphtap_kernels.graph.schema import EDGE, NODE, EdgeType
from graphtap_kernels.runtime import devices
from graphtap_server import routes  # noqa: F401
from graphtap_server.execution.reply_pool import ReplyPool
from graphtap_server.execution.service import Service
from graphtap_server.http.operations import OPERATIONS
from graphtap_server.http.replies import respond
from graphtap_server.settings import Settings
from support import servers
from support.cli import run
from support.emulator import EmulatedDevice
from support.graphs import create, skewed_edges
from support.oracle import assert_same
from support.servers import eventually

NODES, EDGES, HOPS = 2000, 30_000, 3
RNG = np.random.default_rng(0)
DST, SRC = skewed_edges(NODES, EDGES)  # A few nodes are most of the sources.
X, W = RNG.random((NODES, 200), np.float32), RNG.random(EDGES, np.float32)
NODE_DATA = {"x": X, "y": np.arange(NODES), "pull": X[:, :1]}
TOPOLOGY = 8 * (NODES + 1) + 8 * EDGES
SAMPLERS = {
    "uniform": {},
    "all": {"num_neighbors": [-1, 1, 1], "expand": "all"},
    "replace": {"replace": True, "direction": "both"},
    "disjoint": {"disjoint": True},
    "weighted": {"weight_attr": "w"},
    "labor": {"strategy": "labor"},
    "temporal": {"time_attr": "w", "time_window": 0.5},
    "weighted in time": {"time_attr": "w", "weight_attr": "w"},
}


@pytest.fixture
def service(monkeypatch):
    """The server's parts in this process, where the card's counts can be read."""
    servers.needs_cupy()
    gc.collect()  # The memory pool is the process's.
    monkeypatch.setattr(devices, "_open_cuda", EmulatedDevice)
    service = Service(Settings(device="cuda", gpu_memory_bytes=1 << 22))
    service.store.refresh()
    return service


def store(service, name, relations=0, x=X):
    kinds = [EdgeType(NODE, f"r{i}", NODE) for i in range(relations)] or [EDGE]
    edges, weights = dict.fromkeys(kinds, (SRC, DST)), {kind: {"w": W} for kind in kinds}
    lists = EdgeLists(edges, {}, {NODE: {"x": x}}, weights, typed=bool(relations))
    return service.changes.create(name, service.changes.built(lists, np.empty), "replace", np.empty)


def cost(service, name, method, /, **fields):
    """What the card counts for a request whose indexes are built, and the reply."""
    (operation,) = [o for o in OPERATIONS if o.path == f"/v1/graphs/{{name}}/{method}"]
    request, graph = operation.model.validate_python(fields), service.store.get(name).graph
    for _ in range(2):
        before = service.device.card.counts()
        with graph.device.working():
            result = operation.handler(graph, request, service.settings)
            response = respond(service, graph.device, result, FRAME, None, "")
    return service.device.card.counts() - before, np.frombuffer(response._content, np.uint8)


def request(batches, options, size=20):
    fields = {"num_neighbors": [3] * HOPS, "batch_size": size, "random_seed": [*range(batches)]}
    fields["packed"] = True
    times = {"seed_time": np.full(batches * size, 0.8)} if "time_attr" in options else {}
    return fields | times | options


@pytest.mark.parametrize("relations", [0, 3])
@pytest.mark.parametrize("options", SAMPLERS.values(), ids=SAMPLERS)
def test_many_batches_cost_the_launches_of_one_and_one_wait_a_hop(service, options, relations):
    store(service, "g", relations)
    one, many = (
        cost(service, "g", "sample", seeds=np.arange(20 * n), **request(n, options))[0]
        for n in (1, 16)
    )
    assert many["launches"] == one["launches"]
    assert many["waits"] == one["waits"] == HOPS + 2  # Also the last hop's sizes, and the reply.


@pytest.mark.parametrize("options", SAMPLERS.values(), ids=SAMPLERS)
def test_many_edge_types_cost_the_launches_of_a_few_and_two_waits_a_hop(service, options):
    service.placement._gpu_budget = 1 << 30
    few, many = (
        cost(
            service,
            store(service, f"g{n}", n).name,
            "sample",
            seeds=np.arange(3),
            **request(1, options, 3),
        )[0]
        for n in (4, 40)
    )
    assert many["launches"] == few["launches"]
    assert many["waits"] == few["waits"] == 2 * HOPS + 2


def test_links_add_a_few_waits_but_none_for_a_hop_or_a_batch(service):
    store(service, "g")
    waits = {
        cost(service, "g", "sample_links", edges=np.arange(20 * n), **request(n, options))[0][
            "waits"
        ]
        - hops
        for n in (1, 16)
        for hops in (1, 4)
        for options in [{"num_neighbors": [2] * hops, "expand": "all"}]
    }
    assert len(waits) == 1
    assert waits.pop() <= 5


def test_a_reply_crosses_the_link_once_into_pinned_memory(service):
    store(service, "g")
    fields = request(8, {"node_data": ["x"]})
    counts, frame = cost(service, "g", "sample", seeds=np.arange(160), **fields)
    assert 0.99 * len(frame) < counts["pinned_bytes_out"] <= counts["bytes_out"] < 1.01 * len(frame)
    assert counts["bytes_in"] < 0.01 * len(frame)
    reply = frames.decode(frame)
    np.testing.assert_array_equal(reply["node_data"]["x"], X[reply["n_id"]])

    del frame, reply
    assert service.device.card.pinned
    service.pool._lease_seconds = 0
    service.pool.sweep()
    assert not service.device.card.pinned


def test_rows_on_the_host_never_cross_the_link(service):
    wide, before = np.tile(X, 4), service.device.pool.used_bytes()
    store(service, "g", x=wide)
    column = service.store.get("g").graph.column(NODE, "x")
    degrees, hot = np.bincount(SRC, minlength=NODES), column.hot.flags
    assert degrees[hot].min() >= degrees[~hot].max()
    assert 0.99 < (service.device.pool.used_bytes() - before) / (1 << 22) < 1.001
    for ids, crossing in ((np.flatnonzero(~hot), 0), (np.arange(NODES), 1)):
        counts, frame = cost(service, "g", "take", name="x", ids=ids)
        np.testing.assert_array_equal(frames.decode(frame)["values"], wide[ids])
        assert round((counts["bytes_in"] + counts["bytes_out"]) / len(frame), 1) == crossing


def test_deleting_frees_the_memory_or_gives_it_to_a_graph_that_was_short(service):
    service.device.release()
    before = service.device.card.used
    gc.disable()  # The memory has to go at once.
    try:
        for name in ("a", "b", "c"):
            store(service, name)
        assert [a.host for a in service.store.get("c").info.arrays if "/x" in a.name] == ["memory"]
        cost(service, "a", "degrees", direction="out")
        service.store.delete("a")
        assert all(a.host is None for a in service.store.get("c").info.arrays)
        service.store.delete("b")
        service.store.delete("c")
        assert service.device.card.used == before
    finally:
        gc.enable()


def test_a_replaced_columns_place_goes_to_its_successor(service):
    wide = np.tile(X, 2)
    store(service, "g", x=wide)
    info = service.changes.with_node_data("g", None, None, {"x": wide + 1}, np.empty)
    assert sum(each.gpu_bytes for each in info.arrays) < wide.nbytes
    assert all(each.host is None for each in service.store.get("g").info.arrays)


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    if request.param == "cuda" and not request.config.getoption("gpu"):
        pytest.skip("no GPU: pass --gpu to run on one")
    return functools.partial(servers.start, request.param, threads=2)


def results(client):
    graph = create(
        client,
        SRC,
        DST,
        node_data=NODE_DATA,
        edge_data={"w": W},
        member_offsets=[0, NODES],
        member_data={"m": [7]},
    )
    graph = graph.with_node_data({"h": X[:, :50] + 1})
    shared = {"node_data": ["x", "h"], "edge_data": ["w"], "random_seed": 1}
    found = [
        graph.sample(range(50), [5, 5], **shared, **options)
        for options in [
            {"seed_data": ["y"]},
            {"dtype": "float16", "weight_attr": "w", "node_weight_attr": "pull"},
            {"time_attr": "w", "seed_time": np.full(50, 0.5)},
            {"pre_aggregate": {"x": "max"}},
        ]
    ]
    found += [
        graph.sample_links(range(9), [3], negatives=1, **shared),
        graph.members(member_data=["m"]),
    ]
    arrays = {
        "take": graph.take("x", [NODES - 1, 0, NODES - 1]),
        "none": graph.take("x", []),
        "found": graph.nodes({"y": 5}),
        "segments": graph.segment_reduce("x", [3, 1999, 5], [0, 0, 1], "min"),
        "readout": graph.readout("x", "max"),
        "top": graph.readout("w", "topk", on="edges", k=3),
        "weighted": graph.readout("x", "mean", weight_attr="pull").round(3),
    }
    return graph, [*found, graphtap.Batch(arrays)]


@pytest.mark.parametrize(
    ("budget", "placement", "share"),
    [
        (TOPOLOGY - 1, "cpu", 0),
        (TOPOLOGY, "cuda", 0),
        (TOPOLOGY + X.nbytes // 10, "cuda", 0.1),
        (TOPOLOGY + X.nbytes * 8 // 10, "cuda", 0.8),
        (TOPOLOGY + X.nbytes + 30_000, "cuda", 1),
    ],
)
def test_every_placement_gives_the_same_results(cpu, gpu, budget, placement, share):
    with gpu(gpu_memory_bytes=budget) as client:
        graph, found = results(client)
        for expected, got in zip(results(cpu)[1], found, strict=True):
            assert_same(expected, got)
        (x,) = [each for each in graph.info.arrays if each.name == "nodes/node/data/x"]
        assert (graph.info.placement, round(x.gpu_bytes / x.bytes, 1)) == (placement, share)
        assert sum(each.gpu_bytes for each in graph.info.arrays) <= budget
        if share == 0.8:
            shown = run("info", graph.name, "--url", client.url)
            assert "data/x: 1.6 MB, in host memory, with 78% on the GPU" in shown
            assert "incoming/neighbors: 120.0 kB, on the GPU" in shown


@pytest.mark.parametrize("options", SAMPLERS.values(), ids=SAMPLERS)
def test_many_batches_a_launch_equal_one_at_a_time(client, options):
    graph = create(client, SRC, DST, edge_data={"w": W})
    options = {"num_neighbors": [3] * HOPS, "return_e_id": True} | options
    times = {"seed_time": W[:300]} if "time_attr" in options else {}
    for batch in graph.loader(range(300), batch_size=7, **options, **times):
        own = {name: values[batch.input_id] for name, values in times.items()}
        assert_same(
            batch, graph.sample(batch.input_id, random_seed=batch.random_seed, **options, **own)
        )


def test_running_out_of_gpu_memory_is_an_error_or_a_smaller_launch(cpu):
    with servers.start("emulated-small") as client:
        eventually(lambda: client.status().warm, 300)
        small, large = (create(each, SRC, DST) for each in (client, cpu))
        with pytest.raises(graphtap.TooLarge, match="does not have the memory"):
            small.sample(None, [-1] * 3, disjoint=True)
        seeds = np.arange(NODES)  # In one launch they were too much.
        options = {"batch_size": 50, "disjoint": True, "random_seed": 0}
        for one, other in zip(
            *(g.loader(seeds, [-1] * 3, **options) for g in (small, large)), strict=True
        ):
            assert_same(one, other)


def test_a_card_is_chosen_by_its_number(capfd):
    with servers.start("emulated", device="cuda:1") as client:
        assert create(client, [0], [0]).info.placement == client.status().device == "cuda:1"
    with pytest.raises(graphtap.Unavailable):
        servers.start("emulated", device="cuda:2")
    assert "there is no cuda:2, as this process sees 2 GPUs" in capfd.readouterr().err


def test_the_benchmarks_plain_sampler_does_the_same_work():
    torch = pytest.importorskip("torch")
    from benchmarks.gpu.plain_torch import Sampler

    src, dst = np.unique([SRC, DST], axis=1)
    degrees = np.bincount(dst, minlength=NODES)
    sampler = Sampler(
        torch.tensor(np.append(0, degrees.cumsum())), torch.tensor(src[dst.argsort()])
    )
    for _ in range(2):
        n_id, edge_index = (each.numpy() for each in sampler.sample(torch.arange(9), [12, 12])[:2])
        pairs = list(zip(*n_id[edge_index].tolist(), strict=True))
        assert set(pairs) <= set(zip(src.tolist(), dst.tolist(), strict=True))
        assert (len(set(pairs)), len(set(n_id))) == (len(pairs), len(n_id))
        drawn = np.bincount(edge_index[1])
        assert drawn.tolist() == np.minimum(degrees[n_id[: len(drawn)]], 12).tolist()


def test_a_server_whose_card_has_failed_says_so_and_ends(capfd):
    with servers.start("emulated-failing") as client:
        eventually(lambda: client.status().warm, 300)
        server = psutil.Process(client.status().pid)
        graph = graphtap.connect(client.url, retry_seconds=0).graph(create(client, SRC, DST).name)
        graph.sample([0], [2])
        server.send_signal(signal.SIGUSR1)
        with pytest.raises(graphtap.Unavailable):
            eventually(lambda: graph.sample([0], [2]) is None)
        with contextlib.suppress(httpx.TransportError):
            assert httpx.get(f"{client.url}/readyz", trust_env=False).status_code == 503
        assert server.wait(20) == 1
    assert "The GPU has failed" in capfd.readouterr().err


def test_buffers_are_unpinned_outside_the_pools_lock():
    was_free = []

    def unpin():
        with ThreadPoolExecutor(1) as other:
            was_free.append(other.submit(try_lock).result())

    def try_lock():
        if is_free := pool._changed.acquire(blocking=False):
            pool._changed.release()
        return is_free

    pool = ReplyPool(4 << 20, 0, lambda memory: unpin)
    pool.lease(pool.borrow(1 << 20))
    pool.borrow(1 << 20)
    pool.borrow(7 << 19)  # Only once both have gone is there room.
    pool.sweep()
    assert was_free == [True] * 3

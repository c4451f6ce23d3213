"""Multi-hop features, against dense matrices. tests/leaks has who may read them."""

import numpy as np
import psutil
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import graphtap
from support import servers
from support.effort import examples
from support.graphs import create, from_pairs, skewed_edges
from support.servers import eventually

NODES = 6
NORMS = ["sym", "mean", "sum"]


def operator(pairs, count, norm, self_loops):
    matrix = np.zeros((count, count))
    for src, dst in pairs:
        matrix[dst, src] += 1
    if self_loops:
        np.fill_diagonal(matrix, 1)
    inverse = np.array([1 / degree if degree else 0 for degree in matrix.sum(1)])
    scales = {"sym": np.sqrt(np.outer(inverse, inverse)), "mean": inverse[:, None], "sum": 1}
    return matrix * scales[norm]


@examples(30)
@given(
    st.lists(st.tuples(*[st.integers(0, NODES - 1)] * 2), max_size=20),
    st.sampled_from(NORMS),
    st.booleans(),
    st.booleans(),
    st.sampled_from(
        [
            ("f4", (3,)),
            ("f8", ()),
            ("i8", (2, 2)),
            ("?", (1,)),
            ("f2", (2,)),
            ("f4", (70,)),
            ("f8", (17,)),
        ]
    ),
)
def test_each_hop_is_a_product(client, pairs, norm, self_loops, undirected, kind):
    x = np.random.default_rng(0).integers(0, 3, (NODES, *kind[1])).astype(kind[0])
    graph = from_pairs(client, pairs, node_data={"x": x}, undirected=undirected)
    graph = graph.propagate("x", 2, norm, self_loops)
    pairs = pairs + [(dst, src) for src, dst in pairs if undirected and src != dst]
    matrix, expected = operator(pairs, NODES, norm, self_loops), x.astype(float)
    for name in ("x_1", "x_2"):
        expected, found = np.tensordot(matrix, expected, 1), graph.take(name)
        assert found.dtype == (x.dtype if x.dtype.kind == "f" else np.float32)
        np.testing.assert_allclose(found, expected, rtol=10 * np.finfo(found.dtype).eps)


def test_the_default_is_gcns_norm(cpu):
    torch = pytest.importorskip("torch")
    gcn = pytest.importorskip("torch_geometric.nn.conv.gcn_conv")
    ends, x = np.stack(skewed_edges(50, 400)), np.random.default_rng(0).random((50, 3), np.float32)
    (src, dst), weights = gcn.gcn_norm(torch.from_numpy(ends), num_nodes=50)
    expected = scipy.sparse.coo_array((weights.numpy(), (dst.numpy(), src.numpy()))) @ x
    found = create(cpu, *ends, node_data={"x": x}).propagate("x", 1).take("x_1")
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_every_device_stores_the_same_version(client, cpu):
    x = np.random.default_rng(0).standard_normal((300, 35), np.float32)
    graphs = [create(c, *skewed_edges(300, 9000), node_data={"x": x}) for c in (client, cpu)]
    assert len({graph.propagate("x", 2).version for graph in graphs}) == 1


def test_a_changed_or_typed_graph_equals_a_fresh_one(cpu):
    (src, dst), x = skewed_edges(60, 900), np.random.default_rng(0).random((60, 2), np.float32)
    stays = (src != 9) & (dst != 9) & (np.arange(900) >= 40)
    expected = create(cpu, src[stays], dst[stays], node_data={"x": x}).propagate("x", 2).take("x_2")
    changed = create(cpu, src[:500], dst[:500], node_data={"x": 0 * x})
    changed = changed.add_edges(src[500:], dst[500:]).remove_edges(range(40))
    changed = changed.set_node_data(range(60), {"x": x}).remove_nodes([9])
    edges = {("n", f"r{i}", "n"): (src[i:], np.roll(dst[i:], i)) for i in range(1, 5)}
    edges["n", "own", "n"] = src[stays], dst[stays]
    typed = create(cpu, edges=edges, node_data={"n": {"x": x}}).propagate("x", 2, edge_type="own")
    np.testing.assert_array_equal(typed.take("x_2"), expected)
    expected[9] = 0
    np.testing.assert_array_equal(changed.propagate("x", 2).take("x_2"), expected)


@pytest.mark.slow
def test_a_graph_of_many_slabs_that_does_not_fit_in_memory():
    (src, dst), count = skewed_edges(300_000, 1_500_000), 300_000
    x = np.random.default_rng(0).random((count, 8), np.float32)
    others = src != dst
    matrix = scipy.sparse.csr_array(
        (np.ones(others.sum()), (dst[others], src[others])), (count,) * 2
    )
    matrix += scipy.sparse.eye_array(count)
    with servers.start(memory_bytes="1MiB", threads=2) as client:
        graph = create(client, src, dst, node_data={"x": x}).propagate("x", 1, "mean")
        assert {each.host for each in graph.info.arrays} == {"mapped"}
        np.testing.assert_allclose(graph.take("x_1"), matrix @ x / matrix.sum(1)[:, None], 1e-5)


def test_the_row_cache_gives_no_row_of_an_earlier_propagation(cpu):
    x = np.random.default_rng(0).random((100, 16), np.float32)
    name = create(cpu, *skewed_edges(100, 500), node_data={"x": x}).name
    with graphtap.connect(cpu.url, shared_memory=False, cache_bytes=1 << 20) as remote:
        live = remote.graph(name, follow=True).propagate("x", 1)
        loader = live.loader(None, [3], batch_size=10, node_data=["x_1"])
        for norm in NORMS:
            live.add_edges([1], [2]).propagate("x", 1, norm)
            for batch in loader:
                np.testing.assert_array_equal(batch.node_data["x_1"], live.take("x_1", batch.n_id))
        with pytest.raises(graphtap.InvalidRequest, match="this view holds out"):
            list(live.view(exclude_edges=[0]).loader(None, [3], batch_size=10, node_data=["x_1"]))


def test_what_has_no_meaning_is_refused(cpu):
    columns = {"x": np.ones(2), "kind": np.array(["a", "b"])}
    edges = {("n", "to", "n"): ([0], [1]), ("m", "of", "n"): ([0], [1])}
    graph = create(cpu, edges=edges, node_data={"n": columns})
    for arguments, edge_type, cause in [
        (("kind", 1), "to", "one-hot"),
        (("z", 1), "to", "'z'"),
        (("x", 0), "to", "hops"),
        (("x", 1, "max"), "to", "norm"),
        (("x", 1), "of", "within one node type"),
        (("x", 1), None, "Name one edge type"),
    ]:
        with pytest.raises(graphtap.InvalidRequest, match=cause):
            graph.propagate(*arguments, edge_type=edge_type)
    graph.propagate("x", 1, edge_type="to")
    with pytest.raises(graphtap.VersionGone, match="would undo"):
        graph.propagate("x", 2, edge_type="to")


def test_a_column_of_the_users_is_replaced_only_on_request(cpu):
    graph = create(cpu, [0], [1], node_data={"x": np.ones(2), "x_2": np.array(["a", "b"])})
    graph = graph.propagate("x", 1).propagate("x", 1, "sum")
    with pytest.raises(graphtap.InvalidRequest, match="columns x_2, which it did not make"):
        graph.propagate("x", 2)
    assert graph.propagate("x", 2, "sum", overwrite=True).take("x_2").tolist() == [1, 3]


def test_a_sum_that_overflows_is_refused(client):
    graph = create(client, [0], [1], node_data={"x": np.full(2, 40_000, np.float16)})
    with pytest.raises(graphtap.InvalidRequest, match="too large for float16"):
        graph.propagate("x", 1, "sum")
    assert graph.propagate("x", 1, "mean").take("x_1").tolist() == [40_000, 40_000]


def test_writers_go_on_adding_nodes_as_before(cpu):
    graph = create(cpu, [0], [1], node_data={"x": np.ones(2)}).propagate("x", 1, "sum")
    with pytest.raises(graphtap.InvalidRequest, match=r"lacks \['x'\]"):
        graph.add_nodes(1)
    graph = graph.add_nodes(node_data={"x": [7.0]})
    np.testing.assert_array_equal(graph.take("x_1"), [1, 2, np.nan])
    assert graph.propagate("x", 1, "sum").take("x_1").tolist() == [1, 2, 7]


def test_it_stops_at_its_timeout_and_stores_nothing(cpu):
    eventually(lambda: cpu.status().warm, 300)
    graph = create(cpu, *skewed_edges(100, 3_000_000), node_data={"x": np.ones((100, 4000))})
    with pytest.raises(graphtap.DeadlineExceeded):
        graph.propagate("x", 32, timeout=0.3)
    eventually(lambda: servers.is_idle(psutil.Process(cpu.status().pid)))
    assert cpu.graph(graph.name).version == graph.version
    cpu.delete_graph(graph.name)

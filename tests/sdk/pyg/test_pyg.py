import numpy as np
import pytest

from support.graphs import create, skewed_edges

torch = pytest.importorskip("torch")
pytest.importorskip("torch_geometric")
from torch_geometric.loader import LinkLoader, LinkNeighborLoader, NeighborLoader, NodeLoader  # noqa: E402
from torch_geometric.nn import GraphSAGE  # noqa: E402

from graphtap.pyg import FeatureStore, GraphStore, Sampler  # noqa: E402

SRC, DST = skewed_edges(300, 1500)
X = np.random.default_rng(0).standard_normal((300, 1024), np.float32)


@pytest.fixture
def graph(cpu):
    return create(
        cpu, SRC, DST, node_data={"x": X, "y": np.arange(300)}, edge_data={"edge_attr": SRC}
    )


@pytest.fixture
def typed(cpu):
    node_data = {"user": {"x": X}, "item": {"x": -X}}
    return create(
        cpu, edges={("user", "buys", "item"): (SRC, DST)}, node_data=node_data, add_reverse=True
    )


def assert_is_of_the_graph(src, edges, dst):
    ends = src.n_id[edges.edge_index[0]], dst.n_id[edges.edge_index[1]]
    np.testing.assert_array_equal(ends, [SRC[edges.e_id.numpy()], DST[edges.e_id.numpy()]])
    np.testing.assert_array_equal(src.x, X[src.n_id.numpy()])
    assert len(edges.e_id) > 1


def test_trimmed_layers_give_the_whole_graphs_output(graph):
    model, columns = GraphSAGE(1024, 8, 3).eval(), {"node_data": ["x"], "edge_data": ["edge_attr"]}
    whole = model(torch.from_numpy(X), torch.from_numpy(np.stack([SRC, DST])))
    for data in graph.loader(
        [5, 9, 200], [-1] * 3, batch_size=2, output="pyg", device="cpu", **columns
    ):
        assert_is_of_the_graph(data, data, data)
        counts = {
            "num_sampled_nodes_per_hop": data.num_sampled_nodes,
            "num_sampled_edges_per_hop": data.num_sampled_edges,
        }
        out = model(data.x, data.edge_index, **counts)[: data.batch_size]
        torch.testing.assert_close(out, whole[data.n_id[: data.batch_size]])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_batches_reach_the_trainers_device_whole_and_can_be_kept(client, torch_device, dtype):
    graph = create(client, SRC, DST, node_data={"x": X})
    options = {"batch_size": 10, "random_seed": 0, "node_data": ["x"], "return_e_id": True}
    loader = graph.loader(None, [9, 9], output="pyg", device=torch_device, dtype=dtype, **options)
    kept, x = [*loader, *loader], torch.from_numpy(X).to(getattr(torch, dtype))
    for data in kept:
        assert data.x.device.type == data.edge_index.device.type == torch_device
        n_id, e_id = data.n_id.cpu(), data.e_id.cpu().numpy()
        assert torch.equal(data.x.cpu(), x[n_id])
        np.testing.assert_array_equal(n_id[data.edge_index.cpu()], [SRC[e_id], DST[e_id]])
    assert len(kept) == 60


def test_a_column_may_be_called_layers(cpu):
    graph = create(cpu, [1], [0], node_data={"layers": [7, 8]})
    assert graph.sample([0], [1], node_data=["layers"]).to_pyg().layers.tolist() == [7, 8]


def test_features_are_not_copied_and_outlive_their_batch(graph):
    batch = graph.sample(None, [1], node_data=["x"])
    x = batch.to_pyg().x
    assert x.data_ptr() == batch.node_data["x"].ctypes.data
    del batch
    for _ in range(5):
        graph.take("x", range(299, -1, -1))
    np.testing.assert_array_equal(x, X)
    assert (
        graph.sample([0], [1], node_data=["x"], dtype=torch.bfloat16).to_pyg().x.dtype
        == torch.bfloat16
    )


def test_repeated_seeds_stay_aligned_with_their_labels(graph):
    seeds = torch.tensor([7, 3, 7, 5])
    (ours,) = graph.loader(seeds, [2], batch_size=4, seed_data=["y"], output="pyg")
    stores = FeatureStore(graph, ["y"]), GraphStore(graph)
    (stock,) = NodeLoader(stores, Sampler(graph, [2]), input_nodes=seeds, batch_size=4)
    for data in (ours, stock):
        assert data.y[: data.batch_size].tolist() == seeds[data.input_id].tolist()


def test_typed_batches_put_each_attribute_where_pyg_does(typed):
    options = {"batch_size": 4, "node_data": ["x"], "output": "pyg"}
    nodes = next(iter(typed.loader("item", [2, 2], **options)))
    assert_is_of_the_graph(nodes["user"], nodes["buys"], nodes["item"])
    assert (nodes["item"].batch_size, nodes["item"].input_id.tolist()) == (4, [0, 1, 2, 3])
    options |= {"edge_type": "buys", "negatives": 2}
    binary = next(iter(typed.link_loader(None, [2], **options)))
    assert binary["user"].n_id[binary["buys"].edge_label_index[0, :4]].tolist() == SRC[:4].tolist()
    triplet = next(iter(typed.link_loader(None, [2], mode="triplet", **options)))
    assert triplet["item"].n_id[triplet["item"].dst_pos_index].tolist() == DST[:4].tolist()
    assert (triplet["item"].dst_neg_index.shape, len(triplet["user"].src_index)) == ((4, 2), 4)


@pytest.mark.parametrize("workers", [0, 2])
def test_stock_node_loaders_run_on_the_server(graph, typed, workers):
    def batches(graph, seeds):
        stores, sampler = (FeatureStore(graph), GraphStore(graph)), Sampler(graph, [3, 3])
        return list(
            NeighborLoader(
                stores, [3, 3], seeds, neighbor_sampler=sampler, batch_size=100, num_workers=workers
            )
        )

    plain = batches(graph, torch.arange(300))
    assert torch.cat([data.y[: data.batch_size] for data in plain]).tolist() == list(range(300))
    assert_is_of_the_graph(*[plain[1]] * 3)
    data = batches(typed, "item")[0]
    assert_is_of_the_graph(data["user"], data["buys"], data["item"])


def test_stock_link_loaders_run_on_the_server(graph, typed):
    pairs = torch.from_numpy(np.stack([SRC, DST]))
    stores, sampler = (FeatureStore(graph), GraphStore(graph)), Sampler(graph, [3])
    options = {"neighbor_sampler": sampler, "batch_size": 8, "neg_sampling": "binary"}
    data = next(iter(LinkNeighborLoader(stores, [3], (None, pairs), **options)))
    assert data.n_id[data.edge_label_index[:, :8]].tolist() == pairs[:, :8].tolist()
    assert data.edge_label.tolist() == [1] * 8 + [0] * 8
    stores, kind = (FeatureStore(typed), GraphStore(typed)), ("user", "buys", "item")
    data = next(
        iter(LinkLoader(stores, Sampler(typed, [3]), kind, batch_size=8, neg_sampling="triplet"))
    )
    assert data["item"].n_id[data["item"].dst_pos_index].tolist() == DST[:8].tolist()

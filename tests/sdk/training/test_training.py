import numpy as np
import pytest
import scipy.sparse

from graphtap.demo.sage import Sage
from support.graphs import create, skewed_edges

COLUMNS = {"node_data": ["x"], "seed_data": ["y"]}


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_model_sees_the_same_on_a_full_batch_as_on_the_whole_graph(client, disjoint):
    src, dst = skewed_edges(400, 1500)
    x = np.random.default_rng(0).standard_normal((400, 6), np.float32)
    model = Sage(6, 3)

    adjacency = np.zeros((400, 400))
    np.add.at(adjacency, (dst, src), 1)
    mean = adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1)
    hidden = np.maximum(np.c_[x, mean @ x, np.ones(400)] @ model.weights[0], 0)
    whole = np.c_[hidden, mean @ hidden, np.ones(400)] @ model.weights[1]

    seeds = [399, 0, 17, 0, 250]
    graph = create(client, src, dst, node_data={"x": x})
    batch = graph.sample(seeds, [-1, -1], node_data=["x"], disjoint=disjoint)
    np.testing.assert_allclose(model.logits(batch)[batch.seed_index], whole[seeds], atol=1e-5)


def test_pre_aggregate_gives_graphsage_the_same_outputs(client):
    x = np.random.default_rng(0).standard_normal((400, 6), np.float32)
    graph, model = create(client, *skewed_edges(400, 9000), node_data={"x": x}), Sage(6, 3)
    options = {"node_data": ["x"], "random_seed": 1}
    full = graph.sample(range(0, 400, 9), [5, 3], **options)
    reduced = graph.sample(range(0, 400, 9), [5, 3], pre_aggregate=["x"], **options)
    assert len(reduced.n_id) < len(full.n_id)
    np.testing.assert_allclose(model.logits(reduced), model.logits(full), atol=1e-5)


def test_graphsage_learns_cora(cpu, data):
    def table(name, kind):
        return np.loadtxt(data / "cora" / name, kind, delimiter=",", skiprows=1)

    src, dst = np.unique(table("edges.csv", int), axis=0).T
    x = scipy.sparse.load_npz(data / "cora/features.npz").toarray()
    graph = create(cpu, src, dst, node_data={"x": x, "y": table("labels.csv", int)[:, 1]})
    split = table("split.csv", str)[:, 1]
    val, test = (
        list(graph.loader(split == s, [-1, -1], batch_size=1000, **COLUMNS))
        for s in ("val", "test")
    )

    scores = []
    for seed in range(3):
        model, history = Sage(x.shape[1], 7, seed=seed), []
        options = {"batch_size": 64, "shuffle": True, "random_seed": seed}
        loader = graph.loader(split == "train", [10, 10], **options, **COLUMNS)
        for _ in range(20):
            for batch in loader:
                model.train(batch)
            history.append((model.accuracy(val), model.accuracy(test)))
        scores.append(max(history, key=lambda pair: pair[0])[1])
    assert np.mean(scores) >= 0.78, scores

"""Layers as arrays. tests/sdk/pyg runs models on them."""

import pickle
import threading

import numpy as np
import pytest

import graphtap
from graphtap import InvalidRequest
from support import layered
from support.graphs import create
from support.layered import COLUMNS, DRAWS, SEEDS, edge_parts


def assert_layers_are_the_hops(batch, redraws=False):
    """Finds each layer's edges by the hop that reached their destinations."""
    lists, matrices = batch.layers(), batch.layers("csr")
    for kind, src, edges, dst in edge_parts(batch):
        hops = len(edges.num_sampled_edges)
        assert len(lists) == len(matrices) == hops
        drawn_in = np.arange(hops).repeat(edges.num_sampled_edges)
        for hop, pair in enumerate(zip(lists[::-1], matrices[::-1], strict=True)):
            block, csr = (each[kind] if kind else each for each in pair)
            own = drawn_in == hop if redraws else dst.hop[edges.edge_index[1]] <= hop
            assert block[1:3] == csr[1:3] == ((src.hop <= hop + 1).sum(), (dst.hop <= hop).sum())
            np.testing.assert_array_equal(block.edge_index, edges.edge_index[:, own])
            np.testing.assert_array_equal(block.e_id, edges.e_id[own])
            np.testing.assert_array_equal(csr.edge_data["w"], edges.edge_data["w"][own])
            csr.edge_index.check_format()
            entries = csr.edge_index.tocoo()
            np.testing.assert_array_equal([entries.col, entries.row], block.edge_index)


@pytest.mark.parametrize("relations", [0, 2, 40])
@pytest.mark.parametrize("draw", DRAWS)
def test_layers_hold_the_edges_of_the_nodes_that_they_compute(client, draw, relations):
    graph = layered.typed(client, relations) if relations else layered.ordinary(client)
    seeds, options = ("a", SEEDS) if relations else SEEDS, COLUMNS | DRAWS[draw]
    batches = [graph.sample(seeds, [3, 2, 2], random_seed=0, **options)]
    batches.append(graph.sample(seeds, [2, 0, 2], random_seed=0, **options))
    kind = {"edge_type": "r1"} if relations else {}
    options |= {"negatives": 0 if "max_nodes" in options else 1}
    batches += graph.link_loader(range(9), [2, 2], batch_size=2, **kind, **options)
    for batch in batches:
        assert_layers_are_the_hops(batch, options.get("expand") == "all")


@pytest.mark.parametrize("direction", ["in", "out", "both"])
def test_layers_follow_any_direction_of_a_graph_that_has_changed(cpu, direction):
    added = {"t": [1, 2, 3], "w": np.ones(3, np.float32)}
    graph = layered.ordinary(cpu).add_edges([5, 3, 0], [3, 0, 77], edge_data=added)
    graph = graph.remove_edges(range(0, 900, 7))
    assert_layers_are_the_hops(graph.sample(SEEDS, [-1, 2], direction=direction, **COLUMNS))


def test_parallel_edges_count_in_csr_and_scipy_cannot_reorder_the_batch(cpu):
    batch = create(cpu, [1, 2, 1], [0, 0, 0]).sample([0], [-1])
    before, (layer,) = batch.edge_index.copy(), batch.layers("csr")
    assert (layer.edge_index @ batch.n_id).tolist() == [4]
    layer.edge_index.sum_duplicates()
    np.testing.assert_array_equal(batch.edge_index, before)


def test_a_loader_makes_layers_ahead(cpu, connect, monkeypatch):
    threads, convert = [], graphtap.batch.scipy_csr

    def spy(*arguments):
        threads.append(threading.current_thread())
        return convert(*arguments)

    monkeypatch.setattr("graphtap.batch.scipy_csr", spy)
    graph = connect(cpu.url).graph(layered.typed(cpu).name)
    (batch,) = graph.loader(("a", SEEDS), [2, 2], batch_size=7, layers="csr")
    assert batch.layers()[0]["a", "r0", "a"].edge_index.format == "csr"
    assert threads
    assert threading.current_thread() not in threads
    assert pickle.loads(pickle.dumps(batch)).layers()[1]["a", "r0", "a"].edge_index.shape[0] == 6
    assert batch.layers("edge_index")[1].num_dst == {"a": 6, "b": 0, "far": 0}


@pytest.mark.parametrize("format", [None, "edge_index", "csr"])
def test_layers_follow_new_columns_and_refuse_new_edges(cpu, format):
    (batch,) = layered.ordinary(cpu).loader([0], [3, 3], layers=format, **COLUMNS)
    batch.edge_data["w"], edges = -batch.edge_data["w"], batch.edge_index
    np.testing.assert_array_equal(batch.layers()[0].edge_data["w"], batch.edge_data["w"])
    for batch.edge_index in (edges[:, 1:], edges[:, ::-1], edges[::-1]):
        with pytest.raises(InvalidRequest, match="edges as they came"):
            batch.layers()


def test_what_has_no_layers_says_so(cpu):
    graph = create(cpu, [0, 2], [1, 3], member_offsets=[0, 2, 4])
    for batch in (graph.subgraph([0, 1]), graph.members([0])):
        with pytest.raises(InvalidRequest, match="has no layers"):
            batch.layers()
    with pytest.raises(InvalidRequest, match="has no layers"):
        list(graph.member_loader(layers="csr"))
    with pytest.raises(InvalidRequest, match="whole batch"):
        layered.typed(cpu).sample(("a", [0]), [1])["a"].layers()
    with pytest.raises(InvalidRequest, match="got 'coo'"):
        graph.sample([0], [1]).layers("coo")
    assert graph.sample([0], []).layers() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": True}, "got True"),
        ({"output": "jax"}, 'output is "batch", "pyg" or "dgl"'),
        ({"device": "cpu"}, "device needs"),
        ({"output": "dgl", "layers": "csr"}, "neither layers nor pad_to"),
        ({"output": "dgl", "pad_to": (9, 9)}, "neither layers nor pad_to"),
        ({"layers": "csr", "pad_to": (9, 9)}, "a size for each hop"),
    ],
)
def test_outputs_with_no_meaning_are_refused_at_once(cpu, options, message):
    with pytest.raises(InvalidRequest, match=message):
        layered.ordinary(cpu).loader(None, [1], **options)

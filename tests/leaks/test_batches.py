"""Views, labels, masks, dtypes and draws that must come out as they were meant."""

import multiprocessing

import httpx
import numpy as np
import pytest

import graphtap
from support.graphs import create, from_pairs
from support.oracle import assert_follows


@pytest.fixture
def seen(cpu):
    return from_pairs(cpu, [(1, 0), (2, 0), (3, 0)], edge_data={"w": [1.0, 2, 4]}).view(
        exclude_edges=[1]
    )


def test_a_view_outlives_with_node_data(seen):
    changed = seen.with_node_data({"h": np.zeros(4)})
    assert changed.sample([0], [-1], node_data=["h"]).n_id.tolist() == [0, 1, 3]
    assert changed.num_edges == 2


def test_all_the_links_of_a_view_are_those_that_it_shows(seen):
    def sources(batch):
        return batch.n_id[batch.edge_label_index[0]].tolist()

    assert sources(seen.sample_links(None, [1])) == [1, 3]
    assert sources(seen.sample_links([1], [1])) == [2]
    for labels in ([5, 6, 7], [5, 7]):  # For every edge, or for the links.
        (batch,) = seen.link_loader(None, [1], labels=labels, batch_size=9)
        assert (batch.input_id.tolist(), batch.edge_label.tolist()) == ([0, 2], [5, 7])


def test_a_readout_leaves_out_what_a_view_does(client):
    options = {"edge_data": {"w": [1.0, 2, 4]}, "num_nodes": 4}
    for members, sums in ((None, [5]), ([0, 2, 4], [1, 4])):
        graph = from_pairs(client, [(0, 1), (2, 3), (3, 2)], member_offsets=members, **options)
        assert graph.view(exclude_edges=[1]).readout("w", "sum", on="edges").tolist() == sums


def test_a_label_never_depends_on_the_others(cpu):
    graph = from_pairs(cpu, [(0, 1), (1, 2)], num_nodes=5)
    for call in (graph.sample_links, graph.link_loader):
        with pytest.raises(graphtap.InvalidRequest, match=r"labels\[0\] is 0.*labels \+ 1"):
            call([0, 1], [1], labels=[0, 1], negatives=1)
    assert graph.sample_links([0, 1], [1], labels=[0, 1]).edge_label.tolist() == [0, 1]
    assert graph.sample_links([1], [1], labels=[1], negatives=1).edge_label.tolist() == [1, 0]
    loader = graph.link_loader(None, [1], labels=[[0, 1], [1, 0]], negatives=0.5)
    assert [batch.edge_label.tolist() for batch in loader] == [[[0, 1], [0, 0]], [[1, 0], [0, 0]]]


def test_uint8_that_could_be_a_mask_is_refused(cpu):
    graph = from_pairs(cpu, [(0, 1), (1, 2), (2, 3)])
    nodes, edges = np.uint8([0, 0, 1, 1]), np.uint8([0, 0, 1])
    for call in (
        lambda: graph.sample(nodes, [0]),
        lambda: graph.negatives(nodes),
        lambda: graph.link_loader(edges, [0]),
        lambda: graph.view(exclude_edges=edges),
    ):
        with pytest.raises(graphtap.InvalidRequest, match="booleans for a mask, or wider"):
            call()
    with pytest.raises(graphtap.InvalidRequest, match="Pass a mask as booleans"):
        create(cpu, range(99), range(99)).view(exclude_edges=np.arange(99) % 2)
    assert graph.sample(np.uint8([3, 0, 1, 1]), [0]).n_id.tolist() == [3, 0, 1]


def test_dtype_is_for_features(client):
    y, node_data = [100000.0, 2049.0], {"x": np.ones((2, 2)), "day": np.zeros(2, "M8[ms]") + 1}
    graph = create(client, [1], [0], node_data=node_data | {"y": y}, edge_data={"t": [1.7e9]})
    options = {"time_attr": "t", "seed_time": [2e9, 2e9], "edge_data": ["t"], "dtype": "float16"}
    batch = graph.sample([0, 1], [1], node_data=["x", "day"], seed_data=["y"], **options)
    assert [rows.dtype for rows in batch.node_data.values()] == [np.float16, np.float64]
    assert (batch.seed_data["y"].tolist(), batch.edge_data["t"].tolist()) == (y, [1.7e9])
    for dtype in ({"x": np.float16}, {"*": "float16", "y": None}):
        found = graph.sample([0, 1], [1], node_data=["x", "y"], dtype=dtype).node_data
        assert (found["x"].dtype, found["y"].tolist()) == (np.float16, y)
    with pytest.raises(graphtap.InvalidRequest, match="no node or edge column 'Y'"):
        graph.sample([0], [1], dtype={"*": "float16", "Y": None})


def test_input_id_is_the_place_in_a_mask(cpu):
    torch = pytest.importorskip("torch")
    graph = from_pairs(cpu, [(0, 1), (1, 2), (2, 3)])
    (data,) = graph.loader(
        torch.tensor([False, False, True, True]), [1], batch_size=4, output="pyg"
    )
    assert data.input_id.tolist() == [2, 3]
    assert [b.input_id.item() for b in graph.link_loader([True, False, True], [1])] == [0, 2]


def test_pyg_counts_a_negatives_subgraph_to_its_link(cpu):
    pytest.importorskip("torch_geometric")
    graph = from_pairs(cpu, [(0, 1), (2, 3)], num_nodes=6)
    batch = graph.sample_links([0, 1], [0], negatives=1, disjoint=True)
    assert batch.to_pyg().batch.tolist() == [0, 1] * 4
    assert batch.batch.tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize("hidden", [False, True])
def test_labor_draws_parallel_edges_evenly(client, hidden):
    graph = from_pairs(client, [(1, 0)] * 9 + [(2, 0)] + [(3, 0)] * hidden)
    options = {"strategy": "labor", "return_e_id": True, "random_seed": 0}
    batches = (
        graph.link_loader([10] * 2000, [1], **options)
        if hidden
        else graph.loader([0] * 2000, [1], **options)
    )
    assert_follows([batch.e_id for batch in batches], {(edge,): 0.1 for edge in range(10)})


@pytest.mark.parametrize("width", [3, 300_000])
def test_writes_after_a_fork_stay_in_their_process(cpu, width):
    graph = create(cpu, [], [], node_data={"x": np.zeros((2, width), np.float32)})
    x = graph.sample([0], [0], node_data=["x"]).node_data["x"]
    context = multiprocessing.get_context("fork")

    def in_child(before, written):
        written.wait(30)
        assert x[0, :3].tolist() == before
        x[0, 0] = 7

    for turn in (1, 2):  # A second fork must keep what was written since the first.
        written = context.Event()
        child = context.Process(target=in_child, args=[x[0, :3].tolist(), written])
        child.start()
        x[0, turn] = turn
        written.set()
        child.join()
        assert child.exitcode == 0
    assert x[0, :3].tolist() == [0, 1, 2]
    assert not graph.sample([0], [0], node_data=["x"]).node_data["x"].any()


def test_every_reply_says_which_version_answered(cpu):
    graph = from_pairs(cpu, [(1, 0)])
    url = f"{cpu.url}/v1/graphs/{graph.name}"
    reply = httpx.post(f"{url}/sample", json={"seeds": [0], "num_neighbors": [1]}, trust_env=False)
    assert reply.json()["version"] == reply.headers["graphtap-version"] == graph.version
    assert (
        httpx.post(f"{url}/degrees", json={}, trust_env=False).headers["graphtap-version"]
        == graph.version
    )
    assert {b.version for b in [*graph.loader(None, [1]), graph.subgraph([0])]} == {graph.version}


def test_a_stray_word_does_not_turn_numbers_into_categories(cpu, tmp_path):
    (path := tmp_path / "e.csv").write_text("src,dst,w\n0,1,1.5\n1,2,2.5\n2,0,oops\n")
    with pytest.raises(graphtap.InvalidRequest, match=r"'oops'.*categories=\['w'\]"):
        cpu.load_graph("stray", path)
    assert cpu.load_graph("stray", path, categories=["w"]).categories("w", on="edges")[2] == "oops"
    path.write_text("src,dst\n1,2.0\n2,3\n")
    with pytest.raises(graphtap.InvalidRequest, match=r"both 2 and 2\.0"):
        cpu.load_graph("stray", path)

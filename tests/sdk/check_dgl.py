"""`to_dgl` against DGL itself. DGL needs an older torch, so only `make test-dgl` runs this."""

import dgl
import numpy as np
import pytest
import torch
from dgl.nn import HeteroGraphConv, SAGEConv
from numpy.testing import assert_array_equal

from graphtap import InvalidRequest
from support import layered
from support.graphs import create
from support.layered import COLUMNS, DST, SRC, X

SEEDS = [3, 0, 77, 40]
OPTIONS = COLUMNS | {"output": "dgl", "device": "cpu", "batch_size": 4}


def ends(graph, kind=None):
    """In the whole graph's ids."""
    src, _, dst = kind = graph.to_canonical_etype(kind)
    rows = graph.edges(etype=kind, order="eid")
    ids = graph.srcnodes[src].data[dgl.NID], graph.dstnodes[dst].data[dgl.NID]
    return np.stack([own[at].numpy() for own, at in zip(ids, rows, strict=True)])


def assert_is_of_the_graph(graph, kind=None, sources=SRC):
    columns = graph.edges[kind].data if kind else graph.edata
    ids = columns[dgl.EID].numpy()
    assert_array_equal(ends(graph, kind), [sources[ids], DST[ids]])
    assert_array_equal(columns["w"], ids + 1)


@pytest.mark.parametrize("expand", ["new", "all"])
def test_blocks_give_the_whole_graphs_output_and_gradients(cpu, expand):
    convs = torch.nn.ModuleList(SAGEConv(4, 4, "mean") for _ in range(2))
    options = OPTIONS | {"expand": expand, "seed_data": ["y"]}
    ((inputs, outputs, blocks),) = layered.ordinary(cpu).loader(SEEDS, [-1, -1], **options)
    assert outputs.tolist() == blocks[-1].dstdata["y"].tolist() == SEEDS
    assert blocks[-1].dstdata["input_id"].tolist() == [0, 1, 2, 3]
    assert_array_equal(blocks[-1].dstdata["x"], X[SEEDS])
    ours, theirs, whole = blocks[0].srcdata["x"], torch.from_numpy(X), dgl.graph((SRC, DST))
    assert_array_equal(ours, X[inputs])
    for conv, block in zip(convs, blocks, strict=True):
        assert_is_of_the_graph(block)
        ours, theirs = conv(block, ours), conv(whole, theirs)
    found = [(h, torch.autograd.grad(h.sum(), convs.parameters())) for h in (ours, theirs[SEEDS])]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_typed_blocks_give_the_whole_graphs_output(cpu):
    ((inputs, outputs, blocks),) = layered.typed(cpu).loader(("a", SEEDS), [-1, -1], **OPTIONS)
    sources = {kind: np.roll(SRC, int(kind[1][1:])) for kind in blocks[0].canonical_etypes}
    whole = dgl.heterograph(
        {kind: (src, DST) for kind, src in sources.items()}, dict.fromkeys(inputs, len(X))
    )
    conv = HeteroGraphConv({kind[1]: SAGEConv(4, 4, "mean") for kind in sources})
    theirs = {t: torch.from_numpy(X * k) for k, t in enumerate(["a", "b", "far"], 1)}
    ours = blocks[0].srcdata["x"]
    for block in blocks:
        for kind, src in sources.items():
            assert_is_of_the_graph(block, kind, src)
        ours, theirs = conv(block, ours), conv(whole, theirs)
    torch.testing.assert_close(ours["a"], theirs["a"][outputs["a"]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(("mode", "negatives"), [("binary", 0), ("binary", 2), ("triplet", 2)])
def test_links_come_as_graphs_on_the_last_blocks_destinations(cpu, mode, negatives, is_typed):
    graph, kind = (layered.typed(cpu), "r1") if is_typed else (layered.ordinary(cpu), None)
    options = OPTIONS | {"mode": mode, "negatives": negatives, "edge_type": kind}
    ((_, positive, *negative, blocks),) = graph.link_loader(range(4), [2], **options)
    sources = np.roll(SRC, is_typed)[:4]
    assert_array_equal(ends(positive, kind), [sources, DST[:4]])
    assert positive.num_nodes() == blocks[-1].num_dst_nodes()
    assert [each.num_edges() for each in negative] == [8] * bool(negatives)
    if mode == "triplet":
        assert_array_equal(ends(negative[0], kind)[0], sources.repeat(2))


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_links_of_many_types_and_their_shared_negatives(cpu, mode):
    edges = {("a", f"r{i}", "a"): (np.roll(SRC, i), DST) for i in range(3)}
    graph, options = create(cpu, edges=edges), {"mode": mode, "shared_negatives": 5}
    links, options = {"r2": [0, 1], "r0": [3]}, options | {"random_seed": 0}
    _, positive, negative, _ = graph.sample_links(links, [2], **options).to_dgl()
    plain = graph.sample_links(links, [2], **options | {"mode": "binary"})
    pairs, types = plain["a"].n_id[plain.edge_label_index[:, 3:]], plain.edge_label_type[3:]
    for number, relation in enumerate(["r0", "r1", "r2"]):
        own = links.get(relation, [])
        assert_array_equal(ends(positive, relation), [np.roll(SRC, number)[own], DST[own]])
        assert_array_equal(ends(negative, relation), pairs[:, types == number])
    joined = graph.sample_links(links, [2], homogeneous=True, **options).to_dgl()[1]
    assert joined.edata["edge_label_type"].tolist() == [2, 2, 0]


def test_subgraphs_and_members_come_as_graphs(cpu):
    subgraph = layered.ordinary(cpu).subgraph(range(30, -1, -1), **COLUMNS).to_dgl()
    assert_is_of_the_graph(subgraph)
    assert_array_equal(subgraph.ndata["x"], X[30::-1])
    graph = create(cpu, [0, 2, 3], [1, 3, 4], member_offsets=[0, 2, 5], member_data={"y": [7, 8]})
    ((batched, columns),) = graph.member_loader(
        [1, 0], batch_size=2, member_data=["y"], output="dgl"
    )
    assert [(g.num_nodes(), g.num_edges()) for g in dgl.unbatch(batched)] == [(3, 2), (2, 1)]
    assert columns["y"].tolist() == [8, 7]


def test_an_induced_batch_has_a_graph_in_place_of_blocks(cpu):
    graph, options = layered.ordinary(cpu), OPTIONS | {"subgraph_type": "induced", "disjoint": True}
    ((inputs, outputs, subgraph),) = graph.loader(SEEDS, [2, 2], seed_data=["y"], **options)
    assert_is_of_the_graph(subgraph)
    assert outputs.tolist() == inputs[:4].tolist() == subgraph.ndata["y"][:4].tolist() == SEEDS
    assert subgraph.ndata["batch"][:4].tolist() == [0, 1, 2, 3]
    ((_, positive, subgraph),) = graph.link_loader(range(4), [2], **options)
    assert_array_equal(ends(positive), [SRC[:4], DST[:4]])
    assert_is_of_the_graph(subgraph)


def test_aggregated_rows_and_tensors_reach_the_first_block(cpu):
    batch = layered.ordinary(cpu).sample(SEEDS, [2, 2], node_data=["x"], pre_aggregate=["x"])
    rows = batch.node_data["x"] = torch.from_numpy(batch.node_data["x"])
    (block,) = batch.to_dgl("cpu")[2]
    assert block.srcdata["x"].data_ptr() == rows.data_ptr()
    assert_array_equal(block.srcdata["neighbor_x"], batch.neighbor_data["x"])


def test_what_dgl_cannot_hold_is_refused(cpu):
    graph = create(cpu, [1], [0], keys=["ann", "bob"])
    with pytest.raises(InvalidRequest, match="at least one hop"):
        graph.sample([0], []).to_dgl()
    with pytest.raises(InvalidRequest, match="text keys"):
        graph.sample([0], [1], return_keys=True).to_dgl()
    with pytest.raises(InvalidRequest, match="leave out pad_to"):
        next(iter(graph.loader([0], [1], pad_to=(3, 1)))).to_dgl()

"""Public graphs, each loaded by one command, against counts made with pandas and SciPy."""

import shlex

import numpy as np
import pytest
import scipy.sparse

from support.cli import run

TRIPLES = "--columns head,relation,tail"
WN18RR = "wn18rr/train.txt wn18rr/valid.txt wn18rr/test.txt"
FACEBOOK = "facebook-pages/facebook"
AIR = "air-routes/air-routes-latest"
COMMANDS = {  # nodes, edges, self-loops, duplicates, highest in-degree
    "cora/edges.csv --nodes cora/labels.csv --features x=cora/features.npz": (
        2708,
        10858,
        0,
        302,
        169,
    ),
    "cora/edges.csv --coalesce": (2708, 10556, 0, 0, 168),
    "cora/cora.cites": (2708, 5429, 0, 0, 5),
    "pubmed/edges.csv --nodes pubmed/labels.csv": (19717, 88676, 6, 25, 171),
    "mutag": (3371, 7442, 0, 0, 4),
    "wiki-vote/wiki-Vote.txt": (7115, 103689, 0, 0, 457),
    "ca-grqc/ca-GrQc.txt": (5242, 28980, 12, 0, 81),
    "quakers/quaker-edges.csv --nodes quakers/quaker-nodes.csv": (96, 162, 0, 0, 11),
    f"{AIR}-edges.csv --nodes {AIR}-nodes.csv": (3749, 57645, 0, 0, 312),
    "bitcoin-otc/soc-sign-bitcoinotc.csv.gz --columns source,target,rating,time": (
        5881,
        35592,
        0,
        0,
        535,
    ),
    "matrix-market/karate.mtx": (34, 156, 0, 0, 17),
    "matrix-market/jagmesh7.mtx": (1138, 7450, 1138, 0, 7),
    "acm/pa.txt --edge-type paper:by:author --features paper:x=acm/p_feat.npz": (
        4019 + 7167,
        13407,
        0,
        0,
        63,
    ),
    "acm/ps.txt --edge-type paper:on:subject": (4019 + 60, 4019, 0, 0, 1841),
    "wn18rr/train.txt --columns head,kind,tail": (40559, 86835, 7, 109, 476),
    f"{WN18RR} --columns head,kind,tail": (40943, 93003, 9, 124, 514),
    f"{WN18RR} {TRIPLES}": (40943, 93003, 9, 0, 514),
    f"{FACEBOOK}_edges.csv --nodes {FACEBOOK}_target.csv --features {FACEBOOK}.json": (
        22470,
        171002,
        179,
        0,
        643,
    ),
    f"{FACEBOOK}_edges.csv --undirected": (22470, 341825, 179, 0, 709),
    "ogbg_molbace": (51577, 55768, 0, 0, 3),
}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[:40])
def test_counts(cpu, data, command, monkeypatch):
    monkeypatch.chdir(data)
    output = run("load", "real", *shlex.split(command), "--url", cpu.url)
    nodes, edges, loops, duplicates, most = COMMANDS[command]
    assert f"{nodes:,} nodes, {edges:,} edges, {loops:,} self-loops, {duplicates:,} dup" in output
    assert cpu.graph("real").summary().max_in_degree == most


def test_cora_rows_line_up(cpu, data):
    folder = data / "cora"
    nodes, features = [folder / "labels.csv", folder / "split.csv"], {"x": folder / "features.npz"}
    graph = cpu.load_graph("real", folder / "edges.csv", nodes=nodes, features=features)
    np.testing.assert_array_equal(graph.take("x"), scipy.sparse.load_npz(features["x"]).toarray())
    assert graph.nodes(where={"split": "train"}).tolist() == list(range(140))
    assert graph.take("label", [0, 1]).tolist() == [3, 4]


def test_air_routes_keeps_its_codes_and_gaps(cpu, data):
    graph = cpu.load_graph("real", data / f"{AIR}-edges.csv", nodes=data / f"{AIR}-nodes.csv")
    assert {"NA", "NAN"} <= set(graph.categories("code"))
    assert np.isnan(graph.take("dist", on="edges")).sum() == 7008
    assert graph.summary().isolated == 7


def test_names_and_leading_zeros_are_kept(cpu, data):
    graph = cpu.load_graph("real", data / "wn18rr/train.txt", columns=["head", "relation", "tail"])
    assert len(graph.schema.edges) == 11
    first = graph.ids(["00260881", "00260622"])
    assert graph.edge_ids(first[:1], first[1:], edge_type="_hypernym").tolist() == [0]


def test_collections(cpu, data):
    mutag = cpu.load_graph("real", data / "mutag")
    assert np.unique_counts(mutag.members(member_data=["y"]).member_data["y"]).counts.tolist() == [
        63,
        125,
    ]
    bace = cpu.load_graph("real", data / "ogbg_molbace")
    batch = bace.members(node_data=["x"], edge_data=["edge_attr"], member_data=["split"])
    assert (batch.node_data["x"].shape, batch.edge_data["edge_attr"].shape) == (
        (51577, 9),
        (55768, 3),
    )
    counts = dict(
        zip(
            bace.categories("split", on="members"),
            np.bincount(batch.member_data["split"]),
            strict=True,
        )
    )
    assert counts == {"train": 1210, "valid": 151, "test": 152}


def test_typed_sampling_and_walks_on_acm(client, data):
    files = {
        ("paper", "by", "author"): data / "acm/pa.txt",
        ("paper", "on", "subject"): data / "acm/ps.txt",
    }
    graph = client.load_graph("real", files, add_reverse=True)
    batch = graph.sample(("paper", range(60)), {"rev_by": [10, 10], "*": [5, 5]}, return_e_id=True)
    paper, author = np.loadtxt(files["paper", "by", "author"], int)[batch["rev_by"].e_id].T
    assert len(paper) > 100
    assert batch["author"].n_id[batch["rev_by"].edge_index[0]].tolist() == author.tolist()
    walks = graph.random_walk(range(99), 4, metapath=["on", "rev_on"])
    assert (walks[:, 1] == walks[:, 3]).all()


def test_temporal_links_on_bitcoin_otc(client, data):
    path = data / "bitcoin-otc/soc-sign-bitcoinotc.csv.gz"
    graph = client.load_graph("real", path, columns=["source", "target", "rating", "time"])
    _, test = graph.split_edges([0.98, 0.02], by="time")
    options = {"time_attr": "time", "strategy": "last", "edge_data": ["time"], "negatives": 1}
    for batch in graph.link_loader(test, [5, 5], batch_size=256, **options):
        now = batch.edge_label_time[batch.batch[batch.edge_index[1]]]
        assert (batch.edge_data["time"] < now).all()
        assert len(now) > 1000


def test_triplets_on_wn18rr(client, data):
    graph = client.load_graph(
        "real", data / "wn18rr/train.txt", columns=["head", "relation", "tail"], add_reverse=True
    )
    options = {"edge_type": "_hypernym", "negatives": 3, "mode": "triplet", "return_e_id": True}
    batch = graph.sample_links(range(500), [3, 3], **options)
    assert min(batch["_hypernym"].e_id.min(), batch["rev__hypernym"].e_id.min()) >= 500
    src, wrong = (
        batch["node"].n_id[rows].ravel() for rows in (batch.src_index, batch.dst_neg_index)
    )
    assert (graph.edge_ids(src.repeat(3), wrong, edge_type="_hypernym") == -1).all()


def test_views_labor_and_node2vec_on_facebook(client, data):
    graph = client.load_graph("real", data / f"{FACEBOOK}_edges.csv", undirected=True)
    _, test = graph.split_edges([0.9, 0.1], random_seed=0)
    seen, options = graph.view(exclude_edges=test), {"return_e_id": True, "random_seed": 0}
    plain, labor = (
        seen.sample(range(500), [10, 10], strategy=s, **options) for s in ("uniform", "labor")
    )
    assert len(labor.n_id) < 0.9 * len(plain.n_id)
    taken = seen.random_walk(range(500), 20, p=0.5, q=2, **options)[1]
    assert not np.isin(np.concatenate([plain.e_id, labor.e_id, taken.ravel()]), test).any()

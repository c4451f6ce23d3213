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

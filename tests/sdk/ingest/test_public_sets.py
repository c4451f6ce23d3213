"""Every public set, edge for edge and value for value, against pandas, NumPy and SciPy."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from support.tables import pairs, values

PLAIN = {"sep": "\t", "header": None}
AIR = "air-routes/air-routes-latest"
OTC = ["source", "target", "rating", "time"]
TABLES = {  # The options for graphtap and for pandas, the ends, and the node tables.
    "cora/edges.csv": ({}, {}, ["src", "dst"], ["cora/labels.csv", "cora/split.csv"]),
    "cora/cora.cites": ({}, PLAIN, [0, 1], []),
    "pubmed/edges.csv": ({}, {}, ["src", "dst"], ["pubmed/labels.csv", "pubmed/split.csv"]),
    "wiki-vote/wiki-Vote.txt": ({}, PLAIN | {"skiprows": 4}, [0, 1], []),
    "ca-grqc/ca-GrQc.txt": ({}, PLAIN | {"skiprows": 5}, [0, 1], []),
    "quakers/quaker-edges.csv": ({}, {}, ["Source", "Target"], ["quakers/quaker-nodes.csv"]),
    f"{AIR}-edges.csv": ({}, {}, ["~from", "~to"], [f"{AIR}-nodes.csv"]),
    "bitcoin-otc/soc-sign-bitcoinotc.csv.gz": ({"columns": OTC}, {"names": OTC}, OTC[:2], []),
    "facebook-pages/facebook_edges.csv": (
        {},
        {},
        ["id_1", "id_2"],
        ["facebook-pages/facebook_target.csv"],
    ),
}


def read(path, **options):
    exact = {"keep_default_na": False, "na_values": [""]}
    return pd.read_csv(path, **exact, **options)


def assert_columns(graph, frame, on):
    for name, column in frame.items():
        stored = name.lstrip("~").partition(":")[0]
        found = pd.Series(values(graph, stored, on))
        if stored == "date":
            found = pd.to_datetime(found, unit="s").dt.strftime("%Y-%m-%d %H:%M:%S UTC")
        elif column.dtype == "str":
            column = column.str.strip(" ")
        assert found.isna().tolist() == column.isna().tolist(), name
        assert found.dropna().tolist() == column.dropna().tolist(), name


@pytest.mark.parametrize("name", TABLES)
def test_tables(cpu, data, name):
    ours, theirs, ends, nodes = TABLES[name]
    graph = cpu.load_graph("real", data / name, nodes=[data / each for each in nodes], **ours)
    edges = read(data / name, **theirs)
    assert pairs(graph) == list(edges[ends].itertuples(index=False, name=None))
    assert_columns(graph, edges.drop(columns=ends), "edges")
    for each in nodes:
        assert_columns(graph, read(data / each, index_col=0).loc[graph.keys()], "nodes")


def test_triples(cpu, data):
    files, names = sorted((data / "wn18rr").glob("[tv]*.txt")), ["head", "relation", "tail"]
    graph = cpu.load_graph("real", files, columns=names)
    triples = pd.concat(read(file, names=names, dtype=str, **PLAIN) for file in files)
    expected = {
        name: list(zip(own["head"], own["tail"], strict=True))
        for name, own in triples.groupby("relation")
    }
    assert {name.split(":")[1]: pairs(graph, name) for name in graph.schema.edges} == expected


@pytest.mark.parametrize("name", ["karate", "jagmesh7"])
def test_matrices(cpu, data, name):
    entries = np.loadtxt(
        path := data / f"matrix-market/{name}.mtx", int, comments="%", usecols=[0, 1]
    )[1:]
    expected = {*map(tuple, entries.tolist()), *map(tuple, entries[:, ::-1].tolist())}
    assert sorted(pairs(cpu.load_graph("real", path))) == sorted(expected)


def test_features(cpu, data):
    files = {
        ("paper", "by", "author"): data / "acm/pa.txt",
        ("paper", "on", "subject"): data / "acm/ps.txt",
    }
    features = {"x": data / "acm/p_feat.npz", "y": data / "acm/labels.npy"}
    graph = cpu.load_graph("real", files, features={"paper": features})
    for kind, path in files.items():
        np.testing.assert_array_equal(pairs(graph, kind), np.loadtxt(path, int))
    np.testing.assert_array_equal(
        graph.take("x", type="paper"), scipy.sparse.load_npz(features["x"]).toarray()
    )
    np.testing.assert_array_equal(graph.take("y", type="paper"), np.load(features["y"]))

    lists = data / "facebook-pages/facebook.json"
    graph = cpu.load_graph("real", lists.with_name("facebook_edges.csv"), features={"x": lists})
    expected = sorted(
        {(int(key), c) for key, own in json.loads(lists.read_text()).items() for c in own}
    )
    np.testing.assert_array_equal(np.argwhere(graph.take("x")), expected)


def test_collections(cpu, data):
    def numbers(name):
        return np.loadtxt(data / name, int, delimiter=",")

    graph = cpu.load_graph("real", data / "mutag")
    members = graph.members(member_data=["y"])
    for found, name in (
        (pairs(graph), "A"),
        (graph.take("label"), "node_labels"),
        (values(graph, "label"), "edge_labels"),
        (members.batch + 1, "graph_indicator"),
        (members.member_data["y"], "graph_labels"),
    ):
        np.testing.assert_array_equal(found, numbers(f"mutag/MUTAG_{name}.txt"))

    graph = cpu.load_graph("real", data / "ogbg_molbace")
    members, edges = graph.members(member_data=["y", "split"]), np.array(pairs(graph))
    for found, name in (
        (edges - members.ptr[members.batch[edges]], "raw/edge"),
        (graph.take("x"), "raw/node-feat"),
        (values(graph, "edge_attr"), "raw/edge-feat"),
        (np.diff(members.ptr), "raw/num-node-list"),
        (members.member_data["y"], "raw/graph-label"),
        (np.flatnonzero(members.member_data["split"] == 0), "split/scaffold/test"),
    ):
        expected = numbers(f"ogbg_molbace/{name}.csv.gz")
        np.testing.assert_array_equal(found, np.sort(expected) if "split" in name else expected)

import gzip
import json

import duckdb
import httpx
import networkx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import graphtap
from support.graphs import create
from support.tables import pairs

CLEAN = """source,target,weight,when
ann,bob,0.5,2024-03-15
bob,cy,1.25,2024-04-01
cy,ann,2,2024-04-02
"""


def test_a_clean_table(load):
    graph = load(CLEAN)
    assert pairs(graph) == [("ann", "bob"), ("bob", "cy"), ("cy", "ann")]
    assert graph.take("weight", on="edges").tolist() == [0.5, 1.25, 2]
    assert graph.take("when", [0], on="edges").tolist() == [1710460800]


def dates(text, spell):
    for month, day in (("03", "15"), ("04", "01"), ("04", "02")):
        text = text.replace(f"2024-{month}-{day}", spell.format(d=day, m=month))
    return text


SPELLINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Who knows whom, 2024\n\n" + CLEAN,
    "padded title": "Friends,,,\n,,,\n" + CLEAN,
    "comments": "# from, to\n% more\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "letter case": CLEAN.replace("source,target", "FROM,To"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "day first": dates(CLEAN, "{d}.{m}.2024"),
    "month first": dates(CLEAN, "{m}/{d}/2024"),
    "timestamps": dates(CLEAN, "2024-{m}-{d}T02:00:00+02:00"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_graph(load, spelling):
    assert load(SPELLINGS[spelling]).version == load(CLEAN).version


def test_other_formats_give_the_same_graph(load, cpu):
    version = load(CLEAN).version
    duckdb.execute("COPY (FROM 'edges.csv') TO 'e.parquet'; COPY (FROM 'edges.csv') TO 'e.jsonl'")
    assert load(None, "e.parquet").version == load(None, "e.jsonl").version == version
    assert load(gzip.compress(CLEAN.encode()), "it's [1].tsv.gz").version == version
    url, headers = f"{cpu.url}/v1/graphs/sent", {"content-type": "text/csv"}
    assert (
        httpx.put(url, content=CLEAN, headers=headers, trust_env=False, timeout=60).json()[
            "version"
        ]
        == version
    )
    refusal = httpx.put(url, content="1,2,3\n", headers=headers, trust_env=False).json()["message"]
    assert refusal.startswith("The body: there is no header")


@pytest.mark.parametrize(
    "edges",
    [
        [(0, 1), (1, 2)],
        [(1, 2), (3, 1)],
        [(10**12, -5), (7, 2**63 - 1)],
        [(2**64 - 1, 3), (3, 2**63)],
        [("007", "7"), ("7", "1.0")],
        [("NA", "null"), ("null", "é#1")],
        [("#a", "#b"), ("#b", "#c")],
    ],
)
def test_ids_are_kept_exactly_and_the_first_edge_is_no_header(load, edges):
    graph = load("".join(f"{src}\t{dst}\n" for src, dst in edges))
    assert pairs(graph) == edges
    assert graph.keys(graph.ids(list(edges[0]))) == list(edges[0])


@pytest.mark.parametrize(
    ("text", "cause", "settled_by"),
    [
        ("person,friend\nann,bob\n", "header or an edge", {"header": True}),
        ("1,2,3\n4,5,6\n", "columns=", {"columns": ["src", "dst", "w"]}),
        ("a,b,c\n1,2,3\n", "source= and target=", {"source": "B", "target": "c"}),
        ("src,from,dst\n1,2,3\n", "source=", {"source": "from"}),
        ("src;dst;w\n1;2;1,234\n", "decimal=", {"decimal": ","}),
        ("src,dst,t\n1,2,01/02/2024\n", "date_format=", {"date_format": "%d/%m/%Y"}),
        ("1:2\n3:4\n", "delimiter=", {"delimiter": ":"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(load, text, cause, settled_by):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        load(text)
    assert load(text, **settled_by).num_edges > 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("src,dst\n1,2\n3,\n", "row 2 of the data has no dst"),
        ("src,dst\n1,2\n3,4,5\n6,7\n8,9\n", 'line 3, "3,4,5" does not have 2'),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 1 has 2 values"),
        ("1 2\n3 4\n5\n6 7\n", '"5" does not have 2 values'),
        ("src,dst\n1,2\nsrc,dst\n3,4\n", "repeats the header"),
        ("src,dst\né,b\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_broken_file_names_its_fault(load, text, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        load(text)


def test_node_tables_join_by_id(load):
    files = {
        "a.csv": "Id,age,team\ncy,3,red\nann,1,\ndi,4,red\nbob,2,blue\n",
        "b.csv": "h;node\n1,5;bob\n",
    }
    with pytest.raises(
        graphtap.InvalidRequest, match=r"b.csv: the id 'ann' has no row \(3 in all\)"
    ):
        load(CLEAN, files=files, nodes=list(files))
    graph = load(CLEAN, nodes=list(files), allow_missing=True)
    ids = graph.ids(["ann", "bob", "cy", "di"])
    assert graph.take("age", ids).tolist() == [1, 2, 3, 4]
    np.testing.assert_equal(graph.take("h", ids), [np.nan, 1.5, np.nan, np.nan])
    assert (graph.take("team", ids).tolist(), graph.categories("team")) == (
        [-1, 0, 1, 1],
        ["blue", "red"],
    )
    assert graph.keys(graph.nodes(where={"team": "red", "age": [4, 1]})) == ["di"]
    with pytest.raises(graphtap.InvalidRequest, match="no team category 'green'"):
        graph.nodes(where={"team": "green"})
    with pytest.raises(graphtap.InvalidRequest, match="'ann' has several rows"):
        load(CLEAN, files={"a.csv": files["a.csv"] + "ann,9,red\n"}, nodes="a.csv")


@pytest.mark.parametrize(
    ("edges", "options", "keys"),
    [
        ("0,3\n", {}, [0, 1, 2, 3]),
        ("0,1\n", {}, [0, 1, 2, 3]),
        ("1,4\n", {}, [1, 2, 3, 4]),
        ("1,3\n", {"first_id": 1}, [1, 2, 3, 4]),
        ("70,5\n", {"nodes": "n.csv"}, [9, 70, 5, 8]),
        ("1,3\n", {}, "first_id="),
        ("70,5\n", {}, "not row numbers"),
        ("0,4\n", {}, "outside the 4 nodes"),
    ],
)
def test_rows_of_features_never_misalign(load, edges, options, keys):
    given = {
        "files": {"x.npy": np.arange(4.0), "n.csv": "id\n9\n70\n5\n8\n"},
        "features": {"x": "x.npy"},
    }
    if isinstance(keys, str):
        with pytest.raises(graphtap.InvalidRequest, match=keys):
            load(edges, **given, **options)
    else:
        graph = load(edges, **given, **options)
        assert graph.take("x", graph.ids(keys)).tolist() == [0, 1, 2, 3]
        assert pairs(graph) == [tuple(json.loads(f"[{edges}]"))]


def test_node_types_keep_their_own_keys(load, cpu):
    files = {"e.csv": "src,dst\nann,pen\nbob,ink\n", "u.csv": "id,age\nann,30\nbob,40\n"}
    load(CLEAN, files=files | {"mixed.csv": "src,dst\n10,pen\n9,ink\n"})
    kind = "user", "buys", "item"
    graph = cpu.load_graph("typed", {kind: "e.csv"})
    assert (graph.keys(type="user"), graph.keys(type="item")) == (["ann", "bob"], ["ink", "pen"])
    graph = cpu.load_graph("typed", {kind: "e.csv"}, nodes={"user": "u.csv"})
    assert graph.take("age", type="user").tolist() == [30, 40]
    assert cpu.load_graph("typed", {kind: "mixed.csv"}).keys(type="user") == [9, 10]


def test_features_by_id(load):
    files = {
        "f.json": '{"cy": [2], "ann": [0, 1], "bob": []}',
        "g.csv": "id,a,b\nbob,1,2\ncy,3,4\nann,5,6\n",
    }
    graph = load(CLEAN, files=files, features={"f": "f.json", "g": "g.csv"})
    assert graph.take("f").tolist() == [[1, 1, 0], [0, 0, 0], [0, 0, 1]]
    assert graph.take("g").tolist() == [[5, 6], [1, 2], [3, 4]]


def test_arrays_and_matrices(load, cpu):
    edges, matrix = (
        [(0, 1), (1, 2), (2, 2)],
        scipy.sparse.coo_array(([2.0, 3, 4], ([0, 1, 2], [1, 2, 2])), (4, 4)),
    )
    assert pairs(load(np.array(edges), "e.npy")) == pairs(load(np.array(edges).T, "e.npy")) == edges
    np.savez("e.npz", edge_index=np.array(edges).T, x=np.eye(4), edge_w=np.ones(3))
    named = load(None, "e.npz")
    assert (pairs(named), named.take("x").shape, named.take("edge_w", on="edges").shape) == (
        edges,
        (4, 4),
        (3,),
    )
    scipy.sparse.save_npz("m.npz", matrix)
    direct = create(cpu, matrix)
    assert (direct.num_nodes, direct.take("weight", on="edges").tolist()) == (4, [2, 3, 4])
    assert load(None, "m.npz").version == direct.version
    scipy.io.mmwrite("m.mtx", matrix)
    assert pairs(load(None, "m.mtx")) == [(1, 2), (2, 3), (3, 3)]
    with pytest.raises(graphtap.InvalidRequest, match="cannot be read"):
        load(np.array([{}]), "pickle.npy")


def test_undirected_edges_share_their_id_and_data(client):
    options = {"edge_data": {"w": [5, 6, 7]}, "undirected": True}
    graph = create(client, [0, 1, 1], [1, 1, 0], **options)
    batch = graph.sample([0, 1], [-1], return_e_id=True, edge_data=["w"])
    assert (batch.e_id.tolist(), batch.edge_data["w"].tolist()) == (
        [0, 2, 0, 1, 2],
        [5, 7, 5, 6, 7],
    )
    merged = create(client, [0, 1, 1], [1, 1, 0], coalesce=True, **options)
    assert (merged.num_edges, merged.take("w", on="edges").tolist()) == (3, [5, 6])


def test_add_reverse_shares_ids_and_data(client):
    graph = create(
        client,
        edges={("a", "r", "b"): ([0, 0], [2, 1])},
        edge_data={"r": {"w": [5, 6]}},
        add_reverse=True,
    )
    batch = graph.sample(("a", [0]), [-1], edge_data=["w"])
    assert (batch["b"].n_id.tolist(), batch["rev_r"].edge_data["w"].tolist()) == ([2, 1], [5, 6])


def test_sampling_by_key_over_http(load, cpu):
    graph = load(CLEAN)
    url = f"{cpu.url}/v1/graphs/{graph.name}"
    batch = httpx.post(
        f"{url}/sample", json={"keys": ["bob"], "num_neighbors": [1]}, trust_env=False
    ).json()
    assert httpx.post(f"{url}/keys", json={"ids": batch["n_id"]}, trust_env=False).json() == {
        "values": ["bob", "ann"]
    }
    with pytest.raises(graphtap.InvalidRequest, match="no key 'zed'"):
        graph.ids(["zed"])


def test_from_networkx(cpu):
    club = networkx.relabel_nodes(networkx.karate_club_graph(), "n{}".format)
    graph = cpu.from_networkx("club", club)
    assert graph.degrees().tolist() == [degree for _, degree in club.degree]
    assert set(graph.keys(graph.nodes(where={"club": "Officer"}))) == {
        n for n, c in club.nodes("club") if c == "Officer"
    }
    assert graph.take("weight", on="edges").tolist() == [w for _, _, w in club.edges(data="weight")]


def test_from_pyg(cpu):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    edge_index, x = torch.tensor([[0, 1], [1, 2]]), torch.rand(4, 2, requires_grad=True)
    graph = cpu.from_pyg("pyg", pyg.Data(x.bfloat16(), edge_index, torch.ones(2, 5)))
    assert (pairs(graph), graph.take("edge_attr", on="edges").shape) == ([(0, 1), (1, 2)], (2, 5))
    assert graph.take("x").astype(float).tolist() == x.bfloat16().tolist()
    typed = pyg.HeteroData(
        {"a": {"x": x}, "b": {"num_nodes": 9}, ("a", "r", "b"): {"edge_index": edge_index}}
    )
    graph = cpu.from_pyg("pyg", typed)
    assert (graph.num_nodes, graph.take("x", type="a").tolist()) == (13, x.tolist())

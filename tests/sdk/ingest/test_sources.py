"""Folders, archives, frames and graph files; and files that are damaged or empty."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from datetime import datetime

import duckdb
import networkx
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphtap
from support.tables import pairs, values, write

TEXT, CHAIN = "src,dst\n0,1\n1,2\n", [(0, 1), (1, 2)]
FIRST, SECOND = {"src": [0], "dst": [1]}, {"src": [1], "dst": [2]}


def zipped(content, *names):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in names or ["e.csv"]:
            archive.writestr(name, content)
    return packed.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(packed := io.BytesIO())
    return packed.getvalue()


def with_xml_changed(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as source:
        files = {name: source.read(name) for name in source.namelist()}
    assert any(old in content for content in files.values())
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content.replace(old, new))
    return packed.getvalue()


PACKERS = {
    "e.csv.gz": gzip.compress,
    "e.csv.bz2": bz2.compress,
    "e.csv.xz": lzma.compress,
    "e.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "e.zip": zipped,
}


@pytest.mark.parametrize("name", PACKERS)
def test_a_packed_file_loads_unless_it_is_cut_off(load, name):
    assert pairs(load(PACKERS[name](TEXT.encode()), name)) == CHAIN
    long = PACKERS[name]((TEXT + "".join(f"{n},{n * n}\n" for n in range(9999))).encode())
    with pytest.raises(graphtap.InvalidRequest, match=f"{name}: the file is damaged"):
        load(long[:-9], name)


def test_a_checksum_is_tested_however_long_the_file(load):
    text = "src,dst\n" + "".join(f"{n},{n + 1}\n" for n in range(1000))
    packed = gzip.compress(text.encode(), compresslevel=0)
    with pytest.raises(graphtap.InvalidRequest, match="damaged"):
        load(packed.replace(b"999,1000", b"199,1000"), "e.csv.gz")


def test_a_workbook_gives_its_only_sheet(load, monkeypatch):
    rows = [["src", "dst", "w"], [0, 1, 0.5], [1.0, 2]]
    graph = load(workbook(one=rows), "e.xlsx")
    np.testing.assert_equal((pairs(graph), values(graph, "w")), (CHAIN, [0.5, np.nan]))
    with pytest.raises(graphtap.InvalidRequest, match="sheet="):
        load(workbook(one=rows, two=rows[:2]), "e.xlsx")
    assert pairs(load(None, "e.xlsx", sheet="two")) == CHAIN[:1]
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(graphtap.InvalidRequest, match="pip install openpyxl"):
        load(None, "e.xlsx")


def test_a_sheet_that_misstates_its_size_is_read_whole(load):
    book = workbook(one=[["src", "dst", "w"], [0, 1, 5], [1, 2, 6]])
    graph = load(with_xml_changed(book, b'ref="A1:C3"', b'ref="A1:B2"'), "e.xlsx")
    np.testing.assert_equal((pairs(graph), values(graph, "w")), (CHAIN, [5, 6]))


def test_a_formula_needs_its_saved_value(load):
    book = workbook(one=[["src", "dst", "w"], [0, 1, 0.5], [1, 2, "=1+1"]])
    with pytest.raises(graphtap.InvalidRequest, match="formula in C3"):
        load(book, "e.xlsx")
    cell = b'<c r="C3"'
    graph = load(with_xml_changed(book, cell, cell + b' t="str"'), "e.xlsx")  # It gave "".
    np.testing.assert_equal(values(graph, "w"), [0.5, np.nan])
    graph = load(with_xml_changed(book, b"</f>", b"</f><v>2</v>"), "e.xlsx")
    np.testing.assert_equal(values(graph, "w"), [0.5, 2])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("e.csv", "src,dst\n", "no rows"),
        ("e.csv", "\n \n", "empty"),
        ("e.jsonl", "\n", "empty"),
        ("e.jsonl", '{"src":0,"dst":1}\n{"src":1,', "Malformed JSON"),
        (
            "e.parquet",
            {"src": pa.array([], pa.int64()), "dst": pa.array([], pa.int64())},
            "no rows",
        ),
        ("e.parquet", b"PAR1 and no more", "e.parquet"),
        ("e.npy", np.zeros((0, 2), int), "no edges"),
        ("e.zip", zipped(TEXT, "a.csv", "b.csv"), "Unpack it"),
        ("e.graphml", "<graphml", "cannot be read"),
        ("e.xlsx", TEXT, "damaged"),
    ],
)
def test_an_empty_or_damaged_file_replaces_no_graph(load, cpu, name, content, cause):
    version = load(TEXT).version
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        load(content, name)
    assert cpu.graph("loaded").version == version


def test_folders_and_globs_give_their_parts_in_order(load):
    files = {"d/part-1.parquet": SECOND, "d/part-0.parquet": FIRST, "d/_SUCCESS": ""}
    files |= {"d/.part-0.parquet.crc": "x", "d/_temporary/part-9.parquet": FIRST}
    assert pairs(load(None, "d", files)) == pairs(load(None, "d/*.parquet")) == CHAIN
    with pytest.raises(graphtap.InvalidRequest, match=r"part-2\.parquet: the file is empty"):
        load(None, "d", {"d/part-2.parquet": ""})
    with pytest.raises(graphtap.InvalidRequest, match="also hold deleted rows"):
        load(None, "d", {"d/_delta_log/0.json": "{}"})


def test_a_long_key_is_one_node_as_text_in_one_part_and_a_float_in_another(load):
    parts = {"e/1.parquet": {"src": ["12345678901"], "dst": ["a"]}}
    parts |= {"e/2.parquet": {"src": [12345678901.0], "dst": ["b"]}}
    assert pairs(load(None, "e", parts)) == [("12345678901", "a"), ("12345678901", "b")]


def test_hive_partitions_are_columns(load):
    files = {
        "h/year=2020/k=a%20b/p.parquet": FIRST,
        "h/year=2021/k=__HIVE_DEFAULT_PARTITION__/p.parquet": SECOND,
    }
    for given in (list(files), "h", "h/*/*/*.parquet"):
        graph = load(None, given, files)
        assert (pairs(graph), values(graph, "year"), values(graph, "k")) == (
            CHAIN,
            [2020, 2021],
            ["a b", None],
        )


def test_features_and_node_tables_come_in_parts(load):
    files = {"x0.npy": np.array([[1.0], [2.0]]), "x1.npy": np.array([[3.0], [4.0]])}
    files |= {"x0.csv": "id,a\n0,1\n", "x1.csv": "id,a\n1,2\n"}
    graph = load("src,dst\n0,1\n", files=files, features={"x": ["x0.npy", "x1.npy"]})
    assert graph.take("x").tolist() == [[1], [2], [3], [4]]
    assert load(None, features={"x": ["x0.csv", "x1.csv"]}, allow_missing=True).take(
        "x"
    ).tolist() == [[1], [2]]
    assert load(None, nodes=["x0.csv", "x1.csv"]).take("a").tolist() == [1, 2]


def test_numbered_parts_come_in_the_order_of_their_numbers(load):
    files = {f"f/x{n}.npy": np.array([n]) for n in range(12)}
    assert load(TEXT, files=files, features={"x": "f/x*.npy"}).take("x").tolist() == [*range(12)]
    with pytest.raises(graphtap.InvalidRequest, match="drop= is for tables"):
        load(None, graphtap.Edges("f/x0.npy", drop=["w"]))


def test_an_ogb_folder_gives_all_its_columns(load):
    raw = {
        "edge": "0,1\n1,2\n",
        "num-node-list": "3\n",
        "num-edge-list": "2\n",
        "node-feat": "1,nan\n2,nan\n3,nan\n",
    }
    raw |= {"edge_year": "2001\n2002\n", "edge_weight": "3\n4\n", "node_species": "1\n1\n2\n"}
    graph = load(None, "ogb", {f"ogb/raw/{name}.csv": text for name, text in raw.items()})
    assert (values(graph, "year"), values(graph, "weight")) == ([2001, 2002], [3, 4])
    assert graph.take("species").tolist() == [1, 1, 2]
    np.testing.assert_equal(graph.take("x"), [[1, np.nan], [2, np.nan], [3, np.nan]])


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: duckdb.from_arrow(pa.table(data))]
)
def test_a_frame_gives_the_same_graph_as_its_parquet_file(load, make):
    edges = {"src": ["b", "a"], "dst": ["a", "c"], "w": [0.5, 2.0], "k": ["x", None]}
    nodes = {"id": ["c", "a", "b"], "y": [1, 2, 3]}
    expected = load(edges, "e.parquet", {"n.parquet": nodes}, nodes="n.parquet")
    assert load(None, make(edges), nodes=make(nodes)).version == expected.version


def test_a_pandas_column_of_no_one_type_can_be_dropped(load):
    frame, nodes = (
        pd.DataFrame(FIRST | {"o": [object()]}),
        pd.DataFrame({"y": [5, 6]}).rename_axis("id"),
    )
    with pytest.raises(graphtap.InvalidRequest, match=r"column o .*drop="):
        load(None, frame)
    assert load(None, frame, drop=["o"], nodes=nodes).take("y").tolist() == [5, 6]


def test_parquet_as_other_tools_write_it(load):
    frame = pd.DataFrame({"src": [0, 1], "dst": [1, 2], "w": [5, 5]}).set_index("src")
    frame.to_parquet("pandas.parquet")
    assert pairs(load(None, "pandas.parquet")) == pairs(load(None, frame)) == CHAIN

    keys = [f"{n}f9619ff-8b86-d011-b42d-00c04fc964ff" for n in range(2)]
    duckdb.execute("COPY (SELECT $1::UUID AS src, $2::UUID AS dst) TO 'duckdb.parquet'", keys)
    assert pairs(load(None, "duckdb.parquet")) == [tuple(keys)]

    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table(FIRST | {"t": [datetime(9999, 12, 31)]}), "spark.parquet", **spark)
    assert values(load(None, "spark.parquet"), "t") == [253402214400]

    wide = {f"f{n}": [n] for n in range(70)}
    assert values(load(FIRST | wide, "wide.parquet"), "f69") == [69]


def test_parts_may_lack_a_dropped_column_or_some_categories(load):
    def part(ends, *levels):
        return ends | {"k": pa.array(pd.Categorical(["hi"], levels, ordered=True))}

    files = {
        "p/0.parquet": part(FIRST, "lo", "hi"),
        "p/1.parquet": part(SECOND | {"v": [1]}, "lo", "mid", "hi"),
    }
    with pytest.raises(graphtap.InvalidRequest, match="drop="):
        load(None, "p", files)
    assert load(None, "p", drop=["v"]).categories("k", on="edges") == ["lo", "mid", "hi"]


def test_a_graph_file_loses_no_edge(load):
    edge = '<edge id="e" source="a" target="b"/>'
    text = f'<graphml><graph edgedefault="directed">{edge * 2}</graph></graphml>'
    with pytest.raises(graphtap.InvalidRequest, match="lists 2 edges"):
        load(text, "g.graphml")


def test_a_named_index_is_a_column_and_row_labels_are_not(load):
    nodes = pd.DataFrame({"y": [5, 6, 7]}, pd.Index([2, 0, 1], name="id"))
    graph = load(None, pd.DataFrame({"src": [0, 1], "dst": [1, 2]}, [8, 3]), nodes=nodes)
    assert (graph.take("y").tolist(), graph.schema.edges["node:edge:node"].columns) == (
        [6, 7, 5],
        {},
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [networkx.DiGraph, networkx.Graph])
@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml", "net"])
def test_graph_files(load, suffix, kind):
    source = kind([("a", "b", {"weight": 0.5}), ("b", "c", {"weight": 2.0})])
    networkx.set_node_attributes(source, {"a": "red", "c": "blue"}, "team")
    getattr(networkx, "write_" + suffix.replace("net", "pajek"))(source, f"g.{suffix}")
    graph = load(None, f"g.{suffix}")
    assert set(pairs(graph)) == set(source.to_directed().edges)
    assert (values(graph, "weight"), values(graph, "team", "nodes")) == (
        [0.5, 2],
        ["red", None, "blue"],
    )


def test_pajek_says_whether_it_is_directed(load):
    names = '*Vertices 2\n1 "ann"\n2 "bob lee"\n'
    for links in ("*Edges\n1 2 0.5\n", "*Arcs\n*Edges\n1 2 0.5\n"):
        assert set(pairs(load(names + links, "g.net"))) == {("ann", "bob lee"), ("bob lee", "ann")}
    with pytest.raises(graphtap.InvalidRequest, match=r"either \*Arcs or \*Edges"):
        load(names + "*Arcs\n1 2\n*Edges\n1 2\n", "g.net")


def test_nothing_is_left_in_the_temporary_folder(load, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(write("tmp/kept", "").parent.absolute()))
    load(gzip.compress(TEXT.encode()), "e.csv.gz")
    with pytest.raises(graphtap.InvalidRequest):
        load(gzip.compress(b"src,dst\n1,\n"), "e.csv.gz")
    assert [path.name for path in (tmp_path / "tmp").iterdir()] == ["kept"]


def test_loading_and_exporting_need_no_pandas(cpu, tmp_path):
    write(tmp_path / "e.csv", 'src,dst,n,w,t,v\na,b,1,0.5,25/01/2020,"[1,2]"\n')
    script = f"""if True:
        import sys, graphtap

        class Absent:
            def find_spec(self, name, *_):
                if name == "pandas":
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, Absent())
        client = graphtap.connect({cpu.url!r})
        graph = client.load_graph("bare", "e.csv")
        assert client.load_graph("bare", graph.export("out")).version == graph.version
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

"""What goes in comes out: random tables in every format, loaded and exported, row for row."""

import csv
import datetime
import gzip
import json
from functools import partial

import duckdb
import httpx
import ml_dtypes
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import servers
from support.cli import run
from support.effort import examples
from support.graphs import create
from support.servers import fresh_name
from support.tables import pairs, write

START = datetime.datetime(2020, 1, 1)
KEYS = {
    "rows": lambda n: n,
    "sparse": lambda n: n * 7_654_321 - 10**9,
    "short": lambda n: f"u{n}",
    "zeros": lambda n: f"{n:04}",
    "odd": lambda n: f"é\"{n},;|#'x",
    "long": lambda n: f"https://example.org/{'wiki/' * 8}{n}",
}
VALUES = {
    "count": lambda n: n - 50,
    "weight": lambda n: n / 8 + 0.0625,
    "flag": lambda n: n % 3 == 0,
    "kind": lambda n: None if n % 7 == 0 else f"k{n % 5}",
    "gappy": lambda n: None if n % 3 == 0 else n,
    "at": lambda n: START + datetime.timedelta(seconds=n),
    "vector": lambda n: [n / 2, 0.25],
}


def cell(value):
    return json.dumps(value) if isinstance(value, list) else value


def rows_of(columns):
    return [list(columns), *zip(*(map(cell, own) for own in columns.values()), strict=True)]


def as_text(path, columns, delimiter=",", opener=open):
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows_of(columns))
    return path


def as_json(path, columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return write(path, "".join(json.dumps(row, default=str) + "\n" for row in rows))


def as_sheet(path, columns):
    book = openpyxl.Workbook()
    for row in rows_of(columns):
        book.active.append(row)
    book.save(path)
    return path


def as_parts(path, columns):
    table = pa.table(columns)
    path.mkdir()
    for number, at in enumerate(range(0, len(table), step := len(table) // 3 + 1)):
        pq.write_table(
            table.slice(at, step), path / f"part-{number}.parquet", row_group_size=40_000
        )
    return path


FORMATS = {
    "csv": as_text,
    "tsv": partial(as_text, delimiter="\t"),
    "csv.gz": partial(as_text, delimiter=";", opener=partial(gzip.open, compresslevel=1)),
    "jsonl": as_json,
    "parquet": write,
    "parts": as_parts,
    "pandas": lambda _, columns: pd.DataFrame(columns),
    "polars": lambda _, columns: pl.DataFrame(columns),
    "arrow": lambda _, columns: pa.table(columns),
    "duckdb": lambda _, columns: duckdb.connect().from_arrow(pa.table(columns)),
    "xlsx": as_sheet,
}


def tables(seed, keys, num_nodes, num_edges):
    rng = np.random.default_rng(seed)

    def data(count):
        return {
            name: list(map(make, rng.permutation(count).tolist())) for name, make in VALUES.items()
        }

    def some(ids):
        return list(map(KEYS[keys], ids.tolist()))

    src, dst = map(some, rng.integers(0, num_nodes, (2, num_edges)))
    nodes = {"id": some(rng.permutation(num_nodes))} | data(num_nodes)
    return {"source": src, "target": dst} | data(num_edges), nodes


def assert_equal(path, columns, key=None):
    """With `key`, in any order of rows."""
    found, expected = pl.read_parquet(path), pl.DataFrame(columns)
    if key:
        found, expected = found.sort(key), expected.sort(key)
    found = found.with_columns(
        pl.col("at").dt.replace_time_zone(None), pl.col("gappy").fill_nan(None)
    )
    assert set(found.columns) == set(columns)
    for name in columns:
        assert found[name].to_list() == expected[name].to_list(), name


def check(client, folder, formats, edges, nodes, **options):
    given = [
        FORMATS[f](folder / f"{n}.{f}", own)
        for f, n, own in zip(formats, "en", (edges, nodes), strict=True)
    ]
    graph = client.load_graph(fresh_name(), given[0], nodes=given[1], **options)
    assert pairs(graph) == list(zip(edges["source"], edges["target"], strict=True))
    manifest = graph.export(folder / "out")
    assert_equal(folder / "out/edges.parquet", edges)
    assert_equal(folder / "out/nodes.parquet", nodes, "id")
    assert client.load_graph(graph.name, manifest, **options).version == graph.version
    client.delete_graph(graph.name)


@pytest.mark.parametrize("format", FORMATS)
@examples(8)
@given(
    st.sampled_from(list(FORMATS)),
    st.sampled_from(list(KEYS)),
    st.integers(2, 30),
    st.integers(2, 60),
)
def test_random_tables(cpu, tmp_path_factory, format, other, keys, num_nodes, num_edges):
    both = tables(num_nodes * num_edges, keys, num_nodes, num_edges)
    check(cpu, tmp_path_factory.mktemp("trip"), (format, other), *both)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formats", "keys"),
    [
        (("csv", "jsonl"), "short"),
        (("jsonl", "csv.gz"), "sparse"),
        (("parts", "tsv"), "long"),
        (("polars", "parquet"), "rows"),
        (("duckdb", "pandas"), "odd"),
    ],
)
def test_large_tables_under_the_lowest_memory_limit(cpu, tmp_path, formats, keys):
    check(cpu, tmp_path, formats, *tables(0, keys, 300_000, 300_000), memory_limit=1)


def awkward_graphs():
    every = {
        str(np.dtype(t)): np.arange(6).reshape(3, 2).astype(t)
        for t in (*"?bBhHiIlLefdFD", ml_dtypes.bfloat16)
    }
    every |= {
        "cube": np.ones((3, 2, 2)),
        "hollow": np.ones((3, 0)),
        "id": [5, 6, 7],
        "a/b.c": [np.nan, np.inf, 1],
    }
    every |= {"day": np.array([1, "NaT", -86400_000_001], "M8[us]"), "digits": ["1", "", None]}
    every["fine"] = np.array([0, 400, 900], "m8[ns]") + np.datetime64("2023-11-14", "ns")
    every["level"] = pd.Categorical(["b", "a", "b"], ["b", "unused", "a"], ordered=True)
    chain, buys = ([0, 1], [1, 2]), ("user", "buys", "item")
    yield *chain, {"node_data": every, "edge_data": {"source": [1, 2], "relation": ["a", "b"]}}
    yield *chain, {"keys": ["3", "1", "2"], "undirected": True}
    yield *chain, {"keys": [2**63, 5, 0], "num_nodes": 3}
    yield [], [], {"num_nodes": 2, "edge_data": {"w": np.ones((0, 3), np.float32)}}
    yield (
        [0, 3],
        [1, 2],
        {"member_offsets": [0, 2, 2, 4], "member_data": {"size": [1, 2, 3], "y": list("aba")}},
    )
    edges = {
        buys: chain,
        ("item", "sold/to", "user"): ([1], [0]),
        ("user", "knows", "user"): ([], []),
    }
    data = {"buys": {"k": ["x", "y"]}, "sold/to": {"k": ["z"]}}
    typed = {"edges": edges, "edge_data": data, "num_nodes": {"table": 2, "nobody": 0}}
    yield (
        None,
        None,
        typed | {"add_reverse": True, "undirected": True, "reverse_of": {"sold/to": "buys"}},
    )
    yield None, None, typed | {"foreign_keys": [buys], "reverse_of": {"sold/to": None}}


@pytest.mark.parametrize(("src", "dst", "options"), list(awkward_graphs()))
def test_any_graph_comes_back_as_the_same_version(cpu, tmp_path, src, dst, options):
    graph = create(cpu, src, dst, **options)
    graph.export(tmp_path / "day=1")
    again = cpu.load_graph(fresh_name(), tmp_path / "day=1")
    assert (again.schema, again.version) == (graph.schema, graph.version)


def test_a_view_exports_what_it_shows_and_nothing_is_overwritten(cpu, tmp_path):
    graph = create(cpu, [0, 1], [1, 2], edge_data={"w": [5, 6]})
    graph.view(exclude_edges=[0]).export(tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out/edges.parquet").rows() == [(1, 2, 6)]
    assert "not empty" in run("export", graph.name, tmp_path / "out", "--url", cpu.url, fails=True)


@pytest.mark.slow
def test_the_manifest_of_a_dry_run_loads_the_same_graph(cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("e.csv", "user;item;at;zip\nann;5;2020-01-01;1\nbob;6;2020-01-02;2\n")
    write("u.csv", "id,age\nann,30\nbob,40\n")
    write("v.csv", "user_id,city\nann,Oslo\nbob,Rome\n")
    write("f.csv", "id,a,b\n5,1,2\n6,3,4\n")
    command = ["e.csv", "--edge-type=user:buys:item", "--nodes=user=u.csv", "--nodes=user=v.csv"]
    command += ["--features=item:x=f.csv", "--time=at", "--categories=zip", "--add-reverse"]
    told = run("load", "dry", *command, "--dry-run", "--url=http://127.0.0.1:1")
    assert "#   2 edges of type item:rev_buys:user" in told
    assert "#     x: float32 [2]" in told
    write("elsewhere/graph.toml", told)
    run("load", "from-file", "elsewhere/graph.toml", "--url", cpu.url)
    run("load", "direct", *command, "--url", cpu.url)
    assert cpu.graph("from-file").version == cpu.graph("direct").version


@pytest.mark.slow
def test_a_csv_body_obeys_the_servers_limits():
    text = "src,dst\n" + "".join(f"u{n},u{n + 1}\n" for n in range(400_000))
    with servers.start(memory_bytes="1MiB", max_graph_bytes="12MB") as client:
        headers = {"content-type": "text/csv"}
        reply = httpx.put(
            f"{client.url}/v1/graphs/g", content=text, headers=headers, trust_env=False, timeout=99
        )
        assert (reply.json()["placement"], reply.json()["num_nodes"]) == ("mapped", 400_001)
        for body, cause in (("0,1\n" * 2_000_000, "max_graph_bytes"), (b"PAR1\x15", "Parquet")):
            reply = httpx.put(
                f"{client.url}/v1/graphs/g",
                content=body,
                headers=headers,
                trust_env=False,
                timeout=99,
            )
            assert cause in reply.json()["message"]

"""Ids and values come out as they were written, in every format."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import graphtap
from graphtap import Nodes
from graphtap.ingest.workspace import Workspace
from support.tables import pairs, values

NAN, BIG = float("nan"), 2**53
ENDS = {"src": [0, 1], "dst": [1, 2]}
UUID = "6F9619FF-8B86-D011-B42D-00C04FC964FF"


def lines(*objects):
    return "".join(f"{{{each}}}\n" for each in objects)


def with_w(*spelled):
    return lines(*(f'"src":0,"dst":1,"w":{each}' for each in spelled))


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        (lines('"src":"a","dst":"b"', '"src":"b","dst":2'), [("a", "b"), ("b", "2")]),
        (lines('"src":1,"dst":2', '"dst":"b","src":"a"'), [("1", "2"), ("a", "b")]),
        (lines('"src":"01-02-03","dst":"04-05-06"'), [("01-02-03", "04-05-06")]),
        (lines('"src":"10:30","dst":"11:45"'), [("10:30", "11:45")]),
        (lines(f'"src":"{UUID}","dst":"{UUID}"'), [(UUID, UUID)]),
        (
            lines(*(f'"src":{10**20 + n},"dst":1' for n in (1, 2))),
            [(str(10**20 + n), "1") for n in (1, 2)],
        ),
    ],
)
def test_json_keeps_its_keys_as_written(load, text, edges):
    graph = load(text, "e.jsonl")
    assert (pairs(graph), graph.num_nodes) == (edges, len({key for edge in edges for key in edge}))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("e.jsonl", with_w(1, '"x"'), ["1", "x"]),
        ("e.jsonl", with_w('"12"', '"13"'), ["12", "13"]),
        ("e.jsonl", with_w("[1.0,null]", "[3.0,4.0]"), [[1, NAN], [3, 4]]),
        ("e.jsonl", with_w("[[1,2],[3,4]]", "null"), [[[1, 2], [3, 4]], [[NAN] * 2] * 2]),
        ("e.jsonl", with_w(2**64 - 1, 2**64 - 2), [2**64 - 1, 2**64 - 2]),
        ("e.jsonl", with_w('"NaN"', 0.5), [NAN, 0.5]),
        ("e.jsonl", with_w("true", "false"), [True, False]),
        ("e.parquet", ENDS | {"w": [[1.0, None], [3.0, 4.0]]}, [[1, NAN], [3, 4]]),
        ("e.parquet", ENDS | {"w": pa.array([BIG, BIG + 1], pa.decimal128(20, 0))}, [BIG, BIG + 1]),
        ("e.parquet", ENDS | {"w": [Decimal("0.10"), None]}, [0.1, NAN]),
        ("e.parquet", ENDS | {"w": [BIG + 1, None]}, [str(BIG + 1), None]),
        ("e.parquet", ENDS | {"w": [True, None]}, [1, NAN]),
        ("e.parquet", ENDS | {"w": [datetime.date(1970, 1, 2), None]}, [86400, NAN]),
        ("e.csv", 'src,dst,w\n0,1,"[0.1,0.2]"\n1,2,"[0.3,0.4]"\n', [[0.1, 0.2], [0.3, 0.4]]),
        ("e.csv", "src,dst,w\n0,1,[1. 2.]\n1,2,[ 3.  -4.]\n", [[1, 2], [3, -4]]),
        ("e.csv", "src,dst,w\n0,1,NaN\n1,2,NaN\n", [NAN, NAN]),
        ("e.csv", "src,dst,w\n0,1,007\n1,2,8\n", ["007", "8"]),
        ("e.csv", "src,dst,w\n0,1,1970-01-01 01:00:00 UTC\n1,2,1970/1/2\n", [3600, 86400]),
    ],
)
def test_values_are_exact(load, name, content, expected):
    found = values(load(content, name), "w")
    np.testing.assert_equal(found, expected)
    assert isinstance(found[0], str) == isinstance(expected[0], str)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_parts_are_not_cast_to_the_first_ones_types(load, suffix):
    parts = [{"src": [0], "dst": [1], "w": [1]}, {"src": [1], "dst": [2], "w": [0.4]}]
    parts = parts if suffix == "parquet" else [with_w(1), with_w(0.4)]
    files = dict(zip([f"a.{suffix}", f"b.{suffix}"], parts, strict=True))
    assert values(load(None, list(files), files), "w") == [1.0, 0.4]
    assert values(load(None, list(files)[::-1]), "w") == [0.4, 1.0]


def test_parts_whose_keys_differ_in_type_keep_them_apart(load):
    files = {"a.parquet": {"src": [7], "dst": [1]}, "b.parquet": {"dst": ["1"], "src": ["007"]}}
    assert pairs(load(None, list(files), files)) == [("7", "1"), ("007", "1")]


def test_keys_of_any_type_are_exact_or_refused(load):
    files = {
        "a.parquet": {"src": np.uint64([2**63 + 1]), "dst": [True]},
        "b.parquet": {"src": [1], "dst": [False]},
    }
    assert pairs(load(None, list(files), files)) == [(2**63 + 1, 1), (1, 0)]
    assert pairs(load({"src": [b"\xff"], "dst": [b"a"]}, "e.parquet")) == [("\\xff", "a")]
    with pytest.raises(graphtap.InvalidRequest, match="too large to be an exact key"):
        load({"src": [2.0**53], "dst": [1]}, "e.parquet")


def test_quoted_numbers_are_numbers_once_they_are_said_to_be(load):
    assert values(load(with_w('"12"', '"13"'), "e.jsonl", dtypes={"w": "int8"}), "w") == [12, 13]
    with pytest.raises(graphtap.InvalidRequest, match="holds 300, which int8 cannot hold"):
        load(with_w(12, 300), "e.jsonl", dtypes={"w": "int8"})


def test_a_date_in_json_is_as_much_in_doubt_as_in_a_csv(load):
    with pytest.raises(graphtap.InvalidRequest, match="date_format="):
        load(with_w('"01-02-2020"'), "e.jsonl")
    assert values(load(None, "e.jsonl", date_format="%m-%d-%Y"), "w") == [1577923200]


def test_nanoseconds_stay_in_order_or_are_refused(load):
    moments = [1700000000000000001, 1700000000000000002]
    with pytest.raises(graphtap.InvalidRequest, match="time_unit='ns'"):
        load(ENDS | {"t": pa.array(moments, pa.timestamp("ns"))}, "e.parquet")
    assert values(load(None, "e.parquet", time_unit="ns"), "t") == moments
    assert values(load(None, "e.parquet", time_unit="us"), "t") == [1700000000] * 2
    apart = pa.array([moments[0], moments[1] + 10**9], pa.timestamp("ns"))
    assert values(load(ENDS | {"t": apart}, "e.parquet"), "t") == [1700000000, 1700000001]


def test_lists_of_unequal_length_can_be_dropped(load):
    with pytest.raises(graphtap.InvalidRequest, match=r"drop=\['tags'\]"):
        load(ENDS | {"tags": [["x"], ["x", "y"]]}, "e.parquet")
    assert pairs(load(None, "e.parquet", drop=["tags"])) == [(0, 1), (1, 2)]


def test_features_are_exact_or_refused(load):
    files = {"f.csv": "id,t\n0,1700000001\n1,1700000002\n", "g.csv": "id,a,b\n0,1,NaN\n1,2,NaN\n"}
    with pytest.raises(graphtap.InvalidRequest, match="float32 cannot hold.*nodes="):  # noqa: RUF043
        load("src,dst\n0,1\n", files=files, features={"t": "f.csv"})
    wide = Nodes("f.csv", dtypes={"t": "float64"})
    assert load(None, features={"t": wide}).take("t").tolist() == [[1700000001], [1700000002]]
    np.testing.assert_equal(load(None, features={"x": "g.csv"}).take("x"), [[1, NAN], [2, NAN]])
    table = {"n.csv": 'node_id,feat\n0,"0.5, 0.25"\n1,"1.5, 2.5"\n'}
    assert load(None, files=table, nodes="n.csv").take("feat").tolist() == [[0.5, 0.25], [1.5, 2.5]]


def test_categories_can_be_fixed_and_are_shared_by_edge_types(load):
    files = {"n.csv": "id,y\n0,cat\n1,dog\n2,ant\n"}
    fixed = load(
        "src,dst\n0,1\n", files=files, nodes="n.csv", categories={"y": ["cat", "dog", "ant", "eel"]}
    )
    assert (fixed.take("y").tolist(), fixed.categories("y")[3]) == ([0, 1, 2], "eel")
    with pytest.raises(graphtap.InvalidRequest, match=r"n.csv: column 'y' also holds \['ant'\]"):
        load(None, nodes="n.csv", categories={"y": ["cat", "dog"]})
    files = {"a.csv": "src,dst,k\n0,1,x\n1,0,y\n", "b.csv": "src,dst,k\n0,1,y\n"}
    graph = load(None, {("n", "a", "n"): "a.csv", ("n", "b", "n"): "b.csv"}, files)
    assert [graph.take("k", on="edges", type=name).tolist() for name in "ab"] == [[0, 1], [1]]


def test_whole_and_fractional_times_sample_together(load):
    files = {"a.csv": "src,dst,t\n1,0,5\n", "b.csv": "src,dst,t\n2,0,4.5\n"}
    graph = load(None, {("n", "a", "n"): "a.csv", ("n", "b", "n"): "b.csv"}, files)
    assert graph.sample([0], [-1], time_attr="t", seed_time=[5])["n"].n_id.tolist() == [0, 2]


def test_queries_do_not_grow_with_the_columns(load, monkeypatch):
    queries, sql = [], Workspace.sql
    monkeypatch.setattr(Workspace, "sql", lambda self: queries.append(1) or sql(self))
    rows = [["id", *(f"f{n}" for n in range(1000))], *([key, *["0.5"] * 1000] for key in "01")]
    files = {"f.csv": "\n".join(map(",".join, rows))}
    assert load("src,dst\n0,1\n", files=files, features={"x": "f.csv"}).take("x").sum() == 1000
    assert len(queries) < 5

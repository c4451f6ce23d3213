"""Arrays, series and PyG's graphs, as they are in memory."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import graphtap
from support.graphs import create
from support.tables import pairs, values

CHAIN = [(0, 1), (1, 2)]


def test_an_index_that_could_mean_another_order_is_refused(cpu):
    with pytest.raises(graphtap.InvalidRequest, match=r"index.*\.to_numpy\(\)"):
        create(cpu, [0, 1], [1, 2], node_data={"y": pd.Series([30, 10, 20], index=[2, 0, 1])})
    named = create(cpu, [0], [1], keys=["ann", "bob"])
    with pytest.raises(graphtap.InvalidRequest, match=r"index.*\.to_numpy\(\)"):
        named.with_node_data({"age": pd.Series({"bob": 28, "ann": 45})})
    assert named.with_node_data({"age": pd.Series({"ann": 45, "bob": 28})}).take(
        "age"
    ).tolist() == [45, 28]
    frame = pd.DataFrame({"src": [0, 1, 2], "dst": [1, 2, 0], "w": [3, 1, 2]}).sort_values("w")
    assert values(create(cpu, frame.src, frame.dst, edge_data={"w": frame.w}), "w") == [1, 2, 3]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.ma.array([1.0, -999.0], mask=[0, 1]), [1, np.nan]),
        (np.ma.array([[1, 2], [3, -9]], mask=[[0, 0], [0, 1]]), [[1, 2], [3, np.nan]]),
        (pd.Series([2**53 + 1, None], dtype="Int64"), [str(2**53 + 1), None]),
        (pd.Series([3, None], dtype="Int64"), [3, np.nan]),
        (pd.Series(["a", None]), ["a", None]),
        (pl.Series(["a", "b"]), ["a", "b"]),
        (pl.Series([2**53 + 1, None]), [str(2**53 + 1), None]),
        (pa.array(["a", "b"]), ["a", "b"]),
        (pd.Series([np.ones(2), np.zeros(2)]), [[1, 1], [0, 0]]),
        (["a", np.nan], ["a", None]),
        ([1, None], [1, np.nan]),
        (np.array(["2020-01-01", "2020-01-03"], "datetime64[D]"), [1577836800, 1578009600]),
        (
            pd.Series(pd.to_datetime(["2020-01-01", "2020-01-03"], utc=True)),
            [1577836800, 1578009600],
        ),
        ([datetime.timedelta(1), None], [86400, np.nan]),
    ],
)
def test_any_librarys_column_is_read_as_from_a_file(cpu, column, expected):
    np.testing.assert_equal(
        values(create(cpu, [0], [1], node_data={"y": column}), "y", "nodes"), expected
    )


def test_ordered_categories_keep_their_order(cpu):
    levels = ["low", "high"]
    for column in (
        pd.Series(pd.Categorical(levels, levels, True)),
        pl.Series(levels, dtype=pl.Enum(levels)),
    ):
        graph = create(cpu, [0], [1], node_data={"y": column})
        assert (graph.take("y").tolist(), graph.categories("y")) == ([0, 1], levels)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_gives_a_column_for_each_of_its_own(cpu, make):
    graph = create(cpu, [0], [1], node_data=make({"y": [1, 2], "k": ["b", "a"]}))
    assert (graph.take("y").tolist(), values(graph, "k", "nodes")) == ([1, 2], ["b", "a"])


def test_ends_may_be_keys(cpu):
    assert pairs(create(cpu, ["bob"], pd.Series(["ann"]))) == [("bob", "ann")]
    typed = create(cpu, edges={("a", "r", "b"): (["x", "y"], [0, 0])}, keys={"a": ["y", "z", "x"]})
    assert pairs(typed) == [("x", 0), ("y", 0)]
    with pytest.raises(graphtap.InvalidRequest, match="give keys="):
        create(cpu, ["bob"], ["ann"], node_data={"y": [1, 2]})
    with pytest.raises(graphtap.InvalidRequest, match="'cy', which is none of the keys"):
        create(cpu, ["bob"], ["cy"], keys=["ann", "bob"])


@pytest.mark.parametrize("keys", [["a", "b", "b"], ["b", "a", "b"], [5, 7, 7]])
def test_keys_must_be_distinct(cpu, keys):
    with pytest.raises(graphtap.InvalidRequest, match="must be distinct"):
        create(cpu, [0], [2], keys=keys)


def test_a_matrixs_zeros_are_no_edges(cpu):
    with pytest.raises(graphtap.InvalidRequest, match=r"1 zeros.*eliminate_zeros\(\).*src and dst"):
        create(cpu, csr_array(([1.0, 0.0], ([0, 1], [1, 2])), shape=(3, 3)))
    assert pairs(create(cpu, csr_array(([1.0], ([0], [1])), shape=(2, 2)).tobsr((2, 2)))) == [
        (0, 1)
    ]


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def chain(pyg, torch):
    def make(**more):
        columns = {"x": [[1.0]] * 3, "edge_index": [[0, 1], [1, 2]]} | more
        return pyg.data.Data(**{name: torch.tensor(rows) for name, rows in columns.items()})

    return make


def test_temporal_data(cpu, pyg, torch):
    columns = {"src": [0, 1], "dst": [1, 0], "t": [5, 6], "msg": [[1.0], [2.0]]}
    graph = cpu.from_pyg(
        "g", pyg.data.TemporalData(**{k: torch.tensor(v) for k, v in columns.items()})
    )
    assert (pairs(graph), values(graph, "t"), values(graph, "msg")) == (
        [(0, 1), (1, 0)],
        [5, 6],
        [[1], [2]],
    )


@pytest.mark.parametrize("edge_index", [[[0, 1], [1, 2]], [[0], [1]]])
def test_many_graphs_are_a_collection(cpu, pyg, chain, edge_index):
    graphs = [chain(y=[k], edge_index=edge_index) for k in (0, 1)]
    for given in (graphs, pyg.data.Batch.from_data_list(graphs)):
        batch = cpu.from_pyg("g", given).members(member_data=["y"])
        assert (batch.ptr.tolist(), batch.member_data["y"].tolist()) == ([0, 3, 6], [0, 1])


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors(cpu, pyg, torch, chain):
    to_sparse = pyg.transforms.ToSparseTensor(layout=torch.sparse_csr)
    assert pairs(cpu.from_pyg("g", to_sparse(chain()))) == CHAIN
    typed = pyg.data.HeteroData({"a": {"num_nodes": 2}, "b": {"num_nodes": 3}})
    typed["a", "r", "b"].edge_index = chain().edge_index
    assert pairs(cpu.from_pyg("g", to_sparse(typed))) == CHAIN
    data = pyg.data.Data(x=torch.eye(2).to_sparse(), edge_index=torch.tensor([[0], [1]]))
    assert cpu.from_pyg("g", data).take("x").tolist() == [[1, 0], [0, 1]]


def test_nothing_is_dropped_unannounced(cpu, pyg, chain):
    ring = chain(x=[[1.0]] * 10, edge_index=[[*range(10)], [*range(1, 10), 0]])
    split = pyg.transforms.RandomLinkSplit(
        num_val=0.2, num_test=0.2, add_negative_train_samples=False
    )
    for part in split(ring):
        with pytest.warns(
            UserWarning, match="edge_label and edge_label_index were left out.*pairs= and labels="
        ):
            assert pairs(cpu.from_pyg("g", part)) == list(map(tuple, part.edge_index.T.tolist()))
    with pytest.warns(UserWarning, match="y were left out"):
        cpu.from_pyg("g", chain(y=[1]))


def test_an_attribute_that_fits_nodes_and_edges_alike_is_refused(cpu, chain):
    data = chain(edge_index=[[0, 1, 2], [1, 2, 0]], time=[1, 2, 3])
    with pytest.raises(graphtap.InvalidRequest, match=r"edge_attrs=\['time'\]"):
        cpu.from_pyg("g", data)
    assert values(cpu.from_pyg("g", data, edge_attrs=["time"]), "time") == [1, 2, 3]


def test_ends_may_be_ordered_categories(cpu):
    ends = pd.Series(pd.Categorical(["b", "a"], ordered=True))
    graph = cpu.create_graph("ordered", ends, ends[::-1])
    assert [list(graph.keys(side)) for side in graph.edge_ends([0, 1])] == [["b", "a"], ["a", "b"]]


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1.5), ("uint64", 2**60 + 1)])
def test_a_sparse_column_keeps_its_dtype(cpu, dtype, value):
    column = pd.Series(np.array([0, value], dtype)).astype(pd.SparseDtype(dtype, 0))
    graph = cpu.load_graph("sparse", pd.DataFrame({"src": [0, 1], "dst": [1, 0], "x": column}))
    assert (found := graph.take("x", on="edges")).dtype == dtype
    assert found.tolist() == [0, value]

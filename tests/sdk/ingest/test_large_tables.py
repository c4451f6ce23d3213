"""Tables that are read in several pieces keep their rows in order."""

import httpx
import numpy as np
import pytest

ROWS = np.arange(300_000)


def write(path, *columns, header=None, separator=","):
    path.parent.mkdir(exist_ok=True)
    rows = (separator.join(map(str, row)) for row in zip(*columns, strict=True))
    path.write_text("\n".join([*filter(None, [header]), *rows]) + "\n")
    return path


def assert_is_a_chain(graph):
    np.testing.assert_array_equal(graph.edge_ids(ROWS, ROWS + 1), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("separator", [",", " "])
def test_every_kind_of_value_stays_on_its_edge(cpu, tmp_path, separator):
    days = np.datetime64("1500-01-01") + ROWS
    columns = {"n": ROWS, "w": ROWS / 4, "odd": ROWS % 3 == 1, "day": days}
    header = separator.join(["src", "dst", *columns])
    path = write(
        tmp_path / "e.csv", ROWS, ROWS + 1, *columns.values(), header=header, separator=separator
    )
    graph = cpu.load_graph("large", path)
    assert_is_a_chain(graph)
    for name, values in (columns | {"day": days.astype("M8[s]").astype(int)}).items():
        np.testing.assert_array_equal(graph.take(name, on="edges"), values)
    sent = httpx.put(
        f"{cpu.url}/v1/graphs/sent",
        content=path.read_bytes(),
        headers={"content-type": "text/csv"},
        trust_env=False,
        timeout=120,
    )
    assert sent.json()["version"] == graph.version


def test_node_tables_and_features_stay_on_their_nodes(cpu, tmp_path):
    table = write(tmp_path / "n.csv", ROWS, ROWS, header="id,y")
    edges = write(tmp_path / "e.csv", [0], [1], header="src,dst")
    graph = cpu.load_graph("large", edges, nodes=table, features={"x": table})
    np.testing.assert_array_equal([graph.take("y"), graph.take("x")[:, 0]], [ROWS, ROWS])


@pytest.mark.slow
def test_an_ogb_folder_keeps_its_rows(cpu, tmp_path):
    write(tmp_path / "raw/edge.csv", ROWS, ROWS + 1)
    write(tmp_path / "raw/edge-feat.csv", ROWS)
    write(tmp_path / "raw/node-label.csv", range(len(ROWS) + 1))
    write(tmp_path / "raw/num-node-list.csv", [len(ROWS) + 1])
    write(tmp_path / "raw/num-edge-list.csv", [len(ROWS)])
    graph = cpu.load_graph("large", tmp_path)
    assert_is_a_chain(graph)
    np.testing.assert_array_equal(graph.take("edge_attr", on="edges"), ROWS)
    np.testing.assert_array_equal(graph.take("y", ROWS), ROWS)


@pytest.mark.slow
def test_a_tu_folder_keeps_its_rows(cpu, tmp_path):
    write(tmp_path / "T_A.txt", ROWS + 1, ROWS + 2, separator=", ")
    write(tmp_path / "T_edge_labels.txt", ROWS)
    write(tmp_path / "T_graph_indicator.txt", [1] * (len(ROWS) + 1))
    graph = cpu.load_graph("large", tmp_path)
    assert_is_a_chain(graph)
    np.testing.assert_array_equal(graph.take("label", on="edges"), ROWS)

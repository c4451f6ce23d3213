"""Graphs whose edge types share an adjacency, against their own edge lists."""

import copy
import pickle

import httpx
import numpy as np
import pytest

import graphtap
from graphtap.protocol import frames
from graphtap.protocol.wire import FRAME
from support.graphs import create, skewed_edges
from support.oracle import assert_same

NODES = 60
KINDS = [("ab"[i % 2], f"r{i}", "ab"[i // 2 % 2]) for i in range(40)]
EDGES = {kind: skewed_edges(NODES, i * 7 % 90, i) for i, kind in enumerate(KINDS)}
DATA = {
    kind: {"id": np.arange(len(src)) + 1000 * i}
    | ({"v": np.full((len(src), i % 3 + 1), i)} if i % 4 else {})
    for i, (kind, (src, _)) in enumerate(EDGES.items())
}


@pytest.fixture
def graph(client):
    return create(client, edges=EDGES, edge_data=DATA, num_nodes={"a": NODES, "b": NODES})


def test_each_node_draws_its_fan_out_of_each_type_with_that_types_rows(graph):
    options = {"batch_size": 4, "return_e_id": True, "edge_data": ["id", "v"], "random_seed": 0}
    for batch in graph.loader(("a", None), [2, 2], **options):
        for kind, (src, dst) in EDGES.items():
            own, sources, targets = batch[kind], batch[kind[0]], batch[kind[2]]
            assert sources.n_id[own.edge_index[0]].tolist() == src[own.e_id].tolist()
            assert targets.n_id[own.edge_index[1]].tolist() == dst[own.e_id].tolist()
            expanded = targets.n_id[: sum(targets.num_sampled_nodes[:2])]
            degrees = np.bincount(dst, minlength=NODES)[expanded]
            assert (
                np.bincount(own.edge_index[1], minlength=len(expanded)).tolist()
                == np.minimum(degrees, 2).tolist()
            )
            assert len(set(own.e_id)) == len(own.e_id)
            np.testing.assert_equal(
                own.edge_data, {n: rows[own.e_id] for n, rows in DATA[kind].items()}
            )


def test_json_and_unpacked_frames_give_what_the_sdk_does(graph):
    options = {"num_neighbors": [2, 1], "return_e_id": True, "edge_data": ["id", "v"]}
    seeds = np.arange(9).reshape(3, 3)
    batches = [graph.sample(("a", own), random_seed=i, **options) for i, own in enumerate(seeds)]
    body = options | {"seeds": seeds.ravel().tolist(), "node_type": "a", "batch_size": 3}

    def post(accept):
        url = f"{graph.client.url}/v1/graphs/{graph.name}/sample"
        fields = body | {"random_seed": [0, 1, 2]}
        return httpx.post(url, json=fields, headers={"accept": accept}, trust_env=False)

    frame, text = frames.decode(np.frombuffer(post(FRAME).content, np.uint8)), post("*/*").json()
    for kind in KINDS:
        name, parts = ":".join(kind), [batch[kind] for batch in batches]
        expected = {
            "edge_index": np.concatenate([part.edge_index.ravel() for part in parts]),
            "num_sampled_edges": [part.num_sampled_edges for part in parts],
            "e_id": np.concatenate([part.e_id for part in parts]),
            "edge_data": {n: np.concatenate([p.edge_data[n] for p in parts]) for n in DATA[kind]},
        }
        np.testing.assert_equal(frame["edges"][name], expected)
        assert [each["edges"][name]["edge_index"] for each in text["batches"]] == [
            part.edge_index.tolist() for part in parts
        ]


@pytest.mark.parametrize("options", [{"weight_attr": "w"}, {"time_attr": "w", "seed_time": 9}])
def test_a_bad_column_fails_only_the_requests_that_draw_from_its_type(client, options):
    edges = {("a", f"r{i}", "a"): ([i], [0]) for i in range(6)}
    data = {kind: {"w": [np.nan if kind[1] == "r2" else 1.0]} for kind in edges}
    graph = create(client, edges=edges, edge_data=data)
    batch = graph.sample(("a", [0]), {"r2": [0], "*": [1]}, **options)
    assert batch["a"].n_id.tolist() == [0, 1, 3, 4, 5]
    with pytest.raises(graphtap.InvalidRequest, match=r"w\[0\] is"):
        graph.sample(("a", [0]), [1], **options)


def test_a_kept_type_does_not_pin_its_reply(cpu):
    edges = {("a", "big", "a"): skewed_edges(9, 200_000), ("a", "small", "a"): ([1], [0])}
    batch = create(cpu, edges=edges).sample(("a", None), [-1])
    assert batch["big"].edge_index.base.nbytes > 3_000_000
    assert batch["small"].edge_index.base.nbytes == 16
    assert batch["small"] is batch["a", "small", "a"]


def test_the_time_index_of_one_direction_does_not_serve_another(client):
    edges = {("a", "near", "a"): ([1], [0]), ("b", "to", "a"): ([0], [0])}
    data = {kind: {"t": [1]} for kind in edges}
    graph = create(client, edges=edges, edge_data=data, undirected=True, add_reverse=True)
    timed = {"time_attr": "t", "seed_time": 5}
    graph.sample(("a", [0]), {"near": [1], "*": [0]}, direction="both", **timed)
    assert graph.sample(("a", [0]), [1], **timed)["b"].n_id.tolist() == [0]


@pytest.mark.parametrize("names", [["v", "id"], ["id", "v", "id"]])
def test_columns_keep_the_order_asked_for(graph, names):
    batch = graph.sample(("a", [0]), [1], edge_data=names)
    for kind in KINDS:
        assert list(batch[kind].edge_data) == [n for n in dict.fromkeys(names) if n in DATA[kind]]


def test_a_typed_batch_pickles_once_and_keeps_what_was_written_to_it(graph):
    batch = graph.sample(("a", None), [-1], edge_data=["id"])
    size, batch["r4"].edge_index[:] = len(pickle.dumps(batch)), 7
    assert len(pickle.dumps(batch)) == size
    for copied in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch)):
        assert_same(copied, batch)
        assert (copied["r4"].edge_index.min(), copied.edge_types) == (7, KINDS)

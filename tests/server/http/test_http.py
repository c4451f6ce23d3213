"""The API as curl sees it."""

import socket

import httpx
import numpy as np
import pytest
import safetensors.numpy

from graphtap.protocol.frames import Layout
from graphtap.protocol.wire import FRAME
from support import servers
from support.servers import fresh_name

TOY = {"src": [1, 2, 3], "dst": [0, 0, 0], "node_data": {"x": [0.5, 1.5, 2.5, "NaN"]}}
SAMPLE = {"seeds": [0], "num_neighbors": [-1], "random_seed": 7}


@pytest.fixture
def http(cpu):
    with httpx.Client(base_url=cpu.url, trust_env=False, timeout=120) as http:
        yield http


@pytest.fixture
def toy(http):
    path = f"/v1/graphs/{fresh_name()}"
    http.put(path, json=TOY).raise_for_status()
    return path


def test_a_batch_in_json(http, toy):
    assert http.post(f"{toy}/sample", json=SAMPLE | {"node_data": ["x"]}).json() == {
        "n_id": [0, 1, 2, 3],
        "batch_size": 1,
        "seed_index": [0],
        "edge_index": [[1, 2, 3], [0, 0, 0]],
        "num_sampled_nodes": [1, 3],
        "num_sampled_edges": [3],
        "random_seed": 7,
        "version": http.get(toy).json()["version"],
        "node_data": {"x": [0.5, 1.5, 2.5, "NaN"]},
        "edge_data": {},
        "seed_data": {},
    }


def test_many_batches_in_json(http, toy):
    request = {"seeds": [0, 1, 0], "num_neighbors": [2], "batch_size": 2, "random_seed": [7, 8]}
    first, second = http.post(f"{toy}/sample", json=request).json()["batches"]
    alone = {"seeds": [0], "num_neighbors": [2], "random_seed": 8}
    assert first["n_id"][:2] == [0, 1]
    assert second == http.post(f"{toy}/sample", json=alone).json()


def test_a_frame_reply_is_a_safetensors_file(http, toy):
    reply = http.post(
        f"{toy}/sample", json=SAMPLE | {"node_data": ["x"]}, headers={"accept": FRAME}
    )
    arrays = safetensors.numpy.load(reply.content)
    assert arrays["edge_index"].tolist() == [[1, 2, 3], [0, 0, 0]]
    np.testing.assert_array_equal(arrays["node_data/x"], [0.5, 1.5, 2.5, np.nan])


@pytest.mark.parametrize(
    ("column", "dtype", "values"),
    [
        ({"dtype": "float16", "data": [1, 2]}, "float16", [1, 2]),
        ({"dtype": "uint64", "data": [1, 2**64 - 1]}, "uint64", [1, 2**64 - 1]),
        ({"dtype": "int8", "shape": [2, 2], "data": [1, 2, 3, 4]}, "int8", [[1, 2], [3, 4]]),
        ({"dtype": "complex64", "data": [[1, 2], [3, 4]]}, "complex64", [[1, 2], [3, 4]]),
        ([True, False], "bool", [True, False]),
        ([2**62 + 1, 0], "int64", [2**62 + 1, 0]),
    ],
)
def test_json_columns(http, column, dtype, values):
    path = f"/v1/graphs/{fresh_name()}"
    info = http.put(path, json={"src": [], "dst": [], "node_data": {"c": column}}).json()
    assert info["nodes"]["node"]["columns"]["c"]["dtype"] == dtype
    assert http.post(f"{path}/take", json={"name": "c", "ids": [0, 1]}).json() == {"values": values}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seeds": [4]}, "seeds[0] is 4, but there are 4 nodes"),
        ({"seeds": [0.5]}, "seeds must be a flat array of integers, got float64"),
        ({"seeds": [[0]]}, "shape (1, 1)"),
        ({"seeds": ["a"]}, "seeds: expected only numbers"),
        ({"seeds": [2**70]}, "fit in 64 bits"),
        ({"seeds": [1, 2**63 + 1]}, "name a dtype"),
        ({"seeds": 0}, "seeds: expected an array"),
        ({"num_neighbors": [-2]}, "num_neighbors.0: Input should be greater than or equal to -1"),
        ({"num_neighbors": [1.5]}, "num_neighbors.0: Input should be a valid integer"),
        ({"node_data": ["z"]}, "no node column 'z'. Available: 'x'"),
        ({"edge_data": ["x"]}, "no edge column 'x'"),
        ({"seed_data": ["z"]}, "no node column 'z'"),
        ({"random_seed": [1, 2]}, "2 values, but there are 1 batches"),
        ({"fanout": 3}, "fanout: there is no such option"),
        ({"direction": "up"}, "direction: Input should be 'in', 'out' or 'both'"),
    ],
)
def test_a_bad_sample_names_its_cause(http, toy, change, cause):
    reply = http.post(f"{toy}/sample", json=SAMPLE | change)
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_request")
    assert cause in reply.json()["message"]
    assert http.post(f"{toy}/sample", json=SAMPLE).json()["n_id"] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"src": [1, 2]}, "src has 2, dst has 3"),
        ({"src": [1.0, 2.0, 3.0]}, "src must be a flat array of integers"),
        ({"dst": [0, -1, 0]}, "dst[1] is -1"),
        ({"src": [1, 2, 4]}, "src[2] is 4, but there are 4 nodes"),
        ({"num_nodes": 5}, "node_data['x'] has 4 rows, but there are 5 nodes"),
        ({"edge_data": {"w": [1]}}, "edge_data['w'] has 1 rows, but there are 3 edges"),
        ({"node_data": {"x": [[1], [1, 2]]}}, "rows of equal length"),
        ({"node_data": {"x": {"dtype": "int8", "data": [1, 2, 3, 300]}}}, "does not fit in int8"),
    ],
)
def test_a_bad_upload_names_its_cause_and_changes_nothing(http, toy, change, cause):
    before = http.get(toy).json()
    assert cause in http.put(toy, json=TOY | change).json()["message"]
    assert http.get(toy).json() == before


def test_a_cut_off_frame_changes_nothing(cpu, http, toy):
    before = http.get(toy).json()
    frame = b"".join(Layout({"src": np.arange(9), "dst": np.arange(9)}))
    for content in (frame[:-8], iter([frame[:-8]])):  # With a Content-Length, and chunked.
        reply = http.put(toy, content=content, headers={"content-type": FRAME})
        assert "cut off" in reply.json()["message"]
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as connection:
        head = f"PUT {toy} HTTP/1.1\r\nhost: localhost\r\ncontent-type: {FRAME}\r\n"
        connection.sendall(f"{head}content-length: {len(frame)}\r\n\r\n".encode() + frame[:-8])
    assert http.get(toy).json() == before


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "/v1/graphs/absent", {}, 404, "no graph 'absent'"),
        ("GET", "/v2", {}, 404, "GET /v2"),
        ("PATCH", "/v1/graphs/a", {}, 405, "Method Not Allowed"),
        ("PUT", "/v1/graphs/.a", {"json": TOY}, 422, "cannot name a graph"),
        ("PUT", "/v1/graphs/a", {"data": {"a": 1}}, 422, "--json"),
        ("PUT", "/v1/graphs/a", {"json": [1]}, 422, "valid dictionary"),
        (
            "PUT",
            "/v1/graphs/a",
            {"content": "{", "headers": {"content-type": "application/json"}},
            422,
            "not valid JSON",
        ),
    ],
)
def test_every_error_has_one_shape(http, method, path, body, status, cause):
    reply = http.request(method, path, **body)
    assert (reply.status_code, set(reply.json())) == (status, {"code", "message"})
    assert cause in reply.json()["message"]


@pytest.fixture
def admin():
    with servers.start(token="t") as client:
        yield httpx.Client(
            base_url=client.url, headers={"authorization": "Bearer t"}, trust_env=False, timeout=120
        )


def test_every_route_has_a_working_example(admin):
    routes = [
        (method, path, spec)
        for path, methods in admin.get("/openapi.json").json()["paths"].items()
        for method, spec in methods.items()
    ]
    assert len(routes) > 8
    for method, path, spec in sorted(routes, key=lambda r: (r[0] != "put", r[0] == "delete")):
        for parameter in spec.get("parameters", []):
            if parameter["in"] == "path":
                example = parameter.get("example") or parameter["schema"]["examples"][0]
                path = path.replace(f"{{{parameter['name']}}}", example)
        body = spec["requestBody"]["content"]["application/json"] if "requestBody" in spec else None
        reply = admin.request(method, path, json=body and body["example"])
        assert reply.is_success, (method, path, reply.text)

"""Whatever is sent, the answer is a result or a clear refusal, and the server lives."""

import contextlib

import numpy as np
import pytest
import schemathesis
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import graphtap
from graphtap.protocol.arrays import DTYPE_NAMES, dtype_of
from graphtap_server.http.operations import OPERATIONS
from graphtap_server.routes.graphs import EXAMPLE
from support import servers
from support.effort import examples

shapes = array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=3)
small = arrays(np.int64, shapes, elements=st.integers(-1, 4))
extreme = arrays(st.sampled_from([d for d in map(dtype_of, DTYPE_NAMES) if d.kind != "V"]), shapes)
any_array = (
    small | st.builds(np.ndarray.astype, small, st.sampled_from(["f4", "u8", "i1"])) | extreme
)


@pytest.fixture(scope="module")
def target():
    limits = {"reply_pool_bytes": "16MiB", "max_request_bytes": "16MiB", "max_graph_nodes": 10**5}
    with servers.start(max_json_bytes="1MiB", **limits) as client:
        yield graphtap.connect(client.url, timeout=60, retry_seconds=0)


def array_fields(operation):
    fields = operation.model.json_schema()["properties"]
    return [
        name for name, schema in fields.items() if "'dtype'" in repr(schema) and name != "dtype"
    ]


@pytest.mark.parametrize(
    "operation", [o for o in OPERATIONS if array_fields(o)], ids=lambda o: o.path
)
def test_any_arrays(target, operation):
    target.create_graph("toy", **EXAMPLE)

    @examples(100)
    @given(
        st.dictionaries(st.sampled_from(array_fields(operation)), any_array, min_size=1, max_size=3)
    )
    def send(changes):
        with contextlib.suppress(graphtap.InvalidRequest, graphtap.TooLarge):
            target.servers.call(operation.path.format(name="toy"), operation.example | changes)

    send()
    assert target.graph("toy").num_nodes == 4


def test_any_upload(target):
    changes = st.sampled_from(["src", "dst", "member_offsets", "keys"])

    @examples(150)
    @given(st.dictionaries(changes, any_array, max_size=2), any_array, st.booleans())
    def send(changes, column, undirected):
        with contextlib.suppress(graphtap.InvalidRequest, graphtap.TooLarge):
            fields = {"src": [0, 1], "dst": [1, 0], "edge_data": {"w": column}} | changes
            target.create_graph(
                "any", undirected=undirected, coalesce=undirected, **fields
            ).summary()

    send()
    assert target.status().pid


@pytest.mark.slow
def test_the_openapi_file(target):
    routes = [
        each.ok()
        for each in schemathesis.openapi.from_url(f"{target.url}/openapi.json").get_all_operations()
    ]
    assert len(routes) > len(OPERATIONS)
    for route in routes:
        target.create_graph("toy", **EXAMPLE)

        @examples(12)
        @given(route.as_strategy(path_parameters={"name": "toy"} if "{name}" in route.path else {}))
        def send(case):
            if isinstance(case.body, dict):  # A random version would only ever be refused as gone.
                case.body = {k: v for k, v in case.body.items() if k not in ("version", "view")}
            if case.media_type in (None, "application/json"):
                assert case.call().status_code < 500

        send()

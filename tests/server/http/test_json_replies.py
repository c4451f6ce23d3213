"""Numbers in JSON are those of the frame, exactly."""

import json
import math

import httpx
import ml_dtypes
import numpy as np
import pytest

from support.graphs import create

FLOATS = [0.1, -0.0, 1e-7, 65504, math.nan, math.inf, -math.inf]
COLUMNS = {
    "bool": np.array([True, False]),
    "int64": np.array([-(2**63), 2**63 - 1]),
    "uint64": np.array([2**64 - 1, 2**53 + 1], np.uint64),
    "finite float32": np.array([0.1, 3e38], np.float32),
    "complex64": np.array([0.1 + 2j, complex(math.nan, 1)], np.complex64),
    "no columns": np.zeros((2, 0), np.float32),
    **{
        np.dtype(each).name: np.array([FLOATS, [1] * len(FLOATS)], each)
        for each in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
    },
}


def spelled(value):
    if isinstance(value, complex):
        value = [value.real, value.imag]
    if isinstance(value, list):
        return list(map(spelled, value))
    return value if math.isfinite(value) else json.dumps(value)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_is_written_in_full(cpu, name):
    graph = create(cpu, [1], [0], node_data={"x": COLUMNS[name]})
    body = {"seeds": [0], "num_neighbors": [1], "node_data": ["x"], "random_seed": 2**64 - 1}
    reply = httpx.post(f"{cpu.url}/v1/graphs/{graph.name}/sample", json=body, trust_env=False)
    batch = json.loads(reply.text, parse_constant=pytest.fail)
    assert repr(batch["node_data"]["x"]) == repr(spelled(COLUMNS[name].tolist()))
    assert batch["random_seed"] == 2**64 - 1

"""What follows from an option's declaration."""

import subprocess
import sys

import httpx
import pytest

from graphtap.protocol import requests
from graphtap.protocol.options import DrawOptions, defaults


def test_a_request_has_the_declared_defaults():
    drawing = {"replace": False, "direction": "in", "expand": "new", "disjoint": False}
    drawing |= {"strategy": "uniform", "weight_attr": None, "node_weight_attr": None}
    drawing |= {"across_types": False, "subgraph_type": "directional"}
    assert defaults(DrawOptions) == drawing | {"max_nodes": None}
    assert defaults(DrawOptions).items() <= vars(requests.Sample(num_neighbors=[1])).items()


@pytest.mark.parametrize("option", ["nodes", "features", "members", "sheet", "memory_limit"])
def test_a_csv_query_takes_only_the_marked_options(cpu, option):
    url, headers = f"{cpu.url}/v1/graphs/refused", {"content-type": "text/csv"}
    reply = httpx.put(url, params={option: "a.csv"}, headers=headers, content="src,dst\n0,1\n")
    assert reply.json()["message"] == f"{option}: there is no such option."


def test_importing_the_sdk_loads_nothing_slow_and_builds_no_model():
    script = (
        "import sys, graphtap; from graphtap.protocol.requests import Sample;"
        "print(Sample.__pydantic_complete__, *sys.modules)"
    )
    is_built, *loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert is_built == "False"
    slow = {"duckdb", "fastapi", "numba", "pyarrow", "scipy", "torch", "typer"}
    assert not slow & set(loaded)

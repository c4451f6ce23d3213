"""Commits share what they leave alone, and indexes live exactly as long as their sources."""

import gc
import re
import weakref
from pathlib import Path

import numpy as np
import pytest

import graphtap_kernels
from graphtap_kernels.graph.build import EdgeLists, build_graph, node_columns
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import HoldOut, commit
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_server.execution.service import Service
from graphtap_server.http.operations import OPERATIONS
from graphtap_server.settings import Settings
from support.graphs import skewed_edges

NODES, EDGES = 100, 1000
TYPES = [EdgeType("a", f"r{i}", "a") for i in range(5)]
VALUES = np.arange(EDGES) % 9


def edge_lists():
    edges = {kind: skewed_edges(NODES, EDGES, i) for i, kind in enumerate(TYPES)}
    columns = {kind: {"w": VALUES} for kind in TYPES}
    return EdgeLists(edges, {}, {"a": {"pull": VALUES[:NODES]}}, columns, typed=True)


SAMPLE = {"seeds": [1, 2], "num_neighbors": [2, 2]}
LINKS = {"edges": [8], "edge_type": "r0", "num_neighbors": [2], "negatives": 1}
REQUESTS = [
    ("sample", SAMPLE | {"direction": "both", "strategy": "labor"}),
    ("sample", SAMPLE | {"weight_attr": "w", "node_weight_attr": "pull"}),
    ("sample", SAMPLE | {"time_attr": "w", "seed_time": [5, 5], "weight_attr": "w"}),
    ("sample_links", LINKS),
    ("random_walk", {"starts": [1], "length": 2, "metapath": ["r1"], "p": 2}),
    ("summary", {}),
]


def count_builds(service, monkeypatch):
    builds = []
    monkeypatch.setattr(stopping.Watch, "step_aside", lambda _: builds.append(1))
    for view in ({}, {"exclude_edges": {"r0": [1, 2]}}):
        for method, fields in REQUESTS:
            (operation,) = [o for o in OPERATIONS if o.path == f"/v1/graphs/{{name}}/{method}"]
            request = operation.model.validate_python(fields | view)
            _, graph = service.store.get("g").snapshot_for(request)
            operation.handler(graph, request, service.settings)
    return len(builds)


@pytest.mark.slow
@pytest.mark.parametrize("memory_bytes", [1, 1 << 30])
def test_adding_a_column_rebuilds_no_index_here_or_on_a_replica(monkeypatch, memory_bytes):
    import graphtap_server.routes  # noqa: F401

    writer, replica = services = [
        Service(Settings(device="cpu", memory_bytes=memory_bytes)) for _ in range(2)
    ]
    writer.store.refresh()
    writer.changes.create("g", writer.changes.built(edge_lists(), np.empty), "replace", np.empty)
    replica.store.refresh()
    first = [count_builds(service, monkeypatch) for service in services]
    for name, is_rebuilt in (("h", False), ("pull", True)):
        writer.changes.with_node_data("g", None, None, {name: np.ones(NODES)}, np.empty)
        replica.store.refresh()
        for service, before in zip(services, first, strict=True):
            assert is_rebuilt <= count_builds(service, monkeypatch) <= is_rebuilt * before // 3


@pytest.fixture
def graph():
    gc.disable()  # Memory has to go at once.
    yield lambda: build_graph(CpuDevice(), edge_lists())
    gc.enable()


def test_an_index_goes_with_either_of_its_sources(graph):
    old = graph()
    adjacency = old.topology.adjacency("a", "in")
    index = weakref.ref(
        adjacency.index("joint", np.ones, 3, also_from=[old.column("a", "pull").lineage])
    )
    assert index() is not None
    new = commit(old, node_columns(old.device, old.schema, "a", {"pull": np.ones(NODES)}))
    assert old.column("a", "pull").on_host().tolist() == VALUES[:NODES].tolist()
    del old
    assert index() is None
    assert new.topology.adjacency("a", "in") is adjacency

    view = commit(new, HoldOut({TYPES[0]: np.array([3])}))
    assert adjacency.index("same", lambda: adjacency) is adjacency  # noqa: F821
    arrays = [weakref.ref(each.topology.adjacency("a", "in")) for each in (new, view)]
    del new, view, adjacency
    assert [each() for each in arrays] == [None, None]


def test_only_commit_makes_a_snapshot():
    root = Path(graphtap_kernels.__file__).parents[2]
    sources = [*root.glob("kernels/**/*.py"), *root.glob("app/**/*.py")]
    makes = re.compile(r"\bSnapshot\(|replace\((self\.)?(graph|base|local),")
    assert [path.name for path in sources if makes.search(path.read_text())] == ["snapshot.py"]

"""Every device, index width and thread count gives the same batch."""

import mmap
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest

import graphtap
from graphtap_kernels.graph.adjacency import Adjacency
from graphtap_kernels.graph.schema import EDGE, NODE, EdgeSchema, Schema
from graphtap_kernels.graph.snapshot import Load, commit
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.sampling.assemble import SampledEdges
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Fanouts, Plan
from support.effort import slow_but
from support.graphs import create, skewed_edges
from support.oracle import assert_same

OPTIONS = [
    {},
    {"replace": True, "direction": "out"},
    {"expand": "all", "direction": "both"},
    {"disjoint": True},
    {"weight_attr": "w", "max_nodes": 20_000},
    {"time_attr": "w", "seed_time": np.linspace(0, 1, 1000), "time_window": 0.5},
    {"strategy": "labor"},
]


def batches(client):
    x = np.random.default_rng(0).random((50_000, 20), np.float32)
    columns = {"node_data": {"x": x}, "edge_data": {"w": x.ravel()[:300_000]}}
    graph = create(client, *skewed_edges(50_000, 300_000), **columns)
    shared = {"random_seed": 2**63 + 5, "return_e_id": True, "node_data": ["x"]}
    found = [graph.sample(range(0, 4000, 4), [60, 4], **shared, **each) for each in OPTIONS]
    links = graph.split_edges([0.999, 0.001], random_seed=1)[1]
    found.append(graph.sample_links(links, [5, 5], negatives=2, **shared))
    walks = graph.random_walk(range(500), 9, p=0.01, q=3, weight_attr="w", random_seed=1)
    return [*found, graphtap.Batch({"walks": walks})]


@pytest.mark.slow  # 64-bit ids compile each kernel again.
@pytest.mark.parametrize("variant", ["cpu-wide", "emulated", "emulated-wide", "cuda", "cuda-wide"])
def test_devices_agree(cpu, server, variant):
    for expected, got in zip(batches(cpu), batches(server(variant)), strict=True):
        assert_same(expected, got)


@pytest.mark.parametrize("threads", slow_but([1, 8], 8))
def test_thread_counts_and_restarts_agree(cpu, threads):
    with graphtap.local(device="cpu", threads=threads) as client:
        for expected, got in zip(batches(cpu), batches(client), strict=True):
            assert_same(expected, got)


def test_draws_follow_the_documented_hash(cpu):
    def branch(stream, coordinate):
        bits = (stream + (coordinate + 1) * 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits

    graph = create(cpu, np.arange(1000), np.full(1000, 3))
    batch = graph.sample([3], [5], random_seed=7, replace=True, return_e_id=True)
    row = reduce(branch, [0, 0, 3, 0], 7)  # Purpose, hop, node, edge type.
    assert batch.e_id.tolist() == [branch(row, draw) * 1000 >> 64 for draw in range(5)]


def test_offsets_and_edge_ids_past_two_to_the_31():
    # Pages that are never touched cost nothing, so these arrays only look huge.
    first, count = 2**31 - 2, 2**31 + 3
    neighbors, edge_ids = _untouched(count, np.int32), _untouched(count, np.int64)
    neighbors[first:], edge_ids[first:] = [0, 2, 0, 2, 0], np.arange(first, count)
    device, edges = CpuDevice(), {EDGE: EdgeSchema(0, count)}
    adjacency = Adjacency.of(device, [0], np.array([0, first, count, count]), neighbors, edge_ids)
    schema = Schema({NODE: 3}, edges, False, np.dtype(np.int32))
    graph = commit(None, Load(schema, Topology(device, schema.nodes, edges, {NODE: adjacency}), {}))
    seeds = {NODE: Seeds(np.array([1]), np.array([0, 1]))}
    sample = Sample(graph, Plan(Fanouts((4,)), edge_ids=True), seeds, np.zeros(1))
    drawn = set(SampledEdges(sample).ids.tolist())
    assert len(drawn) == 4
    assert drawn < set(range(first, count))


def _untouched(count, dtype):
    no_reserve = 0x4000 if sys.platform == "linux" else 0
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), dtype)


def test_asking_for_a_missing_gpu_fails_loudly(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "graphtap_server", "--device=cuda", "--port=0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "CUDA cannot be used" in done.stderr


def test_auto_says_why_it_fell_back(monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with graphtap.local(log_level="info") as client:
        assert client.status().device == "cpu"
    assert "Using the CPU, since CUDA cannot be used (" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("size", "count"), [(3 << 20, (1 << 17) - 1), (2_500_001, 1 << 17), (2_200_000, 3_000_000)]
)
def test_many_keys_are_grouped_as_a_stable_sort_would(size, count):
    rng = np.random.default_rng(0)
    keys = rng.integers(0, count, size, np.int32)
    keys[rng.integers(0, size, size // 4)] = count - 1
    offsets, order = CpuDevice(3).group(keys, count)
    assert np.array_equal(order, np.argsort(keys, kind="stable"))
    assert np.array_equal(offsets, np.append(0, np.bincount(keys, minlength=count).cumsum()))

"""Runs each kernel once on a tiny graph, so that no request waits for the compiler."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graphtap_kernels.build import EdgeLists, build_graph
from graphtap_kernels.devices.base import Device
from graphtap_kernels.gather import Pending, take
from graphtap_kernels.graph import EDGE, NODE, Graph
from graphtap_kernels.ragged import Ragged
from graphtap_kernels.sampling.assemble import edge_fields, node_fields, seed_fields
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.sampling.plan import Plan

NUM_NODES = 200  # Enough that a lone seed takes the id map's hash table, and many its dense one.


def steps(device: Device, id_dtype: type = np.int32) -> Iterator[tuple[str, Callable[[], Any]]]:
    ids = np.arange(NUM_NODES)
    lists = EdgeLists({EDGE: (ids, ids[::-1])})
    graph = build_graph(device, lists, np.dtype(id_dtype))
    yield "sampling", partial(_sample, graph, 1)
    yield "sampling", partial(_sample, graph, NUM_NODES, direction="both")
    yield "disjoint sampling", partial(_sample, graph, 1, disjoint=True)
    yield "gathers", partial(_gather, device, id_dtype)


def _finish(device: Device, fields: dict[str, Any]) -> None:
    for value in fields.values():
        if isinstance(value, Pending):
            device.compute(value)


def _sample(graph: Graph, num_seeds: int, **options: Any) -> None:
    seeds = {NODE: Ragged(np.arange(num_seeds), np.array([0, num_seeds]))}
    plan = Plan({EDGE: [1, 1]}, edge_ids=True, **options)
    sample = Sample(graph, plan, seeds, np.zeros(1, np.uint64))
    _finish(graph.device, node_fields(sample, NODE, []) | seed_fields(sample, NODE, []))
    _finish(graph.device, edge_fields(sample, EDGE, [], return_e_id=True))


def _gather(device: Device, id_dtype: type) -> None:
    for index_dtype in {id_dtype, np.int64}:
        index = device.upload(np.zeros(2, index_dtype))
        for dtype in (np.int8, np.int16, np.int32, np.int64):
            for width in (1, 2):
                take(device, device.upload(np.zeros((1, width), dtype)), index)
        take(device, device.upload(np.zeros((1, 1 << 20), np.int8)), index)

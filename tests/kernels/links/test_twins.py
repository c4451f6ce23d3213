"""The twins of more held-out edges than have a say in which columns agree."""

import numpy as np
import pytest

from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.links import twins
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.errors import InvalidInput

FORWARD, BACK = EdgeType("a", "r", "b"), EdgeType("b", "rev_r", "a")
RNG = np.random.default_rng(0)
SRC, DST = RNG.integers(0, 40, (2, 2000))
ORDER, HELD = RNG.permutation(2000), RNG.permutation(2000)[:1000]


def twins_with(their_times):
    edges = {FORWARD: (SRC, DST), BACK: (DST[ORDER], SRC[ORDER])}
    columns = {FORWARD: {"t": np.arange(2000)}, BACK: {"t": their_times}}
    graph = build_graph(CpuDevice(), EdgeLists(edges, edge_data=columns, typed=True))
    return twins.twins_of(graph, FORWARD, HELD, BACK)


@pytest.fixture(autouse=True)
def _few_voters(monkeypatch):
    monkeypatch.setattr(twins, "MAX_VOTERS", 50)


def test_exactly_the_twins_go():
    assert sorted(ORDER[twins_with(ORDER)]) == sorted(HELD)


def test_a_column_that_agrees_only_on_parallel_edges_tells_none_apart():
    pairs = SRC * 40 + DST
    is_mixed = np.isin(pairs, np.delete(pairs, HELD)) & np.isin(pairs, pairs[HELD])
    agrees = (is_mixed & (np.arange(2000) % 4 > 0))[ORDER]
    with pytest.raises(InvalidInput, match="nothing says which"):
        twins_with(np.where(agrees, ORDER, -1))

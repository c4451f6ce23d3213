"""Which edges of a user's own reverse go with held-out edges that have parallel ones."""

import numpy as np
import pytest

from graphtap_kernels.graph.build import EdgeLists, build_graph
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.links.twins import twins_of
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.errors import InvalidInput

FORWARD, BACK = EdgeType("a", "r", "b"), EdgeType("b", "rev_r", "a")
RNG = np.random.default_rng(0)
SRC, DST = RNG.integers(0, 40, (2, 2000))
ORDER, HELD = RNG.permutation(2000), RNG.permutation(2000)[:1000]


def graph_of(ours, theirs, their_times=None):
    """Our times are the edge ids."""
    times = {FORWARD: {"t": np.arange(len(ours[0]))}, BACK: {"t": their_times}}
    columns = {} if their_times is None else times
    lists = EdgeLists({FORWARD: ours, BACK: theirs}, edge_data=columns, typed=True)
    return build_graph(CpuDevice(), lists)


def twins_with(their_times):
    graph = graph_of((SRC, DST), (DST[ORDER], SRC[ORDER]), their_times)
    return twins_of(graph, FORWARD, HELD, BACK)


def test_exactly_the_twins_go():
    assert sorted(ORDER[twins_with(ORDER)]) == sorted(HELD)


def test_without_columns_twins_are_matched_by_order():
    assert sorted(twins_of(graph_of((SRC, DST), (DST, SRC)), FORWARD, HELD, BACK)) == sorted(HELD)


def test_a_column_that_agrees_only_on_parallel_edges_tells_none_apart():
    pairs = SRC * 40 + DST
    is_mixed = np.isin(pairs, np.delete(pairs, HELD)) & np.isin(pairs, pairs[HELD])
    agrees = (is_mixed & (np.arange(2000) % 4 > 0))[ORDER]
    with pytest.raises(InvalidInput, match="nothing says which"):
        twins_with(np.where(agrees, ORDER, -1))


def test_every_edge_has_a_say_in_whether_a_column_agrees():
    """Most edges join one pair, which a sample of the pairs would miss. Only the column tells that
    node 3's one reverse edge stands for its held-out edge, and not for the one that stays.
    """
    pairs, busy = 70_000, 80_000
    src = np.concatenate([np.arange(pairs), np.full(busy, 1), [3]])
    dst, held = np.zeros_like(src), np.arange(pairs + busy)
    times = np.where(np.isin(src[held], (1, 3)), held, -1)
    graph = graph_of((src, dst), (dst[held], src[held]), times)
    assert np.array_equal(np.sort(twins_of(graph, FORWARD, held, BACK)), held)

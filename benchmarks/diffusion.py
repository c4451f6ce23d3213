"""`propagate` against sparse products, and `ppr` against PyG's. It needs the torch extras.

The peers are given their matrices ready. `propagate` also normalises, and stores its results.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.sparse
import torch
from torch_geometric.utils.ppr import _get_ppr

import graphtap
from benchmarks.harness import Bench, Timing, compare, report
from benchmarks.sampling import upload
from graphtap_server.allocator import reuse_freed_memory

HOPS, SEEDS, TOP = 2, 1024, 32
ALPHA, EPS = 0.15, 1e-4


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started, result = time.perf_counter(), work()
    return time.perf_counter() - started, result


def _propagate(bench: Bench, graph: graphtap.Graph) -> None:
    data = bench.data()
    ours, graph = _timed(partial(graph.propagate, "x", HOPS, self_loops=False))
    src, degrees, x = data.csc("src"), np.diff(data.indptr), data.load("feat")
    scales = np.maximum(degrees, 1).astype(np.float32) ** -0.5
    arrays = scales[src] * scales.repeat(degrees), src, data.indptr
    matrix = torch.sparse_csr_tensor(*map(torch.from_numpy, arrays[::-1]), (data.n, data.n))
    by_scipy, first = _timed(partial(scipy.sparse.csr_array(arrays, matrix.shape).dot, x))
    by_torch, second = _timed(lambda: matrix @ (matrix @ torch.from_numpy(x)))
    for name, rows in (("x_1", first), ("x_2", second)):
        np.testing.assert_allclose(graph.take(name, range(1000)), rows[:1000], atol=1e-4)
    for who, rate in (("SciPy", 1 / by_scipy), ("torch", HOPS / by_torch)):
        compare("`propagate`: hops", 60 * HOPS / ours, who, 60 * rate, "a minute")


def _ppr(bench: Bench, graph: graphtap.Graph) -> None:
    data = bench.data()
    seeds = np.random.default_rng(0).integers(0, data.n, (64, SEEDS))

    def rate(who: str, call: Callable[[Any], Any], callers: int) -> Timing:
        call(seeds[0])
        timing = bench.calls(lambda i: (call(seeds[i % len(seeds)]), None)[1], callers)
        return Timing(who, SEEDS * timing.per_second)

    ours = [rate("graphtap", partial(graph.ppr, k=TOP), n) for n in {1, bench.threads}]
    theirs = None
    if bench.with_peers:  # The kernel of `get_ppr`, which would sort all the edges at each call.
        push = numba.njit(parallel=True)(_get_ppr)
        theirs = rate("PyG", partial(push, data.indptr, data.csc("src"), ALPHA, EPS), 1)
    report("`ppr`: seeds", max(ours, key=lambda timing: timing.per_second), theirs)


def run(bench: Bench) -> None:
    reuse_freed_memory()
    torch.set_num_threads(bench.threads)
    with bench.server() as client:
        graph = upload(client, bench.data())
        _ppr(bench, graph)
        _propagate(bench, graph)

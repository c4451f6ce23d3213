"""Subgraphs, reindexing, segments and attention: through the SDK, and at the kernel."""

import itertools
import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import graphtap
from benchmarks.harness import Bench, Timing, compare, report, sizes_of
from benchmarks.peers import workloads
from benchmarks.sampling import upload
from graphtap_kernels.aggregators.attention import AttentionAggregator, Options
from graphtap_kernels.arrays.reindex import reindex
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.segments.reduce import reduce_segments
from graphtap_kernels.segments.softmax import softmax_segments
from graphtap_kernels.segments.topk import topk_segments
from graphtap_server.allocator import reuse_freed_memory

PEERS = ("dgl", "pyg")
SUBGRAPHS_PER_REQUEST = 8


def _at_kernel(bench: Bench, operation: Callable[[CpuDevice], Any]) -> Callable[[int], None]:
    """Into reused buffers, as the server does."""
    device, own = CpuDevice(bench.threads), threading.local()

    def call(_: int) -> None:
        with device.working():
            results = operation(device)
            pending = [results] if isinstance(results, Pending) else results
            for place, each in enumerate(pending):
                if (key := f"{place} {each.shape}") not in vars(own):
                    vars(own)[key] = np.empty(each.shape, each.dtype)
                each.fill(vars(own)[key])

    return call


def _seconds_to_send(bench: Bench, size: int) -> float:
    """Over a bare loopback socket, between two threads and into a reused buffer."""
    data, received = np.ones(size, np.uint8), np.ones(size, np.uint8)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender, (receiver, _) = socket.create_connection(listener.getsockname()), listener.accept()

    def call(_: int) -> None:
        threading.Thread(target=sender.sendall, args=[data]).start()
        receiver.recv_into(received, size, socket.MSG_WAITALL)

    with sender, receiver:
        return 1 / bench.calls(call).per_second


def _compare_ops_call(bench: Bench, title: str, kernel: Any, call: Any, size: int) -> None:
    floor = 1 / bench.calls(kernel).per_second + _seconds_to_send(bench, size)
    took = 1 / bench.calls(_quiet(call)).per_second
    compare(f"`client.ops`, {title}: time", 1e3 * took, "kernel and bytes", 1e3 * floor, "ms")


def _pooling(bench: Bench, client: graphtap.Client, size: str) -> None:
    x, offsets = workloads.pooling_input(f"segment_sum{size}")
    graph = client.create_graph("members", [], [], node_data={"x": x}, member_offsets=offsets)
    top = {"k": workloads.TOP_K, "by": -1}
    for name, operation, reduce, options in (
        ("segment_sum", partial(reduce_segments, reduce="sum"), "sum", {}),
        ("segment_softmax", softmax_segments, "softmax", {}),
        ("topk", partial(topk_segments, descending=True, **top), "topk", top),
    ):
        theirs = bench.best(PEERS, name + size)
        kernel = _at_kernel(bench, partial(operation, table=x, offsets=offsets))
        report(f"`{name}{size}`, kernel", bench.best_layout(kernel), theirs)
        readout = partial(graph.readout, "x", reduce, **options)
        report(f"`{name}{size}`, stored readout", bench.best_layout(_quiet(readout)), theirs)
        if name == "segment_sum" and not size:
            call = partial(client.ops.segment_reduce, x, np.diff(offsets), "sum")
            _compare_ops_call(bench, "`segment_sum`", kernel, call, x.nbytes)


def _quiet(call: Callable[[], Any]) -> Callable[[int], None]:
    def run(_: int) -> None:
        call()

    return run


def _stored(bench: Bench, client: graphtap.Client) -> None:
    data = bench.data()
    graph, sets = upload(client, data), data.ids("subgraph")
    theirs, groups = (
        bench.best(PEERS, "subgraph"),
        np.split(sets, len(sets) // SUBGRAPHS_PER_REQUEST),
    )
    one = bench.best_layout(lambda i: sizes_of(graph.subgraph(sets[i % len(sets)])))
    report("`subgraph`, one a request", one, theirs)
    many = bench.best_layout(lambda i: sizes_of(graph.subgraph(list(groups[i % len(groups)]))[0]))
    many = many._replace(per_second=many.per_second * SUBGRAPHS_PER_REQUEST)
    report(f"`subgraph`, {SUBGRAPHS_PER_REQUEST} a request", many, theirs)

    ids = data.ids("sparse_segment_sum").astype(np.int32)
    segments = np.arange(10**5, dtype=np.int32).repeat(np.diff(workloads.sparse_offsets()))

    def reduce(i: int) -> None:
        graph.segment_reduce("x", ids[i % len(ids)], segments, "sum")

    report(
        "`sparse_segment_sum`, stored",
        bench.best_layout(reduce),
        bench.best(PEERS, "sparse_segment_sum"),
    )


def _reindex(bench: Bench, client: graphtap.Client) -> None:
    lists = bench.data().ids("reindex").astype(np.int32)
    x, count, turns = lists[0, :1], np.array([lists.shape[1]]), itertools.cycle(lists)
    kernel = _at_kernel(bench, lambda device: reindex(device, x, [next(turns)], [count]))
    report(
        "`reindex`, kernel", bench.best_layout(kernel), bench.best(["graphbolt", "pyg"], "reindex")
    )
    size = lists[0].nbytes
    _compare_ops_call(
        bench, "`reindex`", kernel, lambda: client.ops.reindex(x, next(turns), count), size
    )


def _attention(bench: Bench, client: graphtap.Client) -> None:
    x, edges = workloads.attention_input()
    rng, device = np.random.default_rng(0), CpuDevice(bench.threads)
    shapes = {"w": (8, 8, x.shape[1]), "a_row": (8, 8), "a_col": (8, 8)}
    given = {name: 0.01 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    theirs = bench.best(["pyg"], "attention")
    kernel = _quiet(lambda: AttentionAggregator(device, x, given, None, edges, Options()).forward())
    report("`attention`, kernel", bench.best_layout(kernel), theirs)
    product = bench.best_layout(_quiet(lambda: x @ given["w"].reshape(64, -1).T))
    report("`attention`, its matrix product alone", Timing("NumPy", product.per_second), theirs)
    call = partial(client.ops.attention_aggregate, x, edge_index=edges, **given)
    _compare_ops_call(bench, "`attention`", kernel, call, x.nbytes)


def run(bench: Bench) -> None:
    reuse_freed_memory()
    with bench.server() as client:
        _stored(bench, client)
        _reindex(bench, client)
        _pooling(bench, client, "")
        _pooling(bench, client, "_big")
        _attention(bench, client)

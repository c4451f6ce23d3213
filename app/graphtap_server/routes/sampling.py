"""Neighbour sampling."""

import secrets
from typing import Any

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels import times
from graphtap_kernels.checks import check_ids
from graphtap_kernels.graph import EdgeSet, EdgeType, Graph, NodeSet, check_column, column
from graphtap_kernels.portable import HostArray
from graphtap_kernels.sampling.assemble import seed_fields
from graphtap_kernels.sampling.hiding import Hidden
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Plan, fanouts_by_type
from graphtap_kernels.sampling.pre_aggregate import neighbor_data
from graphtap_kernels.sampling.temporal import Clock
from graphtap_server.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.routes.names import ids_of
from graphtap_server.settings import Settings


def random_seeds_of(given: int | list[int] | None, count: int) -> HostArray:
    if given is None:
        return np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> 11
    seeds = np.array(given, np.uint64, ndmin=1)
    if len(seeds) != count:
        raise InvalidRequest(f"random_seed has {len(seeds)} values, but there are {count} batches.")
    return seeds


def seed_times_of(
    graph: Graph,
    request: requests.Timed,
    count: int,
    own: NodeSet | EdgeSet | None = None,
    ids: HostArray | None = None,
) -> HostArray | None:
    """As given, else the seeds' own times."""
    if request.time_attr is None:
        if request.seed_time is not None or getattr(request, "time_window", None) is not None:
            raise InvalidRequest("seed_time and time_window need time_attr.")
        return None
    times.are_floats(graph, request.time_attr)
    if request.seed_time is not None:
        if len(request.seed_time) != count:
            raise InvalidRequest(f"seed_time has {len(request.seed_time)} times for {count} seeds.")
        return times.checked("seed_time", request.seed_time)
    if own is None or ids is None or request.time_attr not in own.data:
        raise InvalidRequest(
            f"The seeds have no time {request.time_attr!r} of their own: give seed_time."
        )
    return times.of(graph, own, request.time_attr, ids)


def plan_of(
    graph: Graph,
    request: requests.Sampling,
    reply: BatchReply,
    settings: Settings,
    clock: Clock | None,
    hidden: dict[EdgeType, Hidden],
) -> Plan:
    for name in request.pre_aggregate:
        check_column(graph.nodes, name, "node")
    return Plan(
        fanouts_by_type(graph, request.num_neighbors),
        replace=request.replace,
        direction=request.direction,
        expand=request.expand,
        disjoint=request.disjoint or clock is not None,
        edge_ids=reply.needs_edge_ids,
        strategy=request.strategy,
        weight_attr=request.weight_attr,
        node_weight_attr=request.node_weight_attr,
        clock=clock,
        hidden=hidden,
        max_nodes=request.max_nodes,
        pre_aggregate=bool(request.pre_aggregate),
        dtype=None if request.dtype is None else np.dtype(request.dtype),
        max_edges=settings.max_sampled_edges,
    )


def fill_reply(reply: BatchReply, drawn: Sample, request: requests.Sampling) -> Message:
    """Also returns the fields that belong to no type."""
    reply.fill(drawn)
    if request.pre_aggregate:
        for edge_type, fields in reply.edges.items():
            fields["neighbor_data"] = neighbor_data(drawn, edge_type, request.pre_aggregate)
    return {} if request.max_nodes is None else {"truncated": drawn.truncated}


@operation({"seeds": [0], "num_neighbors": [2], "random_seed": 7}, as_json, sharded=True)
def sample(graph: Graph, request: requests.Sample, settings: Settings) -> Message:
    """Sample the seeds' neighbourhoods: one batch, or one for every `batch_size` seeds."""
    seed_type, reply = graph.node_type(request.node_type), BatchReply(graph, request)
    if (request.seeds is None) == (request.keys is None):
        raise InvalidRequest("Give either seeds or keys.")
    given: Any = request.seeds if request.keys is None else ids_of(graph, seed_type, request.keys)
    ids = check_ids("seeds", given, graph.nodes[seed_type].count)
    for name in request.seed_data:
        column(graph.nodes[seed_type].data, name, "node")
    seeds = Seeds(ids, batch_offsets(len(ids), request.batch_size))
    random_seeds = random_seeds_of(request.random_seed, len(seeds.offsets) - 1)
    when, clock = seed_times_of(graph, request, len(ids), graph.nodes[seed_type], ids), None
    if request.time_attr is not None and when is not None:
        clock = Clock(graph, request.time_attr, when, seeds.offsets, request.time_window)
    drawn = Sample(
        graph, plan_of(graph, request, reply, settings, clock, {}), {seed_type: seeds}, random_seeds
    )

    fields = fill_reply(reply, drawn, request) | ({} if when is None else {"seed_time": when})
    reply.nodes[seed_type] |= seed_fields(drawn, seed_type, request.seed_data)
    return reply.message(seeds.offsets, random_seed=random_seeds, **fields)

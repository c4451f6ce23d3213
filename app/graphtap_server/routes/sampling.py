"""Neighbour sampling."""

import secrets
from typing import Any

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels.checks import check_ids
from graphtap_kernels.graph import Graph, check_column, column
from graphtap_kernels.portable import HostArray
from graphtap_kernels.sampling.assemble import seed_fields
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Plan, fanouts_by_type
from graphtap_kernels.sampling.pre_aggregate import neighbor_data
from graphtap_server.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.routes.names import ids_of
from graphtap_server.settings import Settings


def _random_seeds(given: int | list[int] | None, count: int) -> HostArray:
    if given is None:
        return np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> 11
    seeds = np.array(given, np.uint64, ndmin=1)
    if len(seeds) != count:
        raise InvalidRequest(f"random_seed has {len(seeds)} values, but there are {count} batches.")
    return seeds


@operation({"seeds": [0], "num_neighbors": [2], "random_seed": 7}, as_json)
def sample(graph: Graph, request: requests.Sample, settings: Settings) -> Message:
    """Sample the seeds' neighbourhoods: one batch, or one for every `batch_size` seeds."""
    seed_type, reply = graph.node_type(request.node_type), BatchReply(graph, request)
    if (request.seeds is None) == (request.keys is None):
        raise InvalidRequest("Give either seeds or keys.")
    given: Any = request.seeds if request.keys is None else ids_of(graph, seed_type, request.keys)
    ids = check_ids("seeds", given, graph.nodes[seed_type].count)
    for name in request.seed_data:
        column(graph.nodes[seed_type].data, name, "node")
    for name in request.pre_aggregate:
        check_column(graph.nodes, name, "node")
    plan = Plan(
        fanouts_by_type(graph, request.num_neighbors),
        replace=request.replace,
        direction=request.direction,
        expand=request.expand,
        disjoint=request.disjoint,
        edge_ids=reply.needs_edge_ids,
        weight_attr=request.weight_attr,
        node_weight_attr=request.node_weight_attr,
        max_nodes=request.max_nodes,
        pre_aggregate=bool(request.pre_aggregate),
        max_edges=settings.max_sampled_edges,
    )
    seeds = Seeds(ids, batch_offsets(len(ids), request.batch_size))
    random_seeds = _random_seeds(request.random_seed, len(seeds.offsets) - 1)
    drawn = Sample(graph, plan, {seed_type: seeds}, random_seeds)

    reply.fill(drawn)
    reply.nodes[seed_type] |= seed_fields(drawn, seed_type, request.seed_data)
    if request.pre_aggregate:
        for edge_type, fields in reply.edges.items():
            fields["neighbor_data"] = neighbor_data(drawn, edge_type, request.pre_aggregate, None)
    capped = {} if request.max_nodes is None else {"truncated": drawn.truncated}
    return reply.message(seeds.offsets, random_seed=random_seeds, **capped)

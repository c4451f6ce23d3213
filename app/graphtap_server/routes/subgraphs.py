"""Induced subgraphs and members of collections. Each is one hop of the sampling loop."""

from itertools import pairwise

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.options import DrawOptions, defaults
from graphtap_kernels.arrays.checks import check_sizes
from graphtap_kernels.arrays.ragged import places_in
from graphtap_kernels.arrays.reindex import refuse_repeats
from graphtap_kernels.graph.members import check_members, rows_of_members
from graphtap_kernels.graph.schema import MEMBERS, NODE
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Fanouts, Plan
from graphtap_kernels.sampling.rows import ALL
from graphtap_kernels.sampling.subgraphs import induced_on
from graphtap_server.http.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.settings import Settings


@operation({"nodes": [1, 0]}, as_json)
def subgraph(graph: Snapshot, request: requests.Subgraph, settings: Settings) -> Message:
    """The subgraph induced on distinct nodes of one type, in the order given."""
    node_type, reply = graph.schema.node_type(request.node_type), BatchReply(graph, request)
    ids = graph.check_ids("nodes", request.nodes, node_type)
    sizes = np.array([len(ids)]) if request.sizes is None else request.sizes
    if not len(sizes):
        raise InvalidRequest("sizes must name at least one subgraph.")
    seeds = Seeds(ids, check_sizes("sizes", sizes, len(ids), "nodes"))
    drawn = induced_on(graph, node_type, seeds, reply.needs_edge_ids, settings.max_sampled_edges)
    if len(drawn.keys[node_type].values) < len(ids):
        for begin, end in pairwise(seeds.offsets):
            refuse_repeats("nodes", ids[begin:end])
    reply.fill(drawn)
    return reply.message(seeds.offsets)


@operation({"ids": [0], "node_data": ["x"]}, as_json)
def members(graph: Snapshot, request: requests.Members, settings: Settings) -> Message:
    """Members of a collection as one graph, or as one for every `batch_size` of them."""
    (ids, offsets), reply = check_members(graph, request.ids), BatchReply(graph, request)
    columns = {name: graph.column(MEMBERS, name) for name in request.member_data}
    batches = batch_offsets(len(ids), request.batch_size)
    nodes, cuts = rows_of_members(offsets, ids)
    seeds = Seeds(nodes, cuts[batches], places_in(batches).repeat(np.diff(cuts)))
    plan = Plan(
        Fanouts((ALL,)),
        defaults(DrawOptions) | {"disjoint": True},
        edge_ids=reply.needs_edge_ids,
        max_edges=settings.max_sampled_edges,
    )
    reply.fill(Sample(graph, plan, {NODE: seeds}, np.zeros(len(batches) - 1)))
    ends = cuts[1:] - np.repeat(seeds.offsets[:-1], np.diff(batches))
    index = graph.device.upload(ids)
    data = {name: column.take(index, column.dtype) for name, column in columns.items()}
    return reply.message(batches, ptr=np.insert(ends, batches[:-1], 0), member_data=data)

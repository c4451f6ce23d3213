"""Random walks."""

import numpy as np

from graphtap.protocol import link_requests as requests
from graphtap.protocol.errors import InvalidRequest, TooLarge
from graphtap.protocol.frames import Message
from graphtap.protocol.subgraph_requests import Ppr
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.walks.page_rank import PageRank
from graphtap_kernels.walks.walk import Walks
from graphtap_server.http.operations import operation
from graphtap_server.routes.sampling import random_seeds_of
from graphtap_server.settings import Settings


def _walks(
    graph: Snapshot, request: requests.Walking, settings: Settings, cost_each: int
) -> tuple[Walks, HostArray]:
    metapath = [graph.schema.edge_type(name) for name in request.metapath or [None]]
    if request.node_type not in (None, metapath[0].src):
        raise InvalidRequest(f"The walks start with {metapath[0]}, not at {request.node_type!r}.")
    starts = graph.check_ids("starts", request.starts, metapath[0].src)
    if len(starts) * cost_each > settings.max_sampled_edges:
        raise TooLarge(
            f"The walks would take more than {settings.max_sampled_edges:,} steps (the setting "
            "max_sampled_edges)."
        )
    seed = random_seeds_of(request.random_seed, 1).item()
    options = request.p, request.q, request.restart_prob, request.weight_attr
    return Walks(graph, metapath, request.length, seed, *options), starts.astype(np.int64)


@operation({"starts": [2, 3], "length": 3, "random_seed": 7})
def random_walk(graph: Snapshot, request: requests.RandomWalk, settings: Settings) -> Message:
    """A walk along outgoing edges from each start, as `values`. A dead end is padded with -1."""
    walks, starts = _walks(graph, request, settings, request.length + 6)
    device, shape = graph.device, (len(starts), request.length + 1)
    reply: Message = {"random_seed": walks.random_seed}
    if not request.return_e_id:
        rows = Pending(shape, np.dtype(np.int64), lambda out: walks.run(device.upload(starts), out))
        return reply | {"values": rows}
    nodes = device.empty(shape, np.int64)
    edges = device.empty((len(starts), request.length), np.int64)
    walks.run(device.upload(starts), nodes, edges)
    return reply | {"values": device.download(nodes), "e_id": device.download(edges)}


@operation({"starts": [2, 3], "k": 2, "random_seed": 7})
def top_neighbors(graph: Snapshot, request: requests.TopNeighbors, settings: Settings) -> Message:
    """The k other nodes that walks from each start visit most, as `values`, and their `visits`."""
    walks, starts = _walks(
        graph, request, settings, 4 * request.num_walks * (request.length + 2) + 3 * request.k
    )
    if request.length % len(walks.metapath):
        raise InvalidRequest(
            f"length must be a multiple of the metapath's {len(walks.metapath)} steps."
        )
    ids, visits = (graph.device.empty((len(starts), request.k), np.int64) for _ in range(2))
    walks.most_visited(starts, request.num_walks, request.k, ids, visits)
    found = {"values": graph.device.download(ids), "visits": graph.device.download(visits)}
    return found | {"random_seed": walks.random_seed}


@operation({"seeds": [2, 3], "k": 2})
def ppr(graph: Snapshot, request: Ppr, settings: Settings) -> Message:
    """Each seed's k top nodes by personalised PageRank, as `values`, and their `scores`."""
    edge_type = graph.schema.edge_type(request.edge_type)
    rank = PageRank(graph, edge_type, request.alpha, request.eps, settings.max_sampled_edges)
    seeds = graph.check_ids("seeds", request.seeds, edge_type.src).astype(np.int64)
    ids, scores = rank.top(seeds, request.k)
    return {"values": ids, "scores": scores}

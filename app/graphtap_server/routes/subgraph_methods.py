"""The batches of Cluster-GCN and GraphSAINT, which are induced subgraphs."""

import numpy as np

from graphtap.protocol import subgraph_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels.graph.clusters import Clusters, clusters_among, clusters_of
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links.time_limits import existing_nodes
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.hops import Seeds
from graphtap_kernels.sampling.subgraphs import induced_on
from graphtap_kernels.walks.saint import Saint
from graphtap_server.http.operations import each_as_json, operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.routes.sampling import random_seeds_of
from graphtap_server.settings import Settings


def _clusters(graph: Snapshot, node_type: str, name: str) -> Clusters:
    if not graph.time_limits:
        return graph.using(clusters_of, node_type, name)
    arguments = graph, node_type, name, existing_nodes(graph, node_type)
    return graph.remember(("clusters", node_type, name), clusters_among, *arguments)


@operation({"column": "split"})
def cluster_ids(graph: Snapshot, request: requests.ClusterIds, settings: Settings) -> Message:
    """The ids of the clusters that have a node, rising, as `values`."""
    node_type = graph.schema.node_type(request.node_type)
    return {"values": _clusters(graph, node_type, request.column).ids}


@operation({"column": "split", "ids": [1]}, as_json)
def clusters(graph: Snapshot, request: requests.Clusters, settings: Settings) -> Message:
    """The subgraph induced on some clusters, or one for every `batch_size` of them."""
    node_type, reply = graph.schema.node_type(request.node_type), BatchReply(graph, request)
    nodes, cuts = _clusters(graph, node_type, request.column).nodes_of(request.ids)
    batches = batch_offsets(len(request.ids), request.batch_size)
    seeds, most = Seeds(nodes, cuts[batches]), settings.max_sampled_edges
    reply.fill(induced_on(graph, node_type, seeds, reply.needs_edge_ids, most))
    return reply.message(batches)


def _steps_as_json(request: requests.Saint, reply: Message) -> Message:
    parts = each_as_json(reply)
    return parts[0] if request.num_steps is None else {"batches": parts}


def _add_column(columns: Message, name: str, rows: HostArray) -> None:
    if columns.setdefault(name, rows) is not rows:
        raise InvalidRequest(f"The stored column {name!r} can only be given with coverage=0.")


@operation({"by": "walk", "budget": 2, "random_seed": 7}, _steps_as_json)
def saint(graph: Snapshot, request: requests.Saint, settings: Settings) -> Message:
    """GraphSAINT's subgraphs, with `node_norm` and `edge_norm` among their columns."""
    edge_type, reply = graph.schema.edge_type(request.edge_type), BatchReply(graph, request)
    reserve(64 * (count := request.num_steps or 1))
    random_seeds = random_seeds_of(request.random_seed, count)
    steps = requests.saint_steps(request.by, request.walk_length)
    drawing = request.by, request.budget, steps, settings.max_sampled_edges
    sampler = Saint(graph, edge_type, *drawing, existing_nodes(graph, edge_type.src))
    needs_edge_ids = reply.needs_edge_ids or (request.coverage > 0 and sampler.has_trials)
    reply.fill(drawn := sampler.sample(random_seeds, needs_edge_ids))
    message = reply.message(np.arange(count + 1), random_seed=random_seeds)
    if request.coverage:
        node_norm, edge_norm = sampler.norms(drawn, request.coverage)
        _add_column(reply.nodes[edge_type.src]["node_data"], "node_norm", node_norm)
        if not graph.schema.typed:
            _add_column(message["edge_data"], "edge_norm", edge_norm)
        elif not request.packed:
            _add_column(message["edges"][str(edge_type)]["edge_data"], "edge_norm", edge_norm)
        else:
            packed, number = message["edges"]["edge_data"], graph.schema.edges[edge_type].number
            own = {each["name"]: None for each in packed if number in each["types"]}
            _add_column(own, "edge_norm", edge_norm)
            packed.append({"name": "edge_norm", "types": np.array([number]), "rows": edge_norm})
    return message

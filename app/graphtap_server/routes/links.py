"""Link batches, negatives, splits and views."""

from typing import Any

import numpy as np

from graphtap.protocol import link_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels import lookups
from graphtap_kernels.allowance import reserve
from graphtap_kernels.checks import check_ids, check_same_length
from graphtap_kernels.graph import EdgeType, Graph
from graphtap_kernels.links import splits
from graphtap_kernels.links.batches import LinkBatches, Targets
from graphtap_kernels.links.negatives import negatives as draw_negatives
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.sampling.temporal import Clock
from graphtap_server.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.routes.sampling import fill_reply, plan_of, random_seeds_of, seed_times_of
from graphtap_server.settings import Settings


def _ends(graph: Graph, edge_type: EdgeType, request: requests.SampleLinks) -> list[Any]:
    if (request.edges is None) == (request.src is None) or (request.src is None) != (
        request.dst is None
    ):
        raise InvalidRequest("Give the links either as edges or as src and dst.")
    if request.src is not None and request.dst is not None:
        check_same_length(src=request.src, dst=request.dst)
        ends = zip(("src", "dst"), (request.src, request.dst), edge_type[::2], strict=True)
        return [*(check_ids(name, ids, graph.nodes[t].count) for name, ids, t in ends), None]
    assert request.edges is not None
    ids = check_ids("edges", request.edges, graph.edges[edge_type].count, "edges")
    return [*lookups.ends(graph, edge_type, ids), ids]


@operation(
    {"edges": [0], "num_neighbors": [2], "negatives": 1, "random_seed": 7}, as_json, sharded=True
)
def sample_links(graph: Graph, request: requests.SampleLinks, settings: Settings) -> Message:
    """Sample around links and their negatives, with the links themselves hidden."""
    edge_type, reply = graph.edge_type(request.edge_type), BatchReply(graph, request)
    src, dst, edge_ids = _ends(graph, edge_type, request)
    if request.mode == "triplet" and (
        request.labels is not None or request.negatives % 1 or not request.negatives
    ):
        raise InvalidRequest(
            "mode='triplet' needs a whole number of negatives, and takes no labels."
        )
    if request.labels is not None:
        check_same_length(links=src, labels=request.labels)
    offsets = batch_offsets(len(src), request.batch_size)
    random_seeds = random_seeds_of(request.random_seed, len(offsets) - 1)
    when = seed_times_of(graph, request, len(src), graph.edges[edge_type], edge_ids)
    targets = Targets(
        edge_type, src, dst, offsets, edge_ids, request.labels, request.time_attr, when
    )
    links = LinkBatches(graph, targets, request.mode, request.negatives, random_seeds)

    clock = None
    if request.time_attr is not None and links.owner_times is not None:
        clock = Clock(
            graph, request.time_attr, links.owner_times, links.owner_offsets, request.time_window
        )
    # At its own time a timed edge is not yet visible, so there is nothing to hide.
    is_ordered = request.seed_time is None and clock is not None
    hidden = (
        links.hidden(request.disjoint or bool(clock))
        if request.hide_targets and not is_ordered
        else {}
    )
    drawn = Sample(
        graph, plan_of(graph, request, reply, settings, clock, hidden), links.seeds, random_seeds
    )
    fields = fill_reply(reply, drawn, request) | links.fields(drawn)
    return reply.message(offsets, random_seed=random_seeds, **fields)


@operation({"sources": [1, 2], "amount": 2, "random_seed": 7}, sharded=True)
def negatives(graph: Graph, request: requests.Negatives, settings: Settings) -> Message:
    """For each source, `amount` other nodes that it has no edge to, as `values`."""
    edge_type = graph.edge_type(request.edge_type)
    sources = check_ids("sources", request.sources, graph.nodes[edge_type.src].count)
    reserve(100 * len(sources) * request.amount)
    when = seed_times_of(graph, request, len(sources))
    seeds, repeated = random_seeds_of(request.random_seed, 1), sources.repeat(request.amount)
    when = None if when is None else when.repeat(request.amount)
    pairs = draw_negatives(
        graph, edge_type, repeated, np.array([0, len(repeated)]), seeds, request.time_attr, when
    )
    return {"values": pairs[1].reshape(len(sources), request.amount), "random_seed": seeds.item()}


@operation({"fractions": [0.5, 0.5], "random_seed": 7})
def split_edges(graph: Graph, request: requests.SplitEdges, settings: Settings) -> Message:
    """Sets of edge ids, as `values`: at random, or from early to late `by` a column."""
    edge_type, seed = (
        graph.edge_type(request.edge_type),
        random_seeds_of(request.random_seed, 1).item(),
    )
    sets = splits.split_edges(graph, edge_type, request.fractions, seed, request.by)
    return {"values": sets, "random_seed": seed}


@operation({"exclude_edges": {"edge": [0]}})
def view(graph: Graph, request: requests.View, settings: Settings) -> Message:
    """Hold some edges out. Pass the reply's `view` to other operations."""
    edges = sum(len(graph.adjacency(edge_type, "in").neighbors) for edge_type in graph.edges)
    return {"view": graph.view_name, "num_edges": edges}

"""Link batches, negatives, splits and views."""

import numpy as np

from graphtap.protocol import link_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.requests import OnEdgeType
from graphtap_kernels.graph import lookups
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.withheld import hiding_links
from graphtap_kernels.links import splits
from graphtap_kernels.links.batches import LinkBatches
from graphtap_kernels.links.link_types import LinkTypes, by_value
from graphtap_kernels.links.negatives import Streams, Wanted
from graphtap_kernels.links.negatives import negatives as draw_negatives
from graphtap_kernels.links.shared import SharedNegatives
from graphtap_kernels.links.targets import Targets
from graphtap_kernels.links.views import held_twins
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.hops import Sample
from graphtap_server.http.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json
from graphtap_server.routes.link_inputs import choice_of, negative_plan_of, targets_of
from graphtap_server.routes.sampling import fill_reply, plan_of, random_seeds_of
from graphtap_server.routes.timing import seed_times_of, time_spans_of
from graphtap_server.settings import Settings


def _readable_without(graph: Snapshot, targets: Targets) -> Snapshot:
    """No column may show what the batch hides."""
    if any(graph.columns[node_type].derived for node_type in targets.types.node_types):
        for number, own in by_value(targets.numbers):
            edge_type = graph.schema.edge_types[number]
            graph = hiding_links(graph, edge_type, targets.src[own], targets.dst[own])
    return graph


@operation(
    {"edges": [0], "num_neighbors": [2], "negatives": 1, "random_seed": 7},
    as_json,
    rows=("edges", "src", "dst", "labels", "seed_time", "edge_label_type"),
)
def sample_links(
    graph: Snapshot,
    request: requests.SampleLinks,
    settings: Settings,
    cuts: HostArray | None = None,
) -> Message:
    """Sample around links and their negatives, with the links themselves hidden."""
    reply, targets = BatchReply(graph, request), targets_of(graph, request, cuts)
    hides = request.hide_targets is not False
    graph = _readable_without(graph, targets) if hides else graph
    random_seeds = random_seeds_of(request.random_seed, len(targets.offsets) - 1)
    plan = negative_plan_of(graph, targets.types, request)
    links = LinkBatches.of(graph, targets, plan, random_seeds)
    time = time_spans_of(graph, request, links.owner_times, links.owner_offsets)
    is_disjoint = request.disjoint or time is not None
    hidden = links.hidden(is_disjoint, request.direction, time) if hides else {}
    drawn = Sample(
        graph, plan_of(graph, request, reply, settings, time, hidden), links.seeds, random_seeds
    )
    if (request.negatives or request.shared_negatives) and drawn.truncated.any():
        raise InvalidRequest(
            f"A batch has more than max_nodes={request.max_nodes:,}, and cutting it would give the "
            "negatives away: they come last, so they would keep fewer neighbours than the links. "
            "Use smaller fan-outs or batches."
        )
    fields = fill_reply(reply, drawn, request) | links.fields(drawn, request.has_many_types)
    return reply.message(targets.offsets, random_seed=random_seeds, **fields)


@operation({"sources": [1, 2], "amount": 2, "random_seed": 7})
def negatives(graph: Snapshot, request: requests.Negatives, settings: Settings) -> Message:
    """For each source, `amount` other nodes to set against its links, as `values`.

    With `shared_negatives` every row is the same set, with -1 for what its source must avoid.
    """
    types = LinkTypes.of(graph.schema, [str(graph.schema.edge_type(request.edge_type))])
    (ends,), seeds = types.ends, random_seeds_of(request.random_seed, 1)
    sources, shared = graph.check_ids("sources", request.sources, ends[0]), request.shared_negatives
    if shared and request.amount != 1:
        raise InvalidRequest("Give an amount for each source, or shared_negatives, but not both.")
    reserve(len(sources) * (20 * shared if shared else 100 * request.amount))
    time = request.time_attr, seed_times_of(graph, request, len(sources))
    numbers, choice = types.numbers.repeat(len(sources)), choice_of(graph, types, request)
    wanted = Wanted(numbers, sources, None, *time, request.filtered, choice)
    if shared:
        drawn = SharedNegatives(graph, ends, wanted, np.array([0, len(sources)]), shared, seeds)
        values = np.where(drawn.mask, drawn.members.values if len(sources) else 0, -1)
    else:
        wanted = wanted.part(np.arange(len(sources)).repeat(request.amount))
        streams = Streams.of(seeds, np.array([0, len(wanted.sources)]))
        values = draw_negatives(graph, wanted, streams)[1].reshape(len(sources), request.amount)
    return {"values": values, "random_seed": seeds.item()}


@operation({"fractions": [0.5, 0.5], "random_seed": 7})
def split_edges(graph: Snapshot, request: requests.SplitEdges, settings: Settings) -> Message:
    """Sets of edge ids, as `values`: at random, or from early to late `by` a column."""
    edge_type = graph.schema.edge_type(request.edge_type)
    seed = random_seeds_of(request.random_seed, 1).item()
    sets = splits.split_edges(graph, edge_type, request.fractions, seed, request.by)
    return {"values": sets, "random_seed": seed}


@operation({"exclude_edges": {"edge": [0]}})
def view(graph: Snapshot, request: requests.View, settings: Settings) -> Message:
    """Hold some edges out, by id or by time. Pass the reply's `view` to other operations.

    `twins` are the edges that go with `exclude_edges` in reverse types of your own.
    """
    if not request.describes_view:
        raise InvalidRequest("Give exclude_edges, or before.")
    twins = held_twins(graph, map(graph.schema.edge_type, request.exclude_edges or ()))
    reply = {"view": request.view, "num_edges": lookups.count_entries(graph.topology)}
    return reply | {"twins": {str(edge_type): ids for edge_type, ids in twins.items()}}


@operation({})
def edges(graph: Snapshot, request: OnEdgeType, settings: Settings) -> Message:
    """The ids of the edges that are neither removed nor held out by a view, as `values`."""
    edge_type = graph.schema.edge_type(request.edge_type)
    return {"values": lookups.visible_edges(graph.topology, edge_type)}


@operation({"ids": [2, 0]})
def edge_ends(graph: Snapshot, request: requests.EdgeEnds, settings: Settings) -> Message:
    """The `src` and `dst` of some edges. An undirected edge starts at its lower end."""
    edge_type = graph.schema.edge_type(request.edge_type)
    ids = graph.check_ids("ids", request.ids, edge_type)
    src, dst = (ends.astype(np.int64) for ends in graph.topology.ends_of(edge_type, ids))
    return {"src": src, "dst": dst}

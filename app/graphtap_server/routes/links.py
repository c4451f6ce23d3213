"""Link batches, negatives, splits and views."""

from typing import Any

import numpy as np

from graphtap.protocol import link_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.requests import OnEdgeType, Timed
from graphtap_kernels.arrays.checks import check_same_length
from graphtap_kernels.graph import lookups, times
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.withheld import hiding_links
from graphtap_kernels.links import splits
from graphtap_kernels.links.batches import LinkBatches, Targets
from graphtap_kernels.links.negatives import Wanted
from graphtap_kernels.links.negatives import negatives as draw_negatives
from graphtap_kernels.links.views import held_twins
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.sampling.temporal import static_types
from graphtap_server.http.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.routes.sampling import fill_reply, plan_of, random_seeds_of
from graphtap_server.routes.timing import seed_times_of, time_spans_of
from graphtap_server.settings import Settings


def _ends(graph: Snapshot, edge_type: EdgeType, request: requests.SampleLinks) -> list[Any]:
    if (request.edges is None) == (request.src is None) or (request.src is None) != (
        request.dst is None
    ):
        raise InvalidRequest("Give the links either as edges or as src and dst.")
    if request.src is not None and request.dst is not None:
        check_same_length(src=request.src, dst=request.dst)
        ends = zip(("src", "dst"), (request.src, request.dst), edge_type[::2], strict=True)
        return [*(graph.check_ids(name, ids, t) for name, ids, t in ends), None]
    assert request.edges is not None
    ids = graph.check_ids("edges", request.edges, edge_type)
    return [*graph.topology.ends_of(edge_type, ids), ids]


def _check_dated(graph: Snapshot, edge_type: EdgeType, request: Timed) -> None:
    """Negatives avoid the edges of a type that has no time, and so would show its future."""
    column = request.time_attr
    if column is None or any(graph.has(t, column) for t in (edge_type, *edge_type[::2])):
        return
    if edge_type not in static_types(graph, column, request.static):
        raise InvalidRequest(
            f"Neither {edge_type} nor its nodes have the time {column!r}, so negatives would avoid "
            f"its future edges. If it never changes, pass "
            f"static={[*request.static, str(edge_type)]}."
        )


def _own_times(
    graph: Snapshot, request: requests.SampleLinks, edge_type: EdgeType, ids: HostArray | None
) -> HostArray | None:
    """When timed links happened, if they see up to another time. A pair happens at its own."""
    if not graph.has(edge_type, request.time_attr) or request.seed_time is None:
        return None
    if ids is None and request.hide_targets:
        raise InvalidRequest(
            "Between two nodes there may be edges at many times, so pairs do not say which to "
            "hide. Give the links as edge ids. Or give each link's own time as seed_time, which "
            "hides it, and leave hide_targets out."
        )
    return None if ids is None else times.of(graph, edge_type, request.time_attr, ids)


@operation(
    {"edges": [0], "num_neighbors": [2], "negatives": 1, "random_seed": 7},
    as_json,
    rows=("edges", "src", "dst", "labels", "seed_time"),
)
def sample_links(
    graph: Snapshot,
    request: requests.SampleLinks,
    settings: Settings,
    cuts: HostArray | None = None,
) -> Message:
    """Sample around links and their negatives, with the links themselves hidden."""
    edge_type, reply = graph.schema.edge_type(request.edge_type), BatchReply(graph, request)
    src, dst, edge_ids = _ends(graph, edge_type, request)
    if request.hide_targets is not False:
        graph = hiding_links(graph, edge_type, src, dst)
    if request.mode == "triplet" and (
        request.labels is not None or request.negatives % 1 or not request.negatives
    ):
        raise InvalidRequest(
            "mode='triplet' needs a whole number of negatives, and takes no labels."
        )
    if request.labels is not None:
        check_same_length(links=src, labels=request.labels)
        requests.check_labels(request.labels, request.negatives)
    offsets = batch_offsets(len(src), request.batch_size, cuts)
    random_seeds = random_seeds_of(request.random_seed, len(offsets) - 1)
    when = seed_times_of(graph, request, len(src), edge_type, edge_ids, cuts=cuts)
    if request.negatives:
        _check_dated(graph, edge_type, request)
    own_times = _own_times(graph, request, edge_type, edge_ids)
    targets = Targets(
        edge_type,
        src,
        dst,
        offsets,
        edge_ids is not None,
        request.labels,
        request.time_attr,
        when,
        own_times,
    )
    links = LinkBatches(
        graph, targets, request.mode, request.negatives, random_seeds, request.filtered
    )
    time = time_spans_of(graph, request, links.owner_times, links.owner_offsets)
    is_disjoint = request.disjoint or time is not None
    hidden = (
        {} if request.hide_targets is False else links.hidden(is_disjoint, request.direction, time)
    )
    drawn = Sample(
        graph, plan_of(graph, request, reply, settings, time, hidden), links.seeds, random_seeds
    )
    fields = fill_reply(reply, drawn, request) | links.fields(drawn)
    return reply.message(offsets, random_seed=random_seeds, **fields)


@operation({"sources": [1, 2], "amount": 2, "random_seed": 7})
def negatives(graph: Snapshot, request: requests.Negatives, settings: Settings) -> Message:
    """For each source, `amount` other nodes to set against its links, as `values`."""
    edge_type = graph.schema.edge_type(request.edge_type)
    sources = graph.check_ids("sources", request.sources, edge_type.src)
    reserve(100 * len(sources) * request.amount)
    when, column = seed_times_of(graph, request, len(sources)), request.time_attr
    _check_dated(graph, edge_type, request)
    seeds, repeated = random_seeds_of(request.random_seed, 1), sources.repeat(request.amount)
    when = None if when is None else when.repeat(request.amount)
    wanted = Wanted(repeated, np.array([0, len(repeated)]), None, column, when, request.filtered)
    pairs = draw_negatives(graph, edge_type, wanted, seeds)
    return {"values": pairs[1].reshape(len(sources), request.amount), "random_seed": seeds.item()}


@operation({"fractions": [0.5, 0.5], "random_seed": 7})
def split_edges(graph: Snapshot, request: requests.SplitEdges, settings: Settings) -> Message:
    """Sets of edge ids, as `values`: at random, or from early to late `by` a column."""
    edge_type, seed = (
        graph.schema.edge_type(request.edge_type),
        random_seeds_of(request.random_seed, 1).item(),
    )
    sets = splits.split_edges(graph, edge_type, request.fractions, seed, request.by)
    return {"values": sets, "random_seed": seed}


@operation({"exclude_edges": {"edge": [0]}})
def view(graph: Snapshot, request: requests.View, settings: Settings) -> Message:
    """Hold some edges out. Pass the reply's `view` to other operations.

    `twins` are the edges that go with them in reverse types of your own.
    """
    twins = held_twins(graph, map(graph.schema.edge_type, request.exclude_edges))
    reply = {"view": request.view, "num_edges": lookups.count_entries(graph.topology)}
    return reply | {"twins": {str(edge_type): ids for edge_type, ids in twins.items()}}


@operation({})
def edges(graph: Snapshot, request: OnEdgeType, settings: Settings) -> Message:
    """The ids of the edges that are neither removed nor held out by a view, as `values`."""
    return {
        "values": lookups.visible_edges(graph.topology, graph.schema.edge_type(request.edge_type))
    }


@operation({"ids": [2, 0]})
def edge_ends(graph: Snapshot, request: requests.EdgeEnds, settings: Settings) -> Message:
    """The `src` and `dst` of some edges. An undirected edge starts at its lower end."""
    edge_type = graph.schema.edge_type(request.edge_type)
    ids = graph.check_ids("ids", request.ids, edge_type)
    src, dst = (ends.astype(np.int64) for ends in graph.topology.ends_of(edge_type, ids))
    return {"src": src, "dst": dst}

"""A request's links and its say in their negatives, checked against the graph."""

import numpy as np

from graphtap.protocol import link_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap_kernels.arrays.checks import check_ids, check_integers, check_same_length
from graphtap_kernels.graph import times
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.links.batches import NegativePlan
from graphtap_kernels.links.link_types import EVERY, LinkTypes, Some, by_ends
from graphtap_kernels.links.pools import Choice
from graphtap_kernels.links.targets import Targets
from graphtap_kernels.links.typed_lookups import checked_ends
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.temporal import static_types
from graphtap_server.routes.batch_reply import batch_offsets
from graphtap_server.routes.timing import seed_times_of

ForNegatives = requests.SampleLinks | requests.Negatives


def _numbers(
    graph: Snapshot, types: LinkTypes, request: requests.SampleLinks, links: HostArray
) -> HostArray:
    """Each link's edge type."""
    if (given := request.edge_label_type) is None:
        if len(types.numbers) > 1:
            raise InvalidRequest("Links of many types need edge_label_type: each one's number.")
        return types.numbers.repeat(len(links))
    if not request.has_many_types:
        raise InvalidRequest("edge_label_type needs edge_type as a list, or '*'.")
    numbers = check_ids("edge_label_type", given, len(graph.schema.edges), "edge types")
    check_same_length(links=links, edge_label_type=numbers)
    if not (is_named := types.are_named[numbers]).all():
        kind = graph.schema.edge_types[numbers[at := is_named.argmin()]]
        raise InvalidRequest(f"Link {at} is of the type {kind}, which edge_type does not name.")
    return numbers.astype(np.int64, copy=False)


def _ends(
    graph: Snapshot, types: LinkTypes, request: requests.SampleLinks
) -> tuple[HostArray, HostArray]:
    """The links' edge types, and [2, N] nodes."""
    src, dst, ids = request.src, request.dst, request.edges
    if ids is not None and src is None and dst is None:
        numbers = _numbers(graph, types, request, ids := check_integers("edges", ids))
        return numbers, checked_ends(graph, numbers, ids)
    if ids is not None or src is None or dst is None:
        raise InvalidRequest("Give the links either as edges or as src and dst.")
    check_same_length(src=src, dst=dst)
    ends = np.stack([check_integers("src", src), check_integers("dst", dst)])
    numbers = _numbers(graph, types, request, src)
    for node_types, own in by_ends(graph.schema, numbers):
        for name, nodes, node_type in zip(("src", "dst"), ends, node_types, strict=True):
            graph.check_ids(
                name if own is EVERY else f"{name}[{node_type!r}]", nodes[own], node_type
            )
    return numbers, ends


def _seed_times(
    graph: Snapshot, types: LinkTypes, request: requests.SampleLinks, numbers: HostArray
) -> HostArray | None:
    if request.time_attr is None or request.seed_time is not None or request.edges is None:
        return seed_times_of(graph, request, len(numbers))
    ids = check_integers("edges", request.edges)

    def of_type(edge_type: EdgeType, own: Some) -> HostArray:
        when = seed_times_of(graph, request, len(ids[own]), edge_type, ids[own])
        assert when is not None
        return when

    return types.gather(numbers, of_type)


def _own_times(
    graph: Snapshot, types: LinkTypes, request: requests.SampleLinks, numbers: HostArray
) -> HostArray | None:
    """When timed links happened, if they see up to another time. A pair happens at its own."""
    if (column := request.time_attr) is None or request.seed_time is None:
        return None
    if not any(graph.has(edge_type, column) for edge_type in types.edge_types):
        return None
    if request.edges is None:
        if request.hide_targets:
            raise InvalidRequest(
                "Between two nodes there may be edges at many times, so pairs do not say which to "
                "hide. Give the links as edge ids. Or give each link's own time as seed_time, "
                "which hides it, and leave hide_targets out."
            )
        return None
    ids = check_integers("edges", request.edges)

    def of_type(edge_type: EdgeType, own: Some) -> HostArray:
        if graph.has(edge_type, column):
            return times.of(graph, edge_type, column, ids[own])
        return np.zeros(len(ids[own]), np.int64)  # Which nothing reads.

    return types.gather(numbers, of_type)


def targets_of(graph: Snapshot, request: requests.SampleLinks, cuts: HostArray | None) -> Targets:
    types = LinkTypes.of(graph.schema, request.edge_type)
    numbers, (src, dst) = _ends(graph, types, request)
    if request.labels is not None:
        check_same_length(links=src, labels=request.labels)
        requests.check_labels(request.labels, request.shared_negatives or request.negatives)
    return Targets(
        types,
        numbers,
        src,
        dst,
        batch_offsets(len(src), request.batch_size, cuts),
        request.edges is not None,
        request.labels,
        request.time_attr,
        _seed_times(graph, types, request, numbers),
        _own_times(graph, types, request, numbers),
    )


def _check_dated(graph: Snapshot, types: LinkTypes, request: ForNegatives) -> None:
    """Negatives avoid the edges of a type that has no time, and so would show its future."""
    if (column := request.time_attr) is None:
        return
    for edge_type in types.edge_types:
        if any(graph.has(t, column) for t in (edge_type, *edge_type[::2])):
            continue
        if edge_type not in static_types(graph, column, request.static):
            raise InvalidRequest(
                f"Neither {edge_type} nor its nodes have the time {column!r}, so negatives would "
                f"avoid its future edges. If it never changes, pass "
                f"static={[*request.static, str(edge_type)]}."
            )


def choice_of(
    graph: Snapshot, types: LinkTypes, request: ForNegatives, draws_sources: bool = False
) -> Choice:
    """For a request that has negatives."""
    _check_dated(graph, types, request)
    drawn = types.node_types if draws_sources else sorted({dst for _, dst in types.ends})
    if (name := request.negative_weight_attr) is not None:
        for node_type in [t for t in drawn if graph.has(t, name)] or drawn:
            graph.number_column(node_type, name)
    candidates = {}
    for node_type, given in (request.negative_candidates or {}).items():
        if graph.schema.node_type(node_type) not in drawn:
            raise InvalidRequest(
                f"negative_candidates has nodes of {node_type!r}, but these negatives draw only "
                f"{' and '.join(map(repr, drawn))}."
            )
        ids = graph.check_ids("negative_candidates", given, node_type).astype(np.int64, copy=False)
        candidates[node_type] = ids if (ids[1:] > ids[:-1]).all() else np.unique(ids)
    return Choice(name, candidates)


def _check_shared(types: LinkTypes, request: requests.SampleLinks) -> None:
    if request.negatives:
        raise InvalidRequest("Give negatives for each link, or shared_negatives, but not both.")
    if request.disjoint:
        raise InvalidRequest(
            "shared_negatives has no meaning with disjoint, in which each link keeps its "
            "negatives in a subgraph of its own."
        )
    if len(types.ends) > 1:
        raise InvalidRequest(
            "shared_negatives needs links that all join the same node types, but these join "
            f"{', '.join(' to '.join(ends) for ends in types.ends)}."
        )


def negative_plan_of(
    graph: Snapshot, types: LinkTypes, request: requests.SampleLinks
) -> NegativePlan:
    amount, shared = request.negatives, request.shared_negatives
    is_binary = request.mode == "binary"
    if shared:
        _check_shared(types, request)
    if not is_binary and (request.labels is not None or amount % 1 or not (amount or shared)):
        raise InvalidRequest(
            "mode='triplet' needs a whole number of negatives, and takes no labels."
        )
    if amount or shared:
        choice = choice_of(graph, types, request, draws_sources=is_binary and not shared)
        return NegativePlan(request.mode, amount, shared, request.filtered, choice)
    for name in ("negative_weight_attr", "negative_candidates"):
        if getattr(request, name) is not None:
            raise InvalidRequest(f"{name} needs negatives or shared_negatives.")
    return NegativePlan()

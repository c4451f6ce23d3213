"""Views that hold edges out. They are named by their content, and the latest few are kept."""

import hashlib

import numpy as np

from graphtap.protocol.errors import InvalidRequest, ViewGone
from graphtap.protocol.requests import OnGraph
from graphtap_kernels.arrays.checks import check_ids
from graphtap_kernels.graph.snapshot import Graph, by_type
from graphtap_kernels.links.views import without_edges
from graphtap_kernels.runtime.portable import HostArray


def _without(graph: Graph, exclude_edges: dict[str, HostArray]) -> Graph:
    excluded, digest = by_type(exclude_edges, graph.edge_type), hashlib.sha256()
    for edge_type in sorted(excluded):
        count = graph.edges[edge_type].count
        ids = check_ids("exclude_edges", excluded[edge_type], count, "edges").astype(np.int64)
        excluded[edge_type] = ids
        digest.update(f"{edge_type} {len(ids)} ".encode() + ids.tobytes())
    name = digest.hexdigest()[:16]
    return graph.views.get(name) or without_edges(graph, excluded, name)


def asked_for(graph: Graph, request: OnGraph) -> Graph:
    """The graph, or the view of it that the request names or describes."""
    if request.view is None and request.exclude_edges is None:
        return graph
    if graph.shards:
        raise InvalidRequest("view is not available on a sharded server.")
    if request.exclude_edges is None:
        if not (view := graph.views.get(request.view or "")):
            raise ViewGone(f"The view {request.view!r} is not kept here. Send its exclude_edges.")
    elif request.view is None:
        view = _without(graph, request.exclude_edges)
    else:
        raise InvalidRequest("Make a view from the whole graph, with all the edges to exclude.")
    graph.keep_view(view)
    return view

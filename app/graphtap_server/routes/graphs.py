"""Creating, listing, describing and deleting graphs."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Request
from pydantic import TypeAdapter

from graphtap.protocol.requests import AnyGraph, CreateGraph, CreateTypedGraph, check_graph_name
from graphtap.protocol.schema import GraphInfo, GraphList
from graphtap_kernels.build import EdgeLists, build_graph, parse_edge_type
from graphtap_kernels.graph import EDGE, NODE, by_type, find_edge_type
from graphtap_server import bodies, openapi
from graphtap_server.catalog import Served, describe
from graphtap_server.service import Service

GraphName = Annotated[str, Path(examples=[openapi.EXAMPLE_NAME])]
UPLOAD = TypeAdapter[Any](AnyGraph)
EXAMPLE = {
    "src": [1, 2, 3, 0],
    "dst": [0, 0, 0, 1],
    "node_data": {"x": [[0.0, 0.5], [1.0, 1.5], [2.0, 2.5], [3.0, 3.5]], "y": [0, 1, 0, 1]},
    "member_offsets": [0, 4],
}


def _edge_lists(body: CreateGraph | CreateTypedGraph) -> EdgeLists:
    if isinstance(body, CreateGraph):
        counts = {} if body.num_nodes is None else {NODE: body.num_nodes}
        edges = {EDGE: (body.src, body.dst)}
        data = {NODE: body.node_data}, {EDGE: body.edge_data}
        return EdgeLists(edges, counts, *data, False, body.member_offsets, body.member_data)
    edges = {parse_edge_type(name): (src, dst) for name, (src, dst) in body.edges.items()}
    edge_data = by_type(body.edge_data, lambda name: find_edge_type(list(edges), name))
    return EdgeLists(edges, body.num_nodes, body.node_data, edge_data, typed=True)


def _create(service: Service, name: str, message: Any) -> GraphInfo:
    body = bodies.validate(UPLOAD, message)
    if standing := service.catalog.standing(name, body.if_exists):
        return standing.info
    graph = build_graph(service.host, _edge_lists(body))
    info = describe(name, graph)
    same = service.catalog.find(name, info.version)
    service.catalog.put(same or Served(graph.to(service.device), info))
    return info


def add_routes(router: APIRouter, service: Service) -> None:
    @router.put("/v1/graphs/{name}", openapi_extra=openapi.request_body(UPLOAD, EXAMPLE))
    async def create_graph(name: GraphName, request: Request) -> GraphInfo:
        """Create a graph, or swap in a new version of it."""
        check_graph_name(name)
        message = await bodies.receive(request, service.settings, "max_graph_bytes")
        return await service.loader.run(lambda: _create(service, name, message()))

    @router.get("/v1/graphs")
    async def list_graphs() -> GraphList:
        """Describe the current version of every graph."""
        return GraphList(graphs=[served.info for served in service.catalog.all()])

    @router.get("/v1/graphs/{name}")
    async def describe_graph(name: GraphName, version: str | None = None) -> GraphInfo:
        """A graph's version, counts and columns."""
        return service.catalog.get(name, version).info

    @router.delete("/v1/graphs/{name}", status_code=204)
    async def delete_graph(name: GraphName) -> None:
        """Delete a graph, with every version of it."""
        await service.loader.run(lambda: service.catalog.delete(name))

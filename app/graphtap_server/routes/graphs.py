"""Creating, listing, describing and deleting graphs."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from pydantic import TypeAdapter

from graphtap.protocol.errors import InvalidRequest, TooLarge
from graphtap.protocol.options import IfExists
from graphtap.protocol.requests import (
    AnyGraph,
    CreateGraph,
    CreateTypedGraph,
    WithNodeData,
    check_graph_name,
)
from graphtap.protocol.schema import GraphInfo, GraphList
from graphtap.protocol.subgraph_requests import Propagate
from graphtap_kernels.graph.build import EdgeLists
from graphtap_kernels.graph.schema import EDGE, NODE, EdgeType, EdgeTypeNames, by_type
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.withheld import readable
from graphtap_kernels.runtime.memory import Allocator
from graphtap_kernels.segments.propagate import Propagation
from graphtap_server.catalog.served import Served
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, csv_upload, openapi
from graphtap_server.http.access import GuardedRoute, caller_of, needs
from graphtap_server.http.deadlines import timeout_of, while_wanted
from graphtap_server.http.openapi import ChangeId, GraphName, IdsFrom, Version

UPLOAD = TypeAdapter[Any](AnyGraph)
MORE_DATA = TypeAdapter(WithNodeData)
PROPAGATE = TypeAdapter(Propagate)
EXAMPLE = {
    "src": [1, 2, 3, 0],
    "dst": [0, 0, 0, 1],
    "node_data": {
        "x": [[0.0, 0.5], [1.0, 1.5], [2.0, 2.5], [3.0, 3.5]],
        "split": ["train", "test", "train", "test"],
    },
    "member_offsets": [0, 4],
}


def logged(request: Request, made: GraphInfo) -> GraphInfo:
    """The request's line in the log names the version, and so its entry in the history."""
    request.state.version = made.version
    return made


def _edge_lists(body: CreateGraph | CreateTypedGraph) -> EdgeLists:
    if isinstance(body, CreateGraph):
        lists = EdgeLists(
            {EDGE: (body.src, body.dst)}, {}, {NODE: body.node_data}, {EDGE: body.edge_data}
        )
        lists.num_nodes = {} if body.num_nodes is None else {NODE: body.num_nodes}
        lists.keys = {} if body.keys is None else {NODE: body.keys}
        lists.member_offsets, lists.member_data = body.member_offsets, body.member_data
    else:
        edges = {EdgeType.parse(name): (src, dst) for name, (src, dst) in body.edges.items()}
        edge_data = by_type(body.edge_data, find := EdgeTypeNames(edges))
        lists = EdgeLists(edges, body.num_nodes, body.node_data, edge_data, typed=True)
        lists.keys, lists.add_reverse = body.keys, body.add_reverse
        lists.foreign_keys = set(map(find, body.foreign_keys))
    find = EdgeTypeNames(lists.edges)
    for reverse, name in by_type(body.reverse_of, find).items():
        lists.reverse_of[reverse] = None if name is None else find(name)
    lists.undirected, lists.coalesce = body.undirected, body.coalesce
    return lists


def _propagated(service: Service, name: str, body: Propagate, who: str) -> Callable[[], GraphInfo]:
    """The long part, which needs no lock. Returns the change that stores its columns."""
    served = service.store.get(name, service.changes.check_current(name, body.version))
    with served.graph.device.working():
        graph = readable(served.snapshot_for(body)[1])
        edge_type = graph.schema.edge_type(body.edge_type)
        product = Propagation(graph, edge_type, body.column, body.norm, body.self_loops)
        names = [f"{body.column}_{hop}" for hop in range(1, body.hops + 1)]
        table = graph.columns[edge_type.dst]
        own = [each for each in names if each in table.data and each not in table.derived]
        if own and not body.overwrite:
            raise InvalidRequest(
                f"propagate would replace the columns {', '.join(own)}, which it did not make. "
                "Pass overwrite=True if they may go."
            )
        if (size := body.hops * product.bytes_each) > (most := service.settings.max_graph_bytes):
            raise TooLarge(
                f"The new columns would take {size:,} bytes, but the limit is {most:,} (the "
                "setting max_graph_bytes)."
            )
        hops = product.hops(body.hops, allocator := service.placement.allocator(size))
        columns = dict(zip(names, hops, strict=True))
        where = name, served.info.version, edge_type.dst
        return partial(
            service.changes.with_node_data,
            *where,
            columns,
            allocator,
            who or None,
            product.derivation(),
        )


def routes(service: Service) -> APIRouter:
    router, store = APIRouter(route_class=GuardedRoute), service.store
    reads, writes = needs("read"), needs("write")

    def allocator_for(request: Request) -> Allocator:
        return service.placement.allocator(int(request.headers.get("content-length", 0)))

    upload = openapi.request_body(UPLOAD, EXAMPLE)
    upload["requestBody"]["content"][csv_upload.CSV] = {"example": "src,dst\nann,bob\n"}

    @router.put("/v1/graphs/{name}", openapi_extra=upload | writes)
    async def create_graph(name: GraphName, request: Request) -> GraphInfo:
        """Create a graph, or swap in a new version of it. It is on disk before the reply."""
        check_graph_name(name)
        allocator = allocator_for(request)
        if bodies.media_type(request) == csv_upload.CSV:
            service.placement.refuse_if_sharded("A text/csv body")
            message = await csv_upload.receive(request, service)
        else:
            message = await bodies.receive(request, service.settings, "max_graph_bytes", allocator)

        def build() -> tuple[Snapshot | GraphInfo, IfExists]:
            body = bodies.validate(UPLOAD, message())
            existing = service.changes.existing(name, body.if_exists)
            return existing or service.changes.built(_edge_lists(body), allocator), body.if_exists

        await service.catch_up()
        who = caller_of(request).name
        building = partial(service.builder.run, build, who)
        made, if_exists = await while_wanted(request, service.metrics, building, None)
        if isinstance(made, GraphInfo):
            return made
        create = partial(service.changes.create, name, made, if_exists, allocator, who or None)
        return logged(request, await service.loader.run(create, who))

    more = openapi.request_body(MORE_DATA, {"node_data": {"h": [0.0, 0.1, 0.2, 0.3]}})

    @router.post("/v1/graphs/{name}/with_node_data", openapi_extra=more | writes)
    async def with_node_data(name: GraphName, request: Request) -> GraphInfo:
        """Make a new version with node columns added or replaced. It shares all the rest."""
        allocator = allocator_for(request)
        message = await bodies.receive(request, service.settings, "max_graph_bytes", allocator)

        def change() -> GraphInfo:
            body = bodies.validate(MORE_DATA, message())
            return service.changes.with_node_data(
                name, body.version, body.node_type, body.node_data, allocator, who or None
            )

        who = caller_of(request).name
        return logged(request, await service.loader.run(change, who))

    hops = openapi.request_body(PROPAGATE, {"column": "x", "hops": 2})

    @router.post("/v1/graphs/{name}/propagate", openapi_extra=hops | writes)
    async def propagate(name: GraphName, request: Request) -> GraphInfo:
        """Make a new version with a column summed over each number of hops, as `<column>_1` on."""
        message = await bodies.receive(request, service.settings, "max_body_bytes")
        who = caller_of(request).name

        def compute() -> Callable[[], GraphInfo]:
            return _propagated(service, name, bodies.validate(PROPAGATE, message()), who)

        await service.catch_up()
        computing = partial(service.finding, partial(service.builder.run, compute, who))
        change = await while_wanted(request, service.metrics, computing, timeout_of(request))
        return logged(request, await service.loader.run(change, who))

    @router.get("/v1/graphs", openapi_extra=reads)
    async def list_graphs(request: Request) -> GraphList:
        """Describe the current version of every graph that the token is for."""
        await service.catch_up()
        return store.listing(caller_of(request).sees)

    @router.get("/v1/graphs/{name}", openapi_extra=reads)
    async def describe_graph(
        name: GraphName, request: Request, version: Version = None, ids_from: IdsFrom = None
    ) -> GraphInfo:
        """A graph's version, counts and columns. `version` may be a tag.

        With `ids_from`, it is a conflict unless ids mean what they did in that version.
        """

        async def look_up() -> Served:
            await service.catch_up()
            return await service.finding(partial(asyncio.to_thread, store.get, name, version, True))

        served = await while_wanted(request, service.metrics, look_up, None)
        if ids_from:
            served.check_ids_from(ids_from)
        return served.info

    @router.delete("/v1/graphs/{name}", status_code=204, openapi_extra=writes)
    async def delete_graph(name: GraphName, request: Request, change_id: ChangeId = None) -> None:
        """Delete a graph, with every version of it. A repeat with its `change_id` does nothing."""
        await service.loader.run(partial(store.delete, name, change_id), caller_of(request).name)

    return router

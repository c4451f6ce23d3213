"""Changes to some of a graph's nodes, edges and rows."""

import asyncio
import zlib
from functools import partial

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

from graphtap.protocol import change_requests as requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.schema import GraphInfo
from graphtap.protocol.times import DATES
from graphtap.protocol.wire import JSON
from graphtap_kernels.changes.draft import Draft
from graphtap_kernels.graph import times
from graphtap_kernels.graph.schema import EdgeType, Owner
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog.appends import Wish
from graphtap_server.execution.admission import SMALL_BODY
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, openapi
from graphtap_server.http.access import DirectRoute, caller_of, needs
from graphtap_server.routes.graphs import logged

CHANGES = TypeAdapter(requests.Changes)
EXAMPLE = {"changes": [{"op": "add_edges", "src": [2], "dst": [1]}]}


def _ids(name: str, given: HostArray) -> HostArray:
    if given.dtype != np.uint8:
        return given
    if given.tobytes() != b"[]":
        raise InvalidRequest(f"{name} is text, but ids are integers. For keys, pass by_key=True.")
    return np.zeros(0, np.int64)


def _nodes(
    draft: Draft, change: requests.SetNodeData | requests.RemoveNodes
) -> tuple[str, HostArray]:
    node_type = draft.graph.schema.node_type(change.node_type)
    return node_type, draft.find(node_type, change.ids) if change.by_key else _ids(
        "ids", change.ids
    )


def _expire(draft: Draft, change: requests.Expire) -> None:
    graph, name, given, owners = draft.graph, change.time_attr, change.before, list[Owner]()
    before = times.checked("before", given[DATES] if isinstance(given, dict) else np.asarray(given))
    if len(before) != 1:
        raise InvalidRequest(f"before must be one time, got {len(before)}.")
    if change.edge_type is not None:
        owners.append(graph.schema.edge_type(change.edge_type))
    if change.node_type is not None:
        owners.append(graph.schema.node_type(change.node_type))
    holders = graph.holders(name, "node", "edge")
    owners = owners or [
        t for t in holders if isinstance(t, EdgeType) and graph.schema.origin(t) == t
    ]
    if not owners:
        raise InvalidRequest(
            f"Only nodes have the column {name!r}. Say which expire with node_type."
        )
    times.check_unit(graph, name, "before", before, isinstance(given, dict))
    for owner in owners:
        if not isinstance(given, dict) and graph.has(owner, name):
            times.check_scale(graph, owner, name, "before", before)
        draft.expire(owner, name, times.as_stored(graph, name, before).item())


def _make_one(draft: Draft, change: requests.Change) -> None:
    schema = draft.graph.schema
    match change:
        case requests.AddNodes():
            given = change.count, change.keys, change.node_data
            options = change.if_exists, change.allow_missing
            draft.add_nodes(schema.node_type(change.node_type), *given, *options)
        case requests.AddEdges(by_key=True):
            edges = schema.edge_type(change.edge_type), change.src, change.dst, change.edge_data
            draft.add_edges_by_key(*edges, change.on_missing == "skip", change.replacing)
        case requests.AddEdges():
            if change.on_missing != "error" or change.replacing is not None:
                raise InvalidRequest("on_missing and replacing go with by_key.")
            ends = _ids("src", change.src), _ids("dst", change.dst)
            draft.add_edges(schema.edge_type(change.edge_type), *ends, change.edge_data)
        case requests.SetNodeData():
            draft.set_rows(*_nodes(draft, change), change.node_data)
        case requests.SetEdgeData():
            draft.set_rows(schema.edge_type(change.edge_type), change.ids, change.edge_data)
        case requests.RemoveEdges():
            draft.remove_edges(schema.edge_type(change.edge_type), change.ids)
        case requests.RemoveNodes():
            draft.remove_nodes(*_nodes(draft, change))
        case requests.Expire():
            _expire(draft, change)


def _make(changes: list[requests.Change], draft: Draft) -> None:
    for number, change in enumerate(changes):
        try:
            _make_one(draft, change)
        except (InvalidInput, InvalidRequest) as error:
            raise InvalidRequest(
                f"changes[{number}], {change.op}: " * (len(changes) > 1) + str(error)
            ) from None


def _checksum(changes: list[requests.Change]) -> int:
    def of_array(array: HostArray) -> str:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return f"{array.dtype.str}{array.shape}{zlib.crc32(data)}"

    return zlib.crc32(to_json([vars(each) for each in changes], fallback=of_array))


def _wish(body: requests.Changes, who: str | None) -> Wish:
    digest = f"{_checksum(body.changes):08x}" if body.change_id else ""
    return Wish(
        partial(_make, body.changes), who, body.change_id, digest, body.if_version, body.version
    )


def add_routes(router: APIRouter, service: Service) -> None:
    most = service.settings.max_body_bytes

    async def changes(request: Request) -> Response:
        """Make changes to the current version, all or none. They are on disk before the reply."""
        who = caller_of(request).name
        size = min(int(request.headers.get("content-length", most)), most)
        with service.admission.admit(size, express=False, team=who):
            message = await bodies.receive(request, service.settings, "max_body_bytes")

            def read() -> Wish:
                return _wish(bodies.validate(CHANGES, message()), who or None)

            wish = read() if size <= SMALL_BODY else await asyncio.to_thread(read)
            info = await service.writer.change(request.path_params["name"], wish)
        return Response(logged(request, info).model_dump_json(), media_type=JSON)

    router.add_api_route(
        "/v1/graphs/{name}/changes",
        changes,
        methods=["POST"],
        response_model=GraphInfo,
        openapi_extra=openapi.request_body(CHANGES, EXAMPLE) | openapi.NAMED | needs("write"),
        route_class_override=DirectRoute,
    )

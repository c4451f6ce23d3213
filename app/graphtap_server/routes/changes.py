"""Changes to some of a graph's nodes, edges and rows."""

import asyncio
import zlib
from functools import partial

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

from graphtap.protocol import change_requests as requests
from graphtap.protocol.schema import GraphInfo
from graphtap.protocol.wire import JSON
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog.appends import Wish
from graphtap_server.execution.admission import SMALL_BODY
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, openapi
from graphtap_server.http.access import DirectRoute, caller_of, needs
from graphtap_server.routes.change_inputs import make_changes
from graphtap_server.routes.graphs import logged

CHANGES = TypeAdapter(requests.Changes)
EXAMPLE = {"changes": [{"op": "add_edges", "src": [2], "dst": [1]}]}


def _checksum(changes: list[requests.Change]) -> int:
    def of_array(array: HostArray) -> str:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return f"{array.dtype.str}{array.shape}{zlib.crc32(data)}"

    return zlib.crc32(to_json([vars(each) for each in changes], fallback=of_array))


def _wish(body: requests.Changes, who: str | None) -> Wish:
    digest = f"{_checksum(body.changes):08x}" if body.change_id else ""
    make = partial(make_changes, body.changes)
    return Wish(make, who, body.change_id, digest, body.if_version, body.version)


def add_routes(router: APIRouter, service: Service) -> None:
    async def changes(request: Request) -> Response:
        """Make changes to the current version, all or none. They are on disk before the reply."""
        who = caller_of(request).name
        size = bodies.expected_size(request, service.settings.max_body_bytes)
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

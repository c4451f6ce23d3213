"""Declaring an operation. Its body, reply, limits and documentation all come from here."""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_type_hints

from fastapi import Request, Response
from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect

from graphtap.protocol.errors import ViewGone
from graphtap.protocol.frames import Message
from graphtap.protocol.requests import OnGraph
from graphtap.protocol.wire import ADVICE_HEADER, BULK_HEADER
from graphtap_kernels.graph import Graph
from graphtap_server import bodies
from graphtap_server.replies import respond
from graphtap_server.service import Service
from graphtap_server.settings import Settings

Handler = TypeVar("Handler", bound=Callable[[Any, Any, Settings], Message])


def _view(graph: Graph, body: OnGraph) -> Graph:
    if body.view is None:
        return graph
    if not (view := graph.views.get(body.view)):
        raise ViewGone(f"The view {body.view!r} is no longer kept. Ask for it again.")
    graph.keep_view(body.view, view)
    return view


@dataclass(frozen=True)
class Operation:
    path: str
    handler: Callable[[Any, Any, Settings], Message]
    model: TypeAdapter[Any]
    example: Message
    for_json: Callable[[Any, Message], Any]

    def endpoint(self, service: Service) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        settings = service.settings

        async def run(request: Request) -> Response:
            headers, (transport, lane) = request.headers, request.scope["state"]["connection"]
            name, accept = request.path_params.get("name"), headers.get("accept", "")
            is_bulk = BULK_HEADER in headers

            def work() -> Response:
                if transport.is_closing():
                    service.metrics.dropped.inc()
                    raise ClientDisconnect
                started = time.thread_time()
                try:
                    body = bodies.validate(self.model, message())
                    graph = service.catalog.get(name, body.version).graph if name else None
                    device = graph.device if graph else service.device
                    with service.crowd.request(), device.working():
                        result = self.handler(
                            _view(graph, body) if graph else device, body, settings
                        )
                        response = respond(
                            service, device, result, accept, partial(self.for_json, body)
                        )
                    if is_bulk:
                        response.headers[ADVICE_HEADER] = str(service.advice(device))
                    return response
                finally:
                    lane.last_seconds = time.thread_time() - started

            size = min(
                int(headers.get("content-length", settings.max_body_bytes)), settings.max_body_bytes
            )
            express = lane.is_express(size) and not is_bulk
            with service.admission.admit(size, express):
                message = await bodies.receive(request, settings, "max_body_bytes")
                return await (service.express if express else service.workers).run(work)

        return run


OPERATIONS: list[Operation] = []


def operation(
    example: Message, for_json: Callable[[Any, Message], Any] = lambda _, reply: reply
) -> Callable[[Handler], Handler]:
    """Serve `handler(graph, request, settings)` at `/v1/graphs/{name}/<its name>`.

    A handler that takes a `device` in place of the graph is served at `/v1/ops/<its name>`.
    """

    def register(handler: Handler) -> Handler:
        hints = get_type_hints(handler)
        prefix = "/v1/graphs/{name}" if "graph" in hints else "/v1/ops"
        model = TypeAdapter[Any](hints["request"])
        OPERATIONS.append(
            Operation(f"{prefix}/{handler.__name__}", handler, model, example, for_json)
        )
        return handler

    return register

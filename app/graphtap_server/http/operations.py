"""Declaring an operation. Its body, reply, limits and documentation all come from here."""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_type_hints

from fastapi import Request, Response
from pydantic import TypeAdapter

from graphtap.protocol.frames import Message
from graphtap.protocol.requests import WithColumns
from graphtap.protocol.wire import ADVICE_HEADER, BULK_HEADER, FRAME, VERSION_HEADER
from graphtap_server.execution.service import Behind, Service
from graphtap_server.http import bodies
from graphtap_server.http.access import caller_of
from graphtap_server.http.deadlines import timeout_of, while_wanted
from graphtap_server.http.replies import respond
from graphtap_server.settings import Settings

Handler = TypeVar("Handler", bound=Callable[[Any, Any, Settings], Message])


@dataclass(frozen=True)
class Operation:
    path: str
    handler: Callable[[Any, Any, Settings], Message]
    model: TypeAdapter[Any]
    example: Message
    for_json: Callable[[Any, Message], Any]

    def _answer(self, service: Service, request: Request, message: Message) -> Response:
        """On a worker thread."""
        body, name = bodies.validate(self.model, message), request.path_params.get("name")
        after = (
            name and body.version is None and not hasattr(request.state, "waited") and body.after
        )
        if name and after and not service.store.has_reached(name, after):
            request.state.waited = True
            raise Behind
        pins = BULK_HEADER in request.headers
        served = service.store.get(name, body.version, pins) if name else None
        device, headers = served.graph.device if served else service.device, request.headers
        if isinstance(body, WithColumns):  # JSON is cut from that form.
            body.packed |= FRAME not in headers.get("accept", "")
        with service.memory.request(), device.working():
            target: Any = device
            if served:
                body.view, target = served.snapshot_for(body)
            result = self.handler(target, body, service.settings)
            if served and (body.after or isinstance(body, WithColumns)):  # Each batch says so.
                result = result | {"version": served.info.version}
            accept, for_json = headers.get("accept", ""), partial(self.for_json, body)
            response = respond(service, device, result, accept, for_json, caller_of(request).name)
        if served:
            response.headers[VERSION_HEADER] = served.info.version
        if BULK_HEADER in headers:
            response.headers[ADVICE_HEADER] = str(service.advice(device))
        return response

    def endpoint(self, service: Service) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        settings = service.settings

        async def run(request: Request) -> Response:
            headers, lane = request.headers, request.scope["state"]["lane"]
            team, seconds = caller_of(request).name, timeout_of(request)

            def work() -> Response:
                started = time.thread_time()
                try:
                    return self._answer(service, request, message())
                finally:
                    lane.last_seconds = time.thread_time() - started

            most = settings.max_body_bytes
            size = min(int(headers.get("content-length", most)), most)
            express = lane.is_express(size) and BULK_HEADER not in headers
            with service.admission.admit(size, express, team):
                message = await bodies.receive(request, settings, "max_body_bytes")
                workers = service.express if express else service.workers
                attempts = partial(service.finding, partial(workers.run, work, team))
                return await while_wanted(request, service.metrics, attempts, seconds)

        return run


OPERATIONS: list[Operation] = []


def operation(
    example: Message,
    for_json: Callable[[Any, Message], Any] = lambda _, reply: reply,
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

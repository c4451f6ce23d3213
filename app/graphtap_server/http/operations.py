"""Declaring an operation. Its body, reply, limits and documentation all come from here."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar, get_type_hints

from fastapi import Request, Response
from pydantic import TypeAdapter

from graphtap.protocol import batches
from graphtap.protocol.frames import Message
from graphtap.protocol.requests import Timed, WithColumns
from graphtap.protocol.wire import ADVICE_HEADER, BULK_HEADER, FRAME, VERSION_HEADER
from graphtap_kernels.graph.withheld import readable
from graphtap_kernels.runtime import stopping
from graphtap_server.execution.service import Behind, Service
from graphtap_server.http import bodies
from graphtap_server.http.access import caller_of, headers_of
from graphtap_server.http.connection import connection_of
from graphtap_server.http.deadlines import timeout_of, while_wanted
from graphtap_server.http.joining import Joining
from graphtap_server.http.replies import BufferResponse, respond, respond_to_each

Handler = TypeVar("Handler", bound=Callable[..., Message])
_BULK = BULK_HEADER.encode()
TINY_BODY = 16 << 10  # The event loop parses it in less time than a thread takes to wake.
SMALL_REPLY = 512 << 10  # A larger one is better gathered straight into its own buffer.


class Context(NamedTuple):
    """What an answer depends on, besides the body."""

    graph_name: str | None
    accept: str
    is_bulk: bool
    team: str


def _check_reached(service: Service, request: Request, body: Any) -> None:
    """Only once: the version may be of another folder, or of a graph that was deleted."""
    name, state = request.path_params.get("name"), request.scope["state"]
    if not name or body.version is not None or not body.after or "waited" in state:
        return
    if not service.store.has_reached(name, body.after):
        state["waited"] = True
        raise Behind


@dataclass(frozen=True, eq=False)
class Operation:
    path: str
    handler: Callable[..., Message]
    model: TypeAdapter[Any]
    example: Message
    for_json: Callable[[Any, Message], Any]
    joining: Joining | None

    def _answer(self, service: Service, context: Context, given: list[Any]) -> list[BufferResponse]:
        """For one body, or for many that `joining` finds to be of one kind."""
        name, accept, is_bulk, team = context
        body, *cuts = self.joining.join(given) if self.joining and given[1:] else given
        served = service.store.get(name, body.version, is_bulk) if name else None
        device, added = served.graph.device if served else service.device, []
        if served and served.mapped:  # Its pages may be on disk.
            stopping.may_take_long()
        if isinstance(body, WithColumns):  # JSON is written from the packed form.
            body.packed |= FRAME not in accept
        with service.memory.request(), device.working():
            target: Any = device
            if served:
                body.view, target = served.snapshot_for(body)
                target = readable(target, isinstance(body, Timed) and body.time_attr is not None)
                added.append((VERSION_HEADER.encode(), served.info.version.encode()))
            result = self.handler(target, body, service.settings, *cuts)
            if served and (body.after or isinstance(body, WithColumns)):  # Each batch says so.
                result = result | {"version": served.info.version}
            if cuts:
                responses = respond_to_each(service, device, result, accept, each_as_json, team)
            else:
                for_json = partial(self.for_json, body)
                responses = [respond(service, device, result, accept, for_json, team)]
        if is_bulk:
            added.append((ADVICE_HEADER.encode(), b"%d" % service.advice(device)))
        for response in responses:
            response.raw_headers += added
        return responses

    def _alone(
        self, service: Service, request: Request, context: Context, message: Callable[[], Any]
    ) -> BufferResponse:
        """On a worker thread."""
        started = time.thread_time()
        try:
            _check_reached(service, request, body := bodies.validate(self.model, message()))
            return self._answer(service, context, [body])[0]
        finally:
            connection_of(request.scope).lane.last_seconds = time.thread_time() - started

    def _merged(
        self, service: Service, request: Request, context: Context, message: Message
    ) -> Callable[[], Awaitable[BufferResponse]] | None:
        """How to have it answered with others of its kind, if it is of any."""
        assert self.joining
        body, lane = bodies.validate(self.model, message), connection_of(request.scope).lane
        if (kind := self.joining.kind_of(message, body)) is None:
            return None

        def attempt() -> Awaitable[BufferResponse]:
            _check_reached(service, request, body)
            answer = partial(self._answer, service, context)
            return service.merger.join((self, context, kind), answer, body, context.team, lane)

        return attempt

    def endpoint(self, service: Service) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        settings = service.settings

        async def run(request: Request) -> Response:
            headers, lane = headers_of(request), connection_of(request.scope).lane
            name, team = request.path_params.get("name"), caller_of(request).name
            accept, seconds = headers.get(b"accept", b"").decode("latin-1"), timeout_of(request)
            context, attempt = Context(name, accept, _BULK in headers, team), None
            size = bodies.expected_size(request, settings.max_body_bytes)
            express = lane.is_express(size) and not context.is_bulk
            with service.admission.admit(size, express, team):
                message = await bodies.receive(request, settings, "max_body_bytes")
                is_small = size <= TINY_BODY and lane.last_reply_bytes <= SMALL_REPLY
                if self.joining and express and is_small:
                    attempt = self._merged(service, request, context, message())
                if not attempt:
                    workers = service.express if express else service.workers
                    work = partial(self._alone, service, request, context, message)
                    attempt = partial(workers.run, work, team)
                attempts = partial(service.finding, attempt)
                response = await while_wanted(request, service.metrics, attempts, seconds)
            lane.last_reply_bytes = response.size
            return response

        return run


OPERATIONS: list[Operation] = []


def each_as_json(reply: Message) -> list[Message]:
    parts = batches.split(reply)
    for part in parts if "edges" in parts[0] else ():
        stopping.check()  # There may be hundreds of edge types.
        batches.with_every_type(part)
    return parts


def operation(
    example: Message,
    for_json: Callable[[Any, Message], Any] = lambda _, reply: reply,
    rows: tuple[str, ...] = (),
) -> Callable[[Handler], Handler]:
    """Serve `handler(graph, request, settings)` at `/v1/graphs/{name}/<its name>`.

    A handler that takes a `device` in place of the graph is served at `/v1/ops/<its name>`.

    One that gives batches may name the fields that have `rows` for its seeds. Waiting requests are
    then joined, and it also gets the offsets that cut those rows into a batch for each.
    """

    def register(handler: Handler) -> Handler:
        hints = get_type_hints(handler)
        prefix = "/v1/graphs/{name}" if "graph" in hints else "/v1/ops"
        model, joining = TypeAdapter[Any](hints["request"]), Joining(rows) if rows else None
        OPERATIONS.append(
            Operation(f"{prefix}/{handler.__name__}", handler, model, example, for_json, joining)
        )
        return handler

    return register

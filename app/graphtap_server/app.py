"""The FastAPI app: its routes, and the one shape that errors take."""

import errno
import inspect
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from graphtap.protocol.errors import (
    GraphtapError,
    InvalidRequest,
    NotFound,
    Overloaded,
    TooLarge,
    Unauthorized,
)
from graphtap.protocol.schema import Error
from graphtap_kernels.runtime.errors import Crowded, InvalidInput, LimitExceeded
from graphtap_server.execution.service import Service
from graphtap_server.http import openapi
from graphtap_server.http.gate import Gate
from graphtap_server.http.operations import OPERATIONS
from graphtap_server.routes import graphs, pages, status

log = logging.getLogger("graphtap")

_KINDS: dict[type[Exception], type[GraphtapError]] = {
    InvalidInput: InvalidRequest,
    RequestValidationError: InvalidRequest,
    ClientDisconnect: InvalidRequest,
    LimitExceeded: TooLarge,
    Crowded: Overloaded,
}


async def _error_reply(request: Request, error: Exception) -> Response:
    code, headers = None, {}
    if isinstance(error, HTTPException):
        code, headers = error.status_code, dict(error.headers or {})
        kind = NotFound if code == 404 else InvalidRequest
        error = kind(f"{error.detail}: {request.method} {request.scope['path']}. See /docs.")
    elif isinstance(error, MemoryError):
        error = TooLarge("The server does not have the memory for this request. Ask for less.")
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = TooLarge("The server's disk has no room for this graph.")
    elif type(error) in _KINDS:
        error = _KINDS[type(error)](str(error))
    if not isinstance(error, GraphtapError):
        if isinstance(error, OSError):  # uvicorn logs the others.
            log.error("A request failed.", exc_info=error)
        error = GraphtapError("The server failed on this request; its log has the details.")
    if isinstance(error, Overloaded):
        headers["retry-after"] = "1"
    if isinstance(error, Unauthorized):
        headers["www-authenticate"] = "Bearer"
    return JSONResponse({"code": error.code, "message": str(error)}, code or error.status, headers)


class _DirectRoute(APIRoute):
    """Calls its endpoint with the request. Solving dependencies would be wasted time."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="graphtap",
        summary=f"Create the example graph {openapi.EXAMPLE_NAME!r} first; the others use it.",
        version=status.VERSION,
        lifespan=service.lifespan,
        responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        redoc_url=None,
        docs_url=None,  # Ours needs no CDN.
    )
    for kind in (GraphtapError, HTTPException, MemoryError, OSError, *_KINDS, Exception):
        app.add_exception_handler(kind, _error_reply)
    app.add_middleware(Gate, service)
    app.include_router(graphs.routes(service))
    for each in OPERATIONS:
        app.router.add_api_route(
            each.path,
            each.endpoint(service),
            methods=["POST"],
            name=each.path.removeprefix("/v1/").replace("s/{name}", "").replace("/", "_"),
            summary=each.handler.__name__,
            description=inspect.getdoc(each.handler),
            openapi_extra=openapi.operation(each.path, each.model, each.example),
            route_class_override=_DirectRoute,
        )
    status.add_routes(app.router, service)
    pages.add_routes(app.router)
    return app

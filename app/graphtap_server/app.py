"""The FastAPI app: its routes, behind the gate."""

import inspect

from fastapi import FastAPI
from starlette.types import ASGIApp

from graphtap.protocol.release import VERSION
from graphtap.protocol.schema import Error
from graphtap_server.execution.service import Service
from graphtap_server.http import errors, openapi
from graphtap_server.http.access import DirectRoute, GuardedRoute, needs
from graphtap_server.http.gate import Gate
from graphtap_server.http.operations import OPERATIONS
from graphtap_server.http.shortcut import Shortcut
from graphtap_server.routes import changes, graphs, history, pages, status, tokens


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(
        title="graphtap",
        summary=f"Create the example graph {openapi.EXAMPLE_NAME!r} first; the others use it.",
        version=VERSION,
        lifespan=service.lifespan,
        responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        redoc_url=None,
        docs_url=None,  # Ours needs no CDN.
    )
    app.router.route_class = GuardedRoute
    errors.add_handlers(app)
    app.include_router(graphs.routes(service))
    app.include_router(history.routes(service))
    app.include_router(tokens.routes(service))
    changes.add_routes(app.router, service)
    for each in OPERATIONS:
        app.router.add_api_route(
            each.path,
            each.endpoint(service),
            methods=["POST"],
            name=each.path.removeprefix("/v1/").replace("s/{name}", "").replace("/", "_"),
            summary=each.handler.__name__,
            description=inspect.getdoc(each.handler),
            openapi_extra=needs("read") | openapi.operation(each.path, each.model, each.example),
            route_class_override=DirectRoute,
        )
    status.add_routes(app.router, service)
    pages.add_routes(app.router)
    return Gate(Shortcut(app), service)

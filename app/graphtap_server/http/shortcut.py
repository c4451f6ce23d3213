"""A short way to the routes that read their own bodies.

FastAPI still lists and documents them, but its layers and its search through the routes would take
as long as a small sample.
"""

from fastapi import FastAPI, Request
from starlette.types import Receive, Scope, Send

from graphtap_server.http import errors
from graphtap_server.http.access import DirectRoute


class Shortcut:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes = {
            (before, after): (route, route.get_route_handler())
            for route in app.routes
            if isinstance(route, DirectRoute) and route.methods == {"POST"}
            for before, _, after in [route.path.partition("/{name}/")]
            if after
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parts = scope["path"].rsplit("/", 2) if scope.get("method") == "POST" else []
        if not (len(parts) == 3 and parts[1] and (found := self._routes.get((parts[0], parts[2])))):
            return await self._app(scope, receive, send)
        (scope["route"], handler), scope["path_params"] = found, {"name": parts[1]}
        request = Request(scope, receive)
        try:
            response = await handler(request)
        except Exception as error:
            await (await errors.error_reply(request, error))(scope, receive, send)
            if not isinstance(error, errors.EXPECTED):
                raise  # For uvicorn to log.
        else:
            await response(scope, receive, send)

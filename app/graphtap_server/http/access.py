"""Each route declares the role that it needs, and the caller's token must cover its graph."""

from collections.abc import Callable, Coroutine
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.routing import APIRoute

from graphtap.protocol.tokens import Role
from graphtap_server.catalog.tokens import Caller

Handler = Callable[[Request], Coroutine[Any, Any, Response]]
ROLE = "x-role"


def needs(role: Role | Literal["none"]) -> dict[str, Any]:
    """For a route's `openapi_extra`."""
    return {ROLE: role}


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["state"]["caller"]
    return caller


def headers_of(request: Request) -> dict[bytes, bytes]:
    """By their names in lower case. `request.headers` would search them all for each."""
    headers: dict[bytes, bytes] = request.scope["state"]["headers"]
    return headers


class GuardedRoute(APIRoute):
    """One that declares no role cannot be added."""

    def _unguarded(self) -> Handler:
        return super().get_route_handler()

    def get_route_handler(self) -> Handler:
        handler, role = self._unguarded(), (self.openapi_extra or {})[ROLE]

        async def guarded(request: Request) -> Response:
            request.scope["state"]["is_write"] = role != "read" and request.method != "GET"
            caller_of(request).check(role, request.path_params.get("name"))
            return await handler(request)

        return handler if role == "none" else guarded


class DirectRoute(GuardedRoute):
    """Calls its endpoint with the request. Solving dependencies would be wasted time."""

    def _unguarded(self) -> Handler:
        return self.endpoint

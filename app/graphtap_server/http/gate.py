"""What happens to every request around its route: access, returned leases, a log line, metrics."""

import ipaddress
import logging
import random
import secrets
import time
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphtap.protocol.errors import Unauthorized
from graphtap.protocol.wire import RELEASE_HEADER
from graphtap_server.execution.service import Service

log = logging.getLogger("graphtap")

OPEN_PATHS = {"/", "/healthz", "/readyz", "/docs", "/openapi.json"}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@lru_cache(64)
def _is_local(host: bytes, origin: bytes | None) -> bool:
    """A web page can aim a browser at loopback, but its Origin or its Host gives it away."""
    try:
        name = urlsplit("//" + host.decode("latin-1")).hostname
    except ValueError:
        return False
    return is_loopback(name) and origin in (None, b"http://" + host, b"https://" + host)


async def needs_write_access(request: Request) -> None:
    """A dependency of each route that changes a graph."""
    if request.state.read_only:
        raise Unauthorized("This token is read-only.")


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service, settings = app, service, service.settings
        self._admin, self._reader = (
            token and f"Bearer {token.get_secret_value()}".encode()
            for token in (settings.token, settings.read_token)
        )

    def _refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        if scope["path"] in OPEN_PATHS or scope["path"].startswith("/console/"):
            return None
        if not (self._admin or self._reader):
            if self._service.settings.allow_anonymous or _is_local(
                headers.get(b"host", b""), headers.get(b"origin")
            ):
                return None
            return (
                "A server with no token answers only programs that call it by a loopback address."
            )
        given = headers.get(b"authorization", b"")
        is_admin, is_reader = (
            token and secrets.compare_digest(given, token) for token in (self._admin, self._reader)
        )
        scope["state"] |= {"read_only": not is_admin, "who": "admin" if is_admin else "reader"}
        if is_admin or is_reader:
            return None
        return "The token is missing or wrong. Pass token=, or set GRAPHTAP_TOKEN."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        app, headers, started = self._app, dict(scope["headers"]), time.perf_counter()
        request_id, status = f"{random.getrandbits(64):016x}", 500
        scope["state"] |= {"read_only": False, "who": None}
        if reason := self._refusal(scope, headers):
            body = {"code": Unauthorized.code, "message": reason}
            app = JSONResponse(body, Unauthorized.status, {"www-authenticate": "Bearer"})
        elif released := headers.get(RELEASE_HEADER.encode()):
            self._service.pool.release(released.decode("latin-1").split(","))

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await app(scope, receive, send_with_id)
        finally:
            self._record(scope, request_id, status, time.perf_counter() - started)

    def _record(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._service.metrics.count_request(route, status, seconds)
        is_routine = (status < 400 and scope["method"] in ("GET", "POST")) or route == "/readyz"
        level = logging.DEBUG if is_routine else logging.ERROR if status == 500 else logging.INFO
        if log.isEnabledFor(level):
            fields = {
                "request_id": request_id,
                "route": route,
                "status": status,
                "seconds": round(seconds, 6),
            }
            log.log(
                level,
                "%s %r: %d [%s]",
                scope["method"],
                scope["path"][:200],
                status,
                request_id,
                extra={"fields": fields},
            )

"""What happens to every request before it is routed: who may pass, and which leases come back."""

import ipaddress
import secrets
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from graphtap.protocol.errors import Unauthorized
from graphtap.protocol.wire import RELEASE_HEADER
from graphtap_server.service import Service

OPEN_PATHS = {"/healthz", "/readyz", "/docs", "/openapi.json"}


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
    return is_loopback(name) and origin in (None, b"http://" + host)


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service, token = app, service, service.settings.token
        self._expected = token and f"Bearer {token.get_secret_value()}".encode()

    def _refusal(self, headers: dict[bytes, bytes]) -> str | None:
        if self._expected:
            is_right = secrets.compare_digest(headers.get(b"authorization", b""), self._expected)
            return (
                None
                if is_right
                else "The token is missing or wrong. Pass token=, or set GRAPHTAP_TOKEN."
            )
        if self._service.settings.allow_anonymous or _is_local(
            headers.get(b"host", b""), headers.get(b"origin")
        ):
            return None
        return "A server with no token answers only programs that call it by a loopback address."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if scope["path"] not in OPEN_PATHS and (reason := self._refusal(headers)):
                body = {"code": Unauthorized.code, "message": reason}
                app = JSONResponse(body, Unauthorized.status, {"www-authenticate": "Bearer"})
            elif released := headers.get(RELEASE_HEADER.encode()):
                self._service.pool.release(released.decode("latin-1").split(","))
        await app(scope, receive, send)

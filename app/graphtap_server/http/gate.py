"""What happens to every request around its route: access, returned leases, a log line, metrics."""

import asyncio
import ipaddress
import logging
import random
import time
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphtap.protocol.errors import Overloaded, Unauthorized, Unavailable
from graphtap.protocol.wire import CALL_HEADER, RELEASE_HEADER
from graphtap_server.catalog.tokens import ANYONE, Caller
from graphtap_server.execution.service import Service
from graphtap_server.http.errors import reply_of

log = logging.getLogger("graphtap")

OPEN_PATHS = {"/", "/healthz", "/readyz", "/docs", "/openapi.json"}
_CALL, _RELEASE = CALL_HEADER.encode(), RELEASE_HEADER.encode()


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


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._quiet_until = 0.0

    def _caller(self, headers: dict[bytes, bytes]) -> Caller:
        tokens = self._service.tokens
        if caller := tokens.caller(headers.get(b"authorization", b"")):
            return caller
        if tokens.are_needed:
            raise Unauthorized(
                "The token is missing, wrong or revoked. Pass token=, or set GRAPHTAP_TOKEN."
            )
        if self._service.settings.allow_anonymous or _is_local(
            headers.get(b"host", b""), headers.get(b"origin")
        ):
            return ANYONE
        raise Unauthorized(
            "A server with no token answers only programs that call it by a loopback address."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        app, state, started = self._app, scope["state"], time.perf_counter()
        headers = state["headers"] = dict(scope["headers"])
        request_id = b"%016x" % random.getrandbits(64)
        added = state["added_headers"] = [(b"x-request-id", request_id)]
        if (call := headers.get(_CALL, b"")).isalnum():
            added.append((_CALL, call[:64]))
        if scope["path"] not in OPEN_PATHS and not scope["path"].startswith("/console/"):
            try:
                state["caller"] = self._caller(headers)
                if released := headers.get(_RELEASE):
                    self._service.pool.release(released.decode("latin-1").split(","))
            except Unauthorized as error:
                app = reply_of(error)

        async def send_with_id(message: Message) -> None:
            if "status" in message:
                state["status"] = message["status"]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            await app(scope, receive, send_with_id)
        except asyncio.CancelledError:  # By a shutdown. uvicorn would answer 500.
            if "status" not in state:
                stopping = Unavailable("The server is stopping, and could not finish this in time.")
                await reply_of(stopping)(scope, receive, send_with_id)
        finally:
            seconds = time.perf_counter() - started
            self._record(scope, request_id.decode(), state.get("status", 500), seconds)

    def _is_news(self, status: int) -> bool:
        """To log each refusal of an overloaded server would cost more than to answer it."""
        if status != Overloaded.status:
            return status >= 400
        if is_due := time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + 1
        return is_due

    def _record(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        route, state = getattr(scope.get("route"), "path", "other"), scope["state"]
        who = state.get("caller", ANYONE).name
        self._service.metrics.count_request(route, status, seconds, who)
        is_routine = not (self._is_news(status) or state.get("is_write")) or route == "/readyz"
        level = logging.DEBUG if is_routine else logging.ERROR if status == 500 else logging.INFO
        if log.isEnabledFor(level):
            said = {"who": who, "graph": scope.get("path_params", {}).get("name", "")[:200]}
            said |= {"did": state.get("did"), "version": state.get("version")}
            fields = {"request_id": request_id, "route": route, "status": status}
            fields |= {"seconds": round(seconds, 6)} | {k: v for k, v in said.items() if v}
            line = f"{scope['method']} {scope['path'][:200]!r}: {status} [{request_id}]"
            line += (f" by {who}" if who else "") + (f": {said['did']!r}" if said["did"] else "")
            log.log(level, "%s", line, extra={"fields": fields})

"""What happens to every request before it is routed."""

from starlette.types import ASGIApp, Receive, Scope, Send

from graphtap.protocol.wire import RELEASE_HEADER
from graphtap_server.service import Service


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if released := headers.get(RELEASE_HEADER.encode()):
                self._service.pool.release(released.decode("latin-1").split(","))
        await self._app(scope, receive, send)

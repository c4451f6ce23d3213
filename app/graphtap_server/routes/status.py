"""Routes about the server itself."""

import os

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from graphtap.protocol.errors import Unavailable
from graphtap.protocol.release import VERSION
from graphtap.protocol.schema import Status
from graphtap_server.execution.service import Service
from graphtap_server.http.access import caller_of, needs


def add_routes(router: APIRouter, service: Service) -> None:
    @router.get("/healthz", openapi_extra=needs("none"))
    async def healthz() -> dict[str, str]:
        """Answers whenever the process is alive."""
        return {"status": "ok"}

    @router.get("/readyz", openapi_extra=needs("none"))
    async def readyz() -> dict[str, str]:
        """Answers 200 once the kernels are compiled; 503 until then, or if the GPU has failed."""
        if service.device.fault:
            raise Unavailable(service.device.fault)
        if not service.ready:
            raise Unavailable("The server is compiling its kernels.")
        return {"status": "ready"}

    @router.get("/v1/status", openapi_extra=needs("read"))
    async def status(request: Request) -> Status:
        """The server's device, threads and reply buffers."""
        return Status(
            version=VERSION,
            pid=os.getpid(),
            device=service.device.name,
            threads=service.settings.threads,
            folder=service.folder.identity,
            warm=service.warm,
            role=caller_of(request).role,
            reply_pool=service.pool.status(),
        )

    @router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs("read"))
    async def metrics(request: Request) -> Response:
        """Prometheus metrics. A token for some graphs gets only theirs, and its own counts."""
        caller = caller_of(request)
        own = (
            service.metrics.registry
            if caller.sees_all
            else service.metrics.of(caller.name, caller.sees)
        )
        return Response(generate_latest(own), media_type=CONTENT_TYPE_LATEST)

    @router.post("/v1/release", status_code=204, openapi_extra=needs("read"))
    async def release() -> None:
        """Does nothing but carry a Graphtap-Release header, as any request may."""

"""A graph's earlier versions: listing, tagging, restoring and purging them."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import TypeAdapter

from graphtap.protocol import requests
from graphtap.protocol.errors import Overloaded
from graphtap.protocol.schema import GraphHistory, GraphInfo
from graphtap_server.catalog.store import MAX_LISTED
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, openapi
from graphtap_server.http.access import GuardedRoute, caller_of, needs
from graphtap_server.http.deadlines import while_wanted
from graphtap_server.routes.graphs import GraphName, logged

Result = TypeVar("Result")
Route = TypeVar("Route", bound=Callable[..., Any])
MAX_PURGE_SECONDS = 30.0
TAG, UNTAG, RESTORE = (
    TypeAdapter[Any](m) for m in (requests.Tag, requests.Untag, requests.Restore)
)


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/graphs/{name}", route_class=GuardedRoute)
    store, changes, january = service.store, service.changes, {"tag": "january"}

    def change(path: str, body: dict[str, Any], **options: Any) -> Callable[[Route], Route]:
        return router.post(path, openapi_extra=body | needs("write"), **options)

    async def run(request: Request, work: Callable[..., Result], *arguments: Any) -> Result:
        return await service.loader.run(partial(work, *arguments), caller_of(request).name)

    @router.get("/history", openapi_extra=needs("read"))
    async def graph_history(
        name: GraphName, request: Request, limit: Annotated[int, Query(ge=1, le=10**6)] = MAX_LISTED
    ) -> GraphHistory:
        """The latest `limit` versions, from the current one back, and then any with tags."""
        reading = partial(run, request, store.history, name, limit)
        return await while_wanted(request, service.metrics, reading, None)

    @change("/tag", openapi.request_body(TAG, january), status_code=204)
    async def tag(name: GraphName, request: Request) -> None:
        """Name a version. It is kept until it is untagged."""
        body = await bodies.small(request, service.settings, TAG)
        await run(request, changes.tag, name, body.tag, body.version)
        request.state.did, request.state.version = f"tagged {body.tag}", body.version

    @change("/restore", openapi.request_body(RESTORE, {"version": "january"}))
    async def restore(name: GraphName, request: Request) -> GraphInfo:
        """Make an earlier version the current one again."""
        body, who = await bodies.small(request, service.settings, RESTORE), caller_of(request).name
        return logged(request, await run(request, changes.restore, name, body.version, who or None))

    @change("/untag", openapi.request_body(UNTAG, january), status_code=204)
    async def untag(name: GraphName, request: Request) -> None:
        """Remove a tag. Its version then expires like any other."""
        body = await bodies.small(request, service.settings, UNTAG)
        await run(request, changes.untag, name, body.tag)
        request.state.did = f"untagged {body.tag}"

    @change("/purge", {}, status_code=204)
    async def purge(name: GraphName, request: Request) -> None:
        """Erase the untagged earlier versions, and all that was removed, before the reply."""
        await run(request, changes.purge, name, caller_of(request).name or None)
        deadline = time.monotonic() + MAX_PURGE_SECONDS
        while not await run(request, store.is_purged, name):
            if time.monotonic() > deadline:
                raise Overloaded(
                    f"The earlier versions of {name!r} can no longer be opened, but their files "
                    "remain: one is still being read, or a tagged one is damaged. Purge again."
                )
            await asyncio.sleep(0.1)

    return router

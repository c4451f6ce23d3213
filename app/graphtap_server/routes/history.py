"""A graph's earlier versions: listing, tagging, restoring and purging them."""

import asyncio
import time
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import TypeAdapter

from graphtap.protocol import requests
from graphtap.protocol.errors import Overloaded
from graphtap.protocol.schema import GraphHistory, GraphInfo
from graphtap_server.catalog.store import MAX_LISTED
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, openapi
from graphtap_server.http.gate import needs_write_access
from graphtap_server.routes.graphs import GraphName

MAX_PURGE_SECONDS = 30.0
TAG, UNTAG, RESTORE = (
    TypeAdapter[Any](m) for m in (requests.Tag, requests.Untag, requests.Restore)
)


def routes(service: Service) -> APIRouter:
    router, store, run = APIRouter(prefix="/v1/graphs/{name}"), service.store, service.loader.run
    change = partial(router.post, dependencies=[Depends(needs_write_access)])
    january = {"tag": "january"}

    async def body_of(request: Request, model: TypeAdapter[Any]) -> Any:
        message = await bodies.receive(request, service.settings, "max_json_bytes")
        return await asyncio.to_thread(lambda: bodies.validate(model, message()))

    @router.get("/history")
    async def graph_history(
        name: GraphName, limit: Annotated[int, Query(ge=1, le=10**6)] = MAX_LISTED
    ) -> GraphHistory:
        """The latest `limit` versions, from the current one back, and then any with tags."""
        return await run(partial(store.history, name, limit))

    @change("/tag", status_code=204, openapi_extra=openapi.request_body(TAG, january))
    async def tag(name: GraphName, request: Request) -> None:
        """Name a version. It is kept until it is untagged."""
        body = await body_of(request, TAG)
        await run(partial(service.changes.tag, name, body.tag, body.version))

    @change("/restore", openapi_extra=openapi.request_body(RESTORE, {"version": "january"}))
    async def restore(name: GraphName, request: Request) -> GraphInfo:
        """Make an earlier version the current one again."""
        body = await body_of(request, RESTORE)
        return await run(partial(service.changes.restore, name, body.version, request.state.who))

    @change("/untag", status_code=204, openapi_extra=openapi.request_body(UNTAG, january))
    async def untag(name: GraphName, request: Request) -> None:
        """Remove a tag. Its version then expires like any other."""
        await run(partial(service.changes.untag, name, (await body_of(request, UNTAG)).tag))

    @change("/purge", status_code=204)
    async def purge(name: GraphName, request: Request) -> None:
        """Erase the untagged earlier versions, and all that was removed, before the reply."""
        await run(partial(service.changes.purge, name, request.state.who))
        deadline = time.monotonic() + MAX_PURGE_SECONDS
        while not await run(partial(store.is_purged, name)):
            if time.monotonic() > deadline:
                raise Overloaded(
                    f"The earlier versions of {name!r} can no longer be opened, but their files "
                    "remain: one is still being read, or a tagged one is damaged. Purge again."
                )
            await asyncio.sleep(0.1)

    return router

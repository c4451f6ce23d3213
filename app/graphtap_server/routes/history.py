"""A graph's earlier versions: listing, comparing, tagging, restoring and purging them."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter

from graphtap.protocol import requests
from graphtap.protocol.errors import Overloaded
from graphtap.protocol.schema import GraphHistory, GraphInfo
from graphtap_server.catalog.store import MAX_LISTED
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, openapi
from graphtap_server.http.access import GuardedRoute, caller_of, needs
from graphtap_server.http.deadlines import timeout_of, while_wanted
from graphtap_server.http.openapi import GraphName, Limit
from graphtap_server.http.replies import respond
from graphtap_server.routes.graphs import logged

Result = TypeVar("Result")
Route = TypeVar("Route", bound=Callable[..., Any])
MAX_PURGE_SECONDS = 30.0
TAG, UNTAG, RESTORE, CHANGED_ROWS = map(
    TypeAdapter[Any], (requests.Tag, requests.Untag, requests.Restore, requests.ChangedRows)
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
        name: GraphName, request: Request, limit: Limit = MAX_LISTED
    ) -> GraphHistory:
        """The latest `limit` versions, from the current one back, and then any with tags."""
        reading = partial(run, request, store.history, name, limit)
        return await while_wanted(request, service.metrics, reading, None)

    example = {"name": "x", "version": "0" * 16, "since": "1" * 16}

    @router.post(
        "/changed_rows", openapi_extra=openapi.request_body(CHANGED_ROWS, example) | needs("read")
    )
    async def changed_rows(name: GraphName, request: Request) -> Response:
        """The rows of a node column that may differ between two versions: `ids`, and all from
        `below` on. If a version is unknown, that is every row.
        """
        body = await bodies.small(request, service.settings, CHANGED_ROWS)
        who, accept = caller_of(request).name, request.headers.get("accept", "")

        def answer() -> Response:
            found = store.changed_rows(name, (body.node_type, body.name), body.since, body.version)
            return respond(service, service.device.host, found._asdict(), accept, dict, who)

        async def work() -> Response:
            if not all(store.knows(name, each) for each in (body.since, body.version)):
                await service.catch_up()  # Another replica may have made it just now.
            return await service.workers.run(answer, who)

        with service.admission.admit(0, False, who):
            return await while_wanted(request, service.metrics, work, timeout_of(request))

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

"""Making, listing and revoking named tokens."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from fastapi import APIRouter, Request
from pydantic import TypeAdapter

from graphtap.protocol import tokens
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies, openapi
from graphtap_server.http.access import GuardedRoute, caller_of, needs

Result = TypeVar("Result")
CREATE, REVOKE = TypeAdapter(tokens.CreateToken), TypeAdapter(tokens.RevokeToken)
EXAMPLE = {"name": "trainers", "role": "read", "graphs": ["fraud-*"]}


def routes(service: Service) -> APIRouter:
    router, admin = APIRouter(prefix="/v1/tokens", route_class=GuardedRoute), needs("admin")

    async def in_turn(change: Callable[[], Result]) -> Result:
        def locked() -> Result:
            with service.folder.locked():
                return change()

        return await service.loader.run(locked)

    @router.get("", openapi_extra=admin)
    async def list_tokens(request: Request) -> tokens.TokenList:
        """The named tokens whose graphs are all among the caller's."""
        found = await asyncio.to_thread(service.tokens.listing, caller_of(request))
        return tokens.TokenList(tokens=found)

    @router.post("", openapi_extra=admin | openapi.request_body(CREATE, EXAMPLE))
    async def create_token(request: Request) -> tokens.NewToken:
        """Make a token. Only its hash is kept."""
        body, caller = await bodies.small(request, service.settings, CREATE), caller_of(request)
        secret, said = tokens.new_secret(), body.model_dump(exclude={"sha256"})
        asked = tokens.TokenInfo(**said, time=datetime.now(UTC), who=caller.name)
        key = body.sha256 or tokens.hash_of(secret)
        made = await in_turn(lambda: service.tokens.create(asked, key, caller))
        request.state.did = f"made the token {body.name}, to {body.role} {', '.join(body.graphs)}"
        return tokens.NewToken(**dict(made), token=None if body.sha256 else secret)

    example = openapi.request_body(REVOKE, {"name": "trainers"})

    @router.post("/revoke", status_code=204, openapi_extra=admin | example)
    async def revoke_token(request: Request) -> None:
        """Its next request is refused; by other servers on the folder, within a second."""
        name = (await bodies.small(request, service.settings, REVOKE)).name
        await in_turn(lambda: service.tokens.revoke(name, caller_of(request)))
        request.state.did = f"revoked the token {name}"

    return router

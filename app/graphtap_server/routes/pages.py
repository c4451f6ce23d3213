"""The console and the API reference: plain files, with nothing from elsewhere."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from graphtap_server.http.access import needs

FILES = Path(__file__).parents[1] / "console"
HEADERS = {
    # With the last rule, the browser refuses to turn any text into markup.
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cache-control": "no-cache",  # So that an upgrade never mixes old modules with new ones.
}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response


def add_routes(router: APIRouter) -> None:
    @router.get("/", include_in_schema=False, openapi_extra=needs("none"))
    async def console() -> FileResponse:
        return FileResponse(FILES / "index.html", headers=HEADERS)

    @router.get("/docs", include_in_schema=False, openapi_extra=needs("none"))
    async def docs() -> FileResponse:
        return FileResponse(FILES / "docs.html", headers=HEADERS)

    router.mount("/console", _Files(directory=FILES))

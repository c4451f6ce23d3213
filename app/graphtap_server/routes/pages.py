"""The console and the API reference: plain files, with nothing from elsewhere."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from graphtap_server.http.access import needs

FILES = Path(__file__).parents[1] / "console"
HEADERS = {"content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


def add_routes(router: APIRouter) -> None:
    @router.get("/", include_in_schema=False, openapi_extra=needs("none"))
    async def console() -> FileResponse:
        return FileResponse(FILES / "index.html", headers=HEADERS)

    @router.get("/docs", include_in_schema=False, openapi_extra=needs("none"))
    async def docs() -> FileResponse:
        return FileResponse(FILES / "docs.html", headers=HEADERS)

    router.mount("/console", StaticFiles(directory=FILES))

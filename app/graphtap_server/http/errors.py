"""The one shape that errors take."""

import errno
import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from graphtap.protocol.errors import (
    GraphtapError,
    InvalidRequest,
    NotFound,
    Overloaded,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from graphtap_kernels.runtime.errors import DeviceFault, InvalidInput, LimitExceeded, MemoryBusy
from graphtap_server.catalog.versions import NoSuchGraph
from graphtap_server.http.access import caller_of

log = logging.getLogger("graphtap")

CLIENT_HAS_GONE = 499  # As nginx has it. Only the log and the metrics see it.
_KINDS: dict[type[Exception], type[GraphtapError]] = {
    InvalidInput: InvalidRequest,
    RequestValidationError: InvalidRequest,
    LimitExceeded: TooLarge,
    MemoryBusy: Overloaded,
    DeviceFault: Unavailable,
}
EXPECTED = GraphtapError, HTTPException, ClientDisconnect, MemoryError, OSError, *_KINDS


def reply_of(
    error: GraphtapError, status: int | None = None, headers: dict[str, str] | None = None
) -> Response:
    headers = dict(headers or {})
    if isinstance(error, Overloaded):
        headers["retry-after"] = "1"
    if isinstance(error, Unauthorized):
        headers["www-authenticate"] = "Bearer"
    return JSONResponse(
        {"code": error.code, "message": str(error)}, status or error.status, headers
    )


async def error_reply(request: Request, error: Exception) -> Response:
    code, headers = None, {}
    if isinstance(error, HTTPException):
        code, headers = error.status_code, dict(error.headers or {})
        kind = NotFound if code == 404 else InvalidRequest
        error = kind(f"{error.detail}: {request.method} {request.scope['path']}. See /docs.")
    elif isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_HAS_GONE)
    elif isinstance(error, NoSuchGraph):
        others = ", ".join(list(filter(caller_of(request).sees, error.others))[:20])
        error = NotFound(f"{error} Available: {others or 'none'}.")
    elif isinstance(error, MemoryError):
        error = TooLarge("The server does not have the memory for this request. Ask for less.")
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = TooLarge("The server's disk has no room for this graph.")
    elif isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        error = GraphtapError("The server has too many open files. Raise its `ulimit -n`.")
    elif type(error) in _KINDS:
        error = _KINDS[type(error)](str(error))
    if not isinstance(error, GraphtapError):
        if isinstance(error, OSError):  # uvicorn logs the others.
            log.error("A request failed.", exc_info=error)
        error = GraphtapError("The server failed on this request; its log has the details.")
    return reply_of(error, code, headers)


def add_handlers(app: FastAPI) -> None:
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, error_reply)

"""Work goes on only while its client waits for it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from graphtap.protocol.errors import DeadlineExceeded, InvalidRequest
from graphtap.protocol.wire import TIMEOUT_HEADER
from graphtap_server.http.access import headers_of
from graphtap_server.http.connection import connection_of
from graphtap_server.metrics import Metrics

Result = TypeVar("Result")
_TIMEOUT = TIMEOUT_HEADER.encode()


def timeout_of(request: Request) -> float | None:
    if (header := headers_of(request).get(_TIMEOUT)) is None:
        return None
    given = header.decode("latin-1")
    try:
        if 0 < (seconds := float(given)) < math.inf:
            return min(seconds, 1e8)
    except ValueError:
        pass
    raise InvalidRequest(f"Graphtap-Timeout must be a positive number of seconds, got {given!r}.")


async def while_wanted(
    request: Request, metrics: Metrics, work: Callable[[], Awaitable[Result]], seconds: float | None
) -> Result:
    """`work` is cancelled when the connection is lost, or after so many seconds."""
    lane, loop = connection_of(request.scope).lane, asyncio.get_running_loop()
    task = lane.task = asyncio.current_task(loop)
    timer = seconds and loop.call_later(seconds, lane.interrupt)
    try:
        if not lane.is_lost:
            return await work()
    except asyncio.CancelledError:
        if lane.task or not task or task.uncancel():  # Not by `interrupt` alone: a shutdown.
            raise
    finally:
        lane.task = None
        if timer:
            timer.cancel()
    metrics.dropped.inc()
    if lane.is_lost:
        raise ClientDisconnect
    raise DeadlineExceeded(
        f"The request took too long, and was stopped after its timeout of {seconds:g} s. Ask for "
        "less at once, or give a longer timeout."
    )

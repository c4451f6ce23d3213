"""Reading a request's body, JSON or frame, into its model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import numpy as np
from fastapi import Request
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from graphtap.protocol import frames
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.fields import KEYED, PLAIN
from graphtap.protocol.wire import FRAME, JSON
from graphtap_server.http.access import headers_of
from graphtap_server.http.connection import connection_of
from graphtap_server.settings import Settings

Body = TypeVar("Body")


class _JsonReader:
    def __init__(self, limit: int) -> None:
        self._limit, self._text = limit, bytearray()

    def feed(self, chunk: bytes) -> None:
        self._text += chunk
        if len(self._text) > self._limit:
            raise frames.body_too_large(self._limit, "max_json_bytes")

    def finish(self) -> Any:
        try:
            return from_json(self._text.decode().removeprefix("\ufeff"))
        except ValueError as error:
            raise InvalidRequest(f"The body is not valid JSON: {error}.") from None


def media_type(request: Request) -> str:
    given = headers_of(request).get(b"content-type", b"")
    return given.partition(b";")[0].decode("latin-1").strip().lower()


def expected_size(request: Request, limit: int) -> int:
    """A body of unknown length may be as large as the limit."""
    return min(int(headers_of(request).get(b"content-length", limit)), limit)


async def chunks(request: Request, settings: Settings) -> AsyncIterator[bytes]:
    """The body's pieces. A sender that stalls would otherwise keep its place in the queue."""
    message: Any = {"more_body": True}
    while message.get("more_body"):
        try:
            async with asyncio.timeout(settings.stall_seconds):
                message = await request.receive()
        except TimeoutError:
            raise InvalidRequest("The body stopped arriving (the setting stall_seconds).") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        yield message.get("body", b"")


async def receive(
    request: Request, settings: Settings, frame_limit: str, allocate: Callable[..., Any] = np.empty
) -> Callable[[], Any]:
    """Take in the body. Parsing JSON is slow, so that is left for a worker thread to call."""
    kind = media_type(request)
    if kind not in (JSON, FRAME):
        raise InvalidRequest(
            f"Content-Type must be {JSON} or {FRAME}, got {kind!r}. With curl, use --json."
        )
    setting = frame_limit if kind == FRAME else "max_json_bytes"
    limit, declared = getattr(settings, setting), headers_of(request).get(b"content-length")
    length = None if declared is None else int(declared)
    if length and length > limit:
        raise frames.body_too_large(limit, setting)
    reader = (
        frames.Reader(limit, setting, length, allocate) if kind == FRAME else _JsonReader(limit)
    )
    if (whole := connection_of(request.scope).whole_body()) is not None:
        reader.feed(whole)
    else:
        async for chunk in chunks(request, settings):
            reader.feed(chunk)
    return reader.finish


async def small(request: Request, settings: Settings, model: TypeAdapter[Body]) -> Body:
    """A body that has no arrays."""
    message = await receive(request, settings, "max_json_bytes")
    return await asyncio.to_thread(lambda: validate(model, message()))


def validate(model: TypeAdapter[Body], message: Any) -> Body:
    try:
        return model.validate_python(message)
    except ValidationError as error:
        faults = []
        for fault in error.errors(include_input=False)[:5]:
            place = ".".join(str(key)[:80] for key in fault["loc"] if key not in (PLAIN, KEYED))
            unknown = fault["type"] == "extra_forbidden"
            reason = "there is no such option" if unknown else fault["msg"]
            faults.append(f"{place or 'body'}: {reason.removeprefix('Value error, ')}")
        raise InvalidRequest("; ".join(faults) + ".") from None

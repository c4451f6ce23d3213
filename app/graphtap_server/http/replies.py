"""Writing an operation's result as JSON, as a frame on the socket, or into shared memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from graphtap.protocol.errors import TooLarge
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.streamed import PIECE_BYTES
from graphtap.protocol.wire import FRAME, JSON, LARGE_REPLY, LEASE
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.memory import reserve
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_server.execution.service import Service
from graphtap_server.execution.workers import Outgrown
from graphtap_server.http import json_text, parting
from graphtap_server.http.connection import connection_of

MAX_COPIED = 128 << 10  # To copy a body behind its head costs less than a second write.
MAX_QUICK_JSON = 256 << 10  # Bytes of arrays. More floats than that take milliseconds to write.


class BufferResponse(Response):
    """Sends views of a buffer. With the length declared, uvicorn does not copy them."""

    background = None

    def __init__(self, content: bytes | memoryview, media_type: str, leased: int = 0) -> None:
        self._content, self.size = memoryview(content), leased or len(content)
        self.raw_headers = [
            (b"content-length", b"%d" % len(content)),
            (b"content-type", media_type.encode()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, is_small = scope["state"], len(self._content) <= MAX_COPIED
        if is_small and connection_of(scope).send_whole(
            self.raw_headers + state["added_headers"], self._content
        ):
            state["status"] = 200
            return
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        with self._content as content:  # An exception's traceback must not keep the buffer.
            # In pieces, so that a slow reader's progress can be told from a stall.
            for begin in range(0, len(content), PIECE_BYTES):
                end = begin + PIECE_BYTES
                more = {"body": content[begin:end], "more_body": end < len(content)}
                await send({"type": "http.response.body", **more})
                del more


class _Arrays:
    """A copy of a message's dicts and lists, and where in them its arrays are."""

    def __init__(self, message: Message) -> None:
        self._places: list[tuple[Any, Any, Any]] = []
        self.bytes = self.edges = self.empty_lists = 0
        self.message: Message = self._copy(message)

    def _copy(self, given: Any) -> Any:
        copy = given.copy()
        for key, item in given.items() if isinstance(given, dict) else enumerate(given):
            if isinstance(item, np.ndarray | Pending):
                self._note(copy, key, item)
            elif isinstance(item, dict | list):
                copy[key] = self._copy(item)
            elif isinstance(item, np.generic | float):
                self._note(copy, key, np.asarray(item))
        return copy

    def _note(self, holder: Any, key: Any, array: HostArray | Pending) -> None:
        self._places.append((holder, key, array))
        self.bytes += (items := math.prod(array.shape)) * array.dtype.itemsize
        if key == "edge_index":
            self.edges += items // 2
        if not items and array.shape[0]:  # An empty array's other axes still become lists.
            self.empty_lists += math.prod(n or 1 for n in array.shape)

    def computed(self, device: Device, convert: Callable[[HostArray], Any]) -> Message:
        """The message, with each array on the host and converted."""
        arrays = []
        for *_, array in self._places:
            if isinstance(array, Pending):
                device.deliver(array, array := np.empty(array.shape, array.dtype))
            arrays.append(array)
        device.finish()
        for (holder, key, _), array in zip(self._places, arrays, strict=True):
            holder[key] = convert(array)
        return self.message


def _for_text(service: Service, device: Device, arrays: _Arrays, replies: int = 1) -> Message:
    """Ready for `json_text.dumps`."""
    limit = service.settings.max_json_bytes
    if (size := arrays.bytes + 8 * arrays.empty_lists) > limit:
        raise TooLarge(
            f"The reply holds {arrays.bytes:,} bytes of arrays, past the limit of {limit:,} "
            f"for JSON (the setting max_json_bytes). Ask for a frame: Accept: {FRAME}."
        )
    if size > min(MAX_QUICK_JSON * replies, LARGE_REPLY):
        stopping.may_take_long()
    return arrays.computed(device, json_text.writable)


def _count(service: Service, who: str, transport: str, size: int, edges: int) -> None:
    service.metrics.bytes(who, transport).inc(size)
    if edges:
        service.metrics.edges(who).inc(edges)


def _write(device: Device, layout: Layout, frame: HostArray) -> HostArray:
    frame.data[: len(layout.header)] = layout.header
    for entry, array in layout.arrays:
        if isinstance(array, Pending):
            device.deliver(array, entry.view(frame))
        else:
            entry.view(frame)[...] = array
    device.finish()
    return frame


def respond(
    service: Service,
    device: Device,
    result: Message,
    accept: str,
    for_json: Callable[[Message], Any],
    who: str,
) -> BufferResponse:
    if FRAME not in accept:
        arrays = _Arrays(result)
        text = json_text.dumps(for_json(_for_text(service, device, arrays)))
        _count(service, who, "json", len(text), arrays.edges)
        return BufferResponse(text, JSON)
    layout = Layout(result)
    loan = None if layout.size < LARGE_REPLY else service.pool.borrow(layout.size)
    frame = _write(device, layout, loan.frame if loan else np.empty(layout.size, np.uint8))
    lease = loan and LEASE in accept and service.pool.lease(loan)
    pairs = (e.shape for e, _ in layout.arrays if e.name.rpartition("/")[2] == "edge_index")
    edges = sum(map(math.prod, pairs)) // 2
    _count(service, who, "shared_memory" if lease else "socket", layout.size, edges)
    if lease:
        return BufferResponse(to_json(lease._asdict()), LEASE, leased=layout.size)
    return BufferResponse(frame.data, FRAME)


def respond_to_each(
    service: Service,
    device: Device,
    result: Message,
    accept: str,
    for_json: Callable[[Message], list[Message]],
    who: str,
) -> list[BufferResponse]:
    """For each of the result's batches, the bytes that `respond` would give for it alone."""
    arrays, count = _Arrays(result), len(result["num_seeds"])
    if is_json := FRAME not in accept:
        contents = list(map(json_text.dumps, for_json(_for_text(service, device, arrays, count))))
    else:
        if arrays.bytes >= LARGE_REPLY * count:
            raise Outgrown
        reserve(arrays.bytes)
        contents = parting.frames_in(arrays.computed(device, np.ascontiguousarray))
        if max(map(len, contents)) >= LARGE_REPLY:  # It belongs in the pool.
            raise Outgrown
    _count(service, who, "json" if is_json else "socket", sum(map(len, contents)), arrays.edges)
    return [BufferResponse(each, JSON if is_json else FRAME) for each in contents]

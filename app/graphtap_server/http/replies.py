"""Writing an operation's result as JSON, as a frame on the socket, or into shared memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from graphtap.protocol import frames
from graphtap.protocol.arrays import to_lists
from graphtap.protocol.errors import TooLarge
from graphtap.protocol.frames import Layout, Message
from graphtap.protocol.wire import FRAME, JSON, LARGE_REPLY, LEASE
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_server.execution.service import Service


class BufferResponse(Response):
    """Sends views of a buffer. With the length declared, uvicorn does not copy them."""

    def __init__(self, content: memoryview, media_type: str) -> None:
        super().__init__(None, headers={"content-length": str(len(content))}, media_type=media_type)
        self._content = content

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        with self._content as content:  # An exception's traceback must not keep the buffer.
            # In pieces, so that a slow reader's progress can be told from a stall.
            for begin in range(0, len(content), frames.PIECE_BYTES):
                end = begin + frames.PIECE_BYTES
                more = {"body": content[begin:end], "more_body": end < len(content)}
                await send({"type": "http.response.body", **more})
                del more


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
) -> Response:
    layout, sent = Layout(result), partial(service.metrics.bytes, who)
    for entry, _ in layout.arrays:
        if entry.name.rpartition("/")[2] == "edge_index":
            service.metrics.edges(who).inc(math.prod(entry.shape) // 2)
    if FRAME not in accept:
        limit = service.settings.max_json_bytes
        # An empty array's other axes still become lists.
        lists = sum(
            math.prod(n or 1 for n in e.shape)
            for e, _ in layout.arrays
            if 0 in e.shape[1:] and e.shape[0]
        )
        if layout.size + 8 * lists > limit:
            raise TooLarge(
                f"The reply holds {layout.size:,} bytes of arrays, past the limit of {limit:,} "
                f"for JSON (the setting max_json_bytes). Ask for a frame: Accept: {FRAME}."
            )
        message = frames.decode(_write(device, layout, np.empty(layout.size, np.uint8)))
        text = to_json(for_json(message), fallback=to_lists, inf_nan_mode="strings")
        sent("json").inc(len(text))
        return BufferResponse(memoryview(text), JSON)
    if layout.size < LARGE_REPLY:
        frame = _write(device, layout, np.empty(layout.size, np.uint8))
        sent("socket").inc(layout.size)
        return BufferResponse(frame.data, FRAME)
    loan = service.pool.borrow(layout.size)
    _write(device, layout, loan.frame)
    if LEASE in accept and (lease := service.pool.lease(loan)):
        sent("shared_memory").inc(layout.size)
        return Response(to_json(lease._asdict()), media_type=LEASE)
    sent("socket").inc(layout.size)
    return BufferResponse(loan.frame.data, FRAME)

"""One process's link to one server: messages out, messages or exceptions back."""

import base64
import contextlib
import itertools
import json
import logging
import secrets
import sys
import threading
import time
import weakref
from collections import Counter
from contextvars import ContextVar
from typing import Literal

import httpx

from graphtap.protocol import frames, wire
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Deadline, Reply
from graphtap.protocol.errors import DeadlineExceeded, GraphtapError, InvalidRequest, Unavailable
from graphtap.protocol.frames import Layout
from graphtap.protocol.wire import FRAME, JSON, LARGE_REPLY, LEASE, Lease
from graphtap.transport import failures
from graphtap.transport.buffers import PrivateBuffers, SharedBuffers
from graphtap.transport.http import Request, Response, Transport
from graphtap.transport.network import BLOCKING, Network, Turns, finish

log = logging.getLogger("graphtap")

DEADLINE = ContextVar[Deadline | None]("deadline", default=None)  # Of the call that is being run.
CALL_HEADER, ADVICE_HEADER = wire.CALL_HEADER.encode(), wire.ADVICE_HEADER.encode()
LEASE_OR_FRAME = f"{LEASE}, {FRAME}"
CLEANUP_SECONDS = 1.0
RETRY_SHARING_SECONDS = 60.0
GRACE_SECONDS, MIN_PATIENCE_SECONDS = 1.0, 5.0
# A change is waited for as long as the server answers probes. Only some may be sent twice.
Kind = Literal["question", "operation", "change", "repeatable change", "probe"]


class Connection:
    def __init__(
        self,
        network: Network,
        url: str,
        token: str | None,
        timeout: float | None,
        shared_memory: bool,
        buffers: PrivateBuffers,
    ) -> None:
        self.replies: Counter[str] = Counter()
        self.url, self._network, self._timeout = url, network, timeout
        parsed = httpx.URL(url)
        self._host, self._prefix = parsed.host, parsed.raw_path.decode().rstrip("/")
        self._headers = _fixed_headers(parsed, token)
        self._name, self._calls = secrets.token_hex(6), itertools.count()
        self._shared, self._private = SharedBuffers(), buffers
        self._share_after = 0.0 if shared_memory else float("inf")
        # Until a large reply shows otherwise, a server is as near as its name suggests.
        self.is_by_socket = not (shared_memory and sys.platform == "linux" and self._is_nearby)
        self._transport = Transport(parsed, self._private.allocate)
        self._closed = threading.Event()
        self._has_cleaner = threading.Lock()

    @property
    def _is_nearby(self) -> bool:
        return self._host in ("127.0.0.1", "localhost", "::1")

    async def send(
        self,
        method: str,
        path: str,
        body: Layout | None = None,
        accept: str = JSON,
        kind: Kind = "question",
        network: Network | None = None,
    ) -> Response:
        network, deadline = network or self._network, DEADLINE.get()
        # A probe is sent by a request that has its turn already.
        if turns := None if kind == "probe" else self._transport.turns(network):
            await _take_turn(turns, deadline)
        try:
            call = f"{self._name}{next(self._calls):x}"
            head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
            head += f"accept: {accept}\r\n{wire.CALL_HEADER}: {call}\r\n"
            request = self._request(head, body, kind, deadline)
            try:
                response = await self._transport.send(network, request)
            except OSError as error:
                if deadline and isinstance(error, TimeoutError) and deadline.has_passed:
                    doubt = " The change may still be made." * kind.endswith("change")
                    late = failures.Silent if kind == "question" else failures.Late
                    raise late(f"{deadline} {self.url} had not answered.{doubt}") from None
                raise failures.without_reply(self.url, error, request.silence) from error
        finally:
            if turns:
                turns.give_back()
        if (echo := response.headers.get(CALL_HEADER)) and echo != call.encode():
            self._transport.drop_idle()
            raise Unavailable(f"A proxy at {self.url} gave the reply to another request.")
        if response.status >= 300:
            raise failures.error_in(self.url, response)
        if response.status != 204 and response.media_type not in accept.split(", "):
            raise failures.from_another(self.url, response)
        return response

    def _request(
        self, head: str, body: Layout | None, kind: Kind, deadline: Deadline | None
    ) -> Request:
        if self._closed.is_set():
            raise GraphtapError("This client is closed.")
        if (seconds := deadline.left if deadline else self._timeout) is not None:
            if seconds <= 0:
                raise DeadlineExceeded(f"{deadline} No time was left to ask {self.url}.")
            head += f"{wire.TIMEOUT_HEADER}: {seconds:.6g}\r\n"
        if body is not None:
            head += f"content-type: {FRAME}\r\ncontent-length: {body.size}\r\n"
            head += f"{wire.BULK_HEADER}: 1\r\n" * body.is_bulk
        elif not head.startswith("GET"):
            head += "content-length: 0\r\n"
        if self._shared.released and (released := self._shared.take_released()):
            head += f"{wire.RELEASE_HEADER}: {','.join(released)}\r\n"
        start, pieces = f"{head}\r\n".encode(), body
        if body is not None and body.size < LARGE_REPLY:
            start, pieces = b"".join([start, *body.small_pieces()]), None
        silence, is_at_work = self._timeout, None
        if silence and kind == "operation":  # The server's word of its deadline comes first.
            silence = None if deadline else silence + GRACE_SECONDS
        elif silence and kind != "question":
            silence = max(silence, MIN_PATIENCE_SECONDS)
            is_at_work = None if kind == "probe" else self._is_alive
        return Request(
            start, pieces, kind != "change", silence, is_at_work, deadline and deadline.at
        )

    async def _is_alive(self) -> bool:
        try:
            return bool(await self.send("GET", "/healthz", kind="probe"))
        except GraphtapError:
            return False

    async def call(self, path: str, body: Layout) -> Reply:
        frame = None
        may_share = time.monotonic() >= self._share_after
        accept = LEASE_OR_FRAME if may_share and self._shared.has_room() else FRAME
        response = await self.send("POST", path, body, accept, "operation")
        if response.media_type == LEASE:
            frame = self._open(Lease(**json.loads(response.content)))
            self.is_by_socket = frame is None
            if frame is None:
                response = await self.send("POST", path, body, FRAME, "operation")

        route = "socket" if frame is None else "shared_memory"
        if frame is None:
            frame = response.frame
        self.replies[route] += 1
        if len(frame) >= LARGE_REPLY:
            self._start_cleanup()
            if route == "socket" and self._share_after != float("inf"):
                self.replies["fallback"] += 1
                if may_share and self.replies["fallback"] == 1:
                    log.info("Large replies from %s are coming through the socket.", self.url)
        advice = int(response.headers.get(ADVICE_HEADER, LARGE_REPLY))
        try:
            return Reply(frames.decode(frame), len(frame), advice)
        except InvalidRequest as error:
            raise Unavailable(f"The reply from {self.url} is damaged. {error}") from None

    def _open(self, lease: Lease) -> AnyArray | None:
        try:
            return self._shared.open(lease)
        except OSError as error:
            level = logging.WARNING if self._is_nearby and not self._share_after else logging.INFO
            log.log(level, "Using the slower socket: shared memory cannot be opened (%s).", error)
            self._share_after = time.monotonic() + RETRY_SHARING_SECONDS
            return None

    def _start_cleanup(self) -> None:
        """An idle client must still hand buffers back and unmap those that the server dropped."""
        if self._has_cleaner.acquire(blocking=False):
            arguments = weakref.ref(self), self._closed
            threading.Thread(
                None, _clean_up_forever, "graphtap-cleanup", arguments, daemon=True
            ).start()

    async def clean_up(self, network: Network) -> None:
        self._private.drop_stale()
        self._shared.unmap_abandoned()
        if self._shared.released:
            with contextlib.suppress(GraphtapError):
                await self.send("POST", "/v1/release", network=network)

    async def close(self) -> None:
        try:
            if not self._closed.is_set():
                await self.clean_up(self._network)
        finally:
            self._closed.set()
            self._shared.unmap_all()
            self._private.drop_all()
            self._transport.close()


def _clean_up_forever(connection: weakref.ref[Connection], closed: threading.Event) -> None:
    while not closed.wait(CLEANUP_SECONDS) and (live := connection()):
        finish(live.clean_up(BLOCKING))
        del live


def _fixed_headers(url: httpx.URL, token: str | None) -> str:
    lines = f"host: {url.netloc.decode()}\r\naccept-encoding: identity\r\n"
    if url.userinfo:  # For a proxy that asks for a password.
        pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        return f"{lines}authorization: Basic {pair}\r\n"
    return f"{lines}authorization: Bearer {token}\r\n" if token else lines


async def _take_turn(turns: Turns, deadline: Deadline | None) -> None:
    try:
        await turns.take(deadline and deadline.left)
    except TimeoutError:
        raise DeadlineExceeded(f"{deadline} It was waiting behind this client's others.") from None

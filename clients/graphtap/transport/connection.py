"""One process's link to one server: messages out, messages or exceptions back."""

import contextlib
import itertools
import logging
import secrets
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, cast

import httpx

from graphtap.protocol import frames, wire
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Reply
from graphtap.protocol.errors import GraphtapError, InvalidRequest, Unavailable
from graphtap.protocol.frames import Layout
from graphtap.protocol.wire import FRAME, JSON, LARGE_REPLY, LEASE, Lease
from graphtap.transport import failures
from graphtap.transport.buffers import PrivateBuffers, SharedBuffers
from graphtap.transport.http import CookielessClient, Handling, Transport

log = logging.getLogger("graphtap")

CLEANUP_SECONDS = 1.0
RETRY_SHARING_SECONDS = 60.0
GRACE_SECONDS, MIN_PATIENCE_SECONDS = 1.0, 5.0
# A change is waited for as long as the server answers probes. Only some may be sent twice.
Kind = Literal["question", "operation", "change", "repeatable change", "probe"]


class Connection:
    def __init__(
        self, url: str, token: str | None, timeout: float | None, shared_memory: bool
    ) -> None:
        self.replies: Counter[str] = Counter()
        self.url, self._timeout, self._headers = url, timeout, {"accept-encoding": "identity"}
        self._headers |= {"authorization": f"Bearer {token}"} if token else {}
        self._headers |= {wire.TIMEOUT_HEADER: str(float(timeout))} if timeout else {}
        self._name, self._calls = secrets.token_hex(6), itertools.count()
        self._shared, self._private = SharedBuffers(), PrivateBuffers()
        self._share_after = 0.0 if shared_memory else float("inf")
        self._transport = Transport(httpx.URL(url), self._private.allocate)
        self._http = CookielessClient(transport=self._transport, trust_env=False)
        self._closed = threading.Event()
        self._has_cleaner = threading.Lock()

    def send(
        self,
        method: str,
        path: str,
        body: Layout | None = None,
        accept: str = JSON,
        kind: Kind = "question",
    ) -> httpx.Response:
        if self._closed.is_set():
            raise GraphtapError("This client is closed.")
        call = f"{self._name}{next(self._calls):x}"
        headers = {"accept": accept, wire.CALL_HEADER: call, **self._headers}
        content: bytes | Iterable[bytes] | None = None
        if body is not None:
            headers |= {"content-type": FRAME, "content-length": str(body.size)}
            content = b"".join(body) if body.size < LARGE_REPLY else cast(Iterable[bytes], body)
        if body is not None and body.is_bulk:
            headers[wire.BULK_HEADER] = "1"
        if released := self._shared.take_released():
            headers[wire.RELEASE_HEADER] = ",".join(released)
        handling, url = self._handling(kind), _parse(self.url + path)
        request = httpx.Request(
            method, url, headers=headers, content=content, extensions={"handling": handling}
        )
        try:
            response = self._http.send(request)
        except httpx.TransportError as error:
            raise failures.without_reply(self.url, error, handling.silence) from error
        if response.headers.get(wire.CALL_HEADER, call) != call:
            self._transport.close()
            raise Unavailable(f"A proxy at {self.url} gave the reply to another request.")
        if response.status_code >= 300:
            raise failures.error_in(self.url, response)
        if response.status_code != 204 and response.extensions["media_type"] not in accept.split(
            ", "
        ):
            raise failures.from_another(self.url, response)
        return response

    def _handling(self, kind: Kind) -> Handling:
        if not (timeout := self._timeout) or kind == "question":
            return Handling(timeout, None, kind != "change")
        if kind == "operation":  # So that the server's word of its deadline comes first.
            return Handling(timeout + GRACE_SECONDS, None, True)
        is_at_work = None if kind == "probe" else self._is_alive
        return Handling(max(timeout, MIN_PATIENCE_SECONDS), is_at_work, kind != "change")

    def _is_alive(self) -> bool:
        try:
            return bool(self.send("GET", "/healthz", kind="probe"))
        except GraphtapError:
            return False

    def call(self, path: str, body: Layout) -> Reply:
        frame = None
        may_share = time.monotonic() >= self._share_after
        if may_share and self._shared.has_room():
            response = self.send("POST", path, body, f"{LEASE}, {FRAME}", "operation")
            if response.extensions["media_type"] == LEASE:
                frame = self._open(Lease(**response.json()))
                if frame is None:
                    response = self.send("POST", path, body, FRAME, "operation")
        else:
            response = self.send("POST", path, body, FRAME, "operation")

        route = "socket" if frame is None else "shared_memory"
        if frame is None:
            frame = response.extensions.pop("frame")
        self.replies[route] += 1
        if len(frame) >= LARGE_REPLY:
            self._start_cleanup()
            if route == "socket" and self._share_after != float("inf"):
                self.replies["fallback"] += 1
                if may_share and self.replies["fallback"] == 1:
                    log.info("Large replies from %s are coming through the socket.", self.url)
        advice = int(response.headers.get(wire.ADVICE_HEADER, LARGE_REPLY))
        try:
            return Reply(frames.decode(frame), len(frame), advice)
        except InvalidRequest as error:
            raise Unavailable(f"The reply from {self.url} is damaged. {error}") from None

    def _open(self, lease: Lease) -> AnyArray | None:
        try:
            return self._shared.open(lease)
        except OSError as error:
            nearby = _parse(self.url).host in ("127.0.0.1", "localhost", "::1")
            level = logging.WARNING if nearby and not self._share_after else logging.INFO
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

    def clean_up(self) -> None:
        self._private.drop_stale()
        self._shared.unmap_abandoned()
        if self._shared.released:
            with contextlib.suppress(GraphtapError):
                self.send("POST", "/v1/release")

    def close(self) -> None:
        if not self._closed.is_set():
            self.clean_up()
            self._closed.set()
            self._shared.unmap_all()
            self._http.close()


def _clean_up_forever(connection: weakref.ref[Connection], closed: threading.Event) -> None:
    while not closed.wait(CLEANUP_SECONDS) and (live := connection()):
        live.clean_up()
        del live


_parse = lru_cache(256)(httpx.URL)

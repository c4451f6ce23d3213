"""Which operations get in, and which lane they take. Only the event loop calls this."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphtap.protocol.errors import Overloaded
from graphtap_server.settings import Settings

SMALL_BODY = 256 << 10
SHORT_SECONDS = 0.02  # Of CPU time. High enough that a hiccup does not send a client to the back.


class Lane:
    """One connection's record. A request is expected to take as long as the one before it."""

    def __init__(self) -> None:
        self.last_seconds = 0.0

    def is_express(self, body_bytes: int) -> bool:
        return body_bytes <= SMALL_BODY and self.last_seconds < SHORT_SECONDS


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.requests = {True: 0, False: 0}  # By whether they are express.
        self.bytes = 0

    def waiting(self) -> int:
        """Requests that wait or run, in both lanes."""
        return sum(self.requests.values())

    @contextmanager
    def admit(self, body_bytes: int, express: bool) -> Iterator[None]:
        """From before the body is read until the reply is made. Each lane has its own count."""
        most, room = self._settings.max_queued_requests, self._settings.max_queued_bytes
        if self.requests[express] >= most:
            raise Overloaded(
                f"{most} requests are waiting already (the setting max_queued_requests)."
            )
        if not express and self.requests[express] and self.bytes + body_bytes > room:
            raise Overloaded(
                f"Waiting requests would pass {room:,} bytes (the setting max_queued_bytes)."
            )
        self.requests[express] += 1
        self.bytes += body_bytes
        try:
            yield
        finally:
            self.requests[express] -= 1
            self.bytes -= body_bytes

"""From a request that failed, to an error that says who failed it and what to do."""

import json
import ssl
from typing import Any

import httpx

from graphtap.protocol.errors import (
    BY_CODE,
    DeadlineExceeded,
    GraphtapError,
    Overloaded,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from graphtap.transport.http import NoConnection, Response

BY_STATUS: dict[int, tuple[type[GraphtapError], str]] = {
    401: (Unauthorized, "Check what it asks of its callers."),
    403: (Unauthorized, "Check what it asks of its callers."),
    408: (Unavailable, "Check its time-out for requests."),
    413: (TooLarge, "Raise its limit for a body, which in nginx is client_max_body_size."),
    429: (Overloaded, "Check its rate limit."),
    502: (Unavailable, "Check that the server behind it is running."),
    503: (Unavailable, "Check that the server behind it is running."),
    504: (Unavailable, "Check the server, and the time-out, which in nginx is proxy_read_timeout."),
}


class NotSent(Unavailable):
    """No connection was made, so even a change can be tried again."""


class Untrusted(Unavailable):
    """Waiting will not mend a certificate."""


class Late(DeadlineExceeded):
    """The server was still silent at the deadline, so the others should go first for a while."""


class Silent(Late):
    """Late with a mere question, so it counts as away. With other work it may only be slow."""


def without_reply(url: str, error: OSError, silence: float | None) -> Unavailable:
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        return Untrusted(f"{url} is not trusted ({error}). SSL_CERT_FILE names other authorities.")
    if isinstance(error, TimeoutError) and silence:
        return Unavailable(f"The request took too long: {url} was silent for {silence:g} s.")
    kind = NotSent if isinstance(error, NoConnection) else Unavailable
    return kind(f"No reply from {url} ({error}). Is `graphtap serve` running there?")


def error_in(url: str, response: Response) -> GraphtapError:
    try:
        body: Any = json.loads(response.content)
        return BY_CODE[body["code"]](body["message"])
    except (KeyError, TypeError, ValueError):
        return from_another(url, response)


def from_another(url: str, response: Response) -> GraphtapError:
    status, moved = response.status, response.headers.get(b"location", b"").decode("latin-1")
    hint = f"It points to {moved[:200]!r}." if moved else "Check that the URL leads to graphtap."
    kind, hint = BY_STATUS.get(status, (GraphtapError, hint))
    said = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
    return kind(f"A proxy or another server at {url} answered {said}. {hint}")

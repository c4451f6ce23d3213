"""Media types, headers and defaults of the HTTP API."""

from typing import NamedTuple

DEFAULT_PORT = 8470

JSON = "application/json"
FRAME = "application/vnd.graphtap.frame"
LEASE = "application/vnd.graphtap.lease+json"
VERSION_HEADER = "graphtap-version"  # On a reply about a graph: the version that answered.
RELEASE_HEADER = "graphtap-release"
BULK_HEADER = "graphtap-bulk"  # Keeps a prefetch out of the lane for short requests.
TIMEOUT_HEADER = "graphtap-timeout"  # The seconds after which an operation is to be stopped.
CALL_HEADER = "graphtap-call"  # Comes back on the reply, which shows that it is this request's.

ADVICE_HEADER = "graphtap-advice"  # On a bulk reply: how many bytes the next should aim for.
LARGE_REPLY = 1 << 20  # Smaller replies are not worth a pooled or shared buffer.


class Lease(NamedTuple):
    """A reply in shared memory. It is the client's alone until it releases `id`."""

    id: str
    pid: int
    fd: int
    buffer: str  # The memfd's random name, which proves that the right file was opened.
    size: int

"""An SDK call as a value: a generator that yields requests, is sent replies and returns a result.

A request's error is thrown into it. It does no I/O, so a sync or an async shell can drive it.
"""

import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from numbers import Real
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Layout, Message

T = TypeVar("T")

MAX_TIMEOUT = 1e6  # Seconds. Any more count as no limit, since sockets cannot wait that long.
EARLY_TIMER_SECONDS = 0.02  # A timer may fire a tick of the system's clock too soon.


class Operation(NamedTuple):
    """To any one server, as often as it takes, since it changes nothing. Gets a `Reply`."""

    path: str
    message: Message
    is_bulk: bool = False  # A loader's, and so in no hurry. So is any that has a `batch_size`.


class Describe(NamedTuple):
    """Gets the `GraphInfo` on which the servers agree."""

    path: str


class IsEverywhere(NamedTuple):
    """Gets whether each server that can be reached has the graph, as one is known to."""

    path: str


class Broadcast(NamedTuple):
    """Gets the reply's body from each server that can be reached and has the graph."""

    method: str
    path: str
    body: Layout | None = None
    must_reach_all: bool = False
    is_repeatable: bool = False  # As every GET is.


class Change(NamedTuple):
    """To every server that lacks it. Gets the `GraphInfo` of the new version."""

    method: str
    path: str
    body: Layout
    graph_path: str
    builds_on_version: bool  # Then the servers must first agree on the current one.


class Commit(NamedTuple):
    """To any one server, as often as it takes, since it has a `change_id`. Gets a `GraphInfo`."""

    path: str
    message: Message


class LocalWork(NamedTuple):
    """Gets the result of work that is too slow for an event loop, such as reading files."""

    work: Callable[[], Any]


class Deadline(NamedTuple):
    at: float  # By `time.monotonic`.
    timeout: float

    @property
    def left(self) -> float:
        return self.at - time.monotonic()

    @property
    def has_passed(self) -> bool:
        return self.left < EARLY_TIMER_SECONDS

    def __str__(self) -> str:
        return f"The call took too long for its timeout of {self.timeout:g} s."


class Limited(NamedTuple):
    """Another request, which raises `DeadlineExceeded` unless it is answered in time."""

    request: "Request"
    deadline: Deadline


class Reply(NamedTuple):
    message: Message
    size: int
    advice: int  # The size that the server would like replies to have.


Request: TypeAlias = (
    Operation | Describe | IsEverywhere | Broadcast | Change | Commit | LocalWork | Limited
)
Call: TypeAlias = Generator[Request, Any, T]


class Shell(Protocol):
    """What runs calls: a client."""

    urls: list[str]
    seen: dict[str, str]  # The latest version of each graph that it has come across.

    @property
    def servers(self) -> Any:
        """This process's connections, with its row cache."""

    def _run(self, call: Call[Any]) -> Any:
        """The call's result, or for an async client a coroutine that gives it."""

    def _blocking(self) -> AbstractContextManager["Shell"]:
        """A client for `LocalWork` that makes calls of its own."""


def send(operation: Operation) -> Call[Reply]:
    reply: Reply = yield operation
    return reply


def results(call: Call[Reply], *names: str) -> Call[Any]:
    """The reply's fields of these names, or with none its `values` alone."""
    message = (yield from call).message
    return tuple(message[name] for name in names) if names else message["values"]


def entered(stack: ExitStack, make: Callable[[], AbstractContextManager[T]]) -> Call[T]:
    """`stack.enter_context(make())`, as `LocalWork`."""
    own, ended = ExitStack(), Future[None]()

    def enter() -> T:
        try:
            return own.enter_context(make())
        finally:
            ended.set_result(None)

    try:
        value: T = yield LocalWork(enter)
    except BaseException:  # The thread of a cancelled call runs on, past the end of `stack`.
        ended.add_done_callback(lambda _: own.close())
        raise
    stack.enter_context(own)
    return value


def within(seconds: float | None, call: Call[T]) -> Call[T]:
    """The call, with one deadline for all its requests."""
    if seconds is None:
        return (yield from call)
    seconds = checked_timeout(seconds) or MAX_TIMEOUT
    deadline = Deadline(time.monotonic() + seconds, seconds)
    try:
        request = next(call)
        while True:
            try:
                answer = yield Limited(request, deadline)
            except BaseException as error:
                request = call.throw(error)
            else:
                request = call.send(answer)
    except StopIteration as done:
        return cast(T, done.value)


def checked_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
        raise InvalidRequest(
            f"timeout must be above 0 seconds, or None for no limit; got {seconds!r}."
        )
    return None if seconds is None or seconds > MAX_TIMEOUT else float(seconds)

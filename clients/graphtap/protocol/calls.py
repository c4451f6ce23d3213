"""An SDK call as a value: a generator that yields requests, is sent replies and returns a result.

A request's error is thrown into it. It does no I/O, so a sync or an async shell can drive it.
"""

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar, get_args

from graphtap.protocol.frames import Layout, Message

P = ParamSpec("P")
T = TypeVar("T")


class Operation(NamedTuple):
    """To any one server, as often as it takes, since it changes nothing. Gets a `Reply`."""

    path: str
    message: Message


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


class Reply(NamedTuple):
    message: Message
    size: int
    advice: int  # The size that the server would like replies to have.


Request: TypeAlias = Operation | Describe | IsEverywhere | Broadcast | Change | Commit
Call: TypeAlias = Generator[Request, Any, T]


class Shell(Protocol):
    """What runs calls: a client."""

    urls: list[str]
    seen: dict[str, str]  # The latest version of each graph that it has come across.

    def _run(self, call: Call[T]) -> T: ...


def send(operation: Operation) -> Call[Reply]:
    reply: Reply = yield operation
    return reply


def results(call: Call[Reply], *names: str) -> Call[Any]:
    """The reply's fields of these names, or with none its `values` alone."""
    message = (yield from call).message
    return tuple(message[name] for name in names) if names else message["values"]


def blocking(method: Callable[P, Call[T]]) -> Callable[P, T]:
    """Make a method give its call's result, by way of its owner's `_run`."""

    @wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        return args[0]._run(method(*args, **kwargs))

    signature = inspect.signature(method)
    result = get_args(signature.return_annotation)[-1]
    run.__annotations__ = method.__annotations__ | {"return": result}
    vars(run)["__signature__"] = signature.replace(return_annotation=result)
    return run


def call_of(method: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Call[T]:
    """The call that a bound `blocking` method would run, with nothing sent yet."""
    call: Call[T] = method.__wrapped__(method.__self__, *args, **kwargs)  # type: ignore[attr-defined]
    return call

"""From a method that gives a `Call` to one that runs it: at once, or when it is awaited.

A method is written once, in a base of the sync and the async class. At run time its owner's `_run`
makes the difference. For a type checker, the descriptors here do.
"""

import inspect
import sys
import warnings
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    get_args,
    overload,
)

from graphtap.protocol.calls import Call, T, within

P = ParamSpec("P")
Result = TypeVar("Result", covariant=True)
Later: TypeAlias = Coroutine[Any, Any, T]


class Sync(Protocol):
    _is_async: ClassVar[Literal[False]]


class Async(Protocol):
    _is_async: ClassVar[Literal[True]]


AsyncOwner = TypeVar("AsyncOwner", bound=Async)


class Method(Protocol[P, Result]):
    @overload
    def __get__(self, owner: None, kind: type, /) -> Callable[..., Any]: ...
    @overload
    def __get__(self, owner: Async, kind: type, /) -> Callable[P, Later[Result]]: ...
    @overload
    def __get__(self, owner: object, kind: type, /) -> Callable[P, Result]: ...


class MethodGivingSelf(Protocol[P]):
    @overload
    def __get__(self, owner: None, kind: type, /) -> Callable[..., Any]: ...
    @overload
    def __get__(self, owner: AsyncOwner, kind: type, /) -> Callable[P, Later[AsyncOwner]]: ...
    @overload
    def __get__(self, owner: T, kind: type, /) -> Callable[P, T]: ...


def started(method: Callable[..., Call[T]], args: Any, kwargs: Any) -> Call[T]:
    """Even a bad argument raises only when the call is run, as with any coroutine."""
    return (yield from method(*args, **kwargs))


def like(method: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, with the method's name, text and signature, but with its call's result."""
    signature = inspect.signature(method)
    result = get_args(signature.return_annotation)[-1]
    wraps(method)(run).__annotations__ = method.__annotations__ | {"return": result}
    vars(run)["__signature__"] = signature.replace(return_annotation=result)
    return run


def remote_overloads(method: Callable[..., Call[Any]]) -> Any:
    """`remote`, for a method whose overloads give its types."""

    def run(*args: Any, timeout: float | None = None, **kwargs: Any) -> Any:
        call = started(method, args, kwargs)
        return args[0]._run(call if timeout is None else within(timeout, call))

    return like(method, run)


def remote(method: Callable[Concatenate[Any, P], Call[T]]) -> Method[P, T]:
    """Run the method's call. `timeout` is kept here: a method lists it only for its signature."""
    made: Method[P, T] = remote_overloads(method)
    return made


def remote_giving_self(method: Callable[Concatenate[Any, P], Call[Any]]) -> MethodGivingSelf[P]:
    """`remote`, for a method whose result is of its owner's class."""
    made: MethodGivingSelf[P] = remote_overloads(method)
    return made


def call_of(method: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Call[T]:
    """The call that a bound `remote` method would run, with nothing sent yet."""
    call: Call[T] = method.__wrapped__(method.__self__, *args, **kwargs)  # type: ignore[attr-defined]
    return call


def warn_caller(message: str) -> None:
    """At the user's line, however many generators and coroutines lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("graphtap."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)

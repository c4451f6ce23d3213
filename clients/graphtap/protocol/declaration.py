"""How an option is declared, and what follows: the SDK's conversion and the request's model."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, NamedTuple, get_args

from pydantic import Field, create_model

from graphtap.protocol.arrays import ArrayField
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.fields import Model
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import as_array


class Option(NamedTuple):
    """Annotates a key of a TypedDict. A key without one stays in the client."""

    description: str
    default: Any = None  # `...` if it must be given.
    wire: Any = None  # Its type in a request, if that is not the type that users pass.
    convert: Callable[[Any], Any] | None = None  # To `wire`. An `ArrayField` needs none.

    def field(self) -> Any:
        if isinstance(self.default, list | dict):
            return Field(default_factory=self.default.copy, description=self.description)
        return Field(self.default, description=self.description)


@cache
def options_of(declared: type) -> dict[str, Option]:
    found = {}
    for name, hint in declared.__annotations__.items():
        for option in getattr(hint, "__metadata__", ()):
            found[name] = option._replace(wire=option.wire or get_args(hint)[0])
    return found


def model_of(declared: type) -> Any:
    """A base for request models, with a field for each option."""
    fields: dict[str, Any] = {
        name: (option.wire | None if option.default is None else option.wire, option.field())
        for name, option in options_of(declared).items()
    }
    return create_model(declared.__name__, __base__=Model, **fields)


def check_names(given: Mapping[str, object], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise InvalidRequest(f"{name}: there is no such option. Options: {', '.join(known)}.")


def request_fields(given: Mapping[str, object], declared: type) -> Message:
    """What a user passed, as the fields of a request. None stands for the default."""
    check_names(given, declared.__annotations__)
    fields, options = {n: v for n, v in given.items() if v is not None}, options_of(declared)
    for name in fields.keys() & options.keys():
        if convert := options[name].convert:
            fields[name] = convert(fields[name])
        elif options[name].wire is ArrayField:
            fields[name] = as_array(name, fields[name])
    return fields

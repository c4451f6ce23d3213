"""Requests for one batch each, as one request for all their batches."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from graphtap.protocol import text
from graphtap.protocol.frames import Message
from graphtap.protocol.requests import Sampling
from graphtap.protocol.times import DATES
from graphtap_kernels.runtime.portable import HostArray

_OWN = frozenset({"random_seed", "after"})  # Besides the rows, requests may differ in these.


class Uneven(ValueError):
    """A request's fields differ in length. Joined to another's, that might not show."""


def _form(value: Any) -> Hashable:
    """Arrays are joined only if none would be converted."""
    if isinstance(value, dict):
        return DATES, _form(value[DATES])
    return None if value is None else (value.dtype, value.shape[1:])


def _content(array: HostArray) -> Any:
    """Of an option that came in a frame."""
    return array.dtype.name, array.shape, array.tobytes().hex()


def _joined(name: str, values: list[Any]) -> tuple[Any, list[int]]:
    """Also how many rows each has."""
    if isinstance(values[0], dict):
        seconds, counts = _joined(name, [each[DATES] for each in values])
        return {DATES: seconds}, counts
    if name == "keys" and values[0].dtype == np.uint8:
        lists = [from_json(each.tobytes()) for each in values]
        return text.pack([key for own in lists for key in own])["json"], list(map(len, lists))
    return np.concatenate(values), list(map(len, values))


class Joining(NamedTuple):
    rows: tuple[str, ...]  # The fields that have a row for each seed.

    def kind_of(self, message: Message, body: Sampling) -> Hashable | None:
        """Equal for the requests that can be joined. None for one that stays alone."""
        if body.batch_size or body.describes_view or isinstance(body.random_seed, list):
            return None
        options, forms = {}, []
        for name, value in message.items():
            if name in self.rows:
                forms.append((name, _form(getattr(body, name))))
            elif name not in _OWN:
                options[name] = value
        return to_json(options, fallback=_content), body.random_seed is None, *forms

    def join(self, bodies: Sequence[Sampling]) -> tuple[Sampling, HostArray]:
        """Of one kind. Also gives the offsets that cut the rows into the requests."""
        first, fields, lengths = bodies[0], dict[str, Any](), []
        for name in self.rows:
            if getattr(first, name) is not None:
                fields[name], own = _joined(name, [getattr(each, name) for each in bodies])
                lengths.append(own)
        if not lengths or any(own != lengths[0] for own in lengths):
            raise Uneven
        if first.random_seed is not None:
            fields["random_seed"] = [each.random_seed for each in bodies]
        return first.model_copy(update=fields), np.array([0, *accumulate(lengths[0])])

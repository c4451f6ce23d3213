"""Which nodes, edges or members a user means, by ids or a mask, and the values for each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import Ids, Values, as_array, numbers_in, rows_of
from graphtap.protocol.row_labels import are_rising, labels_of, out_of_order

PER_INPUT = "seed_time", "labels", "edge_label_type"  # These have a value for each seed or link.
MAX_LIKELY_REPEATS = 32  # Nobody lists the ids 0 and 1 more often, once for each row.


class Selection(NamedTuple):
    ids: AnyArray
    among: int | None = None  # If the ids were not listed, how many they were chosen from.
    is_live: AnyArray | None = None  # For each that a mask selects, if `ids` leaves some out.
    labels: Any = None  # What listed ids are known by: their series' index, or for all, themselves.

    def check_order(self, options: Mapping[str, object]) -> None:
        """Refuse a series of values whose index shows that they are not in the order of the ids."""
        own = self.labels if self.among is None else self.ids
        for name in PER_INPUT:
            if own is None or (labels := labels_of(options.get(name))) is None:
                continue
            is_same = np.array_equal(labels, own) or np.array_equal(labels, self.ids)
            if not (is_same or (are_rising(labels) and are_rising(own))):
                raise out_of_order(name, labels)

    def align(self, fields: Message) -> Message:
        return fields | {name: self._aligned(fields[name]) for name in PER_INPUT if name in fields}

    def _aligned(self, values: Values) -> Values:
        """A value for each id, from one for all or from one for each that was to choose from."""
        numbers = numbers_in(values)
        if not numbers.ndim:
            return rows_of(rows_of(values, None), np.zeros(self.ids.shape, int))
        if len(numbers) == self.among:
            return rows_of(values, self.ids)
        if self.is_live is not None and len(numbers) == len(self.is_live):
            return rows_of(values, np.flatnonzero(self.is_live))
        return values


def select(name: str, value: Ids, count: int) -> Selection:
    """Ids as given, those that a boolean mask selects, or all `count` for None."""
    if value is None:
        return Selection(ids := np.arange(count), labels=ids)
    ids = as_array(name, value)
    if ids.shape == (count,) and ids.dtype.kind in "iu" and count and ids.max() <= 1:
        if ids.dtype == np.uint8:
            raise InvalidRequest(
                f"{name} is uint8, with a 0 or 1 for each of {count}, so it could be a mask or "
                "ids. Pass booleans for a mask, or wider integers for ids."
            )
        if count > MAX_LIKELY_REPEATS and (ids.min(), ids.max()) == (0, 1):
            raise InvalidRequest(
                f"{name} has a 0 or 1 for each of {count}. Pass a mask as booleans."
            )
    if ids.dtype != bool or not ids.size:
        return Selection(ids, labels=labels_of(value))
    if ids.shape != (count,):
        raise InvalidRequest(f"{name} is a mask of shape {ids.shape}, but it needs ({count},).")
    if (labels := labels_of(value)) is not None and not are_rising(labels):
        raise out_of_order(f"The {name} mask", labels)
    return Selection(np.flatnonzero(ids), count)


def as_ids(name: str, value: Ids, count: int) -> AnyArray:
    return select(name, value, count).ids

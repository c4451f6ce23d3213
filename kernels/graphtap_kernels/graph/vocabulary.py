"""Names for numbered things: a node type's keys, or a column's categories. Kept on the host."""

import json
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


class Vocabulary:
    """`stored` is 64-bit integers, or for text the bytes of a JSON list of strings."""

    def __init__(self, stored: HostArray) -> None:
        self.stored, self.is_text = stored, stored.dtype == np.uint8

    def arrays(self) -> list[HostArray]:
        return [self.stored]

    @cached_property
    def values(self) -> HostArray:
        return np.array(json.loads(self.stored.tobytes()), object) if self.is_text else self.stored

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {name: number for number, name in enumerate(self.values.tolist())}

    @cached_property
    def _order(self) -> HostArray:
        return np.argsort(self.stored)

    def numbers(self, names: Sequence[Any] | HostArray, what: str) -> HostArray:
        """Each name's number. A name that is not among them is refused."""
        if isinstance(names, np.ndarray) and names.dtype == self.stored.dtype and len(self.stored):
            places = np.searchsorted(self.stored, names, sorter=self._order)
            found = self._order[np.minimum(places, len(self.stored) - 1)]
            found[self.stored[found] != names] = -1
        else:
            names = names.tolist() if isinstance(names, np.ndarray) else names
            found = np.array([self._numbers.get(name, -1) for name in names], np.int64)
        if (found < 0).any():
            missing, some = np.array(names, object)[found.argmin()], self.values[:5].tolist()
            raise InvalidInput(f"There is no {what} {missing!r}. They start with {some}.")
        return found

    def check(self, what: str, count: int | None = None) -> None:
        # Not kept: many graphs are never asked for a name.
        values = json.loads(self.stored.tobytes()) if self.is_text else self.stored
        if count not in (None, len(values)):
            raise InvalidInput(f"There are {len(values)} {what}, but {count} nodes.")
        if self.is_text and all(map(operator.lt, values, values[1:])):
            return  # Tables' keys come sorted, which is quicker to see than to hash them.
        if len(set(values) if self.is_text else np.unique(values)) < len(values):
            raise InvalidInput(f"The {what} must be distinct.")

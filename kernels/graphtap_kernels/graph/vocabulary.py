"""Names for numbered things: a node type's keys, or a column's categories. Kept on the host."""

import json
import operator
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Generic, TypeVar, cast

import numpy as np

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

Built = TypeVar("Built")
MAX_QUICK_BYTES = 1 << 16


class _Table(Generic[Built]):
    """A cached property. A large one is built as an index is, and a small one waits for nobody."""

    def __init__(self, build: Callable[["Vocabulary"], Built]) -> None:
        self._build, self._name = build, build.__name__

    def __get__(self, names: "Vocabulary", _: object) -> Built:
        kept, is_quick = vars(names), names._own.nbytes <= MAX_QUICK_BYTES
        lock = kept.setdefault(f"{self._name} lock", threading.Lock())
        with nullcontext() if is_quick else stopping.indexing(lock):
            if self._name not in kept:
                kept[self._name] = self._build(names)
        return cast(Built, kept[self._name])


class Vocabulary:
    """`own` is 64-bit integers, or for text the bytes of a JSON list of strings. They follow the
    names of `earlier`, so that adding some copies few. A name that comes twice has its last number.
    """

    def __init__(self, own: HostArray, earlier: "Vocabulary | None" = None) -> None:
        self._own, self._earlier, self.is_text = own, earlier, own.dtype == np.uint8
        self._first: int = earlier.size if earlier else 0
        self.dtype = own.dtype
        if not self.is_text:
            self._values = own

    @classmethod
    def of(cls, values: HostArray) -> "Vocabulary":
        if values.dtype != object:
            return cls(values)
        text = json.dumps(values.tolist(), ensure_ascii=False, separators=(",", ":"))
        return cls(np.frombuffer(text.encode(), np.uint8))

    def arrays(self) -> list[HostArray]:
        return [*(self._earlier.arrays() if self._earlier else ()), self._own]

    @property
    def stored(self) -> HostArray:
        return Vocabulary.of(self.values)._own if self._earlier else self._own

    @property
    def size(self) -> int:
        return self._first + len(self._values)

    @property
    def values(self) -> HostArray:
        return (
            np.concatenate([self._earlier.values, self._values]) if self._earlier else self._values
        )

    @_Table
    def _values(self) -> HostArray:
        return np.array(json.loads(self._own.tobytes()), object)

    @_Table
    def _numbers(self) -> dict[Any, int]:
        return {name: number for number, name in enumerate(self._values.tolist())}

    @_Table
    def _order(self) -> HostArray:
        return np.argsort(self._own, kind="stable")

    def prepare(self, to_find: bool) -> None:
        """Build now what the first `names` would, and perhaps the first `find`."""
        _ = (self._numbers if self.is_text else self._order) if to_find else self._values
        if self._earlier:
            self._earlier.prepare(to_find)

    def extended(self, added: HostArray) -> "Vocabulary":
        """With more names, in the stored form. Parts of like size are joined, so they stay few."""
        last, earlier = Vocabulary(added), cast(Vocabulary | None, self)
        values = last._values
        while earlier and len(earlier._values) <= 2 * len(values):
            values, earlier = np.concatenate([earlier._values, values]), earlier._earlier
        made = Vocabulary(Vocabulary.of(values)._own, earlier)
        made.find(values[:1])  # So that no reader has to wait for its table.
        return made

    def names(self, numbers: HostArray) -> HostArray:
        if not self._earlier:
            return self._values[numbers]
        found, is_own = np.empty(len(numbers), self._values.dtype), numbers >= self._first
        found[is_own] = self._values[numbers[is_own] - self._first]
        found[~is_own] = self._earlier.names(numbers[~is_own])
        return found

    def find(self, names: HostArray) -> HostArray:
        """Each name's number, or -1."""
        if not self.is_text and names.dtype.kind in "iu" and len(self._own):
            alike = names.astype(self.dtype, copy=False)
            found = self._order[np.searchsorted(self._own, alike, "right", self._order) - 1]
            found[(self._own[found] != alike) | ((alike < 0) != (names < 0))] = -1
        else:
            found = np.array([self._numbers.get(name, -1) for name in names.tolist()], np.int64)
        if self._earlier:
            is_own = found >= 0
            found[is_own] += self._first
            found[~is_own] = self._earlier.find(names[~is_own])
        return found

    def without(self, erased: HostArray) -> "Vocabulary":
        """The names that are flagged give way to null, or to an integer that is no other's."""
        values = self.values.copy()
        if self.is_text:
            values[erased] = None
        else:
            highest = np.iinfo(self.dtype).max - np.arange(len(values) + 1, dtype=self.dtype)
            values[erased] = highest[np.isin(highest, values[~erased]).argmin()]
        return Vocabulary.of(values)

    def check(self, what: str, count: int | None = None) -> None:
        # Not kept: many graphs are never asked for a name.
        values = json.loads(self._own.tobytes()) if self.is_text else self._own
        if count not in (None, len(values)):
            raise InvalidInput(f"There are {len(values)} {what}, but {count} nodes.")
        if self.is_text and all(map(operator.lt, values, values[1:])):
            return  # Tables' keys come sorted, which is quicker to see than to hash them.
        if len(set(values) if self.is_text else np.unique(values)) < len(values):
            raise InvalidInput(f"The {what} must be distinct.")

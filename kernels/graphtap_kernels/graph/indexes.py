"""Indexes. Each is built on first use, and lives as long as what it is derived from."""

import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.memory import charging

Index = TypeVar("Index")
IN_USE_SECONDS = 3600.0

_ITSELF = object()  # A reference to itself would keep an owner's memory until a collection.


class Indexed:
    """A topology, an adjacency or a column. Snapshots that share it share its indexes."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._indexes: dict[Hashable, tuple[Any, list[Any]]] = {}
        self._building: dict[Hashable, threading.Lock] = {}

    def share_indexes(self, other: "Indexed") -> None:
        """For another way to reach the same content."""
        self._indexes, self._building = other._indexes, other._building

    def built(self, key: Hashable) -> Any:
        """An index, if it is there."""
        found = self._indexes.get(key, [None])[0]
        return self if found is _ITSELF else found

    def index(
        self,
        key: Hashable,
        build: Callable[..., Index],
        *arguments: Any,
        also_from: Iterable[object] = (),
    ) -> Index:
        """Only those who need this very index wait for it. It goes with any of `also_from`."""
        if key not in self._indexes:
            lock = self._building.setdefault(key, threading.Lock())
            with stopping.indexing(lock), charging(self.device.index_memory):
                if key not in self._indexes:
                    built = build(*arguments)
                    self.device.finish()
                    drop = partial(_drop, weakref.ref(self), key)
                    watches = [weakref.ref(each, drop) for each in also_from]
                    self._indexes[key] = _ITSELF if built is self else built, watches
        found = self._indexes[key][0]
        return cast(Index, self if found is _ITSELF else found)


def _drop(owner: weakref.ref[Indexed], key: Hashable, _: Any) -> None:
    if alive := owner():
        alive._indexes.pop(key, None)
        alive._building.pop(key, None)


class Use(NamedTuple):
    """A call that builds whichever of its indexes are missing."""

    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]
    takes_snapshot: bool  # First; or else its topology.


class Uses:
    """The indexes that a graph's readers ask for. It passes from one version to the next."""

    def __init__(self) -> None:
        self._times: dict[Use, float] = {}

    def note(self, use: Use) -> None:
        self._times[use] = time.monotonic()

    def recent(self) -> list[Use]:
        for use, last in self._times.copy().items():
            if time.monotonic() - last > IN_USE_SECONDS:
                self._times.pop(use, None)
        return list(self._times.copy())

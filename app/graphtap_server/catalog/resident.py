"""The versions that are open: each graph's current one, and earlier ones while they are read."""

import threading
import time
from collections.abc import Callable
from typing import Any

from graphtap_server.catalog.manifest import StoredVersion
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.served import Served

MAX_RECENT = 64  # Of a graph's changed versions that are pinned, and of those that are not.
UNPINNED_SECONDS = 5.0
RECENT_COST = 0.03  # The seconds that the unpinned ones would take to replay, together.
ANCHOR_EVERY = 32  # Versions.


def _surplus(earlier: list[Served], current: Served) -> list[Served]:
    """A stream keeps only its latest versions open. Large changes share little memory, so of those
    it keeps few, and some anchors from which the rest are soon replayed.
    """
    earlier = sorted(earlier, key=lambda each: each.last_used, reverse=True)
    pinned = [each for each in earlier if each.is_pinned]
    others = [each for each in earlier if not each.is_pinned]
    surplus, cost = pinned[MAX_RECENT:], 0.0
    for place, each in enumerate(others):
        is_anchor = each.number % ANCHOR_EVERY == 0 and current.number - each.number <= MAX_RECENT
        if (cost > RECENT_COST or place >= MAX_RECENT) and not is_anchor:
            surplus.append(each)
        cost += each.cost
    return surplus


class Resident:
    def __init__(self, placement: Placement, idle_seconds: float) -> None:
        self._placement, self._idle_seconds = placement, idle_seconds
        self._lock = threading.Lock()
        self.current: dict[str, Served] = {}  # Both are replaced whole, so readers need no lock.
        self._earlier: list[Served] = []

    def all(self) -> list[Served]:
        return [*self.current.values(), *self._earlier]

    def find(self, name: str, version: str) -> Served | None:
        for each in (self.current.get(name), *reversed(self._earlier)):
            if each and each.info.version == version and each.info.name == name:
                return each
        return None

    def open(self, name: str, stored: StoredVersion, **options: Any) -> Served:
        """Earlier versions give way to it, the longest unread first. They can be opened again."""
        previous = None if stored.is_repair else self.current.get(name)
        while not self._placement.has_room(stored.manifest, previous) and self._close_one():
            self._account()
        return self._placement.open(name, stored, previous, **options)

    def _close_one(self) -> bool:
        """The longest unread of those that would free memory. Says whether there was one."""
        shared = {array for each in self.current.values() for array in each.arrays}
        own = [each for each in self._earlier if each.arrays - shared]
        oldest = min(own, key=lambda each: each.last_used, default=None)
        self.close(lambda each: each is oldest)
        return bool(own)

    def put(self, served: Served, is_current: bool = True) -> None:
        name, version = served.info.name, served.info.version
        with self._lock:
            replaced = self.current.get(name) if is_current else None
            older = [*self._earlier, replaced] if replaced else self._earlier
            others = [e for e in older if (e.info.name, e.info.version) != (name, version)]
            self._earlier = others if is_current else [*others, served]
            self.current = self.current | ({name: served} if is_current else {})
        self.close_idle()
        self._account()

    def advance(self, versions: list[Served], cost: float) -> None:
        """To the last of some changes, which would take `cost` seconds to replay."""
        name = versions[0].info.name
        self.current[name].last_used = time.monotonic()
        for each in versions:
            each.cost = cost / len(versions)
        with self._lock:
            self._earlier = [*self._earlier, self.current[name], *versions[:-1]]
            self.current = self.current | {name: versions[-1]}
        own = [each for each in self._earlier if each.is_changed and each.info.name == name]
        if surplus := set(map(id, _surplus(own, versions[-1]))):
            self.close(lambda each: id(each) in surplus)

    def remove(self, name: str) -> None:
        self.current = {key: each for key, each in self.current.items() if key != name}
        self.close(lambda each: each.info.name == name)

    def close(self, is_done_with: Callable[[Served], bool]) -> None:
        with self._lock:
            self._earlier = [each for each in self._earlier if not is_done_with(each)]

    def close_idle(self) -> None:
        now, briefly = time.monotonic(), min(self._idle_seconds, UNPINNED_SECONDS)
        self.close(lambda e: now - e.last_used > (self._idle_seconds if e.is_pinned else briefly))

    def _account(self) -> None:
        self._placement.account_for(self.all())

    def short_of_gpu_memory(self) -> list[str]:
        """Graphs that could gain from the versions that have closed since the last call."""
        self._account()
        if not self._placement.has_gained():
            return []
        # An earlier version may be holding a graph's arrays.
        return sorted(self.current.keys() - {each.info.name for each in self._earlier})

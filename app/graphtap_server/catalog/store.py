"""Graphs by name and version. Any thread may look one up; one thread makes all the changes.

A new version goes one way: its files, its placement, and then the name.
"""

import gc
import logging
import math
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from graphtap.protocol import errors
from graphtap.protocol.schema import GraphHistory, GraphInfo, GraphList
from graphtap_kernels.graph import parts
from graphtap_kernels.runtime.memory import Allocator
from graphtap_server.catalog.files import DISCARDED, DataFolder
from graphtap_server.catalog.history import Commit, History
from graphtap_server.catalog.manifest import (
    FORMAT,
    Manifest,
    StoredArray,
    StoredVersion,
    Unreadable,
)
from graphtap_server.catalog.placement import Arrays, Placement
from graphtap_server.catalog.resident import Resident
from graphtap_server.catalog.retention import Retention
from graphtap_server.catalog.served import Served
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

EXPIRY_SECONDS = 60.0


class NotOpen(errors.Overloaded):
    """The version is on disk, and `reopen` would serve it."""

    def __init__(self, name: str, version: str) -> None:
        super().__init__(f"Version {version} of graph {name!r} is waiting for memory.")
        self.name, self.version = name, version


class GraphStore:
    def __init__(self, settings: Settings, folder: DataFolder, placement: Placement) -> None:
        self._settings, self._folder, self._placement = settings, folder, placement
        self._resident = Resident(placement, settings.replaced_seconds)
        self._retention = Retention(settings, folder)
        self.opened, self._expired_at = threading.Event(), time.monotonic()
        self._seen: dict[str, tuple[str, Hashable]] = {}  # The folder, when it was last read.
        self._histories: dict[str, tuple[History, dict[str, str]]] = {}  # With their `names`.
        self._damaged: dict[str, tuple[str, Hashable]] = {}  # Why, and its files' stamp.

    # Looking up

    def _check_opened(self) -> None:
        if not self.opened.is_set():
            raise errors.Unavailable("The server is still reading its stored graphs.")

    def infos(self) -> list[GraphInfo]:
        return [served.info for _, served in sorted(self._resident.current.items())]

    def listing(self) -> GraphList:
        self._check_opened()
        damaged = {name: why for name, (why, _) in self._damaged.copy().items()}
        times = {name: own.commits[-1].time for name, (own, _) in self._histories.copy().items()}
        return GraphList(graphs=self.infos(), damaged=damaged, changed=times)

    def has(self, name: str) -> bool:
        return name in self._seen

    def current(self, name: str) -> Served | None:
        return self._resident.current.get(name)

    def _check_known(self, name: str) -> None:
        if name not in self._histories:
            self._check_opened()
            if damage := self._damaged.get(name):
                raise errors.Damaged(damage[0])
            others = ", ".join(sorted(self._resident.current)[:20]) or "none"
            raise errors.NotFound(f"There is no graph {name!r}. Available: {others}.")

    def resolve(self, name: str, version: str | None) -> str:
        """From a version, an alias or a tag; None is the current one."""
        while not (known := self._histories.get(name)):
            self._check_known(name)
        current = known[0].commits[-1].version
        if not (found := current if version is None else known[1].get(version)):
            raise errors.VersionGone(
                f"Graph {name!r} is at version {current}, and has no version or tag {version!r}. "
                "Its history lists those that are kept."
            )
        if found == current and (damage := self._damaged.get(name)):
            raise errors.Damaged(damage[0])
        return found

    def get(self, name: str, version: str | None = None) -> Served:
        if not (served := self._resident.find(name, version := self.resolve(name, version))):
            raise NotOpen(name, version)
        served.last_used = time.monotonic()
        return served

    def history(self, name: str) -> GraphHistory:
        with self.changing():
            return self.read_history(name).for_reply()

    def reopen(self, name: str, version: str) -> None:
        with self.changing():
            self.opened_version(name, version)

    def is_purged(self, name: str) -> bool:
        """Whether every server has let go of what a purge left unnamed, and its files are gone."""
        with self.changing():
            self.resolve(name, None)
            return self._retention.tidy(name)

    def delete(self, name: str) -> None:
        with self.changing():
            if name not in self._seen:
                raise errors.NotFound(f"There is no graph {name!r}.")
            self._folder.discard(self._folder.of(name))
            self._catch_up()

    # While `changing`

    def opened_version(self, name: str, version: str) -> Served:
        self.read_history(name)
        if not (served := self._resident.find(name, version := self.resolve(name, version))):
            served = self._resident.open(name, self.files_of(name, version))
            served.last_used = time.monotonic()
            self._put(served, is_current=False)
        return served

    def add(
        self,
        name: str,
        outline: parts.Outline,
        arrays: Arrays,
        kept: Sequence[StoredArray],
        note: Commit,
        allocator: Allocator,
    ) -> GraphInfo:
        """A version that cannot be served is never committed, so the earlier one stays."""
        current = self._resident.current.get(name)
        in_memory = None if self._placement.is_spill(allocator) else arrays
        self._retention.expire(sum(each.nbytes for each in arrays.values()))
        with self._tidied(name), self._folder.storing(name, outline, arrays, kept, note) as stored:
            served = self._resident.open(name, stored, in_memory=in_memory, is_new=True)
            with suppress(Unreadable, FileNotFoundError):
                last = Manifest.from_folder(self._folder.of(name) / self._folder.current(name))
                if last.content == stored.manifest.version != last.version:
                    note.aliases = [last.version]
        if current and current.info.version == served.info.version and not stored.is_repair:
            served = current  # It keeps its views.
        return self._make_current(served)

    def go_back(self, served: Served, note: Commit) -> GraphInfo:
        self._folder.commit(
            served.info.name, note.model_copy(update={"version": served.info.version})
        )
        return self._make_current(served)

    def _make_current(self, served: Served) -> GraphInfo:
        self._put(served)
        self._seen, self._expired_at = self._folder.states(), -math.inf
        return served.info

    def read_history(self, name: str) -> History:
        """Afresh, since versions expire without a word to other servers."""
        self._check_known(name)
        return self._note_history(name)

    def write_history(self, name: str, history: History) -> None:
        self._folder.write_history(name, history)
        self._catch_up()

    # Keeping up with the folder

    def is_behind(self) -> bool:
        try:
            return self._folder.states() != self._seen
        except FileNotFoundError:  # It takes no lock, and a graph was being deleted.
            return True

    def refresh(self) -> None:
        """Take in the stored graphs, and what other servers on the same folder have changed."""
        try:
            with self.changing():
                for name in () if self.opened.is_set() else self._seen:
                    self._retention.tidy(name)
        except Exception:
            log.exception("The data folder cannot be read.")
        self.opened.set()

    def sweep(self) -> None:
        for served in self._resident.all():
            if served.last_used > served.use_noted:
                served.use_noted = served.last_used
                self._retention.note_use(served.info.name, served.info.version)
        self._resident.close_idle()

    @contextmanager
    def changing(self) -> Iterator[Self]:
        """With the folder locked, and what others have changed taken in."""
        with self._folder.locked():
            if not self.opened.is_set():
                self._retention.empty_staging()
            self._catch_up()
            try:
                yield self
            except Unreadable as error:
                raise errors.Damaged(f"That version cannot be read: {error}.") from None
            with suppress(OSError, Unreadable):  # The change is made, and this is tried again.
                self._pass_memory_on()
                self._pass_files_on()

    @contextmanager
    def _tidied(self, name: str) -> Iterator[None]:
        try:
            yield
        finally:
            with suppress(OSError):
                self._retention.tidy(name)
                self._retention.empty_staging()

    def _pass_files_on(self) -> None:
        # Just after a start, nobody has had the time to ask for an earlier version.
        period = min(EXPIRY_SECONDS, self._settings.history_seconds)
        if time.monotonic() - self._expired_at > period:
            self._expired_at = time.monotonic()
            self._retention.expire()
        self._retention.empty_staging(DISCARDED)

    def _pass_memory_on(self) -> None:
        """From versions that have closed, to those that were short of GPU memory."""
        for name in self._resident.short_of_gpu_memory():
            if self._placement.would_gain(self._resident.current[name]):
                stored = self.files_of(name, self.resolve(name, None))
                # The CPU stands in meanwhile, since the GPU may not have room for two copies.
                for on_cpu in (True, False):
                    self._put(self._placement.open(name, stored, on_cpu=on_cpu))
                self._placement.release()

    def _catch_up(self) -> None:
        states = self._folder.states()
        mended = {
            name for name, (_, stamp) in self._damaged.items() if stamp != self._folder.stamp(name)
        }
        changed = mended | {
            name for name in {*states, *self._seen} if states.get(name) != self._seen.get(name)
        }
        for name in sorted(changed):
            if name not in states:
                self._remove(name)
                continue
            try:
                self._take_in(name, states[name][0])
            except (Unreadable, MemoryError, OSError, errors.Damaged) as error:
                why = error.strerror if isinstance(error, OSError) else str(error)
                why = "there is not enough memory for it" if isinstance(error, MemoryError) else why
                log.error("%s", reason := f"Graph {name!r} cannot be served: {why}.")
                self._remove(name)
                self._damaged[name] = reason, self._folder.stamp(name)
                with suppress(Unreadable, OSError):  # An earlier version can be restored.
                    self._note_history(name)
        self._seen = states
        if changed:
            gc.collect()  # A traceback may still be holding a version that has closed.

    def _take_in(self, name: str, version: str) -> None:
        served = self._resident.find(name, version)
        self._put(served or self._resident.open(name, self._migrated(name, version)))

    def _note_history(self, name: str) -> History:
        history = self._folder.history(name)
        self._histories[name] = history, history.names()
        return history

    def files_of(self, name: str, version: str) -> StoredVersion:
        """Always read afresh, since another server may have stored the same version anew."""
        allocator = self._placement.allocator(self._folder.size_of(name, version))
        with suppress(OSError), self._placement.building(allocator):
            return self._folder.open(name, version, self._placement.host)
        return self._folder.open(name, version, self._placement.host)  # No room to spill to.

    def _migrated(self, name: str, version: str) -> StoredVersion:
        """In the present format, if the disk has room."""
        if (old := self.files_of(name, version)).manifest.format == FORMAT:
            return old
        old.read(is_mapped=True, check=True)  # A damaged graph stays as it is.
        kept, arrays = old.without(set())
        try:
            with (
                self._tidied(name),
                self._folder.storing(name, old.manifest.outline, arrays, kept, None),
            ):
                del old
            log.warning("Graph %r is now in format 2, which earlier releases cannot read.", name)
        except OSError as error:
            log.warning("Graph %r is not converted until the next start: %s.", name, error.strerror)
        return self.files_of(name, version)

    def _put(self, served: Served, is_current: bool = True) -> None:
        name = served.info.name
        self._retention.hold(name, served.info.version, served)
        self._resident.put(served, is_current)
        if is_current:
            self._damaged.pop(name, None)
        named = set(self._note_history(name).names().values())
        self._resident.close(lambda each: each.info.name == name and each.info.version not in named)

    def _remove(self, name: str) -> None:
        self._resident.remove(name)
        self._damaged.pop(name, None)
        self._histories.pop(name, None)

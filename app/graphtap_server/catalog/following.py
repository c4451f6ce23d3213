"""Keeping up with the data folder, which this server and others change. One thread does it."""

import gc
import logging
import math
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from graphtap.protocol import errors
from graphtap_server.catalog.files import DISCARDED, DataFolder, State
from graphtap_server.catalog.index_record import IndexRecord
from graphtap_server.catalog.journal import Journal
from graphtap_server.catalog.log import Log
from graphtap_server.catalog.manifest import (
    Unreadable,
)
from graphtap_server.catalog.opening import Opener, may_move
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.resident import Resident
from graphtap_server.catalog.retention import Retention
from graphtap_server.catalog.served import Served
from graphtap_server.catalog.versions import Damage, KnownVersions
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

EXPIRY_SECONDS = 60.0


class FolderFollower(KnownVersions):
    def __init__(self, settings: Settings, folder: DataFolder, placement: Placement) -> None:
        super().__init__(folder, Resident(placement, settings.replaced_seconds))
        self._placement, self._retention = placement, Retention(settings, folder)
        self._opener = Opener(folder, placement, self._resident, self._retention)
        self._seen: dict[str, State] = {}  # The folder, when it was last read.
        self._writing: str | None = None  # The graph whose log is ahead of `_seen` for a moment.
        self._index_records: dict[str, IndexRecord] = {}
        self._expiry_period = min(EXPIRY_SECONDS, settings.history_seconds)
        # Not at once: just after a start, nobody has had the time to ask for an earlier version.
        self._expired_at = time.monotonic()

    def has(self, name: str) -> bool:
        return name in self._seen

    def is_behind(self) -> bool:
        """Whether another server has changed the folder. Any thread may ask."""
        try:
            writing, states, seen = self._writing, self._folder.states(), self._seen
            names = {*states, *seen} - {writing, self._writing}
            return any(states.get(name) != seen.get(name) for name in names)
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
        """Note on disk which versions and indexes are in use, and close the idle versions."""
        for served in self._resident.all():
            if served.last_used > served.use_noted:
                served.use_noted = served.last_used
                self._retention.note_use(served.info.name, served.commit)
        for name, served in self._resident.current.items():
            self._index_record(name).write(served.uses.recent())
        self._resident.close_idle()

    def _index_record(self, name: str) -> IndexRecord:
        if record := self._index_records.get(name):
            return record
        return self._index_records.setdefault(name, IndexRecord(self._folder.of(name)))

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
                self._share_out_gpu_memory()
                self._expire_if_due()

    def _expire_soon(self) -> None:
        self._expired_at = -math.inf

    def _expire_if_due(self) -> None:
        if time.monotonic() - self._expired_at > self._expiry_period:
            self._expired_at = time.monotonic()
            self._retention.expire()
        self._retention.empty_staging(DISCARDED)

    def _share_out_gpu_memory(self) -> None:
        """What closed versions have freed goes to the graphs that were short of it."""
        for name in self._resident.short_of_gpu_memory():
            if self._placement.would_gain(self._resident.current[name]):
                head = self._journals[name].head
                # The CPU stands in meanwhile, since the GPU may not have room for two copies.
                for on_cpu in (True, False):
                    stored = self._opener.files_of(name, head.commit.version)
                    opened = self._placement.open(name, stored, on_cpu=on_cpu)
                    opened = self._opener.replayed(opened, head, 0)
                    opened.take_over_from(self._resident.current[name])
                    self._put(opened)
                del opened, stored
                self._placement.release()

    def _catch_up(self) -> None:
        states, before = self._folder.states(), self._seen
        changed = {name for name in {*states, *before} if states.get(name) != before.get(name)}
        changed |= {
            name for name, own in self._damaged.items() if own.stamp != self._folder.stamp(name)
        }
        for name in sorted(changed):
            if name not in states:
                self._remove(name)
                continue
            try:
                self._take_in(name)
                states[name] = self._folder.state(name)  # A log may have lost an unfinished end.
            except (Unreadable, MemoryError, OSError, errors.Damaged) as error:
                self._note_damage(name, error)
        self._seen = states
        if any(_commit_in(before.get(name)) != _commit_in(states.get(name)) for name in changed):
            gc.collect()  # A traceback may still be holding a version that has closed.

    def _note_damage(self, name: str, error: Exception) -> None:
        why = error.strerror if isinstance(error, OSError) else str(error)
        why = "there is not enough memory for it" if isinstance(error, MemoryError) else why
        log.error("%s", reason := f"Graph {name!r} cannot be served: {why}.")
        self._remove(name)
        self._damaged[name] = Damage(reason, self._folder.stamp(name))
        with suppress(Unreadable, OSError):  # An earlier version can be restored.
            self._read_journal(name).read()

    def _take_in(self, name: str) -> None:
        """Serve the version that the folder has as the graph's current one."""
        old = self._journals.get(name)
        (journal := self._read_journal(name)).read()
        is_checkpoint = old and old.log is not journal.log and journal.commit.made
        if old and is_checkpoint and old.commit.era == journal.commit.era:
            with suppress(Unreadable):
                self._finish_log(name, old)
        served, made = self._resident.current.get(name), self._opener.served_at(name, journal.head)
        if not served:
            made.build_recorded(self._index_record(name).read())
        else:
            is_replayed = made.is_changed and made.commit.era == served.commit.era
            if not (is_replayed and may_move(served)):  # A replay hands the indexes on by itself.
                made.take_over_from(served)
            if made.is_changed and made.commit.log == served.commit.log and made is not served:
                self._advance(served, made, journal.log)
        self._put(made)
        self._placement.announce(made)

    def _finish_log(self, name: str, ended: Journal) -> None:
        """To replay the log that a checkpoint has ended is quicker than to read the checkpoint."""
        served = self._resident.current.get(name)
        if served and len(ended.log.read().entries) > served.entries and may_move(served):
            made = self._opener.replayed(served, ended.head, served.entries)
            self._advance(served, made, ended.log)

    def _advance(self, served: Served, made: Served, changes: Log) -> None:
        cost = sum(each.cost for each in changes.entries[served.entries :])
        self._resident.advance([made], cost)

    def _read_journal(self, name: str) -> Journal:
        journal = self._journals[name] = Journal(self._folder, name, self._journals.get(name))
        return journal

    def _put(self, served: Served, is_current: bool = True) -> None:
        name = served.info.name
        self._retention.hold(name, served.commit.version, served)
        self._resident.put(served, is_current)
        if is_current:
            self._damaged.pop(name, None)
        history = self._journals[name].history
        stored, logs = history.stored(), {(each.version, each.log) for each in history.commits}

        def is_gone(each: Served) -> bool:
            commit = each.commit
            return (
                (commit.version, commit.log) not in logs
                if each.entries
                else commit.version not in stored
            )

        self._resident.close(lambda each: each.info.name == name and is_gone(each))

    def _remove(self, name: str) -> None:
        self._resident.remove(name)
        self._damaged.pop(name, None)
        self._journals.pop(name, None)
        self._index_records.pop(name, None)


def _commit_in(state: State | None) -> Hashable:
    """It stays the same while only a log grows."""
    return state and (state.current, state.history)

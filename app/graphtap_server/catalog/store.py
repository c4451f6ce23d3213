"""Graphs by name and version. Any thread may look one up; one thread makes all the changes.

A new version goes one way: its files, its placement, and then the name.
"""

import gc
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from graphtap.protocol import errors
from graphtap.protocol.schema import GraphHistory, GraphInfo, GraphList
from graphtap.protocol.versions import Logged, is_no_older
from graphtap_kernels.graph import parts
from graphtap_kernels.runtime.memory import Allocator
from graphtap_server.catalog.files import DISCARDED, DataFolder, State
from graphtap_server.catalog.history import Commit, History
from graphtap_server.catalog.index_record import IndexRecord
from graphtap_server.catalog.journal import Journal, Position
from graphtap_server.catalog.log import Log, Record
from graphtap_server.catalog.manifest import (
    Manifest,
    StoredArray,
    StoredVersion,
    Unreadable,
)
from graphtap_server.catalog.opening import Opener, may_move
from graphtap_server.catalog.placement import Arrays, Placement
from graphtap_server.catalog.resident import Resident
from graphtap_server.catalog.retention import Retention
from graphtap_server.catalog.row_changes import EVERY_ROW, ColumnHistory, RowChanges
from graphtap_server.catalog.served import Served
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

EXPIRY_SECONDS = 60.0
MAX_LISTED = 1000


class NotOpen(errors.Overloaded):
    """The version is on disk, and `reopen` would serve it."""

    def __init__(self, name: str, version: str) -> None:
        super().__init__(f"Version {version} of graph {name!r} is waiting for memory.")
        self.name, self.version = name, version


class NoSuchGraph(errors.NotFound):
    """Its reply goes on to name those of the `others` that the caller may see."""

    def __init__(self, name: str, others: list[str]) -> None:
        super().__init__(f"There is no graph {name!r}.")
        self.others = others


class GraphStore:
    def __init__(self, settings: Settings, folder: DataFolder, placement: Placement) -> None:
        self._settings, self._folder, self._placement = settings, folder, placement
        self._resident = Resident(placement, settings.replaced_seconds)
        self._retention = Retention(settings, folder)
        self._opener = Opener(folder, placement, self._resident, self._retention)
        self._writing: str | None = None  # The graph whose log is ahead of `_seen` for a moment.
        self.opened, self._expired_at = threading.Event(), time.monotonic()
        self._seen: dict[str, State] = {}  # The folder, when it was last read.
        self._journals: dict[str, Journal] = {}
        self._index_records: dict[str, IndexRecord] = {}
        self._damaged: dict[str, tuple[str, Hashable]] = {}  # Why, and its files' stamp.

    # Looking up

    def _check_opened(self) -> None:
        if not self.opened.is_set():
            raise errors.Unavailable("The server is still reading its stored graphs.")

    def infos(self) -> list[GraphInfo]:
        return [served.info for _, served in sorted(self._resident.current.items())]

    def damaged(self) -> dict[str, str]:
        return {name: why for name, (why, _) in self._damaged.copy().items()}

    def listing(self, sees: Callable[[str], bool]) -> GraphList:
        self._check_opened()
        return GraphList(
            graphs=[info for info in self.infos() if sees(info.name)],
            damaged={name: why for name, why in self.damaged().items() if sees(name)},
            changed={
                name: own.changed for name, own in self._journals.copy().items() if sees(name)
            },
            folder=self._folder.identity,
        )

    def has_readers(self) -> bool:
        """Whether any graph has been read of late, also before a restart or on another replica."""
        return any(served.uses.recent() for served in self._resident.current.copy().values())

    def has(self, name: str) -> bool:
        return name in self._seen

    def current(self, name: str) -> Served | None:
        return self._resident.current.get(name)

    def _check_known(self, name: str) -> None:
        if name not in self._journals:
            self._check_opened()
            if damage := self._damaged.get(name):
                raise errors.Damaged(damage[0])
            raise NoSuchGraph(name, sorted(self._resident.current))

    def resolve(self, name: str, version: str | None) -> str:
        """From a version, an alias or a tag; None is the current one."""
        while not (journal := self._journals.get(name)):
            self._check_known(name)
        served = self._resident.current.get(name)
        current = served.info.version if served else journal.head.version
        found = current if version is None else journal.names.get(version, version)
        if found not in journal.names and not Logged.of(found):
            raise _gone(name, current, found)
        is_newest = version is None or (found == current and journal.is_whole)
        if is_newest and (damage := self._damaged.get(name)):
            raise errors.Damaged(damage[0])
        return found

    def get(self, name: str, version: str | None = None, pins: bool = False) -> Served:
        """A version is pinned by whoever is likely to come back for it, as a loader is."""
        current = self._resident.current.get(name)
        if not (served := current if version is None else None):
            served = self._resident.find(name, version := self.resolve(name, version))
        if not served:
            raise NotOpen(name, str(version))
        served.last_used = time.monotonic()
        if pins or served is not current or not (served.is_changed or version is None):
            served.is_pinned = True
        return served

    def head(self, name: str) -> Served:
        """The current version, for a writer. That does not count as a use."""
        version = self.resolve(name, None)
        if not (served := self._resident.current.get(name)):
            raise NotOpen(name, version)
        return served

    def replay_seconds(self, name: str) -> float:
        return journal.log.cost if (journal := self._journals.get(name)) else 0.0

    def has_reached(self, name: str, version: str) -> bool:
        """Whether the current version is known to be no older than that."""
        return bool((served := self.current(name)) and is_no_older(served.info.version, version))

    def history(self, name: str, limit: int = MAX_LISTED) -> GraphHistory:
        with self.changing():
            return GraphHistory(history=self.journal(name).listing(limit))

    def knows(self, name: str, version: str) -> bool:
        """Whether it is stored, or no newer than the current one."""
        journal = self._journals.get(name)
        return bool(journal and version in journal.names) or self.has_reached(name, version)

    def changed_rows(self, name: str, column: tuple[str, str], *versions: str) -> RowChanges:
        """Of a node column, between two versions. It waits for no writer."""
        while not (journal := self._journals.get(name)):
            self._check_known(name)
        one, other = map(journal.locate, versions)
        history = ColumnHistory(self._folder, name, journal.history.commits, *column)
        return history.between(one, other) if one and other else EVERY_ROW

    def reopen(self, name: str, version: str) -> None:
        with self.changing():
            self.opened_version(name, version)

    def is_purged(self, name: str) -> bool:
        """Whether every server has let go of what a purge left unnamed, and its files are gone."""
        with self.changing():
            self.resolve(name, None)
            is_done = self._retention.tidy(name)
            self._retention.empty_staging()  # A checkpoint may have been under way.
            return is_done

    def workspace(self) -> TemporaryDirectory[str]:
        """Its folder `work` is spared while it lives, and swept away after a kill."""
        with self._folder.locked():
            own = TemporaryDirectory(dir=self._folder.staging, ignore_cleanup_errors=True)
            (work := Path(own.name, "work")).mkdir()
            self._retention.spare(work, own)
        return own

    def make_room(self, name: str) -> None:
        """On the disk, for another copy of a graph."""
        with suppress(OSError, errors.GraphtapError), self.changing(), self.tidied(name):
            self._retention.expire(self.head(name).info.bytes)

    def delete(self, name: str, change_id: str | None = None) -> None:
        with self.changing():
            receipt = self._folder.deletion_receipt(name, change_id) if change_id else None
            graph = self._folder.of(name)
            if receipt and receipt.exists():
                if not (graph / receipt.name).exists():  # Or else a kill came before the end.
                    return
            elif name not in self._seen:
                raise errors.NotFound(f"There is no graph {name!r}.")
            elif receipt:
                with suppress(OSError):  # A full disk must not stand in the way of this.
                    self._retention.note_deletion(graph, receipt)
            self._folder.discard(graph)
            self._catch_up()

    # While `changing`

    def journal(self, name: str) -> Journal:
        """Afresh, since versions expire without a word to other servers."""
        self._check_known(name)
        return self._read_journal(name)

    def locate(self, name: str, version: str | None) -> Position:
        journal, version = self.journal(name), self.resolve(name, version)
        if not (position := journal.locate(version)):
            raise _gone(name, journal.head.version, version)
        return position

    def opened_version(self, name: str, version: str) -> Served:
        position = self.locate(name, version)
        if not (served := self._resident.find(name, position.version)):
            served = self._opener.served_at(name, position)
            served.last_used, served.is_pinned = time.monotonic(), True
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
        current, folder = self._resident.current.get(name), self._folder
        in_memory = None if self._placement.is_spill(allocator) else arrays
        self._retention.expire(sum(each.nbytes for each in arrays.values()))
        self._keep_receipts(name)
        with (
            self.tidied(name),
            folder.storing(name, outline, folder.stage(arrays), kept, note) as stored,
        ):
            served = self._resident.open(name, stored, in_memory=in_memory, is_new=True)
            served.take_over_from(current)
            with suppress(Unreadable, FileNotFoundError):
                last = Manifest.from_folder(folder.of(name) / folder.current(name))
                if (
                    last.content == stored.manifest.version != last.version
                    and "loaded" not in outline
                ):
                    note.aliases = [last.version]
        if current and current.info.version == served.info.version and not stored.is_repair:
            served = current  # It keeps its views.
        served.commit = self._read_journal(name).commit
        self._put(served)
        self._seen, self._expired_at = folder.states(), -math.inf
        return served.info

    def commit(self, name: str, commit: Commit, records: Sequence[Record]) -> GraphInfo:
        """Make a stored version the current one, after these changes to it."""
        self._keep_receipts(name)
        if records:
            own = self._folder.begin(Log(self._folder.log_of(name, commit)))
            own.append(records, self._folder.durable)
            commit.is_logged = True
        self._folder.commit(name, commit)
        self._catch_up()
        self._expired_at = -math.inf
        return self.head(name).info

    def log(self, name: str, records: Sequence[Record]) -> None:
        self._journals[name].append(records)
        self._catch_up()

    def write_history(self, name: str, history: History) -> None:
        self._folder.write_history(name, history)
        self._catch_up()

    def _keep_receipts(self, name: str) -> None:
        with suppress(Unreadable, errors.Damaged):
            if journal := self._journals.get(name):
                journal.keep_receipts()

    def tidied(self, name: str) -> AbstractContextManager[None]:
        return self._retention.tidied(name)

    def files_of(self, name: str, version: str) -> StoredVersion:
        return self._opener.files_of(name, version)

    # Appending to a log

    @contextmanager
    def appending(self, name: str) -> Iterator[Journal]:
        """As `changing`, but it looks at one graph, and leaves the chores for later."""
        with self._folder.locked():
            self._check_opened()
            if name not in self._seen or self._is_behind(name):
                self._catch_up()
            self.resolve(name, None)
            yield self._journals[name]

    def _is_behind(self, name: str) -> bool:
        try:
            return self._folder.state(name) != self._seen[name]
        except FileNotFoundError:
            return True

    def append(self, name: str, records: Sequence[Record], versions: list[Served]) -> None:
        """Nobody sees them before they are on disk."""
        journal, self._writing = self._journals[name], name
        try:
            is_first = not journal.commit.is_logged
            journal.append(records)
            for served in versions:
                self._retention.hold(name, served.commit.version, served)
            self._resident.advance(versions, sum(each.entry.cost for each in records))
            if is_first:
                self._seen[name] = self._folder.state(name)
            self._seen[name].logs[journal.log.path.name] = journal.log.size
        finally:
            self._writing = None
        self._placement.announce(versions[-1])

    # Keeping up with the folder

    def is_behind(self) -> bool:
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

    def renew_index_record(self, name: str) -> None:
        """A server that has stopped may have left in it the names of columns that are gone."""
        (record := self._index_record(name)).erase()
        record.write(self.head(name).uses.recent())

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
                head = self._journals[name].head
                # The CPU stands in meanwhile, since the GPU may not have room for two copies.
                for on_cpu in (True, False):
                    opened = self._placement.open(
                        name, self.files_of(name, head.commit.version), on_cpu=on_cpu
                    )
                    opened = self._opener.replayed(opened, head, 0)
                    opened.take_over_from(self._resident.current[name])
                    self._put(opened)
                del opened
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
                self._take_in(name)
                states[name] = self._folder.state(name)  # A log may have lost an unfinished end.
            except (Unreadable, MemoryError, OSError, errors.Damaged) as error:
                why = error.strerror if isinstance(error, OSError) else str(error)
                why = "there is not enough memory for it" if isinstance(error, MemoryError) else why
                log.error("%s", reason := f"Graph {name!r} cannot be served: {why}.")
                self._remove(name)
                self._damaged[name] = reason, self._folder.stamp(name)
                with suppress(Unreadable, OSError):  # An earlier version can be restored.
                    self._read_journal(name).read()
        before, self._seen = self._seen, states
        if any(before.get(name, ())[:2] != states.get(name, ())[:2] for name in changed):
            gc.collect()  # A traceback may still be holding a version that has closed.

    def _take_in(self, name: str) -> None:
        old, served = self._journals.get(name), self._resident.current.get(name)
        (journal := self._read_journal(name)).read()
        is_checkpoint = old and old.log is not journal.log and journal.commit.made
        if served and old and is_checkpoint and old.commit.era == journal.commit.era:
            with suppress(Unreadable):  # The log that it ended is the quicker way to it.
                if len(old.log.read().entries) > served.entries and may_move(served):
                    made = self._opener.replayed(served, old.head, served.entries)
                    self._advance(served, made, old.log)
        served = self._resident.current.get(name)
        made = self._opener.served_at(name, journal.head)
        if not served:
            made.build_recorded(self._index_record(name).read())
        elif not (made.is_changed and made.commit.era == served.commit.era and may_move(served)):
            made.take_over_from(served)  # Changes hand their indexes on by themselves.
        if (
            served
            and made.is_changed
            and made.commit.log == served.commit.log
            and made is not served
        ):
            self._advance(served, made, journal.log)
        self._put(made)
        self._placement.announce(made)

    def _advance(self, served: Served, made: Served, own: Log) -> None:
        self._resident.advance([made], sum(each.cost for each in own.entries[served.entries :]))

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


def _gone(name: str, current: str, version: str) -> errors.VersionGone:
    return errors.VersionGone(
        f"Graph {name!r} is at version {current}, and has no version or tag {version!r}. Its "
        "history lists those that are kept."
    )

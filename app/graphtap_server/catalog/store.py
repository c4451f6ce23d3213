"""Changing the stored graphs. One thread makes all the changes.

A new version goes one way: its files, its placement, and then the name.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from graphtap.protocol import errors
from graphtap.protocol.schema import GraphHistory, GraphInfo
from graphtap_kernels.graph import parts
from graphtap_kernels.runtime.memory import Allocator
from graphtap_server.catalog.following import FolderFollower
from graphtap_server.catalog.history import Commit, History
from graphtap_server.catalog.journal import Journal, Position
from graphtap_server.catalog.log import Log, Record
from graphtap_server.catalog.manifest import (
    Manifest,
    StoredArray,
    StoredVersion,
    Unreadable,
)
from graphtap_server.catalog.placement import Arrays
from graphtap_server.catalog.served import Served
from graphtap_server.catalog.versions import version_gone

MAX_LISTED = 1000


class GraphStore(FolderFollower):
    def history(self, name: str, limit: int = MAX_LISTED) -> GraphHistory:
        with self.changing():
            return GraphHistory(history=self.journal(name).listing(limit))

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
                # A retry. Only a graph that has its mark is left over from the first try.
                if not (graph / receipt.name).exists():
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
        self._known_journal(name)
        return self._read_journal(name)

    def locate(self, name: str, version: str | None) -> Position:
        journal, version = self.journal(name), self.resolve(name, version)
        if not (position := journal.locate(version)):
            raise version_gone(name, journal.head.version, version)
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
            note.aliases = self._earlier_names(name, stored)
        if current and current.info.version == served.info.version and not stored.is_repair:
            served = current  # It keeps its views.
        served.commit = self._read_journal(name).commit
        self._put(served)
        self._seen = self._seen | {name: folder.state(name)}
        self._expire_soon()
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
        self._expire_soon()
        return self.head(name).info

    def write_log(self, name: str, records: Sequence[Record]) -> None:
        self._journals[name].append(records)
        self._catch_up()

    def write_history(self, name: str, history: History) -> None:
        self._folder.write_history(name, history)
        self._catch_up()

    def renew_index_record(self, name: str) -> None:
        """A server that has stopped may have left in it the names of columns that are gone."""
        (record := self._index_record(name)).erase()
        record.write(self.head(name).uses.recent())

    def _earlier_names(self, name: str, stored: StoredVersion) -> list[str]:
        """What the current version is called, if it has this content under another name."""
        with suppress(Unreadable, FileNotFoundError):
            last = Manifest.from_folder(self._folder.of(name) / self._folder.current(name))
            is_renamed = last.content == stored.manifest.version != last.version
            if is_renamed and "loaded" not in stored.manifest.outline:
                return [last.version]
        return []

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
            if name not in self._seen or self._has_changed(name):
                self._catch_up()
            self.resolve(name, None)
            yield self._journals[name]

    def _has_changed(self, name: str) -> bool:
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

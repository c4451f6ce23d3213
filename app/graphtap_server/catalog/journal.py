"""One graph's history together with its logs: every version that can be opened, and where it is."""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from pydantic import TypeAdapter

from graphtap.protocol.errors import Damaged
from graphtap.protocol.schema import HistoryEntry
from graphtap.protocol.versions import Logged
from graphtap_kernels.changes.draft import Draft
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.history import Commit
from graphtap_server.catalog.log import Entry, Log, Record, frame_of
from graphtap_server.catalog.manifest import Unreadable

MAX_RECEIPTS = 100_000


class Position(NamedTuple):
    """A stored version, after so many entries of its log."""

    commit: Commit
    log: Log
    entries: int

    @property
    def version(self) -> str:
        return self.version_after(self.entries)

    def version_after(self, entries: int) -> str:
        return self.log.entries[entries - 1].version if entries else self.commit.version

    def as_commit(self) -> Commit:
        """For storing that version."""
        entry = self.log.entries[self.entries - 1]
        made = datetime.fromtimestamp(entry.time, UTC)
        said = {"change": entry.change, "who": entry.who, "made": made}
        return self.commit.next(self.entries, version=entry.version, **said)


class Receipt(NamedTuple):
    """What a `change_id` has been used for."""

    digest: str  # Of the changes.
    version: str  # That they made.


RECEIPTS = TypeAdapter(dict[str, Receipt])


def record_of(
    era: str, number: int, parent: str, draft: Draft, who: str | None, receipt: str = ""
) -> Record:
    (frame, cost), change = frame_of(draft.steps), draft.describe() or "changed nothing"
    (digest := hashlib.sha256(parent.encode())).update(frame)
    version = f"{era}-{number}-{digest.hexdigest()[:8]}"
    return Record(Entry(version, time.time(), who, change, receipt, cost), frame)


class Journal:
    """It is read under the folder's lock. Only `names`, `changed` and `locate` do without."""

    def __init__(self, folder: DataFolder, name: str, before: "Journal | None") -> None:
        self._folder, self._name, self.history = folder, name, folder.history(name)
        self.names, self.commit = self.history.names(), self.history.commits[-1]
        self.log = Log(folder.log_of(name, self.commit))
        self._receipts: dict[str, Receipt] = {}
        self._noted: int | None = None  # How many of the log's entries they cover, once read.
        self.is_whole: bool = True  # If not, the log goes on past `head`, and cannot be read.
        if before and before.log.path == self.log.path:
            self.is_whole = before.is_whole
            self.log, self._receipts, self._noted = before.log, before._receipts, before._noted

    def read(self) -> None:
        """Take in what has been added to the current log."""
        self.is_whole = False
        if self.commit.is_logged and not self.log.path.exists():
            raise Unreadable("its log of changes is missing")
        self.log.read()
        self.is_whole = True

    def append(self, records: Sequence[Record]) -> None:
        if not self.commit.is_logged:
            self._folder.begin(self.log)
            marked = self.commit.model_copy(update={"is_logged": True})
            commits = [*self.history.commits[:-1], marked]
            self._folder.write_history(
                self._name, self.history.model_copy(update={"commits": commits})
            )
            self.commit.is_logged = True
        self.log.append(records, self._folder.durable)

    @property
    def head(self) -> Position:
        return Position(self.commit, self.log, len(self.log.entries))

    @property
    def changed(self) -> datetime:
        entries = self.log.entries
        return datetime.fromtimestamp(entries[-1].time, UTC) if entries else self.commit.time

    def _log_of(self, commit: Commit, entries: float = math.inf) -> Log:
        if commit is self.commit:
            return self.log
        log = Log(self._folder.log_of(self._name, commit))
        with suppress(Unreadable):  # The versions before the damage can still be opened.
            return log.read(entries) if commit.log else log
        return log

    def locate(self, version: str) -> Position | None:
        if version in self.history.stored():
            own = (each for each in reversed(self.history.commits) if each.version == version)
            commit = next(own, None) or self.history.saved[version]
            return Position(commit, Log(self._folder.log_of(self._name, commit)), 0)
        if not (logged := Logged.of(version)):
            return None
        for commit in reversed(self.history.commits):
            if commit.era == logged.era and (entries := logged.number - commit.number) > 0:
                position = Position(commit, self._log_of(commit, entries), entries)
                return position if position.log.version_at(entries) == version else None
        return None

    def _newest_first(self) -> Iterator[Commit]:
        seen = set()  # A checkpoint's log starts with the end of the log before it.
        for commit in reversed(self.history.commits):
            log = self._log_of(commit)
            for entries in range(len(log.entries), -1, -1):
                if (commit.era, commit.number + entries) not in seen:
                    seen.add((commit.era, commit.number + entries))
                    yield Position(commit, log, entries).as_commit() if entries else commit
                elif not entries and not commit.made:
                    yield commit

    def listing(self, limit: int) -> list[HistoryEntry]:
        """So many versions from the current one back, and then any others that have tags."""
        history, found = self.history, list(islice(self._newest_first(), limit))
        stored = history.saved | {each.version: each for each in history.commits}
        others = [stored[v] for v in set(history.tags.values()) - {c.version for c in found}]
        others.sort(key=attrgetter("changed"), reverse=True)
        return [
            HistoryEntry(
                **each.model_dump(include={"version", "who", "change"}),
                time=each.changed,
                tags=sorted(tag for tag, of in history.tags.items() if of == each.version),
            )
            for each in found + others
        ]

    def receipts(self) -> dict[str, Receipt]:
        """By the hash of their `change_id`."""
        if self._noted is None:
            path = self._folder.of(self._name) / "receipts.json"
            try:
                self._receipts = RECEIPTS.validate_json(path.read_bytes()) if path.exists() else {}
            except ValueError:
                raise Damaged(
                    f"The receipts.json of graph {self._name!r} is damaged. Put it back, or delete "
                    "it to forget the earlier change_ids."
                ) from None
            self._noted = 0
        for entry in self.log.entries[self._noted :]:
            if entry.receipt:
                key, _, digest = entry.receipt.partition(" ")
                self._receipts[key] = Receipt(digest, entry.version)
        self._noted = len(self.log.entries)
        return self._receipts

    def keep_receipts(self) -> None:
        """Before the log gives way to another."""
        if self.log.entries:
            latest = dict(list(self.receipts().items())[-MAX_RECEIPTS:])
            self._folder.replace(self._folder.of(self._name) / "receipts.json", json.dumps(latest))

"""Looking graphs up by name and version. Any thread may, and none waits for a writer."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from graphtap.protocol import errors
from graphtap.protocol.schema import GraphInfo, GraphList
from graphtap.protocol.versions import Logged, is_no_older
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.journal import Journal
from graphtap_server.catalog.resident import Resident
from graphtap_server.catalog.row_changes import EVERY_ROW, ColumnHistory, RowChanges
from graphtap_server.catalog.served import Served

STILL_OPENING = "The server is still reading its stored graphs."


class Damage(NamedTuple):
    reason: str
    stamp: Hashable  # Of the graph's files. Once they change, it is opened again.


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


class KnownVersions:
    """What this server last read of the folder. `FolderFollower` keeps it up to date."""

    def __init__(self, folder: DataFolder, resident: Resident) -> None:
        self._folder, self._resident = folder, resident
        self.opened = threading.Event()  # Set once the stored graphs have been read.
        self._journals: dict[str, Journal] = {}
        self._damaged: dict[str, Damage] = {}

    def _check_opened(self) -> None:
        if not self.opened.is_set():
            raise errors.Unavailable(STILL_OPENING)

    def _known_journal(self, name: str) -> Journal:
        has_opened = self.opened.is_set()  # First, or the start could end between the two looks.
        if journal := self._journals.get(name):
            return journal
        if not has_opened:
            raise errors.Unavailable(STILL_OPENING)
        if damage := self._damaged.get(name):
            raise errors.Damaged(damage.reason)
        raise NoSuchGraph(name, sorted(self._resident.current))

    def infos(self) -> list[GraphInfo]:
        return [served.info for _, served in sorted(self._resident.current.items())]

    def damaged(self) -> dict[str, str]:
        return {name: damage.reason for name, damage in self._damaged.copy().items()}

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

    def current(self, name: str) -> Served | None:
        return self._resident.current.get(name)

    def resolve(self, name: str, version: str | None) -> str:
        """From a version, an alias or a tag; None is the current one."""
        journal, served = self._known_journal(name), self._resident.current.get(name)
        current = served.info.version if served else journal.head.version
        found = current if version is None else journal.names.get(version, version)
        if found not in journal.names and not Logged.of(found):
            raise version_gone(name, current, found)
        is_newest = version is None or (found == current and journal.is_whole)
        if is_newest and (damage := self._damaged.get(name)):
            raise errors.Damaged(damage.reason)
        return found

    def get(self, name: str, version: str | None = None, pins: bool = False) -> Served:
        """A version is pinned by whoever is likely to come back for it, as a loader is."""
        served = current = self._resident.current.get(name)
        if version is not None or not served:
            version = self.resolve(name, version)
            if not (served := self._resident.find(name, version)):
                raise NotOpen(name, version)
        served.last_used = time.monotonic()
        # In a stream of changes, most who name the current version go on to the next.
        if pins or served is not current or (version is not None and not served.is_changed):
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

    def knows(self, name: str, version: str) -> bool:
        """Whether it is stored, or no newer than the current one."""
        journal = self._journals.get(name)
        return bool(journal and version in journal.names) or self.has_reached(name, version)

    def changed_rows(self, name: str, column: tuple[str, str], *versions: str) -> RowChanges:
        """Of a node column, between two versions. It waits for no writer."""
        journal = self._known_journal(name)
        one, other = map(journal.locate, versions)
        history = ColumnHistory(self._folder, name, journal.history.commits, *column)
        return history.between(one, other) if one and other else EVERY_ROW


def version_gone(name: str, current: str, version: str) -> errors.VersionGone:
    return errors.VersionGone(
        f"Graph {name!r} is at version {current}, and has no version or tag {version!r}. Its "
        "history lists those that are kept."
    )

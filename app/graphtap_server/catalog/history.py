"""The stored versions of a graph in the order that they became current, and its tags."""

import secrets
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from graphtap.protocol.versions import Logged
from graphtap_server.catalog.manifest import Unreadable

MAX_KNOWN = 100


class Commit(BaseModel):
    """An era begins with a load or a restore. Within it, an id means the same in every version."""

    change: str
    who: str | None = None
    version: str = ""
    time: datetime = Field(default_factory=partial(datetime.now, UTC))
    made: datetime | None = None  # For a checkpoint: when its change was.
    aliases: list[str] = []  # What the same content was called in an earlier format.
    log: str = "0"  # The file of the changes that follow it, or nothing once that has gone.
    is_logged: bool = False  # Whether that file has been made, so that its loss shows.
    era: str = "0" * 8
    number: int = 0  # Of the versions in its era before it.
    known: list[str] = []  # The era's first and latest versions whose names do not show it.

    @classmethod
    def beginning(cls, **fields: Any) -> "Commit":
        return cls(log=secrets.token_hex(8), era=secrets.token_hex(4), **fields)

    def next(self, later: int, **fields: Any) -> "Commit":
        """In the same era, so many versions on."""
        known = self.known if self._is_in_era(self.version) else [*self.known, self.version]
        known = known[:1] + known[1:][-MAX_KNOWN:]
        era: dict[str, Any] = {"era": self.era, "number": self.number + later, "known": known}
        return Commit(log=secrets.token_hex(8), **fields | era)

    @property
    def changed(self) -> datetime:
        return self.made or self.time

    def _is_in_era(self, version: str) -> bool:
        logged = Logged.of(version)
        return version in self.known or (logged is not None and logged.era == self.era)

    def has_ids_of(self, version: str) -> bool:
        return version == self.version or self._is_in_era(version)


class History(BaseModel):
    commits: list[Commit]  # The current version is the last, after the changes in its log.
    tags: dict[str, str] = {}
    saved: dict[str, Commit] = {}  # Versions from a log that were stored for their tags.

    @classmethod
    def read(cls, folder: Path, current: str) -> "History":
        """It is written before `current`, so it may be one commit ahead."""
        try:
            history = cls.model_validate_json((folder / "history.json").read_bytes())
        except FileNotFoundError:
            history = cls(commits=[])
        except ValueError as error:
            raise Unreadable("its history is damaged") from error
        versions = [each.version for each in history.commits[-2:]]
        if len(versions) == 2 and versions[0] == current and versions[1] != current:
            history.commits.pop()
        elif versions[-1:] != [current]:  # An earlier release stored it.
            logs = {path.name for path in (folder / current).glob("log/*")}
            if Logged.of(current) or (logs and "0" not in logs):
                raise Unreadable("its history is missing or out of date")
            stored = datetime.fromtimestamp((folder / "current").stat().st_mtime, UTC)
            history.commits.append(Commit(change="loaded", version=current, time=stored))
        return history

    def stored(self) -> set[str]:
        return {each.version for each in self.commits} | set(self.tags.values())

    def names(self) -> dict[str, str]:
        """The stored version that each version, alias and tag stands for."""
        aliases = {alias: each.version for each in self.commits for alias in each.aliases}
        current, own = self.commits[-1].version, {version: version for version in self.stored()}
        return self.tags | own | aliases | {current: current}

    def replaced(self) -> dict[str, float]:
        """The versions that are neither current nor tagged, each with when it was last current."""
        times = {
            each.version: following.time.timestamp()
            for each, following in zip(self.commits, self.commits[1:], strict=False)
        }
        kept = {self.commits[-1].version, *self.tags.values()}
        return {version: time for version, time in times.items() if version not in kept}

    def without(self, versions: set[str]) -> "History":
        commits = [each for each in self.commits if each.version not in versions]
        return History(commits=commits, tags=self.tags, saved=self.saved)

    def with_tags(self, tags: dict[str, str], saved: dict[str, Commit]) -> "History":
        saved = {v: each for v, each in (self.saved | saved).items() if v in tags.values()}
        return History(commits=self.commits, tags=tags, saved=saved)

    def purged(self) -> "History":
        *earlier, last = self.without(set(self.replaced())).commits
        commits = [each.model_copy(update={"log": ""}) for each in earlier]
        return History(commits=[*commits, last], tags=self.tags, saved=self.saved)

"""A graph's versions in the order that they became current, and its tags."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field

from graphtap.protocol.schema import GraphHistory, HistoryEntry
from graphtap_server.catalog.manifest import Unreadable


class Commit(BaseModel):
    change: str
    who: str | None = None
    version: str = ""
    time: datetime = Field(default_factory=partial(datetime.now, UTC))
    aliases: list[str] = []  # What the same content was called in an earlier format.


class History(BaseModel):
    commits: list[Commit]  # The last is the current version's.
    tags: dict[str, str] = {}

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
        if versions[:-1] == [current] != versions[-1:]:
            history.commits.pop()
        elif versions[-1:] != [current]:  # An earlier release stored it.
            stored = datetime.fromtimestamp((folder / "current").stat().st_mtime, UTC)
            history.commits.append(Commit(change="loaded", version=current, time=stored))
        return history

    def names(self) -> dict[str, str]:
        """The version that each version, alias and tag stands for."""
        aliases = {alias: each.version for each in self.commits for alias in each.aliases}
        current = self.commits[-1].version
        own = {each.version: each.version for each in self.commits}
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
        return History(commits=commits, tags=self.tags)

    def for_reply(self) -> GraphHistory:
        def entry(commit: Commit) -> HistoryEntry:
            tags = sorted(tag for tag, version in self.tags.items() if version == commit.version)
            return HistoryEntry(**commit.model_dump(exclude={"aliases"}), tags=tags)

        return GraphHistory(history=list(map(entry, reversed(self.commits))))

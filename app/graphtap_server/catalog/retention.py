"""Removing files: those that nothing names, and old versions by their age and by a budget."""

import contextlib
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from graphtap_server.catalog.files import DISCARDED, DataFolder
from graphtap_server.catalog.history import Commit, History
from graphtap_server.catalog.holds import Holds
from graphtap_server.catalog.manifest import Manifest, Unreadable
from graphtap_server.settings import Settings

MAX_REPLACED_VERSIONS = 1000  # Of one graph, since each change looks through them.
RECEIPT_SECONDS = 86_400
File = tuple[str, str]  # A graph's folder, and a file of that graph.


def _versions_in(folder: Path) -> list[Path]:
    """Empty if it has gone, as one in staging may. `Path.glob` would take several times as long."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        return [folder / each.name for each in entries if each.is_dir() and each.name != "segments"]
    return []


def _segments_of(version: Path) -> Counter[str]:
    """The bytes that it has in each."""
    try:
        found = (version / "manifest.json").stat()
    except FileNotFoundError:
        raise Unreadable("its manifest is missing") from None
    return _cached_segments(version, found.st_ino, found.st_ctime_ns)


@lru_cache(4 * MAX_REPLACED_VERSIONS)
def _cached_segments(version: Path, *stamp: int) -> Counter[str]:
    """The manifest's `stamp` is only part of the cache's key."""
    sizes = Counter[str]()
    for each in Manifest.from_folder(version).arrays:
        sizes[each.segment] += each.bytes
    return sizes


def _files_of(version: Path) -> dict[File, int]:
    """Its segments and logs, with the bytes that it has in each."""
    sizes = {str(log): log.stat().st_size for log in version.glob("log/*")}
    with contextlib.suppress(Unreadable):
        sizes |= _segments_of(version)
    graph = version.parent.name
    return {(graph, file): size for file, size in sizes.items()}


def _has_past(graph: Path) -> bool:
    """Each change asks this of every graph, so it only lists folders."""
    versions = _versions_in(graph)
    with contextlib.suppress(FileNotFoundError):
        return len(versions) > 1 or any(os.listdir(f"{each}/log")[1:] for each in versions)  # noqa: PTH208
    return False


@dataclass
class _Usage:
    """Of the disk, by versions that share files."""

    sizes: dict[File, int] = field(default_factory=dict)
    users: Counter[File] = field(default_factory=Counter)  # How many versions have each.
    lasting: set[File] = field(default_factory=set)  # Those of current and tagged versions.
    # The versions that may go, each after the time of its last use, and with its files.
    expirable: list[tuple[float, Path, list[File]]] = field(default_factory=list)


class Retention:
    """Every call but `note_use` needs the folder's lock."""

    def __init__(self, settings: Settings, folder: DataFolder) -> None:
        self._settings, self._folder = settings, folder
        self._holds = Holds(folder.root / "holds")

    def hold(self, name: str, version: str, holder: object) -> None:
        self._holds.take(self._folder.of(name) / version, holder)

    def spare(self, folder: Path, holder: object) -> None:
        """Keep `empty_staging` from the folder of `staging` that this one lies in."""
        self._holds.take(folder, holder)

    def note_use(self, name: str, commit: Commit) -> None:
        """In the times of its folder and its log, which other servers see and a restart keeps."""
        with contextlib.suppress(OSError):  # It has been deleted, or has no log.
            os.utime(self._folder.of(name) / commit.version)
            os.utime(self._folder.log_of(name, commit))

    def note_deletion(self, graph: Path, receipt: Path) -> None:
        """Before it is made. The mark in the graph tells it from a later one of its name."""
        (graph / receipt.name).touch()
        receipt.parent.mkdir(exist_ok=True)
        for old in receipt.parent.iterdir():
            if time.time() - old.stat().st_mtime > RECEIPT_SECONDS:
                old.unlink()
        receipt.touch()

    def tidy(self, name: str) -> bool:
        """Remove what its history does not name. Says whether all of that could go."""
        folder, is_done = self._folder.of(name), True
        try:
            history = self._folder.history(name)
            named, used = history.stored(), set[str]()
            _segments_of(folder / self._folder.current(name))  # If it is damaged, all of it stays.
            for version in _versions_in(folder):
                if version.name in named or self._holds.is_held(version):
                    used.update(_segments_of(version))
                    is_done &= version.name in named
                else:
                    self._folder.discard(version)
        except (Unreadable, FileNotFoundError):
            return False
        for path in list(folder.glob("*/*.npy")):
            if f"{path.parent.name}/{path.name}" not in used:
                path.unlink()
        logs = {self._folder.log_of(name, each) for each in history.commits}
        for path in set(folder.glob("*/log/*")) - logs:
            path.unlink()
        return is_done

    @contextlib.contextmanager
    def tidied(self, name: str) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                self.tidy(name)
                self.empty_staging()

    def _expire_logs(self, name: str, history: History) -> None:
        """Those of a version that stays do not go with its folder."""
        replaced = history.replaced()
        kept_seconds = max(self._settings.history_seconds, self._settings.replaced_seconds)
        for commit, following in pairwise(history.commits):
            log = self._folder.log_of(name, commit)
            if commit.version not in replaced and log.is_file():
                last_used = max(log.stat().st_mtime, following.time.timestamp())
                if time.time() - last_used > kept_seconds:
                    log.unlink()

    def empty_staging(self, pattern: str = "*") -> None:
        """Of what interrupted changes left, and of discarded folders that nobody has open."""
        for folder in self._folder.staging.glob(f"{pattern}/"):
            if not any(map(self._holds.is_held, _versions_in(folder))):
                shutil.rmtree(folder, ignore_errors=True)

    def _survey(self, name: str, usage: _Usage) -> None:
        self._expire_logs(name, history := self._folder.history(name))
        replaced = history.replaced()
        surplus = sorted(replaced, key=replaced.__getitem__)[:-MAX_REPLACED_VERSIONS]
        for version in _versions_in(self._folder.of(name)):
            used, files = version.stat().st_mtime, _files_of(version)
            usage.users.update(files.keys())
            usage.sizes |= files
            is_idle = time.time() - used > self._settings.replaced_seconds
            if version.name not in replaced:
                usage.lasting |= files.keys()
            elif is_idle and not self._holds.is_held(version):
                last_used = 0 if version.name in surplus else max(used, replaced[version.name])
                usage.expirable.append((last_used, version, list(files)))

    def expire(self, needed_bytes: int = 0) -> None:
        """Old versions, and then the oldest of the rest until they are within their budget."""
        settings, usage = self._settings, _Usage()
        names = [name for name in self._folder.names() if _has_past(self._folder.of(name))]
        for name in names:
            with contextlib.suppress(Unreadable):
                self._survey(name, usage)
        total = sum(size for file, size in usage.sizes.items() if file not in usage.lasting)
        budget = (shutil.disk_usage(self._folder.root).free + total - needed_bytes) // 2
        budget = budget if settings.history_bytes is None else min(budget, settings.history_bytes)
        for last_used, version, files in sorted(usage.expirable):
            if time.time() - last_used > settings.history_seconds or total > budget:
                self._folder.discard(version)
                usage.users.subtract(files)
                total -= sum(usage.sizes[file] for file in files if not usage.users[file])
        for name in names:
            self.tidy(name)
        self.empty_staging(DISCARDED)

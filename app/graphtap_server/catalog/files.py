"""The data folder. docs/storage.md describes it.

Segments are written and synced first, then the manifest and the history, and replacing the graph's
`current` file commits them. So a kill at any point leaves the old version or the new one, whole.
"""

import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphtap_kernels.graph.parts import Outline, Place
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog import format_1
from graphtap_server.catalog.history import Commit, History
from graphtap_server.catalog.log import Log
from graphtap_server.catalog.manifest import (
    FORMAT,
    THREADS,
    Manifest,
    StoredArray,
    StoredVersion,
    Unreadable,
    bytes_of,
    damaged,
    digest,
    is_intact,
)

MIN_OWN_SEGMENT_BYTES = 1 << 20  # Smaller arrays share one, so that files follow the bytes.
ALIGNMENT = 64
DISCARDED = "*.discarded"  # In `staging`.


class State(NamedTuple):
    """Cheap to read, and different after every change to a graph."""

    current: str
    history: Hashable
    logs: dict[str, int]  # The sizes of those of the current version.


class Staged(NamedTuple):
    """Segments that have been written, and belong to no graph yet."""

    work: Path
    segments: dict[Path, list[StoredArray]]


@lru_cache(1024)
def _folder_of(graphs: Path, name: str) -> Path:
    # The hash keeps apart names that differ in case, on file systems that would not.
    return graphs / f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class DataFolder:
    def __init__(self, root: Path, durable: bool) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self.root = root = root.resolve()
        self.staging, self._graphs = root / "staging", root / "graphs"
        self._graphs.mkdir(exist_ok=True)
        self.staging.mkdir(exist_ok=True)
        self._lock_file, self.durable = (root / "lock").open("a"), durable
        self._sync(root)
        lock = os.fstat(self._lock_file.fileno())
        self.identity = digest([root.stat().st_ino, lock.st_ino, lock.st_ctime_ns])[:16]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Servers on one folder take turns. The kernel frees the lock of one that dies."""
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _sync(self, *paths: Path) -> None:
        for path in paths if self.durable else ():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def of(self, name: str) -> Path:
        return _folder_of(self._graphs, name)

    def _fresh_path(self) -> Path:
        return self.staging / secrets.token_hex(8)

    def discard(self, folder: Path) -> None:
        folder.rename(self._fresh_path().with_suffix(".discarded"))
        self._sync(folder.parent)

    def deletion_receipt(self, name: str, change_id: str) -> Path:
        return self.root / "deleted" / digest([name, change_id])[:32]

    def current(self, name: str) -> str:
        with open(f"{self.of(name)}/current", "rb", 0) as file:  # noqa: PTH123
            return file.read().decode("latin-1").strip()

    def log_of(self, name: str, commit: Commit) -> Path:
        return self.of(name) / commit.version / "log" / commit.log

    def begin(self, log: Log) -> Log:
        """Make its file, so that it survives a crash."""
        log.path.parent.mkdir(exist_ok=True)
        log.path.touch()
        self._sync(log.path.parent, log.path.parent.parent)
        return log

    def state(self, name: str) -> State:
        folder, current, history, logs = str(self.of(name)), self.current(name), None, []
        with contextlib.suppress(FileNotFoundError):
            history = (found := os.stat(f"{folder}/history.json")).st_ino, found.st_ctime_ns  # noqa: PTH116
        with contextlib.suppress(OSError), os.scandir(f"{folder}/{current}/log") as files:
            logs = [(each.name, each.stat().st_size) for each in files]
        return State(current, history, dict(logs))

    def names(self) -> list[str]:
        """Every change looks at every graph, so these calls do without `pathlib`, which is slow."""
        folders = (each for each in os.listdir(self._graphs) if "@" in each)  # noqa: PTH208
        return [
            each.partition("@")[0]
            for each in folders
            if os.path.exists(f"{self._graphs}/{each}/current")  # noqa: PTH110
        ]

    def states(self) -> dict[str, State]:
        return {name: self.state(name) for name in self.names()}

    def stamp(self, name: str) -> Hashable:
        """It changes whenever one of its files does."""
        found = [(path, path.stat()) for path in self.of(name).rglob("*") if path.is_file()]
        return frozenset((path, each.st_ino, each.st_ctime_ns) for path, each in found)

    def history(self, name: str) -> History:
        """Of the versions that are still stored."""
        history = History.read(folder := self.of(name), current := self.current(name))
        named = {each.version for each in history.commits} - {current}
        return history.without({version for version in named if not (folder / version).exists()})

    def size_of(self, name: str, version: str) -> int:
        return Manifest.from_folder(self.of(name) / version).bytes

    def open(self, name: str, version: str, host: Device) -> StoredVersion:
        folder = self.of(name)
        stored = StoredVersion(folder, Manifest.from_folder(folder / version))
        return stored if stored.manifest.format == FORMAT else format_1.converted(host, stored)

    def stage(self, arrays: dict[Place, HostArray], staged: Staged | None = None) -> Staged:
        """Write segments, perhaps beside others. It needs no lock, but whoever has that may sweep
        them away.
        """
        if not staged:
            (staged := Staged(self._fresh_path(), {})).work.mkdir()
        small = [place for place, array in arrays.items() if array.nbytes < MIN_OWN_SEGMENT_BYTES]
        segments = [[place] for place in arrays.keys() - small] + [small] * bool(small)
        files = [staged.work / f"{secrets.token_hex(8)}.npy" for _ in segments]

        def write(file: Path, places: list[Place]) -> list[int]:
            offsets = _save(file, [arrays[place] for place in places])
            self._sync(file)
            return offsets

        with ThreadPoolExecutor(THREADS) as threads:
            written = threads.map(write, files, segments)
            found = {a.place: a for a in threads.map(StoredArray.of, arrays, arrays.values())}
            for file, places, offsets in zip(files, segments, written, strict=True):
                hashes = [found[place].sha256 for place in places]
                segment = f"segments/{digest(hashes) if hashes[1:] else hashes[0]}.npy"
                for place, offset in zip(places, offsets, strict=True):
                    found[place].segment, found[place].offset = segment, offset
                staged.segments[file] = [found[place] for place in places]
        return staged

    @contextmanager
    def storing(
        self,
        name: str,
        outline: Outline,
        staged: Staged,
        kept: Sequence[StoredArray],
        version_or_commit: str | Commit,
    ) -> Iterator[StoredVersion]:
        """Put the staged arrays beside those that are `kept`. Unless the block raises, they are
        then stored under the given version; or with a commit, as the current one, by their content.
        """
        home, is_repair = self.of(name), False
        folder = home if home.exists() else staged.work / "graph"
        (folder / "segments").mkdir(parents=True, exist_ok=True)
        for file, own in staged.segments.items():
            # One that is there already stays, since servers may have it mapped.
            if not is_intact(folder, own):
                is_repair |= (folder / own[0].segment).exists()
                file.replace(folder / own[0].segment)
        found = [each for own in staged.segments.values() for each in own]
        found += [self._adopt(folder, staged.work, each) for each in kept]
        self._sync(folder / "segments", folder)
        manifest = Manifest(outline=outline, arrays=sorted(found, key=lambda a: a.place))
        commit = version_or_commit if isinstance(version_or_commit, Commit) else None
        manifest.version = manifest.content if commit else str(version_or_commit)
        yield StoredVersion(folder, manifest, is_repair=is_repair)

        (version := folder / manifest.version).mkdir(exist_ok=True)
        if "loaded" in outline:  # So that a server that knows no changes refuses it.
            (version / "log").mkdir(exist_ok=True)
        self.replace(version / "manifest.json", manifest.to_json())
        os.utime(version, (0, 0))  # A folder's time is its version's last use, and it has had none.
        self._sync(folder)
        if commit:
            self.commit(name, commit.model_copy(update={"version": manifest.version}), folder)
        if folder != home:
            folder.rename(home)
            self._sync(self._graphs)

    def commit(self, name: str, commit: Commit, folder: Path | None = None) -> None:
        """Make a stored version the current one."""
        folder, history = folder or self.of(name), History(commits=[])
        with contextlib.suppress(Unreadable, FileNotFoundError):  # It is new, or starts anew.
            history = self.history(name)
        last = history.commits[-1] if history.commits else None
        if not last or last.version != commit.version or last.is_logged:
            history.commits.append(commit)
        self.replace(folder / "history.json", history.model_dump_json())
        self.replace(folder / "current", commit.version + "\n")

    def write_history(self, name: str, history: History) -> None:
        self.replace(self.of(name) / "history.json", history.model_dump_json())

    def replace(self, path: Path, text: str) -> None:
        (work := self._fresh_path()).mkdir()
        (work / path.name).write_text(text, "utf-8")
        self._sync(work / path.name)
        (work / path.name).replace(path)
        self._sync(path.parent)
        work.rmdir()

    def _adopt(self, folder: Path, work: Path, array: StoredArray) -> StoredArray:
        """A file of format 1 is a segment already, under another name."""
        if not (folder / array.segment).exists():
            raise damaged(array)
        if array.segment.startswith("segments/"):
            return array
        file, segment = work / secrets.token_hex(8), f"segments/{array.sha256}.npy"
        try:
            file.hardlink_to(folder / array.segment)
        except OSError:  # Not every file system has links.
            self._sync(shutil.copyfile(folder / array.segment, file))
        file.replace(folder / segment)
        return array.model_copy(update={"segment": segment})


def _save(file: Path, arrays: list[HostArray]) -> list[int]:
    """As one array of bytes, and gives their offsets. `numpy.save` hides a full disk's errno."""
    gaps = [-array.nbytes % ALIGNMENT for array in arrays]
    sizes = (array.nbytes + gap for array, gap in zip(arrays, gaps, strict=True))
    *offsets, size = accumulate(sizes, initial=0)
    with file.open("wb") as out:
        header = {"descr": "|u1", "fortran_order": False, "shape": (size,)}
        np.lib.format.write_array_header_1_0(out, header)
        for array, gap in zip(arrays, gaps, strict=True):
            out.writelines([bytes_of(array), bytes(gap)])
    return offsets

"""The data folder. docs/storage.md describes it.

Segments are written and synced first, then the manifest, and replacing the graph's `current` file
commits them. So a kill at any point leaves the old version or the new one, whole.
"""

import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import numpy as np

from graphtap_kernels.graph.parts import Outline, Place
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog import format_1
from graphtap_server.catalog.manifest import (
    FORMAT,
    THREADS,
    Manifest,
    StoredArray,
    StoredVersion,
    Unreadable,
    bytes_of,
    digest,
)

MIN_OWN_SEGMENT_BYTES = 1 << 20  # Smaller arrays share one, so that files follow the bytes.
ALIGNMENT = 64


class DataFolder:
    def __init__(self, root: Path, durable: bool) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self.staging, self._graphs = root.resolve() / "staging", root.resolve() / "graphs"
        self._graphs.mkdir(exist_ok=True)
        self.staging.mkdir(exist_ok=True)
        self._lock_file, self._durable = (root / "lock").open("a"), durable
        self._sync(root)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Servers on one folder take turns. The kernel frees the lock of one that dies."""
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _sync(self, *paths: Path) -> None:
        for path in paths if self._durable else ():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _folder(self, name: str) -> Path:
        # The hash keeps apart names that differ in case, on file systems that would not.
        return self._graphs / f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    def _fresh_path(self) -> Path:
        return self.staging / secrets.token_hex(8)

    def current_versions(self) -> dict[str, str]:
        pointers = self._graphs.glob("*@*/current")
        return {p.parent.name.partition("@")[0]: p.read_text("latin-1").strip() for p in pointers}

    def size_of(self, name: str) -> int:
        return sum(path.stat().st_size for path in self._folder(name).glob("*/*.npy"))

    def open(self, name: str, version: str, host: Device) -> StoredVersion:
        folder = self._folder(name)
        stored = StoredVersion(folder, _manifest_in(folder, version))
        return stored if stored.manifest.format == FORMAT else format_1.converted(host, stored)

    @contextmanager
    def storing(
        self,
        name: str,
        outline: Outline,
        arrays: dict[Place, HostArray],
        kept: Sequence[StoredArray] = (),
        current: Manifest | None = None,
        version: str = "",
    ) -> Iterator[StoredVersion]:
        """Write `arrays` beside those that are `kept`. Unless the block raises, the version then
        becomes the current one. It is named by its content unless `version` says otherwise.
        """
        work, home = self._fresh_path(), self._folder(name)
        folder = home if home.exists() else work / "graph"
        try:
            work.mkdir()
            (folder / "segments").mkdir(parents=True, exist_ok=True)
            found = [self._adopt(folder, work, each) for each in kept]
            found += self._write_segments(folder, work, arrays)
            self._sync(folder / "segments", folder)
            manifest = Manifest(outline=outline, arrays=sorted(found, key=lambda a: a.place))
            manifest.version = version or manifest.content
            if current and current.content == manifest.content:
                manifest.aliases = sorted({current.version, *current.aliases} - {manifest.version})
            yield (stored := StoredVersion(folder, manifest))

            (folder / manifest.version).mkdir(exist_ok=True)
            (folder / manifest.version / "log").unlink(missing_ok=True)
            self._replace(folder / manifest.version / "manifest.json", work, manifest.to_json())
            self._sync(folder)
            self._replace(folder / "current", work, manifest.version + "\n")
            if folder != home:
                stored.folder = folder.rename(home)
                self._sync(self._graphs)
        finally:
            self.tidy(name)

    def _replace(self, path: Path, work: Path, text: str) -> None:
        (work / path.name).write_text(text, "utf-8")
        self._sync(work / path.name)
        (work / path.name).replace(path)
        self._sync(path.parent)

    def _adopt(self, folder: Path, work: Path, array: StoredArray) -> StoredArray:
        """A file of format 1 is a segment already, under another name."""
        if array.segment.startswith("segments/"):
            return array
        file, segment = work / secrets.token_hex(8), f"segments/{array.sha256}.npy"
        try:
            file.hardlink_to(folder / array.segment)
        except OSError:  # Not every file system has links.
            self._sync(shutil.copyfile(folder / array.segment, file))
        file.replace(folder / segment)
        return array.model_copy(update={"segment": segment})

    def _write_segments(
        self, folder: Path, work: Path, arrays: dict[Place, HostArray]
    ) -> list[StoredArray]:
        """Always afresh, since a segment of the same name may be damaged."""
        small = [place for place, array in arrays.items() if array.nbytes < MIN_OWN_SEGMENT_BYTES]
        segments = [[place] for place in arrays.keys() - small] + [small] * bool(small)

        def write(number: int, places: list[Place]) -> list[int]:
            offsets = _save(work / f"{number}.npy", [arrays[place] for place in places])
            self._sync(work / f"{number}.npy")
            return offsets

        with ThreadPoolExecutor(THREADS) as threads:
            written = threads.map(write, range(len(segments)), segments)
            found = {a.place: a for a in threads.map(StoredArray.of, arrays, arrays.values())}
            for number, (places, offsets) in enumerate(zip(segments, written, strict=True)):
                hashes = [found[place].sha256 for place in places]
                segment = f"segments/{digest(hashes) if hashes[1:] else hashes[0]}.npy"
                (work / f"{number}.npy").replace(folder / segment)
                for place, offset in zip(places, offsets, strict=True):
                    found[place].segment, found[place].offset = segment, offset
        return list(found.values())

    def delete(self, name: str) -> None:
        self._folder(name).rename(self._fresh_path())
        self._sync(self._graphs)
        self.tidy(name)

    def tidy(self, name: str | None = None) -> None:
        """Remove what was replaced, and what an interrupted change left behind."""
        for folder in self._graphs.glob("*@*") if name is None else [self._folder(name)]:
            with contextlib.suppress(Unreadable, FileNotFoundError):  # Then all of it stays.
                manifest = _manifest_in(folder, (folder / "current").read_text("latin-1").strip())
                used = {each.segment for each in manifest.arrays}
                for path in list(folder.glob("*/*.npy")):
                    if f"{path.parent.name}/{path.name}" not in used:
                        path.unlink()
                for path in list(folder.glob("*/")):
                    if path.name not in ("segments", manifest.version):
                        path.rename(self._fresh_path())
        for debris in self.staging.iterdir():
            shutil.rmtree(debris, ignore_errors=True)


def _manifest_in(folder: Path, version: str) -> Manifest:
    manifest = Manifest.from_file(folder / version / "manifest.json", version)
    if (folder / version / "log").exists():  # To serve it without would undo those changes.
        raise Unreadable(
            "it has a log of changes, which this release cannot read; upgrade graphtap"
        )
    return manifest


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

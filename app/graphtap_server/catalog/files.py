"""Graphs on disk. docs/storage.md describes the format.

A version is written under `staging`, synced and renamed into place; replacing the graph's `current`
file then commits it. So a kill at any point leaves the old version or the new one, whole.
"""

import fcntl
import hashlib
import json
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from graphtap.protocol.arrays import code_of, dtype_of
from graphtap_kernels.graph.parts import Outline, Place
from graphtap_kernels.runtime.portable import HostArray

FORMAT = 1
THREADS = 8  # Hashing and writing both let go of the GIL.


class Unreadable(Exception):
    """Says what is wrong with a stored version, without naming a path."""


class StoredArray(BaseModel):
    place: Place
    dtype: str
    shape: tuple[int, ...]
    sha256: str

    @classmethod
    def of(cls, place: Place, array: HostArray) -> "StoredArray":
        checksum = hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()
        return cls(place=place, dtype=str(code_of(array.dtype)), shape=array.shape, sha256=checksum)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * dtype_of(self.dtype).itemsize


class Manifest(BaseModel):
    format: int = FORMAT
    outline: Outline
    arrays: list[StoredArray]  # Array i is the file `i.npy`.

    @property
    def version(self) -> str:
        """A hash of the content, so it also vouches for the manifest itself."""
        arrays = [[each.place, each.dtype, each.shape, each.sha256] for each in self.arrays]
        text = json.dumps([self.outline, arrays], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)


class Store:
    def __init__(self, root: Path, durable: bool) -> None:
        self.staging, self._graphs, self._durable = root / "staging", root / "graphs", durable
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._graphs.mkdir(exist_ok=True)
        self.staging.mkdir(exist_ok=True)
        self._lock_file = (root / "lock").open("a")
        self._sync(root)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Servers on one folder take turns. The kernel frees the lock of one that dies."""
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _sync(self, path: Path) -> None:
        if self._durable:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _folder(self, name: str) -> Path:
        # The hash keeps apart names that differ in case, on file systems that would not.
        return self._graphs / f"{name}@{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    def _discard(self, path: Path) -> None:
        if path.exists():
            path.rename(self.staging / secrets.token_hex(8))

    def current_versions(self) -> dict[str, str]:
        pointers = self._graphs.glob("*@*/current")
        return {p.parent.name.partition("@")[0]: p.read_text("latin-1").strip() for p in pointers}

    def tidy(self, name: str | None = None) -> None:
        """Remove what was replaced, and what an interrupted change left behind."""
        for folder in self._graphs.glob("*@*") if name is None else [self._folder(name)]:
            versions = list(folder.glob("*/manifest.json"))
            pointer = folder / "current"
            current = folder / pointer.read_text("latin-1").strip() if pointer.exists() else None
            if any(manifest.parent == current for manifest in versions):
                for manifest in versions:
                    if manifest.parent != current:
                        self._discard(manifest.parent)
        for debris in self.staging.iterdir():
            shutil.rmtree(debris, ignore_errors=True)

    def write(
        self,
        name: str,
        outline: Outline,
        arrays: dict[Place, HostArray],
        base: Manifest | None = None,
        dropped: Set[Place] = frozenset(),
        try_out: Callable[[Manifest, Path], None] | None = None,
    ) -> Manifest:
        """Store a version and make it current. What `base` keeps is linked, not copied.

        `try_out` is shown the staged files first, and may refuse them by raising.
        """
        folder, work = self._folder(name), self.staging / secrets.token_hex(8)
        kept = {each.place: (i, each) for i, each in enumerate(base.arrays)} if base else {}
        places = sorted((kept.keys() - dropped) | arrays.keys())

        def write_file(number: int, place: Place) -> None:
            file = work / f"new/{number}.npy"
            if place in arrays:
                _save(file, arrays[place])
                self._sync(file)
            elif base:
                file.hardlink_to(folder / base.version / f"{kept[place][0]}.npy")

        def describe(place: Place) -> StoredArray:
            return StoredArray.of(place, arrays[place]) if place in arrays else kept[place][1]

        try:
            (work / "new").mkdir(parents=True)
            with ThreadPoolExecutor(THREADS) as threads:
                written = threads.map(write_file, range(len(places)), places)
                manifest = Manifest(outline=outline, arrays=list(threads.map(describe, places)))
                list(written)
            if try_out:
                try_out(manifest, work / "new")
            self._commit(folder, work, manifest)
        finally:
            self.tidy(name)
        return manifest

    def _commit(self, folder: Path, work: Path, manifest: Manifest) -> None:
        (work / "new/manifest.json").write_text(manifest.model_dump_json(indent=1), "utf-8")
        (work / "current").write_text(manifest.version + "\n")
        version = (work / "new").rename(work / manifest.version)
        for path in (version / "manifest.json", version, work / "current", work):
            self._sync(path)
        if not folder.exists():
            work.rename(folder)
            self._sync(self._graphs)
            return
        if (folder / manifest.version).exists():  # The same content, or a damaged copy of it.
            for file in version.iterdir():
                file.replace(folder / manifest.version / file.name)
            self._sync(folder / manifest.version)
        else:
            version.rename(folder / manifest.version)
            self._sync(folder)
        (work / "current").replace(folder / "current")
        self._sync(folder)

    def delete(self, name: str) -> None:
        self._discard(self._folder(name))
        self._sync(self._graphs)
        self.tidy(name)

    def manifest(self, name: str, version: str) -> Manifest:
        try:
            fields = json.loads((self._folder(name) / version / "manifest.json").read_bytes())
            if fields["format"] > FORMAT:
                raise Unreadable(
                    f"it is stored in format {fields['format']}, and this release reads up to "
                    f"format {FORMAT}; upgrade graphtap"
                )
            manifest = Manifest(**fields)
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise Unreadable("its manifest is missing or damaged") from error
        if manifest.version != version:
            raise Unreadable("its manifest is damaged")
        return manifest

    def read(
        self,
        name: str,
        manifest: Manifest,
        mapped: bool,
        check: bool = True,
        staged: Path | None = None,
    ) -> dict[Place, HostArray]:
        folder = staged or self._folder(name) / manifest.version

        def load(number: int, stored: StoredArray) -> HostArray:
            mode: Literal["r"] | None = "r" if mapped and stored.bytes else None
            try:
                array = np.asarray(np.load(folder / f"{number}.npy", mode)).view(
                    dtype_of(stored.dtype)
                )
                if not check or StoredArray.of(stored.place, array) == stored:
                    return array
            except Exception as error:  # A damaged header can raise nearly anything.
                if isinstance(error, MemoryError):
                    raise Unreadable("there is not enough memory for it") from error
            raise Unreadable(f"the file of {' '.join(stored.place).strip()} is missing or damaged")

        with ThreadPoolExecutor(THREADS) as threads:
            loaded = threads.map(load, range(len(manifest.arrays)), manifest.arrays)
            return {
                stored.place: array for stored, array in zip(manifest.arrays, loaded, strict=True)
            }


def _save(file: Path, array: HostArray) -> None:
    """As `numpy.save`, which would hide a full disk's errno."""
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, np.lib.format.header_data_from_array_1_0(array))
        out.write(array.reshape(-1).view(np.uint8).data)

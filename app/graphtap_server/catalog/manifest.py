"""What a stored version consists of, and reading its arrays. docs/storage.md has the format."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from graphtap.protocol.arrays import code_of, dtype_of
from graphtap_kernels.graph.parts import Outline, Place, is_topology
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog.mapping import mapped

FORMAT = 2
THREADS = 8  # Hashing, reading and writing all let go of the GIL.


class Unreadable(Exception):
    """Says what is wrong with a stored version, without naming a path."""


def bytes_of(array: HostArray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class StoredArray(BaseModel):
    place: Place
    dtype: str
    shape: tuple[int, ...]
    sha256: str
    segment: str = ""  # The file's path within the graph's folder.
    offset: int = 0  # Within the segment's data.

    @classmethod
    def of(cls, place: Place, array: HostArray) -> "StoredArray":
        checksum = hashlib.sha256(bytes_of(array)).hexdigest()
        return cls(place=place, dtype=str(code_of(array.dtype)), shape=array.shape, sha256=checksum)

    @property
    def content(self) -> tuple[Any, ...]:
        return self.place, self.dtype, self.shape, self.sha256

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * dtype_of(self.dtype).itemsize


class Manifest(BaseModel):
    format: int = FORMAT
    version: str = ""
    outline: Outline
    arrays: list[StoredArray]

    @cached_property
    def content(self) -> str:
        return digest([self.outline, [each.content for each in self.arrays]])[:16]

    @cached_property
    def topology(self) -> str:
        """Equal for versions that differ only in their columns."""
        outline = {key: value for key, value in self.outline.items() if key != "datetimes"}
        return digest([outline, [each.content for each in self.arrays if is_topology(each.place)]])

    @property
    def load(self) -> str:
        return str(self.outline["loaded"][0]) if "loaded" in self.outline else self.topology[:16]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)

    def to_json(self) -> str:
        fields = self.model_dump(mode="json")
        return json.dumps(fields | {"checksum": digest(fields)})

    @classmethod
    def from_folder(cls, folder: Path) -> "Manifest":
        version = folder.name
        try:
            fields = json.loads((folder / "manifest.json").read_bytes())
            if fields["format"] > FORMAT:
                raise Unreadable(
                    f"it is stored in format {fields['format']}, and this release reads up to "
                    f"format {FORMAT}; upgrade graphtap"
                )
            manifest = cls(**fields)
            if manifest.format == 1:  # Its version is its checksum, and array i is the file i.npy.
                manifest.version = manifest.content
                for number, each in enumerate(manifest.arrays):
                    each.segment = f"{version}/{number}.npy"
            elif fields.pop("checksum") != digest(fields):
                manifest.version = ""
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise Unreadable("its manifest is missing or damaged") from error
        if manifest.version != version:
            raise Unreadable("its manifest is damaged")
        return manifest


@dataclass
class StoredVersion:
    folder: Path  # The graph's.
    manifest: Manifest
    unsaved: dict[Place, HostArray] = field(default_factory=dict)  # Converted, and not yet stored.
    is_repair: bool = False  # Writing it has replaced damaged files.

    def without(self, gone: Set[Place]) -> tuple[list[StoredArray], dict[Place, HostArray]]:
        """The other arrays: those whose segments can be kept, and those to write.

        No version may keep a segment that has a dropped array in it, or a purge would miss that.
        """
        stale = {each.segment for each in self.manifest.arrays if each.place in gone} | {""}
        rest = [each for each in self.manifest.arrays if each.place not in gone]
        moved = {each.place for each in rest if each.segment in stale}
        kept = [each for each in rest if each.place not in moved]
        return kept, self.read(moved, is_mapped=False, check=True)

    def read(
        self, places: Collection[Place] | None = None, *, is_mapped: bool, check: bool
    ) -> dict[Place, HostArray]:
        found, by_segment = {}, defaultdict(list)
        for each in self.manifest.arrays:
            if places is None or each.place in places:
                if each.place in self.unsaved:
                    found[each.place] = self.unsaved[each.place]
                else:
                    by_segment[each.segment].append(each)

        def load(own: list[StoredArray]) -> dict[Place, HostArray]:
            arrays = _read_checked(self.folder, own, is_mapped, check)
            # Mapped afresh, so that the pages that were checked do not count as this process's.
            return _read_segment(self.folder, own, True) if is_mapped and check else arrays

        with ThreadPoolExecutor(THREADS) as threads:
            for arrays in threads.map(load, by_segment.values()):
                found |= arrays
        return found


def damaged(array: StoredArray) -> Unreadable:
    return Unreadable(f"the file of {' '.join(array.place).strip()} is missing or damaged")


def is_intact(folder: Path, own: list[StoredArray]) -> bool:
    try:
        return bool(_read_checked(folder, own, is_mapped=True, check=True))
    except Unreadable:
        return False


def _read_checked(
    folder: Path, own: list[StoredArray], is_mapped: bool, check: bool
) -> dict[Place, HostArray]:
    try:
        arrays = _read_segment(folder, own, is_mapped)
    except MemoryError:
        raise
    except Exception as error:  # A damaged header can raise nearly anything.
        raise damaged(own[0]) from error
    for each in own if check else ():
        if StoredArray.of(each.place, arrays[each.place]).content != each.content:
            raise damaged(each)
    return arrays


def _read_segment(folder: Path, own: list[StoredArray], is_mapped: bool) -> dict[Place, HostArray]:
    with (folder / own[0].segment).open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        start, whole, found = file.tell(), mapped(file) if is_mapped else None, {}
        for each in own:
            begin = file.seek(start + each.offset)
            data = (
                np.fromfile(file, np.uint8, each.bytes)
                if whole is None
                else whole[begin : begin + each.bytes]
            )
            found[each.place] = data.view(dtype_of(each.dtype)).reshape(each.shape)
    return found

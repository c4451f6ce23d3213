"""The indexes that a graph's readers use, noted in its folder so that a start can build them.

It is only a hint. So it is written in place, with no lock and no sync: a record that is torn fails
its checksum, and the servers that use the graph write it again.
"""

import json
import logging
import pkgutil
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphtap_kernels.graph.indexes import Use
from graphtap_kernels.graph.schema import EdgeType
from graphtap_server.catalog.manifest import digest

log = logging.getLogger("graphtap")

FILE = "indexes.json"
COLLECTIONS: dict[str, Any] = {"edge_type": EdgeType._make, "tuple": tuple, "set": frozenset}


def _plain(value: Hashable) -> Any:
    if isinstance(value, frozenset):
        return {"set": sorted(map(_plain, value), key=json.dumps)}
    if isinstance(value, tuple):
        return {"edge_type" if isinstance(value, EdgeType) else "tuple": list(map(_plain, value))}
    return value


def _collection(plain: dict[str, list[Any]]) -> Any:
    ((kind, items),) = plain.items()
    return COLLECTIONS[kind](items)


def _line_of(use: Use) -> str:
    name = f"{use.function.__module__}:{use.function.__qualname__}"
    # An argument that JSON lacks must not end the sweep. A start then finds no such index.
    return json.dumps([name, _plain(use.arguments), use.takes_snapshot], default=repr)


def _use_in(line: str) -> Use:
    name, arguments, takes_snapshot = json.loads(line, object_hook=_collection)
    if not name.startswith("graphtap_kernels."):
        raise LookupError(name)
    if _line_of(use := Use(pkgutil.resolve_name(name), arguments, takes_snapshot)) != line:
        raise LookupError(name)  # The kernels only import it.
    return use


class IndexRecord:
    """One server's part in a graph's record, which has the indexes of every replica."""

    def __init__(self, folder: Path) -> None:
        self._path, self._own, self._has_warned = folder / FILE, set[str](), False

    def _lines(self) -> set[str]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(self._path.read_bytes())
            if digest(record["uses"]) == record["checksum"]:
                return set(record["uses"])
        return set()

    def read(self) -> list[Use]:
        """They become this server's own. Those that this release does not know are left out."""
        self._own, uses = self._lines(), []
        for line in sorted(self._own):
            with suppress(ValueError, LookupError, TypeError, AttributeError, ImportError):
                uses.append(_use_in(line))
        return uses

    def write(self, uses: Iterable[Use]) -> None:
        """If another replica still needs one that this one drops, it will put it back."""
        own = set(map(_line_of, uses))
        if not own and not self._own:
            return
        stored = self._lines()
        if (wanted := stored - self._own | own) != stored:
            record = {"uses": sorted(wanted), "checksum": digest(sorted(wanted))}
            try:
                self._path.write_text(json.dumps(record), "utf-8")
            except OSError as error:
                if not (self._has_warned or isinstance(error, FileNotFoundError)):
                    log.warning("%s cannot be written (%s).", self._path, error.strerror)
                    self._has_warned = True
                return
        self._own = own

    def erase(self) -> None:
        with suppress(OSError):
            self._path.unlink()

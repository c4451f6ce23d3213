"""From a place in a graph's history to a version that can be served."""

import copy
import logging
from contextlib import suppress

from graphtap_kernels.graph import snapshot
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.journal import Position
from graphtap_server.catalog.manifest import FORMAT, StoredVersion
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.resident import Resident
from graphtap_server.catalog.retention import Retention
from graphtap_server.catalog.served import Served

log = logging.getLogger("graphtap")


def may_move(served: Served) -> bool:
    """To a later checkpoint. One that is served from files opens that anew, and lets them go."""
    return not served.mapped


class Opener:
    """Every call needs the folder's lock."""

    def __init__(
        self, folder: DataFolder, placement: Placement, resident: Resident, retention: Retention
    ) -> None:
        self._folder, self._placement = folder, placement
        self._resident, self._retention = resident, retention

    def served_at(self, name: str, position: Position) -> Served:
        """From the latest version before it that is open, or else from its files."""
        commit = position.commit
        known = {s.info.version: s for s in self._resident.all() if s.info.name == name}
        for start in range(position.entries, -1, -1):
            served = known.get(position.version_after(start))
            if served and (may_move(served) or served.commit.version == commit.version):
                return self.replayed(served, position, start)
        stored = self._migrated(name, commit.version)
        served = self._resident.open(name, stored)
        try:
            return self.replayed(served, position, 0)
        except MemoryError:
            if served.local.device is self._placement.host:
                raise
        log.warning("Graph %r is served by the CPU: its changes do not fit on the GPU.", name)
        return self.replayed(self._placement.open(name, stored, on_cpu=True), position, 0)

    def replayed(self, served: Served, position: Position, start: int) -> Served:
        """`served` is the version after the first `start` entries of the position's log."""
        local, (commit, changes, entries) = served.local, position
        if start == entries:
            made = served if served.commit.version == commit.version else copy.copy(served)
            made.commit, made.entries = commit, entries
            return made
        with self._placement.changing(served):
            for step in changes.steps(start, entries):
                local = snapshot.commit(local, step)
        return self._placement.after(served, local, position.version, commit, entries)

    def files_of(self, name: str, version: str) -> StoredVersion:
        """Always read afresh, since another server may have stored the same version anew."""
        allocator = self._placement.allocator(self._folder.size_of(name, version))
        with suppress(OSError), self._placement.building(allocator):
            return self._folder.open(name, version, self._placement.host)
        return self._folder.open(name, version, self._placement.host)  # No room to spill to.

    def _migrated(self, name: str, version: str) -> StoredVersion:
        """In the present format, if the disk has room."""
        if (old := self.files_of(name, version)).manifest.format == FORMAT:
            return old
        old.read(is_mapped=True, check=True)  # A damaged graph stays as it is.
        kept, arrays = old.without(set())
        try:
            with (
                self._retention.tidied(name),
                self._folder.storing(
                    name, old.manifest.outline, self._folder.stage(arrays), kept, version
                ),
            ):
                del old
            log.warning("Graph %r is now in format 2, which earlier releases cannot read.", name)
        except OSError as error:
            log.warning("Graph %r is not converted until the next start: %s.", name, error.strerror)
        return self.files_of(name, version)

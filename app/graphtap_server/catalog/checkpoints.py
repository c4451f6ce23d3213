"""Storing a version that changes led to, so that its log need not be replayed from the start."""

import logging
from typing import NamedTuple
from weakref import WeakKeyDictionary

from graphtap_kernels.arrays.id_sets import IdSet
from graphtap_kernels.graph import parts
from graphtap_kernels.runtime.memory import charging
from graphtap_server.catalog.files import MIN_OWN_SEGMENT_BYTES, DataFolder, Staged
from graphtap_server.catalog.manifest import StoredArray
from graphtap_server.catalog.placement import Arrays
from graphtap_server.catalog.served import Served
from graphtap_server.catalog.store import GraphStore

log = logging.getLogger("graphtap")


class Prepared(NamedTuple):
    served: Served
    staged: Staged
    kept: list[StoredArray]


class Checkpoints:
    def __init__(self, store: GraphStore, folder: DataFolder, seconds: float) -> None:
        self._store, self._folder, self._seconds = store, folder, seconds
        # How each part was last stored, and the ids that had been removed by then.
        self._stored = WeakKeyDictionary[parts.Part, tuple[IdSet, StoredArray]]()

    def is_due(self, served: Served, cost: float) -> bool:
        """Whether replaying its log would take about as long as reading it."""
        return cost > self._seconds * (1 + served.info.bytes / 1e9)

    def prepare(self, served: Served) -> Prepared:
        """The long part, which any thread may do with no lock. One array is copied at a time."""
        graph, folder, kept, small = served.local, self._folder, [], Arrays()
        device, staged = graph.device, folder.stage({})

        def write(arrays: Arrays) -> None:
            small.update({at: a for at, a in arrays.items() if a.nbytes < MIN_OWN_SEGMENT_BYTES})
            folder.stage({at: a for at, a in arrays.items() if at not in small}, staged)

        with device.working(), charging(device.index_memory):
            write({at: parts.on_host(device, a) for at, a in parts.topology_arrays(graph).items()})
            for place, part in parts.table_parts(graph).items():
                removed = graph.topology.removed(parts.owner_at(*place[:2]))
                removed_then, earlier = self._stored.get(part, (None, None))
                if (
                    earlier
                    and removed_then is removed
                    and (folder.of(served.info.name) / earlier.segment).exists()
                ):
                    kept.append(earlier)
                    continue
                write({place: parts.array_of(graph, place, part)})
                if place not in small:
                    self._stored[part] = removed, list(staged.segments.values())[-1][0]
        return Prepared(served, folder.stage(small, staged), kept)

    def _keep(self, prepared: Prepared) -> None:
        served, staged, kept = prepared
        name, version = served.info.name, served.info.version
        with self._folder.storing(name, parts.outline_of(served.local), staged, kept, version):
            pass  # It is served already, so there is nothing to try first.

    # While the store is `changing`

    def save(self, served: Served) -> None:
        """Give a version files of its own, if it has none."""
        if not (self._folder.of(served.info.name) / served.info.version / "manifest.json").exists():
            self._keep(self.prepare(served))

    def finish(self, prepared: Prepared) -> None:
        """Its log starts with the changes that have come since it was prepared."""
        name, store = prepared.served.info.name, self._store
        head, entries = store.journal(name).head, prepared.served.entries
        with store.tidied(name):
            if entries and head.commit.log == prepared.served.commit.log:
                self._keep(prepared)
                later = list(head.log.records(entries, head.entries))
                store.commit(name, head._replace(entries=entries).as_commit(), later)

    def make(self, name: str) -> None:
        """Both parts at once, if the current version has changes."""
        if (served := self._store.head(name)).entries:
            self.finish(self.prepare(served))

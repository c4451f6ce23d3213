"""A version while it is served: its snapshot, its views, and the indexes that it has ready."""

import copy
import logging
import math
import time
from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np

from graphtap.protocol.errors import Conflict, InvalidRequest, ViewGone
from graphtap.protocol.requests import Before, OnGraph
from graphtap.protocol.times import DATES
from graphtap_kernels.arrays.checks import check_ids
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.indexes import Use, Uses
from graphtap_kernels.graph.schema import Owner, by_type
from graphtap_kernels.graph.snapshot import RecentViews, Snapshot, TimeLimit
from graphtap_kernels.graph.topology import digest_of
from graphtap_kernels.links.time_limits import earliest, time_limit
from graphtap_kernels.links.views import make_view
from graphtap_server.catalog.description import describe
from graphtap_server.catalog.history import Commit
from graphtap_server.catalog.manifest import Manifest, digest

log = logging.getLogger("graphtap")


class Key(NamedTuple):
    """Where a shard finds a version: a stored one, after so many entries of one of its logs."""

    name: str
    version: str
    log: str = ""
    entries: int = 0

    @property
    def stored(self) -> "Key":
        return Key(self.name, self.version)

    @property
    def whole_log(self) -> "Key":
        """Equal for all the versions in one log."""
        return self._replace(entries=0)


class Served:
    """`graph` is what operations read. It is `local` itself, unless shards stand in for that.

    `manifest` and the two sets of places are of the stored version that it was opened from.
    """

    def __init__(
        self,
        name: str,
        manifest: Manifest,
        graph: Snapshot,
        local: Snapshot,
        mapped: Set[parts.Place],
        in_shards: Set[parts.Place],
    ) -> None:
        self.manifest, self.graph, self.local = manifest, graph, local
        self.mapped, self.in_shards, self.is_changed = mapped, in_shards, False
        self.commit = Commit(change="", version=manifest.version)  # Whose files it needs.
        self.entries = 0  # Of that commit's log.
        self.cost = 0.0  # Seconds to replay the changes from the version that was open before it.
        self.last_used = self.use_noted = -math.inf
        self.is_pinned, self._views = False, RecentViews()
        self._describe(name, manifest.version)

    def after(self, version: str, graph: Snapshot, local: Snapshot) -> "Served":
        made = copy.copy(self)
        made.graph, made.local, made.is_changed, made.is_pinned = graph, local, True, False
        made.last_used, made._views = time.monotonic(), RecentViews()
        made._describe(self.info.name, version)
        # What a change allocates on the host counts among the indexes.
        made.host_arrays = {k: n for k, n in made.host_arrays.items() if k in self.host_arrays}
        return made

    def take_over_from(self, current: "Served | None") -> None:
        """Build the indexes that were in use, so that no reader has to wait for them."""
        if not current:
            return
        uses = current.uses
        if lost := _names_in(current.local) - _names_in(self.local):  # No record may keep them.
            uses = Uses()
            for use in current.uses.recent():
                if not _mentions(use.arguments, lost):
                    uses.note(use)
        self.local.topology.uses = self.graph.topology.uses = uses
        with self.local.device.working():
            self.local.build_indexes(uses.recent())

    def build_recorded(self, uses: Iterable[Use]) -> None:
        """Likewise, those that were in use before a restart, or are on other replicas."""
        for use in uses:
            try:
                with self.local.device.working():
                    self.local.build_indexes([use])
            except Exception as error:  # Another release may have meant something else by it.
                log.warning(
                    "An index of graph %r is left to its first use: %r.", self.info.name, error
                )
            else:
                self.uses.note(use)

    @property
    def uses(self) -> Uses:
        return self.local.topology.uses

    def _describe(self, name: str, version: str) -> None:
        self.info, self.gpu_arrays, self.host_arrays = describe(
            name, version, self.local, self.mapped, self.in_shards
        )

    @property
    def arrays(self) -> set[int]:
        """The identities of those that take memory."""
        return self.gpu_arrays.keys() | self.host_arrays.keys()

    @property
    def load(self) -> str:
        """Equal for the versions that come from one load, and so have their ids in common."""
        loaded = self.local.schema.loaded
        return loaded.digest if loaded else self.manifest.load

    @property
    def number(self) -> int:
        """Of the versions in its era before it."""
        return self.commit.number + self.entries

    @property
    def key(self) -> Key:
        log_name = self.commit.log if self.entries else ""
        return Key(self.info.name, self.commit.version, log_name, self.entries)

    def check_ids_from(self, version: str) -> None:
        if not self.commit.has_ids_of(version):
            raise Conflict(
                f"Graph {self.info.name!r} has been loaded afresh or restored since version "
                f"{version!r}, so these ids may mean others now. Look it up again."
            )

    def snapshot_for(self, request: OnGraph) -> tuple[str | None, Snapshot]:
        """The graph, or the view that the request names or describes, with that view's name."""
        name, schema = request.view, self.graph.schema
        if not request.describes_view:
            if name is None:
                return None, self.graph
            if not (view := self._views.get(name)):
                raise ViewGone(
                    f"The view {name!r} is not kept here. Send its exclude_edges and before."
                )
        elif name is None:
            given = by_type(request.exclude_edges or {}, schema.edge_type).items()
            ids = {t: check_ids("exclude_edges", own, schema.count(t), "edges") for t, own in given}
            limits = earliest(_limit_of(self.graph, each) for each in request.before or ())
            name = digest([digest_of(ids), limits]) if limits else digest_of(ids)
            view = self._views.get(name) or make_view(self.graph, ids, limits)
        else:
            raise InvalidRequest("Make a view from the whole graph, with all the edges to exclude.")
        return name, self._views.keep(name, view)


def _limit_of(graph: Snapshot, given: Before) -> TimeLimit:
    are_dates = isinstance(given.time, dict)
    when = given.time[DATES] if are_dates else np.asarray(given.time)
    return time_limit(graph, given.time_attr, when, are_dates, given.static)


def _names_in(graph: Snapshot) -> set[Owner]:
    """Of its types and its columns."""
    return {*graph.schema.nodes, *graph.schema.edges, *graph.column_names("node", "edge")}


def _mentions(value: object, names: set[Owner]) -> bool:
    items = value if isinstance(value, tuple) else ()
    return value in names or any(_mentions(each, names) for each in items)

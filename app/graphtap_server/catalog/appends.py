"""Changes to some rows. Those that wait together become a version each, and share one sync."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from graphtap.protocol.errors import Conflict, TooLarge, VersionGone
from graphtap.protocol.schema import GraphInfo
from graphtap_kernels.changes.draft import Draft
from graphtap_server.catalog.journal import Journal, Receipt, record_of
from graphtap_server.catalog.log import Record
from graphtap_server.catalog.manifest import Unreadable
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.served import Served
from graphtap_server.catalog.store import GraphStore


class Wish(NamedTuple):
    """One request's changes, which are yet to be checked against the graph."""

    make: Callable[[Draft], None]
    who: str | None = None
    change_id: str | None = None
    digest: str = ""  # Of the changes, to tell a retry from another use of its id.
    if_version: str | None = None
    ids_from: str | None = None  # The version that it took its ids from, if it gives any.


class _Group:
    """The versions that one sync will cover."""

    def __init__(
        self, journal: Journal, head: Served, placement: Placement, max_nodes: int
    ) -> None:
        self._journal, self._placement, self._max_nodes = journal, placement, max_nodes
        self.head = head
        self.records: list[Record] = []
        self.versions: list[Served] = []
        self._receipts: dict[str, Receipt] = {}

    def _check(self, wish: Wish) -> None:
        names, info, expected = self._journal.names, self.head.info, wish.if_version
        if expected is not None and names.get(expected, expected) != info.version:
            raise Conflict(
                f"Graph {info.name!r} is at version {info.version}, not at {expected!r}."
            )
        if wish.ids_from:
            self.head.check_ids_from(names.get(wish.ids_from, wish.ids_from))

    def _check_retry(self, wish: Wish, first: Receipt) -> None:
        if first.digest != wish.digest:
            raise Conflict(f"The change_id {wish.change_id!r} has been used for other changes.")
        if not self._journal.commit.has_ids_of(first.version):
            raise Conflict(
                f"The change {wish.change_id!r} was made before the graph was loaded afresh or "
                "restored. To make it again, give it another change_id."
            )

    def _drafted(self, wish: Wish) -> Draft:
        draft = Draft(self.head.local, self.head.load, self._max_nodes)
        try:
            with self._placement.changing(self.head):
                wish.make(draft)
        except MemoryError:
            device = self.head.local.device.name
            raise TooLarge(f"There is no room for this change on {device}.") from None
        return draft

    def take(self, wish: Wish) -> GraphInfo | str:
        """The version that it makes; for a retry, the name of the one that it made."""
        key = wish.change_id and hashlib.sha256(wish.change_id.encode()).hexdigest()[:24]
        if key and (receipt := self._receipts.get(key) or self._journal.receipts().get(key)):
            self._check_retry(wish, receipt)
            return receipt.version
        self._check(wish)
        head, commit, draft = self.head, self._journal.commit, self._drafted(wish)
        entries = len(self._journal.log.entries) + len(self.records) + 1
        place = commit.era, commit.number + entries, head.info.version
        record = record_of(*place, draft, wish.who, f"{key} {wish.digest}" if key else "")
        self.head = self._placement.after(head, draft.graph, record.entry.version, commit, entries)
        self.records.append(record)
        self.versions.append(self.head)
        if key:
            self._receipts[key] = Receipt(wish.digest, record.entry.version)
        return self.head.info


def append(
    store: GraphStore, placement: Placement, name: str, wishes: Sequence[Wish], max_nodes: int
) -> list[GraphInfo | Exception]:
    """A wish that is refused fails alone, and leaves nothing behind."""
    outcomes: list[GraphInfo | str | Exception] = []
    with store.appending(name) as journal:
        group = _Group(journal, store.head(name), placement, max_nodes)
        for wish in wishes:
            try:
                outcomes.append(group.take(wish))
            except Exception as error:
                outcomes.append(error)
        if group.records:
            store.append(name, group.records, group.versions)

        def earlier(version: str) -> GraphInfo:
            with suppress(VersionGone, Unreadable):
                return store.opened_version(name, version).info
            return group.head.info

        return [earlier(each) if isinstance(each, str) else each for each in outcomes]

"""A version in the making. Each change is checked against it, and then taken as steps."""

import math
from typing import Any, Literal

import numpy as np

from graphtap.protocol.options import Direction
from graphtap_kernels.arrays.checks import check_same_length
from graphtap_kernels.changes import queries, steps, values
from graphtap_kernels.changes.fitting import (
    check_lengths,
    fitted_rows,
    keys_like_known,
    new_keys,
    new_rows,
    refuse_new_columns,
)
from graphtap_kernels.changes.recording import Recording
from graphtap_kernels.graph.build import Columns, values_of
from graphtap_kernels.graph.keys import find_keys, no_such_key
from graphtap_kernels.graph.schema import ROW_TIME, EdgeType, Owner, kind_of
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import node_type_at
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.errors import InvalidInput, LimitExceeded
from graphtap_kernels.runtime.portable import HostArray

WAYS: tuple[Direction, ...] = "in", "out"


class Draft(Recording):
    def __init__(self, graph: Snapshot, digest: str, max_nodes: int) -> None:
        super().__init__(graph, digest)
        self._max_nodes = max_nodes

    def _refuse_made(self, owner: Owner) -> None:
        if isinstance(owner, EdgeType) and (origin := self.graph.schema.origin(owner)) != owner:
            raise InvalidInput(f"{owner} was made from {origin}, and follows it. Change that.")

    def _refuse_members(self) -> None:
        if self.graph.schema.members is not None:
            raise InvalidInput("A collection's nodes are fixed. Load it again to change them.")

    def find(self, node_type: str, stored: HostArray, must_exist: bool = True) -> HostArray:
        keys = keys_like_known(self.graph, node_type, stored)
        found = find_keys(self.graph, node_type, keys)
        if must_exist and (found < 0).any():
            raise no_such_key(self.graph, node_type, keys, found)
        return found

    def add_nodes(
        self,
        node_type: str,
        count: int | None,
        stored_keys: HostArray | None,
        columns: Columns,
        if_exists: Literal["error", "update", "keep"] = "error",
        allow_missing: bool = False,
    ) -> None:
        keys = None
        if stored_keys is not None:
            Vocabulary(stored_keys).check("keys", count)
            count = len(keys := keys_like_known(self.graph, node_type, stored_keys))
        elif count is None:
            if not columns:
                raise InvalidInput("Say how many nodes to add, or give their keys.")
            count = len(values_of(next(iter(columns.values()))))
        check_lengths(node_type, columns, count)
        ids = np.zeros(0, np.int64) if keys is None else find_keys(self.graph, node_type, keys)
        if keys is not None and (is_old := ids >= 0).any():
            if if_exists == "error":
                raise InvalidInput(
                    f"The key {keys[is_old][:1].tolist()[0]!r} is taken. With if_exists='update' "
                    "its node gets these values, and with 'keep' it stays as it is."
                )
            if if_exists == "update":
                refuse_new_columns(self.graph, node_type, columns)
                old = {name: values.rows_of(own, is_old) for name, own in columns.items()}
                self.set_rows(node_type, ids[is_old], old)
            columns = {name: values.rows_of(own, ~is_old) for name, own in columns.items()}
            count = len(keys := keys[~is_old])
        if not count:
            return
        self._refuse_members()
        if (nodes := sum(self.graph.schema.nodes.values()) + count) > self._max_nodes:
            raise LimitExceeded(
                f"The graph would have {nodes:,} nodes, but the limit is {self._max_nodes:,} (the "
                "setting max_graph_nodes)."
            )
        stored_keys = new_keys(self.graph, node_type, keys)
        data = new_rows(self, node_type, columns, count, allow_missing)
        self.take(steps.AddNodes(node_type, count, data, stored_keys))
        self.tally("added", node_type, count)

    def add_edges(
        self, edge_type: EdgeType, src: HostArray, dst: HostArray, columns: Columns
    ) -> None:
        self._refuse_made(edge_type)
        graph, id_dtype = self.graph, self.graph.schema.id_dtype
        src = graph.check_ids("src", src, edge_type.src)
        dst = graph.check_ids("dst", dst, edge_type.dst)
        check_same_length(src=src, dst=dst)
        check_lengths(edge_type, columns, len(src))
        if (offsets := graph.topology.member_offsets) is not None:
            one, other = (np.searchsorted(offsets, ends, "right") - 1 for ends in (src, dst))
            if len(apart := np.flatnonzero(one != other)):
                at = apart[0]
                raise InvalidInput(f"Edge {at} would join member {one[at]} to member {other[at]}.")
        if len(src):
            data = new_rows(self, edge_type, columns, len(src))
            self.take(steps.AddEdges(edge_type, src.astype(id_dtype), dst.astype(id_dtype), data))
            self.tally("added", edge_type, len(src))

    def add_edges_by_key(
        self,
        edge_type: EdgeType,
        src: HostArray,
        dst: HostArray,
        columns: Columns,
        may_skip: bool,
        replacing: HostArray | None = None,
    ) -> None:
        src = self.find(edge_type.src, src, must_exist=not may_skip)
        dst = self.find(edge_type.dst, dst, must_exist=not may_skip)
        check_same_length(src=src, dst=dst)
        check_lengths(edge_type, columns, len(src))
        is_new = (src >= 0) & (dst >= 0)
        if replacing is not None:
            ids = self._keep_only(edge_type, self.find(edge_type.src, replacing), src, dst)
            old = {name: values.rows_of(own, ids >= 0) for name, own in columns.items()}
            refuse_new_columns(self.graph, edge_type, columns)
            self.set_rows(edge_type, ids[ids >= 0], old)
            is_new &= ids < 0
        columns = {name: values.rows_of(own, is_new) for name, own in columns.items()}
        self.add_edges(edge_type, src[is_new], dst[is_new], columns)

    def _keep_only(
        self, edge_type: EdgeType, nodes: HostArray, src: HostArray, dst: HostArray
    ) -> HostArray:
        """Of the edges out of some nodes. Returns each pair's edge, or -1.

        One that stays keeps its id, so a view that holds it out goes on doing so.
        """
        self._refuse_made(edge_type)
        old_src, old_dst, ids = queries.edges_at(self.graph, edge_type, nodes, ["out"])
        old, given = queries.same_edges(self.graph, edge_type, (old_src, old_dst), (src, dst))
        found = np.full(len(src), -1)
        found[given] = ids[old]
        self._remove(edge_type, *(np.delete(each, old) for each in (old_src, old_dst, ids)))
        return found

    def set_rows(self, owner: Owner, ids: HostArray, columns: Columns) -> None:
        self._refuse_made(owner)
        ids = self.graph.check_ids("ids", ids, owner).astype(np.int64)
        check_lengths(owner, columns, len(ids))
        order = np.argsort(ids, kind="stable")
        if (is_repeat := np.diff(ids := ids[order]) == 0).any():
            raise InvalidInput(f"The {kind_of(owner)} {ids[is_repeat.argmax()]} is given twice.")
        if len(ids):
            for name, given in columns.items():
                self._set_column(owner, name, ids, given, order)

    def _set_column(
        self, owner: Owner, name: str, ids: HostArray, given: Any, order: HostArray
    ) -> None:
        """The ids are rising, and `order` puts the given rows in step with them."""
        taken = len(self.steps)
        changed, rows, ends = ids, fitted_rows(self, owner, name, given)[order], None
        if math.prod(rows.shape[1:]) == 1:  # An index may depend on it, so equal rows are left out.
            old = self.graph.column(owner, name).read(ids).reshape(-1)
            as_bytes = f"V{old.itemsize}"  # So that NaN equals NaN.
            differs = old.view(as_bytes) != rows.reshape(-1).view(as_bytes)
            changed, rows = ids[differs], rows[differs]
            if isinstance(owner, EdgeType) and values.kind_given(given) != "text" and len(changed):
                ends = self.graph.topology.ends_of(owner, changed)
        if len(changed):
            self.take(steps.SetRows(owner, name, changed, rows, ends))
        if len(self.steps) > taken:
            self.tally("set", owner, len(ids), f"rows of {name}")
        if name == ROW_TIME and isinstance(owner, str) and len(changed):
            self._move_links(owner, ids, values.rows_of(given, order))

    def _move_links(self, node_type: str, nodes: HostArray, given: Any) -> None:
        """A foreign key's edge has its row's time. The nodes are rising."""
        for edge_type in self.graph.timed_links(node_type):
            src, _, ids = queries.edges_at(self.graph, edge_type, nodes, ["out"])
            rows = values.rows_of(given, np.searchsorted(nodes, src))
            self.set_rows(edge_type, ids, {ROW_TIME: rows})

    def _remove(self, edge_type: EdgeType, src: HostArray, dst: HostArray, ids: HostArray) -> None:
        if len(ids):
            self.take(steps.RemoveEdges(edge_type, src, dst, ids))
            self.tally("removed", edge_type, len(ids))

    def remove_edges(self, edge_type: EdgeType, ids: HostArray) -> None:
        self._refuse_made(edge_type)
        if len(ids := np.unique(self.graph.check_ids("ids", ids, edge_type))):
            src, dst = self.graph.topology.ends_of(edge_type, ids)
            self._remove(edge_type, src, dst, ids)

    def remove_nodes(self, node_type: str, ids: HostArray) -> None:
        if not len(ids := np.unique(self.graph.check_ids("ids", ids, node_type))):
            return
        self._refuse_members()
        for edge_type, own in self.graph.schema.edges.items():
            ways = [way for way in WAYS if node_type_at(edge_type, way) == node_type]
            if ways and not own.made_from:
                self._remove(edge_type, *queries.edges_at(self.graph, edge_type, ids, ways))
        self.take(steps.RemoveNodes(node_type, ids))
        self.tally("removed", node_type, len(ids))

    def expire(self, owner: Owner, name: str, before: float) -> None:
        ids = queries.earlier_than(self.graph, owner, name, before)
        if isinstance(owner, EdgeType):
            self.remove_edges(owner, ids)
        else:
            self.remove_nodes(owner, ids)

    def skip_ids(self, later: Snapshot) -> None:
        """Those that a later version of the same graph has used."""
        schema = self.graph.schema
        for owner in schema.own_types():
            if (more := later.schema.count(owner) - schema.count(owner)) > 0:
                self.take(steps.SkipIds(owner, later.schema.count(owner)))
                self.tally("skipped", owner, more, f"{kind_of(owner)} ids")

    def erase_unused_texts(self) -> None:
        """A text may be all that is left of a row that was removed or overwritten."""
        graph, done = self.graph, set[tuple[Owner, str]]()
        for owner in graph.schema.own_types() if graph.schema.loaded else ():
            for name in graph.columns[owner].categories:
                if (owner, name) in done:
                    continue
                alike = queries.sharing_codes(graph, owner, name)
                done |= {(other, name) for other in alike}
                if (flags := queries.unused_categories(graph, alike, name)).any():
                    for other in alike:
                        self.take(steps.EditCategories(other, name, None, flags))
                    self.tally("erased", owner, int(flags.sum()), f"texts of {name}")

"""A version in the making. Each change is checked against it, and then taken as steps."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from graphtap_kernels.arrays.checks import check_same_length, unknown
from graphtap_kernels.changes import queries, steps, values
from graphtap_kernels.graph import reverses, times
from graphtap_kernels.graph.build import Columns, values_of
from graphtap_kernels.graph.keys import find_keys, no_such_key
from graphtap_kernels.graph.schema import EdgeType, Owner, kind_of
from graphtap_kernels.graph.snapshot import Snapshot, commit
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.errors import InvalidInput, LimitExceeded
from graphtap_kernels.runtime.portable import HostArray

ROW_TIME = "time"  # What loading calls the time of a table's rows, and of their links.


class Draft:
    """`digest` names the edges of `graph`, in case this is its first change."""

    def __init__(self, graph: Snapshot, digest: str, max_nodes: int) -> None:
        self.graph, self._digest, self._max_nodes = graph, digest, max_nodes
        self.steps: list[steps.Step] = []
        self._done: dict[tuple[str, str], int] = {}

    def describe(self) -> str:
        """With no key and no value in it, since a purge leaves it."""
        said = [f"{verb} {n:,} {what}" for (verb, what), n in self._done.items()]
        return ", ".join(said[:8]) + ", ..." * (len(said) > 8)

    def _take(self, step: steps.Step) -> None:
        graph, taken = self.graph, [step]
        if not graph.schema.loaded:
            pairs = [[list(one), list(other)] for one, other in reverses.pairs(graph)]
            symmetric = [list(t) for t in graph.schema.edges if reverses.is_own_reverse(graph, t)]
            taken.insert(0, steps.NoteLoaded(self._digest, pairs, symmetric))
        self.graph = commit(graph, *taken)
        self.steps += taken

    def _count(self, verb: str, owner: Owner, count: int, what: str = "") -> None:
        what = what or f"{kind_of(owner)}s"
        key = verb, f"{what} of {owner}" if self.graph.schema.typed else what
        self._done[key] = self._done.get(key, 0) + count

    def _own(self, owner: Owner) -> None:
        if isinstance(owner, EdgeType) and (origin := self.graph.schema.origin(owner)) != owner:
            raise InvalidInput(f"{owner} was made from {origin}, and follows it. Change that.")

    def _refuse_members(self) -> None:
        if self.graph.schema.members is not None:
            raise InvalidInput("A collection's nodes are fixed. Load it again to change them.")

    # Keys and values

    def _keys(self, node_type: str, stored: HostArray) -> HostArray:
        """A table whose keys all look like numbers may belong to a graph in which some do not."""
        keys, known = Vocabulary(stored).values, self.graph.columns[node_type].keys
        if known and known.size and keys.dtype != object:
            if known.is_text:
                return keys.astype(str).astype(object)
            if ((same := keys.astype(known.dtype)) == keys).all():
                return same
        return keys

    def find(self, node_type: str, stored: HostArray, must_exist: bool = True) -> HostArray:
        found = find_keys(self.graph, node_type, keys := self._keys(node_type, stored))
        if must_exist and (found < 0).any():
            raise no_such_key(self.graph, node_type, keys, found)
        return found

    def _codes(self, owner: Owner, name: str, codes: HostArray, texts: HostArray) -> HostArray:
        """Types whose codes mean the same go on doing so."""
        graph, names = self.graph, Vocabulary(texts).values
        known, is_used = graph.columns[owner].categories[name], np.zeros(len(names) + 1, bool)
        found, is_used[codes] = known.find(names), True
        if (is_new := is_used[:-1] & (found < 0)).any():
            added, which = np.unique(names[is_new], return_inverse=True)
            found[is_new] = known.size + which
            for other in queries.sharing_codes(graph, owner, name):
                self._take(steps.EditCategories(other, name, Vocabulary.of(added).stored, None))
        return np.asarray(np.append(found, -1)[codes])

    def _rows(self, owner: Owner, name: str, given: Any) -> HostArray:
        """As the column holds them. It is made, if the type lacks it."""
        label, rows, kind = (
            f"{kind_of(owner)}_data[{name!r}]",
            values_of(given),
            values.kind_given(given),
        )
        if not self.graph.has(owner, name):
            like = rows[:0].astype(np.float64) if kind == "dates" else rows[:0]
            self._take(steps.DeclareColumn(owner, name, like, kind))
        stored = values.kind_stored(self.graph, owner, name)
        if kind != stored and values.are_all_missing(given):
            return values.missing_rows(label, stored, self.graph.column(owner, name), len(rows))
        values.check_kind(label, kind, stored, rows)
        if kind == "numbers":
            times.check_scale(self.graph, owner, name, label, rows)
        if kind == "text":
            return self._codes(owner, name, *given)
        is_whole = self.graph.column(owner, name).dtype.kind == "i"
        if stored == "dates" and is_whole and (rows != np.floor(rows)).any():
            self._take(steps.DeclareColumn(owner, name, np.zeros(0), stored))
        return values.as_dtype(label, rows, self.graph.column(owner, name))

    def _check_lengths(self, owner: Owner, columns: Columns, count: int) -> None:
        for name, given in columns.items():
            if (rows := len(values_of(given))) != count:
                kind = kind_of(owner)
                raise InvalidInput(f"{kind}_data[{name!r}] has {rows} rows for {count} {kind}s.")

    def _refuse_new_columns(self, owner: Owner, columns: Columns) -> None:
        """A name may be misspelt, so only a type that has no rows yet takes them this way."""
        kind, known = kind_of(owner), self.graph.columns[owner].data
        if (extra := sorted(columns.keys() - known.keys())) and self.graph.schema.count(owner):
            error = unknown(f"{kind} column", extra[0], known)
            raise InvalidInput(f"{error} To make one, use set_{kind}_data.")

    def _new_rows(
        self, owner: Owner, columns: Columns, count: int, allow_missing: bool = False
    ) -> dict[str, HostArray]:
        """For every column of the type. No writer could know a propagated one's."""
        graph, kind, known = self.graph, kind_of(owner), self.graph.columns[owner].data
        self._refuse_new_columns(owner, columns)
        lacking, derived = sorted(known.keys() - columns.keys()), graph.columns[owner].derived
        if (needed := [name for name in lacking if name not in derived]) and not allow_missing:
            of = f" of {owner}" * graph.schema.typed
            way = " With allow_missing, floats and text may be left out." * (kind == "node")
            raise InvalidInput(
                f"New {kind}s{of} need every column, but {kind}_data lacks {needed}.{way}"
            )
        found = {name: self._rows(owner, name, given) for name, given in columns.items()}
        for name in lacking:
            stored = values.kind_stored(graph, owner, name)
            found[name] = values.missing_rows(f"The column {name!r}", stored, known[name], count)
        return found

    def _new_keys(self, node_type: str, keys: HostArray | None) -> HostArray | None:
        known, count = self.graph.columns[node_type].keys, self.graph.schema.nodes[node_type]
        if keys is None:
            if known:
                raise InvalidInput(f"Each {node_type} has a key. Give the new ones' as keys.")
            return None
        if not known and keys.dtype != object and (keys == count + np.arange(len(keys))).all():
            return None
        stored = Vocabulary.of(keys).stored
        if count and stored.dtype != (known.dtype if known else np.int64):
            has = f"{known.dtype} keys" if known else "no keys but its ids"
            raise InvalidInput(
                f"A {node_type} has {has}, so {keys[:1].tolist()[0]!r} cannot be one."
            )
        return stored

    # Changes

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
            count = len(keys := self._keys(node_type, stored_keys))
        elif count is None:
            if not columns:
                raise InvalidInput("Say how many nodes to add, or give their keys.")
            count = len(values_of(next(iter(columns.values()))))
        self._check_lengths(node_type, columns, count)
        if (
            keys is not None
            and (is_old := (ids := find_keys(self.graph, node_type, keys)) >= 0).any()
        ):
            if if_exists == "error":
                raise InvalidInput(
                    f"The key {keys[is_old][:1].tolist()[0]!r} is taken. With if_exists='update' "
                    "its node gets these values, and with 'keep' it stays as it is."
                )
            if if_exists == "update":
                self._refuse_new_columns(node_type, columns)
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
        new_keys = self._new_keys(node_type, keys)
        data = self._new_rows(node_type, columns, count, allow_missing)
        self._take(steps.AddNodes(node_type, count, data, new_keys))
        self._count("added", node_type, count)

    def add_edges(
        self, edge_type: EdgeType, src: HostArray, dst: HostArray, columns: Columns
    ) -> None:
        self._own(edge_type)
        graph, id_dtype = self.graph, self.graph.schema.id_dtype
        src, dst = (
            graph.check_ids("src", src, edge_type.src),
            graph.check_ids("dst", dst, edge_type.dst),
        )
        check_same_length(src=src, dst=dst)
        self._check_lengths(edge_type, columns, len(src))
        if (offsets := graph.topology.member_offsets) is not None:
            one, other = (np.searchsorted(offsets, ends, "right") - 1 for ends in (src, dst))
            if len(apart := np.flatnonzero(one != other)):
                at = apart[0]
                raise InvalidInput(f"Edge {at} would join member {one[at]} to member {other[at]}.")
        if len(src):
            data = self._new_rows(edge_type, columns, len(src))
            self._take(steps.AddEdges(edge_type, src.astype(id_dtype), dst.astype(id_dtype), data))
            self._count("added", edge_type, len(src))

    def add_edges_by_key(
        self,
        edge_type: EdgeType,
        src: HostArray,
        dst: HostArray,
        columns: Columns,
        may_skip: bool,
        replacing: HostArray | None = None,
    ) -> None:
        src, dst = (
            self.find(edge_type.src, src, not may_skip),
            self.find(edge_type.dst, dst, not may_skip),
        )
        check_same_length(src=src, dst=dst)
        self._check_lengths(edge_type, columns, len(src))
        is_new = (src >= 0) & (dst >= 0)
        if replacing is not None:
            ids = self._keep_only(edge_type, self.find(edge_type.src, replacing), src, dst)
            old = {name: values.rows_of(own, ids >= 0) for name, own in columns.items()}
            self._refuse_new_columns(edge_type, columns)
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
        self._own(edge_type)
        old_src, old_dst, ids = queries.edges_at(self.graph, edge_type, nodes, ["out"])
        width, found = np.int64(self.graph.schema.nodes[edge_type.dst] + 1), np.full(len(src), -1)
        pairs = old_src * width + old_dst, src * width + dst
        _, old, given = np.intersect1d(*pairs, return_indices=True)
        found[given] = ids[old]
        self._remove(edge_type, *(np.delete(each, old) for each in (old_src, old_dst, ids)))
        return found

    def set_rows(self, owner: Owner, ids: HostArray, columns: Columns) -> None:
        self._own(owner)
        ids = self.graph.check_ids("ids", ids, owner).astype(np.int64)
        self._check_lengths(owner, columns, len(ids))
        order = np.argsort(ids, kind="stable")
        if (is_repeat := np.diff(ids := ids[order]) == 0).any():
            raise InvalidInput(f"The {kind_of(owner)} {ids[is_repeat.argmax()]} is given twice.")
        for name, given in columns.items() if len(ids) else ():
            taken = len(self.steps)
            own, rows, ends = ids, self._rows(owner, name, given)[order], None
            if math.prod(rows.shape[1:]) == 1:  # An index may depend on it, so do not for nothing.
                old = self.graph.column(owner, name).read(ids).reshape(-1)
                differs = old.view(bytes_ := f"V{old.itemsize}") != rows.reshape(-1).view(bytes_)
                own, rows = ids[differs], rows[differs]
                if isinstance(owner, EdgeType) and values.kind_given(given) != "text" and len(own):
                    ends = self.graph.topology.ends_of(owner, own)
            if len(own):
                self._take(steps.SetRows(owner, name, own, rows, ends))
            if len(self.steps) > taken:
                self._count("set", owner, len(ids), f"rows of {name}")
            if name == ROW_TIME and isinstance(owner, str) and len(own):
                self._move_links(owner, ids, values.rows_of(given, order))

    def _move_links(self, node_type: str, nodes: HostArray, given: Any) -> None:
        """A foreign key's edge has its row's time. The nodes are rising."""
        for edge_type, own in self.graph.schema.edges.items():
            if (
                own.foreign_key
                and edge_type.src == node_type
                and self.graph.has(edge_type, ROW_TIME)
            ):
                src, _, ids = queries.edges_at(self.graph, edge_type, nodes, ["out"])
                rows = values.rows_of(given, np.searchsorted(nodes, src))
                self.set_rows(edge_type, ids, {ROW_TIME: rows})

    def _remove(self, edge_type: EdgeType, src: HostArray, dst: HostArray, ids: HostArray) -> None:
        if len(ids):
            self._take(steps.RemoveEdges(edge_type, src, dst, ids))
            self._count("removed", edge_type, len(ids))

    def remove_edges(self, edge_type: EdgeType, ids: HostArray) -> None:
        self._own(edge_type)
        if len(ids := np.unique(self.graph.check_ids("ids", ids, edge_type))):
            src, dst = self.graph.topology.ends_of(edge_type, ids)
            self._remove(edge_type, src, dst, ids)

    def remove_nodes(self, node_type: str, ids: HostArray) -> None:
        if not len(ids := np.unique(self.graph.check_ids("ids", ids, node_type))):
            return
        self._refuse_members()
        for edge_type, own in self.graph.schema.edges.items():
            ways: Any = ["in"] * (edge_type.dst == node_type) + ["out"] * (
                edge_type.src == node_type
            )
            if ways and not own.made_from:
                self._remove(edge_type, *queries.edges_at(self.graph, edge_type, ids, ways))
        self._take(steps.RemoveNodes(node_type, ids))
        self._count("removed", node_type, len(ids))

    def expire(self, owner: Owner, name: str, before: float) -> None:
        remove: Callable[..., None] = (
            self.remove_edges if isinstance(owner, EdgeType) else self.remove_nodes
        )
        remove(owner, queries.earlier_than(self.graph, owner, name, before))

    def skip_ids(self, later: Snapshot) -> None:
        """Those that a later version of the same graph has used."""
        schema = self.graph.schema
        for owner in schema.own_types():
            if (more := later.schema.count(owner) - schema.count(owner)) > 0:
                self._take(steps.SkipIds(owner, later.schema.count(owner)))
                self._count("skipped", owner, more, f"{kind_of(owner)} ids")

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
                        self._take(steps.EditCategories(other, name, None, flags))
                    self._count("erased", owner, int(flags.sum()), f"texts of {name}")

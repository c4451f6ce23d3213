"""Adding entries to an adjacency, and taking them out. The cost follows the rows that change."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from graphtap_kernels.arrays.ragged import offsets_of, places_in
from graphtap_kernels.arrays.rows import RaggedRows
from graphtap_kernels.arrays.search import search_rows
from graphtap_kernels.graph.adjacency import EVERY_ENTRY, Adjacency, Edit
from graphtap_kernels.runtime.device import index_dtype
from graphtap_kernels.runtime.portable import HostArray

Action = Literal["add", "remove", "touch"]  # Touched entries stay, but their columns have changed.


class Listed(NamedTuple):
    """Entries of one edge type, by rising id."""

    number: int
    owners: HostArray
    others: HostArray
    ids: HostArray


def listed(
    number: int, owners: HostArray, others: HostArray, ids: HostArray, both_ways: bool, span: range
) -> Listed:
    """The entries that some edges have at the nodes of `span`."""
    is_own = np.ones(len(ids), bool)
    if both_ways:
        is_own = np.stack([is_own, owners != others], 1).ravel()
        owners, others = (
            np.stack(pair, 1).ravel() for pair in ((owners, others), (others, owners))
        )
        ids = ids.repeat(2)
    is_own &= (owners >= span.start) & (owners < span.stop)
    return Listed(number, *(a if is_own.all() else a[is_own] for a in (owners, others, ids)))


def _rows_in_runs(
    adjacency: Adjacency, runs: RaggedRows, own: Listed
) -> tuple[HostArray, RaggedRows]:
    """Each entry's row, and the runs with a new row for each node that had none of the type."""
    device, upload = adjacency.device, adjacency.device.upload
    found = adjacency.rows_in_runs(runs, own.number, upload(own.owners.astype(np.int64)))
    if not (is_new := (rows := device.download(found).astype(np.int64)) < 0).any():
        return rows, runs
    nodes, which = np.unique(
        own.owners[is_new].astype(np.int64) - adjacency.first, return_inverse=True
    )
    first, dtype = runs.size, index_dtype(runs.size + len(nodes))
    if "rows" not in runs.arrays:
        numbered = runs.arrays | {"rows": upload(np.arange(first, dtype=dtype))}
        runs = RaggedRows(device, runs.bounds, numbered)
    rows[is_new] = first + which
    types = np.full(len(nodes), own.number, np.int32)
    ids = np.arange(first, first + len(nodes), dtype=dtype)
    added = RaggedRows(
        device, upload(np.arange(len(nodes) + 1)), {"types": upload(types), "rows": upload(ids)}
    )
    joined = runs.part(nodes, added).sorted_by("types")
    return rows, runs.edited(nodes, np.array(EVERY_ENTRY), joined)


def _by_row(rows: HostArray) -> tuple[HostArray, HostArray]:
    """A stable order, and the offsets that cut it by row."""
    if (int(rows.max()) + 1) * len(rows) < 2**63:  # Several times as fast as a stable argsort.
        order = np.sort(rows * len(rows) + np.arange(len(rows))) % len(rows)
    else:
        order = np.argsort(rows, kind="stable")
    is_first = np.ones(len(rows) + 1, bool)
    is_first[1:-1] = rows[order[1:]] != rows[order[:-1]]
    return order, np.flatnonzero(is_first)


def _without(
    adjacency: Adjacency, rows: HostArray, offsets: HostArray, ids: HostArray
) -> RaggedRows:
    """Where a row loses its first entries, as by expiry, the rest stay where they are."""
    device, stored, counts = adjacency.device, adjacency.rows, np.diff(offsets)
    (begins, sizes), upload = stored.spans(rows), device.upload
    searched = (
        upload(each.repeat(counts).astype(stored.position_dtype)) for each in (begins, sizes)
    )
    found = search_rows(device, adjacency.edge_ids, upload(ids.astype(np.int64)), *searched)
    places = device.download(found) - begins.repeat(counts)
    is_cut = np.logical_or.reduceat(places != places_in(offsets), offsets[:-1])
    cut = adjacency.with_rows(stored.part(rows[is_cut]))
    flags = np.ones(cut.rows.size, np.int8)
    flags[(offsets_of(sizes * is_cut)[:-1].repeat(counts) + places)[is_cut.repeat(counts)]] = 0
    rest = upload(offsets_of((sizes - counts) * is_cut))
    left = RaggedRows(device, rest, cut.where(upload(flags)).rows.arrays)
    return stored.edited(rows, np.where(is_cut, sizes, counts), left)


def edited(adjacency: Adjacency, action: Action, lists: Sequence[Listed]) -> Adjacency:
    if not (lists := [own for own in lists if len(own.ids)]):
        return adjacency
    device, numbers, runs, found = adjacency.device, adjacency.numbers, adjacency.runs, []
    for own in lists:
        if runs:
            rows, runs = _rows_in_runs(adjacency, runs, own)
        else:
            nodes = own.owners.astype(np.int64) - adjacency.first
            rows = nodes * len(numbers) + numbers.index(own.number)
        found.append((rows, np.full(len(rows), own.number, np.int32), own.others, own.ids))
    rows, types, others, ids = (
        found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
    )
    order, offsets = _by_row(rows)
    rows, types, ids = rows[order[offsets[:-1]]], types[order[offsets[:-1]]], ids[order]
    entries = {"neighbors": device.upload(others[order]), "edge_ids": device.upload(ids)}
    stored, given = adjacency.rows, RaggedRows(device, device.upload(offsets), entries)
    if action == "add":
        stored = stored.edited(rows, np.array(0), given)
    elif action == "remove":
        stored = _without(adjacency, rows, offsets, ids)
    edit = Edit(rows, types, np.full(len(rows), action != "add"), given)
    return Adjacency(numbers, stored, runs, adjacency.first).following(adjacency, edit)

"""Turning a sample into the fields of its batches. Each field holds batch after batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import pending_ids, pending_take
from graphtap_kernels.arrays.ragged import offsets_of, pack
from graphtap_kernels.runtime.intrinsics import AHEAD, first_row, i64, prefetch, row_step, u64
from graphtap_kernels.runtime.offsets import next_run, place, segment_of
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.runtime.records import Pending, Ragged
from graphtap_kernels.sampling.discovery import Draw
from graphtap_kernels.sampling.frontier import split_keys
from graphtap_kernels.sampling.hops import Sample


@kernel
def write_edges(
    start: int,
    stop: int,
    segments: Array,
    places: Array,
    row_offsets: Array,
    positions: Array,
    shifts: Array,
    out: Array,
) -> None:
    """By segment, `shifts` says how far from a pick its three places lie, and its row's id."""
    segment = 0
    row, at = -1, start + first_row()
    while at < stop:
        row, end = next_run(row_offsets, at, stop, row)
        segment = segment_of(segments, row, segment)
        to_position = shifts[0, segment]
        to_neighbor = shifts[1, segment]
        to_owner = shifts[2, segment]
        owner = shifts[3, segment] + (i64(places[u64(row)]) if len(places) else row)
        prefetch(out, at + to_neighbor + AHEAD)  # Another process had it last.
        prefetch(out, at + to_owner + AHEAD)
        for pick in range(at, end):
            out[u64(pick + to_neighbor)] = positions[u64(pick + to_position)]
            out[u64(pick + to_owner)] = owner
        at = end - 1 + row_step()


class SampledEdges:
    """The edges of all types: batch after batch, then type after type, then hop after hop."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._device = sample, sample.device
        hops = 1 if sample.plan.induces else sample.plan.kept_hops
        counts = np.zeros((sample.batches, len(sample.graph.schema.edges), hops), np.int64)
        self._drawn = [draw.sizes for draw in sample.draws]
        for draw, sizes in zip(sample.draws, self._drawn, strict=True):
            counts[:, draw.group.columns, draw.frontier.hop] = sizes
        self._lay_out(counts)
        self.ids: Array = self._ids() if sample.plan.edge_ids else None

    def _lay_out(self, counts: HostArray) -> None:
        self.counts, self.sizes = counts, np.add.reduce(counts, 2)
        offsets = offsets_of(self.sizes.ravel())
        self._starts, self.total = offsets[:-1].reshape(self.sizes.shape), offsets.item(-1)

    def _destinations(self, width: int) -> Iterator[tuple[Draw, HostArray]]:
        """Where each draw's segments go, if each batch's part of each type is `width` rows."""
        cursor = width * self._starts
        for draw, sizes in zip(self._sample.draws, self._drawn, strict=True):
            yield draw, (own := cursor[:, draw.group.columns].copy())
            cursor[:, draw.group.columns] = own + sizes

    def edge_index(self) -> Pending:
        """A flat [2, E] block for each batch and type."""

        def fill(out: Array) -> None:
            for (group, frontier, picks, positions, starts), own in self._destinations(2):
                first, width = picks.offsets[:-1], own.shape[1]
                to_neighbor = own.ravel() - first
                to_owner = to_neighbor + self.sizes[:, group.columns].ravel()
                owner = (frontier.first_position - frontier.offsets[:-1]).repeat(width)
                shifts = np.concatenate((starts - first, to_neighbor, to_owner, owner))
                arguments = picks.segments, picks.places, picks.row_offsets, positions
                written = self._device.upload(shifts.reshape(4, -1)), out
                self._device.launch(write_edges, len(picks.neighbors), *arguments, *written)

        return Pending((2 * self.total,), np.dtype(np.int64), fill)

    def _ids(self) -> Array:
        draws = self._sample.draws
        if len(draws) == 1:
            return draws[0].picks.edge_ids
        dtype = np.result_type(
            np.int32, *(d.picks.edge_ids.dtype for d in draws if d.picks.edge_ids is not None)
        )
        ids = self._device.empty(self.total, dtype)
        for draw, own in self._destinations(1):
            place(self._device, Ragged(draw.picks.edge_ids, draw.picks.offsets), own.ravel(), ids)
        return ids

    def _pack(self, values: Array, starts: HostArray, sizes: HostArray) -> Array:
        offsets, upload = offsets_of(sizes.ravel()), self._device.upload
        return pack(self._device, values, upload(starts.ravel()), upload(offsets), int(offsets[-1]))

    def of_types(self, values: Array, numbers: Sequence[int], width: int = 1) -> Array:
        """Some types' part of an array that has `width` items for each edge."""
        if len(numbers) == self.sizes.shape[1]:
            return values
        return self._pack(values, width * self._starts[:, numbers], width * self.sizes[:, numbers])

    def rows(self, name: str, numbers: Sequence[int]) -> Pending:
        """Of some types' column, which has the same dtype and width in each."""
        sample, edge_types = self._sample, self._sample.graph.schema.edge_types
        column = sample.graph.column(edge_types[numbers[0]], name)
        dtype = column.dtype_for(sample.plan.dtypes.get(name))
        if len(numbers) == 1:
            return column.take(self.of_types(self.ids, numbers), dtype)
        device, sizes = self._device, self.sizes[:, numbers]

        def fill(out: Array) -> None:
            """Gathered type after type, and then put in the order of batches."""
            ids = self._pack(self.ids, self._starts[:, numbers].T, sizes.T)
            offsets, rows = offsets_of(sizes.T.ravel()), device.empty(out.shape, dtype)
            cuts = offsets[:: len(sizes)].tolist()
            for at in np.flatnonzero(sizes.any(0)).tolist():
                own, column = (
                    slice(*cuts[at : at + 2]),
                    sample.graph.column(edge_types[numbers[at]], name),
                )
                column.take(ids[own], dtype).fill(rows[own])
            places = device.upload(np.arange(len(rows)))
            order = self._pack(places, offsets[:-1].reshape(sizes.T.shape).T, sizes)
            pending_take(device, rows, order).fill(out)

        return Pending((int(sizes.sum()), *column.shape[1:]), dtype, fill)


def _rows(sample: Sample, node_type: str, names: Sequence[str], ids: Array) -> dict[str, Pending]:
    columns, dtypes = sample.graph.columns[node_type].data, sample.plan.dtypes
    return {n: columns[n].take(ids, columns[n].dtype_for(dtypes.get(n))) for n in names}


def _ids_and_owners(sample: Sample, keys: Array) -> tuple[Array, Array | None]:
    if not sample.is_disjoint:
        return keys, None
    ids, owners = (
        sample.device.empty(len(keys), d) for d in (sample.graph.schema.id_dtype, np.int32)
    )
    sample.device.launch(split_keys, len(keys), keys, ids, owners)
    return ids, owners


def node_fields(sample: Sample, node_type: str, columns: Sequence[str]) -> dict[str, Any]:
    ids, owners = _ids_and_owners(sample, sample.keys[node_type].values)
    added = sample.before[node_type][1:] - sample.before[node_type][:-1]
    fields = {
        "n_id": pending_ids(sample.device, ids),
        "num_sampled_nodes": (added[:, 1:] - added[:, :-1]).T,
        "node_data": _rows(sample, node_type, columns, ids),
    }
    if owners is not None:
        fields["batch"] = pending_ids(sample.device, owners)
    return fields


def seed_fields(sample: Sample, node_type: str, columns: Sequence[str]) -> dict[str, Any]:
    ids, _ = _ids_and_owners(sample, sample.seed_keys[node_type].values)
    return {
        "seed_index": pending_ids(sample.device, sample.seed_positions[node_type]),
        "seed_data": _rows(sample, node_type, columns, ids),
    }

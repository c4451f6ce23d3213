"""Turning a sample into the fields of its batches. Each field holds batch after batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphtap_kernels.arrays.checks import offsets_of
from graphtap_kernels.arrays.floats import pending_rows
from graphtap_kernels.arrays.gather import Pending, pending_ids
from graphtap_kernels.arrays.ragged import Ragged, interleave, segment_of
from graphtap_kernels.graph.snapshot import EdgeType
from graphtap_kernels.runtime.intrinsics import column_step, first_column, first_row, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, kernel
from graphtap_kernels.sampling.frontier import split_keys
from graphtap_kernels.sampling.hops import Sample


@kernel
def write_edges(
    start: int,
    stop: int,
    frontier_offsets: Array,
    row_offsets: Array,
    positions: Array,
    shifts: Array,
    out: Array,
) -> None:
    """For each batch, `shifts` says how far from a pick its three places lie, and its row's id."""
    batch = 0
    for row in range(start + first_row(), stop, row_step()):
        batch = segment_of(frontier_offsets, row, batch)
        to_position = shifts[0, batch]
        to_neighbor = shifts[1, batch]
        to_owner = shifts[2, batch]
        owner = shifts[3, batch] + row
        first = row_offsets[u64(row)] + first_column()
        for pick in range(first, row_offsets[u64(row + 1)], column_step()):
            out[u64(pick + to_neighbor)] = positions[u64(pick + to_position)]
            out[u64(pick + to_owner)] = owner


def _edge_index(sample: Sample, edge_type: EdgeType, counts: HostArray) -> Pending:
    """Each batch's [2, E] block in turn."""
    device, sizes = sample.device, counts.sum(1)
    offsets = offsets_of(sizes)

    def fill(out: Array) -> None:
        cursor = 2 * offsets[:-1]
        for hop, frontier, picks, positions, starts in sample.draws[edge_type]:
            shifts = np.array([starts, cursor, cursor + sizes, frontier.first_position])
            shifts[:3] -= picks.batch_offsets[:-1]
            shifts[3] -= frontier.offsets[:-1]
            rows = len(frontier.keys)
            arguments = frontier.batches, picks.row_offsets, positions
            arguments_out = device.upload(shifts), out.reshape(-1)
            columns = len(picks.neighbors) // rows
            device.launch(write_edges, rows, *arguments, *arguments_out, columns=columns)
            cursor += counts[:, hop]

    total = int(offsets[-1])
    return Pending((2, total) if sample.batches == 1 else (2 * total,), np.dtype(np.int64), fill)


def edge_fields(
    sample: Sample, edge_type: EdgeType, columns: Sequence[str], return_e_id: bool
) -> dict[str, Any]:
    device, draws = sample.device, sample.draws[edge_type]
    counts = np.zeros((sample.batches, sample.plan.kept_hops), np.int64)
    for draw in draws:
        counts[:, draw.hop] = draw.picks.batch_offsets[1:] - draw.picks.batch_offsets[:-1]
    fields = {"edge_index": _edge_index(sample, edge_type, counts), "num_sampled_edges": counts}
    if not sample.plan.edge_ids:
        return fields | {"edge_data": {}}
    parts = [Ragged(draw.picks.edge_ids, draw.picks.batch_offsets) for draw in draws]
    edge_ids = interleave(device, parts)[0].values if parts else device.empty(0, np.int32)
    if return_e_id:
        fields["e_id"] = pending_ids(device, edge_ids)
    return fields | {
        "edge_data": _rows(sample, sample.graph.edges[edge_type].data, columns, edge_ids)
    }


def _rows(
    sample: Sample, data: dict[str, Array], names: Sequence[str], ids: Array
) -> dict[str, Pending]:
    dtypes = sample.plan.dtypes
    return {name: pending_rows(sample.device, data[name], ids, dtypes.get(name)) for name in names}


def _ids_and_owners(sample: Sample, keys: Array) -> tuple[Array, Array | None]:
    if not sample.plan.disjoint:
        return keys, None
    ids, owners = (sample.device.empty(len(keys), d) for d in (sample.graph.id_dtype, np.int32))
    sample.device.launch(split_keys, len(keys), keys, ids, owners)
    return ids, owners


def node_fields(sample: Sample, node_type: str, columns: Sequence[str]) -> dict[str, Any]:
    ids, owners = _ids_and_owners(sample, sample.keys[node_type].values)
    totals = sample.totals[node_type]
    fields = {
        "n_id": pending_ids(sample.device, ids),
        "num_sampled_nodes": (totals[1:] - totals[:-1]).T,
        "node_data": _rows(sample, sample.graph.nodes[node_type].data, columns, ids),
    }
    if owners is not None:
        fields["batch"] = pending_ids(sample.device, owners)
    return fields


def seed_fields(sample: Sample, node_type: str, columns: Sequence[str]) -> dict[str, Any]:
    ids, _ = _ids_and_owners(sample, sample.seed_keys[node_type].values)
    return {
        "seed_index": pending_ids(sample.device, sample.seed_positions[node_type]),
        "seed_data": _rows(sample, sample.graph.nodes[node_type].data, columns, ids),
    }

"""Renumbering ids, with the id map that sampling uses."""

from collections.abc import Sequence

import numpy as np

from graphtap_kernels.arrays.checks import check_integers, check_sizes
from graphtap_kernels.arrays.gather import pending_ids
from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.offsets import number_rows
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending, Ragged


def refuse_repeats(name: str, ids: HostArray) -> None:
    ordered = np.sort(ids)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeats):
        raise InvalidInput(f"{name} must not repeat an id, but holds {repeats[0]} more than once.")


def _merge(device: Device, name: str, known: HostArray, found: HostArray) -> tuple[Array, Array]:
    refuse_repeats(name, known)
    dtype = np.result_type(known, found)
    bits = int(np.bitwise_or.reduce(known)) | int(np.bitwise_or.reduce(found))
    parts = [
        Ragged(device.upload(ids.astype(dtype, copy=False)), np.array([0, len(ids)]))
        for ids in (known, found)
    ]
    positions = device.empty(len(found), np.int32)
    merged = device.merge(parts[0], parts[1], bits + 1 if bits >= 0 else None, positions)
    return merged.settled(device.download(merged.offsets)).values, positions


def reindex(
    device: Device, x: HostArray, neighbors: Sequence[HostArray], counts: Sequence[HostArray]
) -> tuple[Pending, Pending, Pending]:
    """Edges from neighbour to centre as positions in `nodes`: `x`, then each new neighbour."""
    x = check_integers("x", x)
    if len(neighbors) != len(counts) or not counts:
        raise InvalidInput(f"There are {len(neighbors)} neighbors arrays and {len(counts)} counts.")
    neighbors = [check_integers("neighbors", ids) for ids in neighbors]
    offsets = []
    for ids, count in zip(neighbors, counts, strict=True):
        offsets.append(check_sizes("count", count, len(ids), "neighbors"))
        if len(count) != len(x):
            raise InvalidInput(f"count has {len(count)} entries, but x has {len(x)}.")
    found = neighbors[0] if len(neighbors) == 1 else np.concatenate(neighbors)
    nodes, positions = _merge(device, "x", x, found)
    dtype = nodes.dtype if len(found) else x.dtype
    starts = offsets_of(np.array([len(ids) for ids in neighbors]))

    def fill_centres(out: Array) -> None:
        for number, rows in enumerate(offsets):
            number_rows(device, device.upload(rows), out[starts[number] : starts[number + 1]])

    centres = Pending((len(found),), dtype, fill_centres)
    return pending_ids(device, positions, dtype), centres, pending_ids(device, nodes, dtype)


def compact(
    device: Device, indptr: HostArray, indices: HostArray, vertices: HostArray
) -> tuple[HostArray, Pending]:
    """A CSR whose row r is that of `vertices[r]`, with its columns as positions in `vertices`."""
    indptr, indices = check_integers("indptr", indptr), check_integers("indices", indices)
    vertices = check_integers("vertices", vertices)
    if len(indptr) <= len(vertices) or indptr[0] != 0:
        raise InvalidInput(f"indptr must start at 0 and have at least {len(vertices) + 1} entries.")
    check_sizes("diff(indptr)", np.diff(indptr), len(indices), "indices")
    if indptr[len(vertices)] != len(indices):
        raise InvalidInput(f"indptr has entries in rows past the {len(vertices)} vertices.")
    nodes, positions = _merge(device, "vertices", vertices, indices)
    if len(nodes) > len(vertices):
        stray = device.read(nodes, np.array([len(vertices)]))[0]
        raise InvalidInput(f"indices holds {stray}, which is not among the vertices.")
    return indptr[: len(vertices) + 1], pending_ids(device, positions, indices.dtype)

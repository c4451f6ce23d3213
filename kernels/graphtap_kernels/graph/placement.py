"""Sharing columns between a device and the host, under a budget for the device.

The rows of the nodes that sampling reaches most often come first, then the other columns. The host
keeps the whole of any column that the device has only a part of.
"""

from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.floats import pending_as
from graphtap_kernels.arrays.gather import put, take
from graphtap_kernels.graph.columns import Column, LocalColumn
from graphtap_kernels.graph.parts import Place
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.device import Device, index_dtype
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending


class Hot(NamedTuple):
    """The nodes of one type whose rows are on the device."""

    flags: HostArray
    slots: Array  # Each node's place among those rows; 0 for the others.


class SplitColumn(Column):
    def __init__(
        self, device: Device, host: Device, rows: HostArray, hot: Hot | None = None
    ) -> None:
        super().__init__(device, host, rows)
        self.hot, self.hot_rows = hot, device.upload(rows[hot.flags] if hot else rows[:0])

    def holding(self, rows: HostArray) -> Column:
        hot, more = self.hot, (0, len(rows) - self.shape[0])
        if hot:
            slots = np.pad(self.device.download(hot.slots), more)
            hot = Hot(np.pad(hot.flags, more), self.device.upload(slots))
        return SplitColumn(self.device, self.home, rows, hot)

    def arrays(self) -> list[Array]:
        return [self.hot_rows, self.stored, *([self.hot.slots] if self.hot else [])]

    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        device, host, hot = self.device, self.home, self.hot

        def from_host(ids: HostArray) -> Pending:
            return pending_as(host, self.stored, ids, dtype)

        def from_device(hot: Hot) -> Pending:
            return pending_as(device, self.hot_rows, take(device, hot.slots, index), dtype)

        def cold_places(ids: HostArray) -> HostArray:
            return np.flatnonzero(~hot.flags[ids]) if hot else np.arange(len(ids))

        def fill(out: Array) -> None:
            places = cold_places(ids := device.download(index))
            if hot:
                from_device(hot).fill(out)
            cold = host.compute(from_host(ids[places]))
            put(device, device.upload(cold), device.upload(places), out)

        def direct(out: HostArray) -> None:
            places = cold_places(ids := device.download(index))
            if not hot or 2 * len(places) > len(ids):  # Cold rows are copied twice below.
                return from_host(ids).fill(out)
            device.deliver(from_device(hot), out)
            cold = host.compute(from_host(ids[places]))
            device.finish()
            put(host, cold, places, out)

        return Pending((len(index), *self.shape[1:]), dtype, fill, direct)


def _out_degrees(topology: Topology) -> dict[str, HostArray]:
    """How many edges lead from each node, and so how often it is drawn as a neighbour."""
    degrees = {name: np.zeros(count, np.int64) for name, count in topology.nodes.items()}
    for edge_type in topology.edges:
        for piece in topology.entries(edge_type):
            np.add.at(degrees[edge_type.src], topology.device.download(piece.neighbors), 1)
    return degrees


def _hottest(
    degrees: dict[str, HostArray], row_bytes: dict[str, int], room: int
) -> dict[str, HostArray]:
    """Flags for the nodes of the highest degrees, of any type, whose rows fit."""
    counts = [len(degrees[name]) for name in row_bytes]
    room -= sum(count * index_dtype(count).itemsize for count in counts)  # For the slots.
    order = np.argsort(-np.concatenate([degrees[name] for name in row_bytes]), kind="stable")
    flags = np.empty(len(order), bool)
    flags[order] = np.repeat(list(row_bytes.values()), counts)[order].cumsum() <= room
    return dict(zip(row_bytes, np.split(flags, np.cumsum(counts)[:-1]), strict=True))


def place_column(device: Device, host: Device, rows: HostArray, room: float) -> Column:
    return LocalColumn(device, rows) if rows.nbytes <= room else SplitColumn(device, host, rows)


def place_columns(
    topology: Topology, host: Device, columns: dict[Place, HostArray], room: float
) -> dict[Place, Column]:
    device = topology.device
    placed: dict[Place, Column] = {}
    features = {at: rows for at, rows in columns.items() if at[0] == "nodes" and rows.size}
    if features and sum(rows.nbytes for rows in features.values()) > room:
        row_bytes: dict[str, int] = {}
        for at, rows in features.items():
            row_bytes[at[1]] = row_bytes.get(at[1], 0) + rows[:1].nbytes
        hot = {
            name: Hot(
                flags, device.upload((flags.cumsum(dtype=index_dtype(len(flags))) - 1) * flags)
            )
            for name, flags in _hottest(_out_degrees(topology), row_bytes, int(room)).items()
            if flags.any()
        }
        placed |= {at: SplitColumn(device, host, x, hot.get(at[1])) for at, x in features.items()}
        room = 0
    for at in sorted(columns.keys() - placed.keys(), key=lambda at: (at not in features, at)):
        placed[at] = place_column(device, host, columns[at], room)
        room -= columns[at].nbytes if columns[at].nbytes <= room else 0
    return placed

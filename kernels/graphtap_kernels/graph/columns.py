"""Columns whose rows are not all on the graph's device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphtap_kernels.arrays.gather import Pending
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray

PIECE_ITEMS = 1 << 22


class FarColumn(ABC):
    """`rows` is the whole of it, in host memory or a mapped file."""

    def __init__(self, host: Device, rows: HostArray) -> None:
        self.host, self.rows = host, rows
        self.shape, self.dtype, self.size = rows.shape, rows.dtype, rows.size

    def __len__(self) -> int:
        return len(self.rows)

    @abstractmethod
    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        """`rows[index].astype(dtype)`, for an index on the graph's device."""


def on_host(device: Device, column: Array) -> HostArray:
    return column.rows if isinstance(column, FarColumn) else device.download(column)


def pieces(count: int) -> Iterator[slice]:
    """For a pass over an array that is too large to have temporaries of its own size."""
    return (slice(at, min(at + PIECE_ITEMS, count)) for at in range(0, count, PIECE_ITEMS))

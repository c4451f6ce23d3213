"""Columns: rows of values, wherever they are kept."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.floats import is_float, pending_as
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending


class Column(Indexed, ABC):
    """Rows are asked for, and given, on `device`. `rows` is the whole of it, on `home`."""

    def __init__(self, device: Device, home: Device, rows: Array) -> None:
        super().__init__(device)
        self.home, self.rows = home, rows
        self.shape: tuple[int, ...] = rows.shape
        self.dtype: np.dtype[Any] = rows.dtype

    @abstractmethod
    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        """`rows[index].astype(dtype)`."""

    def dtype_for(self, wanted: np.dtype[Any] | None) -> np.dtype[Any]:
        """Only floats are converted."""
        return wanted if wanted is not None and is_float(self.dtype) else self.dtype

    def readable(self, index: Array) -> tuple[Array, Array | None]:
        """An array and an index, or none, from which a kernel can read `rows[index]`."""
        return self.device.compute(self.take(index, self.dtype)), None

    def on_host(self) -> HostArray:
        return self.home.download(self.rows)

    def arrays(self) -> list[Array]:
        """All that it keeps in memory or mapped."""
        return [self.rows]


class LocalColumn(Column):
    """All on the graph's device."""

    def __init__(self, device: Device, rows: HostArray) -> None:
        super().__init__(device, device, device.upload(rows))

    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        return pending_as(self.device, self.rows, index, dtype)

    def readable(self, index: Array) -> tuple[Array, Array | None]:
        return self.rows, index


class Table(NamedTuple):
    """The columns of a node type, an edge type or the members."""

    data: dict[str, Column]
    categories: dict[str, Vocabulary]  # For the columns that hold codes.
    keys: Vocabulary | None = None

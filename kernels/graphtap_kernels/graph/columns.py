"""Columns: rows of values, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.floats import is_float, pending_as
from graphtap_kernels.arrays.gather import take
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.indexes import Indexed
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending


class Lineage:
    """Columns have the same one if an index of one can be brought up to date for the other."""


class Column(Indexed, ABC):
    """Rows are asked for, and given, on `device`. They are kept in `stored`, on `home`."""

    def __init__(self, device: Device, home: Device, stored: Array) -> None:
        super().__init__(device)
        self.home, self.stored, self.lineage = home, stored, Lineage()
        self.shape: tuple[int, ...] = stored.shape
        self.dtype: np.dtype[Any] = stored.dtype

    @abstractmethod
    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        """`rows[index].astype(dtype)`."""

    def holding(self, rows: HostArray) -> "Column":
        """Another column, kept in the same way."""
        return LocalColumn(self.device, rows)

    def dtype_for(self, wanted: np.dtype[Any] | None) -> np.dtype[Any]:
        """Only floats are converted."""
        return wanted if wanted is not None and is_float(self.dtype) else self.dtype

    def readable(self, index: Array) -> tuple[Array, Array | None]:
        """An array and an index, or none, from which a kernel can read `rows[index]`."""
        return self.device.compute(self.take(index, self.dtype)), None

    def whole(self) -> Array:
        """A row for each id, on `home`."""
        return self.stored

    def read(self, ids: HostArray | slice) -> HostArray:
        """Some rows, on the host. It may be a view."""
        if isinstance(ids, slice):
            return self.home.download(self.stored[ids])
        return self.home.download(take(self.home, self.stored, self.home.upload(ids)))

    def on_host(self) -> HostArray:
        return self.read(slice(0, self.shape[0]))

    def arrays(self) -> list[Array]:
        """All that it keeps in memory or mapped."""
        return [self.stored]


class LocalColumn(Column):
    """All on the graph's device."""

    def __init__(self, device: Device, rows: HostArray) -> None:
        super().__init__(device, device, device.upload(rows))

    def take(self, index: Array, dtype: np.dtype[Any]) -> Pending:
        return pending_as(self.device, self.stored, index, dtype)

    def readable(self, index: Array) -> tuple[Array, Array | None]:
        return self.stored, index


class Table(NamedTuple):
    """The columns of a node type, an edge type or the members."""

    data: dict[str, Column]
    categories: dict[str, Vocabulary]  # For the columns that hold codes.
    keys: Vocabulary | None = None
    derived: Mapping[str, Derivation] = {}  # For the columns that were computed from edges.

"""An array that is made piece by piece, so that it is never whole in memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol.arrays import AnyArray

PIECE_BYTES = 4 << 20


class Streamed(NamedTuple):
    """Each call of `pieces` gives all its rows anew, in order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Callable[[], Iterator[AnyArray]]

    @classmethod
    def of(cls, source: Any, dtype: Any = None) -> "Streamed":
        """From an array, or a SciPy matrix to be sent dense."""
        is_sparse = hasattr(source, "tocsr")
        dtype = np.dtype(dtype or source.dtype.newbyteorder("="))
        rows: Any = source.tocsr() if is_sparse else np.atleast_1d(source)
        step = max(PIECE_BYTES // max(math.prod(rows.shape[1:]) * dtype.itemsize, 1), 1)

        def pieces() -> Iterator[AnyArray]:
            for part in (rows[at : at + step] for at in range(0, rows.shape[0], step)):
                yield np.asarray(part.toarray() if is_sparse else part, dtype)

        return cls(tuple(source.shape), dtype, pieces)

    def map(
        self,
        change: Callable[[AnyArray], AnyArray],
        dtype: Any = None,
        row: tuple[int, ...] | None = None,
    ) -> "Streamed":
        """Piece by piece. `row` is the shape of a changed row, if that differs."""
        dtype = np.dtype(dtype or self.dtype)
        shape = self.shape if row is None else (self.shape[0], *row)
        return Streamed(shape, dtype, lambda: (np.asarray(change(p), dtype) for p in self.pieces()))

    def reader(self) -> Callable[[int], AnyArray]:
        """Gives the next so many rows."""
        pieces, rest = self.pieces(), np.empty((0, *self.shape[1:]), self.dtype)

        def read(count: int) -> AnyArray:
            nonlocal rest
            if count <= len(rest):
                found, rest = rest[:count], rest[count:]
                return found
            found, filled = np.empty((count, *self.shape[1:]), self.dtype), 0
            while filled < count:
                rest = rest if len(rest) else next(pieces)
                taken, rest = rest[: count - filled], rest[count - filled :]
                found[filled : filled + len(taken)], filled = taken, filled + len(taken)
            return found

        return read

    def whole(self) -> AnyArray:
        return self.reader()(self.shape[0])

"""Where one load keeps its pieces: in memory up to a share of its limit, and then on disk."""

import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import duckdb
import numpy as np
import pyarrow as pa

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.streamed import Streamed

Pieces = Callable[[], Iterator[Any]]  # A column as Arrow arrays, from its first row on.
Progress = Callable[[str, int, int], None]  # The step, how much of it is done, and of how much.
DEFAULT_LIMIT, MIN_LIMIT = 2 << 30, 128 << 20


class Workspace:
    """Of the limit, a quarter holds pieces, a quarter numbers keys and a quarter is DuckDB's."""

    def __init__(
        self,
        limit: int | None = None,
        parent: Path | None = None,
        progress: Progress | None = None,
        is_strict: bool = False,
    ) -> None:
        """If it is strict, what cannot go to disk may take the limit once more, and no more."""
        self.share = max(limit or DEFAULT_LIMIT, MIN_LIMIT) // 4
        self._room_for_names = 4 * self.share if is_strict else math.inf
        self.notes: list[str] = []  # What was read, for the summary.
        self._parent, self._progress, self._room = parent, progress, self.share
        self._lock, self._done, self._step = threading.Lock(), 0, ("", 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name, end in (("_database", "close"), ("_spill", "close"), ("_temporary", "cleanup")):
            if name in vars(self):
                getattr(vars(self)[name], end)()

    @cached_property
    def _temporary(self) -> tempfile.TemporaryDirectory[str]:
        # Windows removes no open file, and a refusal's traceback may hold one.
        return tempfile.TemporaryDirectory(
            prefix="graphtap-load-", dir=self._parent, ignore_cleanup_errors=True
        )

    @cached_property
    def _spill(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._parent)

    @cached_property
    def _database(self) -> Any:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "memory_limit": f"{max(self.share, MIN_LIMIT)}B",
            "threads": max(min(pa.cpu_count(), self.share >> 27), 1),
            "temp_directory": self._temporary.name + "/duckdb",
        }
        database = duckdb.connect(config=settings)
        database.execute("SET GLOBAL TimeZone = 'UTC'")
        return database

    def sql(self) -> Any:
        """A connection for one thread."""
        with self._lock:
            return self._database.cursor().execute("SET enable_progress_bar = false")

    def new_file(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self._temporary.name), name)

    def begin(self, step: str, total: int) -> None:
        self._step, self._done = (step, total), 0
        self.advance(0)

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._progress:
            self._progress(self._step[0], self._done, self._step[1])

    def hold(self, names: Any) -> Any:
        """Count distinct keys or categories, which stay in memory with their indexes."""
        self._room_for_names -= 3 * names.nbytes + 30 * len(names)
        if self._room_for_names < 0:
            raise MemoryError("the distinct keys and categories do not fit")
        return names

    def _give_back(self, size: int) -> None:
        self._room += size

    def keep(self, piece: Any) -> Callable[[], Any]:
        """A NumPy or Arrow array, for later."""
        if (size := piece.nbytes) <= self._room:
            self._give_back(-size)

            def held() -> Any:
                return piece

            weakref.finalize(held, self._give_back, size).atexit = False
            return held
        if isinstance(piece, np.ndarray):
            dtype, shape, read = piece.dtype, piece.shape, self._write(piece.ravel().view(np.uint8))
            return lambda: read().view(dtype).reshape(shape)
        batch = pa.record_batch([piece], [""])
        schema, read = batch.schema, self._write(batch.serialize())
        return lambda: pa.ipc.read_record_batch(pa.py_buffer(read()), schema)[0]

    def _write(self, data: Any) -> Callable[[], AnyArray]:
        with self._lock:
            place, size = self._spill.seek(0, 2), self._spill.write(data)

        def read() -> AnyArray:
            found = np.empty(size, np.uint8)
            with self._lock:
                self._spill.seek(place)
                self._spill.readinto(found)  # type: ignore[attr-defined]
            return found

        return read

    def keep_all(self, pieces: Iterable[Any]) -> Pieces:
        kept = [self.keep(piece) for piece in pieces]
        return lambda: (piece() for piece in kept)

    def stream(self, pieces: Iterable[AnyArray], dtype: Any, row: tuple[int, ...] = ()) -> Streamed:
        sized = [(len(piece), self.keep(piece)) for piece in pieces]
        shape = sum(size for size, _ in sized), *row
        return Streamed(shape, np.dtype(dtype), lambda: (piece() for _, piece in sized))

    def split(self, column: Streamed, groups: Streamed, count: int) -> list[Streamed]:
        """The rows of each group, in their order. Those of group -1 are left out."""
        kept: list[list[Callable[[], AnyArray]]] = [[] for _ in range(count)]
        sizes, read = np.zeros(count, np.int64), groups.reader()
        for piece in column.pieces():
            own = read(len(piece))
            order = np.argsort(own, kind="stable")
            counts = np.bincount(own + 1, minlength=count + 1)
            ends, sizes = counts.cumsum(), sizes + counts[1:]
            for group in np.flatnonzero(counts[1:]):
                kept[group].append(self.keep(piece[order[ends[group] : ends[group + 1]]]))

        def part(size: int, pieces: list[Callable[[], AnyArray]]) -> Streamed:
            return Streamed((size, *column.shape[1:]), column.dtype, lambda: (p() for p in pieces))

        return list(map(part, sizes.tolist(), kept))

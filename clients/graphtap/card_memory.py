"""The row cache's memory on a trainer's GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from graphtap.protocol.arrays import AnyArray
from graphtap.tensors import copy_stream, tensor

WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def _as_words(rows: Any) -> Any:
    """Torch cannot index all its dtypes."""
    return rows.flatten(1).view(WORDS.get(rows.itemsize, torch.int64))


class CardMemory:
    """All its work is on one stream, so it happens in the order that threads ask for it."""

    is_lazy = False

    def __init__(self, device: Any) -> None:
        self.name, self._device = str(device), device

    def free_bytes(self) -> int:
        return int(torch.cuda.mem_get_info(self._device)[0])

    @contextmanager
    def working(self) -> Iterator[None]:
        with torch.cuda.stream(stream := copy_stream(self._device)):
            yield
        stream.synchronize()

    def empty(self, count: int, like: AnyArray) -> Any:
        return torch.empty((count, *like.shape[1:]), dtype=tensor(like).dtype, device=self._device)

    def receive(self, rows: AnyArray) -> Any:
        return tensor(rows).to(self._device)

    def take(self, rows: Any, places: AnyArray) -> Any:
        out = rows.new_empty((len(places), *rows.shape[1:]))
        torch.index_select(_as_words(rows), 0, self.receive(places), out=_as_words(out))
        return out

    def put(self, rows: Any, places: AnyArray, values: Any) -> None:
        _as_words(rows).index_copy_(0, self.receive(places.astype(np.int64)), _as_words(values))

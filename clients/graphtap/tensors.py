"""Arrays as torch tensors, and their way to the trainer's device. It needs no PyG or DGL."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from graphtap.protocol.arrays import AnyArray, code_of

Move = Callable[[Any], Any]  # As `moving_to` gives.


def tensor(array: AnyArray) -> Any:
    """Shares the array's memory."""
    if code_of(array.dtype) == "BF16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_tensor(value: Any) -> Any:
    """Anything but an array stays as it is."""
    return tensor(value) if isinstance(value, np.ndarray) else value


def resolve_device(device: Any) -> Any:
    """`cuda` means the calling thread's GPU, which a prefetching thread would not know."""
    chosen = torch.device(device)
    is_open = chosen.type == "cuda" and chosen.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_open else chosen


@cache
def copy_stream(device: Any) -> Any:
    return torch.cuda.Stream(device)


def unmoved(value: Any) -> Any:
    return value


@contextmanager
def moving_to(device: Any) -> Iterator[Move]:
    """Gives a function that puts a tensor on the device, or leaves one there for the trainer.

    For a GPU all of the block runs on a stream of its own, so that training does not wait, and has
    finished when the block ends. Each tensor that outlives it must have been through the function.
    """
    if device is None:
        yield unmoved
        return
    if (device := resolve_device(device)).type != "cuda":
        yield lambda value: value.to(device) if isinstance(value, torch.Tensor) else value
        return
    stream, consumer = copy_stream(device), torch.cuda.current_stream(device)

    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.device != device:
            value = (value.pin_memory() if value.is_cpu else value).to(device, non_blocking=True)
        value.record_stream(consumer)
        return value

    with torch.cuda.stream(stream):
        yield move
    stream.synchronize()


def spread(rows: Any, size: int, spans: list[tuple[slice, slice]]) -> Any:
    """`size` rows of zeros, with each span of `rows` copied to its place."""
    with moving_to(rows.device) as keep:
        out = rows.new_zeros(size, *rows.shape[1:])
        for source, place in spans:
            out[place] = rows[source]
        return keep(out)


def csr_offsets(destinations: Any, num_dst: int) -> Any:
    rows = torch.arange(num_dst + 1, device=destinations.device)
    return torch.searchsorted(destinations.contiguous(), rows)


@cache
def spend_beta_warning() -> None:
    """Torch gives it once in a process. Filters are not for threads, so call this first."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        torch.zeros(1, 1).to_sparse_csr()


def sparse_csr(edge_index: Any, num_src: int, num_dst: int, keep: Move = unmoved) -> Any:
    """An entry for each edge, in order. Merged, parallel edges would count once in a mean."""
    spend_beta_warning()
    offsets = keep(csr_offsets(edge_index[1], num_dst))
    ones = keep(torch.ones(edge_index.shape[1], device=edge_index.device))
    sources = keep(edge_index[0].contiguous())
    return torch.sparse_csr_tensor(
        offsets, sources, ones, (num_dst, num_src), device=ones.device, check_invariants=False
    )

"""Segments given as sorted ids, as in TensorFlow's sparse segment operations."""

from collections.abc import Sequence

import numpy as np

from graphtap.protocol.options import Reduction
from graphtap_kernels.arrays.checks import (
    check_ids,
    check_integers,
    check_same_length,
    whole_numbers,
)
from graphtap_kernels.graph.columns import Column
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import Array, HostArray
from graphtap_kernels.runtime.records import Pending
from graphtap_kernels.segments.reduce import reduce_column


def count_segments(segment_ids: HostArray, num_segments: int | None) -> int:
    falls = segment_ids[1:] < segment_ids[:-1]
    if falls.any():
        at = int(falls.argmax()) + 1
        raise InvalidInput(
            f"segment_ids must be sorted, but segment_ids[{at}] is {segment_ids[at]}, after "
            f"{segment_ids[at - 1]}."
        )
    if len(segment_ids) and segment_ids[0] < 0:
        raise InvalidInput(f"segment_ids[0] is {segment_ids[0]}, but none may be negative.")
    needed = int(segment_ids[-1]) + 1 if len(segment_ids) else 0
    if num_segments is not None and needed > num_segments:
        raise InvalidInput(f"segment_ids reach {needed - 1}, but num_segments is {num_segments}.")
    return needed if num_segments is None else num_segments


def reduce_sparse(
    column: Column,
    indices: HostArray,
    segment_ids: HostArray,
    reduce: Reduction,
    num_segments: int | None,
) -> Pending:
    device, indices = column.device, check_ids("indices", indices, column.shape[0], "rows")
    segment_ids = check_integers("segment_ids", segment_ids)
    check_same_length(indices=indices, segment_ids=segment_ids)
    count = count_segments(segment_ids, num_segments)
    dtype = reduce_column(column, None, np.zeros(1, np.int64), reduce).dtype

    def fill(out: Array) -> None:
        if out.size:
            offsets = device.download(device.sorted_offsets(device.upload(segment_ids), count))
            reduce_column(column, device.upload(indices), offsets, reduce).fill(out)

    return Pending((count, *column.shape[1:]), dtype, fill)


def infer_shape(
    data_shape: Sequence[int],
    indices_shape: Sequence[int],
    segment_ids_shape: Sequence[int],
    indices: HostArray | None,
    segment_ids: HostArray | None,
    num_segments: int | None,
) -> tuple[list[int], bool]:
    """The result's shape, and whether it is exact. If not, its first entry is only a guess."""
    if len(indices_shape) != 1 or list(indices_shape) != list(segment_ids_shape):
        raise InvalidInput(
            "indices and segment_ids must be flat and equally long, got shapes "
            f"{list(indices_shape)} and {list(segment_ids_shape)}."
        )
    for name, values in (("indices", indices), ("segment_ids", segment_ids)):
        if values is not None and list(values.shape) != list(indices_shape):
            raise InvalidInput(f"{name} has shape {list(values.shape)}, not {list(indices_shape)}.")
    if indices is not None:
        check_ids("indices", whole_numbers("indices", indices), data_shape[0], "rows")
    if segment_ids is not None:
        num_segments = count_segments(whole_numbers("segment_ids", segment_ids), num_segments)
    rows = indices_shape[0] if num_segments is None else num_segments
    return [rows, *data_shape[1:]], num_segments is not None

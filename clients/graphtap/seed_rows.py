"""What is for each seed as given, lined up with the seeds' rows, as PyG and DGL expect."""

import numpy as np

from graphtap.padding import extended
from graphtap.protocol.frames import Message


def by_seed_row(part: Message, top: Message) -> Message:
    """A repeated seed has one row, so each field is cut to the seeds' first appearances."""
    first = np.unique(part["seed_index"], return_index=True)[1]
    names = [name for name in ("input_id", "is_padding", "seed_time") if name in top]
    if "seed_mask" not in part:
        return {name: top[name][first] for name in names}
    first = first[: part["seed_mask"].sum()]
    return {name: extended(name, top[name][first], part["batch_size"]) for name in names}

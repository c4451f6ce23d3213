"""What is for each seed as given, lined up with the seeds' rows, as PyG and DGL expect."""

import numpy as np

from graphtap.padding import extended
from graphtap.protocol.frames import Message


def by_seed_row(part: Message, top: Message) -> Message:
    """A repeated seed has one row, so each field is cut to the seeds' first appearances."""
    rows, first = np.unique(part["seed_index"], return_index=True)
    found: Message = {}
    for name in (name for name in ("input_id", "is_padding", "seed_time") if name in top):
        found[name] = extended(name, top[name][:0], part["batch_size"])
        found[name][rows] = top[name][first]
    return found

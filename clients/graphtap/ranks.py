"""The ranks of a distributed training run, as far as torch knows of them."""

import os
import sys
from typing import Any


def process_group() -> Any:
    """`torch.distributed`, if it is up."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def from_every_rank(value: Any) -> list[Any]:
    group = process_group()
    values = [value] * (group.get_world_size() if group else 1)
    if group:
        group.all_gather_object(values, value)
    return values


def ranks_on_this_host() -> int:
    """Where the launcher does not say, all the ranks may be."""
    if given := os.environ.get("LOCAL_WORLD_SIZE", "").strip():
        return max(int(given), 1)
    group = process_group()
    return group.get_world_size() if group else 1

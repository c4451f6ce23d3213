"""Which inputs each rank takes in each epoch, and each batch's random seed."""

import secrets
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphtap.batch import Index
from graphtap.protocol.errors import InvalidRequest

Even = Literal["pad", "drop", "none"]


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


def at_least(name: str, value: Any, lowest: int) -> int:
    if not isinstance(value, int | np.integer) or value < lowest:
        raise InvalidRequest(f"{name} must be an integer of at least {lowest}, got {value!r}.")
    return int(value)


@dataclass
class Schedule:
    num_inputs: int
    batch_size: int = 1
    shuffle: bool = False
    random_seed: int = None  # type: ignore[assignment]
    drop_last: bool = False
    rank: int = None  # type: ignore[assignment]
    world_size: int = None  # type: ignore[assignment]
    even: Even = "pad"

    def __post_init__(self) -> None:
        group = process_group()
        if self.world_size is None:
            self.world_size = group.get_world_size() if group else 1
        self.world_size = at_least("world_size", self.world_size, 1)
        if self.rank is None and (self.world_size == 1 or group):
            self.rank = group.get_rank() if self.world_size > 1 else 0
        self.rank, self.batch_size = (
            at_least("rank", self.rank, 0),
            at_least("batch_size", self.batch_size, 1),
        )
        if self.rank >= self.world_size or self.even not in ("pad", "drop", "none"):
            raise InvalidRequest("rank must be below world_size, and even 'pad', 'drop' or 'none'.")
        if self.random_seed is None:
            if self.shuffle and self.world_size > 1 and not self.is_collective:
                raise InvalidRequest("Ranks would shuffle differently: give them one random_seed.")
            fresh = secrets.randbits(53)
            self.random_seed = from_every_rank(fresh)[0] if self.is_collective else fresh
        self.random_seed = at_least("random_seed", self.random_seed, 0)

    @property
    def is_collective(self) -> bool:
        """Whether the ranks must agree on an order, and can check that they do."""
        group = process_group()
        return bool(self.shuffle and group and 1 < self.world_size == group.get_world_size())

    def shared(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rank"}

    def check_ranks_agree(self, epoch: int, inputs: int) -> None:
        if self.is_collective:
            everyone = from_every_rank(self.shared() | {"epoch": epoch, "inputs": inputs})
            differing = [key for key in everyone[0] if len({each[key] for each in everyone}) > 1]
            if differing:
                raise InvalidRequest(
                    f"Ranks would shuffle differently: their {differing[0]} differ."
                )

    def _places(self) -> range:
        """This rank's places in the epoch's order. Those past its end wrap round, as padding."""
        rest = self.num_inputs % self.world_size
        change = {"pad": -rest % self.world_size, "drop": -rest, "none": 0}[self.even]
        return range(self.rank, self.num_inputs + change, self.world_size)

    def __len__(self) -> int:
        whole, rest = divmod(len(self._places()), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def plan(self, epoch: int) -> tuple[Index, Any, list[int]]:
        """Input positions, which are padding, and random seeds, from streams that NumPy fixes."""
        bits = np.random.PCG64(np.random.SeedSequence(self.random_seed, spawn_key=[epoch]))
        order, own = np.arange(self.num_inputs), self._places()
        if self.shuffle:
            np.random.RandomState(bits.jumped()).shuffle(order)
        places = np.arange(own.start, own.stop, own.step)
        seeds = bits.random_raw(len(self) * self.world_size)[self.rank :: self.world_size] >> 11
        return order[places % max(self.num_inputs, 1)], places >= self.num_inputs, seeds.tolist()

"""Which inputs each rank takes in each epoch, and each batch's random seed."""

import os
import secrets
import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from graphtap.batch import Index
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.ranks import from_every_rank, process_group

Even = Literal["pad", "drop", "none"]


class Plan(NamedTuple):
    """One rank's epoch."""

    positions: Index  # Among the loader's inputs.
    is_padding: AnyArray  # For each of those.
    random_seeds: list[int]  # For each batch.


def at_least(name: str, value: Any, lowest: int) -> int:
    if not isinstance(value, int | np.integer) or value < lowest:
        raise InvalidRequest(f"{name} must be an integer of at least {lowest}, got {value!r}.")
    return int(value)


def data_loader_worker() -> Any:
    module = sys.modules.get("torch.utils.data")
    return module and module.get_worker_info()


class Schedule:
    """Ranks that are not given are read at each use: Lightning starts them after the loader."""

    def __init__(
        self,
        num_inputs: int,
        batch_size: int = 1,
        shuffle: bool = False,
        random_seed: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        even: Even = "pad",
    ) -> None:
        self.num_inputs, self.batch_size = num_inputs, at_least("batch_size", batch_size, 1)
        self.shuffle, self.drop_last, self.even = shuffle, drop_last, even
        self._rank, self._world_size, self._pid = rank, world_size, os.getpid()
        if self.rank >= self.world_size or even not in ("pad", "drop", "none"):
            raise InvalidRequest("rank must be below world_size, and even 'pad', 'drop' or 'none'.")
        self._is_seed_own = random_seed is None  # And so unknown to other ranks.
        if self._is_seed_own and shuffle and self.world_size > 1 and not self.is_collective:
            raise InvalidRequest("Ranks would shuffle differently: give them one random_seed.")
        given = secrets.randbits(53) if random_seed is None else random_seed
        self.random_seed = at_least("random_seed", given, 0)
        self._resumed_ranks: int | None = None
        if self._is_seed_own:
            self._share_seed()

    @property
    def world_size(self) -> int:
        group = process_group()
        found = group.get_world_size() if group else 1
        return at_least("world_size", found if self._world_size is None else self._world_size, 1)

    @property
    def rank(self) -> int:
        if self._rank is None and self.world_size == 1:
            return 0
        group = process_group()
        return at_least("rank", group.get_rank() if group and self._rank is None else self._rank, 0)

    @property
    def is_collective(self) -> bool:
        """Whether the ranks must agree on an order, and can check that they do."""
        return self.shuffle and self.spans_the_group

    @property
    def spans_the_group(self) -> bool:
        group = process_group()
        return bool(group and 1 < self.world_size == group.get_world_size())

    def shared(self) -> dict[str, Any]:
        order = "num_inputs", "batch_size", "shuffle", "random_seed", "drop_last"
        return {name: getattr(self, name) for name in (*order, "world_size", "even")}

    def resume(self, random_seed: int, world_size: int) -> None:
        self.random_seed, self._is_seed_own, self._resumed_ranks = random_seed, False, world_size
        if self._world_size is not None or process_group():  # Else they may be yet to start.
            self._check_resumed_ranks()

    def _check_resumed_ranks(self) -> None:
        if (ranks := self._resumed_ranks) not in (None, self.world_size):
            raise InvalidRequest(
                f"The state is of another loader: world_size was {ranks}, not {self.world_size}."
            )
        self._resumed_ranks = None

    def _share_seed(self) -> None:
        if self.is_collective:  # Every rank takes part, even if it was given a seed.
            first = from_every_rank(self.random_seed)[0]
            if self._is_seed_own:
                self.random_seed, self._is_seed_own = first, False

    def _is_own_of(self, worker: Any) -> bool:
        """Whether a DataLoader's worker made this loader, for seeds or a rank of its own."""
        is_made_here = self._pid == os.getpid() and self._world_size is not None
        return is_made_here and (
            self.world_size == 1 or self.rank % worker.num_workers == worker.id
        )

    def begin_pass(self, epoch: int, inputs: int) -> None:
        self._check_resumed_ranks()
        if (worker := data_loader_worker()) and not self._is_own_of(worker):
            raise InvalidRequest(
                "Each worker of a DataLoader would give the whole epoch, and the same one every "
                "time. Iterate over the loader itself, or pass num_workers=0: it already fetches "
                "ahead, as far as prefetch says. A worker that has seeds of its own can make a "
                "loader for them, with world_size=1."
            )
        self._share_seed()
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

    def plan(self, epoch: int) -> Plan:
        """It uses only those of NumPy's random streams that are the same in every release."""
        bits = np.random.PCG64(np.random.SeedSequence(self.random_seed, spawn_key=[epoch]))
        order, own = np.arange(self.num_inputs), self._places()
        if self.shuffle:
            np.random.RandomState(bits.jumped()).shuffle(order)
        places = np.arange(own.start, own.stop, own.step)
        seeds = bits.random_raw(len(self) * self.world_size)[self.rank :: self.world_size] >> 11
        positions = order[places % max(self.num_inputs, 1)]
        return Plan(positions, places >= self.num_inputs, seeds.tolist())

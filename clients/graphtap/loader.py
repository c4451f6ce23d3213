"""Epochs of batches. The server keeps no iterator: shuffling and prefetching happen here."""

import operator
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypedDict, TypeVar

import numpy as np

from graphtap.batch import Batch, Index
from graphtap.protocol.errors import GraphtapError, InvalidRequest, TooLarge

# Given input positions, the batch size and each batch's random seed: batches, and their bytes.
Fetch = Callable[[Index, int, list[int]], tuple[list[Batch], int]]

Result = TypeVar("Result")

BYTES_PER_REQUEST = 64 << 20  # Enough that the request's own cost no longer shows.
MOST_BATCHES_PER_REQUEST = 256


class LoaderOptions(TypedDict, total=False):
    batch_size: int
    shuffle: bool
    random_seed: int | None
    drop_last: bool
    prefetch: int


def _at_least(name: str, value: int, lowest: int) -> int:
    if not isinstance(value, int | np.integer) or value < lowest:
        raise InvalidRequest(f"{name} must be an integer of at least {lowest}, got {value!r}.")
    return operator.index(value)


class Loader:
    """Each pass is a new epoch, and depends only on `random_seed` and the epoch's number.

    `prefetch` is the number of requests kept in flight; 0 fetches each batch when it is due.
    """

    def __init__(
        self,
        fetch: Fetch,
        num_inputs: int,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        random_seed: int | None = None,
        drop_last: bool = False,
        prefetch: int = 4,
    ) -> None:
        self._fetch, self._num_inputs = fetch, num_inputs
        self.batch_size = _at_least("batch_size", batch_size, 1)
        self.shuffle, self.drop_last = shuffle, drop_last
        self.prefetch = _at_least("prefetch", prefetch, 0)
        chosen = secrets.randbits(53) if random_seed is None else random_seed
        self.random_seed = _at_least("random_seed", chosen, 0)
        self.epoch = 0
        self._batches_per_request, self._most_per_request = 1, MOST_BATCHES_PER_REQUEST

    def __len__(self) -> int:
        whole, rest = divmod(self._num_inputs, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass gives."""
        self.epoch = _at_least("epoch", epoch, 0)

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        return self._batches(self.epoch - 1)

    def _plan(self, epoch: int) -> tuple[Index, list[int]]:
        """The inputs' order and each batch's random seed, from streams that NumPy keeps fixed."""
        bits = np.random.PCG64(np.random.SeedSequence(self.random_seed, spawn_key=[epoch]))
        order = np.arange(self._num_inputs)
        if self.shuffle:
            np.random.RandomState(bits.jumped()).shuffle(order)
        return order, (bits.random_raw(len(self)) >> 11).tolist()

    def _request(self, positions: Index, random_seeds: list[int]) -> deque[Batch]:
        try:
            batches, size = self._fetch(positions, self.batch_size, random_seeds)
        except TooLarge:  # The server's limits are for a request; each batch may still fit.
            if not (half := len(random_seeds) // 2):
                raise
            self._most_per_request = min(self._most_per_request, half)
            first, second = np.split(positions, [half * self.batch_size])
            return self._request(first, random_seeds[:half]) + self._request(
                second, random_seeds[half:]
            )
        for number, batch in enumerate(batches):
            batch.input_id = positions[number * self.batch_size :][: self.batch_size].copy()
        # Grow by steps: a few batches say little about the size of the rest.
        fitting = min(BYTES_PER_REQUEST * len(batches) // size, 16 * len(batches))
        if len(batches) >= self._batches_per_request or fitting < len(batches):
            self._batches_per_request = max(fitting, 1)
        return deque(batches)

    def _requests(self, epoch: int) -> Iterator[tuple[Index, list[int]]]:
        order, random_seeds = self._plan(epoch)
        begin = 0
        while begin < len(self):
            # Towards the end requests shrink, so that every worker stays busy to the last.
            share = -(-(len(self) - begin) // 2) if self.prefetch else 1
            end = begin + min(self._batches_per_request, self._most_per_request, share)
            yield order[begin * self.batch_size : end * self.batch_size], random_seeds[begin:end]
            begin = end

    def _batches(self, epoch: int) -> Iterator[Batch]:
        requests, pid = self._requests(epoch), os.getpid()
        in_flight: deque[Future[deque[Batch]]] = deque()

        def top_up(count: int) -> None:
            while len(in_flight) < count and (request := next(requests, None)):
                in_flight.append(_in_background(self._request, *request))

        top_up(max(self.prefetch, 1))
        while in_flight:
            if os.getpid() != pid:
                raise GraphtapError("This pass began before a fork. Iterate over the loader anew.")
            ready = in_flight.popleft().result()
            top_up(self.prefetch)
            while ready:
                yield ready.popleft()
            top_up(1)


def _in_background(work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """On a daemon thread: an executor would hold up Ctrl-C until a stalled request timed out."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="graphtap-prefetch", daemon=True).start()
    return future

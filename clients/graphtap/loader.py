"""Epochs of batches. The server keeps no iterator: shuffling and prefetching happen here."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import aclosing
from functools import partial
from itertools import chain
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Literal, NamedTuple, cast

from typing_extensions import TypeVar

from graphtap.batch import Batch, Device, Index
from graphtap.epochs import Plan, Schedule, at_least
from graphtap.layers import LayerFormat
from graphtap.output import Output
from graphtap.padding import Padding, Wanted
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, LocalWork, within
from graphtap.protocol.errors import DeadlineExceeded, GraphtapError, InvalidRequest, TooLarge
from graphtap.protocol.methods import Later, like, remote, started
from graphtap.ranks import from_every_rank

# A reply's batches, and its size as a share of the size that the server advises.
Fetched = tuple[Iterator[Batch], float]
Fetch = Callable[[Index, int, list[int]], Call[Fetched]]  # Of positions, batch size, random seeds.
Result = TypeVar("Result")
Item = TypeVar("Item", default=Any)

PREFETCH = 4  # Requests in flight, for each server.
MAX_BATCHES_PER_REQUEST = 256


class Source(NamedTuple):
    """What a pass is over."""

    fetch: Fetch
    num_inputs: int
    checksum: int  # Of the inputs.
    input_ids: Index | None  # Where the inputs are in a mask.
    version: str


class BaseLoader(Generic[Item]):
    def __init__(
        self,
        run: Callable[[Call[Any]], Any],
        source: Source,
        *,
        prefetch: int = PREFETCH,
        timeout: float | None = None,
        output: str = "batch",
        device: Device = None,
        transform: Callable[[Any], Item] | None = None,
        layers: LayerFormat | None = None,
        pad_to: Wanted | None = None,
        **schedule: Any,
    ) -> None:
        self._run, self._timeout = run, timeout
        self._source, self._schedule = source, Schedule(source.num_inputs, **schedule)
        # If it follows its graph: the source at a version, or at the newest.
        self._source_at: Callable[[str | None], Call[Source]] | None = None
        self.batch_size, self.transform = self._schedule.batch_size, transform
        padding = None if pad_to is None else Padding(pad_to, self.batch_size)
        self._output = Output(output, device, layers, padding)
        self.prefetch = at_least("prefetch", prefetch, 0)
        self.epoch = 0  # Of the next pass, which leaves out its first `_skip` batches.
        self._skip = 0
        # The epoch that a resumed run goes on with, and its batches so far.
        self._position = 0, 0
        self._unstarted: list[int] = []  # Likewise, for a pass that has given no batch yet.
        self._batches_per_request, self._max_per_request = 1, MAX_BATCHES_PER_REQUEST

    @property
    def random_seed(self) -> int:
        """The seed that fixes every epoch's order and batches: as given, or a fresh one."""
        return self._schedule.random_seed

    def __len__(self) -> int:
        return len(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass gives."""
        if at_least("epoch", epoch, 0) != self.epoch:
            self.epoch, self._skip = int(epoch), 0
        self._position = self.epoch, self._skip

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, for a checkpoint. Prefetched batches do not count."""
        epoch, consumed = self._position
        own = {"inputs": self._source.checksum, "epoch": epoch, "consumed": consumed}
        followed = {"version": self._source.version} if self._source_at else {}
        return self._schedule.shared() | own | followed

    def _follow(self, source_at: Callable[[str | None], Call[Source]]) -> Call[None]:
        source = yield from source_at(None)
        if (
            self._schedule.spans_the_group
            and (first := from_every_rank(source.version)[0]) != source.version
        ):
            source = yield from source_at(first)
        self._source, self._schedule.num_inputs = source, source.num_inputs

    @remote
    def load_state_dict(self, state: dict[str, Any]) -> Call[None]:
        """Resume from a `state_dict`. The next pass goes on where the saved loader was."""
        may_differ = ["random_seed", "world_size", "epoch", "consumed", "version"]
        if self._source_at and state["consumed"]:
            self._source = yield from within(self._timeout, self._source_at(state.get("version")))
            self._schedule.num_inputs = self._source.num_inputs
        elif self._source_at:
            may_differ += ["num_inputs", "inputs"]
        for name, value in self.state_dict().items():
            if name not in may_differ and state.get(name) != value:
                raise InvalidRequest(
                    f"The state is of another loader: {name} was {state.get(name)}, not {value}."
                )
        self._schedule.resume(state["random_seed"], state["world_size"])
        self._position = self.epoch, self._skip = state["epoch"], state["consumed"]

    def _begin_pass(self) -> Call[list[int]]:
        if self._source_at and not self._skip:
            yield from within(self._timeout, self._follow(self._source_at))
        self._schedule.begin_pass(self.epoch, self._source.checksum)
        self._position = self.epoch, self._skip
        self.epoch, self._skip, self._unstarted = self.epoch + 1, 0, list(self._position)
        return self._unstarted

    @property
    def sampler(self) -> SimpleNamespace:
        """For Lightning, which calls `sampler.set_epoch`.

        On resuming, it has begun the pass by then.
        """
        return SimpleNamespace(set_epoch=self._move_to)

    def _move_to(self, epoch: int) -> None:
        if not self._unstarted:
            self.set_epoch(epoch)
        elif self._unstarted[0] != epoch:
            self._unstarted[:] = self._position = epoch, 0
            self.epoch = epoch + 1

    def _request(self, source: Source, plan: Plan, begin: int, end: int) -> Call[Iterator[Any]]:
        """The batches of an epoch from `begin` to `end`."""
        count, size = end - begin, self.batch_size
        own = slice(begin * size, end * size)
        try:
            fetch = source.fetch(plan.positions[own], size, plan.random_seeds[begin:end])
            batches, fullness = yield from within(self._timeout, fetch)
        except (TooLarge, DeadlineExceeded):  # A request's limits: each batch may still fit.
            if not (half := count // 2):
                raise
            self._max_per_request = min(self._max_per_request, half)
            part = partial(self._request, source, plan)
            return chain(
                (yield from part(begin, begin + half)), (yield from part(begin + half, end))
            )
        # Grow by steps: a few batches say little about the size of the rest.
        fitting = min(int(count / fullness), 16 * count)
        if count >= self._batches_per_request or fitting < count:
            self._batches_per_request = max(fitting, 1)
        ids = plan.positions[own]
        ids = ids if source.input_ids is None else source.input_ids[ids]
        batches = _with_inputs(batches, ids, plan.is_padding[own], size)
        if not self._output.takes_work:
            return batches
        ready = yield LocalWork(lambda: deque(map(self._output.of, batches)))
        return (ready.popleft() for _ in range(count))  # Each is let go of as it is handed out.


def _with_inputs(
    batches: Iterator[Batch], ids: Index, is_padding: AnyArray, size: int
) -> Iterator[Batch]:
    for at, batch in zip(range(0, len(ids), size), batches, strict=True):
        own_ids, own_padding = ids[at : at + size], is_padding[at : at + size]
        if "found" in (fields := vars(batch)):
            own_ids, own_padding = own_ids[batch.found], own_padding[batch.found]
        fields["input_id"], fields["is_padding"] = own_ids.copy(), own_padding.copy()
        yield batch


class _Pass(Generic[Item]):
    """One epoch's requests and batches. Its driver waits for each of `requests` in turn."""

    def __init__(
        self, loader: BaseLoader[Item], start: list[int], launch: Callable[[Call[Any]], Any]
    ) -> None:
        self._loader, self._launch, self._source = loader, launch, loader._source
        self._epoch, self._consumed = start
        start.clear()
        self._plan, self._requested = loader._schedule.plan(self._epoch), self._consumed
        self.in_flight: deque[Any] = deque()

    def _top_up(self, count: int) -> None:
        loader = self._loader
        while (
            len(self.in_flight) < count
            and (left := len(self._plan.random_seeds) - self._requested) > 0
        ):
            # Towards the end requests shrink, so that every worker stays busy to the last.
            share, begin = -(-left // 2) if loader.prefetch else 1, self._requested
            self._requested += min(loader._batches_per_request, loader._max_per_request, share)
            call = loader._request(self._source, self._plan, begin, self._requested)
            self.in_flight.append(self._launch(call))

    def requests(self) -> Iterator[Any]:
        loader, pid = self._loader, os.getpid()
        self._top_up(max(loader.prefetch, 1))
        while self.in_flight:
            if os.getpid() != pid:
                raise GraphtapError("This pass began before a fork. Iterate over the loader anew.")
            yield self.in_flight.popleft()
            self._top_up(1)
        loader._position = loader.epoch, loader._skip

    def hand_out(self, ready: Iterator[Any]) -> Iterator[Item]:
        loader = self._loader
        self._top_up(min(loader.prefetch, 1))
        for number, batch in enumerate(ready):
            self._consumed += 1
            loader._position = self._epoch, self._consumed
            yield loader.transform(batch) if loader.transform else batch
            if not number:  # The last reply is dropped by now, so its release travels with these.
                self._top_up(loader.prefetch)


class Loader(BaseLoader[Item]):
    """An iterable of batches, which it fetches ahead. Each pass is a new epoch.

    An epoch depends only on `random_seed` and its number.
    `prefetch` is the number of requests kept in flight; 0 fetches each batch when it is due.
    """

    def __iter__(self) -> Iterator[Item]:
        return self._batches(self._run(self._begin_pass()))

    def _batches(self, start: list[int]) -> Iterator[Item]:
        epoch = _Pass(self, start, partial(_in_background, self._run))
        for request in epoch.requests():
            yield from epoch.hand_out(request.result())


class AsyncLoader(BaseLoader[Item]):
    """A `Loader` for `async for`. Leaving a pass cancels the requests that it had in flight."""

    _is_async: ClassVar[Literal[True]] = True

    async def __aiter__(self) -> AsyncIterator[Item]:
        start = await self._run(self._begin_pass())
        epoch = await asyncio.to_thread(  # It shuffles all the inputs.
            _Pass, self, start, lambda call: asyncio.create_task(self._run(call))
        )
        try:
            for request in epoch.requests():
                for item in epoch.hand_out(await request):
                    yield item
                    del item
        finally:
            for request in epoch.in_flight:
                request.cancel()
            await asyncio.gather(*epoch.in_flight, return_exceptions=True)


class NewLoader(Generic[Item]):
    """Await it for the `AsyncLoader`, or go straight through one epoch with `async for`."""

    def __init__(self, making: Later[AsyncLoader[Item]]) -> None:
        self._making = making

    def __await__(self) -> Generator[Any, None, AsyncLoader[Item]]:
        return self._making.__await__()

    async def __aiter__(self) -> AsyncIterator[Item]:
        async with aclosing(cast(AsyncGenerator[Item, None], aiter(await self))) as items:
            async for item in items:
                yield item
                del item


def makes_loader(method: Callable[..., Call[BaseLoader[Any]]]) -> Any:
    """As `remote_overloads`, but the loader keeps `timeout` for each of its requests."""

    def run(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("pad_to") is not None:  # The loader does not see a request's options.
            kwargs["pad_to"] = Wanted(kwargs["pad_to"], kwargs.get("negatives") or 0)
        made = args[0]._run(within(kwargs.get("timeout"), started(method, args, kwargs)))
        return NewLoader(made) if args[0]._is_async else made

    return like(method, run)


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

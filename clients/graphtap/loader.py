"""Epochs of batches. The server keeps no iterator: shuffling and prefetching happen here."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace
from typing import Any, Generic, Literal, NamedTuple, TypedDict

from typing_extensions import TypeVar

from graphtap.batch import Batch, Device, Index
from graphtap.epochs import Even, Plan, Schedule, at_least, from_every_rank
from graphtap.protocol.errors import DeadlineExceeded, GraphtapError, InvalidRequest, TooLarge
from graphtap.protocol.inputs import Keys
from graphtap.protocol.options import LinkOptions, MemberOptions, SampleOptions

# Given input positions, the batch size and each batch's random seed: batches, and how
# large their reply was beside the size that the server advises.
Fetch = Callable[[Index, int, list[int]], tuple[list[Batch], float]]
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


class LoaderOptions(TypedDict, total=False):
    batch_size: int
    shuffle: bool
    random_seed: int | None
    drop_last: bool
    rank: int | None
    world_size: int | None
    even: Even
    prefetch: int


class OutputOptions(LoaderOptions, Generic[Item], total=False):
    """With these, a loader may yield something other than a `Batch`."""

    output: Literal["batch", "pyg"]
    device: Device
    transform: Callable[[Any], Item] | None


class ByKey(TypedDict, total=False):
    keys: Keys | None


# fmt: off
class NodeLoaderOptions(SampleOptions, ByKey, LoaderOptions): ...
class LinkLoaderOptions(LinkOptions, LoaderOptions): ...
class MemberLoaderOptions(MemberOptions, LoaderOptions): ...
class NodeOutputOptions(SampleOptions, ByKey, OutputOptions[Item]): ...
class LinkOutputOptions(LinkOptions, OutputOptions[Item]): ...
class MemberOutputOptions(MemberOptions, OutputOptions[Item]): ...
# fmt: on


class Loader(Generic[Item]):
    """Each pass is a new epoch, and depends only on `random_seed` and the epoch's number.

    `prefetch` is the number of requests kept in flight; 0 fetches each batch when it is due.
    """

    def __init__(
        self,
        source: Source,
        *,
        prefetch: int = PREFETCH,
        output: str = "batch",
        device: Device = None,
        transform: Callable[[Any], Item] | None = None,
        **schedule: Any,
    ) -> None:
        if output not in ("batch", "pyg") or (device is not None and output != "pyg"):
            raise InvalidRequest('output is "batch" or "pyg", and device needs "pyg".')
        if output == "pyg":
            from graphtap.pyg_data import resolve_device

            device = None if device is None else resolve_device(device)
        self._source, self._schedule = source, Schedule(source.num_inputs, **schedule)
        # If it follows its graph: the source at a version, or at the newest.
        self._source_at: Callable[[str | None], Source] | None = None
        self._output, self._device, self.transform = output, device, transform
        self.batch_size = self._schedule.batch_size
        self.prefetch = at_least("prefetch", prefetch, 0)
        self.epoch = 0  # Of the next pass, which leaves out its first `_skip` batches.
        self._skip = 0
        # The epoch that a resumed run goes on with, and its batches so far.
        self._position = 0, 0
        self._unstarted: list[int] = []  # Likewise, for a pass that has given no batch yet.
        self._batches_per_request, self._max_per_request = 1, MAX_BATCHES_PER_REQUEST

    @property
    def random_seed(self) -> int:
        return self._schedule.random_seed

    def __len__(self) -> int:
        return len(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass gives."""
        if at_least("epoch", epoch, 0) != self.epoch:
            self.epoch, self._skip = int(epoch), 0
        self._position = self.epoch, self._skip

    def state_dict(self) -> dict[str, Any]:
        """Counts the batches that were handed out, not those that were prefetched."""
        epoch, consumed = self._position
        own = {"inputs": self._source.checksum, "epoch": epoch, "consumed": consumed}
        followed = {"version": self._source.version} if self._source_at else {}
        return self._schedule.shared() | own | followed

    def _follow(self, source_at: Callable[[str | None], Source]) -> None:
        source = source_at(None)
        if (
            self._schedule.spans_the_group
            and (first := from_every_rank(source.version)[0]) != source.version
        ):
            source = source_at(first)
        self._source, self._schedule.num_inputs = source, source.num_inputs

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass goes on where the saved loader was."""
        may_differ = ["random_seed", "world_size", "epoch", "consumed", "version"]
        if self._source_at and state["consumed"]:
            self._source = self._source_at(state.get("version"))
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

    def __iter__(self) -> Iterator[Item]:
        if self._source_at and not self._skip:
            self._follow(self._source_at)
        self._schedule.begin_pass(self.epoch, self._source.checksum)
        self._position = self.epoch, self._skip
        self.epoch, self._skip, self._unstarted = self.epoch + 1, 0, list(self._position)
        return self._batches(self._unstarted)

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning says which epoch it is. On resuming, it has begun the pass by then."""
        return SimpleNamespace(set_epoch=self._move_to)

    def _move_to(self, epoch: int) -> None:
        if not self._unstarted:
            self.set_epoch(epoch)
        elif self._unstarted[0] != epoch:
            self._unstarted[:] = self._position = epoch, 0
            self.epoch = epoch + 1

    def _request(self, source: Source, plan: Plan, begin: int, end: int) -> deque[Any]:
        (order, padding, random_seeds), size = plan, self.batch_size
        positions = order[begin * size : end * size]
        try:
            batches, fullness = source.fetch(positions, size, random_seeds[begin:end])
        except (
            TooLarge,
            DeadlineExceeded,
        ):  # The limits are for a request; each batch may still fit.
            if not (half := (end - begin) // 2):
                raise
            self._max_per_request = min(self._max_per_request, half)
            part = partial(self._request, source, plan)
            return part(begin, begin + half) + part(begin + half, end)
        for number, batch in enumerate(batches, begin):
            own = slice(number * size, (number + 1) * size)
            ids = order[own].copy() if source.input_ids is None else source.input_ids[order[own]]
            found = vars(batch).get("found", slice(None))
            batch.input_id, batch.is_padding = ids[found], padding[own][found]
        # Grow by steps: a few batches say little about the size of the rest.
        fitting = min(int(len(batches) / fullness), 16 * len(batches))
        if len(batches) >= self._batches_per_request or fitting < len(batches):
            self._batches_per_request = max(fitting, 1)
        return deque(
            each.to_pyg(self._device) if self._output == "pyg" else each for each in batches
        )

    def _batches(self, start: list[int]) -> Iterator[Item]:
        epoch, consumed = start
        start.clear()
        plan, pid, requested = self._schedule.plan(epoch), os.getpid(), consumed
        source = self._source
        in_flight: deque[Future[deque[Any]]] = deque()

        def top_up(count: int) -> None:
            nonlocal requested
            while len(in_flight) < count and (left := len(plan[2]) - requested) > 0:
                # Towards the end requests shrink, so that every worker stays busy to the last.
                share = -(-left // 2) if self.prefetch else 1
                begin = requested
                requested += min(self._batches_per_request, self._max_per_request, share)
                in_flight.append(_in_background(self._request, source, plan, begin, requested))

        top_up(max(self.prefetch, 1))
        while in_flight:
            if os.getpid() != pid:
                raise GraphtapError("This pass began before a fork. Iterate over the loader anew.")
            ready = in_flight.popleft().result()
            top_up(min(self.prefetch, 1))
            while ready:
                consumed += 1
                self._position = epoch, consumed
                yield self.transform(ready.popleft()) if self.transform else ready.popleft()
                # By now the last reply is dropped, so its release travels with this request.
                top_up(self.prefetch)
            top_up(1)
        self._position = self.epoch, self._skip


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

"""Shards as Ray actors. Ray places them, carries their messages and restarts them."""

import contextlib
import logging
import os
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import ray

from graphtap.protocol.errors import Damaged, GraphtapError, TooLarge, Unavailable, VersionGone
from graphtap_kernels import warm_up
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices import DeviceUnavailable, open_device
from graphtap_kernels.runtime.errors import InvalidInput, LimitExceeded, MemoryBusy
from graphtap_kernels.runtime.memory import MemoryBudget
from graphtap_kernels.runtime.portable import share_cache_with_cupy
from graphtap_kernels.shards.remote import Send
from graphtap_kernels.shards.shard import Shard, ShardProcess
from graphtap_server.allocator import reuse_freed_memory
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.log import Log
from graphtap_server.catalog.manifest import StoredVersion, Unreadable
from graphtap_server.catalog.served import Key
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

MAX_WAIT_SECONDS = 240.0  # Under the SDK's timeout, so that it gets an error that it can retry.
REMINDER_SECONDS = 15.0
MAX_STOPPED = 256
REFUSALS = GraphtapError, InvalidInput, LimitExceeded, MemoryBusy, MemoryError


class _UntilListed(stopping.Watch):
    def __init__(self, name: str, stopped: deque[str]) -> None:
        self._name, self._stopped = name, stopped

    def check(self) -> None:
        if self._name in self._stopped:
            raise stopping.Stopped


class ShardHost:
    """The actor. Each call names its graph, so a restarted actor needs nobody to set it up."""

    def __init__(self, number: int, settings: dict[str, Any]) -> None:
        reuse_freed_memory()
        share_cache_with_cupy()
        own = Settings.model_construct(**settings)
        self._folder = DataFolder(own.data_dir, durable=False)
        self._device = open_device(own.device, own.threads)
        cpu = self._device.host
        self._process = ShardProcess(number, own.shards, self._device, cpu, WeakValueDictionary())
        self._budget = MemoryBudget(own.max_request_bytes)
        self._shards: dict[Key, Shard] = {}
        self._logs: dict[Key, Log] = {}
        self._loading, self._stopped = threading.Lock(), deque[str](maxlen=MAX_STOPPED)

    def whereabouts(self) -> str:
        return ", GPU ".join([socket.gethostname(), *map(str, ray.get_gpu_ids())])

    def warm_up(self) -> None:
        with self._device.working():
            for _, step in warm_up.essential(self._device):
                step()

    def _open(self, key: Key, staged: StoredVersion | None) -> Shard:
        stored = staged or self._folder.open(key.name, key.version, self._process.cpu)
        manifest, read = stored.manifest, partial(stored.read, is_mapped=True, check=False)
        contents: dict[Any, Hashable] = {each.place: each.content for each in manifest.arrays}
        return Shard(self._process, manifest.outline, contents | {None: manifest.topology}, read)

    def _replay(self, key: Key, staged: StoredVersion | None) -> Shard:
        """From the latest version before it that is here."""
        own = [k for k in self._shards if k[:2] == key[:2] and k.log in ("", key.log)]
        start = max(
            (k for k in own if k.entries <= key.entries), key=lambda k: k.entries, default=None
        )
        shard = self._shards[start] if start else self._open(key, staged)
        if not key.entries:
            return shard
        path = self._folder.of(key.name) / key.version / "log" / key.log
        changes = self._logs.setdefault(key._replace(entries=0), Log(path)).read(key.entries)
        if len(changes.entries) < key.entries:
            raise Unreadable("its log of changes is missing")
        return shard.after(changes.steps(start.entries if start else 0, key.entries))

    def _load(self, key: Key, staged: StoredVersion | None) -> Shard:
        number, folder = self._process.number, self._folder.of(key.name)
        try:
            with self._device.working():
                return self._replay(key, staged)
        except MemoryError:
            raise TooLarge(f"Shard {number} has no room for graph {key.name!r}.") from None
        except Unreadable as error:
            needed = folder / key.version / ("log" * bool(key.log)) / key.log
            if not staged and folder.exists() and not needed.exists():
                raise VersionGone(f"That version of {key.name!r} is no longer kept.") from None
            raise Damaged(
                f"Shard {number} cannot read graph {key.name!r}: {error}. Every Ray node needs the "
                "data folder, at the same path."
            ) from None

    def _shard(self, key: Key, staged: StoredVersion | None = None) -> Shard:
        if not (shard := self._shards.get(key)):
            with self._loading:
                shard = self._shards[key] = self._shards.get(key) or self._load(key, staged)
        return shard

    def load(self, key: Key, staged: StoredVersion | None = None) -> None:
        self._shard(key, staged)

    def prepare(self, key: Key) -> None:
        with contextlib.suppress(*REFUSALS):  # Whoever asks for it will be told.
            self._shard(key)

    def call(self, key: Key, method: str, arguments: tuple[Any, ...], name: str = "") -> Any:
        shard, watch = self._shard(key), _UntilListed(name, self._stopped)
        with (
            contextlib.suppress(stopping.Stopped),
            stopping.heeding(watch),
            self._budget.request(),
            self._device.working(),
        ):
            return shard.call(method, *arguments)
        return None

    def stop(self, name: str) -> None:
        """The call of that name, whether or not it has begun."""
        self._stopped.append(name)

    def keep_only(self, keys: set[Key]) -> None:
        """And the latest of each stored version's changes, which the next ones start from."""
        with self._loading:
            latest = {k[:3]: k for k in sorted(self._shards)}
            awaited = [k for k in keys - self._shards.keys() if k.entries]
            kept = keys | {latest.get(k[:3], Key(*k[:2])) for k in awaited}
            self._shards = {key: shard for key, shard in self._shards.items() if key in kept}
            logs = {key[:3] for key in keys}
            self._logs = {key: each for key, each in self._logs.items() if key[:3] in logs}
        self._device.release()


def _array_bytes(message: Any) -> int:
    if isinstance(message, np.ndarray):
        return message.nbytes
    if isinstance(message, tuple | list | dict):
        return sum(map(_array_bytes, message.values() if isinstance(message, dict) else message))
    return _array_bytes(getattr(message, "__dict__", ()))


class RayCluster:
    def __init__(self, settings: Settings, on_messages: Callable[[int, int, int], None]) -> None:
        """`on_messages` is told of each exchange: its messages, bytes sent and bytes received."""
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            ray.init(settings.ray, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise DeviceUnavailable(
                f"Cannot join the Ray cluster at {settings.ray}: {error}"
            ) from error
        cards = ray.cluster_resources().get("GPU", 0)
        on_gpus = settings.device.startswith("cuda")  # Not for `auto`: they may be the trainers'.
        if on_gpus and cards < settings.shards:
            raise DeviceUnavailable(f"Each shard needs a GPU, but the Ray cluster has {cards:g}.")
        if cards and settings.device == "auto":
            log.info("Shards leave the cluster's GPUs alone. --device cuda gives each one.")
        # Some CPU at least, since none would also allow a head node that is to stay free.
        cores, memory = settings.shard_cores or 0.01, int(settings.shard_memory_bytes or 0)
        self._share = f"{cores:g} CPU, {int(on_gpus)} GPU and {memory:,} bytes of memory"
        threads = settings.shard_cores or settings.threads
        actor = ray.remote(concurrency_groups={"stop": 1})(ShardHost).options(
            num_cpus=cores,
            num_gpus=int(on_gpus),
            memory=memory or None,
            scheduling_strategy="SPREAD",
            max_concurrency=2 * settings.threads + 2,
            max_restarts=-1,
            max_task_retries=2,  # Not for ever, in case it is the request that kills the actor.
        )
        own = settings.model_dump(include={"shards", "max_request_bytes"}) | {"threads": threads}
        own |= {"data_dir": settings.data_dir.resolve(), "device": "cuda" if on_gpus else "cpu"}
        self._actors = [actor.remote(number, own) for number in range(settings.shards)]
        self._on_messages = on_messages
        self._loaded: set[Key] = set()

    def _wait(self, calls: list[Any]) -> list[Any]:
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        try:
            while time.monotonic() < deadline:
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    return list(ray.get(calls, timeout=stopping.POLL_SECONDS))
                stopping.check()
            return list(ray.get(calls, timeout=0))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), REFUSALS):
                raise cause from None
            if isinstance(error, ray.exceptions.RayTaskError):
                raise
            log.warning("A shard does not answer: %s", error)
            raise Unavailable("A shard does not answer. It may be restarting.") from None

    def warm_up(self) -> None:
        places = [actor.whereabouts.remote() for actor in self._actors]
        # With no end, since a node may come free, or an autoscaler add one.
        while late := ray.wait(places, num_returns=len(places), timeout=REMINDER_SECONDS)[1]:
            log.warning("Waiting for Ray to start %d shards, each with %s.", len(late), self._share)
        for number, place in enumerate(ray.get(places)):
            log.info("Shard %d has reserved %s, on %s.", number, self._share, place)
        ray.get([actor.warm_up.remote() for actor in self._actors])

    def open(self, name: str, stored: StoredVersion, is_new: bool) -> Send:
        """A new version must fit, since it is about to replace another. For a stored one, each
        request will try again.
        """
        self._loaded.add(key := Key(name, stored.manifest.version))
        with contextlib.suppress(*() if is_new else (Unavailable, TooLarge)):
            self._wait(
                [actor.load.remote(key, stored if is_new else None) for actor in self._actors]
            )
        return self.way_to(key)

    def way_to(self, key: Key) -> Send:
        return partial(self._send, key)

    def prepare(self, key: Key) -> None:
        self._loaded.add(key)
        for actor in self._actors:
            actor.prepare.remote(key)

    def _send(
        self, key: Key, method: str, messages: list[tuple[int, tuple[Any, ...]]]
    ) -> list[Any]:
        self._loaded.add(key)  # A shard that has dropped it loads it again.
        name = secrets.token_hex(8)
        calls = [self._actors[s].call.remote(key, method, each, name) for s, each in messages]
        try:
            replies = self._wait(calls)
        except stopping.Stopped:
            for shard, _ in messages:  # By a thread of its own, since the others may all be busy.
                self._actors[shard].stop.options(concurrency_group="stop").remote(name)
            raise
        self._on_messages(len(calls), _array_bytes(messages), _array_bytes(replies))
        return replies

    def keep_only(self, versions: set[Key]) -> None:
        if dropped := self._loaded - versions:
            self._loaded -= dropped
            for actor in self._actors:
                actor.keep_only.remote(versions)

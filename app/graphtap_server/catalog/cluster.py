"""Shards as Ray actors. Ray places them, carries their messages and restarts them."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import ray

from graphtap.protocol.errors import Damaged, GraphtapError, TooLarge, Unavailable, VersionGone
from graphtap_kernels import warm_up
from graphtap_kernels.runtime.devices import DeviceUnavailable, open_device
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.runtime.errors import Crowded, InvalidInput, LimitExceeded
from graphtap_kernels.runtime.memory import Crowd
from graphtap_kernels.shards.shard import Host, Shard
from graphtap_kernels.shards.sharded import Send
from graphtap_server.allocator import reuse_freed_memory
from graphtap_server.catalog.files import Manifest, Store, Unreadable
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

LONGEST_WAIT = 240.0  # Under the SDK's timeout, so that it gets an error that it can retry.
REFUSALS = GraphtapError, InvalidInput, LimitExceeded, Crowded, MemoryError
Key = tuple[str, str]  # A graph's name and version.
Staged = tuple[Manifest, Path]


class ShardHost:
    """The actor. Each call names its graph, so a restarted actor needs nobody to set it up."""

    def __init__(self, number: int, settings: dict[str, Any]) -> None:
        reuse_freed_memory()
        own = Settings.model_construct(**settings)
        self._store, self._device = (
            Store(own.data_dir, durable=False),
            open_device(own.device, own.threads),
        )
        cpu = self._device if self._device.name == "cpu" else CpuDevice(own.threads)
        self._home = Host(number, own.shards, self._device, cpu, WeakValueDictionary())
        self._crowd = Crowd(own.max_request_bytes)
        self._shards: dict[Key, Shard] = {}
        self._loading = threading.Lock()

    def warm_up(self) -> None:
        with self._device.working():
            for _, step in warm_up.essential(self._device):
                step()

    def _load(self, name: str, version: str, staged: Staged | None) -> Shard:
        try:
            manifest, folder = staged or (self._store.manifest(name, version), None)
            read = partial(
                self._store.read, name, manifest, mapped=True, check=False, staged=folder
            )
            checksums = {each.place: each.sha256 for each in manifest.arrays}
            with self._device.working():
                return Shard(self._home, manifest.outline, checksums, read)
        except MemoryError:
            raise TooLarge(f"Shard {self._home.number} has no room for graph {name!r}.") from None
        except Unreadable as error:
            if not staged and self._store.current_versions().get(name, version) != version:
                raise VersionGone(
                    f"A shard has restarted since version {version!r} was replaced."
                ) from None
            raise Damaged(
                f"Shard {self._home.number} cannot read graph {name!r}: {error}. Every Ray node "
                "needs the data folder, at the same path."
            ) from None

    def load(self, key: Key, staged: Staged | None = None) -> None:
        if key not in self._shards:
            with self._loading:
                if key not in self._shards:
                    self._shards[key] = self._load(*key, staged)

    def call(self, key: Key, method: str, arguments: tuple[Any, ...]) -> Any:
        self.load(key)
        with self._crowd.request(), self._device.working():
            return getattr(self._shards[key], method)(*arguments)

    def drop(self, keys: set[Key]) -> None:
        with self._loading:
            for key in keys:
                self._shards.pop(key, None)
        self._device.release()


def _array_bytes(message: Any) -> int:
    if isinstance(message, np.ndarray):
        return message.nbytes
    if isinstance(message, tuple | list | dict):
        return sum(map(_array_bytes, message.values() if isinstance(message, dict) else message))
    return _array_bytes(getattr(message, "__dict__", ()))


class Cluster:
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
        on_gpus = settings.device != "cpu" and cards >= settings.shards
        if settings.device.startswith("cuda") and not on_gpus:
            raise DeviceUnavailable(f"Each shard needs a GPU, but the Ray cluster has {cards:g}.")
        actor = ray.remote(ShardHost).options(
            num_cpus=0.01,  # Not none, which would also allow a head node that is to stay free.
            num_gpus=int(on_gpus),
            scheduling_strategy="SPREAD",
            max_concurrency=2 * settings.threads + 2,
            max_restarts=-1,
            max_task_retries=2,  # Not for ever, in case it is the request that kills the actor.
        )
        own = settings.model_dump(include={"threads", "shards", "max_request_bytes"})
        own |= {"data_dir": settings.data_dir.resolve(), "device": "cuda" if on_gpus else "cpu"}
        self._actors = [actor.remote(number, own) for number in range(settings.shards)]
        self._on_messages = on_messages
        self._loaded: set[Key] = set()

    def _wait(self, calls: list[Any]) -> list[Any]:
        try:
            return list(ray.get(calls, timeout=LONGEST_WAIT))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), REFUSALS):
                raise cause from None
            if isinstance(error, ray.exceptions.RayTaskError):
                raise
            log.warning("A shard does not answer: %s", error)
            raise Unavailable("A shard does not answer. It may be restarting.") from None

    def warm_up(self) -> None:
        ray.get([actor.warm_up.remote() for actor in self._actors])

    def try_out(self, name: str, manifest: Manifest, folder: Path) -> None:
        """Load a version before it replaces another, which would be lost if it did not fit."""
        self._loaded.add(key := (name, manifest.version))
        self._wait([actor.load.remote(key, (manifest, folder)) for actor in self._actors])

    def open(self, key: Key) -> Send:
        self._loaded.add(key)
        with contextlib.suppress(Unavailable, TooLarge):  # Each request will try again.
            self._wait([actor.load.remote(key) for actor in self._actors])
        return partial(self._send, key)

    def _send(
        self, key: Key, method: str, messages: list[tuple[int, tuple[Any, ...]]]
    ) -> list[Any]:
        calls = [self._actors[shard].call.remote(key, method, each) for shard, each in messages]
        replies = self._wait(calls)
        self._on_messages(len(calls), _array_bytes(messages), _array_bytes(replies))
        return replies

    def keep_only(self, keys: set[Key]) -> None:
        if dropped := self._loaded - keys:
            self._loaded -= dropped
            for actor in self._actors:
                actor.drop.remote(dropped)

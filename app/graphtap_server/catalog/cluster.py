"""Shards as Ray actors. Ray places them, carries their messages and restarts them."""

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import ray

from graphtap.protocol.errors import TooLarge, Unavailable
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices import DeviceUnavailable
from graphtap_kernels.shards.remote import Send
from graphtap_server.catalog.manifest import StoredVersion
from graphtap_server.catalog.served import Key
from graphtap_server.catalog.shard_host import REFUSALS, ShardHost
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

MAX_WAIT_SECONDS = 240.0  # Under the SDK's timeout, so that it gets an error that it can retry.
REMINDER_SECONDS = 15.0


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
        staged, tolerated = (stored, ()) if is_new else (None, (Unavailable, TooLarge))
        with contextlib.suppress(*tolerated):
            self._wait([actor.load.remote(key, staged) for actor in self._actors])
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

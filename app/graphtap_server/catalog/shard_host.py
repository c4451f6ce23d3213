"""The Ray actor that holds one shard of every graph."""

import contextlib
import socket
import threading
from collections import deque
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import ray

from graphtap.protocol.errors import Damaged, GraphtapError, TooLarge, VersionGone
from graphtap_kernels import warm_up
from graphtap_kernels.runtime import stopping
from graphtap_kernels.runtime.devices import open_device
from graphtap_kernels.runtime.errors import InvalidInput, LimitExceeded, MemoryBusy
from graphtap_kernels.runtime.memory import MemoryBudget
from graphtap_kernels.runtime.portable import share_cache_with_cupy
from graphtap_kernels.shards.process import ShardProcess
from graphtap_kernels.shards.shard import Shard
from graphtap_server.allocator import reuse_freed_memory
from graphtap_server.catalog.files import DataFolder
from graphtap_server.catalog.log import Log
from graphtap_server.catalog.manifest import StoredVersion, Unreadable
from graphtap_server.catalog.served import Key
from graphtap_server.settings import Settings

MAX_STOPPED = 256
REFUSALS = GraphtapError, InvalidInput, LimitExceeded, MemoryBusy, MemoryError


class _UntilListed(stopping.Watch):
    def __init__(self, name: str, stopped: deque[str]) -> None:
        self._name, self._stopped = name, stopped

    def check(self) -> None:
        if self._name in self._stopped:
            raise stopping.Stopped


class ShardHost:
    """Each call names its graph, so a restarted actor needs nobody to set it up."""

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

    def _path_of(self, key: Key) -> Path:
        """Its log; or the folder of its stored version, if it needs no log."""
        version = self._folder.of(key.name) / key.version
        return version / "log" / key.log if key.log else version

    def _replay(self, key: Key, staged: StoredVersion | None) -> Shard:
        """From the latest version before it that is here."""
        own = [k for k in self._shards if k.stored == key.stored and k.log in ("", key.log)]
        earlier = [each for each in own if each.entries <= key.entries]
        start = max(earlier, key=lambda each: each.entries, default=None)
        shard = self._shards[start] if start else self._open(key, staged)
        if not key.entries:
            return shard
        changes = self._logs.setdefault(key.whole_log, Log(self._path_of(key))).read(key.entries)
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
            if not staged and folder.exists() and not self._path_of(key).exists():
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
            latest = {k.whole_log: k for k in sorted(self._shards)}
            awaited = [k for k in keys - self._shards.keys() if k.entries]
            kept = keys | {latest.get(k.whole_log, k.stored) for k in awaited}
            self._shards = {key: shard for key, shard in self._shards.items() if key in kept}
            logs = {key.whole_log for key in keys}
            self._logs = {key: each for key, each in self._logs.items() if key in logs}
        self._device.release()

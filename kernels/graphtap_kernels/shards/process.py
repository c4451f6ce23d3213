"""The process that a shard runs in."""

from collections.abc import Callable, Hashable, MutableMapping
from typing import Any, NamedTuple, TypeVar, cast

from graphtap_kernels.runtime.device import Device
from graphtap_kernels.runtime.portable import HostArray

Part = TypeVar("Part")


class ShardProcess(NamedTuple):
    """What a process's shards have in common, from one graph or version to the next."""

    number: int
    shards: int
    device: Device
    cpu: Device
    held: MutableMapping[Hashable, Any]  # Weak references, by content.

    def span(self, cuts: HostArray) -> range:
        return range(*cuts[self.number : self.number + 2].tolist())

    def hold(self, content: Hashable, make: Callable[..., Part], *arguments: Any) -> Part:
        return cast(Part, self.held.get(content) or self.held.setdefault(content, make(*arguments)))

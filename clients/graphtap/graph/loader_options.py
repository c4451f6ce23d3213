"""The keyword options of each kind of loader, for type checkers and for `request_fields`."""

from collections.abc import Callable
from typing import Any, Generic, TypedDict

from graphtap.batch import Device
from graphtap.epochs import Even
from graphtap.layers import LayerFormat
from graphtap.loader import Item
from graphtap.output import OutputKind
from graphtap.padding import PadTo
from graphtap.protocol.inputs import Keys
from graphtap.protocol.options import LinkOptions, MemberOptions, SampleOptions
from graphtap.protocol.subgraph_requests import ClusterOptions, SaintOptions


class LoaderOptions(TypedDict, total=False):
    batch_size: int
    shuffle: bool
    random_seed: int | None
    drop_last: bool
    rank: int | None
    world_size: int | None
    even: Even
    prefetch: int
    timeout: float | None
    layers: LayerFormat | None
    pad_to: PadTo | None


class OutputOptions(LoaderOptions, Generic[Item], total=False):
    """With these, a loader may yield something other than a `Batch`."""

    output: OutputKind
    device: Device
    transform: Callable[[Any], Item] | None


class ByKey(TypedDict, total=False):
    keys: Keys | None


# fmt: off
class NodeLoaderOptions(SampleOptions, ByKey, LoaderOptions): ...
class LinkLoaderOptions(LinkOptions, LoaderOptions): ...
class MemberLoaderOptions(MemberOptions, LoaderOptions): ...
class ClusterLoaderOptions(ClusterOptions, LoaderOptions): ...
class SaintLoaderOptions(SaintOptions, LoaderOptions): ...
class NodeOutputOptions(SampleOptions, ByKey, OutputOptions[Item]): ...
class LinkOutputOptions(LinkOptions, OutputOptions[Item]): ...
class MemberOutputOptions(MemberOptions, OutputOptions[Item]): ...
class ClusterOutputOptions(ClusterOptions, OutputOptions[Item]): ...
class SaintOutputOptions(SaintOptions, OutputOptions[Item]): ...
# fmt: on

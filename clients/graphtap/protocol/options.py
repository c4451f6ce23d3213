"""The keyword options of the calls that give batches. docs/sampling.md explains each."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike

from graphtap.loader import LoaderOptions
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import (
    ColumnNames,
    EdgeType,
    Selection,
    as_array,
    as_lists,
    as_values,
    as_window,
    dtype_name,
    type_names,
)
from graphtap.protocol.requests import Direction, Reduction

PER_INPUT = "seed_time", "labels"


class ColumnOptions(TypedDict, total=False):
    return_e_id: bool
    node_data: ColumnNames
    edge_data: ColumnNames


class TimeOptions(TypedDict, total=False):
    time_attr: str | None
    seed_time: Any
    static: Sequence[EdgeType]


class NegativeOptions(TimeOptions, total=False):
    random_seed: int | None
    edge_type: EdgeType | None
    filtered: bool


class SamplingOptions(ColumnOptions, TimeOptions, total=False):
    replace: bool
    direction: Direction
    expand: Literal["new", "all"]
    disjoint: bool
    strategy: Literal["uniform", "last", "labor"]
    weight_attr: str | None
    node_weight_attr: str | None
    time_window: Any
    max_nodes: int | None
    pre_aggregate: Sequence[str] | Mapping[str, Reduction]
    dtype: Any


class SampleOptions(SamplingOptions, total=False):
    seed_data: Sequence[str]


class LinkOptions(SamplingOptions, total=False):
    pairs: Any
    labels: ArrayLike | None
    edge_type: EdgeType | None
    negatives: float
    mode: Literal["binary", "triplet"]
    hide_targets: bool
    filtered: bool


class MemberOptions(ColumnOptions, total=False):
    member_data: Sequence[str]


class NodeLoaderOptions(SampleOptions, LoaderOptions, total=False):
    pass


class LinkLoaderOptions(LinkOptions, LoaderOptions, total=False):
    pass


class MemberLoaderOptions(MemberOptions, LoaderOptions, total=False):
    pass


def request_fields(options: Any, allowed: type, **more: Any) -> Message:
    """Options as the fields of a request. None stands for the default."""
    known = allowed.__annotations__
    for name in options.keys() - known.keys():
        raise InvalidRequest(f"{name}: there is no such option. Options: {', '.join(known)}.")
    fields = {name: value for name, value in {**options, **more}.items() if value is not None}
    for name, value in fields.items():
        if name.endswith("_data") or name == "num_neighbors":
            fields[name] = as_lists(value)
        elif name == "pre_aggregate" and not isinstance(value, Mapping):
            fields[name] = dict.fromkeys(as_lists(value), "mean")
        elif name == "labels":
            fields[name] = as_array(name, value)
        elif name == "seed_time":
            fields[name] = as_values(name, value)
        elif name == "time_window":
            fields[name] = as_window(value)
        elif name == "static":
            fields[name] = type_names(value)
        elif name == "dtype" and isinstance(value, Mapping):
            fields[name] = {column: dtype_name(dtype) for column, dtype in value.items()}
        elif name == "dtype":
            fields[name] = dtype_name(value)
    return fields


def aligned(fields: Message, chosen: Selection) -> Message:
    """With the fields that go with the inputs cut to the chosen ones."""
    return fields | {name: chosen.align(fields[name]) for name in PER_INPUT if name in fields}

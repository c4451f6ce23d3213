"""Times as int64 keys that compare exactly, whether they are integers or floats."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.checks import check_integers, unknown
from graphtap_kernels.arrays.floats import is_float
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def checked(name: str, times: HostArray, id_at: Callable[[Any], Any] = int) -> HostArray:
    """As int64 or float64, never narrowed."""
    if times.ndim != 1 or not is_float(times.dtype):
        return check_integers(name, times).astype(np.int64, copy=False)
    times = times.astype(np.float64, copy=False)
    if np.isnan(times).any():
        raise InvalidInput(
            f"{name}[{id_at(np.isnan(times).argmax())}] is missing (NaN), but needs a time."
        )
    return times


def _are_times(bounds: HostArray) -> bool:
    return not len(bounds) or not (
        np.isnan(bounds[0]) or (bounds.dtype == np.uint64 and bounds[1] > HIGHEST)
    )


def check(graph: Snapshot, owner: Owner, name: str) -> None:
    if not _are_times(graph.bounds(owner, name, _are_times)):
        for values, id_at in graph.live_values(owner, name):
            checked(name, values, id_at)


def of(graph: Snapshot, owner: Owner, name: str, ids: HostArray | slice) -> HostArray:
    """The times of some nodes or edges."""
    check(graph, owner, name)
    return checked(name, graph.column(owner, name).read(ids).reshape(-1))


class TimeColumns(NamedTuple):
    """The time columns of one name."""

    holders: list[Owner]
    floats: set[np.dtype[Any]]


def columns_of(graph: Snapshot, name: str) -> TimeColumns:
    def describe() -> TimeColumns:
        if name not in (names := graph.column_names("node", "edge")):
            raise unknown("time column", name, names)
        floats = set(filter(is_float, (graph.column(t, name).dtype for t in names[name])))
        return TimeColumns(names[name], floats)

    return graph.schema.remember(("times", name), describe)


def are_floats(graph: Snapshot, name: str) -> bool:
    """Whether the time columns of this name are compared as floats."""
    return bool(columns_of(graph, name).floats)


def as_stored(graph: Snapshot, name: str, given: HostArray) -> HostArray:
    """A narrow float may have rounded a seed's own moment down, which would make it the past."""
    for dtype in columns_of(graph, name).floats:
        if dtype.itemsize < 8:
            with np.errstate(over="ignore"):
                given = np.minimum(given, given.astype(dtype).astype(np.float64))
    return given


def keys(times: HostArray, as_floats: bool) -> HostArray:
    """A stored time is before one of these exactly when its key is lower."""
    if not as_floats:
        if times.dtype.kind != "f":
            return times
        whole = np.clip(np.ceil(times), LOWEST, np.nextafter(2.0**63, 0)).astype(np.int64)
        return np.where(times >= 2.0**63, HIGHEST, whole)
    floats = times.astype(np.float64) + 0.0
    if times.dtype.kind != "f":
        rounded_down = np.minimum(floats, np.nextafter(2.0**63, 0)).astype(np.int64) < times
        floats = np.where(rounded_down, np.nextafter(floats, np.inf), floats)
    bits = floats.view(np.int64)
    return np.where(bits < 0, -(bits & HIGHEST), bits)


def window_starts(times: HostArray, window: float, as_floats: bool) -> HostArray:
    """As keys. Each follows from its own time alone."""
    if times.dtype.kind == "f":
        return keys(times - window, as_floats)
    whole = min(int(window), HIGHEST)
    starts = keys(np.maximum(times, LOWEST + whole) - whole, as_floats)
    if window == whole:
        return starts
    is_exact = (times > -(2**52)) & (times < 2**52)  # As a float, with room for a fraction.
    return np.where(is_exact, keys(times - window, as_floats), starts)

"""Times as int64 keys that compare exactly, whether they are integers or floats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphtap_kernels.arrays.checks import check_integers, unknown
from graphtap_kernels.arrays.floats import is_float
from graphtap_kernels.graph.columns import on_host, pieces
from graphtap_kernels.graph.snapshot import EdgeSet, Graph, NodeSet, number_column
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

LOWEST, HIGHEST = -(2**63), 2**63 - 1
LAST_SECOND = 253_402_300_799  # Of the year 9999.
FINER_UNITS = (1e3, "milliseconds"), (1e6, "microseconds"), (1e9, "nanoseconds")
RECENT_SECONDS = 10**8, 10**10  # 1973 to 2286. No other unit puts such dates in this range.


def checked(name: str, times: HostArray, first: int = 0) -> HostArray:
    """As int64 or float64, never narrowed. `first` is the position of `times[0]` in `name`."""
    if times.ndim != 1 or not is_float(times.dtype):
        return check_integers(name, times).astype(np.int64, copy=False)
    times = times.astype(np.float64, copy=False)
    if np.isnan(times).any():
        raise InvalidInput(
            f"{name}[{first + np.isnan(times).argmax()}] is missing (NaN), but needs a time."
        )
    return times


def _stored(graph: Graph, items: NodeSet | EdgeSet, name: str) -> HostArray:
    values = on_host(graph.device, number_column(items, name)).reshape(-1)
    for piece in pieces(len(values)):
        checked(name, values[piece], piece.start)
    return values


def of(graph: Graph, items: NodeSet | EdgeSet, name: str, ids: HostArray | slice) -> HostArray:
    """The times of some nodes or edges."""
    return checked(name, graph.index(("times", items, name), _stored, graph, items, name)[ids])


def _holders(graph: Graph, name: str) -> list[NodeSet | EdgeSet]:
    types: Mapping[Any, NodeSet | EdgeSet] = {**graph.nodes, **graph.edges}
    if found := [items for items in types.values() if name in items.data]:
        return found
    raise unknown("time column", name, {key for items in types.values() for key in items.data})


def are_floats(graph: Graph, name: str) -> bool:
    """Whether the time columns of this name are compared as floats."""
    return any(is_float(items.data[name].dtype) for items in _holders(graph, name))


def _span(graph: Graph, items: NodeSet | EdgeSet, name: str) -> HostArray:
    values = graph.index(("times", items, name), _stored, graph, items, name)
    return checked(name, np.array([values.min(), values.max()] if len(values) else values))


def check_unit(graph: Graph, name: str, option: str, given: HostArray, are_dates: bool) -> None:
    """Refuse times or durations that cannot be in the unit of the columns `name`, and columns that
    cannot be in one another's.
    """
    whole, holders = graph.whole or graph, _holders(graph, name)
    dated = [items for items in holders if name in items.datetimes]

    def span(items: NodeSet | EdgeSet) -> list[Any]:
        return list(whole.index(("span", items, name), _span, whole, items, name).tolist())

    for items in holders if are_dates or dated else ():
        own = [] if items in dated else span(items)
        if own and not RECENT_SECONDS[0] <= own[0] <= own[1] < RECENT_SECONDS[1]:
            other = (
                "in another type it holds dates"
                if dated
                else f"{option} is a datetime or a timedelta"
            )
            raise InvalidInput(
                f"{name!r} holds plain numbers, from {own[0]} to {own[1]}, that are not Unix "
                f"seconds, but {other}. Store the column as datetimes, or use numbers throughout."
            )
    if are_dates or not len(given := given[np.isfinite(given)]):
        return
    low, high = given.min().item(), given.max().item()
    if (most := max(high, -low)) <= LAST_SECOND:
        return
    factor, unit = next(each for each in FINER_UNITS if most < each[0] * 1e11 or each[0] == 1e9)
    own = sorted(end for items in holders for end in span(items)) or [0]
    are_seconds = RECENT_SECONDS[0] <= own[0] <= own[-1] < RECENT_SECONDS[1]
    if dated or (are_seconds and own[0] / 2 < most / factor < own[-1] * 1.5):
        raise InvalidInput(
            f"{option} runs from {low} to {high}, but {name!r} holds Unix seconds, from {own[0]} "
            f"to {own[-1]}. Is it in {unit}? Give datetimes and timedeltas as they are, or seconds."
        )


def as_stored(graph: Graph, name: str, given: HostArray) -> HostArray:
    """A narrow float may have rounded a seed's own moment down, which would make it the past."""
    for dtype in {items.data[name].dtype for items in _holders(graph, name)}:
        if is_float(dtype) and dtype.itemsize < 8:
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


def window_start(times: HostArray, window: float) -> HostArray:
    if times.dtype.kind == "f":
        return times - window
    whole = min(int(window), HIGHEST)
    if window != whole and np.abs(times).max(initial=0) < 2**52:
        return times - window
    return np.asarray(np.maximum(times, LOWEST + whole) - whole)

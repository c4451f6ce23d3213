"""Times as int64 keys that compare exactly, whether they are integers or floats."""

import re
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
LAST_SECOND = 253_402_300_799  # Of the year 9999.
FINER_UNITS = (1e3, "milliseconds"), (1e6, "microseconds"), (1e9, "nanoseconds")
RECENT_SECONDS = 10**8, 10**10  # 1973 to 2286. No other unit puts such dates in this range.
MOMENT_NAME = re.compile(r"(?i:t|time|date(time)?|(.*_)?(at|ts)|.*timestamp.*)")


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


class _Columns(NamedTuple):
    """The time columns of one name."""

    holders: list[Owner]
    floats: set[np.dtype[Any]]
    has_dates: bool


def _columns(graph: Snapshot, name: str) -> _Columns:
    def describe() -> _Columns:
        if name not in (names := graph.column_names("node", "edge")):
            raise unknown("time column", name, names)
        floats = set(filter(is_float, (graph.column(t, name).dtype for t in names[name])))
        return _Columns(
            names[name], floats, any(graph.schema.is_datetime(t, name) for t in names[name])
        )

    return graph.schema.remember(("times", name), describe)


def are_floats(graph: Snapshot, name: str) -> bool:
    """Whether the time columns of this name are compared as floats."""
    return bool(_columns(graph, name).floats)


def _span(graph: Snapshot, owner: Owner, name: str, will_do: Callable[[Any], Any]) -> list[Any]:
    check(graph, owner, name)
    bounds = graph.bounds(owner, name, lambda own: len(own) and _are_times(own) and will_do(own))
    return list(checked(name, bounds).tolist())


def _are_seconds(span: Any) -> bool:
    return bool(RECENT_SECONDS[0] <= span[0] <= span[-1] < RECENT_SECONDS[1])


def _span_that_is_no_dates(graph: Snapshot, name: str) -> list[Any] | None:
    plain = (t for t in _columns(graph, name).holders if not graph.schema.is_datetime(t, name))
    spans = (_span(graph, owner, name, _are_seconds) for owner in plain)
    return next((span for span in spans if span and not _are_seconds(span)), None)


def check_unit(graph: Snapshot, name: str, option: str, given: HostArray, are_dates: bool) -> None:
    """Refuse times or durations that cannot be in the unit of the columns `name`, and columns that
    cannot be in one another's.
    """
    (holders, _, dated), remember = _columns(graph, name), graph.remember
    if (are_dates or dated) and (
        own := remember(("no dates", name), _span_that_is_no_dates, graph, name)
    ):
        other = (
            "in another type it holds dates" if dated else f"{option} is a datetime or a timedelta"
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
    ends = (end for owner in holders for end in _span(graph, owner, name, len))
    own = remember(("spans", name), sorted, ends) or [0]
    if dated or (_are_seconds(own) and own[0] / 2 < most / factor < own[-1] * 1.5):
        raise InvalidInput(
            f"{option} runs from {low} to {high}, but {name!r} holds Unix seconds, from {own[0]} "
            f"to {own[-1]}. Is it in {unit}? Give datetimes and timedeltas as they are, or seconds."
        )


def _refuse_coarser(graph: Snapshot, owner: Owner, name: str, label: str, given: HostArray) -> None:
    """Sizes in bytes look just like Unix milliseconds, so the column's name has to agree."""
    if not MOMENT_NAME.fullmatch(name) or not (given >= np.int64(RECENT_SECONDS[0])).any():
        return
    own, coarser = graph.bounds(owner, name, len).tolist(), [1.0]
    for factor, unit in FINER_UNITS if own else ():
        if _are_seconds(span := [end / factor for end in own]):
            seconds = given[:, None] / np.array(coarser)
            if len(off := given[((span[0] / 2 < seconds) & (seconds < span[1] * 1.5)).any(1)]):
                raise InvalidInput(
                    f"{label} has {off.min()}, but {name!r} holds Unix {unit}, from {own[0]} to "
                    f"{own[1]}. Give {unit}."
                )
        coarser.append(factor)


def check_scale(graph: Snapshot, owner: Owner, name: str, label: str, given: HostArray) -> None:
    """Refuse plain numbers that would be far off in a column that holds recent Unix times."""
    column, dated = graph.column(owner, name), graph.schema.is_datetime(owner, name)
    if given.ndim != 1 or len(column.shape) != 1 or given.dtype.kind not in "iuf":
        return
    if not dated and column.dtype.kind in "iuf":
        _refuse_coarser(graph, owner, name, label, given)
    is_off = given > np.int64(LAST_SECOND)
    if dated:  # As are 20270131, a year or a duration.
        is_off |= (given > 0) & (given < np.int64(RECENT_SECONDS[0]))
    if column.dtype.kind not in "iuf" or not len(off := given[is_off & np.isfinite(given)]):
        return
    own = graph.bounds(owner, name, len)
    if not len(own) or not _are_seconds(own):
        return
    low, high = own.tolist()
    if dated or any(low / 2 < off.max() / factor < high * 1.5 for factor, _ in FINER_UNITS):
        raise InvalidInput(
            f"{label} has {off.max()}, but {name!r} holds Unix seconds, from {low} to {high}. "
            f"Give {'datetimes as they are, or ' * dated}seconds."
        )


def as_stored(graph: Snapshot, name: str, given: HostArray) -> HostArray:
    """A narrow float may have rounded a seed's own moment down, which would make it the past."""
    for dtype in _columns(graph, name).floats:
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

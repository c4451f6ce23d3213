"""Times as int64 keys that compare exactly, whether they are integers or floats."""

import math
import re
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.checks import check_integers, unknown
from graphtap_kernels.arrays.floats import is_float
from graphtap_kernels.graph.changed_columns import bounds_of
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

LOWEST, HIGHEST = -(2**63), 2**63 - 1
LAST_SECOND = 253_402_300_799  # Of the year 9999.
UNITS = {1.0: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
RECENT_SECONDS = 10**8, 10**10  # 1973 to 2286. No other unit puts such dates in this range.
NO_LIMIT = 2**62  # From here on a number is no date in any unit.
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
MOMENT_WORD = re.compile(r"(?i:ts?|at|when|created|updated|(date)?times?|dates?|.*timestamp.*)")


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


def _known_span(graph: Snapshot, owner: Owner, name: str) -> list[Any]:
    """As `_span`, but a column may lack times, or hold none."""
    column = graph.column(owner, name)
    is_text = name in graph.columns[owner].categories
    if is_text or math.prod(column.shape[1:]) != 1 or column.dtype.kind not in "iuf":
        return []

    def measure() -> HostArray:
        parts = (own[~np.isnan(own)] for own, _ in graph.live_values(owner, name))
        return bounds_of([bounds_of([part]) for part in parts])

    bounds = graph.bounds(owner, name, len)
    return list(
        (column.index("known bounds", measure) if np.isnan(bounds).any() else bounds).tolist()
    )


def _are_seconds(span: Any) -> bool:
    return bool(RECENT_SECONDS[0] <= span[0] <= span[-1] < RECENT_SECONDS[1])


def _unit_of(span: list[Any]) -> float | None:
    """The one of `UNITS` in which a column's bounds are recent Unix times."""
    return next((u for u in UNITS if span and _are_seconds((span[0] / u, span[-1] / u))), None)


def _is_near(seconds: Any, span: list[Any], unit: float) -> Any:
    """Whether these moments are much like a column's, whose bounds are in `unit`."""
    return (span[0] / unit / 2 < seconds) & (seconds < span[-1] / unit * 1.5)


def _span_that_is_no_dates(graph: Snapshot, name: str) -> list[Any] | None:
    plain = (t for t in _columns(graph, name).holders if not graph.schema.is_datetime(t, name))
    spans = (_span(graph, owner, name, _are_seconds) for owner in plain)
    return next((span for span in spans if span and not _are_seconds(span)), None)


def _refuse_other_units(
    name: str, own: list[Any], label: str, given: HostArray, only_finer: bool = False
) -> None:
    """Numbers that are dates like a column's, whose bounds are `own`, in another unit."""
    span = own
    if not _unit_of(span):  # It may have an outlier, such as 0 for an unknown time.
        span, only_finer = own[-1:], True
    if not (unit := _unit_of(span)):
        return
    given = given[given < np.int64(NO_LIMIT)]
    for other in (each for each in UNITS if each > unit or (each < unit and not only_finer)):
        if len(odd := given[_is_near(given / other, span, unit)]):
            raise InvalidInput(
                f"{label} has {odd[0]}, but {name!r} holds Unix {UNITS[unit]}, from {own[0]} to "
                f"{own[-1]}. Is it in {UNITS[other]}? Give {UNITS[unit]}."
            )


def _common_span(graph: Snapshot, name: str) -> list[Any]:
    """Of all the columns of a name, which must not end at much the same date in two units."""
    spans = {t: own for t in _columns(graph, name).holders if (own := _known_span(graph, t, name))}
    ends = {u: (t, own[-1] / u) for t, own in spans.items() if (u := _unit_of(own[-1:]))}
    for (unit, (owner, end)), (other, (second, its_end)) in combinations(ends.items(), 2):
        if 1 / 4 < end / its_end < 4:
            raise InvalidInput(
                f"{name!r} holds Unix {UNITS[unit]} in {owner}, but {UNITS[other]} in {second}. "
                "Store them in one unit."
            )
    return sorted(end for own in spans.values() for end in own) or [0]


def check_unit(
    graph: Snapshot,
    name: str,
    option: str,
    given: HostArray,
    are_dates: bool,
    are_durations: bool = False,
) -> None:
    """Refuse times or durations that cannot be in the unit of the columns `name`, and columns that
    cannot be in one another's.
    """
    dated, remember = _columns(graph, name).has_dates, graph.remember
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
    own = remember(("spans", name), _common_span, graph, name)
    if are_dates or not len(given := given[np.isfinite(given)]):
        return
    low, high = given.min().item(), given.max().item()
    if dated and (most := max(high, -low)) > LAST_SECOND:
        likely = next((each for each in UNITS if most < each * 1e11), max(UNITS))
        raise InvalidInput(
            f"{option} runs from {low} to {high}, but {name!r} holds Unix seconds, from {own[0]} "
            f"to {own[-1]}. Is it in {UNITS[likely]}? Give datetimes and timedeltas as they are, "
            "or seconds."
        )
    if not dated and high >= RECENT_SECONDS[0] and not own[0] / 2 <= low <= high < own[-1] * 2:
        # A duration in the right unit may look like a date in a coarser one.
        _refuse_other_units(name, own, option, given, only_finer=are_durations)


def check_scale(graph: Snapshot, owner: Owner, name: str, label: str, given: HostArray) -> None:
    """Refuse plain numbers that would be far off in a column that holds recent Unix times."""
    column, dated = graph.column(owner, name), graph.schema.is_datetime(owner, name)
    if any(len(each.shape) != 1 or each.dtype.kind not in "iuf" for each in (given, column)):
        return
    # Sizes in bytes look just like Unix milliseconds, so for those the name has to agree.
    has_any_unit = not dated and any(map(MOMENT_WORD.fullmatch, WORD.findall(name)))
    is_odd = given >= np.int64(RECENT_SECONDS[0] if has_any_unit else LAST_SECOND + 1)
    if dated:  # As are 20270131, a year or a duration.
        is_odd |= (given > 0) & (given < np.int64(RECENT_SECONDS[0]))
    if not len(odd := given[is_odd & np.isfinite(given)]):
        return
    own = _known_span(graph, owner, name)
    if dated and _unit_of(own) == 1:
        raise InvalidInput(
            f"{label} has {odd[0]}, but {name!r} holds Unix seconds, from {own[0]} to {own[1]}. "
            "Give datetimes as they are, or seconds."
        )
    if has_any_unit or _unit_of(own) == 1:
        _refuse_other_units(name, own, label, odd)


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

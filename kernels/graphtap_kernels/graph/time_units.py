"""Refusing times in another unit than their column's, which would show the future or nothing."""

import re
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from graphtap_kernels.arrays.checks import are_scalars
from graphtap_kernels.graph import times
from graphtap_kernels.graph.changed_columns import bounds_of
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

LAST_SECOND = 253_402_300_799  # Of the year 9999.
UNITS = {1.0: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
RECENT_SECONDS = 10**8, 10**10  # 1973 to 2286. No other unit puts such dates in this range.
NO_LIMIT = 2**62  # From here on a number is no date in any unit.
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
MOMENT_WORD = re.compile(r"(?i:ts?|at|when|created|updated|(date)?times?|dates?|.*timestamp.*)")


def _span(graph: Snapshot, owner: Owner, name: str) -> list[Any]:
    """A time column's bounds: exact ones, unless wider ones already show it to hold seconds."""

    def will_do(bounds: HostArray) -> bool:
        return bool(len(bounds)) and times.are_times(bounds) and _are_seconds(bounds)

    times.check(graph, owner, name)
    return list(times.checked(name, graph.bounds(owner, name, will_do)).tolist())


def _known_span(graph: Snapshot, owner: Owner, name: str) -> list[Any]:
    """Bounds of the numbers in any column, leaving out those that are missing."""
    if not graph.has_numbers(owner, name):
        return []

    def measure() -> HostArray:
        parts = (own[~np.isnan(own)] for own, _ in graph.live_values(owner, name))
        return bounds_of([bounds_of([part]) for part in parts])

    if np.isnan(bounds := graph.bounds(owner, name, len)).any():
        bounds = graph.column(owner, name).index("known bounds", measure)
    return list(bounds.tolist())


def _are_seconds(span: Any) -> bool:
    return bool(RECENT_SECONDS[0] <= span[0] <= span[-1] < RECENT_SECONDS[1])


def _unit_of(span: list[Any]) -> float | None:
    """The one of `UNITS` in which a column's bounds are recent Unix times."""
    return next((u for u in UNITS if span and _are_seconds((span[0] / u, span[-1] / u))), None)


def _is_near(seconds: Any, span: list[Any], unit: float) -> Any:
    """Whether these moments are much like a column's, whose bounds are in `unit`."""
    return (span[0] / unit / 2 < seconds) & (seconds < span[-1] / unit * 1.5)


def _span_that_is_no_dates(graph: Snapshot, name: str) -> list[Any] | None:
    holders = times.columns_of(graph, name).holders
    spans = (_span(graph, t, name) for t in holders if not graph.schema.is_datetime(t, name))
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
    holders = times.columns_of(graph, name).holders
    spans = {t: own for t in holders if (own := _known_span(graph, t, name))}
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
    dated, remember = times.columns_of(graph, name).has_dates, graph.remember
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
    if not (graph.has_numbers(owner, name) and are_scalars(given)):
        return
    dated = graph.schema.is_datetime(owner, name)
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


def checked_limit(
    graph: Snapshot, name: str, given: HostArray, are_dates: bool, owners: Iterable[Owner]
) -> HostArray:
    """A `before`, which cuts off the rows of `owners` and so must suit each one's own times."""
    if len(limit := times.checked("before", given)) != 1:
        raise InvalidInput(f"before must be one time, got {len(limit)}.")
    check_unit(graph, name, "before", limit, are_dates)
    for owner in () if are_dates else owners:
        check_scale(graph, owner, name, "before", limit)
    return limit

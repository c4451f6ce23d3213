"""Refusing times in another unit than their column's, which would show the future or nothing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.arrays.checks import are_scalars
from graphtap_kernels.graph import times
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.time_scales import (
    LAST_SECOND,
    NO_LIMIT,
    RECENT_SECONDS,
    UNITS,
    Scale,
    scale_of,
    unit_of,
)
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

LIKELY_SECONDS = 631_152_000, 4_200_000_000  # 1990 to just after 2100.
FAR_LATER = 30  # A Unix time of today is some 85 times a number such as 20270131.
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
MOMENT_WORD = re.compile(
    r"(?i:d?ts?|at|when|created|updated|epoch|(date|event)?times?|dates?|.*timestamp.*)"
)


class _Together(NamedTuple):
    """Some types' columns of one name."""

    span: list[Any]
    has_dates: bool
    no_seconds: list[Any] | None  # The span of one that could not be compared with dates.


def _holding(name: str, span: list[Any], unit: float) -> str:
    return f"{name!r} holds Unix {UNITS[unit]}, such as {span[0]} to {span[-1]}"


def _is_likely_date(value: Any) -> bool:
    return any(LIKELY_SECONDS[0] < value / unit < LIKELY_SECONDS[1] for unit in UNITS)


def _refuse_mixed_units(name: str, scales: dict[Owner, Scale]) -> None:
    """Much the same dates in two units, or as Unix times and as calendar numbers."""

    def mixed(unit: float, owner: Owner, other: str, second: Owner) -> InvalidInput:
        return InvalidInput(
            f"{name!r} holds Unix {UNITS[unit]} in {owner}, but {other} in "
            f"{'other rows' if second == owner else second}. Load the graph again, with its times "
            "in one unit."
        )

    ends, calendars = defaultdict(list), [t for t, own in scales.items() if own.is_calendar]
    for owner, scale in scales.items():
        if calendars and (unit := unit_of(*scale.span)):
            raise mixed(unit, owner, f"numbers like {scales[calendars[0]].span[0]}", calendars[0])
        for unit, end in scale.latest.items():
            ends[unit].append((owner, end))
    for unit, other in combinations(ends, 2):
        for (owner, end), (second, its_end) in product(ends[unit], ends[other]):
            if 1 / 4 < end / its_end < 4:
                raise mixed(unit, owner, UNITS[other], second)


def _together(graph: Snapshot, name: str, owners: Sequence[Owner]) -> _Together:
    scales = {t: scale_of(graph, t, name) for t in owners}
    plain = {t: own for t, own in scales.items() if not graph.schema.is_datetime(t, name)}
    _refuse_mixed_units(name, plain)
    ends = sorted(end for own in scales.values() for end in own.span) or [0]
    others = (own.span for own in plain.values() if own.span and unit_of(*own.span) != 1)
    return _Together([ends[0], ends[-1]], len(plain) < len(scales), next(others, None))


def _of_every_type(graph: Snapshot, name: str) -> _Together:
    holders = times.columns_of(graph, name).holders
    return graph.remember(("time scales", name), _together, graph, name, holders)


def _refuse_other_units(
    name: str, own: list[Any], label: str, given: HostArray, only_finer: bool = False
) -> None:
    """Numbers that are dates like a column's, whose span is `own`, in another unit."""
    span = own
    if not unit_of(*span):  # Its lower values may be outliers, or its times no dates at all.
        span, only_finer = own[-1:], True
    if not (unit := unit_of(*span)):
        return
    given = given[given < np.int64(NO_LIMIT)]
    for other in (each for each in UNITS if each > unit or (each < unit and not only_finer)):
        seconds = given / other
        if len(odd := given[(span[0] / unit / 2 < seconds) & (seconds < span[-1] / unit * 1.5)]):
            raise InvalidInput(
                f"{label} has {odd[0]}, but {_holding(name, own, unit)}. Is it in {UNITS[other]}? "
                f"Give {UNITS[unit]}."
            )


def _check_against(
    columns: _Together,
    name: str,
    option: str,
    given: HostArray,
    are_dates: bool,
    are_durations: bool = False,
) -> None:
    own, dated, no_seconds = columns
    if no_seconds and (are_dates or dated):
        other = (
            "in another type it holds dates" if dated else f"{option} is a datetime or a timedelta"
        )
        raise InvalidInput(
            f"{name!r} holds plain numbers, such as {no_seconds[0]} to {no_seconds[1]}, that are "
            f"not Unix seconds, but {other}. Store the column as datetimes, or use numbers "
            "throughout."
        )
    if not len(given := given[np.isfinite(given)]):
        return
    low, high = given.min().item(), given.max().item()
    if (are_dates or dated) and (most := max(high, -low)) > LAST_SECOND:
        likely = next((each for each in UNITS if most < each * 1e11), max(UNITS))
        raise InvalidInput(
            f"{option} runs from {low} to {high}, but {_holding(name, own, 1)}. Is it in "
            f"{UNITS[likely]}? Give seconds, or datetimes up to the year 9999."
        )
    is_within = own[0] / 2 <= low <= high < own[-1] * 2
    if not (are_dates or dated or is_within) and high >= RECENT_SECONDS[0]:
        # A duration in the right unit may look like a date in a coarser one.
        _refuse_other_units(name, own, option, given, only_finer=are_durations)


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
    _check_against(graph.using(_of_every_type, name), name, option, given, are_dates, are_durations)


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
    scale = scale_of(graph, owner, name)
    unit = unit_of(*(own := scale.span))
    if dated and unit == 1:
        raise InvalidInput(
            f"{label} has {odd[0]}, but {_holding(name, own, unit)}. Give datetimes as they are, "
            "or seconds."
        )
    is_time = has_any_unit or (unit == 1 and not scale.has_stand_ins)
    if unit and is_time and _is_likely_date(scale.middle):
        _refuse_other_units(name, own, label, odd)


def checked_limit(
    graph: Snapshot, name: str, given: HostArray, are_dates: bool, owners: Sequence[Owner]
) -> HostArray:
    """A `before`, which cuts off the rows of `owners` and so must suit each one's own times."""
    if len(limit := times.checked("before", given)) != 1:
        raise InvalidInput(f"before must be one time, got {len(limit)}.")
    _check_against(_together(graph, name, owners), name, "before", limit, are_dates)
    for owner in () if are_dates else owners:
        check_scale(graph, owner, name, "before", limit)
    return limit


def check_expiry(graph: Snapshot, owner: Owner, name: str, before: float) -> None:
    """A Unix time would remove every row whose time is a year, a day's number or a duration."""
    span = scale_of(graph, owner, name).span
    if graph.schema.is_datetime(owner, name) or not span or span[-1] <= 0:
        return
    # Times that count from some start may get as far as `before` in another type.
    spans = (scale_of(graph, t, name).span for t in times.columns_of(graph, name).holders)
    ends = (own[-1] for own in spans if own and own[0] < RECENT_SECONDS[0])
    if max(span[-1], *ends, 0) * FAR_LATER < before < NO_LIMIT and _is_likely_date(before):
        raise InvalidInput(
            f"before is {before}, a Unix time, but {name!r} in {owner} holds numbers such as "
            f"{span[0]} to {span[-1]}. Give a time like those; or inf, to remove them all."
        )

"""Refusing times in another unit than their column's, which would show the future or nothing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, combinations, product
from typing import Any

import numpy as np

from graphtap_kernels.arrays.checks import are_scalars
from graphtap_kernels.graph import times
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray

LAST_SECOND = 253_402_300_799  # Of the year 9999.
UNITS = {1.0: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
RECENT_SECONDS = 10**8, 10**10  # 1973 to 2286. No other unit puts such dates in this range.
YEAR_1990 = 631_152_000
NO_LIMIT = 2**62  # From here on a number stands for "never", although as nanoseconds it is in 2116.
SAMPLED_ROWS = 1024
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
MOMENT_WORD = re.compile(r"(?i:ts?|at|when|created|updated|(date)?times?|dates?|.*timestamp.*)")


def _are_seconds(span: Any) -> bool:
    return bool(RECENT_SECONDS[0] <= span[0] <= span[-1] < RECENT_SECONDS[1])


def _unit_of(span: list[Any]) -> float | None:
    """The one of `UNITS` in which a column's bounds are recent Unix times."""
    return next((u for u in UNITS if span and _are_seconds((span[0] / u, span[-1] / u))), None)


def _is_time(values: HostArray) -> HostArray:
    """Not what stands for "unknown" or "never"."""
    return (values > 0) & (values < np.int64(NO_LIMIT))


def _usual_span(values: HostArray) -> list[Any]:
    """The bounds of those that are times, if any are, and short of a stand-in such as year 9999."""
    flags = is_time if (is_time := _is_time(values)).any() else values <= 0
    usual: list[Any] = np.unique(values[flags]).tolist()  # So that a stand-in counts only once.
    if usual and (unit := _unit_of([usual[(len(usual) - 1) // 2]])):
        usual = [each for each in usual if each < RECENT_SECONDS[1] * unit]
    return usual[:1] + usual[-1:]


def _span(graph: Snapshot, owner: Owner, name: str) -> list[Any]:
    """The `_usual_span` of some rows from all over a column, so that no change costs a scan."""
    if not graph.has_numbers(owner, name):
        return []
    column, removed = graph.column(owner, name), graph.topology.removed(owner)

    def measure() -> list[Any]:
        step = max((column.shape[0] - removed.first) // SAMPLED_ROWS, 1)
        ids = np.arange(column.shape[0] - 1, removed.first - 1, -step)
        sampled = column.read(ids[~removed.has(ids)])
        # Where few rows have a time, the sample may have missed them all.
        parts = chain([sampled], (own for own, _ in graph.live_values(owner, name)))
        return _usual_span(next((own for own in parts if _is_time(own).any()), sampled))

    return column.index("usual span", measure)


def _is_near(seconds: Any, span: list[Any], unit: float) -> Any:
    """Whether these moments are much like a column's, whose bounds are in `unit`."""
    return (span[0] / unit / 2 < seconds) & (seconds < span[-1] / unit * 1.5)


def _plain_spans(graph: Snapshot, name: str) -> dict[Owner, list[Any]]:
    """Of the columns of a name that hold some numbers, and not datetimes."""
    holders = times.columns_of(graph, name).holders
    plain = (t for t in holders if not graph.schema.is_datetime(t, name))
    return {t: own for t in plain if (own := _span(graph, t, name))}


def _span_that_is_no_dates(graph: Snapshot, name: str) -> list[Any] | None:
    return next((own for own in _plain_spans(graph, name).values() if not _are_seconds(own)), None)


def _holding(name: str, span: list[Any], unit: float) -> str:
    return f"{name!r} holds Unix {UNITS[unit]}, such as {span[0]} to {span[-1]}"


def _refuse_other_units(
    name: str, own: list[Any], label: str, given: HostArray, only_finer: bool = False
) -> None:
    """Numbers that are dates like a column's, whose bounds are `own`, in another unit."""
    span = own
    if not _unit_of(span):  # Its lower values may be outliers, or its times no dates at all.
        span, only_finer = own[-1:], True
    if not (unit := _unit_of(span)):
        return
    given = given[given < np.int64(NO_LIMIT)]
    for other in (each for each in UNITS if each > unit or (each < unit and not only_finer)):
        if len(odd := given[_is_near(given / other, span, unit)]):
            raise InvalidInput(
                f"{label} has {odd[0]}, but {_holding(name, own, unit)}. Is it in {UNITS[other]}? "
                f"Give {UNITS[unit]}."
            )


def _common_span(graph: Snapshot, name: str) -> list[Any]:
    """Of all the columns of a name, which must not end at much the same date in two units."""
    ends = defaultdict(list)
    for owner, own in _plain_spans(graph, name).items():
        if unit := _unit_of(own[-1:]):
            ends[unit].append((owner, own[-1] / unit))
    for unit, other in combinations(ends, 2):
        for (owner, end), (second, its_end) in product(ends[unit], ends[other]):
            if 1 / 4 < end / its_end < 4:
                raise InvalidInput(
                    f"{name!r} holds Unix {UNITS[unit]} in {owner}, but {UNITS[other]} in "
                    f"{second}. Load the graph again, with its times in one unit."
                )
    holders = times.columns_of(graph, name).holders
    return sorted(end for t in holders for end in _span(graph, t, name)) or [0]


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
            f"{name!r} holds plain numbers, such as {own[0]} to {own[1]}, that are not Unix "
            f"seconds, but {other}. Store the column as datetimes, or use numbers throughout."
        )
    own = remember(("spans", name), _common_span, graph, name)
    if are_dates or not len(given := given[np.isfinite(given)]):
        return
    low, high = given.min().item(), given.max().item()
    if dated and (most := max(high, -low)) > LAST_SECOND:
        likely = next((each for each in UNITS if most < each * 1e11), max(UNITS))
        raise InvalidInput(
            f"{option} runs from {low} to {high}, but {_holding(name, own, 1)}. Is it in "
            f"{UNITS[likely]}? Give datetimes and timedeltas as they are, or seconds."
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
    unit = _unit_of(own := _span(graph, owner, name))
    if dated and unit == 1:
        raise InvalidInput(
            f"{label} has {odd[0]}, but {_holding(name, own, unit)}. Give datetimes as they are, "
            "or seconds."
        )
    if unit and (unit == 1 or has_any_unit) and own[-1] / unit > YEAR_1990:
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

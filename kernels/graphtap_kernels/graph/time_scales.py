"""What a column's numbers look like as times: their usual span, and the units that they are in."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.portable import HostArray

UNITS = {1.0: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
RECENT_SECONDS = 10**8, 10**10  # 1973 to 2286. No other unit puts such dates in this range.
NO_LIMIT = 2**62  # From here on a number stands for "never", although as nanoseconds it is in 2116.
LAST_SECOND = 253_402_387_199  # Of the year 9999, in any zone.
LAST_DAYS = LAST_SECOND - 3 * 86_400, LAST_SECOND  # They stand for "never" too.
MAX_STAND_INS = 2  # Other values for "never", which show only by being far above the dates.
SAMPLED_ROWS = 1024


class Scale(NamedTuple):
    span: list[Any]  # The least and the greatest of its usual values, if it has any.
    latest: dict[float, float]  # For each of `UNITS` that it has dates in, the last in seconds.
    middle: float = 0.0
    is_calendar: bool = False  # Its numbers are like 20270131.
    has_stand_ins: bool = False  # Numbers that were left out, as meaning "unknown" or "never".


def _are_dates(values: Any, unit: float) -> Any:
    return (values / unit >= RECENT_SECONDS[0]) & (values / unit < RECENT_SECONDS[1])


def unit_of(*values: Any) -> float | None:
    """The one of `UNITS` in which these are all recent Unix times."""
    return next((u for u in UNITS if values and all(_are_dates(v, u) for v in values)), None)


def _is_time(values: HostArray) -> HostArray:
    """Not what stands for "unknown" or "never"."""
    wide = values.astype(np.float64)
    is_last = (wide > LAST_DAYS[0]) & (wide <= LAST_DAYS[1])
    found: HostArray = (wide != 0) & (wide != -1) & (np.abs(wide) < NO_LIMIT) & ~is_last
    return found


def _is_calendar(values: HostArray) -> bool:
    years, months, days = values // 10_000, values // 100 % 100, values % 100
    is_day = (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)
    return bool((is_day & (years >= 1900) & (years <= 2100)).all())


def _scale_of(values: HostArray) -> Scale:
    known = np.unique(values[~np.isnan(values)])  # So that a stand-in counts only once.
    usual = known[is_time if (is_time := _is_time(known)).any() else known <= 0]
    if not len(wide := usual.astype(np.float64)):
        return Scale([], {})
    dates = {unit: wide[_are_dates(wide, unit)] / unit for unit in UNITS}
    are_all_dates = sum(map(len, dates.values())) == len(wide)
    latest = {unit: own[-1] for unit, own in dates.items() if are_all_dates and len(own) > 1}
    middle = wide[(len(wide) - 1) // 2]
    if (unit := unit_of(wide[0], middle)) and len(wide) - len(dates[unit]) <= MAX_STAND_INS:
        usual = usual[: len(dates[unit])]
    span = usual[[0, -1]].tolist()
    if unit := unit_of(span[-1]):
        latest[unit] = span[-1] / unit
    return Scale(span, latest, middle, wide[0] > 0 and _is_calendar(wide), len(usual) < len(known))


def scale_of(graph: Snapshot, owner: Owner, name: str) -> Scale:
    """From some rows all over the column, so that no change costs a scan."""
    if not graph.has_numbers(owner, name):
        return Scale([], {})
    column, removed = graph.column(owner, name), graph.topology.removed(owner)

    def measure() -> Scale:
        step = max((column.shape[0] - removed.first) // SAMPLED_ROWS, 1)
        ids = np.arange(column.shape[0] - 1, removed.first - 1, -step)
        sampled = column.read(ids[~removed.has(ids)])
        # Where few rows have a time, the sample may have missed them all.
        parts = chain([sampled], (own for own, _ in graph.live_values(owner, name)))
        return _scale_of(next((own for own in parts if _is_time(own).any()), sampled))

    return column.index("time scale", measure)

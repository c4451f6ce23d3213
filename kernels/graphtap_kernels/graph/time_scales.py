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
SAMPLED_ROWS = 1024


class Scale(NamedTuple):
    span: list[Any]  # The least and the greatest of its usual values, if it has any.
    latest: dict[float, float]  # For each of `UNITS` that it has dates in, the last in seconds.
    is_calendar: bool = False  # Its numbers are like 20270131.


def _are_dates(values: Any, unit: float) -> Any:
    return (values / unit >= RECENT_SECONDS[0]) & (values / unit < RECENT_SECONDS[1])


def unit_of(*values: Any) -> float | None:
    """The one of `UNITS` in which these are all recent Unix times."""
    return next((u for u in UNITS if values and all(_are_dates(v, u) for v in values)), None)


def _is_time(values: HostArray) -> HostArray:
    """Not what stands for "unknown" or "never"."""
    return (values > 0) & (values < np.int64(NO_LIMIT))


def _is_calendar(values: HostArray) -> bool:
    years, months, days = values // 10_000, values // 100 % 100, values % 100
    is_day = (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)
    return bool((is_day & (years >= 1900) & (years <= 2100)).all())


def _scale_of(values: HostArray) -> Scale:
    flags = is_time if (is_time := _is_time(values)).any() else values <= 0
    usual = np.unique(values[flags])  # So that a stand-in, such as the year 9999, counts only once.
    if not len(usual):
        return Scale([], {})
    wide = usual.astype(np.float64)
    dates = {unit: wide[_are_dates(wide, unit)] / unit for unit in UNITS}
    are_all_dates = sum(map(len, dates.values())) == len(usual)
    latest = {unit: own[-1] for unit, own in dates.items() if are_all_dates and len(own) > 1}
    if unit := unit_of(wide[(len(usual) - 1) // 2]):
        usual = usual[wide < RECENT_SECONDS[1] * unit]
    span = usual[[0, -1]].tolist()
    if unit := unit_of(span[-1]):
        latest[unit] = span[-1] / unit
    return Scale(span, latest, wide[0] > 0 and _is_calendar(wide))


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

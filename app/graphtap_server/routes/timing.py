"""A request's times, checked against the graph's."""

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.times import DATES
from graphtap_kernels.graph import time_units, times
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.temporal import TimeSpans, static_types


def seed_times_of(
    graph: Snapshot,
    request: requests.Timed,
    count: int,
    own: Owner | None = None,
    ids: HostArray | None = None,
    found: HostArray | None = None,
) -> HostArray | None:
    """As given, else the seeds' own times. Of the `count` given, `ids` are those `found`."""
    given, column = request.seed_time, request.time_attr
    if column is None:
        if given is not None or request.static or getattr(request, "time_window", None) is not None:
            raise InvalidRequest("seed_time, time_window and static need time_attr.")
        return None
    times.are_floats(graph, column)  # It refuses a name that no time column has.
    if given is not None:
        when = times.checked("seed_time", given[DATES] if isinstance(given, dict) else given)
        if len(when) != count:
            raise InvalidRequest(f"seed_time has {len(when)} times for {count} seeds.")
        time_units.check_unit(graph, column, "seed_time", when, isinstance(given, dict))
        return when if found is None else when[found]
    if own is None or ids is None or not graph.has(own, column):
        raise InvalidRequest(f"The seeds have no time {column!r} of their own: give seed_time.")
    when = times.of(graph, own, column, ids)
    time_units.check_unit(graph, column, "seed_time", when[:0], are_dates=False)
    return when


def time_spans_of(
    graph: Snapshot, request: requests.Sampling, when: HostArray | None, offsets: HostArray
) -> TimeSpans | None:
    follows_edges = request.time_from == "edge"
    if request.time_attr is None or when is None:
        if follows_edges or request.inclusive:
            raise InvalidRequest("time_from and inclusive need time_attr.")
        return None
    given = request.time_window
    window = given.seconds if isinstance(given, requests.Duration) else given
    if window is not None:
        span, is_dated = np.array([min(window, times.HIGHEST)]), window is not given
        time_units.check_unit(
            graph, request.time_attr, "time_window", span, is_dated, are_durations=True
        )
    static = static_types(graph, request.time_attr, request.static)
    spans = request.time_attr, when, offsets, window
    return TimeSpans(graph, *spans, static, request.inclusive, follows_edges)

"""A request's times, checked against the graph's."""

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.times import DATES
from graphtap_kernels.graph import times
from graphtap_kernels.graph.snapshot import EdgeSet, Graph, NodeSet
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.temporal import Clock, static_types


def seed_times_of(
    graph: Graph,
    request: requests.Timed,
    count: int,
    own: NodeSet | EdgeSet | None = None,
    ids: HostArray | None = None,
) -> HostArray | None:
    """As given, else the seeds' own times."""
    given, column = request.seed_time, request.time_attr
    if column is None:
        if given is not None or request.static or getattr(request, "time_window", None) is not None:
            raise InvalidRequest("seed_time, time_window and static need time_attr.")
        return None
    times.are_floats(graph, column)
    if given is not None:
        when = times.checked("seed_time", given[DATES] if isinstance(given, dict) else given)
        if len(when) != count:
            raise InvalidRequest(f"seed_time has {len(when)} times for {count} seeds.")
        times.check_unit(graph, column, "seed_time", when, isinstance(given, dict))
        return when
    if own is None or ids is None or column not in own.data:
        raise InvalidRequest(f"The seeds have no time {column!r} of their own: give seed_time.")
    when = times.of(graph, own, column, ids)
    times.check_unit(graph, column, "seed_time", when[:0], are_dates=False)
    return when


def clock_of(
    graph: Graph, request: requests.Sampling, when: HostArray | None, offsets: HostArray
) -> Clock | None:
    if request.time_attr is None or when is None:
        return None
    given = request.time_window
    window = given.seconds if isinstance(given, requests.Duration) else given
    if window is not None:
        span = np.array([min(window, times.HIGHEST)])
        times.check_unit(graph, request.time_attr, "time_window", span, window is not given)
    static = static_types(graph, request.time_attr, request.static)
    return Clock(graph, request.time_attr, when, offsets, window, static)

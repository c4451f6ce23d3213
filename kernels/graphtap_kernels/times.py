"""Times as int64 keys that compare exactly, whether they are integers or floats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphtap_kernels.checks import check_integers, unknown
from graphtap_kernels.errors import InvalidInput
from graphtap_kernels.far import on_host, pieces
from graphtap_kernels.floats import is_float
from graphtap_kernels.graph import EdgeSet, Graph, NodeSet, number_column
from graphtap_kernels.portable import HostArray

LOWEST, HIGHEST = -(2**63), 2**63 - 1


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


def are_floats(graph: Graph, name: str) -> bool:
    """Whether the graph's time columns of this name hold floats. They must agree."""
    types: Mapping[Any, NodeSet | EdgeSet] = {**graph.nodes, **graph.edges}
    kinds = {is_float(items.data[name].dtype) for items in types.values() if name in items.data}
    if not kinds:
        raise unknown("time column", name, {key for items in types.values() for key in items.data})
    if len(kinds) > 1:
        raise InvalidInput(f"The columns {name!r} must be all integers or all floats.")
    return kinds.pop()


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

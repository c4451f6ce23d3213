"""Rows are taken by position, so pandas labels that could mean another order are refused."""

from typing import Any

import numpy as np

from graphtap.protocol.errors import InvalidRequest


def labels_of(value: Any) -> Any:
    """The index of a pandas series or frame. Anything else has none."""
    index: Any = getattr(value, "index", None)
    return index if hasattr(index, "is_monotonic_increasing") else None


def has_own_labels(value: Any) -> bool:
    """Whether it has labels that do more than count its rows."""
    labels = labels_of(value)
    return labels is not None and not np.array_equal(labels, np.arange(len(labels)))


def are_rising(labels: Any) -> bool:
    """As they are when rows have been filtered, but not reordered."""
    labels = np.asarray(labels)
    return labels.dtype.kind in "iu" and bool((labels[:-1] <= labels[1:]).all())


def out_of_order(name: str, labels: Any) -> InvalidRequest:
    return InvalidRequest(
        f"{name} has an index that starts {labels[:3].tolist()}, but rows are taken by "
        "position. If they are in the order of the ids, pass .to_numpy(). If not, first put them "
        "in order, as with .loc[...] or .sort_index()."
    )

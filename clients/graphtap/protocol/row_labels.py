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


def are_reordered_ids(labels: Any, count: int) -> bool:
    """Whether they could be some of `count` ids, and are not in order."""
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iu" or are_rising(labels):
        return False
    return bool(labels.min() >= 0 and labels.max() < count)


def out_of_order(name: str, labels: Any) -> InvalidRequest:
    return InvalidRequest(
        f"{name} has an index that starts {labels[:3].tolist()}, but rows are taken by "
        "position. Put them in order, as with .loc[...] or .sort_index(), and pass .to_numpy()."
    )

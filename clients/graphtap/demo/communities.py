"""A generated graph with planted communities."""

from typing import NamedTuple

import numpy as np

from graphtap.protocol.arrays import AnyArray


class Communities(NamedTuple):
    src: AnyArray
    dst: AnyArray
    x: AnyArray
    y: AnyArray


def planted(nodes: int, classes: int = 8, features: int = 32, degree: int = 20) -> Communities:
    """Most edges stay inside a community, and a node's own features say little about which."""
    rng = np.random.default_rng(0)
    y = np.arange(nodes) % classes
    one = rng.integers(0, nodes, nodes * degree // 2)
    inside = rng.integers(0, nodes // classes, len(one)) * classes + y[one]
    other = np.where(rng.random(len(one)) < 0.6, inside, rng.integers(0, nodes, len(one)))
    centres = 0.2 * rng.standard_normal((classes, features), np.float32)
    x = centres[y] + rng.standard_normal((nodes, features), np.float32)
    return Communities(np.append(one, other), np.append(other, one), x, y)

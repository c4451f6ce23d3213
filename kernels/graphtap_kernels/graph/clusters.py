"""The nodes of each cluster, by a column of cluster ids."""

from typing import NamedTuple

import numpy as np

from graphtap_kernels.arrays.checks import check_integers, check_scalars
from graphtap_kernels.graph.members import rows_of_members
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.portable import HostArray


class Clusters(NamedTuple):
    ids: HostArray  # Rising. Each has a node.
    offsets: HostArray
    nodes: HostArray

    def nodes_of(self, ids: HostArray) -> tuple[HostArray, HostArray]:
        """Cluster after cluster, and the offsets that cut them."""
        ids = check_integers("ids", ids).astype(np.int64)
        places = self.ids.searchsorted(ids)
        is_known = self.ids.searchsorted(ids, "right") > places
        if not is_known.all():
            at = int(is_known.argmin())
            raise InvalidInput(f"ids[{at}] is {ids[at]}, but no node is in that cluster.")
        rows, offsets = rows_of_members(self.offsets, places)
        return self.nodes[rows], offsets


def clusters_among(graph: Snapshot, node_type: str, name: str, nodes: HostArray | None) -> Clusters:
    """A node with a negative id is in none, as is one whose text is missing."""
    check_scalars(name, column := graph.column(node_type, name))
    if column.dtype.kind not in "iu":
        raise InvalidInput(f"Cluster ids are integers or text, but {name!r} is {column.dtype}.")

    values = column.on_host().reshape(-1)
    nodes = graph.topology.removed(node_type).others(len(values)) if nodes is None else nodes
    if values[nodes].max(initial=0) > np.iinfo(np.int64).max:
        raise InvalidInput(f"Cluster ids must be below 2**63, but {name!r} has larger ones.")
    nodes = nodes[values[nodes] >= 0]
    nodes = nodes[np.argsort(values[nodes], kind="stable")]
    ids, starts = np.unique(values[nodes], return_index=True)
    offsets = np.append(starts, len(nodes))
    return Clusters(ids.astype(np.int64), offsets, nodes.astype(graph.schema.id_dtype))


def clusters_of(graph: Snapshot, node_type: str, name: str) -> Clusters:
    """Of all the nodes that have not been removed."""
    column = graph.column(node_type, name)
    return column.index("clusters", clusters_among, graph, node_type, name, None)

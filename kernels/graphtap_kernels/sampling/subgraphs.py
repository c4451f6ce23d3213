"""Subgraphs that are induced on given nodes. Each is one hop of the sampling loop."""

import numpy as np

from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Fanouts, Plan
from graphtap_kernels.sampling.rows import ALL


def induced_on(
    graph: Snapshot,
    node_type: str,
    seeds: Seeds,
    edge_ids: bool,
    max_edges: int,
    only: EdgeType | None = None,
) -> Sample:
    """With the edges of every type within the node type, or `only` those of one."""
    wanted = ((t, (ALL,)) for t in graph.schema.edges if t.src == t.dst and only in (None, t))
    fanouts = Fanouts((0,), graph.schema.remember(("within a type", only), frozenset, wanted))
    plan = Plan(fanouts, induced=True, edge_ids=edge_ids, max_edges=max_edges)
    return Sample(graph, plan, {node_type: seeds}, np.zeros(len(seeds.offsets) - 1))

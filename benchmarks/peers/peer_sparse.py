"""PyG's ShaDowKHopSampler, as the one call to torch-sparse that it makes for a batch."""

import torch
import torch_sparse
import workloads as w
from workloads import Batch, Graph, Plan

VERSION = f"torch_sparse {torch_sparse.__version__}, torch {torch.__version__}"
set_threads = torch.set_num_threads


def plan(workload: str, graph: Graph) -> Plan:
    if workload != "shadow":
        return Plan({})
    arrays, fanouts = (graph.indptr, graph.csc("src"), graph.ids(workload)), w.SHADOW[1]
    ptr, src, ids = (torch.from_numpy(each).long() for each in arrays)

    def step(i: int) -> Batch:
        sample = torch.ops.torch_sparse.ego_k_hop_sample_adj
        found = sample(ptr, src, ids[i % len(ids)], len(fanouts), fanouts[0], False)
        return Batch(len(found[2]), len(found[1]), found)

    return Plan({"int64": step}, "a subgraph for each seed")

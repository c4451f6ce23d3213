"""Outputs recorded from Paddle, MXNet, DGL, TensorFlow, OpenVINO and MindSpore."""

import numpy as np
import pytest

from support.graphs import create
from support.vectors import cases, check


@cases("reindex_graph", "reindex_heter_graph")
def test_reindex(client, case):
    def run(x, buffer_size, num_edge_types=None, **given):
        if num_edge_types:
            given = {
                n: [given[f"{n}_{t}"] for t in range(num_edge_types)]
                for n in ("neighbors", "count")
            }
        results = client.ops.reindex(x, **given)
        assert {result.dtype for result in results} == {x.dtype}
        return dict(zip(("reindex_src", "reindex_dst", "out_nodes"), results, strict=True))

    check(case, run)


def from_csr(client, shape, indptr, indices, **options):
    src = np.arange(shape[0]).repeat(np.diff(indptr))
    if shape[0] == shape[1]:
        return create(client, src, indices, num_nodes=shape[0], **options)
    return create(
        client, edges={("r", "to", "c"): (src, indices)}, num_nodes={"r": shape[0], "c": shape[1]}
    )


@cases("adjacency")
def test_adjacency(client, case):
    def run(data, **csr):
        matrix = from_csr(client, **csr).adjacency()
        return {name: getattr(matrix, name) for name in case["outputs"]}

    check(case, run)


@cases("edge_id")
def test_edge_ids(client, case):
    def run(data, u, v, **csr):
        found = from_csr(client, **csr).edge_ids(u, v)
        return {"out": np.append(data, -1).astype(data.dtype)[found]}

    check(case, run)


@cases("graph_compact")
def test_compact(client, case):
    def run(vertices, indptr, indices, graph_size, **_):
        indptr, indices = client.ops.compact(indptr, indices, vertices[:graph_size])
        return {
            "shape": [graph_size] * 2,
            "indptr": indptr,
            "indices": indices,
            "data": range(len(indices)),
        }

    check(case, run)


@cases("subgraph")
def test_subgraph(client, case):
    def run(data, vertices, **csr):
        batch = from_csr(client, **csr).subgraph(vertices)
        assert batch.n_id.tolist() == vertices.tolist()
        order = np.argsort(batch.e_id)  # CSR order: by source, then as stored.
        src, dst = batch.edge_index[:, order]
        return {
            "shape": [len(vertices)] * 2,
            "indptr": np.searchsorted(src, range(len(vertices) + 1)),
            "indices": dst,
            "data": range(len(dst)),
            "parent_data": data[batch.e_id[order]],
        }

    check(case, run)


@cases("neighbor_uniform_sample", "neighbor_non_uniform_sample")
def test_sampling(client, case):
    def run(
        data, seed_ids, num_hops, num_neighbor, max_num_vertices, trials=0, probability=None, **csr
    ):
        columns = {} if probability is None else {"p": probability}
        graph = from_csr(client, **csr, node_data=columns)
        fanouts = [max(num_neighbor, -1)] * num_hops
        options = {"direction": "out", "max_nodes": max_num_vertices, "return_e_id": True}
        options |= {"node_weight_attr": "p", "node_data": ["p"]} if columns else {}
        if trials:
            batches = list(graph.loader(seed_ids.repeat(trials), fanouts, random_seed=0, **options))
            return [np.concatenate([getattr(b, ids) for b in batches]) for ids in ("e_id", "n_id")]
        batch = graph.sample(seed_ids, fanouts, **options)
        by_id = np.argsort(batch.n_id)
        neighbor, node = batch.n_id[batch.edge_index]
        rows, order = np.searchsorted(batch.n_id[by_id], node), np.argsort(node, kind="stable")
        return {
            "vertices": batch.n_id[by_id],
            "layer": batch.hop[by_id],
            "shape": [max_num_vertices, graph.num_nodes],
            "indptr": np.searchsorted(rows[order], range(max_num_vertices + 1)),
            "indices": neighbor[order],
            "data": data[batch.e_id[order]],
            "probability": columns and batch.node_data["p"][by_id],
        }

    if not case["name"].startswith("freq_"):
        return check(case, run)
    trials, drawn = case["params"]["trials"], run(**case["inputs"], **case["params"])
    for ids, name in zip(drawn, ("edge_hits", "vertex_hits"), strict=True):
        theirs = case["outputs"][name]
        ours = np.bincount(ids, minlength=len(theirs))
        share = (ours + theirs) / (2 * trials)
        assert (np.abs(ours - theirs) <= 5 * np.sqrt(2 * trials * share * (1 - share))).all()


def collection(client, sizes, domain, columns):
    """A collection whose members have these numbers of nodes, or of edges."""
    if domain == "nodes":
        return create(
            client, [], [], node_data=columns, member_offsets=np.append(0, sizes.cumsum())
        )
    loops = np.arange(len(sizes)).repeat(sizes)
    return create(client, loops, loops, edge_data=columns, member_offsets=range(len(sizes) + 1))


@pytest.mark.parametrize("stored", [False, True])
@cases(*(f"readout_{name}" for name in ("sum", "mean", "max", "softmax", "topk")))
def test_readouts(client, case, stored):
    reduce = case["op"].removeprefix("readout_")

    def run(feat, domain, batched, weight=None, k=None, idx=None, descending=True, **counts):
        sizes = counts[f"num_{domain}"]
        options = {"k": k, "by": idx, "descending": descending} if reduce == "topk" else {}
        if stored:
            columns = {"feat": feat} if weight is None else {"feat": feat, "w": weight}
            graph = collection(client, sizes, domain, columns)
            result = graph.readout(
                "feat", reduce, on=domain, weight_attr=None if weight is None else "w", **options
            )
        elif reduce in ("topk", "softmax"):
            result = getattr(client.ops, f"segment_{reduce}")(feat, sizes, **options)
        else:
            result = client.ops.segment_reduce(feat, sizes, reduce, weight)
        if reduce == "topk":
            return {"values": result[0] if batched else result[0][0], "indices": result[1]}
        return {"out": result if batched or reduce == "softmax" else result[0]}

    check(case, run)


@cases("readout_broadcast")
def test_broadcast(client, case):
    def run(feat, domain, batched, **counts):
        rows = feat if batched else feat.reshape(1, -1)
        return {"out": client.ops.broadcast(rows, counts[f"num_{domain}"])}

    check(case, run)


@pytest.mark.parametrize("stored", [False, True])
@cases("sparse_segment_sum", "sparse_segment_mean", "sparse_segment_sqrt_n")
def test_sparse_segments(client, case, stored):
    def run(data, **fields):
        fields["reduce"] = case["op"].removeprefix("sparse_segment_")
        if stored:
            return {
                "out": create(client, [], [], node_data={"x": data}).segment_reduce("x", **fields)
            }
        return {"out": client.ops.sparse_segment_reduce(data, **fields)}

    check(case, run)


@cases("sparse_segment_infer")
def test_shape_inference(client, case):
    def run(reduction, data=None, **fields):
        shape, exact = client.ops.sparse_segment_shape(**fields)
        assert exact == ("segment_ids" in fields)
        if data is None:
            return {"out_shape": shape}
        ids = [fields[name].astype(int) for name in ("indices", "segment_ids")]
        return {"out_shape": shape, "out": client.ops.sparse_segment_reduce(data, *ids, reduction)}

    check(case, run)


@cases("mean_aggregator", "attention_head", "attention_aggregator")
def test_aggregators(client, case):
    op = "mean_aggregate" if case["op"] == "mean_aggregator" else "attention_aggregate"

    def run(grad_y, activation, num_heads=None, **fields):
        fields["activation"] = activation or "none"
        gradients = getattr(client.ops, f"{op}_backward")(grad_y=grad_y, **fields)
        return {"y": getattr(client.ops, op)(**fields)} | {
            f"grad_{n}": g for n, g in gradients.items()
        }

    check(case, run)

"""Neighbour sampling."""

import secrets
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from graphtap.protocol import batches, requests
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap_kernels.checks import check_ids, unknown
from graphtap_kernels.graph import Graph, column
from graphtap_kernels.portable import Array, HostArray
from graphtap_kernels.ragged import Ragged
from graphtap_kernels.sampling.assemble import edge_fields, node_fields, seed_fields
from graphtap_kernels.sampling.hops import Sample
from graphtap_kernels.sampling.plan import Plan, fanouts_by_type
from graphtap_server.operations import operation
from graphtap_server.settings import Settings

Type = TypeVar("Type")


def columns_by_type(
    wanted: list[str] | dict[str, list[str]],
    types: dict[Type, Any],
    find_type: Callable[[str], Type],
    kind: str,
) -> dict[Type, list[str]]:
    """A plain list names columns in whichever types have them."""
    if isinstance(wanted, dict):
        chosen = {find_type(name): names for name, names in wanted.items()}
        for each, names in chosen.items():
            for name in names:
                column(types[each].data, name, f"{each} {kind}")
        return {each: chosen.get(each, []) for each in types}
    known: dict[str, Array] = {name: None for items in types.values() for name in items.data}
    for name in wanted:
        if name not in known:
            raise unknown(f"{kind} column", name, known)
    return {each: [name for name in wanted if name in types[each].data] for each in types}


def _batch_offsets(count: int, batch_size: int | None) -> HostArray:
    if batch_size is None:
        return np.array([0, count])
    return np.append(np.arange(0, max(count, 1), batch_size), count)


def _random_seeds(given: int | list[int] | None, count: int) -> HostArray:
    if given is None:
        return np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> 11
    seeds = np.array(given, np.uint64, ndmin=1)
    if len(seeds) != count:
        raise InvalidRequest(f"random_seed has {len(seeds)} values, but there are {count} batches.")
    return seeds


def batches_as_json(request: Any, reply: Message) -> Message:
    parts = batches.split(reply)
    return parts[0] if request.batch_size is None else {"batches": parts}


@operation({"seeds": [0], "num_neighbors": [2], "random_seed": 7}, batches_as_json)
def sample(graph: Graph, request: requests.Sample, settings: Settings) -> Message:
    """Sample the seeds' neighbourhoods: one batch, or one for every `batch_size` seeds."""
    seed_type = graph.node_type(request.node_type)
    ids = check_ids("seeds", request.seeds, graph.nodes[seed_type].count)
    node_data = columns_by_type(request.node_data, graph.nodes, graph.node_type, "node")
    edge_data = columns_by_type(request.edge_data, graph.edges, graph.edge_type, "edge")
    for name in request.seed_data:
        column(graph.nodes[seed_type].data, name, "node")
    plan = Plan(
        fanouts_by_type(graph, request.num_neighbors),
        replace=request.replace,
        direction=request.direction,
        expand=request.expand,
        disjoint=request.disjoint,
        edge_ids=request.return_e_id or any(edge_data.values()),
        max_edges=settings.max_sampled_edges,
    )
    seeds = Ragged(ids, _batch_offsets(len(ids), request.batch_size))
    random_seeds = _random_seeds(request.random_seed, len(seeds.offsets) - 1)
    drawn = Sample(graph, plan, {seed_type: seeds}, random_seeds)

    nodes = {t: node_fields(drawn, t, names) for t, names in node_data.items()}
    nodes[seed_type] |= seed_fields(drawn, seed_type, request.seed_data)
    edges = {str(t): edge_fields(drawn, t, n, request.return_e_id) for t, n in edge_data.items()}
    reply: Message = {"random_seed": random_seeds, "num_seeds": seeds.sizes}
    if graph.typed:
        return reply | {"nodes": nodes, "edges": edges}
    return reply | nodes[seed_type] | edges.popitem()[1]

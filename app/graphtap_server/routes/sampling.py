"""Neighbour sampling."""

import secrets
from typing import Any, NamedTuple

import numpy as np

from graphtap.protocol import requests
from graphtap.protocol.arrays import dtype_named
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.options import DrawOptions
from graphtap_kernels.arrays.checks import check_integers
from graphtap_kernels.arrays.ragged import offsets_of
from graphtap_kernels.graph.keys import find_ids, find_stored, ids_of
from graphtap_kernels.graph.schema import MEMBERS
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.withheld import refuse_withheld
from graphtap_kernels.runtime.portable import HostArray
from graphtap_kernels.sampling.assemble import seed_fields
from graphtap_kernels.sampling.hiding import Hiding
from graphtap_kernels.sampling.hops import Sample, Seeds
from graphtap_kernels.sampling.plan import Fanouts, Plan
from graphtap_kernels.sampling.pre_aggregate import neighbor_data
from graphtap_kernels.sampling.temporal import TimeSpans
from graphtap_server.http.operations import operation
from graphtap_server.routes.batch_reply import BatchReply, as_json, batch_offsets
from graphtap_server.routes.timing import seed_times_of, time_spans_of
from graphtap_server.settings import Settings


def random_seeds_of(given: int | list[int] | None, count: int) -> HostArray:
    if given is None:
        return np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> 11
    seeds = np.array(given, np.uint64, ndmin=1)
    if len(seeds) != count:
        raise InvalidRequest(f"random_seed has {len(seeds)} values, but there are {count} batches.")
    return seeds


def _dtypes(graph: Snapshot, request: requests.Sampling) -> dict[str, np.dtype[Any]]:
    """A narrow float is for features. Labels and times stay exact unless they are named."""
    if request.dtype is None:
        return {}
    given = request.dtype if isinstance(request.dtype, dict) else {"*": request.dtype}
    for name in given.keys() - {"*"}:
        graph.holders(name, "node", "edge")
    exact = {request.time_attr, *getattr(request, "seed_data", ())}
    exact |= graph.schema.remember(
        "dates", set, (n for t, n in graph.schema.datetimes if t != MEMBERS)
    )
    rest = dict.fromkeys(graph.column_names("node", "edge").keys() - exact, given.get("*"))
    return {name: dtype_named(dtype) for name, dtype in {**rest, **given}.items() if dtype}


def plan_of(
    graph: Snapshot,
    request: requests.Sampling,
    reply: BatchReply,
    settings: Settings,
    time: TimeSpans | None,
    hidden: Hiding,
) -> Plan:
    refuse_withheld(graph, request.node_weight_attr, request.time_attr)
    for name in request.pre_aggregate:
        graph.holders(name, "node")
    options: Any = {name: getattr(request, name) for name in DrawOptions.__annotations__}
    options["disjoint"] |= time is not None
    return Plan(
        Fanouts.of(graph.schema, request.num_neighbors),
        options,
        edge_ids=reply.needs_edge_ids,
        time=time,
        hidden=hidden,
        pre_aggregate=bool(request.pre_aggregate),
        dtypes=_dtypes(graph, request),
        max_edges=settings.max_sampled_edges,
    )


def fill_reply(reply: BatchReply, drawn: Sample, request: requests.Sampling) -> Message:
    """Also returns the fields that belong to no type."""
    reply.fill(drawn)
    if request.pre_aggregate:
        reply.neighbor_data = neighbor_data(drawn, request.pre_aggregate)
    return {} if request.max_nodes is None else {"truncated": drawn.truncated}


class GivenSeeds(NamedTuple):
    """One request's seeds, checked. Batches are cut from those given, before any is skipped."""

    seeds: Seeds
    times: HostArray | None
    fields: Message  # For the reply: `found`, and `num_given`, which cuts that into batches.


def seeds_of(
    graph: Snapshot, seed_type: str, request: requests.Sample, joined: HostArray | None
) -> GivenSeeds:
    if (request.seeds is None) == (request.keys is None):
        raise InvalidRequest("Give either seeds or keys.")
    given: Any = request.seeds
    if request.on_missing == "error":
        given = given if request.keys is None else ids_of(graph, seed_type, request.keys)
        ids = graph.check_ids("seeds", given, seed_type)
        when = seed_times_of(graph, request, len(ids), seed_type, ids)
        return GivenSeeds(Seeds(ids, batch_offsets(len(ids), request.batch_size, joined)), when, {})
    if request.keys is None:
        ids = find_ids(graph, seed_type, check_integers("seeds", given))
    else:
        ids = find_stored(graph, seed_type, request.keys)
    found, cuts = ids >= 0, batch_offsets(len(ids), request.batch_size, joined)
    seeds = Seeds(ids[found], offsets_of(found)[cuts])
    when = seed_times_of(graph, request, len(ids), seed_type, seeds.ids, found)
    return GivenSeeds(seeds, when, {"found": found, "num_given": cuts[1:] - cuts[:-1]})


@operation(
    {"seeds": [0], "num_neighbors": [2], "random_seed": 7},
    as_json,
    rows=("seeds", "keys", "seed_time"),
)
def sample(
    graph: Snapshot, request: requests.Sample, settings: Settings, cuts: HostArray | None = None
) -> Message:
    """Sample the seeds' neighbourhoods: one batch, or one for every `batch_size` seeds."""
    seed_type, reply = graph.schema.node_type(request.node_type), BatchReply(graph, request)
    seeds, when, found = seeds_of(graph, seed_type, request, cuts)
    for name in request.seed_data:
        graph.column(seed_type, name)
    random_seeds = random_seeds_of(request.random_seed, len(seeds.offsets) - 1)
    time = time_spans_of(graph, request, when, seeds.offsets)
    drawn = Sample(
        graph, plan_of(graph, request, reply, settings, time, {}), {seed_type: seeds}, random_seeds
    )

    fields = fill_reply(reply, drawn, request) | ({} if when is None else {"seed_time": when})
    reply.nodes[seed_type] |= seed_fields(drawn, seed_type, request.seed_data)
    return reply.message(seeds.offsets, random_seed=random_seeds, **fields, **found)

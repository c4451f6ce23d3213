"""Which edge types hold one another's edges backwards. Hiding and views act on them together.

A type is another's reverse if `add_reverse` made it so, if it is declared so, if it is named
`rev_<relation>`, or if it held exactly the other's edges backwards when the graph was loaded.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from graphtap_kernels.arrays.ragged import spans
from graphtap_kernels.graph.schema import EdgeType
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.topology import Topology
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import branch
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, kernel

Pair = tuple[EdgeType, EdgeType]  # A reverse, and the type that it reverses.
CHUNK = 1024
MIN_SYMMETRIC_EDGES = 16  # Fewer edges may mirror one another by chance.
PROBES = 4096  # Edges looked for in another type. They tell its share to within 2%.


def _runs_back(one: EdgeType, other: EdgeType) -> bool:
    return one != other and (one.dst, one.src) == (other.src, other.dst)


def check_declared(reverse_of: Mapping[EdgeType, EdgeType | None]) -> None:
    for reverse, forward in reverse_of.items():
        if forward and not _runs_back(reverse, forward):
            raise InvalidInput(
                f"{reverse} cannot be the reverse of {forward}, which is another type from "
                f"{forward.dst} to {forward.src}."
            )


@kernel
def hash_edges(start: int, stop: int, src: Array, dst: Array, sums: Array) -> None:
    """For each chunk of edges, the sum of their hashes: as they run, and backwards."""
    for chunk in range(start + first_row(), stop, row_step()):
        forwards = u64(0)
        backwards = u64(0)
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, i64(len(src)))):
            forwards += branch(branch(0, src[u64(i)]), dst[u64(i)])
            backwards += branch(branch(0, dst[u64(i)]), src[u64(i)])
        sums[0, chunk] = forwards
        sums[1, chunk] = backwards


def fingerprints(topology: Topology, edge_type: EdgeType) -> list[int]:
    """Of a type's edges in any order: as they run, and backwards."""

    def add_up() -> list[int]:
        device, total = topology.device, np.zeros(2, np.uint64)
        for _, dst, src, _ in topology.entries(edge_type):
            sums = device.empty((2, -(-len(src) // CHUNK)), np.uint64)
            device.launch(hash_edges, sums.shape[1], src, dst, sums, cost=CHUNK)
            total += device.download(sums).sum(1)
        return list(total.tolist())

    return topology.index(("fingerprints", edge_type), add_up)


def _count_entries(topology: Topology, edge_type: EdgeType) -> int:
    if not topology.edges[edge_type].undirected:
        return topology.edges[edge_type].size - topology.removed(edge_type).size
    return sum(len(piece.owners) for piece in topology.entries(edge_type))


def _exact_mirrors(topology: Topology, edge_types: list[EdgeType]) -> list[Pair]:
    shapes = {t: (_count_entries(topology, t), t.src, t.dst) for t in edge_types}
    alike, found = Counter(shapes.values()), []
    earlier: dict[object, list[EdgeType]] = defaultdict(list)
    for edge_type, (size, src, dst) in shapes.items():
        if size and alike[size, dst, src] > (src == dst):
            forwards, backwards = fingerprints(topology, edge_type)
            found += [(edge_type, other) for other in earlier[backwards, dst, src]]
            earlier[forwards, src, dst].append(edge_type)
    return found


def _find_pairs(graph: Snapshot) -> list[Pair]:
    edges, declared = graph.schema.edges, graph.schema.reverse_of
    own = [t for t in edges if not edges[t].made_from]
    named = {EdgeType(t.dst, f"rev_{t.relation}", t.src): t for t in own}
    said = [(t, of) for t in own if (of := declared.get(t, named.get(t)))]
    paired = {t for pair in said for t in pair}
    exact = _exact_mirrors(graph.topology.whole, [t for t in own if declared.get(t, t)])
    made = [(t, origin) for t in edges if (origin := edges[t].made_from)]
    return said + [pair for pair in exact if not paired.issuperset(pair)] + made


def pairs(graph: Snapshot) -> list[Pair]:
    if loaded := graph.schema.loaded:
        return list(loaded.reverses)
    is_alone = len(graph.schema.edges) == 1
    return [] if is_alone else graph.topology.whole.index("reverses", _find_pairs, graph)


def _partners(graph: Snapshot) -> dict[EdgeType, list[EdgeType]]:
    found = defaultdict(list)
    for one, other in pairs(graph):
        found[one].append(other)
        found[other].append(one)
    return found


def family(graph: Snapshot, edge_type: EdgeType) -> dict[EdgeType, EdgeType]:
    """The type itself, its reverses, theirs and so on, each with the one that leads to it."""
    found, queue = {edge_type: edge_type}, [edge_type]
    for known in queue:
        for other in graph.schema.remember("partners", _partners, graph).get(known, ()):
            if other not in found:
                found[other] = known
                queue.append(other)
    return found


def _is_symmetric(graph: Snapshot, edge_type: EdgeType) -> bool:
    return edge_type.src == edge_type.dst and (
        len(set(fingerprints(graph.topology.whole, edge_type))) == 1
    )


def is_own_reverse(graph: Snapshot, edge_type: EdgeType) -> bool:
    """Whether it lists each edge both ways under two ids, as PyG does an undirected graph."""
    schema, edges = graph.schema, graph.schema.edges[edge_type]
    if schema.loaded and edge_type in schema.loaded.symmetric:
        return True
    is_open = not edges.undirected and schema.reverse_of.get(schema.origin(edge_type), edge_type)
    size = edges.size - graph.topology.removed(edge_type).size
    return bool(is_open) and size >= MIN_SYMMETRIC_EDGES and _is_symmetric(graph, edge_type)


def _probes(topology: Topology, edge_type: EdgeType) -> HostArray:
    """[2, N]: the sources and destinations of some of its entries."""
    count, found, seen = _count_entries(topology, edge_type), [], 0
    some = np.random.RandomState(0).randint(count, size=PROBES) if count > PROBES else None
    chosen = np.arange(count) if some is None else some
    for _, dst, src, _ in topology.entries(edge_type):
        own = chosen[(chosen >= seen) & (chosen < seen + len(src))] - seen
        found.append([topology.device.read(ends, own) for ends in (src, dst)])
        seen += len(src)
    return np.concatenate(found, 1, dtype=np.int64)


def _mirrored_shares(
    topology: Topology, src: str, dst: str
) -> dict[EdgeType, dict[EdgeType, float]]:
    """For each type from `src` to `dst`, the others that hold more than half of it backwards.

    One pass serves them all, since a knowledge graph has hundreds.
    """
    own = [t for t, edges in topology.edges.items() if not edges.made_from]
    edge_types, width = [t for t in own if t[::2] == (src, dst)], topology.nodes[dst]
    probes = [_probes(topology, t) for t in edge_types]
    sizes, (sources, targets) = [each.shape[1] for each in probes], np.concatenate(probes, 1)
    order = np.argsort(keys := sources * width + targets)
    whose = np.repeat(range(len(sizes)), sizes)[order]
    keys, cuts = np.unique(keys[order], return_index=True)
    cuts, is_probed = np.append(cuts, len(order)), np.zeros(topology.nodes[src], bool)
    is_probed[sources] = True
    found: dict[EdgeType, dict[EdgeType, float]] = {t: {} for t in edge_types}
    for mirror in (t for t in own if t[::2] == (dst, src)):
        hits = []
        for piece in topology.entries(mirror):
            rows, others = topology.device.fetch([piece.owners, piece.neighbors])
            near = np.sort(rows[is_probed[rows]].astype(np.int64) * width + others[is_probed[rows]])
            places = np.searchsorted(keys, near).clip(max=len(keys) - 1)
            hits.append(places[keys[places] == near])
        held = whose[spans(cuts, np.unique(np.concatenate(hits)))[0]]
        shares = np.bincount(held, minlength=len(sizes)) / np.maximum(sizes, 1)
        for at in np.flatnonzero(shares > 0.5):
            found[edge_types[at]][mirror] = float(shares[at])
    return found


def _mirrors(graph: Snapshot, edge_type: EdgeType) -> dict[EdgeType, float]:
    whole, ends = graph.topology.whole, edge_type[::2]
    return whole.index(("mirrors", ends), _mirrored_shares, whole, *ends)[edge_type]


def _doubtful_mirror(graph: Snapshot, edge_type: EdgeType) -> tuple[EdgeType, float] | None:
    edges = graph.schema.edges
    settled = {t for pair in pairs(graph) if not edges[pair[0]].made_from for t in pair}
    settled |= graph.schema.reverse_of.keys()
    with_made_reverse = {each.made_from for each in edges.values()}
    for other, each in edges.items():
        if other in settled or each.made_from or not _runs_back(other, edge_type):
            continue
        if (share := _mirrors(graph, edge_type).get(other)) is None:
            continue
        are_symmetric = _is_symmetric(graph, edge_type) and _is_symmetric(graph, other)
        # To ask for a type's reverse says that it had none, unless the two are much the same.
        is_apart = other in with_made_reverse and edge_type not in _mirrors(graph, other)
        if not (are_symmetric or is_apart):
            return other, share
    return None


def _doubt(graph: Snapshot, edge_type: EdgeType) -> tuple[EdgeType, float] | None:
    survey = graph.topology.whole.survey
    return survey.index(("doubt", edge_type), _doubtful_mirror, graph, edge_type)


def check_settled(graph: Snapshot, edge_type: EdgeType) -> None:
    """Refuse to hide a type's edges while another type may or may not be giving them away."""
    schema, edge_type = graph.schema, graph.schema.origin(edge_type)
    if len(schema.edges) == 1 or schema.reverse_of.get(edge_type, edge_type) is None:
        return
    if doubt := graph.using(_doubt, edge_type):
        other, share = str(doubt[0]), doubt[1]
        raise InvalidInput(
            f"{other} holds {share:.0%} of the edges of {edge_type} backwards, but is not exactly "
            f"its reverse. Load the graph with reverse_of={ {other: str(edge_type)} } to hide "
            f"links from both, or with reverse_of={ {other: None} } if they are unrelated."
        )

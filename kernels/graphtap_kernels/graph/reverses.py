"""Which edge types hold one another's edges backwards. Hiding and views act on them together.

A type is another's reverse if `add_reverse` made it so, if it is declared so, if it is named
`rev_<relation>`, or if it holds exactly the other's edges backwards.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from graphtap_kernels.arrays.ragged import segment_of
from graphtap_kernels.graph.adjacency import in_pieces
from graphtap_kernels.graph.snapshot import EdgeType, Graph
from graphtap_kernels.runtime.errors import InvalidInput
from graphtap_kernels.runtime.hashing import branch
from graphtap_kernels.runtime.intrinsics import first_row, i64, row_step, u64
from graphtap_kernels.runtime.portable import Array, HostArray, kernel

Pair = tuple[EdgeType, EdgeType]  # A reverse, and the type that it reverses.
CHUNK = 1024
FEWEST_SYMMETRIC = 16  # Fewer edges may mirror one another by chance.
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
def hash_edges(start: int, stop: int, offsets: Array, neighbors: Array, sums: Array) -> None:
    """For each chunk of entries, the sum of their hashes: as they run, and backwards."""
    node = 0
    for chunk in range(start + first_row(), stop, row_step()):
        forwards = u64(0)
        backwards = u64(0)
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, i64(len(neighbors)))):
            node = segment_of(offsets, i, node)
            forwards += branch(branch(0, neighbors[u64(i)]), node)
            backwards += branch(branch(0, node), neighbors[u64(i)])
        sums[0, chunk] = forwards
        sums[1, chunk] = backwards


def fingerprints(graph: Graph, edge_type: EdgeType) -> list[int]:
    """Of a type's edges in any order: as they run, and backwards."""
    device, (offsets, neighbors, _) = graph.device, graph.edges[edge_type].incoming
    sums = device.empty((2, -(-len(neighbors) // CHUNK)), np.uint64)
    device.launch(hash_edges, sums.shape[1], offsets, neighbors, sums, cost=CHUNK)
    return list(device.download(sums).sum(1).tolist())


def _exact_mirrors(graph: Graph, edge_types: list[EdgeType]) -> list[Pair]:
    shapes = {t: (len(graph.edges[t].incoming.neighbors), t.src, t.dst) for t in edge_types}
    alike, found = Counter(shapes.values()), []
    earlier: dict[object, list[EdgeType]] = defaultdict(list)
    for edge_type, (size, src, dst) in shapes.items():
        if size and alike[size, dst, src] > (src == dst):
            forwards, backwards = fingerprints(graph, edge_type)
            found += [(edge_type, other) for other in earlier[backwards, dst, src]]
            earlier[forwards, src, dst].append(edge_type)
    return found


def _find_pairs(graph: Graph) -> list[Pair]:
    own, declared = [t for t, edges in graph.edges.items() if not edges.made_from], graph.reverse_of
    named = {EdgeType(t.dst, f"rev_{t.relation}", t.src): t for t in own}
    said = [(t, of) for t in own if (of := declared.get(t, named.get(t)))]
    paired = {t for pair in said for t in pair}
    exact = _exact_mirrors(graph, [t for t in own if declared.get(t, t)])
    made = [(t, edges.made_from) for t, edges in graph.edges.items() if edges.made_from]
    return said + [pair for pair in exact if not paired.issuperset(pair)] + made


def pairs(graph: Graph) -> list[Pair]:
    whole = graph.whole or graph
    return whole.index("reverses", _find_pairs, whole) if len(graph.edges) > 1 else []


def family(graph: Graph, edge_type: EdgeType) -> dict[EdgeType, EdgeType]:
    """The type itself, its reverses, theirs and so on, each with the one that leads to it."""
    found, queue = {edge_type: edge_type}, [edge_type]
    for known in queue:
        for pair in pairs(graph):
            if known in pair and (other := pair[pair[0] == known]) not in found:
                found[other] = known
                queue.append(other)
    return found


def _is_symmetric(graph: Graph, edge_type: EdgeType) -> bool:
    whole = graph.whole or graph
    return edge_type.src == edge_type.dst and (
        len(set(whole.index(("fingerprints", edge_type), fingerprints, whole, edge_type))) == 1
    )


def is_own_reverse(graph: Graph, edge_type: EdgeType) -> bool:
    """Whether it lists each edge both ways under two ids, as PyG does an undirected graph."""
    edges = graph.edges[edge_type]
    is_open = not edges.undirected and graph.reverse_of.get(graph.origin(edge_type), edge_type)
    return bool(is_open) and edges.count >= FEWEST_SYMMETRIC and _is_symmetric(graph, edge_type)


def _mirrored_share(graph: Graph, edge_type: EdgeType, mirror: EdgeType) -> float:
    """The share of a type's edges that `mirror` holds backwards."""
    device, (offsets, neighbors, _) = graph.device, graph.edges[edge_type].incoming
    if not (count := len(neighbors)):
        return 0
    chosen = (
        np.random.RandomState(0).randint(count, size=PROBES) if count > PROBES else range(count)
    )
    src = device.read(neighbors, np.array(chosen))
    dst = np.searchsorted(device.download(offsets), chosen, "right") - 1

    def keys(sources: HostArray, targets: HostArray) -> HostArray:
        return sources.astype(np.int64) * len(offsets) + targets

    is_probed, found = np.zeros(graph.nodes[edge_type.src].count, bool), np.zeros(len(src), bool)
    is_probed[src] = True
    for rows, others, _ in in_pieces(device, graph.edges[mirror].incoming):
        near = is_probed[rows]
        found |= np.isin(keys(src, dst), keys(rows[near], others[near]))
    return float(found.mean())


def _doubtful_mirror(graph: Graph, edge_type: EdgeType) -> tuple[EdgeType, float] | None:
    settled = {t for pair in pairs(graph) if not graph.edges[pair[0]].made_from for t in pair}
    settled |= graph.reverse_of.keys()
    with_made_reverse = {edges.made_from for edges in graph.edges.values()}
    for other, edges in graph.edges.items():
        if other in settled or edges.made_from or not _runs_back(other, edge_type):
            continue
        if (share := _mirrored_share(graph, edge_type, other)) <= 0.5:
            continue
        are_symmetric = _is_symmetric(graph, edge_type) and _is_symmetric(graph, other)
        # To ask for a type's reverse says that it had none, unless the two are much the same.
        is_apart = other in with_made_reverse and _mirrored_share(graph, other, edge_type) <= 0.5
        if not (are_symmetric or is_apart):
            return other, share
    return None


def check_settled(graph: Graph, edge_type: EdgeType) -> None:
    """Refuse to hide a type's edges while another type may or may not be giving them away."""
    whole, edge_type = graph.whole or graph, graph.origin(edge_type)
    if len(graph.edges) == 1 or graph.reverse_of.get(edge_type, edge_type) is None:
        return
    if doubt := whole.index(("doubt", edge_type), _doubtful_mirror, whole, edge_type):
        other, share = str(doubt[0]), doubt[1]
        raise InvalidInput(
            f"{other} holds {share:.0%} of the edges of {edge_type} backwards, but is not exactly "
            f"its reverse. Load the graph with reverse_of={ {other: str(edge_type)} } to hide "
            f"links from both, or with reverse_of={ {other: None} } if they are unrelated."
        )

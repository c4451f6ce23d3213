"""What a valid batch is, worked out from the raw edge lists with no product code."""

from collections import Counter

import numpy as np
from scipy.stats import chi2, poisson

ORDINARY = ("node", "edge", "node")


def candidates(ends, node, direction):
    """The (edge id, neighbour) pairs that `node` may draw from."""
    found = []
    for edge, (src, dst) in enumerate(zip(*ends, strict=True)):
        if dst == node and direction != "out":
            found.append((edge, src))
        elif src == node and direction != "in":
            found.append((edge, dst))
    return found


def check_batch(batch, edges, seeds, fanouts, *, allowed=None, **options):
    """Replay the search, taking only the choice among valid edges from the batch itself.

    `edges` and `fanouts` are by edge type, and `seeds` by node type. `allowed(edge_type, edge id,
    neighbour, owner)` narrows the edges.
    """
    part = (lambda kind: batch[kind]) if batch.node_types else (lambda kind: batch)
    disjoint, replace = options.get("disjoint", False), options.get("replace", False)
    node_types = batch.node_types or ["node"]
    rows = {kind: {} for kind in node_types}  # (owner, node) to row
    for kind, ids in seeds.items():
        keys = [(owner if disjoint else 0, int(node)) for owner, node in enumerate(ids)]
        positions = [rows[kind].setdefault(key, len(rows[kind])) for key in keys]
        assert part(kind).seed_index.tolist() == positions
        assert part(kind).batch_size == len(rows[kind])

    totals = {kind: [0, len(rows[kind])] for kind in node_types}
    cursors = dict.fromkeys(edges, 0)
    for hop in range(len(next(iter(fanouts.values())))):
        since = 0 if options.get("expand") == "all" else hop
        frontiers = {kind: list(rows[kind])[totals[kind][since] :] for kind in node_types}
        for edge_type, ends in edges.items():
            src_type, _, dst_type = edge_type
            drawn, fanout, first = part(edge_type), fanouts[edge_type][hop], cursors[edge_type]
            for owner, node in frontiers[dst_type]:
                choices = {
                    edge: other
                    for edge, other in candidates(ends, node, options.get("direction", "in"))
                    if allowed is None or allowed(edge_type, edge, other, owner)
                }
                count = len(choices) if fanout < 0 else min(fanout, len(choices))
                repeats = replace and fanout >= 0 and choices
                span = range(
                    cursors[edge_type], cursors[edge_type] + (fanout if repeats else count)
                )
                picked = drawn.e_id[span].tolist()
                assert set(picked) <= set(choices)
                assert repeats or max(Counter(picked).values(), default=1) == 1
                for column, edge in zip(span, picked, strict=True):
                    row = rows[src_type].setdefault((owner, choices[edge]), len(rows[src_type]))
                    assert drawn.edge_index[:, column].tolist() == [
                        row,
                        rows[dst_type][owner, node],
                    ]
                cursors[edge_type] = span.stop
            assert drawn.num_sampled_edges[hop] == cursors[edge_type] - first
        for kind in node_types:
            totals[kind].append(len(rows[kind]))

    for edge_type, count in cursors.items():
        assert part(edge_type).edge_index.shape == (2, count)
    for kind in node_types:
        assert part(kind).n_id.tolist() == [node for _, node in rows[kind]]
        assert part(kind).num_sampled_nodes == np.diff(totals[kind]).tolist()
        if disjoint:
            assert part(kind).batch.tolist() == [owner for owner, _ in rows[kind]]


def assert_same(one, other):
    """Two batches, field for field, from whatever loaders and versions."""
    ignored = "input_id", "is_padding", "version"
    fields = [{k: v for k, v in b.to_dict().items() if k not in ignored} for b in (one, other)]
    np.testing.assert_equal(*fields)


def assert_follows(outcomes, chances):
    """A chi-square test of rows against exact probabilities. Rare outcomes are pooled."""
    counts = Counter(map(tuple, np.asarray(outcomes).tolist()))
    assert counts.keys() <= chances.keys()
    seen = np.array([counts[outcome] for outcome in chances])
    expected = np.array(list(chances.values())) * len(outcomes)
    rare = expected < 10
    assert poisson.sf(seen[rare].sum() - 1, expected[rare].sum()) > 1e-4
    statistic = ((seen - expected)[~rare] ** 2 / expected[~rare]).sum()
    assert chi2.sf(statistic, max((~rare).sum() - 1, 1)) > 1e-4

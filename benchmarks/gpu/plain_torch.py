"""Uniform neighbour sampling as one would write it in PyTorch alone, a batch at a time."""

from typing import NamedTuple

import torch

from benchmarks.peers.workloads import Graph


class Sampled(NamedTuple):
    n_id: torch.Tensor
    edge_index: torch.Tensor
    num_sampled_nodes: list[int]
    num_sampled_edges: list[int]


class Sampler:
    def __init__(self, offsets: torch.Tensor, neighbors: torch.Tensor) -> None:
        self._offsets, self._neighbors = offsets, neighbors
        self._local = torch.full((len(offsets) - 1,), -1, device=offsets.device)

    @classmethod
    def of(cls, data: Graph, card: torch.device) -> "Sampler":
        src, dst = (torch.from_numpy(data.load(name)).to(card) for name in ("src", "dst"))
        offsets = torch.cat([dst.new_zeros(1), dst.bincount(minlength=data.n).cumsum(0)])
        return cls(offsets, src[dst.argsort()].int())

    def _draw(self, nodes: torch.Tensor, fanout: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Floyd's algorithm, for all the nodes at once: each pick's node, and its neighbour."""
        begins = self._offsets[nodes]
        degrees = self._offsets[nodes + 1] - begins
        chances = torch.rand((fanout, len(nodes)), dtype=torch.float64, device=nodes.device)
        picks = torch.empty_like(chances, dtype=torch.int64)
        for draw in range(fanout):
            last = degrees - fanout + draw
            pick = (chances[draw] * (last + 1)).long()
            pick = torch.where((picks[:draw] == pick).any(0), last, pick)
            picks[draw] = torch.where(degrees > fanout, pick, draw)
        rows, draws = (picks < degrees).T.nonzero(as_tuple=True)  # By node, as CSR needs.
        return rows, self._neighbors[begins[rows] + picks[draws, rows]].long()

    def sample(self, seeds: torch.Tensor, fanouts: list[int]) -> Sampled:
        """For distinct seeds."""
        local, nodes, edges, count = self._local, [seeds], [], len(seeds)
        local[seeds] = torch.arange(count, device=seeds.device)
        for fanout in fanouts:
            rows, found = self._draw(nodes[-1], fanout)
            first, new = count - len(nodes[-1]), found[local[found] < 0].unique()
            local[new] = torch.arange(count, count + len(new), device=seeds.device)
            edges.append(torch.stack([local[found], first + rows]))
            nodes.append(new)
            count += len(new)
        n_id = torch.cat(nodes)
        local[n_id] = -1
        return Sampled(n_id, torch.cat(edges, 1), [*map(len, nodes)], [e.shape[1] for e in edges])

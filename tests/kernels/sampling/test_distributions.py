"""Chi-square tests at fixed random seeds. A fair sampler fails each once in 10,000 seeds."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
from scipy.stats import chisquare

from support.graphs import create, stars

SIGNIFICANCE = 1e-4


def assert_uniform(outcomes, possible):
    counts = np.unique(outcomes, axis=0, return_counts=True)[1]
    assert len(counts) == possible
    assert chisquare(counts).pvalue > SIGNIFICANCE


def draws(graph, seeds, fanout, **options):
    batch = graph.sample(seeds, [fanout], random_seed=1, return_e_id=True, **options)
    return batch.e_id.reshape(len(seeds), fanout)


@pytest.mark.parametrize(("degree", "fanout"), [(4, 2), (7, 3), (6, 5), (52, 50)])
def test_every_subset_of_a_row_is_equally_likely(client, degree, fanout):
    picks = draws(stars(client, 1, degree), np.zeros(60_000, int), fanout, disjoint=True)
    assert_uniform((1 << picks).sum(1), comb(degree, fanout))


def test_draws_with_replacement_are_independent(client):
    picks = draws(stars(client, 1, 5), np.zeros(30_000, int), 3, disjoint=True, replace=True)
    assert_uniform(picks, 5**3)


def test_a_hub_is_covered_evenly(client):
    picks = draws(stars(client, 1, 1_000_000), np.zeros(50, int), 2000, disjoint=True)
    assert_uniform(picks.ravel() // 1000, 1000)
    assert_uniform(picks.ravel() % 1000, 1000)


def test_rows_are_independent(client):
    picks = draws(stars(client, 30_000, 5), np.arange(30_000), 1) % 5
    assert_uniform(picks.reshape(-1, 3), 5**3)


def test_hops_are_independent(client):
    graph = stars(client, 10_000, 5)
    batch = graph.sample(range(10_000), [1, 1, 1], expand="all", random_seed=2, return_e_id=True)
    assert_uniform(batch.e_id.reshape(3, -1).T % 5, 5**3)


def test_edge_types_are_independent(client):
    ends = np.arange(50_000), np.arange(10_000).repeat(5)
    graph = create(client, edges={("a", relation, "b"): ends for relation in "rst"})
    batch = graph.sample("b", [1], random_seed=3, return_e_id=True)
    assert_uniform(np.transpose([batch[relation].e_id % 5 for relation in "rst"]), 5**3)


def test_batches_and_epochs_are_independent(client):
    loader = stars(client, 1, 4).loader(np.zeros(4000, int), [1], random_seed=4, return_e_id=True)
    epochs = np.array([[batch.e_id[0] for batch in loader] for _ in range(3)])
    for one, other in combinations(epochs, 2):
        assert_uniform(np.transpose([one, other]), 4**2)
    assert_uniform(epochs.reshape(-1, 3), 4**3)


@pytest.mark.slow
def test_consecutive_random_seeds_are_independent(cpu):
    graph = stars(cpu, 2, 4)
    batches = [graph.sample([0, 1], [1], random_seed=s, return_e_id=True) for s in range(1200)]
    picks = np.array([batch.e_id % 4 for batch in batches])
    assert_uniform(np.transpose([picks[::2, 1], picks[1::2, 0]]), 4**2)
    assert_uniform(picks[:, 0].reshape(-1, 2), 4**2)


def test_every_order_of_an_epoch_is_equally_likely(cpu):
    loader = stars(cpu, 3, 1).loader([0, 1, 2], [], batch_size=3, shuffle=True, random_seed=5)
    assert_uniform([next(iter(loader)).input_id for _ in range(300)], 6)

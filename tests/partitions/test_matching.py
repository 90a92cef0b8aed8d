import jax
import numpy as np
import pytest
from scipy import optimize

from sbmjax import partitions
from sbmjax.partitions.listing import Listing
from sbmjax.partitions.matching import best_matching
from tests import oracles
from tests.oracles import cases


@pytest.mark.parametrize("shape", [(3, 3), (7, 7), (4, 9)])
def test_matchings_are_the_best(shape):
    rng = np.random.default_rng(0)
    overlaps = (rng.integers(0, 6, (500, *shape)) * (rng.random((500, shape[0], 1)) < 0.8)).astype(np.float32)
    for overlap, columns in zip(overlaps, np.asarray(jax.jit(jax.vmap(best_matching))(overlaps)), strict=True):
        assert len(set(columns)) == shape[0]
        assert overlap[range(shape[0]), columns].sum() == overlap[optimize.linear_sum_assignment(-overlap)].sum()


@pytest.mark.parametrize("most", [1, 2, 3, 7])
def test_listing_gives_every_partition_once(most):
    listing, expected = Listing(7, most), oracles.partitions(7)
    assert np.array_equal(jax.jit(listing.labels)(np.arange(listing.count)), expected[expected.max(1) < most])


@cases("theory", "distance")
def test_reference_distances(given, expected):
    pair = given["theta"], given["eta"]
    assert partitions.pair_disagreements(*pair) == (expected["D1"], expected["D2"])
    assert (partitions.largest_stray(*pair), partitions.hamming(*pair)) == (expected["r"], expected["hamming"])
